"""A window that slides over a grid, and what the symmetry asks of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..symmetry.grids import Grid
from ..symmetry.matrices import read_count

Sizes = int | Sequence[int]
"""One number for all axes of a grid, or one for each."""


class GridSizeError(ValueError):
    """A layer cannot take a grid of this size."""


def per_axis(name: str, value: Any, grid: Grid, minimum: int = 1) -> tuple[int, ...]:
    """A user's setting for each axis, checked to be the same on axes that the group exchanges."""
    values = list(value) if isinstance(value, Sequence | np.ndarray) and not isinstance(value, str) else [value]
    if len(values) not in (1, grid.dimensions):
        raise ValueError(f"{name} is one number or {grid.dimensions}, one for each axis of the grid; got {value!r}.")
    counts = tuple(read_count(each, name, minimum) for each in values) * (grid.dimensions // len(values))
    grid.require_equal(name, counts)
    return counts


class Window:
    """Each attribute has one entry for each axis. The first three are as the arguments of those names in torch.

    Attributes:
        padding: Before and after.
        is_turned: Whether the windows must lie alike at both ends of the axis.
        reach: From the first point of the window to the last.
        smallest: The size of the grid on which one window just fits, with the padding. It may be zero or less.
    """

    def __init__(
        self,
        size: tuple[int, ...],
        stride: tuple[int, ...],
        dilation: tuple[int, ...],
        padding: tuple[tuple[int, int], ...],
        is_turned: tuple[bool, ...],
    ) -> None:
        self.size, self.stride, self.dilation, self.padding, self.is_turned = size, stride, dilation, padding, is_turned
        self.reach = tuple(step * (points - 1) for points, step in zip(size, dilation))
        self.smallest = tuple(reach + 1 - before - after for reach, (before, after) in zip(self.reach, padding))

    @classmethod
    def read(cls, grid: Grid, kernel_size: Sizes, stride: Sizes, padding: Sizes | str, dilation: Sizes) -> "Window":
        size = per_axis("kernel_size", kernel_size, grid)
        strides, dilations = per_axis("stride", stride, grid), per_axis("dilation", dilation, grid)
        is_turned = tuple(axis in grid.turned_axes for axis in range(grid.dimensions))
        if not isinstance(padding, str):
            totals = [2 * each for each in per_axis("padding", padding, grid, minimum=0)]
        elif padding not in ("same", "valid"):
            raise ValueError(f"padding is 'same', 'valid' or a number for each axis, got {padding!r}.")
        elif padding == "same" and max(strides) > 1:
            raise ValueError(f"padding='same' needs a stride of 1, got {strides}. Give the padding as a number.")
        else:
            totals = [(padding == "same") * step * (points - 1) for points, step in zip(size, dilations)]
        for axis in grid.turned_axes:
            if totals[axis] % 2:
                raise ValueError(
                    f"padding='same' with kernel_size={size[axis]} pads one end of axis {axis} more than the other, "
                    f"which breaks the symmetry. Use kernel_size={size[axis] - 1} or {size[axis] + 1}."
                )
        return cls(size, strides, dilations, tuple((total // 2, total - total // 2) for total in totals), is_turned)

    def without_padding(self) -> "Window":
        return Window(self.size, self.stride, self.dilation, ((0, 0),) * len(self.size), self.is_turned)

    @property
    def strict_axes(self) -> list[int]:
        """Those on which only some sizes keep the symmetry."""
        return [axis for axis, stride in enumerate(self.stride) if stride > 1 and self.is_turned[axis]]

    def check(self, sizes: Sequence[int], owner: str) -> None:
        """Refuse a grid that is too small, or at whose far end the windows would leave out some points."""
        for axis, (size, smallest, stride) in enumerate(zip(sizes, self.smallest, self.stride)):
            if size < smallest:
                raise GridSizeError(
                    f"{owner} needs at least {smallest} points on axis {axis} of the grid; got {tuple(sizes)}."
                )
            if axis in self.strict_axes and (left_over := (size - smallest) % stride):
                nearest = [each for each in (size - left_over, size - left_over + stride) if each > 0]
                raise GridSizeError(
                    f"{owner} got a grid of {tuple(sizes)}. {self.misfit(axis)} The nearest sizes that work are "
                    f"{' and '.join(map(str, nearest))}.{self._other_window(axis, size)}"
                )

    def misfit(self, axis: int) -> str:
        """Why some sizes are refused, and which are not."""
        stride = self.stride[axis]
        return (
            f"With kernel_size={self.size[axis]}, stride={stride} and padding={self.padding[axis][0]}, axis {axis} "
            f"needs {stride} * n + {self.smallest[axis] % stride} points, or its two ends would be treated "
            "differently, which breaks the symmetry."
        )

    def _other_window(self, axis: int, size: int) -> str:
        stride, dilation, points = self.stride[axis], self.dilation[axis], self.size[axis]
        for other in range(points + 1, points + stride + 1):
            spare = size + sum(self.padding[axis]) - dilation * (other - 1) - 1
            if spare >= 0 and spare % stride == 0:
                return f" For a size of {size}, use kernel_size={other}."
        return ""
