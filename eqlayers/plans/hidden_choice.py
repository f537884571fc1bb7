"""The default choice of hidden fields. Checkpoints record its result, so it is free to improve."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations_with_replacement

from ..symmetry import Representation
from ..symmetry.field import MAX_FIELD_SIZE, Field
from ..symmetry.irreps import IrrepId
from ..symmetry.products import Factor, Product, character, irrep_ids
from .catalogue import INPUT, OUTPUT, Catalogue
from .hidden import Fields, HiddenLayer, multiplicities, scaling
from .routes import fields_from_products

SMALL_GROUP = 60
"""Groups up to this order always get regular fields, on which pointwise networks are universal."""

_MEDIUM_GROUP = 128
"""Up to this order, a group without small permutation fields gets regular ones too, and no gates."""

_MIN_COPIES = 3
"""For a product site by site that an output needs. With fewer, one unlucky weight leaves the output near zero."""

_FIELDS_BEFORE_SCALARS = 16
"""A layer that lacks invariants grows by whole fields up to this many, and then by scalars, which are cheaper."""

_MAX_TABLES = 12
"""Each table costs a few calls, so beyond these only the ones that give a new field are kept."""


def choose_layers(
    catalogue: Catalogue, hidden: Sequence[int | Representation], *, spans_output: bool, invariants: int = 0
) -> list[HiddenLayer]:
    """One layer for each width or representation.

    Args:
        spans_output: Whether a last layer that is as wide as the output must hold as many copies of each irrep.
        invariants: The fewest invariant vectors that a layer given by its width may hold.
    """
    out_rep = catalogue.sources[OUTPUT]
    available = irrep_ids(catalogue.sources[INPUT].fields)
    layers = []
    for position, entry in enumerate(hidden, start=1):
        if isinstance(entry, Representation):
            source = catalogue.sources.index(entry, OUTPUT + 1)
            fields: Fields = list(zip(catalogue.fields(source), (run.copies for run in entry.runs)))
            layer = HiddenLayer(fields, source=source) if entry.is_permutation else _gated(catalogue, fields, available)
        else:
            fields = _fields(catalogue, entry)
            needed = multiplicities([(catalogue.scalar.field, invariants)])
            if spans_output and position == len(hidden) and entry >= out_rep.size:
                needed |= multiplicities((run.field, run.copies) for run in out_rep.runs)
            layer = _topped_up(catalogue, _gated(catalogue, fields, available), needed, available)
        layers.append(layer)
        available = irrep_ids(field for field, _ in layer.outputs)
    return layers


def _fields(catalogue: Catalogue, width: int) -> Fields:
    """Regular fields if they are small, else permutation fields that hold all irreps, else the irreps."""
    symmetry = catalogue.symmetry
    if not symmetry.has_order_at_most(max(SMALL_GROUP, min(width // 16, MAX_FIELD_SIZE))):
        if permuted := _covering_permutations(catalogue, width):
            return _share(width, [(factor, 3 if factor.field.size > 1 else 1) for factor in permuted])
        if not symmetry.has_order_at_most(_MEDIUM_GROUP):
            main = _fields_of_ends(catalogue)
            extra = [factor for factor in fields_from_products(catalogue, width) if factor not in main]
            shares = _share(
                width, [(factor, 1.0) for factor in main] + [(factor, 0.5 / len(extra)) for factor in extra]
            )
            is_needed = not catalogue.irreps(OUTPUT).keys() <= _irreps([catalogue.scalar, *catalogue.fields(INPUT)])
            least = {factor: _MIN_COPIES for factor in extra if is_needed and factor.sites.size > 1}
            return [(factor, max(copies, least.get(factor, 0))) for factor, copies in shares]
    return _share(width, [(catalogue.make(("regular",)), 1)])


def _covering_permutations(catalogue: Catalogue, width: int) -> list[Factor]:
    """Small permutation fields that hold every irrep of the input and the output, if there are such."""
    ends = catalogue.fields(INPUT, OUTPUT)
    needed = irrep_ids(catalogue.sources[INPUT].fields + catalogue.sources[OUTPUT].fields)
    chosen = [factor for factor in ends if factor.field.is_permutation]
    for factor in catalogue.natural() if len(chosen) < len(ends) else ():
        if 4 * factor.field.size <= width and _irreps([factor]) & (needed - _irreps(chosen)):
            chosen.append(factor)
    chosen = list(dict.fromkeys([catalogue.scalar, *chosen]))
    return chosen if needed <= _irreps(chosen) else []


def _fields_of_ends(catalogue: Catalogue) -> list[Factor]:
    """Scalars, the fields with sites of the input and the output, those sites, and the irreps of the other fields."""
    with_sites = [factor for factor in catalogue.fields(INPUT, OUTPUT) if factor.sites.size > 1]
    irreps = catalogue.irreps(INPUT, OUTPUT, of=lambda field: len(field.sites) == 1)
    irreps[catalogue.scalar.field.parts[0].irrep.id] = catalogue.scalar
    in_order = [irreps[irrep_id] for irrep_id in sorted(irreps)]
    return list(dict.fromkeys([*in_order, *with_sites, *map(catalogue.sites, with_sites)]))


def _share(width: int, weighted: Sequence[tuple[Factor, float]]) -> Fields:
    """Copies of each factor that divide the width by weight, rounded up to whole fields."""
    total = sum(weight for _, weight in weighted)
    return [(factor, math.ceil(width * weight / total / factor.field.size)) for factor, weight in weighted]


def _gated(catalogue: Catalogue, fields: Fields, available: set[IrrepId]) -> HiddenLayer:
    """The fields that a linear layer can fill from the available irreps, and products that give the others too."""
    reached = [(f, copies) for f, copies in fields if f.field.is_permutation or _irreps([f]) & available]
    layer = HiddenLayer(reached or fields)
    outputs = irrep_ids(catalogue.sources[OUTPUT].fields)
    wanted = (outputs | _irreps([factor for factor, _ in fields])) - _irreps([catalogue.scalar])
    missing = outputs - irrep_ids(field for field, _ in layer.outputs)
    kinds = {character(factor.field) for factor, _ in fields if not factor.field.is_permutation}

    def is_wanted(field: Field) -> bool:
        # The irreps of a field with many sites are slow to find, so its character decides where it can.
        return character(field) in kinds or bool(missing and irrep_ids([field]) & missing)

    pairs: list[tuple[Product, int]] = []
    for (a, m), (b, n) in combinations_with_replacement(layer.gated, 2):
        if a.sites == b.sites:
            test = is_wanted if a.sites.size > 1 else lambda field: irrep_ids([field]) & wanted
            if product := catalogue.tables.product(a, b, test):
                pairs.append((product, math.ceil(min(m, n) / 2)))
    held = {character(factor.field) for factor, _ in layer.gated}
    kept = [pair for k, pair in enumerate(pairs) if k < _MAX_TABLES or set(map(character, pair[0].outputs)) - held]
    scalings = [(scaling(factor), math.ceil(copies / 2)) for factor, copies in layer.gated]
    return replace(layer, products=scalings + kept)


def _topped_up(catalogue: Catalogue, layer: HiddenLayer, needed: Counter[IrrepId], fed: set[IrrepId]) -> HiddenLayer:
    """The layer with enough copies of each needed irrep that it gives at all.

    A linear layer cannot make more independent copies of an irrep than it is given.
    """
    for irrep_id, count in needed.items():
        while (lacking := count - _live_multiplicities(layer, fed)[irrep_id]) > 0:
            if (larger := _with_more(catalogue, layer, irrep_id, lacking, fed)) is None:
                break
            layer = larger
    return layer


def _live_multiplicities(layer: HiddenLayer, fed: set[IrrepId]) -> Counter[IrrepId]:
    """The irreps in the slots that depend on the input. Scalars count half, as a ReLU leaves many of them flat."""
    slots = [(field, copies) for field, copies in layer.plain if irrep_ids([field]) & fed] + layer.gates
    slots = [(field, copies if field.size > 1 else copies // 2) for field, copies in slots]
    slots += [(factor.field, copies) for factor, copies in layer.gated]
    slots += [(field, copies) for p, copies in layer.products if irrep_ids([p.left]) & fed for field in p.outputs]
    return multiplicities(slots)


def _with_more(
    catalogue: Catalogue, layer: HiddenLayer, irrep_id: IrrepId, lacking: int, fed: set[IrrepId]
) -> HiddenLayer | None:
    """The layer with more of the cheapest field or product that gives an irrep, if any does."""
    fields = dict(layer.fields)
    holders = [f for f in fields if _irreps([f]) & fed and irrep_id in irrep_ids([f.field, f.sites])]
    if irrep_id in fed & _irreps([catalogue.scalar]) and sum(fields.values()) >= _FIELDS_BEFORE_SCALARS:
        holders.append(catalogue.scalar)
    if holders:
        factor = min(holders, key=lambda factor: factor.field.size)
        step = math.ceil(lacking / max(multiplicities([(factor.field, 1)])[irrep_id], 1))
        step = step if factor == catalogue.scalar else min(step, _FIELDS_BEFORE_SCALARS)
        return replace(layer, fields=list((fields | {factor: fields.get(factor, 0) + step}).items()))
    makes = [irrep_id in irrep_ids(product.outputs) for product, _ in layer.products if irrep_ids([product.left]) & fed]
    if not any(makes):
        return None
    more = [(p, copies + (irrep_id in irrep_ids(p.outputs))) for p, copies in layer.products]
    return replace(layer, products=more)


def _irreps(factors: Sequence[Factor]) -> set[IrrepId]:
    return irrep_ids(factor.field for factor in factors)
