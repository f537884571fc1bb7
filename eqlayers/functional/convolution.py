"""torch's convolutions and paddings, for any number of axes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ..plans.windows import Window

CONVOLUTIONS: dict[int, Callable[..., Tensor]] = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
TRANSPOSED_CONVOLUTIONS: dict[int, Callable[..., Tensor]] = {
    1: F.conv_transpose1d,
    2: F.conv_transpose2d,
    3: F.conv_transpose3d,
}
PADDING_MODES = ("zeros", "reflect", "replicate", "circular")
CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}


def flat_padding(padding: Sequence[tuple[int, int]]) -> list[int]:
    """As `F.pad` takes it, from the last axis."""
    return [amount for pair in reversed(padding) for amount in pair]


def padded(x: Tensor, window: Window, mode: str) -> Tensor:
    return F.pad(x, flat_padding(window.padding), "constant" if mode == "zeros" else mode)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, mode: str, groups: int) -> Tensor:
    padding = [before for before, after in window.padding if before == after]
    if mode != "zeros" or len(padding) < len(window.size):
        x, padding = padded(x, window, mode), [0] * len(window.size)
    return CONVOLUTIONS[len(window.size)](x, weight, bias, window.stride, padding, window.dilation, groups)


def is_channels_last(x: Tensor) -> bool:
    """Whether the channels of `(images, channels, *grid)` lie side by side, for a grid of two or three axes."""
    return x.dim() > 3 and x.stride(1) == 1 and x.stride(-1) > 1
