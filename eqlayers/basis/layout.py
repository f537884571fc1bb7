"""Where each coefficient of an equivariant map lives.

Blocks follow one another in order of irrep id, each laid out (out copy, in copy, endomorphism). Copies
of an irrep are ordered (run, copy within the field, copy of the field).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..symmetry import Representation
from ..symmetry.irreps import Irrep, IrrepId, Part
from ..symmetry.matrices import Array


class Frame(NamedTuple):
    """A run of equal fields, and the change of basis that coefficients refer to."""

    coordinates: Array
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
    per_field: int
    """The irrep's multiplicity in one field."""
    copies: int
    """How many fields the run has."""


class Side:
    """The input or the output of a map.

    Attributes:
        holders: For each irrep, the runs that hold it, in order.
        offsets: For each `(irrep id, run)` among those, the irrep's multiplicity in the runs before.
    """

    def __init__(self, frames: Sequence[Frame]) -> None:
        self.frames = frames
        self.size = sum(frame.coordinates.size for frame in frames)
        self.irreps: dict[IrrepId, Irrep] = {}
        self.holders: dict[IrrepId, list[Holder]] = {}
        self.offsets: dict[tuple[IrrepId, int], int] = {}
        self._multiplicities: dict[IrrepId, int] = {}
        for run, frame in enumerate(frames):
            for part in frame.parts:
                irrep_id = part.irrep.id
                self.irreps[irrep_id] = part.irrep
                self.holders.setdefault(irrep_id, []).append(Holder(run, part.multiplicity, frame.copies))
                self.offsets[irrep_id, run] = self.multiplicity(irrep_id)
                self._multiplicities[irrep_id] = self.multiplicity(irrep_id) + part.multiplicity * frame.copies

    @classmethod
    def of(cls, rep: Representation) -> "Side":
        return cls([Frame(index, field.parts) for field, index in rep.runs])

    def multiplicity(self, irrep_id: IrrepId) -> int:
        """How often an irrep occurs in all."""
        return self._multiplicities.get(irrep_id, 0)

    def first_coordinates(self, irrep_id: IrrepId) -> Array:
        """For each copy of an irrep, the first coordinate of the field that holds it."""
        holders = self.holders[irrep_id]
        return np.concatenate([np.tile(self.frames[run].coordinates[:, 0], count) for run, count, _ in holders])

    def copies_of(self, irrep_id: IrrepId, rows: Array) -> Array:
        """`(samples, size)` to the components in each copy of an irrep, `(samples, multiplicity, irrep size)`."""
        components = []
        for run, _, _ in self.holders[irrep_id]:
            frame = self.frames[run]
            basis = next(part.copies for part in frame.parts if part.irrep.id == irrep_id)
            fields = np.tensordot(rows[:, frame.coordinates], basis, 1)  # (samples, copies, per field, irrep size)
            components.append(fields.swapaxes(1, 2).reshape(len(rows), -1, basis.shape[2]))
        return np.concatenate(components, axis=1)

    def isotypic_slices(self) -> dict[IrrepId, slice]:
        slices, start = {}, 0
        for irrep in sorted(self.irreps.values(), key=lambda irrep: (not irrep.is_trivial, irrep.id)):
            slices[irrep.id] = slice(start, start := start + self.multiplicity(irrep.id) * irrep.size)
        return slices


@dataclass(frozen=True)
class Block:
    """The maps between the copies of one irrep."""

    irrep: Irrep
    shape: tuple[int, int, int]
    start: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.shape[0] * self.shape[1] * self.shape[2])


class Layout:
    """The blocks of the maps from `source` to `target`."""

    def __init__(self, source: Side, target: Side) -> None:
        self.source, self.target = source, target
        self.irreps = source.irreps | target.irreps
        self.blocks: dict[IrrepId, Block] = {}
        self.dim = 0
        for irrep_id in sorted(source.irreps.keys() & target.irreps.keys()):
            irrep = source.irreps[irrep_id]
            shape = (target.multiplicity(irrep_id), source.multiplicity(irrep_id), len(irrep.units))
            self.blocks[irrep_id] = Block(irrep, shape, self.dim)
            self.dim = self.blocks[irrep_id].span.stop

    def boosts(self, irrep_id: IrrepId) -> Array:
        """For each output copy of an irrep, its variance if its field's is one: what is reached carries all of it."""
        holders = self.target.holders[irrep_id]
        frames = [self.target.frames[holder.run] for holder in holders]
        boosts = [frame.field_size / self.reached(frame) for frame in frames]
        return np.repeat(boosts, [holder.per_field * holder.copies for holder in holders])

    def reached(self, frame: Frame) -> int:
        """How many dimensions of one output field depend on the input."""
        return sum(part.size for part in frame.parts if part.irrep.id in self.blocks)
