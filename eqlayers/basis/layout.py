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


class Side:
    """The input or the output of a map."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self.frames = frames
        self.size = sum(frame.coordinates.size for frame in frames)
        self.irreps: dict[IrrepId, Irrep] = {}
        self.per_field: dict[IrrepId, list[int]] = {}
        """How often an irrep occurs in one field of each run."""
        for run, frame in enumerate(frames):
            for part in frame.parts:
                self.irreps[part.irrep.id] = part.irrep
                self.per_field.setdefault(part.irrep.id, [0] * len(frames))[run] = part.multiplicity

    @classmethod
    def of(cls, rep: Representation) -> "Side":
        return cls([Frame(index, field.parts) for field, index in rep.runs])

    def counts(self, irrep_id: IrrepId) -> list[int]:
        """How often an irrep occurs in each whole run."""
        per_field = self.per_field.get(irrep_id, [0] * len(self.frames))
        return [count * frame.copies for count, frame in zip(per_field, self.frames)]

    def first_coordinates(self, irrep_id: IrrepId) -> Array:
        """For each copy of an irrep, the first coordinate of the field that holds it."""
        pairs = zip(self.frames, self.per_field[irrep_id])
        return np.concatenate([np.tile(frame.coordinates[:, 0], count) for frame, count in pairs])

    def isotypic_slices(self) -> dict[IrrepId, slice]:
        slices, start = {}, 0
        for irrep in sorted(self.irreps.values(), key=lambda irrep: (not irrep.is_trivial, irrep.id)):
            slices[irrep.id] = slice(start, start := start + sum(self.counts(irrep.id)) * irrep.size)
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
            shape = (sum(target.counts(irrep_id)), sum(source.counts(irrep_id)), len(irrep.units))
            self.blocks[irrep_id] = Block(irrep, shape, self.dim)
            self.dim = self.blocks[irrep_id].span.stop

    def reached(self, frame: Frame) -> int:
        """How many dimensions of one output field depend on the input."""
        return sum(part.size for part in frame.parts if part.irrep.id in self.blocks)
