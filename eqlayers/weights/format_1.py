"""The migration from format 1, whose records left the architecture to the code of the release that wrote them.

This module repeats that release's choices, and must not follow any change of the defaults. tests/test_format_1.py
holds it to checkpoints that the release wrote.
"""

import base64
import json
import math
import warnings
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from ..basis import saved
from ..functional.pointwise import gate_moment
from ..plans import hidden
from ..plans.catalogue import INPUT, OUTPUT, Catalogue
from ..plans.gains import Gains
from ..plans.hidden import Fields, HiddenLayer
from ..symmetry import Representation
from ..symmetry.irreps import IrrepId
from ..symmetry.matrices import Array
from ..symmetry.products import Factor, irrep_ids
from .records import DamagedRecordError, Record


def decode(numbers: Array) -> Record:
    """A record of format 1 is compressed JSON, one byte to a number."""
    try:
        # Rounded, because averaging state dicts, as for a target network, turned the bytes into floats.
        return json.loads(zlib.decompress(np.nan_to_num(numbers).round().clip(0, 255).astype(np.uint8).tobytes()))
    except zlib.error:
        raise DamagedRecordError from None


def upgrade(record: Record, module: Any, is_whole: bool) -> Record:
    """The record of format 2 that the release would have written for this module's constructor call.

    Args:
        is_whole: Whether the module that holds this one has a record in the checkpoint too.
    """
    if "gains" in module.architecture() and not is_whole:
        warnings.warn(
            "This checkpoint of format 1 holds gated layers without their network, and does not say how many hidden "
            f"layers that had. They give their old function only if it had {module.depth}, as this one has. Otherwise "
            "load them into a network of their own depth, and save that again.",
            stacklevel=2,
        )
    upgraded = {"version": 2, "symmetry": record["symmetry"]}
    upgraded |= {name: _ARCHITECTURE[name](module) for name in module.architecture()}
    return upgraded | ({"basis": _basis(record["basis"])} if "basis" in record else {})


def _basis(described: Record) -> Record:
    def part(number: int, shape: list[int], entries: str) -> Any:
        copies = np.frombuffer(base64.b64decode(entries), "<f8").reshape(shape)
        return saved.saved_part(number, described["units"][number], copies)

    fields = [[part(number, *encoded) for number, encoded in field] for field in described["fields"]]
    return saved.describe(saved.saved_layout(fields, described["sides"]))


def _pools(norm: Any) -> list[int]:
    """Layer norm gave the centred fields one scale, and the others another."""
    return [int(is_centred != norm.is_centred[0]) for is_centred in norm.is_centred]


def _gains(gated: Any) -> Record:
    """Products had no bound and one strength, and gates made up for the weak ones among their own field."""
    layer, moment, strength = gated.layer, gated.activation_moment, 1 / max(gated.depth, 2)
    results: Counter[Any] = Counter()
    for product, copies in layer.products:
        results.update(product.outputs * copies)
    make_up = [1 + results[factor.field] * (1 - strength**2) / copies for factor, copies in layer.gated]
    gains = Gains(
        input=1.0,
        bound=math.inf,
        tail=0.0,
        slope=math.sqrt(strength),
        dots=[strength * math.sqrt(factor.sites.size / factor.field.size) for factor, _ in layer.gated],
        fields=[math.sqrt(moment * share / gate_moment(math.sqrt(strength))) for share in make_up],
        products=strength * math.sqrt(moment),
    )
    return asdict(gains)


def _hidden(network: Any) -> Record:
    catalogue = network.catalogue()
    available, layers = irrep_ids(network.in_rep.fields), []
    for entry in network.hidden:
        if isinstance(entry, Representation):
            source = catalogue.sources.index(entry, OUTPUT + 1)
            given = list(zip(catalogue.fields(source), (run.copies for run in entry.runs)))
            layer = HiddenLayer(given, source=source) if entry.is_permutation else _layer(catalogue, given, available)
        else:
            weighted = _weighted_fields(catalogue, entry)
            total = sum(weight for _, weight in weighted)
            fields = [(factor, math.ceil(entry * weight / total / factor.field.size)) for factor, weight in weighted]
            layer = _layer(catalogue, fields, available)
        layers.append(layer)
        available = irrep_ids(field for field, _ in layer.outputs)
    return network.architecture()["hidden"] | hidden.describe(layers, catalogue)


def _weighted_fields(catalogue: Catalogue, width: int) -> list[tuple[Factor, float]]:
    if catalogue.symmetry.has_order_at_most(max(60, min(width // 16, 2048))):
        return [(catalogue.make(("regular",)), 1)]
    ends = catalogue.fields(INPUT, OUTPUT)
    needed = catalogue.irreps(INPUT, OUTPUT).keys()
    permuted = [factor for factor in ends if factor.field.is_permutation]
    if len(permuted) < len(ends):
        for factor in catalogue.natural():
            if 4 * factor.field.size <= width and _ids([factor]) & (needed - _ids(permuted)):
                permuted.append(factor)
    permuted = list(dict.fromkeys([catalogue.scalar, *permuted]))
    if needed <= _ids(permuted):
        return [(factor, 3 if factor.field.size > 1 else 1) for factor in permuted]
    if catalogue.symmetry.has_order_at_most(128):
        return [(catalogue.make(("regular",)), 1)]
    irreps = catalogue.irreps(INPUT, OUTPUT, of=lambda field: len(field.sites) == 1)
    whole = sorted({catalogue.scalar, *irreps.values()}, key=_id)
    with_sites = [factor for factor in ends if factor.sites.size > 1]
    main = list(dict.fromkeys([*whole, *with_sites, *map(catalogue.sites, with_sites)]))
    extra = [factor for factor in _products_of_input(catalogue) if factor not in main]
    return [(factor, 1.0) for factor in main] + [(factor, 0.5 / len(extra)) for factor in extra]


def _products_of_input(catalogue: Catalogue) -> list[Factor]:
    known = catalogue.irreps(INPUT)
    routes: dict[IrrepId, set[IrrepId]] = {irrep_id: set() for irrep_id in known}
    targets = irrep_ids(catalogue.sources[OUTPUT].fields) - _ids([catalogue.scalar]) - known.keys()
    small: list[IrrepId] = []
    for round_ in range(4):
        for a, b in combinations_with_replacement(list(known)[:16], 2):
            if round_ and targets <= known.keys():
                break
            for factor in catalogue.pieces(known[a], known[b]):
                if (new := _id(factor)) not in known:
                    known[new], routes[new] = factor, routes[a] | routes[b] | {a, b, new}
                    small += [new] if not round_ and factor.field.size <= 9 else []
    small.sort(key=lambda irrep_id: (known[irrep_id].field.size, irrep_id))
    needed = set(small[:4]).union(*(routes.get(irrep_id, ()) for irrep_id in targets))
    return [known[irrep_id] for irrep_id in sorted(needed)]


def _layer(catalogue: Catalogue, fields: Fields, available: set[IrrepId]) -> HiddenLayer:
    reached = [(f, copies) for f, copies in fields if f.field.is_permutation or _ids([f]) & available] or fields
    wanted = irrep_ids(catalogue.sources[OUTPUT].fields) | _ids([factor for factor, _ in fields])
    wanted -= _ids([catalogue.scalar])
    gated = HiddenLayer(reached).gated
    whole = [(factor, copies) for factor, copies in gated if factor.sites.size == 1]
    pairs = [
        (product, math.ceil(min(m, n) / 2))
        for (a, m), (b, n) in combinations_with_replacement(whole, 2)
        if (product := catalogue.tables.product(a, b, lambda field: irrep_ids([field]) & wanted))
    ]
    known = {factor.field for factor, _ in whole}
    kept = [pair for k, pair in enumerate(pairs) if k < 12 or set(pair[0].outputs) - known]
    return HiddenLayer(reached, [(hidden.scaling(factor), math.ceil(copies / 2)) for factor, copies in gated] + kept)


def _ids(factors: list[Factor]) -> set[IrrepId]:
    return irrep_ids(factor.field for factor in factors)


def _id(irrep: Factor) -> IrrepId:
    return irrep.field.parts[0].irrep.id


def _scale(layer: Any) -> float:
    """Layers stored the coefficients of their basis as they are."""
    return 1.0


_ARCHITECTURE: dict[str, Callable[[Any], Any]] = {"pools": _pools, "gains": _gains, "hidden": _hidden, "scale": _scale}
