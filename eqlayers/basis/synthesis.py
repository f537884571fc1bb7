"""From coefficients `(..., dim)` to dense matrices `(..., out, in)`, and back."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .constants import MakeConstant
from .coordinates import Grouping, cut, join, shape_with, take
from .layout import Layout
from .sparse_map import SparseMap
from .spectrum import ChangeOfBasis
from .tile import Tile, TilePlan

_TERMS_PER_TILE = 8000
"""Indexing this many terms takes as long as the calls that one tile makes."""

_MAX_TILES = 256
"""Tiles are planned one by one, for each pair of runs. This many take about a tenth of a second."""

_ENTRIES_PER_TILE = 2**15
"""More tiles are still worth their plans if they are this large on average."""


class TiledSynthesis:
    """One product for each pair of runs."""

    def __init__(self, layout: Layout, plans: list[list[TilePlan]], constant: MakeConstant) -> None:
        self._rows = Grouping([frame.coordinates for frame in layout.target.frames], constant)
        self._columns = Grouping([frame.coordinates for frame in layout.source.frames], constant)
        self.tiles = [Tile(plan, constant) for row in plans for plan in row]
        self.groupings = (self._rows, self._columns)
        self._width = len(plans[0])

    def matrix(self, coefficients: Tensor) -> Tensor:
        ordered = take(coefficients, self._index(coefficients), -1)
        return self._assemble(cut(ordered, [tile.dim for tile in self.tiles], -1))

    def coefficients(self, matrix: Tensor) -> Tensor:
        x = join(self._reduce(matrix), -1)
        return torch.zeros_like(x).scatter(-1, self._index(x).expand_as(x), x)

    def projection(self, matrix: Tensor) -> Tensor:
        return self._assemble(self._reduce(matrix))

    def _index(self, like: Tensor) -> Tensor:
        return join([tile.index(like) for tile in self.tiles], 0)

    def _reduce(self, matrix: Tensor) -> list[Tensor]:
        pieces = [piece for band in self._rows.split(matrix, -2) for piece in self._columns.split(band)]
        return [tile.reduce(piece) for tile, piece in zip(self.tiles, pieces)]

    def _assemble(self, coefficients: list[Tensor]) -> Tensor:
        pieces = [tile.expand(piece) for tile, piece in zip(self.tiles, coefficients)]
        bands = [self._columns.merge(pieces[k : k + self._width]) for k in range(0, len(pieces), self._width)]
        return self._rows.merge(bands, -2)


class IndexedSynthesis:
    """Each entry looks up its few coefficients, which suits a small matrix of many tiles."""

    def __init__(self, layout: Layout, plans: list[TilePlan], terms: int, constant: MakeConstant) -> None:
        self._shape = (layout.target.size, layout.source.size)
        self.entries = terms * self._shape[0] * self._shape[1]
        which, values = np.zeros((terms, *self._shape), dtype=np.int64), np.zeros((terms, *self._shape))
        for plan in plans:
            assert plan.table is not None
            largest = np.argsort(-np.abs(plan.table), axis=0)[:terms]
            rows, columns = plan.target.coordinates[:, None, None, :, None], plan.source.coordinates[:, None, None]
            where = (np.arange(len(largest))[:, None, None], rows, columns)
            which[where] = (plan.out_index + plan.in_index)[:, :, largest]
            values[where] = np.take_along_axis(plan.table, largest, 0)
        size = self._shape[0] * self._shape[1]
        self._map = SparseMap(which.reshape(terms, size), values.reshape(terms, size), layout.dim, constant)

    def matrix(self, coefficients: Tensor) -> Tensor:
        return self._map.expand(coefficients).unflatten(-1, self._shape)

    def coefficients(self, matrix: Tensor) -> Tensor:
        return self._map.reduce(matrix.flatten(-2))

    def projection(self, matrix: Tensor) -> Tensor:
        return self.matrix(self.coefficients(matrix))


class IsotypicSynthesis:
    """`Q_out @ block_diag(sum_s kron(theta[..., s], psi[s])) @ Q_in.T`, which needs no plan for a pair of runs."""

    def __init__(self, layout: Layout, constant: MakeConstant) -> None:
        self._out, self._in = ChangeOfBasis(layout.target, constant), ChangeOfBasis(layout.source, constant)
        self.changes = (self._out, self._in)
        self._blocks = layout.blocks
        self._endomorphisms = {i: constant(block.irrep.endomorphisms) for i, block in layout.blocks.items()}
        self._dims = [block.span.stop - block.start for block in layout.blocks.values()]
        self._heights = {i: rows.stop - rows.start for i, rows in layout.target.isotypic_slices().items()}
        self._columns = layout.source.isotypic_slices()

    def matrix(self, coefficients: Tensor) -> Tensor:
        thetas = dict(zip(self._blocks, cut(coefficients, self._dims or [0], -1)))
        bands = []
        for irrep_id, height in self._heights.items():
            if irrep_id not in thetas:
                bands.append(coefficients.new_zeros(shape_with(coefficients, height, self._in.size)))
                continue
            theta = thetas[irrep_id].unflatten(-1, self._blocks[irrep_id].shape)
            block = torch.einsum("...ois,sab->...oaib", theta, self._endomorphisms[irrep_id].like(theta))
            columns = self._columns[irrep_id]
            bands.append(F.pad(block.flatten(-2).flatten(-3, -2), (columns.start, self._in.size - columns.stop)))
        isotypic = join(bands, -2)
        return self._out.to_user(self._in.to_user(isotypic.mT).mT)

    def coefficients(self, matrix: Tensor) -> Tensor:
        isotypic = self._in.to_isotypic(self._out.to_isotypic(matrix).mT).mT
        bands = dict(zip(self._heights, cut(isotypic, list(self._heights.values()), -2)))
        thetas = [matrix.new_zeros(shape_with(matrix, 0, replacing=2))]
        for irrep_id, block in self._blocks.items():
            size = block.irrep.size
            entries = bands[irrep_id][..., self._columns[irrep_id]]
            entries = entries.unflatten(-2, (block.shape[0], size)).unflatten(-1, (block.shape[1], size))
            theta = torch.einsum("...oaib,sab->...ois", entries, self._endomorphisms[irrep_id].like(entries))
            thetas.append(theta.flatten(-3) / size)
        return join(thetas, -1)

    def projection(self, matrix: Tensor) -> Tensor:
        return self.matrix(self.coefficients(matrix))


Synthesis = TiledSynthesis | IndexedSynthesis | IsotypicSynthesis


def plan_synthesis(layout: Layout, constant: MakeConstant) -> Synthesis:
    """The fastest of the three."""
    runs_out, runs_in = range(len(layout.target.frames)), range(len(layout.source.frames))
    entries = layout.target.size * layout.source.size
    if len(runs_out) * len(runs_in) > max(_MAX_TILES, entries // _ENTRIES_PER_TILE):
        return IsotypicSynthesis(layout, constant)
    plans = [[TilePlan(layout, out_run, in_run) for in_run in runs_in] for out_run in runs_out]
    flat = [plan for row in plans for plan in row]
    if tables := [plan.table for plan in flat if plan.table is not None]:
        terms = max(int((np.abs(table) > 1e-15).sum(0).max()) for table in tables)
        if len(tables) == len(flat) and terms * entries <= _TERMS_PER_TILE * len(flat):
            return IndexedSynthesis(layout, flat, terms, constant)
    return TiledSynthesis(layout, plans, constant)
