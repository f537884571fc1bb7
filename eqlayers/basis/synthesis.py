"""From coefficients to the dense matrix, and back."""

import numpy as np
import torch
from torch import Tensor

from ..symmetry.irreps import stacked
from ..symmetry.matrices import Array
from .constants import MakeConstant
from .coordinates import Grouping, join
from .layout import Frame, Layout

_MAX_TABLE_ENTRIES = 2**18
_MAX_STORED_INDEX = 2**21


class _Tile:
    """The part of the matrix between one output run and one input run.

    Each pair of fields in it has `count` coefficients, which expand to a small matrix through one table,
    or, where that table would be large, through the two fields' changes of basis.
    """

    def __init__(self, layout: Layout, out_run: int, in_run: int, constant: MakeConstant) -> None:
        target, source = layout.target.frames[out_run], layout.source.frames[in_run]
        self.shape = (target.copies, target.field_size, source.copies, source.field_size)
        # In the fields' isotypic bases, entry (a, b) is sign[a, b] times coefficient which[a, b].
        which = np.zeros((target.field_size, source.field_size), dtype=np.int64)
        sign = np.zeros(which.shape)
        starts, out_strides, in_strides, norms = ([np.zeros(0, dtype=np.int64)] for _ in range(4))
        rows, columns = _spans(target), _spans(source)
        self.count = 0
        for irrep_id in sorted(rows.keys() & columns.keys()):
            block = layout.blocks[irrep_id]
            _, width, units = block.shape
            nu, mu = layout.target.per_field[irrep_id][out_run], layout.source.per_field[irrep_id][in_run]
            i, j, s = np.indices((nu, mu, units)).reshape(3, -1)
            out_copy = sum(layout.target.counts(irrep_id)[:out_run]) + i * target.copies
            in_copy = sum(layout.source.counts(irrep_id)[:in_run]) + j * source.copies
            starts.append(block.start + (out_copy * width + in_copy) * units + s)
            out_strides.append(np.full(len(s), width * units))
            in_strides.append(np.full(len(s), units))
            norms.append(np.full(len(s), block.irrep.size))
            psi, size = block.irrep.endomorphisms, block.irrep.size
            first = self.count + units * np.arange(nu * mu).reshape(nu, mu)
            where = rows[irrep_id], columns[irrep_id]
            which[where] = first.repeat(size, 0).repeat(size, 1) + np.tile(np.abs(psi).argmax(0), (nu, mu))
            sign[where] = np.tile(psi.sum(0), (nu, mu))
            self.count += len(s)

        out_index = np.concatenate(starts) + np.arange(target.copies)[:, None, None] * np.concatenate(out_strides)
        in_index = np.arange(source.copies)[:, None] * np.concatenate(in_strides)
        self.dim = target.copies * source.copies * self.count
        terms = [out_index + in_index] if self.dim <= _MAX_STORED_INDEX else [out_index, in_index]
        self._index_terms = [constant(term) for term in terms]
        self._inverse_norms = constant(1.0 / np.concatenate(norms))
        q_out, q_in = stacked(target.parts), stacked(source.parts)
        self._has_table = self.count * which.size <= _MAX_TABLE_ENTRIES
        if self._has_table:
            table = q_out @ ((which == np.arange(self.count)[:, None, None]) * sign) @ q_in.T
            self._table = constant(table.reshape(self.count, which.size))
        else:
            self._which, self._sign = constant(which.ravel()), constant(sign.ravel())
            self._q_out, self._q_in = constant(q_out), constant(q_in)

    def index(self, like: Tensor) -> Tensor:
        """The positions of this tile's coefficients, ordered (out field, in field, coefficient)."""
        terms = [term.like(like) for term in self._index_terms]
        return sum(terms[1:], terms[0]).flatten()

    def expand(self, coefficients: Tensor) -> Tensor:
        """`(batch, dim)` in the order of `index` to `(batch, rows, columns)`."""
        c_out, f_out, c_in, f_in = self.shape
        batch = coefficients.shape[0]
        x = coefficients.reshape(batch * c_out * c_in, self.count)
        if self._has_table:
            x = x @ self._table.like(x)
        else:
            x = (x[:, self._which.like(x)] * self._sign.like(x)).unflatten(1, (f_out, f_in))
            x = self._q_out.like(x) @ x @ self._q_in.like(x).T
        return x.reshape(batch, c_out, c_in, f_out, f_in).transpose(2, 3).reshape(batch, c_out * f_out, c_in * f_in)

    def reduce(self, matrix: Tensor) -> Tensor:
        """The least-squares inverse of `expand`."""
        c_out, f_out, c_in, f_in = self.shape
        batch = matrix.shape[0]
        x = matrix.reshape(batch, *self.shape).transpose(2, 3).reshape(batch * c_out * c_in, f_out * f_in)
        if self._has_table:
            x = x @ (self._table.like(x).T * self._inverse_norms.like(x))
        else:
            x = (self._q_out.like(x).T @ x.unflatten(1, (f_out, f_in)) @ self._q_in.like(x)).flatten(1)
            sums = x.new_zeros(x.shape[0], self.count).index_add(1, self._which.like(x), x * self._sign.like(x))
            x = sums * self._inverse_norms.like(x)
        return x.reshape(batch, self.dim)


def _spans(frame: Frame) -> dict[tuple, slice]:
    """The columns of a field's change of basis that each irrep takes."""
    stops: Array = np.cumsum([part.copies[0].size for part in frame.parts])
    return {part.irrep.id: slice(stop - part.copies[0].size, stop) for part, stop in zip(frame.parts, stops)}


class Synthesis:
    """Coefficients `(..., dim)` to matrices `(..., out, in)` and back, one pair of runs at a time."""

    def __init__(self, layout: Layout, constant: MakeConstant) -> None:
        self._dim, self._shape = layout.dim, (layout.target.size, layout.source.size)
        self._rows = Grouping([frame.coordinates for frame in layout.target.frames], constant)
        self._columns = Grouping([frame.coordinates for frame in layout.source.frames], constant)
        self.tiles = [
            [_Tile(layout, out_run, in_run, constant) for in_run in range(len(layout.source.frames))]
            for out_run in range(len(layout.target.frames))
        ]

    def matrix(self, coefficients: Tensor) -> Tensor:
        leading = coefficients.shape[:-1]
        x = coefficients.reshape(leading.numel(), self._dim)
        flat = [tile for row in self.tiles for tile in row]
        pieces = iter(x.gather(1, self._index(x)).split([tile.dim for tile in flat], 1))
        return self._assemble([[next(pieces) for _ in row] for row in self.tiles]).reshape(*leading, *self._shape)

    def coefficients(self, matrix: Tensor) -> Tensor:
        x = join([piece for row in self._reduce(matrix) for piece in row], 1)
        return torch.zeros_like(x).scatter(1, self._index(x), x).reshape(*matrix.shape[:-2], self._dim)

    def projection(self, matrix: Tensor) -> Tensor:
        return self._assemble(self._reduce(matrix)).reshape(matrix.shape)

    def _index(self, like: Tensor) -> Tensor:
        return join([tile.index(like) for row in self.tiles for tile in row], 0).expand_as(like)

    def _reduce(self, matrix: Tensor) -> list[list[Tensor]]:
        bands = self._rows.split(matrix.reshape(matrix.shape[:-2].numel(), *self._shape), -2)
        return [
            [tile.reduce(piece) for tile, piece in zip(row, self._columns.split(band))]
            for row, band in zip(self.tiles, bands)
        ]

    def _assemble(self, pieces: list[list[Tensor]]) -> Tensor:
        bands = [
            self._columns.merge([tile.expand(piece) for tile, piece in zip(row, band)])
            for row, band in zip(self.tiles, pieces)
        ]
        return self._rows.merge(bands, -2)
