"""Tensors that follow a module's device and dtype, but are no part of its state."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx import Proxy

from .._torch import is_recorded
from ..symmetry.matrices import Array

Device = torch.device | str | int | None


class NotFloatingError(TypeError, RuntimeError):
    """A tensor of integers, booleans or complex numbers. torch's own layers raise a `RuntimeError` for these."""

    def __init__(self, subject: str, dtype: torch.dtype | None = None) -> None:
        ending = "" if dtype is None else f" of a real floating-point dtype, got {dtype}. Convert it, as by `.float()`."
        super().__init__(subject + ending)


class Constant:
    """A float64 or integer master on the CPU, and working copies of it.

    It is not a buffer, because casts would round the master, `to_empty` would erase it, weight averaging
    would average indices and DDP would broadcast it on every step.

    Attributes:
        value: The copy on the module's device and in its dtype.
    """

    def __init__(self, array: Array) -> None:
        with torch.inference_mode(False):
            self.master = self._source = self.value = torch.from_numpy(np.array(array, order="C"))
        self.is_index = not self.master.is_floating_point()
        self._casts: dict[tuple[torch.device, torch.dtype], Tensor] = {}

    def like(self, x: Tensor) -> Tensor:
        """The constant on the device of `x` and, unless it is an index, in its dtype. Each cast is made once."""
        value = self.value
        if isinstance(x, Proxy):
            return value if self.is_index else value.type_as(x)
        if value.device == x.device and (self.is_index or value.dtype == x.dtype):
            return value
        if is_recorded(x) and not x.is_meta:
            return self._cast(x)
        key = x.device, x.dtype
        if key not in self._casts:
            with torch.inference_mode(False):
                cast = self._cast(x)
            if is_recorded(cast) and not cast.is_meta:  # torch.func wraps whatever is made under it.
                return cast
            self._casts[key] = cast
        return self._casts[key]

    def follow(self, template: Tensor) -> None:
        with torch.inference_mode(False):
            # A compiled graph makes its own casts, and one from the CPU would keep it from being a CUDA graph.
            self._source = self.master.to(template.device) if template.is_cuda else self.master
            self.value = self._cast(template)
        self._casts = {}

    def _cast(self, like: Tensor) -> Tensor:
        if self.is_index:
            return self._source.to(like.device)
        if not like.dtype.is_floating_point:
            raise NotFloatingError("Expected a tensor", like.dtype)
        return self._source.to(like.dtype).to(like.device)  # In this order, since MPS has no float64.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_casts": {}}  # `torch.load` may move them away from the devices that they are listed by.


MakeConstant = Callable[[Array], Constant]


class Constants:
    """Makes the constants of one module, and moves them together."""

    def __init__(self, template: Tensor) -> None:
        self.template = template
        self.members: list[Constant] = []

    def __call__(self, array: Array) -> Constant:
        constant = Constant(array)
        constant.follow(self.template)
        self.members.append(constant)
        return constant

    def follow(self, template: Tensor) -> None:
        self.template = template
        for constant in self.members:
            constant.follow(template)


class ModuleWithConstants(nn.Module):
    """A module whose `constant(array)`s move and cast with it."""

    def __init__(self, device: Device = None, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self._template = torch.empty(0, device=device, dtype=dtype)
        if not self._template.is_floating_point():
            raise TypeError(f"Expected a real floating-point dtype, got {dtype}.")
        self.constant = Constants(self._template)

    def is_placed_like(self, tensor: Tensor) -> bool:
        return tensor.dtype == self._template.dtype and tensor.device == self._template.device

    def follow(self, tensor: Tensor) -> None:
        """Put the constants where a parameter has arrived without `.to()`."""
        if not self.is_placed_like(tensor):
            self._template = torch.empty(0, device=tensor.device, dtype=tensor.dtype)
            self.constant.follow(self._template)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self.follow(fn(self._template))
        return super()._apply(fn, recurse)
