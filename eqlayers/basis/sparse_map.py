"""A fixed linear map with few terms per output, applied by indexing."""

import numpy as np
from torch import Tensor

from ..symmetry.matrices import Array
from .constants import MakeConstant


class SparseMap:
    """Output `i` is the sum over `t` of `values[t, i] * coefficients[which[t, i]]`; columns are orthogonal.

    It takes a few calls whatever its structure, and has no matrix product for TF32 or autocast to round.
    """

    def __init__(self, which: Array, values: Array, dim: int, constant: MakeConstant) -> None:
        self.dim = dim
        self._shape = which.shape
        self._is_plain = len(which) == 1 and bool((values == 1).all())
        norms = np.bincount(which.ravel(), np.square(values).ravel(), dim)
        self._which = constant(which.ravel())
        self._values, self._duals = constant(values.ravel()), constant(values / norms[which])

    def expand(self, coefficients: Tensor) -> Tensor:
        """`(..., dim)` to `(..., size)`."""
        terms = coefficients.index_select(-1, self._which.like(coefficients))
        terms = terms if self._is_plain else terms * self._values.like(terms)
        return terms if self._shape[0] == 1 else terms.unflatten(-1, self._shape).sum(-2)

    def reduce(self, x: Tensor) -> Tensor:
        """The least-squares inverse of `expand`."""
        terms = (x.unsqueeze(-2) * self._duals.like(x)).flatten(-2)
        return terms.new_zeros((*x.shape[:-1], self.dim)).index_add(-1, self._which.like(x), terms)

    def project(self, x: Tensor) -> Tensor:
        return self.expand(self.reduce(x))
