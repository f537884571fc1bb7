"""The paths of a graph convolution: which irreps of a node meet which harmonics of an edge, and what they give."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..symmetry import Group, Representation
from ..symmetry.field import Field
from ..symmetry.harmonics import harmonic_representations
from ..symmetry.irreps import IrrepId
from ..symmetry.matrices import Array
from ..symmetry.products import couplings, irrep_factors, irrep_ids
from .coefficients import Side
from .rows import consecutive

_ENOUGH_CHANNELS = 16
"""A narrower input is widened as far as the output needs, or that would be a few functions, repeated."""


class Source(NamedTuple):
    """The copies of one irrep that nodes send, laid out `(component, channel)`, and the paths that they take."""

    size: int
    channels: int
    out_sizes: tuple[int, ...]
    """For each path, the size of the irrep that it gives."""

    @property
    def features(self) -> int:
        return self.size * self.channels

    @property
    def weight_count(self) -> int:
        return len(self.out_sizes) * self.channels

    @property
    def matrix_sizes(self) -> list[int]:
        return [out_size * self.size for out_size in self.out_sizes]


class _Path(NamedTuple):
    output: Field
    irrep: IrrepId
    table: Array
    """`(out size * source size, all harmonics)`."""


class MessagePlan:
    """A path is one copy of an irrep of the output in the product of an irrep of the input with some harmonics.

    Attributes:
        sources: The irreps of the input that have a path. Everything below follows their order.
        source_rep: How the features that nodes send transform.
        message_rep: How the sums of the messages do: path after path, each `(component, channel)`.
        tables: `(sum of out size * source size, harmonics)`: from an edge's harmonics to the matrix of each path.
        weight_count: The channels of all paths.
    """

    def __init__(self, in_rep: Representation, space: Representation, max_degree: int, out_rep: Representation) -> None:
        harmonics = sum(harmonic_representations(space.symmetry, space._matrix, space.fields, max_degree))
        assert isinstance(harmonics, Representation)
        in_side, out_side, wanted = Side.of(in_rep), Side.of(out_rep), irrep_ids(out_rep.fields)
        fields = {irrep_id: factor.field for irrep_id, factor in irrep_factors(in_rep.fields).items()}
        paths = {irrep_id: own for irrep_id, field in fields.items() if (own := _paths(field, harmonics, wanted))}
        if not paths:
            raise ValueError(
                f"No product of {in_rep} with harmonics up to degree {max_degree} holds an irrep of {out_rep}, so "
                "edges could not matter. Raise max_degree, or check the parities."
            )
        arrivals = Counter(path.irrep for own in paths.values() for path in own)
        self.sources: list[Source] = []
        sent, received = [], []
        for irrep_id, own in paths.items():
            needed = max(math.ceil(out_side.multiplicity(path.irrep) / arrivals[path.irrep]) for path in own)
            channels = max(in_side.multiplicity(irrep_id), min(needed, _ENOUGH_CHANNELS))
            self.sources.append(Source(fields[irrep_id].size, channels, tuple(path.output.size for path in own)))
            sent.append((fields[irrep_id], channels))
            received += [(path.output, channels) for path in own]
        self.source_rep, self.message_rep = (_by_component(in_rep.symmetry, own) for own in (sent, received))
        self.tables = np.concatenate([path.table for own in paths.values() for path in own])
        self.weight_count = sum(channels for _, channels in received)


def _paths(source: Field, harmonics: Representation, wanted: set[IrrepId]) -> list[_Path]:
    paths = []
    for field, index in harmonics.runs:
        for factor, rows in couplings(source, field, wanted):
            for coordinates in index:
                table = np.zeros((factor.field.size * source.size, harmonics.size))
                table[:, coordinates] = rows.reshape(len(table), field.size)
                paths.append(_Path(factor.field, factor.field.parts[0].irrep.id, table))
    return paths


def _by_component(symmetry: Group, slots: Sequence[tuple[Field, int]]) -> Representation:
    """So many channels of each field, each laid out `(component, channel)`."""
    rows = consecutive([(field.size, channels) for field, channels in slots])
    return Representation(symmetry, [(field, own.T) for (field, _), own in zip(slots, rows)])
