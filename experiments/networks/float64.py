"""The base of modules that hold the units of the data."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

DEVICES_WITHOUT_FLOAT64 = ("mps",)


class KeepsFloat64(nn.Module):
    """Its buffers stay float64 whatever the model is cast to, and on the CPU if it moves to a device without that."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Follow a move, and ignore a cast."""
        moved = fn(torch.empty(0, dtype=torch.float32, device=next(self.buffers()).device))
        device = "cpu" if moved.device.type in DEVICES_WITHOUT_FLOAT64 else moved.device
        return super()._apply(lambda buffer: buffer.to(device), recurse)
