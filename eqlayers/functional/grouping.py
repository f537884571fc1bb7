"""The one way to split an axis of features into groups of coordinates, such as runs, and to put them back."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..symmetry.matrices import Array
from .constants import MakeConstant

_MIN_STRETCH, _MAX_STRETCHES = 32, 32
"""Moving stretches beats indexing while they are this long on average, and no more than this many."""


def join(parts: Sequence[Tensor], dim: int) -> Tensor:
    """`torch.cat`, without the copy where there is one part."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim)


def cut(x: Tensor, sizes: Sequence[int], dim: int) -> list[Tensor]:
    """`torch.split`, without the copy in the backward pass where there is one part."""
    if len(sizes) < 2:
        return [x] * len(sizes)
    parts = x.split_with_sizes(sizes, dim)
    return [parts[k] for k in range(len(sizes))]  # By index, so that `freeze` can trace it.


def shape_with(like: Tensor, *sizes: int, replacing: int = 1) -> tuple[int, ...]:
    """The shape of `like`, with these sizes in place of its last axes. It also serves a shape that is being traced."""
    return like.shape[:-replacing] + sizes


class Shuffle:
    """Reorders an axis: by moving whole stretches where there are few, and else entry by entry."""

    def __init__(self, order: Array, constant: MakeConstant) -> None:
        stretches = np.split(order, np.flatnonzero(np.diff(order) != 1) + 1)
        self._index = constant(order) if len(stretches) > min(len(order) / _MIN_STRETCH, _MAX_STRETCHES) else None
        if self._index is None:
            by_start = np.argsort([stretch[0] for stretch in stretches])
            self._sizes, self._order = [len(stretches[k]) for k in by_start], np.argsort(by_start).tolist()

    def __call__(self, x: Tensor, dim: int) -> Tensor:
        if self._index is not None:
            return take(x, self._index.like(x), dim)
        parts = cut(x, self._sizes, dim)
        return join([parts[k] for k in self._order], dim)


class Grouping:
    """Splits an axis into groups of coordinates, and puts them back.

    Args:
        groups: The coordinates of each group; together they cover the axis once.
    """

    def __init__(self, groups: Sequence[Array], constant: MakeConstant) -> None:
        self.sizes = [group.size for group in groups]
        order = np.concatenate([group.ravel() for group in groups])
        # Groups that take turns at a fixed rhythm, as in `4 * (a + b)`, need slices only.
        self._turns = 1 + int((np.diff(groups[0].ravel()) != 1).sum())
        self.is_sliced = not any(size % self._turns for size in self.sizes) and np.array_equal(
            np.concatenate([group.reshape(self._turns, -1) for group in groups], 1).ravel(),
            np.arange(len(order)),
        )
        self.is_ordered = self.is_sliced and self._turns == 1
        if not self.is_sliced:
            self._order, self._inverse = Shuffle(order, constant), Shuffle(np.argsort(order), constant)

    def split(self, x: Tensor, dim: int = -1) -> list[Tensor]:
        """`dim` counts from the end."""
        if self.is_ordered:
            return cut(x, self.sizes, dim)
        if not self.is_sliced:
            return cut(self._order(x, dim), self.sizes, dim)
        turn = [size // self._turns for size in self.sizes]
        return [part.flatten(dim - 1, dim) for part in cut(x.unflatten(dim, (self._turns, sum(turn))), turn, dim)]

    def merge(self, parts: Sequence[Tensor], dim: int = -1) -> Tensor:
        if self.is_ordered:
            return join(parts, dim)
        if not self.is_sliced:
            return self._inverse(join(parts, dim), dim)
        turns = [part.unflatten(dim, (self._turns, size // self._turns)) for part, size in zip(parts, self.sizes)]
        return join(turns, dim).flatten(dim - 1, dim)


def take(x: Tensor, index: Tensor, dim: int) -> Tensor:
    """Permute an axis."""
    # On the last axis of a batch, gather and its backward pass are several times faster than index_select's.
    is_vector = isinstance(x, Tensor) and x.dim() == 1
    return x.gather(-1, index.expand_as(x)) if dim == -1 and not is_vector else x.index_select(dim, index)
