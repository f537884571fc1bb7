"""The plans for forming a matrix from its coefficients, and the choice between them."""

from typing import Literal

import numpy as np
from einops import rearrange
from scipy import sparse

from ..symmetry.irreps import IrrepId, stacked
from ..symmetry.matrices import Array
from .coefficients import CoefficientLayout, Holder, Side
from .rows import Piece, RowPlan, sparse_matrix

Way = Literal["sparse", "tiled", "isotypic"]

_TERMS_PER_TILE = 8000
"""On the CPU, indexing this many terms takes as long as the calls that one tile makes."""

_TILES_PER_BLOCK = 3
"""The isotypic way takes as long as this many tiles for each block, and for each of its two changes of basis."""

_SMALL_TILE = 2**13
"""With fewer entries on average, tiles are bound by their calls."""

_MAX_GPU_TERMS = 2**21
"""On a GPU the number of calls rules, so the sparse way is bounded by its memory alone."""

_MAX_TILES = 256
"""Tiles are planned one by one, for each pair of runs. This many take about a tenth of a second."""

_ENTRIES_PER_TILE = 2**15
"""More tiles are still worth their plans if they are this large on average."""

_MAX_TABLE_ENTRIES = 2**18
"""A tile's table grows with the cube of the field size. This admits regular fields up to order 64."""


def choose_way(layout: CoefficientLayout, is_cpu: bool) -> Way:
    """Sparse for a small matrix, tiled for a large one, and isotypic where tiles would be too many or too large."""
    tiles = tile_count(layout)
    entries = layout.shape[0] * layout.shape[1]
    isotypic_in_tiles = _TILES_PER_BLOCK * (len(layout.blocks) + 2)
    limit = min(_TERMS_PER_TILE * min(tiles, isotypic_in_tiles), _MAX_GPU_TERMS) if is_cpu else _MAX_GPU_TERMS
    if max(sparse_terms(layout), entries) <= limit:
        return "sparse"
    if tiles > isotypic_in_tiles and entries < _SMALL_TILE * tiles:
        return "isotypic"
    if tiles > max(_MAX_TILES, entries // _ENTRIES_PER_TILE) or _largest_table(layout) > _MAX_TABLE_ENTRIES:
        return "isotypic"
    return "tiled"


def tile_count(layout: CoefficientLayout) -> int:
    return len(layout.out_side.runs) * len(layout.in_side.runs)


def sparse_terms(layout: CoefficientLayout) -> int:
    """A bound on the entries of `sparse_basis`: a coefficient touches all of two fields."""

    def touched(side: Side, irrep_id: IrrepId) -> int:
        return sum(holder.numbers.size * len(holder.basis) for holder in side.holders[irrep_id])

    return sum(
        touched(layout.out_side, irrep_id) * touched(layout.in_side, irrep_id) * block.shape[2]
        for irrep_id, block in layout.blocks.items()
    )


def sparse_basis(layout: CoefficientLayout, scale: float) -> sparse.csr_array:
    """`(out * in, dim)`: each column is the flattened matrix of one coefficient, times the scale."""
    terms = []
    for irrep_id, block in layout.blocks.items():
        out_coordinates, out_numbers, out_vectors = _support(layout.out_side, irrep_id)
        in_coordinates, in_numbers, in_vectors = _support(layout.in_side, irrep_id)
        entries = out_coordinates[:, None] * layout.in_side.size + in_coordinates
        first = block.start + (out_numbers[:, None] * block.shape[1] + in_numbers) * block.shape[2]
        for number, endomorphism in enumerate(block.irrep.endomorphisms):
            terms.append((entries, first + number, out_vectors @ endomorphism @ in_vectors.T))
    return sparse_matrix(terms, (layout.shape[0] * layout.shape[1], layout.dim)) * scale


def _support(side: Side, irrep_id: IrrepId) -> tuple[Array, Array, Array]:
    """For each copy of an irrep and each coordinate of its field: the coordinate, the copy, and their components."""
    coordinates, numbers, vectors = [], [], []
    for holder in side.holders[irrep_id]:
        field_size, in_field, size = holder.basis.shape
        shape = (field_size, in_field, len(holder.coordinates))
        coordinates.append(np.broadcast_to(holder.coordinates.T[:, None], shape).ravel())
        numbers.append(np.broadcast_to(holder.numbers, shape).ravel())
        vectors.append(np.broadcast_to(holder.basis[:, :, None], (*shape, size)).reshape(-1, size))
    return np.concatenate(coordinates), np.concatenate(numbers), np.concatenate(vectors)


class TilePlan:
    """The part of the matrix between one output run and one input run.

    Each pair of fields in it has the same number of coefficients, and the same table turns those into its entries.

    Attributes:
        rows: `(out copies, out field size)`: the tile's rows in the matrix. Likewise `columns`.
        table: `(coefficients of a pair, out field size * in field size)`.
        squared_norms: Those of the table's rows, which are orthogonal.
        out_index: `(out copies, coefficients of a pair)`. With `in_index`, likewise, the coefficients of out field
            `o` and in field `i` are at `out_index[o] + in_index[i]`.
    """

    def __init__(self, layout: CoefficientLayout, out_run: int, in_run: int) -> None:
        outputs, inputs = layout.out_side.runs[out_run], layout.in_side.runs[in_run]
        self.rows, self.columns = outputs.coordinates, inputs.coordinates
        self.shape = (outputs.copies, outputs.field_size, inputs.copies, inputs.field_size)
        tables = [np.zeros((0, outputs.field_size * inputs.field_size))]
        out_index, in_index = ([np.zeros((0, run.copies), dtype=np.int64)] for run in (outputs, inputs))
        shared = {part.irrep.id for part in outputs.parts} & {part.irrep.id for part in inputs.parts}
        for irrep_id in sorted(shared):
            block = layout.blocks[irrep_id]
            out_holder = _holder(layout.out_side, irrep_id, out_run)
            in_holder = _holder(layout.in_side, irrep_id, in_run)
            moved = np.einsum("sab,gib->isag", block.irrep.endomorphisms, in_holder.basis)
            table = np.tensordot(out_holder.basis, moved, (2, 2))
            tables.append(rearrange(table, "f o i s g -> (o i s) (f g)"))
            o, i, s = np.indices(table.shape[1:4]).reshape(3, -1)
            out_index.append(block.start + out_holder.numbers[o] * block.shape[1] * block.shape[2])
            in_index.append(in_holder.numbers[i] * block.shape[2] + s[:, None])
        self.table = np.concatenate(tables)
        self.squared_norms = np.square(self.table).sum(1)
        self.out_index, self.in_index = np.concatenate(out_index).T, np.concatenate(in_index).T

    def distinct_values(self) -> tuple[Array, Array]:
        """The table without repeated columns, and where each entry of the tile is among the values of all pairs."""
        _, firsts, numbers = np.unique(self.table.round(12) + 0.0, axis=1, return_index=True, return_inverse=True)
        out_copies, out_size, in_copies, in_size = self.shape
        starts = len(firsts) * np.arange(out_copies * in_copies).reshape(out_copies, 1, in_copies, 1)
        return self.table[:, firsts], (starts + numbers.reshape(out_size, 1, in_size)).reshape(self.rows.size, -1)


def _holder(side: Side, irrep_id: IrrepId, run: int) -> Holder:
    return next(holder for holder in side.holders[irrep_id] if holder.run == run)


def _largest_table(layout: CoefficientLayout) -> int:
    entries = np.zeros((len(layout.out_side.runs), len(layout.in_side.runs)), dtype=np.int64)
    for irrep_id, block in layout.blocks.items():
        # For each holder, its run, and its field's size times the irrep's multiplicity there.
        (out_runs, out_sizes), (in_runs, in_sizes) = (
            np.array([(holder.run, holder.basis[..., 0].size) for holder in side.holders[irrep_id]]).T
            for side in (layout.out_side, layout.in_side)
        )
        entries[np.ix_(out_runs, in_runs)] += block.shape[2] * np.outer(out_sizes, in_sizes)
    return int(entries.max())


def change_of_basis(side: Side) -> RowPlan:
    """`Q`: from a side's isotypic coordinates, each irrep's laid out (copy, component), to the user's."""
    isotypic: list[list[Array]] = [[] for _ in side.runs]
    for irrep_id, rows in sorted(side.isotypic_slices().items()):  # In the order of each field's parts.
        size = side.irreps[irrep_id].size
        for holder in side.holders[irrep_id]:
            own = rows.start + size * holder.numbers[:, None] + np.arange(size)[:, None]
            isotypic[holder.run].append(rearrange(own, "in_field component copies -> (in_field component) copies"))
    pieces = [
        Piece(stacked(run.parts), run.coordinates.T, np.concatenate(own)) for run, own in zip(side.runs, isotypic)
    ]
    return RowPlan(pieces, (side.size, sum(piece.inputs.size for piece in pieces)))
