"""Treat a tensor field by field."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ..basis.constants import MakeConstant
from ..basis.coordinates import Grouping
from ..basis.sparse_map import SparseMap
from ..symmetry import Representation


def per_field(rep: Representation, constant: MakeConstant) -> SparseMap:
    """From one number per field, in the user's order, to one per coordinate; `reduce` takes field means."""
    owner = np.empty((1, rep.size), dtype=np.int64)
    for run, slot in zip(rep.runs, rep.slots([1] * len(rep.runs))):
        owner[0, run.index] = slot
    return SparseMap(owner, np.ones(owner.shape), int(owner.max()) + 1, constant)


class Runs:
    """`(..., size)` to one `(..., copies, field size)` per run, and back."""

    def __init__(self, rep: Representation, constant: MakeConstant) -> None:
        self._shapes = [index.shape for _, index in rep.runs]
        self._grouping = Grouping([index for _, index in rep.runs], constant)

    def split(self, x: Tensor) -> list[Tensor]:
        return [run.unflatten(-1, shape) for run, shape in zip(self._grouping.split(x), self._shapes)]

    def merge(self, runs: Sequence[Tensor]) -> Tensor:
        return self._grouping.merge([run.flatten(-2) for run in runs])
