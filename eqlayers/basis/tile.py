"""The part of an equivariant matrix between one output run and one input run."""

import numpy as np
from torch import Tensor

from ..symmetry.irreps import IrrepId, stacked
from ..symmetry.matrices import Array
from .constants import MakeConstant
from .coordinates import shape_with
from .layout import Frame, Layout
from .matmul import WIDE
from .sparse_map import sum_by_index

_MAX_TABLE_ENTRIES = 2**18
_MAX_STORED_INDEX = 2**21


class TilePlan:
    """Each pair of fields in a tile has `count` coefficients, which expand to a small matrix.

    In the fields' isotypic bases, entry `(a, b)` of that matrix is `sign[a, b]` times coefficient `which[a, b]`.
    The coefficients of out field `i` and in field `j` are at `out_index[i, 0] + in_index[j]`.
    """

    def __init__(self, layout: Layout, out_run: int, in_run: int) -> None:
        self.target, self.source = target, source = layout.target.frames[out_run], layout.source.frames[in_run]
        self.which = np.zeros((target.field_size, source.field_size), dtype=np.int64)
        self.sign = np.zeros(self.which.shape)
        rows, columns = _spans(target), _spans(source)
        facts: list[tuple[int, int, int, int]] = []
        for irrep_id in sorted(rows.keys() & columns.keys()):
            block = layout.blocks[irrep_id]
            (_, width, units), size, psi = block.shape, block.irrep.size, block.irrep.endomorphisms
            nu, mu = ((span.stop - span.start) // size for span in (rows[irrep_id], columns[irrep_id]))
            first = len(facts) + units * np.arange(nu * mu).reshape(nu, mu)
            where = rows[irrep_id], columns[irrep_id]
            self.which[where] = first.repeat(size, 0).repeat(size, 1) + np.tile(np.abs(psi).argmax(0), (nu, mu))
            self.sign[where] = np.tile(psi.sum(0), (nu, mu))
            row, column = layout.target.offsets[irrep_id, out_run], layout.source.offsets[irrep_id, in_run]
            for i, j, s in np.ndindex(nu, mu, units):
                copy = (row + i * target.copies) * width + column + j * source.copies
                facts.append((block.start + copy * units + s, width * units, units, size))
        self.count = len(facts)
        starts, out_strides, in_strides, self.norms = np.array(facts, dtype=np.int64).reshape(-1, 4).T
        self.out_index = starts + np.arange(target.copies)[:, None, None] * out_strides
        self.in_index = np.arange(source.copies)[:, None] * in_strides
        self.table: Array | None = None
        """`(count, out field size, in field size)`: each coefficient's matrix, unless that is too much to hold."""
        if self.count * self.which.size <= _MAX_TABLE_ENTRIES:
            elements = (self.which == np.arange(self.count)[:, None, None]) * self.sign
            self.table = stacked(target.parts) @ elements @ stacked(source.parts).T


def _spans(frame: Frame) -> dict[IrrepId, slice]:
    """The columns of a field's change of basis that each irrep takes."""
    stops = np.cumsum([part.size for part in frame.parts]).tolist()
    return {part.irrep.id: slice(stop - part.size, stop) for part, stop in zip(frame.parts, stops)}


class Tile:
    """Expands a tile through its table or, where it has none, through the two changes of basis."""

    def __init__(self, plan: TilePlan, constant: MakeConstant) -> None:
        self.shape = (*plan.target.coordinates.shape, *plan.source.coordinates.shape)
        self.count = plan.count
        self.dim = plan.target.copies * plan.source.copies * plan.count
        self.has_table = plan.table is not None
        # Products and copies are fast along a long last axis: the field if it is wide, else its copies.
        self._copies_last = self.has_table and plan.source.field_size < WIDE <= plan.source.copies
        terms = [plan.out_index, plan.in_index[None]]
        terms = [term.swapaxes(1, 2) for term in terms] if self._copies_last else terms
        terms = terms if self.dim > _MAX_STORED_INDEX else [np.add(*terms).ravel()]
        self._index_terms = [constant(term) for term in terms]
        if plan.table is not None:
            table = plan.table.reshape(plan.count, plan.which.size)
            self._table, self._dual = constant(table), constant(table.T / plan.norms)
        else:
            self._which, self._sign = constant(plan.which.ravel()), constant(plan.sign.ravel())
            self._q_out, self._q_in = constant(stacked(plan.target.parts)), constant(stacked(plan.source.parts))
            self._norms = constant(plan.norms.astype(np.float64))

    def index(self, like: Tensor) -> Tensor:
        """The positions of this tile's coefficients, in the order that `expand` takes them."""
        first, *rest = (term.like(like) for term in self._index_terms)
        return (first + rest[0]).flatten() if rest else first

    def expand(self, coefficients: Tensor) -> Tensor:
        """`(..., dim)` in the order of `index` to `(..., rows, columns)`."""
        c_out, f_out, c_in, f_in = self.shape
        shape = shape_with(coefficients, c_out * f_out, c_in * f_in)
        if not self.count:
            return coefficients.new_zeros(shape)
        if self._copies_last:
            x = coefficients.reshape(-1, self.count, c_in)
            return self._table.like(x).T.expand(x.shape[0], -1, -1).bmm(x).view(-1, f_in, c_in).mT.reshape(shape)
        x = coefficients.reshape(-1, self.count)
        if self.has_table:
            x = x @ self._table.like(x)
        else:
            x = (x[:, self._which.like(x)] * self._sign.like(x)).unflatten(1, (f_out, f_in))
            x = self._q_out.like(x) @ x @ self._q_in.like(x).T
        return x.reshape(-1, c_in, f_out, f_in).transpose(1, 2).reshape(shape)

    def reduce(self, matrix: Tensor) -> Tensor:
        """The least-squares inverse of `expand`."""
        _, f_out, c_in, f_in = self.shape
        shape = shape_with(matrix, self.dim, replacing=2)
        if self._copies_last:
            x = matrix.reshape(-1, c_in, f_in).mT.contiguous().view(-1, f_out * f_in, c_in)
            return self._dual.like(x).T.expand(x.shape[0], -1, -1).bmm(x).reshape(shape)
        x = matrix.reshape(-1, f_out, c_in, f_in).transpose(1, 2).reshape(-1, f_out * f_in)
        if self.has_table:
            x = x @ self._dual.like(x)
        else:
            x = (self._q_out.like(x).T @ x.unflatten(1, (f_out, f_in)) @ self._q_in.like(x)).flatten(1)
            x = sum_by_index(x * self._sign.like(x), self._which.like(x), self.count) / self._norms.like(x)
        return x.reshape(shape)
