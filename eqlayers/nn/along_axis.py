"""The base of the layers that act on each point alone, whichever axis holds the features."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..functional.constants import Device
from ..plans.placement import Placement
from ..symmetry import RepresentationLike
from .module import EquivModule


class AlongAxis(EquivModule):
    """A layer that takes `dim`, the axis of the features."""

    def __init__(
        self,
        in_rep: RepresentationLike,
        out_rep: RepresentationLike,
        dim: int,
        device: Device,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__(in_rep, out_rep, device, dtype)
        if not isinstance(dim, int) or isinstance(dim, bool):
            raise TypeError(f"dim is the number of the axis that holds the features, got {dim!r}.")
        self._axis = dim
        self.placements = (Placement(dim),) * 2

    def _on_last_axis(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Apply a function of `(..., size)`. The result is contiguous if `x` is, and else channels last."""
        if self._axis == -1:
            return function(x)
        if isinstance(x, torch.fx.Proxy):  # The ONNX exporter of torch 2.7 gets `movedim` wrong.
            axis = self._axis - (self._axis < 0)  # Beside one more axis.
            y = function(x.unsqueeze(-1).transpose(axis, -1).flatten(axis, axis + 1))
            return y.unsqueeze(axis).transpose(axis, -1).flatten(-2).contiguous()
        y = function(x.movedim(self._axis, -1)).movedim(-1, self._axis)
        return y.contiguous() if x.is_contiguous() else y

    def extra_repr(self) -> str:
        return super().extra_repr() + ("" if self._axis == -1 else f", dim={self._axis}")
