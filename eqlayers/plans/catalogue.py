"""The fields that hidden layers are made of, each with a recipe that a checkpoint can hold.

| Recipe | The field |
|---|---|
| `("scalar",)`, `("regular",)`, `("natural", k)` | The group's own |
| `("cosets", subgroup)` | The cosets of a subgroup, whose elements are numbered as in `symmetry/cosets.py` |
| `("field", source, run)` | A field of the network's input, its output, or a hidden representation that was given |
| `("irrep", source, run, k)` | The k-th irrep in that field |
| `("sites", recipe)` | The permutation of a field's sites |
| `("spread", recipe, recipe)` | The second field once for each site of the first: the largest field of their product |
| `("piece", recipe, recipe, k)` | The k-th piece of a product |
"""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from ..symmetry import Representation
from ..symmetry.cosets import Cosets, Subgroup
from ..symmetry.field import Field
from ..symmetry.irreps import IrrepId
from ..symmetry.products import Factor, Tables

Recipe = Sequence[Any]

INPUT, OUTPUT = 0, 1
"""The numbers of the first two sources."""


class Catalogue:
    """Makes fields from recipes, and remembers the recipe of each field that it has made.

    Args:
        sources: The network's input, its output, and then any hidden representations that the user gave.
    """

    def __init__(self, sources: Sequence[Representation]) -> None:
        self.sources = sources
        self.symmetry = sources[INPUT].symmetry
        self.tables = Tables()
        self._by_recipe: dict[str, Factor] = {}
        self._distinct: dict[tuple[Factor, bool], Factor] = {}
        self._recipes: dict[int, Recipe] = {}
        self._stabilizers: dict[IrrepId, list[Subgroup]] = {}
        self.scalar = self.make(("scalar",))

    def make(self, recipe: Recipe) -> Factor:
        """The field of a recipe. Equal fields are one object, so that each is decomposed once."""
        if (key := json.dumps(recipe)) not in self._by_recipe:
            factor = self._follow(recipe)
            # An irrep is in its own basis. A user's field may have the same matrices, and another change of basis.
            is_irrep = recipe[0] in ("irrep", "piece") and factor.sites.size == 1 < factor.field.size
            self._by_recipe[key] = factor = self._distinct.setdefault((factor, is_irrep), factor)
            self._recipes.setdefault(id(factor), recipe)
        return self._by_recipe[key]

    def recipe(self, factor: Factor) -> Recipe:
        """The first recipe that gave this field."""
        return self._recipes[id(factor)]

    def _follow(self, recipe: Recipe) -> Factor:
        match recipe:
            case ("scalar",):
                return Factor.of_field(self.symmetry.trivial_representation.fields[0])
            case ("regular",):
                return Factor.of_field(self.symmetry.regular_representation.fields[0])
            case ("natural", number):
                return Factor.of_field(self._natural[number])
            case ("cosets", subgroup):
                return Factor.of_field(self._cosets.field(subgroup))
            case ("field", source, run):
                return Factor.of_field(self.sources[source].runs[run].field)
            case ("irrep", source, run, number):
                field = self.sources[source].runs[run].field
                return Factor.of_irrep(field, field.parts[number].irrep)
            case ("sites", inner):
                return Factor.of_field(self.make(inner).sites)
            case ("spread", sites, inner):
                first, second = (self._representation(self.make(recipe)) for recipe in (sites, inner))
                return Factor.of_field(max(first.tensor(second).fields, key=lambda field: field.size))
            case ("piece", left, right, number):
                return self.tables.split(self.make(left), self.make(right))[number].factor
        raise LookupError(f"Unknown recipe for a hidden field: {recipe}.")

    def _representation(self, factor: Factor) -> Representation:
        return Representation.of_fields(self.symmetry, [(factor.field, 1)])

    @cached_property
    def _natural(self) -> list[Field]:
        return self.symmetry.natural_fields()

    def natural(self) -> list[Factor]:
        """The small permutation fields that the group is defined by."""
        return [self.make(("natural", number)) for number in range(len(self._natural))]

    @cached_property
    def _cosets(self) -> Cosets:
        return Cosets(self.make(("regular",)).field)

    def cosets(self, irrep_id: IrrepId, count: int) -> list[Factor]:
        """Up to so many of the smallest permutation fields that hold an irrep of a finite group."""
        if irrep_id not in self._stabilizers:
            self._stabilizers[irrep_id] = self._cosets.stabilizers(irrep_id)
        return [self.make(("cosets", subgroup)) for subgroup in self._stabilizers[irrep_id][:count]]

    def fields(self, *sources: int) -> list[Factor]:
        """The fields of these sources, run by run."""
        return [self.make(("field", source, run)) for source, run, _ in self._runs(sources)]

    def irreps(self, *sources: int, of: Callable[[Field], bool] = lambda field: True) -> dict[IrrepId, Factor]:
        """The irreps in these sources, or in some of their fields, in order of id."""
        recipes = {
            part.irrep.id: ("irrep", source, run, number)
            for source, run, field in self._runs(sources)
            if of(field)
            for number, part in enumerate(field.parts)
        }
        return {irrep_id: self.make(recipes[irrep_id]) for irrep_id in sorted(recipes)}

    def _runs(self, sources: Iterable[int]) -> list[tuple[int, int, Field]]:
        return [(source, run, field) for source in sources for run, field in enumerate(self.sources[source].fields)]

    def sites(self, factor: Factor) -> Factor:
        return self.make(("sites", self.recipe(factor)))

    def spread(self, sites: Factor, factor: Factor) -> Factor:
        """For a vector at each point, one at each ordered pair of points; from those, one at each triple."""
        return self.make(("spread", self.recipe(sites), self.recipe(factor)))

    def pieces(self, left: Factor, right: Factor) -> list[Factor]:
        """The smallest fields in the product of two factors with the same sites."""
        operands = self.recipe(left), self.recipe(right)
        return [self.make(("piece", *operands, number)) for number in range(len(self.tables.split(left, right)))]
