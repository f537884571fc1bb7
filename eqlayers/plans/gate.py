"""The rows of a gated layer. `functional/gate.py` has its formula."""

import math
from typing import NamedTuple

import numpy as np

from ..symmetry.matrices import Array
from ..symmetry.products import Product
from .gains import Gains
from .hidden import HiddenLayer
from .products import ProductPlan, Slots, Term, consecutive_rows
from .rows import Piece, RowPlan


class _Inputs(NamedTuple):
    """The rows `(field size, copies)` of the input's slots, in the order of `HiddenLayer.inputs`."""

    plain: list[Array]
    fields: list[Array]
    partners: list[Array]
    scalars: list[Array]
    left: list[Array]
    right: list[Array]


class GatePlan:
    """The layer works on three sections of rows, in the order of `HiddenLayer.outputs`.

    Attributes:
        sizes: The rows of each section: values (plain fields, then gate scalars), gated fields, and products.
        select: From the input to the values and the gated fields.
        products: From the input to the dot products, each in the row of its gate scalar, and to the products.
        spread: From each gate to the rows that it scales.
        place: From the three sections to the output.
    """

    def __init__(self, layer: HiddenLayer, gains: Gains, inputs: Slots, outputs: Slots) -> None:
        plain, gated, products = len(layer.plain), len(layer.gated), len(layer.products)
        given = _Inputs(*_split(inputs.rows, [plain, gated, gated, gated, products, products]))
        sections = consecutive_rows(layer.outputs)
        values, gates, fields, results = _split(sections, [plain, gated, gated, len(sections)])
        self.sizes = [sum(rows.size for rows in section) for section in (values + gates, fields, results)]
        value_rows, field_rows, result_rows = self.sizes

        selected = _copying(values + gates + fields, given.plain + given.scalars + given.fields, gains.input)
        self.select = RowPlan([selected], (value_rows + field_rows, inputs.rep.size))
        self.place = RowPlan([_copying(outputs.rows, sections)], (outputs.rep.size, outputs.rep.size))

        terms, spread, of_pair = [], [], gains.input**2
        for k, (factor, _) in enumerate(layer.gated):
            per_site = factor.field.size // factor.sites.size
            dot = Product(factor.field, factor.field, (factor.sites,))  # It divides by the root of `per_site`.
            dot_gain = of_pair * gains.dots[k] * math.sqrt(per_site)
            terms.append(Term(dot, given.fields[k], given.partners[k], [gates[k]], dot_gain))
            spread.append(Piece.copying(fields[k] - value_rows, gates[k].repeat(per_site, 0), gains.fields[k]))
        by_product = _split([rows - field_rows for rows in results], [len(p.outputs) for p, _ in layer.products])
        for (product, _), left, right, own in zip(layer.products, given.left, given.right, by_product):
            terms.append(Term(product, left, right, own, of_pair * gains.products))
        self.products = ProductPlan(terms, (value_rows + result_rows, inputs.rep.size))
        self.spread = RowPlan(spread, (field_rows, value_rows))


def _split(slots: list[Array], counts: list[int]) -> list[list[Array]]:
    stops = np.cumsum(counts)
    return [slots[stop - count : stop] for stop, count in zip(stops, counts)]


def _copying(outputs: list[Array], inputs: list[Array], gain: float = 1.0) -> Piece:
    written, read = (np.concatenate([rows.ravel() for rows in slots]) for slots in (outputs, inputs))
    order = np.argsort(written)
    return Piece.copying(written[order], read[order], gain)
