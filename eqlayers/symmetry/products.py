"""The equivariant products of two fields, which the bilinear and gated layers are built from."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from . import actions
from .field import Field
from .irreps import Irrep, IrrepId
from .matrices import Array
from .representation import Representation

MAX_TABLE_ROWS = 625
"""Two fields get a full Clebsch-Gordan table only if the product of their sizes is at most this."""

SMALL_IRREP = 25


class Factor(NamedTuple):
    """A field whose coordinates go site by site, and the permutation field of those sites."""

    field: Field
    sites: Field

    @classmethod
    def of_field(cls, field: Field) -> Factor:
        if field.is_permutation:
            return cls(field, field)
        count, per_site = field.sites.shape
        if count == 1:
            return cls(field, field.symmetry.trivial_representation.fields[0])
        ordered = field.on_coordinates(field.sites.ravel())
        return cls(ordered, field.symmetry.field(partial(actions.on_blocks, ordered, per_site), [field]))

    @classmethod
    def of_irrep(cls, source: Field, irrep: Irrep) -> Factor:
        scalar = source.symmetry.trivial_representation.fields[0]
        return cls(scalar if irrep.is_trivial else Field.of_irrep(source.symmetry, irrep), scalar)


class Product(NamedTuple):
    """A product of two fields, with outputs of unit variance on white input.

    With a `table`, the outputs are `table @ kron(left, right)`. Without, it is taken site by site: the dot
    product where both fields are the same, and otherwise the smaller one scaling the larger.
    """

    left: Field
    right: Field
    outputs: tuple[Field, ...]
    table: Array | None = None


def irrep_ids(fields: Iterable[Field]) -> set[IrrepId]:
    return {part.irrep.id for field in fields for part in field.parts}


def irrep_factors(fields: Iterable[Field]) -> dict[IrrepId, Factor]:
    found = {part.irrep.id: (field, part.irrep) for field in fields for part in field.parts}
    return {irrep_id: Factor.of_irrep(*found[irrep_id]) for irrep_id in sorted(found)}


class Tables:
    """Clebsch-Gordan tables, each computed once."""

    def __init__(self) -> None:
        self._known: dict[tuple[Field, Field], list[tuple[IrrepId, Factor, Array]]] = {}

    def split(self, left: Field, right: Field) -> list[tuple[IrrepId, Factor, Array]]:
        """Each irreducible part of the product, with its rows of the table; none if that is too large."""
        if left.size * right.size > MAX_TABLE_ROWS:
            return []
        if (left, right) not in self._known:
            first, second = (Representation.of_fields(field.symmetry, [(field, 1)]) for field in (left, right))
            product = first.tensor(second)
            factors, ids = irrep_factors(product.fields), product.irreps
            rows = np.split(product.change_of_basis_inv, np.cumsum([factors[i].field.size for i in ids])[:-1])
            self._known[left, right] = [(i, factors[i], block) for i, block in zip(ids, rows)]
        return self._known[left, right]

    def product(self, left: Field, right: Field, wanted: Collection[IrrepId]) -> Product | None:
        """The parts of the product that are wanted, if any."""
        kept = [(factor.field, rows) for i, factor, rows in self.split(left, right) if i in wanted]
        if not kept:
            return None
        return Product(left, right, tuple(field for field, _ in kept), np.concatenate([rows for _, rows in kept]))


def products_between(left: Sequence[Factor], right: Sequence[Factor], wanted: set[IrrepId]) -> list[Product]:
    """The products of a left and a right factor that hold a wanted irrep."""
    tables = Tables()
    products: list[Product | None] = []
    for a in left:
        for b in right:
            is_scalar = [x.field.size == 1 and x.field.is_permutation for x in (a, b)]
            if a == b and (a.sites.size > 1 or a.field.size**2 > MAX_TABLE_ROWS):
                products.append(Product(a.field, b.field, (a.sites,)))
            elif is_scalar[0] or a.field == b.sites:
                products.append(Product(a.field, b.field, (b.field,)))
            elif is_scalar[1] or b.field == a.sites:
                products.append(Product(a.field, b.field, (a.field,)))
            elif a.sites.size == b.sites.size == 1:
                products.append(tables.product(a.field, b.field, wanted))
    return [product for product in products if product and irrep_ids(product.outputs) & wanted]
