"""The default choice of hidden fields. Checkpoints record its result, so it is free to improve.

A layer that is given by its width is made in three steps:

1. `_fields_for_width` picks the fields and divides the width among them.
2. `_layer_with_products` drops the fields that would stay zero, and adds products of the others.
3. `_topped_up` adds copies where an irrep's multiplicity would limit the layers after it.

Throughout, `incoming` is the set of irreps in the previous layer's output. A linear layer can fill
only those. The *ends* are the network's input and output.
"""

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
from .narrow_layers import has_sites, needs_gates, regular_part, small_permutation_fields
from .routes import fields_from_products, irreps_of

SMALL_GROUP = 60
"""Groups up to this order always get regular fields, on which pointwise networks are universal."""

_MEDIUM_GROUP = 128
"""Up to this order, a group gets regular fields too, unless it permutes the ends and has small fields for that."""

_MIN_REGULAR_COPIES = 16
"""A regular field counts as small, whatever the order, in a layer with room for so many copies."""

_AMPLE_REGULAR_COPIES = 64
"""With room for so many, a layer has regular fields alone, which take the fewest multiplications."""

_LARGE_GROUP = 6
"""A smaller group always has regular fields alone, since there are hardly any smaller ones."""

_MIN_NATURAL_COPIES = 4
"""One of the group's own permutation fields is small in a layer with room for so many copies."""

_PERMUTATION_SHARE = 3
"""A permutation field gets this many times the width of the scalars, which hold only invariants."""

_PRODUCTS_SHARE = 0.5
"""The fields from products only assist, so together they get this much of a main field's width."""

_MIN_SITEWISE_COPIES = 3
"""For a product site by site that an output needs. With fewer, one unlucky weight leaves the output
near zero."""

_FIELDS_BEFORE_SCALARS = 16
"""A layer that lacks invariants grows by whole fields up to this many, and then by scalars, which
are cheaper."""

_MAX_TABLES = 12
"""Each table costs a few calls, so beyond these only the ones that give a new field are kept."""


def choose_layers(
    catalogue: Catalogue,
    hidden: Sequence[int | Representation],
    *,
    spans_output: bool,
    invariants: int = 0,
) -> list[HiddenLayer]:
    """One layer for each width or representation.

    Args:
        spans_output: Whether a last layer that is as wide as the output must hold each irrep with
            the output's multiplicity.
        invariants: The fewest invariant vectors that a layer given by its width may hold.

    Examples:
        A small group gets regular fields, with the width rounded up to whole ones:

        >>> import eqlayers as eq
        >>> vector = eq.groups.dihedral(4).standard_representation
        >>> (layer,) = choose_layers(Catalogue([vector, vector]), [515], spans_output=True)
        >>> layer.plain
        [(permutation(8), 65)]
    """
    out_rep = catalogue.sources[OUTPUT]
    incoming = irrep_ids(catalogue.sources[INPUT].fields)
    layers = []
    for position, asked in enumerate(hidden, start=1):
        if isinstance(asked, Representation):
            layer = _layer_of_representation(catalogue, asked, incoming)
        else:
            fields = _fields_for_width(catalogue, asked, incoming)
            layer = _layer_with_products(catalogue, fields, incoming)
            needed = multiplicities([(catalogue.scalar.field, invariants)])
            is_last = position == len(hidden)
            if spans_output and is_last and asked >= out_rep.size:
                # The union of two counters takes the larger count.
                needed |= multiplicities((run.field, run.copies) for run in out_rep.runs)
            layer = _topped_up(catalogue, layer, needed, incoming)
        layers.append(layer)
        incoming = irrep_ids(field for field, _ in layer.outputs)
    return layers


def _layer_of_representation(catalogue: Catalogue, rep: Representation, incoming: set[IrrepId]) -> HiddenLayer:
    """The layer for a hidden representation that the user gave."""
    source = catalogue.sources.index(rep, OUTPUT + 1)  # Past the ends, which may equal it.
    fields = [(factor, run.copies) for factor, run in zip(catalogue.fields(source), rep.runs)]
    if rep.is_permutation:
        return HiddenLayer(fields, source=source)
    return _layer_with_products(catalogue, fields, incoming)


def _fields_for_width(catalogue: Catalogue, width: int, incoming: set[IrrepId]) -> Fields:
    """Regular fields if they are small, else permutation fields that suffice, else gated fields."""
    symmetry = catalogue.symmetry
    order_with_room = min(width // _MIN_REGULAR_COPIES, MAX_FIELD_SIZE)
    if symmetry.has_order_at_most(max(SMALL_GROUP, order_with_room)):
        return _regular_fields(catalogue, width, incoming)
    is_medium = symmetry.has_order_at_most(_MEDIUM_GROUP)
    if (has_sites(catalogue) or not is_medium) and (permutations := _covering_permutations(catalogue, width)):
        shares = [_PERMUTATION_SHARE if factor.field.size > 1 else 1 for factor in permutations]
        return _divide_width(width, list(zip(permutations, shares)))
    if is_medium:
        return _regular_fields(catalogue, width, incoming)
    return _fields_for_gating(catalogue, width)


def _regular_fields(catalogue: Catalogue, width: int, incoming: set[IrrepId]) -> Fields:
    """Only regular fields or, where the width holds few of them, smaller ones too."""
    regular = catalogue.make(("regular",))
    order = regular.field.size
    if _LARGE_GROUP <= order <= _MEDIUM_GROUP and order < width < _AMPLE_REGULAR_COPIES * order:
        return _fields_for_narrow_layer(catalogue, width, incoming)
    return _divide_width(width, [(regular, 1)])


def _fields_for_narrow_layer(catalogue: Catalogue, width: int, incoming: set[IrrepId]) -> Fields:
    """Some regular fields, and then smaller ones. `narrow_layers.py` says why."""
    (regular, copies), rest = regular_part(catalogue, width)
    if needs_gates(catalogue, rest):
        smaller = _fields_for_gating(catalogue, rest)
    else:
        smaller = small_permutation_fields(catalogue, rest, incoming)
    return list((Counter({regular: copies}) + Counter(dict(smaller))).items())


def _covering_permutations(catalogue: Catalogue, width: int) -> list[Factor]:
    """Small permutation fields that hold every irrep of the ends, or none if there are no such."""
    end_fields = catalogue.fields(INPUT, OUTPUT)
    needed = irrep_ids(catalogue.sources[INPUT].fields + catalogue.sources[OUTPUT].fields)
    chosen = [factor for factor in end_fields if factor.field.is_permutation]
    if len(chosen) < len(end_fields):
        for factor in catalogue.natural():
            is_small = _MIN_NATURAL_COPIES * factor.field.size <= width
            if is_small and irreps_of([factor]) & (needed - irreps_of(chosen)):
                chosen.append(factor)
    chosen = list(dict.fromkeys([catalogue.scalar, *chosen]))
    return chosen if needed <= irreps_of(chosen) else []


def _fields_for_gating(catalogue: Catalogue, width: int) -> Fields:
    """Equal shares of the width for the fields of the ends, and a smaller one for their products."""
    main = _fields_of_ends(catalogue)
    extra = [factor for factor in fields_from_products(catalogue, width) if factor not in main]
    shares = [(factor, 1.0) for factor in main]
    shares += [(factor, _PRODUCTS_SHARE / len(extra)) for factor in extra]

    out_irreps = set(catalogue.irreps(OUTPUT))
    reached_linearly = irreps_of([catalogue.scalar, *catalogue.fields(INPUT)])
    needs_products = not out_irreps <= reached_linearly

    fields = []
    for factor, copies in _divide_width(width, shares):
        if needs_products and factor in extra and factor.sites.size > 1:
            copies = max(copies, _MIN_SITEWISE_COPIES)
        fields.append((factor, copies))
    return fields


def _fields_of_ends(catalogue: Catalogue) -> list[Factor]:
    """Scalars, the ends' fields with several sites, those sites, and the other fields' irreps."""
    with_sites = [factor for factor in catalogue.fields(INPUT, OUTPUT) if factor.sites.size > 1]
    irreps = catalogue.irreps(INPUT, OUTPUT, of=lambda field: len(field.sites) == 1)
    irreps[_trivial_id(catalogue)] = catalogue.scalar
    sorted_irreps = [irreps[irrep_id] for irrep_id in sorted(irreps)]
    sites = [catalogue.sites(factor) for factor in with_sites]
    return list(dict.fromkeys([*sorted_irreps, *with_sites, *sites]))


def _divide_width(width: int, shares: Sequence[tuple[Factor, float]]) -> Fields:
    """For each field, `copies = ceil(width * share / sum of shares / size)`."""
    total = sum(share for _, share in shares)
    fields = []
    for factor, share in shares:
        coordinates = width * share / total
        fields.append((factor, math.ceil(coordinates / factor.field.size)))
    return fields


def _layer_with_products(catalogue: Catalogue, fields: Fields, incoming: set[IrrepId]) -> HiddenLayer:
    """The fields that a linear layer can fill, and products that give the others too."""
    filled = [
        (factor, copies)
        for factor, copies in fields
        # Every permutation field has an invariant, which a bias fills.
        if factor.field.is_permutation or irreps_of([factor]) & incoming
    ]
    layer = HiddenLayer(filled or fields)
    tables = _without_surplus(layer, _table_products(catalogue, layer, fields))
    scalings = [(scaling(factor), math.ceil(copies / 2)) for factor, copies in layer.gated]
    return replace(layer, products=scalings + tables)


def _table_products(catalogue: Catalogue, layer: HiddenLayer, planned: Fields) -> list[tuple[Product, int]]:
    """For each pair of gated fields, the pieces of their product that the network has a use for.

    Args:
        planned: The layer's fields, and those that were dropped because nothing fills them.
    """
    factors = [factor for factor, _ in planned]
    out_irreps = irrep_ids(catalogue.sources[OUTPUT].fields)
    wanted_irreps = (out_irreps | irreps_of(factors)) - {_trivial_id(catalogue)}
    missing_irreps = out_irreps - irrep_ids(field for field, _ in layer.outputs)
    characters = {character(factor.field) for factor in factors if not factor.field.is_permutation}

    def is_wanted_irrep(piece: Field) -> bool:
        return bool(irrep_ids([piece]) & wanted_irreps)

    def is_wanted_with_sites(piece: Field) -> bool:
        # The irreps of a field with many sites are slow to find, so its character goes first.
        if character(piece) in characters:
            return True
        return bool(missing_irreps and irrep_ids([piece]) & missing_irreps)

    products = []
    for (left, left_copies), (right, right_copies) in combinations_with_replacement(layer.gated, 2):
        if left.sites != right.sites:
            continue
        is_wanted = is_wanted_with_sites if left.sites.size > 1 else is_wanted_irrep
        if product := catalogue.tables.product(left, right, is_wanted):
            # A product has two operands, so half the copies take as many slots as the field does.
            copies = math.ceil(min(left_copies, right_copies) / 2)
            products.append((product, copies))
    return products


def _without_surplus(layer: HiddenLayer, products: list[tuple[Product, int]]) -> list[tuple[Product, int]]:
    """The first `_MAX_TABLES` products, and the later ones that give a field that the layer lacks."""
    held = {character(factor.field) for factor, _ in layer.gated}
    kept = products[:_MAX_TABLES]
    for product, copies in products[_MAX_TABLES:]:
        if any(character(field) not in held for field in product.outputs):
            kept.append((product, copies))
    return kept


def _topped_up(
    catalogue: Catalogue, layer: HiddenLayer, needed: Counter[IrrepId], incoming: set[IrrepId]
) -> HiddenLayer:
    """The layer with the needed multiplicity of each irrep that it gives at all.

    A linear layer cannot make more independent copies of an irrep than it is given.
    """
    for irrep_id, multiplicity in needed.items():
        while (lacking := multiplicity - _live_multiplicities(layer, incoming)[irrep_id]) > 0:
            larger = _with_more_fields(catalogue, layer, irrep_id, lacking, incoming)
            if larger is None:
                larger = _with_more_products(layer, irrep_id, incoming)
            if larger is None:
                break
            layer = larger
    return layer


def _live_multiplicities(layer: HiddenLayer, incoming: set[IrrepId]) -> Counter[IrrepId]:
    """The multiplicity of each irrep in those outputs of the layer that depend on its input."""
    live_plain = [(field, copies) for field, copies in layer.plain if irrep_ids([field]) & incoming]
    slots = []
    for field, copies in live_plain + layer.gates:
        # Scalars count half, as a ReLU leaves many of them flat.
        slots.append((field, copies if field.size > 1 else copies // 2))
    slots += [(factor.field, copies) for factor, copies in layer.gated]
    for product, copies in layer.products:
        if _is_live(product, incoming):
            slots += [(field, copies) for field in product.outputs]
    return multiplicities(slots)


def _with_more_fields(
    catalogue: Catalogue,
    layer: HiddenLayer,
    irrep_id: IrrepId,
    lacking: int,
    incoming: set[IrrepId],
) -> HiddenLayer | None:
    """The layer with more copies of the smallest field that gives an irrep, if any does."""
    copies_of = dict(layer.fields)
    holders = [
        factor
        for factor in copies_of
        if irreps_of([factor]) & incoming and irrep_id in irrep_ids([factor.field, factor.sites])
    ]
    scalars_would_do = irrep_id == _trivial_id(catalogue) and irrep_id in incoming
    if scalars_would_do and sum(copies_of.values()) >= _FIELDS_BEFORE_SCALARS:
        holders.append(catalogue.scalar)
    if not holders:
        return None

    smallest = min(holders, key=lambda factor: factor.field.size)
    # The multiplicity is 0 where only the field's gates hold the irrep.
    gain_per_copy = max(multiplicities([(smallest.field, 1)])[irrep_id], 1)
    more_copies = math.ceil(lacking / gain_per_copy)
    if smallest != catalogue.scalar:
        more_copies = min(more_copies, _FIELDS_BEFORE_SCALARS)
    copies_of[smallest] = copies_of.get(smallest, 0) + more_copies
    return replace(layer, fields=list(copies_of.items()))


def _with_more_products(layer: HiddenLayer, irrep_id: IrrepId, incoming: set[IrrepId]) -> HiddenLayer | None:
    """The layer with one more copy of each product that gives an irrep, if a live one does."""
    live_products = [product for product, _ in layer.products if _is_live(product, incoming)]
    if not any(irrep_id in irrep_ids(product.outputs) for product in live_products):
        return None
    products = []
    for product, copies in layer.products:
        gives_irrep = irrep_id in irrep_ids(product.outputs)
        products.append((product, copies + 1 if gives_irrep else copies))
    return replace(layer, products=products)


def _is_live(product: Product, incoming: set[IrrepId]) -> bool:
    """Whether a linear layer can fill the left operand, which for a scaling is only the sites."""
    return bool(irrep_ids([product.left]) & incoming)


def _trivial_id(catalogue: Catalogue) -> IrrepId:
    return catalogue.scalar.field.parts[0].irrep.id
