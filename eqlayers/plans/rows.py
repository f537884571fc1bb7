"""Fixed linear maps between the rows of packed features, made of small matrices that repeat."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..symmetry import Representation
from ..symmetry.matrices import Array

_ROUNDING = 1e-15
"""An entry of a change of basis that is smaller than this is a zero."""


class Piece(NamedTuple):
    """One small matrix, applied many times: for each column `c`, `y[outputs[:, c]] += matrix @ x[inputs[:, c]]`."""

    matrix: Array
    """`(height, width)`."""
    outputs: Array
    """`(height, copies)`."""
    inputs: Array
    """`(width, copies)`."""

    @classmethod
    def copying(cls, outputs: Array, inputs: Array, gain: float = 1.0) -> "Piece":
        """`y[outputs] += gain * x[inputs]`."""
        return cls(np.full((1, 1), gain), outputs.reshape(1, -1), inputs.reshape(1, -1))


@dataclass(frozen=True)
class RowPlan:
    """The sum of some pieces. An output row that none of them writes is zero."""

    pieces: Sequence[Piece]
    shape: tuple[int, int]
    """`(output rows, input rows)`."""

    @property
    def terms(self) -> int:
        """The multiplications per sample, zeros included."""
        return sum(piece.matrix.size * piece.inputs.shape[1] for piece in self.pieces)

    def transposed(self) -> "RowPlan":
        pieces = [Piece(matrix.T, inputs, outputs) for matrix, outputs, inputs in self.pieces]
        return RowPlan(pieces, (self.shape[1], self.shape[0]))

    def to_sparse(self) -> sparse.csr_array:
        terms = [(outputs[:, None], inputs[None], matrix[:, :, None]) for matrix, outputs, inputs in self.pieces]
        return sparse_matrix(terms, self.shape)


def sparse_matrix(terms: Iterable[tuple[Array, Array, Array]], shape: tuple[int, int]) -> sparse.csr_array:
    """From `(rows, columns, values)`, three arrays that broadcast against each other."""
    rows, columns, values = [np.zeros(0, dtype=np.int64)], [np.zeros(0, dtype=np.int64)], [np.zeros(0)]
    for term in terms:
        row, column, value = np.broadcast_arrays(*term)
        is_kept = np.abs(value) > _ROUNDING
        rows.append(row[is_kept])
        columns.append(column[is_kept])
        values.append(value[is_kept])
    return sparse.csr_array((np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))), shape=shape)


def invariant_vectors(rep: Representation) -> RowPlan:
    """From coefficients, field by field in the user's order, to the invariant vectors, where biases and means live.

    On a permutation field the coefficient is the value of every coordinate, so on trivial fields the
    coefficients are the vector itself.
    """
    return _field_by_field(rep, [field.invariants for field in rep.fields])


def per_field(rep: Representation) -> RowPlan:
    """From one number per field, in the user's order, to one per coordinate."""
    return _field_by_field(rep, [np.ones((field.size, 1)) for field in rep.fields])


def _field_by_field(rep: Representation, matrices: list[Array]) -> RowPlan:
    """One piece for each run, in their order."""
    numbers = rep.slots([matrix.shape[1] for matrix in matrices])  # Each is (copies, matrix width).
    pieces = [Piece(matrix, run.index.T, own.T) for matrix, run, own in zip(matrices, rep.runs, numbers)]
    return RowPlan(pieces, (rep.size, sum(own.size for own in numbers)))


def consecutive(shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """Arrays of these shapes that count on from one to the next."""
    starts = np.cumsum([0, *map(math.prod, shapes)])
    return [start + np.arange(math.prod(shape)).reshape(shape) for start, shape in zip(starts, shapes)]
