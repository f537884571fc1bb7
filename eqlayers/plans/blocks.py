"""The plan of a block product: the shapes of its matrix products, and the rows that they read and write.

A block of shape `(out, in, endomorphisms)` is, as it lies in memory, a matrix `out × (in, endomorphisms)`.
So that it can multiply as it is, each irrep has these rows in the two *spectra*:

    in spectrum    (in copy, endomorphism, component)   that endomorphism, applied to that copy of the irrep
    out spectrum   (out copy, component)

The out spectrum ends with the coefficients of the bias, unless those can be added to rows of scalars.
"""

from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

import numpy as np
from einops import rearrange

from ..symmetry.irreps import IrrepId, stacked
from ..symmetry.matrices import Array
from .coefficients import Block, CoefficientLayout, Side
from .rows import Piece, RowPlan

_DOMINANT_SIZE, _DOMINANT_SHARE = 16, 0.75
"""An irrep of at least this size dominates a field of which it fills this share."""


class Stack(NamedTuple):
    """Neighbouring blocks of one shape, which share a batched product."""

    irreps: list[IrrepId]
    outputs: int
    """Each irrep's multiplicity in the output."""
    inputs: int
    """Its multiplicity in the input, times its endomorphisms."""
    components: int
    """The rows of one copy: the irrep's size, unless it stays in its field's coordinates."""


class Band(NamedTuple):
    """The rows of one stack. With a batch of columns, they are the matrices `(irreps, height, width * batch)`."""

    start: int
    irreps: int
    height: int
    width: int

    @property
    def size(self) -> int:
        return self.irreps * self.height * self.width


class Spectra(NamedTuple):
    """Where the stacks and the bias lie. The first three lists go stack by stack."""

    coefficients: list[Band]
    inputs: list[Band]
    outputs: list[Band]
    in_order: list[int]
    """The stacks as they follow one another in the in spectrum."""
    in_sizes: list[int]
    """Their rows, in that order."""
    out_order: list[int]
    scalar_stack: int | None
    """The stack to whose output the bias is added. If it is None, the bias has rows of its own."""
    bias_start: int
    bias_size: int


class BlockPlan:
    """The stacks of a map, and the row maps around them.

    A real irrep that occurs in just one kind of field may stay in that field's own coordinates. If it is the whole
    field, as vectors are, that saves the change of basis. If it dominates the field, as the large irrep of S100 does
    R¹⁰⁰, that change would be dearer than the product. With `U` a basis of the rest of the field, the block then acts
    on the field itself and on `U.T @ x`, and the way back subtracts the second result: `Θ x - U Θ U.T x`.

    Attributes:
        coefficient_bands: For each stack, where it lies in the coefficients; likewise `in_bands` and `out_bands`.
    """

    def __init__(self, layout: CoefficientLayout) -> None:
        self.layout = layout
        self._rests = {i: rest for i in layout.blocks if (rest := _rest_of_field(layout, i)) is not None}
        neighbours = groupby(layout.blocks.values(), self._shape)
        self.stacks = [Stack([block.irrep.id for block in blocks], *shape) for shape, blocks in neighbours]
        self.coefficient_bands = self._bands([(stack.outputs, stack.inputs) for stack in self.stacks], None)
        self.in_bands = self._bands([(stack.inputs, stack.components) for stack in self.stacks], layout.in_side)
        self.out_bands = self._bands([(stack.outputs, stack.components) for stack in self.stacks], layout.out_side)

    def _shape(self, block: Block) -> tuple[int, int, int]:
        rest = self._rests.get(block.irrep.id)
        components = block.irrep.size
        if rest is not None:
            field_size, rest_size = rest.shape
            components = field_size + rest_size
        return block.shape[0], block.shape[1] * block.shape[2], components

    def _bands(self, shapes: list[tuple[int, int]], side: Side | None) -> list[Band]:
        """A spectrum follows the order of its side, so that runs of irreps are their own spectrum."""
        order = list(range(len(shapes)))
        if side is not None:
            order.sort(key=lambda number: side.holders[self.stacks[number].irreps[0]][0].run)
        bands, start = {}, 0
        for number in order:
            bands[number] = Band(start, len(self.stacks[number].irreps), *shapes[number])
            start += bands[number].size
        return [bands[number] for number in range(len(shapes))]

    @property
    def scalar_stack(self) -> int | None:
        """The number of the stack whose output is the output's scalars, if those are all of its invariants."""
        side = self.layout.out_side
        for number, stack in enumerate(self.stacks):
            irrep_id, holders = stack.irreps[0], side.holders[stack.irreps[0]]
            is_trivial_alone = side.irreps[irrep_id].is_trivial and len(stack.irreps) == 1
            is_one_run_of_scalars = len(holders) == 1 and len(holders[0].basis) == 1
            if is_trivial_alone and is_one_run_of_scalars:
                return number
        return None

    @property
    def has_dominated_fields(self) -> bool:
        return any(rest.size for rest in self._rests.values())

    def spectra(self, bias_size: int) -> Spectra:
        bands, scalars = (self.in_bands, self.out_bands), self.scalar_stack
        in_order, out_order = (np.argsort([band.start for band in own]).tolist() for own in bands)
        in_sizes = [self.in_bands[stack].size for stack in in_order]
        bias_start = sum(band.size for band in self.out_bands) if scalars is None else self.out_bands[scalars].start
        return Spectra(self.coefficient_bands, *bands, in_order, in_sizes, out_order, scalars, bias_start, bias_size)

    @property
    def transform_terms(self) -> int:
        """The multiplications per sample in the two row maps."""
        terms = 0
        for irrep_id, block in self.layout.blocks.items():
            rest = self._rests.get(irrep_id)
            for side, repeats in ((self.layout.in_side, block.shape[2]), (self.layout.out_side, 1)):
                for holder in side.holders[irrep_id]:
                    per_field = holder.basis.size if rest is None else rest.size + len(rest)
                    terms += repeats * per_field * len(holder.coordinates)
        return terms

    def to_spectrum(self) -> RowPlan:
        """From the input's coordinates to the in spectrum."""
        by_run, copied = self._analysis(is_input=True)
        rows = sum(band.size for band in self.in_bands)
        return RowPlan([*map(_joined, by_run.values()), *copied], (rows, self.layout.in_side.size))

    def from_spectrum(self, invariants: RowPlan) -> RowPlan:
        """From the out spectrum to the output's coordinates. `invariants` has one piece for each run."""
        by_run, copied = self._analysis(is_input=False)
        rows = sum(band.size for band in self.out_bands)
        if self.scalar_stack is None:
            for run, piece in enumerate(invariants.transposed().pieces):
                by_run[run].append(piece._replace(outputs=rows + piece.outputs))
            rows += invariants.shape[1]
        return RowPlan([*map(_joined, by_run.values()), *copied], (rows, self.layout.out_side.size)).transposed()

    def _analysis(self, is_input: bool) -> tuple[dict[int, list[Piece]], list[Piece]]:
        """From one side to its spectrum: each run's pieces, and those that copy a field."""
        side, bands = (self.layout.in_side, self.in_bands) if is_input else (self.layout.out_side, self.out_bands)
        by_run: dict[int, list[Piece]] = defaultdict(list)
        copied = []
        for stack, band in zip(self.stacks, bands):
            for number, irrep_id in enumerate(stack.irreps):
                start = band.start + number * band.height * band.width
                endomorphisms = side.irreps[irrep_id].endomorphisms[: None if is_input else 1]
                per_copy = len(endomorphisms) * stack.components
                for holder in side.holders[irrep_id]:
                    inputs = holder.coordinates.T  # (field size, copies)
                    rows = start + per_copy * holder.numbers[:, None] + np.arange(per_copy)[:, None]
                    rows = rearrange(rows, "in_field row copies -> (in_field row) copies")
                    if (rest := self._rests.get(irrep_id)) is None:
                        moved = np.einsum("sab,fmb->msaf", endomorphisms, holder.basis)
                        matrix = rearrange(moved, "in_field psi component field -> (in_field psi component) field")
                        by_run[holder.run].append(Piece(matrix, rows, inputs))
                    else:
                        copied.append(Piece.copying(rows[: len(rest)].T, inputs.T))
                        by_run[holder.run].append(Piece(rest.T if is_input else -rest.T, rows[len(rest) :], inputs))
        return by_run, copied


def _joined(pieces: list[Piece]) -> Piece:
    """Pieces with the same inputs, as one."""
    matrices, outputs, inputs = zip(*pieces)
    return Piece(np.concatenate(matrices), np.concatenate(outputs), inputs[0])


def _rest_of_field(layout: CoefficientLayout, irrep_id: IrrepId) -> Array | None:
    """If an irrep stays in its field's coordinates, a basis `(field size, rest)` of what else that field holds."""
    first, *others = layout.in_side.holders[irrep_id] + layout.out_side.holders[irrep_id]
    field_size, _, size = first.basis.shape
    is_real = layout.blocks[irrep_id].shape[2] == 1
    dominates = size == field_size or size >= max(_DOMINANT_SIZE, _DOMINANT_SHARE * field_size)
    if not (is_real and dominates and all(np.array_equal(holder.basis, first.basis) for holder in others)):
        return None
    parts = [part for part in layout.in_side.runs[first.run].parts if part.irrep.id != irrep_id]
    return stacked(parts) if parts else np.zeros((field_size, 0))
