"""What one hidden layer holds, and the same as plain data for a checkpoint."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..symmetry import Representation
from ..symmetry.field import Field
from ..symmetry.irreps import IrrepId
from ..symmetry.products import Factor, Product
from .catalogue import Catalogue, Recipe

Fields = Sequence[tuple[Factor, int]]
"""Fields with their copies."""


@dataclass(frozen=True)
class HiddenLayer:
    """The fields that pass through a nonlinearity, and the products that it forms beside them.

    A *slot* is a field with its copies, at one place in the nonlinearity's input or output.

    Attributes:
        fields: The plain and the gated fields, with their copies.
        products: The products of gated fields, with their copies.
        source: For a permutation representation that the user gave, its number in the catalogue.
            Its order of coordinates is kept.

    Examples:
        >>> import eqlayers as eq
        >>> vector = eq.groups.orthogonal(3).standard_representation
        >>> layer = HiddenLayer([(Factor.of_field(vector.fields[0]), 4)])
        >>> layer.inputs
        [(1o, 4), (1o, 4), (0e, 4)]
        >>> layer.outputs
        [(0e, 4), (1o, 4)]
    """

    fields: Fields
    products: Sequence[tuple[Product, int]] = ()
    source: int | None = None

    @property
    def plain(self) -> list[tuple[Field, int]]:
        """The permutation fields, on which the activation acts pointwise."""
        fields = _without_sites(self.fields)
        return [(field, copies) for field, copies in fields if field.is_permutation]

    @property
    def gated(self) -> Fields:
        """All the other fields, which can only be scaled site by site."""
        return [(factor, copies) for factor, copies in self.fields if not factor.field.is_permutation]

    @property
    def gates(self) -> list[tuple[Field, int]]:
        """One number for each site of each gated field."""
        return [(factor.sites, copies) for factor, copies in self.gated]

    @property
    def inputs(self) -> list[tuple[Field, int]]:
        """The input's slots: plain and gated fields, partners, gates, left and right operands."""
        gated = _without_sites(self.gated)
        partners = gated  # Each gated field has a second one of its kind.
        left = [(product.left, copies) for product, copies in self.products]
        right = [(product.right, copies) for product, copies in self.products]
        return [*self.plain, *gated, *partners, *self.gates, *left, *right]

    @property
    def outputs(self) -> list[tuple[Field, int]]:
        """The output's slots: plain fields, gates, gated fields, and the products' results."""
        gated = _without_sites(self.gated)
        results = [(field, copies) for product, copies in self.products for field in product.outputs]
        return [*self.plain, *self.gates, *gated, *results]

    def pointwise_rep(self, catalogue: Catalogue) -> Representation:
        """The representation of a layer that has no gated fields."""
        if self.source is not None:
            return catalogue.sources[self.source]
        return Representation.of_fields(catalogue.symmetry, self.plain)


def _without_sites(fields: Fields) -> list[tuple[Field, int]]:
    return [(factor.field, copies) for factor, copies in fields]


def scaling(factor: Factor) -> Product:
    """A field times one number for each of its sites: `out[site] = left[site] * right[site]`."""
    return Product(left=factor.sites, right=factor.field, outputs=(factor.field,))


def multiplicities(fields: Iterable[tuple[Field, int]]) -> Counter[IrrepId]:
    """How often each irrep occurs in so many copies of these fields."""
    counts: Counter[IrrepId] = Counter()
    for field, copies in fields:
        for part in field.parts:
            counts[part.irrep.id] += copies * part.multiplicity
    return counts


def describe(layers: Sequence[HiddenLayer], catalogue: Catalogue) -> dict[str, Any]:
    """JSON data from which `restore` rebuilds the layers.

    Returns:
        `"recipes"`, the recipe of each distinct field, and `"layers"`, each with these entries:

        | Key | Value |
        |---|---|
        | `"fields"` | For each field, `[its place among the recipes, copies]` |
        | `"products"` | For each product, `[left, right, pieces, copies]` |
        | `"source"` | `HiddenLayer.source` |

        `left` and `right` are places among the layer's gated fields. A product without pieces
        scales the right one.
    """
    recipes: list[Recipe] = []  # Searched, not hashed: a recipe from a checkpoint is a list.
    described_layers = []
    for layer in layers:
        fields = []
        for factor, copies in layer.fields:
            recipe = catalogue.recipe(factor)
            if recipe not in recipes:
                recipes.append(recipe)
            fields.append([recipes.index(recipe), copies])
        products = []
        for product, copies in layer.products:
            left, right = _operand_places(layer, product)
            products.append([left, right, product.pieces, copies])
        described_layers.append({"fields": fields, "products": products, "source": layer.source})
    # The round trip turns tuples into lists, so that the result equals one from a checkpoint.
    return json.loads(json.dumps({"recipes": recipes, "layers": described_layers}))


def _operand_places(layer: HiddenLayer, product: Product) -> tuple[int, int]:
    """Where a product's left and right operands are among the layer's gated fields."""
    # One field may occur both whole and site by site, so its number of sites is part of the key.
    gated = [(factor.field, factor.sites.size) for factor, _ in layer.gated]
    if product.table is None:  # A scaling, whose left operand is the sites of the right one.
        place = gated.index((product.right, product.left.size))
        return place, place
    site_count = len(product.table)
    return gated.index((product.left, site_count)), gated.index((product.right, site_count))


def restore(description: dict[str, Any], catalogue: Catalogue) -> list[HiddenLayer]:
    """The inverse of `describe`, for a catalogue of the same sources."""
    factors = [catalogue.make(recipe) for recipe in description["recipes"]]
    layers = []
    for described in description["layers"]:
        fields = [(factors[place], copies) for place, copies in described["fields"]]
        gated = [factor for factor, _ in HiddenLayer(fields).gated]
        products = []
        for left, right, pieces, copies in described["products"]:
            if pieces:
                product = catalogue.tables.of_pieces(gated[left], gated[right], pieces)
                products.append((product, copies))
            else:
                products.append((scaling(gated[right]), copies))
        layers.append(HiddenLayer(fields, products, described["source"]))
    return layers
