"""Which axes of a module's input or output the group acts on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..symmetry.grids import Grid


class Placement(NamedTuple):
    """The axis of the features and, for those on a grid, how the group moves the points.

    The grid's axes are the last ones, the features' aside.
    """

    axis: int = -1
    grid: Grid | None = None
    patches: tuple[int, ...] | None = None
    """For `(..., tokens, size)`: the shape of the grid that the last tokens fill, row by row. Earlier ones stay."""

    @classmethod
    def channels_first(cls, grid: Grid) -> "Placement":
        return cls(-1 - grid.dimensions, grid)

    @property
    def batched_rank(self) -> int:
        """The axes of a tensor on this grid that has one for its batch."""
        return 3 if self.grid is None or self.patches is not None else self.grid.dimensions + 2

    def fits(self, shape: Sequence[int], size: int) -> bool:
        """Whether a tensor of this shape can hold so many features in this way."""
        if not -len(shape) <= self.axis < len(shape) or shape[self.axis] != size:
            return False
        if self.patches is not None:
            return len(shape) > 1 and shape[-2] >= math.prod(self.patches)
        return self.grid is None or len(shape) > self.grid.dimensions


ROWS = Placement()
"""Features on the last axis, and no grid."""
