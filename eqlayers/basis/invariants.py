"""The invariant vectors of a representation, where biases and means live."""

import numpy as np
from torch import Tensor

from ..symmetry import Representation
from .constants import MakeConstant


class Invariants:
    """`dim` coefficients, field by field in the user's order, to a vector and back.

    On a permutation field the coefficient is the value of every coordinate, so on trivial fields it is
    the vector itself. Nothing here is a matrix product, so TF32 and autocast have nothing to round.
    """

    def __init__(self, rep: Representation, constant: MakeConstant) -> None:
        counts = np.zeros(rep.size, dtype=np.int64)
        for field, index in rep.runs:
            counts[index[:, 0]] = field.invariants.shape[1]
        starts = np.cumsum(counts) - counts
        self.dim = int(counts.sum())
        # Coordinate i is the sum over t of values[t, i] * coefficients[which[t, i]].
        which = np.zeros((counts.max(), rep.size), dtype=np.int64)
        values, duals = np.zeros(which.shape), np.zeros(which.shape)
        for field, index in rep.runs:
            for t, vector in enumerate(field.invariants.T):
                which[t, index] = starts[index[:, :1]] + t
                values[t, index], duals[t, index] = vector, vector / field.size
        self._terms, self._is_plain = len(which), rep.is_permutation
        self._which, self._values, self._duals = constant(which.ravel()), constant(values), constant(duals)

    def vector(self, coefficients: Tensor) -> Tensor:
        """`(..., dim)` to `(..., size)`."""
        picked = coefficients.index_select(-1, self._which.like(coefficients))
        if self._is_plain:
            return picked
        values = self._values.like(picked)
        return picked * values[0] if self._terms == 1 else (picked.unflatten(-1, values.shape) * values).sum(-2)

    def coefficients(self, vector: Tensor) -> Tensor:
        """`(size,)` to the `(dim,)` of its invariant part."""
        terms = (vector * self._duals.like(vector)).flatten()
        return terms.new_zeros(self.dim).index_add(0, self._which.like(terms), terms)

    def projection(self, vector: Tensor) -> Tensor:
        return self.vector(self.coefficients(vector))
