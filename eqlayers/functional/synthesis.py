"""Three ways from coefficients `(..., dim)` to matrices `(..., out, in)`, and back. `plans/synthesis.py` chooses."""

import math
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..plans.coefficients import CoefficientLayout
from ..plans.synthesis import TilePlan, Way, change_of_basis, sparse_basis
from ..symmetry.matrices import Array
from .constants import MakeConstant
from .grouping import Grouping, cut, join, shape_with, take
from .lazy import Lazy
from .row_map import RowMap
from .sparse import SparseBasis

_LONG_AXIS = 16
"""Products and copies vectorize along a last axis of at least this length."""

_MAX_STORED_INDEX = 2**21
"""A tile with more coefficients adds up its index on each call, since that would take twice their memory."""

_MAX_LOOKED_UP = 2**22
"""A lookup keeps an index for each entry of the matrix."""


class Synthesis:
    """Forms matrices, and finds the coefficients of the nearest equivariant ones.

    Each kind takes a `scale`, which multiplies every element of the basis.
    """

    def synthesize(self, coefficients: Tensor) -> Tensor:
        raise NotImplementedError

    def coefficients(self, matrix: Tensor) -> Tensor:
        raise NotImplementedError

    def project(self, matrix: Tensor) -> Tensor:
        return self.synthesize(self.coefficients(matrix))


class SparseSynthesis(Synthesis):
    """Each entry looks up its few coefficients, in a number of calls that does not depend on the fields."""

    def __init__(self, layout: CoefficientLayout, constant: MakeConstant, scale: float) -> None:
        self._shape = layout.shape
        entries = layout.shape[0] * layout.shape[1]
        self._basis = SparseBasis(partial(sparse_basis, layout, scale), (entries, layout.dim), constant)

    def synthesize(self, coefficients: Tensor) -> Tensor:
        return self._basis.expand(coefficients).unflatten(-1, self._shape)

    def coefficients(self, matrix: Tensor) -> Tensor:
        return self._basis.reduce(matrix.flatten(-2))


class TiledSynthesis(Synthesis):
    """One product for each pair of runs."""

    def __init__(self, layout: CoefficientLayout, constant: MakeConstant, scale: float) -> None:
        out_runs, in_runs = layout.out_side.runs, layout.in_side.runs
        self._rows = Grouping([run.coordinates for run in out_runs], constant)
        self._columns = Grouping([run.coordinates for run in in_runs], constant)
        plans = [TilePlan(layout, *runs) for runs in product(range(len(out_runs)), range(len(in_runs)))]
        self._tiles = [_tile(plan, constant, scale) for plan in plans]
        self._tiles_across = len(in_runs)
        self._lookup = None
        if not self._columns.is_sliced and layout.dim and math.prod(layout.shape) <= _MAX_LOOKED_UP:
            self._lookup = Lazy(_Lookup, plans, layout.shape, constant, scale, shape=layout.shape)

    def synthesize(self, coefficients: Tensor) -> Tensor:
        if self._lookup is not None and isinstance(coefficients, Tensor) and coefficients.dim() == 1:
            return self._lookup.get()(coefficients)
        by_tile = take(coefficients, self._index(coefficients), -1)
        return self._assemble(cut(by_tile, [tile.dim for tile in self._tiles], -1))

    def coefficients(self, matrix: Tensor) -> Tensor:
        by_tile = join(self._reduce(matrix), -1)
        return torch.zeros_like(by_tile).scatter(-1, self._index(by_tile).expand_as(by_tile), by_tile)

    def project(self, matrix: Tensor) -> Tensor:
        """It skips the reordering of the coefficients."""
        return self._assemble(self._reduce(matrix))

    def _index(self, like: Tensor) -> Tensor:
        return join([tile.index(like) for tile in self._tiles], 0)

    def _reduce(self, matrix: Tensor) -> list[Tensor]:
        pieces = [piece for band in self._rows.split(matrix, -2) for piece in self._columns.split(band)]
        return [tile.reduce(piece) for tile, piece in zip(self._tiles, pieces)]

    def _assemble(self, coefficients: list[Tensor]) -> Tensor:
        pieces = [tile.expand(own) for tile, own in zip(self._tiles, coefficients)]
        starts = range(0, len(pieces), self._tiles_across)
        bands = [self._columns.merge(pieces[start : start + self._tiles_across]) for start in starts]
        return self._rows.merge(bands, -2)


class _Lookup:
    """Computes each distinct value of a tile once, and lets each entry of the matrix look its own up.

    Where the fields lie scattered, as those of a kernel do, the entries must be moved one by one anyway.
    """

    def __init__(self, plans: list[TilePlan], shape: tuple[int, int], constant: MakeConstant, scale: float) -> None:
        self._shape, self._tables, self._sizes = shape, [], []
        sources, order, count = np.full(shape, -1), [], 0
        for plan in (plan for plan in plans if len(plan.table)):
            table, places = plan.distinct_values()
            sources[np.ix_(plan.rows.ravel(), plan.columns.ravel())] = count + places
            order.append((plan.out_index[:, None] + plan.in_index).ravel())
            count += len(plan.rows) * len(plan.columns) * table.shape[1]
            self._tables.append(constant(table * scale))
            self._sizes.append(len(order[-1]))
        self._has_zeros = bool((sources < 0).any())  # Those entries read one more value.
        self._order = constant(np.concatenate(order))
        self._sources = constant(np.where(sources < 0, count, sources).ravel().astype(np.int32))

    def __call__(self, coefficients: Tensor) -> Tensor:
        by_tile = cut(coefficients.index_select(0, self._order.like(coefficients)), self._sizes, 0)
        tables = [table.like(coefficients) for table in self._tables]
        values = join([own.view(-1, table.shape[0]).mm(table).view(-1) for own, table in zip(by_tile, tables)], 0)
        values = F.pad(values, (0, 1)) if self._has_zeros else values
        return values.index_select(0, self._sources.like(values)).view(self._shape)


class _Tile:
    """Turns the coefficients of each pair of fields into its entries, with one product by the table.

    Its coefficients are ordered (out copy, in copy, coefficient of a pair).
    """

    def __init__(self, plan: TilePlan, constant: MakeConstant, scale: float) -> None:
        self._out_copies, self._out_size, self._in_copies, self._in_size = plan.shape
        self._per_pair = len(plan.table)
        self.dim = self._out_copies * self._in_copies * self._per_pair
        first, second = self._index_terms(plan)
        terms = [first, second] if self.dim > _MAX_STORED_INDEX else [(first + second).ravel()]
        self._index = [constant(term) for term in terms]
        self._table = constant(plan.table * scale)
        self._inverse = constant(plan.table.T / (plan.squared_norms * scale))

    def _index_terms(self, plan: TilePlan) -> tuple[Array, Array]:
        return plan.out_index[:, None], plan.in_index

    def index(self, like: Tensor) -> Tensor:
        """The positions of this tile's coefficients among all."""
        first, *rest = (term.like(like) for term in self._index)
        return (first + rest[0]).flatten() if rest else first

    def expand(self, coefficients: Tensor) -> Tensor:
        """`(..., dim)` to `(..., rows, columns)`."""
        shape = shape_with(coefficients, self._out_copies * self._out_size, self._in_copies * self._in_size)
        return self._entries(coefficients).reshape(shape) if self.dim else coefficients.new_zeros(shape)

    def reduce(self, matrix: Tensor) -> Tensor:
        """The least-squares inverse of `expand`."""
        return self._coefficients(matrix).reshape(shape_with(matrix, self.dim, replacing=2))

    def _entries(self, coefficients: Tensor) -> Tensor:
        pairs = coefficients.reshape(-1, self._per_pair) @ self._table.like(coefficients)
        return pairs.view(-1, self._in_copies, self._out_size, self._in_size).transpose(1, 2)

    def _coefficients(self, matrix: Tensor) -> Tensor:
        pairs = matrix.reshape(-1, self._out_size, self._in_copies, self._in_size).transpose(1, 2)
        return pairs.reshape(-1, self._out_size * self._in_size) @ self._inverse.like(matrix)


class _TileOfNarrowFields(_Tile):
    """The same in the order (out copy, coefficient of a pair, in copy), since torch needs a long last axis."""

    def _index_terms(self, plan: TilePlan) -> tuple[Array, Array]:
        return plan.out_index[:, :, None], plan.in_index.T

    def _entries(self, coefficients: Tensor) -> Tensor:
        by_out_field = coefficients.reshape(-1, self._per_pair, self._in_copies)
        table = self._table.like(coefficients).T.expand(by_out_field.shape[0], -1, -1)
        return table.bmm(by_out_field).view(-1, self._in_size, self._in_copies).mT

    def _coefficients(self, matrix: Tensor) -> Tensor:
        by_row = matrix.reshape(-1, self._in_copies, self._in_size).mT.contiguous()
        by_out_field = by_row.view(-1, self._out_size * self._in_size, self._in_copies)
        return self._inverse.like(matrix).T.expand(by_out_field.shape[0], -1, -1).bmm(by_out_field)


def _tile(plan: TilePlan, constant: MakeConstant, scale: float) -> _Tile:
    """Each order is up to five times as fast as the other on its own side of the bound."""
    _, _, in_copies, in_size = plan.shape
    return (_TileOfNarrowFields if in_size < _LONG_AXIS <= in_copies else _Tile)(plan, constant, scale)


class IsotypicSynthesis(Synthesis):
    """`Q_out @ block_diag(sum_s kron(theta[..., s], psi[s])) @ Q_in.T`, which needs no plan for a pair of runs."""

    def __init__(self, layout: CoefficientLayout, constant: MakeConstant, scale: float) -> None:
        self._shape, self._scale = layout.shape, scale
        self._blocks = layout.blocks
        self._q_out = RowMap(change_of_basis(layout.out_side), constant)
        self._q_in = RowMap(change_of_basis(layout.in_side), constant)
        self._endomorphisms = {i: constant(block.irrep.endomorphisms * scale) for i, block in layout.blocks.items()}
        self._heights = {i: rows.stop - rows.start for i, rows in layout.out_side.isotypic_slices().items()}
        self._columns = layout.in_side.isotypic_slices()

    def synthesize(self, coefficients: Tensor) -> Tensor:
        dims = [block.dim for block in self._blocks.values()]
        thetas = dict(zip(self._blocks, cut(coefficients, dims, -1)))
        width = self._shape[1]
        bands = []
        for irrep_id, height in self._heights.items():
            if irrep_id not in thetas:
                bands.append(coefficients.new_zeros(shape_with(coefficients, height, width)))
                continue
            theta = thetas[irrep_id].unflatten(-1, self._blocks[irrep_id].shape)
            block = torch.einsum("...ois,sab->...oaib", theta, self._endomorphisms[irrep_id].like(theta))
            columns = self._columns[irrep_id]
            bands.append(F.pad(block.flatten(-2).flatten(-3, -2), (columns.start, width - columns.stop)))
        return self._on_both_sides(self._q_out, join(bands, -2), self._q_in)

    def coefficients(self, matrix: Tensor) -> Tensor:
        isotypic = self._on_both_sides(self._q_out.transposed.get(), matrix, self._q_in.transposed.get())
        bands = dict(zip(self._heights, cut(isotypic, list(self._heights.values()), -2)))
        thetas = [matrix.new_zeros(shape_with(matrix, 0, replacing=2))]
        for irrep_id, block in self._blocks.items():
            size = block.irrep.size
            entries = bands[irrep_id][..., self._columns[irrep_id]]
            entries = entries.unflatten(-2, (block.shape[0], size)).unflatten(-1, (block.shape[1], size))
            theta = torch.einsum("...oaib,sab->...ois", entries, self._endomorphisms[irrep_id].like(entries))
            thetas.append(theta.flatten(-3) / (size * self._scale**2))
        return join(thetas, -1)

    def _on_both_sides(self, left: RowMap, matrix: Tensor, right: RowMap) -> Tensor:
        """`left @ matrix @ right.T`, for `(..., out, in)`."""
        height, width = left.shape[1], right.shape[1]
        turned = right(matrix.reshape(-1, width).t().contiguous())  # (in, leading * out)
        turned = left(turned.reshape(-1, height).t().contiguous())  # (out, in * leading)
        shape = shape_with(matrix, left.shape[0], right.shape[0], replacing=2)
        return turned.reshape(left.shape[0] * right.shape[0], -1).t().contiguous().view(shape)


_WAYS = {"sparse": SparseSynthesis, "tiled": TiledSynthesis, "isotypic": IsotypicSynthesis}


def build_synthesis(layout: CoefficientLayout, way: Way, constant: MakeConstant, scale: float) -> Synthesis:
    return _WAYS[way](layout, constant, scale)
