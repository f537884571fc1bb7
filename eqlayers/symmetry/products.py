"""The equivariant products of two fields, which the bilinear and gated layers are built from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from . import actions
from .field import Field
from .irreps import Irrep, IrrepId
from .matrices import Array
from .representation import Representation
from .sitewise import split_sitewise
from .tensor_fields import is_scalar

MAX_TABLE_ROWS = 625
"""Two fields get a full Clebsch-Gordan table only if the product of their sizes per site is at most this."""

MAX_SITEWISE_ROWS = 4096
"""The same over all of their sites."""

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

    It is taken site by site. With a `table`, the outputs at a site are `table[site] @ kron(left, right)`. Without,
    it is the dot product where both fields are the same, and otherwise the smaller one scaling the larger.
    """

    left: Field
    right: Field
    outputs: tuple[Field, ...]
    table: Array | None = None
    pieces: tuple[int, ...] = ()
    """Which pieces of `Tables.split` the outputs are."""


class Coupling(NamedTuple):
    """One of the smallest fields in a product, with its rows of the table, `(sites, size per site, pairs)`."""

    factor: Factor
    rows: Array


def irrep_ids(fields: Iterable[Field]) -> set[IrrepId]:
    return {part.irrep.id for field in fields for part in field.parts}


def character(field: Field) -> tuple[float, ...]:
    """The same for two fields if they differ only by a change of basis."""
    return (field.size, *np.trace(field.images, axis1=1, axis2=2).round(6).tolist())


def irrep_factors(fields: Iterable[Field]) -> dict[IrrepId, Factor]:
    found = {part.irrep.id: (field, part.irrep) for field in fields for part in field.parts}
    return {irrep_id: Factor.of_irrep(*found[irrep_id]) for irrep_id in sorted(found)}


class Tables:
    """Clebsch-Gordan tables, each computed once."""

    def __init__(self) -> None:
        self._known: dict[tuple[Factor, Factor], list[Coupling]] = {}

    def split(self, left: Factor, right: Factor) -> list[Coupling]:
        """The pieces of the product of two factors with the same sites; none if that is too large."""
        sites = left.sites
        pairs = left.field.size * right.field.size // sites.size**2
        if pairs > MAX_TABLE_ROWS or sites.size * pairs > MAX_SITEWISE_ROWS:
            return []
        if (left, right) not in self._known:
            if sites.size == 1:
                self._known[left, right] = split_into_irreps(left.field, right.field)
            else:
                found = split_sitewise(left.field, right.field, sites)
                self._known[left, right] = [Coupling(Factor(field, sites), rows) for field, rows in found]
        return self._known[left, right]

    def of_pieces(self, left: Factor, right: Factor, numbers: Sequence[int]) -> Product:
        """The product that keeps these pieces."""
        pieces = [self.split(left, right)[number] for number in numbers]
        outputs = tuple(piece.factor.field for piece in pieces)
        table = np.concatenate([piece.rows for piece in pieces], axis=1)
        return Product(left.field, right.field, outputs, table, tuple(numbers))

    def product(self, left: Factor, right: Factor, is_wanted: Callable[[Field], object]) -> Product | None:
        """The product that keeps the wanted pieces, if there are any."""
        numbers = [number for number, piece in enumerate(self.split(left, right)) if is_wanted(piece.factor.field)]
        return self.of_pieces(left, right, numbers) if numbers else None


def split_into_irreps(left: Field, right: Field) -> list[Coupling]:
    """The Clebsch-Gordan table of two fields, irrep by irrep. It is the change of basis of their tensor product."""
    first, second = (Representation.of_fields(field.symmetry, [(field, 1)]) for field in (left, right))
    product = first.tensor(second)
    by_id = irrep_factors(product.fields)
    factors = [by_id[irrep_id] for irrep_id in product.irreps]
    rows = np.split(product.change_of_basis_inv, np.cumsum([factor.field.size for factor in factors])[:-1])
    return [Coupling(factor, block[None]) for factor, block in zip(factors, rows)]


def couplings(left: Field, right: Field, wanted: set[IrrepId]) -> list[Coupling]:
    """The pieces of a product that are wanted irreps."""
    return [piece for piece in split_into_irreps(left, right) if irrep_ids([piece.factor.field]) & wanted]


def products_between(left: Sequence[Factor], right: Sequence[Factor], wanted: set[IrrepId]) -> list[Product]:
    """The products of a left and a right factor that hold a wanted irrep."""
    tables = Tables()
    products: list[Product | None] = []
    for a in left:
        for b in right:
            if a == b and (a.sites.size > 1 or a.field.size**2 > MAX_TABLE_ROWS):
                products.append(Product(a.field, b.field, (a.sites,)))
            elif is_scalar(a.field) or a.field == b.sites:
                products.append(Product(a.field, b.field, (b.field,)))
            elif is_scalar(b.field) or b.field == a.sites:
                products.append(Product(a.field, b.field, (a.field,)))
            elif a.sites.size == b.sites.size == 1:
                products.append(tables.product(a, b, lambda field: irrep_ids([field]) & wanted))
    return [product for product in products if product and irrep_ids(product.outputs) & wanted]
