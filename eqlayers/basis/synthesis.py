"""From coefficients `(..., dim)` to dense matrices `(..., out, in)`, and back."""

import numpy as np
import torch
from torch import Tensor

from .constants import MakeConstant
from .coordinates import Grouping, cut, join, take
from .layout import Layout
from .sparse_map import SparseMap
from .tile import Tile, TilePlan

_TERMS_PER_TILE = 8000
"""Indexing this many terms takes as long as the calls that one tile makes."""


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


Synthesis = TiledSynthesis | IndexedSynthesis


def plan_synthesis(layout: Layout, constant: MakeConstant) -> Synthesis:
    """The faster of the two."""
    runs_out, runs_in = range(len(layout.target.frames)), range(len(layout.source.frames))
    plans = [[TilePlan(layout, out_run, in_run) for in_run in runs_in] for out_run in runs_out]
    flat = [plan for row in plans for plan in row]
    if tables := [plan.table for plan in flat if plan.table is not None]:
        terms = max(int((np.abs(table) > 1e-15).sum(0).max()) for table in tables)
        if len(tables) == len(flat) and terms * layout.target.size * layout.source.size <= _TERMS_PER_TILE * len(flat):
            return IndexedSynthesis(layout, flat, terms, constant)
    return TiledSynthesis(layout, plans, constant)
