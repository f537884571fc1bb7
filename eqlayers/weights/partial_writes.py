"""A matrix that is written piece by piece, with a projection after each piece."""

import torch
from torch import Tensor


class PartialWrites:
    """Remembers what was written before it was projected, so that all pieces are projected together.

    Projected one after another, the rows of an equivariant matrix would not add up to that matrix.
    """

    def __init__(self) -> None:
        self._latest: dict[str, tuple[Tensor, Tensor]] = {}

    def whole(self, name: str, value: Tensor) -> Tensor:
        """`value`, with the earlier pieces wherever it still holds their projection."""
        written, shown = self._latest.get(name, (value, value))
        if (shown.shape, shown.dtype, shown.device) != (value.shape, value.dtype, value.device):
            return value.clone()
        return torch.where(value == shown, written, value)

    def remember(self, name: str, written: Tensor, shown: Tensor) -> None:
        """`shown` is the projection of `written`, as the next reader will get it."""
        self._latest[name] = written, shown

    def forget(self) -> None:
        self._latest.clear()
