"""Where each coefficient of an equivariant map lives.

Blocks follow one another in order of irrep id, each laid out (out copy, in copy, endomorphism).
The copies of an irrep on one side are numbered by (run, copy within the field, copy of the field).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..symmetry import Representation
from ..symmetry.irreps import Irrep, IrrepId, Part
from ..symmetry.matrices import Array


class DecomposedRun(NamedTuple):
    """A run, known by its change of basis alone. That is all that a checkpoint holds of it."""

    coordinates: Array
    """`(copies, field size)`."""
    parts: Sequence[Part]

    @property
    def copies(self) -> int:
        return self.coordinates.shape[0]

    @property
    def field_size(self) -> int:
        return self.coordinates.shape[1]


class Holder(NamedTuple):
    """A run that holds an irrep."""

    run: int
    coordinates: Array
    """`(copies, field size)`."""
    basis: Array
    """`(field size, multiplicity in a field, irrep size)`: where the irrep lies in each field."""
    start: int
    """The irrep's multiplicity in the runs before this one."""

    @property
    def numbers(self) -> Array:
        """`(multiplicity in a field, copies)`: the number of each copy of the irrep."""
        shape = (self.basis.shape[1], len(self.coordinates))
        return self.start + np.arange(shape[0] * shape[1]).reshape(shape)


class Side:
    """The input or the output of a map.

    Attributes:
        holders: For each irrep, the runs that hold it, in order.
    """

    def __init__(self, runs: Sequence[DecomposedRun]) -> None:
        self.runs = runs
        self.size = sum(run.coordinates.size for run in runs)
        self.irreps: dict[IrrepId, Irrep] = {}
        self.holders: dict[IrrepId, list[Holder]] = {}
        self._multiplicities: dict[IrrepId, int] = {}
        for number, run in enumerate(runs):
            for part in run.parts:
                irrep_id = part.irrep.id
                start = self.multiplicity(irrep_id)
                self.irreps[irrep_id] = part.irrep
                self.holders.setdefault(irrep_id, []).append(Holder(number, run.coordinates, part.basis, start))
                self._multiplicities[irrep_id] = start + part.multiplicity * run.copies

    @classmethod
    def of(cls, rep: Representation) -> "Side":
        return cls([DecomposedRun(index, field.parts) for field, index in rep.runs])

    def multiplicity(self, irrep_id: IrrepId) -> int:
        """How often an irrep occurs in all."""
        return self._multiplicities.get(irrep_id, 0)

    def first_coordinates(self, irrep_id: IrrepId) -> Array:
        """For each copy of an irrep, the first coordinate of the field that holds it."""
        holders = self.holders[irrep_id]
        return np.concatenate([np.tile(holder.coordinates[:, 0], len(holder.numbers)) for holder in holders])

    def components_in(self, irrep_id: IrrepId, samples: Array) -> Array:
        """`(batch, size)` to the components in each copy of an irrep, `(batch, multiplicity, irrep size)`."""
        components = []
        for holder in self.holders[irrep_id]:
            fields = np.einsum("bcf,fmd->bmcd", samples[:, holder.coordinates], holder.basis, optimize=True)
            components.append(fields.reshape(len(samples), -1, fields.shape[-1]))
        return np.concatenate(components, axis=1)

    def isotypic_slices(self) -> dict[IrrepId, slice]:
        """The isotypic coordinates of each irrep, the trivial one first."""
        slices, start = {}, 0
        for irrep in sorted(self.irreps.values(), key=lambda irrep: (not irrep.is_trivial, irrep.id)):
            stop = start + self.multiplicity(irrep.id) * irrep.size
            slices[irrep.id] = slice(start, stop)
            start = stop
        return slices


@dataclass(frozen=True)
class Block:
    """The coefficients of one irrep."""

    irrep: Irrep
    shape: tuple[int, int, int]
    """`(out multiplicity, in multiplicity, endomorphisms)`."""
    start: int

    @property
    def dim(self) -> int:
        return self.shape[0] * self.shape[1] * self.shape[2]

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.dim)


class CoefficientLayout:
    """The blocks of the maps from one side to another."""

    def __init__(self, in_side: Side, out_side: Side) -> None:
        self.in_side, self.out_side = in_side, out_side
        self.irreps = in_side.irreps | out_side.irreps
        self.blocks: dict[IrrepId, Block] = {}
        self.dim = 0
        for irrep_id in sorted(in_side.irreps.keys() & out_side.irreps.keys()):
            irrep = in_side.irreps[irrep_id]
            shape = (out_side.multiplicity(irrep_id), in_side.multiplicity(irrep_id), len(irrep.units))
            self.blocks[irrep_id] = Block(irrep, shape, self.dim)
            self.dim += self.blocks[irrep_id].dim

    @property
    def shape(self) -> tuple[int, int]:
        """Of the matrix."""
        return self.out_side.size, self.in_side.size

    def boosts(self, irrep_id: IrrepId) -> Array:
        """For each output copy of an irrep, its variance if its field's is one: what is reached carries all of it."""
        holders = self.out_side.holders[irrep_id]
        runs = [self.out_side.runs[holder.run] for holder in holders]
        boosts = [run.field_size / self.reached(run) for run in runs]
        return np.repeat(boosts, [holder.numbers.size for holder in holders])

    def reached(self, run: DecomposedRun) -> int:
        """How many dimensions of one field lie in irreps that both sides hold."""
        return sum(part.size for part in run.parts if part.irrep.id in self.blocks)
