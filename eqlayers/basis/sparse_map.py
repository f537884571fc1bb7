"""A fixed linear map with few terms per output, applied by indexing."""

import numpy as np
from torch import Tensor

from ..symmetry.matrices import Array
from .constants import MakeConstant
from .coordinates import shape_with


def sum_by_index(terms: Tensor, index: Tensor, size: int) -> Tensor:
    """`(..., terms)` to `(..., size)`: entry `k` is the sum of the terms whose index is `k`, the same on every call.

    Ranks that project the same weight must get the same bits, or they drift apart. On CUDA `index_add` sums in any
    order and `index_put` sorts first; on the CPU it is the other way round.
    """
    if isinstance(terms, Tensor) and terms.is_cuda:
        return sorted_sum_by_index(terms, index, size)
    return terms.new_zeros(shape_with(terms, size)).index_add(-1, index, terms)


def sorted_sum_by_index(terms: Tensor, index: Tensor, size: int) -> Tensor:
    sums = terms.new_zeros((size, *terms.shape[:-1]))
    return sums.index_put((index,), terms.movedim(-1, 0), accumulate=True).movedim(0, -1)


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
        return sum_by_index(terms, self._which.like(x), self.dim)

    def project(self, x: Tensor) -> Tensor:
        return self.expand(self.reduce(x))
