"""Treat a tensor field by field."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ..basis.constants import MakeConstant
from ..basis.coordinates import Grouping
from ..symmetry import Representation


class FieldCopies:
    """One number per field, in the user's order, to one per coordinate and back."""

    def __init__(self, rep: Representation, constant: MakeConstant) -> None:
        first = np.empty(rep.size, dtype=np.int64)
        for _, index in rep.runs:
            first[index] = index[:, :1]
        _, owner, sizes = np.unique(first, return_inverse=True, return_counts=True)
        self.count = len(sizes)
        self._owner, self.sizes = constant(owner), constant(sizes.astype(np.float64))

    def spread(self, values: Tensor) -> Tensor:
        """`(count,)` to `(size,)`."""
        return values.index_select(0, self._owner.like(values))

    def mean(self, x: Tensor) -> Tensor:
        """`(size,)` to `(count,)`."""
        return x.new_zeros(self.count).index_add(0, self._owner.like(x), x) / self.sizes.like(x)


class Runs:
    """`(..., size)` to one `(..., copies, field size)` per run, and back."""

    def __init__(self, rep: Representation, constant: MakeConstant) -> None:
        self._shapes = [index.shape for _, index in rep.runs]
        self._grouping = Grouping([index for _, index in rep.runs], constant)

    def split(self, x: Tensor) -> list[Tensor]:
        return [run.unflatten(-1, shape) for run, shape in zip(self._grouping.split(x), self._shapes)]

    def merge(self, runs: Sequence[Tensor]) -> Tensor:
        return self._grouping.merge([run.flatten(-2) for run in runs])
