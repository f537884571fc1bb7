"""Tensors that follow a module's device and dtype, but are no part of its state."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..symmetry.matrices import Array

Device = torch.device | str | int | None


class NotFloatingError(TypeError, RuntimeError):
    """A tensor of integers, booleans or complex numbers. torch's own layers raise a `RuntimeError` for these."""

    def __init__(self, subject: str, dtype: torch.dtype | None = None) -> None:
        ending = "" if dtype is None else f" of a real floating-point dtype, got {dtype}. Convert it, as by `.float()`."
        super().__init__(subject + ending)


class Constant:
    """A float64 or integer master on the CPU, and a working copy of it.

    It is not a buffer, because casts would round the master, `to_empty` would erase it, weight averaging
    would average indices and DDP would broadcast it on every step.
    """

    def __init__(self, array: Array) -> None:
        with torch.inference_mode(False):
            self.master = self.value = torch.from_numpy(np.array(array, order="C"))
        self.is_index = not self.master.is_floating_point()

    def cast(self, like: Tensor) -> Tensor:
        if self.is_index:
            return self.master.to(like.device)
        if not like.dtype.is_floating_point:
            raise NotFloatingError("Expected a tensor", like.dtype)
        return self.master.to(like.dtype).to(like.device)  # In this order, since MPS has no float64.

    def like(self, x: Tensor) -> Tensor:
        """The constant on the device of `x` and, unless it is an index, in its dtype."""
        value = self.value
        if isinstance(x, torch.fx.Proxy) or (value.device == x.device and (self.is_index or value.dtype == x.dtype)):
            return value
        return self.cast(x)


MakeConstant = Callable[[Array], Constant]


class ModuleWithConstants(nn.Module):
    """A module whose `constant(array)`s move and cast with it."""

    def __init__(self, device: Device = None, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self._template = torch.empty(0, device=device, dtype=dtype)
        if not self._template.is_floating_point():
            raise TypeError(f"Expected a real floating-point dtype, got {dtype}.")
        self._constants: list[Constant] = []

    def constant(self, array: Array) -> Constant:
        constant = Constant(array)
        self._constants.append(constant)
        self._refresh([constant])
        return constant

    def follow(self, tensor: Tensor) -> None:
        """Put the constants where a parameter has arrived without `.to()`."""
        if (tensor.device, tensor.dtype) != (self._template.device, self._template.dtype):
            self._template = torch.empty(0, device=tensor.device, dtype=tensor.dtype)
            self._refresh(self._constants)

    def _refresh(self, constants: list[Constant]) -> None:
        with torch.inference_mode(False):
            for constant in constants:
                constant.value = constant.cast(self._template)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self.follow(fn(self._template))
        return super()._apply(fn, recurse)
