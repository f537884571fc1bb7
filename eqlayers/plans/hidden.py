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
from .catalogue import Catalogue

Fields = Sequence[tuple[Factor, int]]
"""Fields with their copies."""


@dataclass(frozen=True)
class HiddenLayer:
    """The fields that pass through a nonlinearity, and the products that it forms beside them.

    Attributes:
        source: For a permutation representation that the user gave, its number in the catalogue. Its order of
            coordinates is kept.
    """

    fields: Fields
    products: Sequence[tuple[Product, int]] = ()
    source: int | None = None

    @property
    def plain(self) -> list[tuple[Field, int]]:
        """The permutation fields, on which the activation acts pointwise."""
        return [(factor.field, copies) for factor, copies in self.fields if factor.field.is_permutation]

    @property
    def gated(self) -> Fields:
        """All the other fields."""
        return [(factor, copies) for factor, copies in self.fields if not factor.field.is_permutation]

    @property
    def gates(self) -> list[tuple[Field, int]]:
        """One number for each site of each gated field."""
        return [(factor.sites, copies) for factor, copies in self.gated]

    @property
    def inputs(self) -> list[tuple[Field, int]]:
        """The slots of the input: plain fields, gated ones, their partners, gates, left and right operands."""
        gated = [(factor.field, copies) for factor, copies in self.gated]
        left = [(product.left, copies) for product, copies in self.products]
        right = [(product.right, copies) for product, copies in self.products]
        return [*self.plain, *gated, *gated, *self.gates, *left, *right]

    @property
    def outputs(self) -> list[tuple[Field, int]]:
        """The slots of the output: plain fields, gates, gated fields, and the results of the products."""
        gated = [(factor.field, copies) for factor, copies in self.gated]
        results = [(field, copies) for product, copies in self.products for field in product.outputs]
        return [*self.plain, *self.gates, *gated, *results]

    def pointwise_rep(self, catalogue: Catalogue) -> Representation:
        """The representation of a layer that has no gated fields."""
        if self.source is not None:
            return catalogue.sources[self.source]
        return Representation.of_fields(catalogue.symmetry, self.plain)


def multiplicities(fields: Iterable[tuple[Field, int]]) -> Counter[IrrepId]:
    """How often each irrep occurs in so many copies of these fields."""
    counts: Counter[IrrepId] = Counter()
    for field, copies in fields:
        counts.update({part.irrep.id: copies * part.multiplicity for part in field.parts})
    return counts


def describe(layers: Sequence[HiddenLayer], catalogue: Catalogue) -> dict[str, Any]:
    """JSON data from which `restore` rebuilds the layers.

    A field is `[its place among the recipes, copies]`. A product is `[left, right, pieces, copies]`, with the
    operands' places among the layer's gated fields; without pieces, it scales the right one.
    """
    recipes = [catalogue.recipe(factor) for layer in layers for factor, _ in layer.fields]
    recipes = [recipe for place, recipe in enumerate(recipes) if recipe not in recipes[:place]]
    described = [
        {
            "fields": [[recipes.index(catalogue.recipe(factor)), copies] for factor, copies in layer.fields],
            "products": [[*_operands(layer, product), product.pieces, copies] for product, copies in layer.products],
            "source": layer.source,
        }
        for layer in layers
    ]
    return json.loads(json.dumps({"recipes": recipes, "layers": described}))


def _operands(layer: HiddenLayer, product: Product) -> list[int]:
    gated = [(factor.field, factor.sites.size) for factor, _ in layer.gated]
    if product.table is None:
        return 2 * [gated.index((product.right, product.left.size))]
    return [gated.index((field, len(product.table))) for field in (product.left, product.right)]


def restore(description: dict[str, Any], catalogue: Catalogue) -> list[HiddenLayer]:
    """The inverse of `describe`, for a catalogue of the same sources."""
    factors = [catalogue.make(recipe) for recipe in description["recipes"]]
    layers = []
    for described in description["layers"]:
        fields = [(factors[place], copies) for place, copies in described["fields"]]
        gated = [factor for factor, _ in HiddenLayer(fields).gated]
        products = [
            (catalogue.tables.of_pieces(gated[a], gated[b], pieces) if pieces else scaling(gated[b]), copies)
            for a, b, pieces, copies in described["products"]
        ]
        layers.append(HiddenLayer(fields, products, described["source"]))
    return layers


def scaling(factor: Factor) -> Product:
    """A field times one number for each of its sites."""
    return Product(factor.sites, factor.field, (factor.field,))
