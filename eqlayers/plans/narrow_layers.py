"""Permutation fields for a layer that has room for only a few regular ones.

Each field is one feature detector, in all its moved forms, so a layer of four regular fields learns like a plain one of
width four. Smaller fields give it many more detectors for the same width. Each of those is symmetric, so some regular
fields stay: without them, a network for the rotations of a cube would also respect its mirrors.

A group of fine turns has no small permutation field that holds a vector. There, irreps with gates take their place.
"""

import math

from ..symmetry.irreps import IrrepId
from ..symmetry.products import Factor, character
from .catalogue import INPUT, OUTPUT, Catalogue
from .hidden import Fields
from .routes import irreps_of

_REGULAR_SHARE = 0.25
"""Of the width. It is rounded to whole fields, and is at least one."""

_SCALARS_SHARE = 0.1
"""Of the rest, beside their share by the ends. A larger field holds just one invariant."""

_LARGE_FIELD, _FEW_FIELDS = 12, 10
"""Where the smallest field that holds an irrep is this large, and at most so many fit, gates learn sooner, though
their steps take over twice as long."""

_KINDS_PER_IRREP = 2
"""The smallest field alone misses what lies between its directions, and a third is too large to add much."""


def regular_part(catalogue: Catalogue, width: int) -> tuple[tuple[Factor, int], int]:
    """The regular field with its copies, and what they leave of the width, once that is rounded up to whole ones."""
    regular = catalogue.make(("regular",))
    room = math.ceil(width / regular.field.size)
    copies = max(1, round(_REGULAR_SHARE * room))
    return (regular, copies), (room - copies) * regular.field.size


def has_sites(catalogue: Catalogue) -> bool:
    """Whether the group permutes anything in the network's input or output."""
    return any(factor.sites.size > 1 for factor in catalogue.fields(INPUT, OUTPUT))


def needs_gates(catalogue: Catalogue, width: int) -> bool:
    """Whether this width would hold too few permutation fields for some irrep of the ends."""
    if has_sites(catalogue):
        return False
    size = max(catalogue.cosets(irrep_id, 1)[0].field.size for irrep_id in catalogue.irreps(INPUT, OUTPUT))
    return size >= _LARGE_FIELD and width <= _FEW_FIELDS * size


def small_permutation_fields(catalogue: Catalogue, width: int, incoming: set[IrrepId]) -> Fields:
    """Fields that suit the network's input and output, and fill the width.

    Args:
        incoming: The irreps that the layer is given. A field that it could not fill is left out.

    Examples:
        >>> import eqlayers as eq
        >>> G = eq.groups.octahedral(reflections=True)
        >>> ends = G.standard_representation + G.trivial_representation
        >>> fields = small_permutation_fields(Catalogue([ends, ends]), 144, set(ends.irreps))
        >>> [(factor.field.size, copies) for factor, copies in fields]
        [(8, 6), (6, 8), (1, 48)]
    """
    regular = catalogue.make(("regular",))
    shares = _shares(catalogue, incoming) or {regular: 1.0}
    if list(shares) != [regular] and irreps_of([catalogue.scalar]) <= incoming:
        shares[catalogue.scalar] = shares.get(catalogue.scalar, 0) + _SCALARS_SHARE / (1 - _SCALARS_SHARE)
    # From the largest field to the smallest, so that each can take up what rounding has left.
    fields, rest = [], width
    kinds = sorted(shares, key=lambda factor: -factor.field.size)
    for number, factor in enumerate(kinds):
        size, share = factor.field.size, shares[factor] / sum(shares[later] for later in kinds[number:])
        copies = math.ceil(rest / size) if factor is kinds[-1] else min(round(rest * share / size), rest // size)
        if copies:
            fields.append((factor, copies))
        rest -= copies * size
    return fields


def _shares(catalogue: Catalogue, incoming: set[IrrepId]) -> dict[Factor, float]:
    """The fields that stand for those of the ends, each with its share of the ends' coordinates."""
    kinds = {character(factor.field): factor for factor in (catalogue.scalar, catalogue.make(("regular",)))}
    coordinates: dict[Factor, float] = {}

    def add(factor: Factor, count: float) -> None:
        factor = kinds.setdefault(character(factor.field), factor)
        coordinates[factor] = coordinates.get(factor, 0) + count

    runs = [*catalogue.sources[INPUT].runs, *catalogue.sources[OUTPUT].runs]
    for factor, run in zip(catalogue.fields(INPUT, OUTPUT), runs):
        if factor.field.is_permutation:
            if irreps_of([factor]) <= incoming:
                add(factor, run.index.size)
            continue
        for part in run.field.parts:
            if part.irrep.id in incoming:
                holders = catalogue.cosets(part.irrep.id, _KINDS_PER_IRREP)
                for holder in holders:
                    add(holder, run.copies * part.size / len(holders))
    total = sum(coordinates.values())
    return {factor: count / total for factor, count in coordinates.items()}
