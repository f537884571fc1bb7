"""Products of fields, copy by copy, as pairs of rows to multiply and a map that sums them."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..symmetry import Group, Representation
from ..symmetry.field import Field
from ..symmetry.matrices import Array, gaussian
from ..symmetry.products import Product
from .rows import Piece, RowPlan, consecutive


class Slots:
    """A representation made of numbered slots, each of so many copies of a field. Equal fields lie side by side.

    Attributes:
        rows: For each slot, its coordinates, `(field size, copies)`.
    """

    def __init__(self, symmetry: Group, slots: Sequence[tuple[Field, int]]) -> None:
        members: dict[Field, list[int]] = {}
        for number, (field, _) in enumerate(slots):
            members.setdefault(field, []).append(number)
        order = [number for numbers in members.values() for number in numbers]
        self.rep = Representation.of_fields(symmetry, [slots[number] for number in order])
        rows = dict(zip(order, consecutive_rows([slots[number] for number in order])))
        self.rows = [rows[number] for number in range(len(slots))]


def consecutive_rows(slots: Sequence[tuple[Field, int]]) -> list[Array]:
    """The coordinates `(field size, copies)` of slots that follow one another."""
    return [rows.T for rows in consecutive([(copies, field.size) for field, copies in slots])]


class Term(NamedTuple):
    """One product, and the rows `(field size, copies)` of its operands and of each of its outputs."""

    product: Product
    left: Array
    right: Array
    outputs: Sequence[Array]
    gain: float


class ProductPlan:
    """`y = sums @ (x[left] * x[right])`: any number of products of any fields, in one formula."""

    def __init__(self, terms: Sequence[Term], shape: tuple[int, int]) -> None:
        """`shape` is `(output rows, input rows)`."""
        lefts, rights, pieces, count = [], [], [], 0
        for term in terms:
            left, right, tables = _pairs(term)
            pairs = count + np.arange(left.size).reshape(left.shape)
            sites, _, copies = left.shape
            outputs = np.concatenate([rows.reshape(sites, -1, copies) for rows in term.outputs], axis=1)
            pieces += [Piece(term.gain * table, *rows) for table, *rows in zip(tables, outputs, pairs)]
            lefts.append(left.ravel())
            rights.append(right.ravel())
            count += left.size
        self.left, self.right = np.concatenate(lefts), np.concatenate(rights)
        self.sums = RowPlan(pieces, (shape[0], count))
        self.in_rows = shape[1]


def _pairs(term: Term) -> tuple[Array, Array, Array]:
    """The left and the right rows, `(sites, pairs, copies)`, and the tables `(sites, outputs, pairs)` that sum them."""
    product, copies = term.product, term.left.shape[1]
    if product.table is not None:
        sites = len(product.table)
        left, right = np.broadcast_arrays(
            term.left.reshape(sites, -1, 1, copies), term.right.reshape(sites, 1, -1, copies)
        )
        return left.reshape(sites, -1, copies), right.reshape(sites, -1, copies), product.table
    sites = min(product.left.size, product.right.size, product.outputs[0].size)
    left, right = np.broadcast_arrays(term.left.reshape(sites, -1, copies), term.right.reshape(sites, -1, copies))
    per_site = left.shape[1]
    is_dot = product.left == product.right
    table = np.full((1, per_site), 1 / math.sqrt(per_site)) if is_dot else np.eye(per_site)
    return left, right, np.broadcast_to(table, (sites, *table.shape))


def plan_products(
    symmetry: Group,
    products: Sequence[Product],
    operands: Sequence[tuple[Array, Array]],
    in_rows: int,
    gain: float = 1.0,
) -> tuple[Representation, ProductPlan]:
    """How the results transform, and their plan. Each product has its left and right rows, `(field size, copies)`."""
    slots = [(field, left.shape[1]) for product, (left, _) in zip(products, operands) for field in product.outputs]
    outputs = Slots(symmetry, slots)
    results = iter(outputs.rows)
    terms = [Term(own, *rows, [next(results) for _ in own.outputs], gain) for own, rows in zip(products, operands)]
    return outputs.rep, ProductPlan(terms, (outputs.rep.size, in_rows))


def fingerprint(tables: Iterable[Array | None]) -> list[float]:
    """Numbers that tell these tables from others."""
    return [float(np.vdot(table, gaussian(*table.shape))) for table in tables if table is not None]
