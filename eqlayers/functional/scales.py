"""Factors that may multiply features without breaking the symmetry: gates, standard deviations and the like."""

from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from ..symmetry import Representation, actions
from ..symmetry.matrices import Array
from .constants import MakeConstant


class Scales:
    """One factor for each coordinate of a field that permutes and flips its coordinates, and one for any other field.

    Attributes:
        rep: How the factors transform. For a signed permutation it is `abs` of that.
        sources: `(size,)`: the factor of each coordinate.
    """

    def __init__(self, of: Representation, constant: MakeConstant) -> None:
        leaders = np.arange(of.size)
        unsigned = []
        for field, index in of.runs:
            is_signed = field.is_signed_permutation
            leaders[index] = index if is_signed else index[:, :1]
            unsigned.append(partial(actions.unsigned, field) if is_signed else partial(_identity, field.size))
        kept, self.sources = np.unique(leaders, return_inverse=True)
        self.rep = of.pulled_back(of.symmetry, unsigned)
        self._sources = None
        if len(kept) < of.size:
            self.rep, self._sources = self.rep[kept], constant(self.sources)

    def expand(self, factors: Tensor) -> Tensor:
        """From `rep.size` to one for each coordinate."""
        if self._sources is None:
            return factors
        return factors.index_select(-1, self._sources.like(factors))


def _identity(size: int, g: Any) -> Array:
    return np.eye(size)
