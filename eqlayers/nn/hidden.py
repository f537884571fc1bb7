"""Chooses the hidden fields of a network, and the nonlinearity that suits them."""

import math
from itertools import combinations_with_replacement
from numbers import Integral

import torch

from ..basis.constants import Device
from ..symmetry import Representation, RepresentationLike, as_representation
from ..symmetry.field import MAX_FIELD_SIZE, Field
from ..symmetry.irreps import IrrepId
from ..symmetry.matrices import read_count
from ..symmetry.products import Factor, Tables, irrep_factors, irrep_ids
from ..symmetry.representation import check_same_group
from .activation import Activation, EquivActivation
from .gated import GatedProducts

SMALL_GROUP = 60
"""Groups up to this order always get regular fields, on which pointwise networks are universal."""

_MAX_EXTRA_IRREPS, _MAX_EXTRA_SIZE, _MAX_SEARCHED = 4, 9, 16


class HiddenLayers:
    """Builds the nonlinearities of a network from `in_rep` to `out_rep` with `depth` hidden layers."""

    def __init__(
        self,
        in_rep: Representation,
        out_rep: Representation,
        depth: int,
        activation: Activation,
        device: Device,
        dtype: torch.dtype | None,
    ) -> None:
        self._in_rep, self._out_rep, self._symmetry = in_rep, out_rep, in_rep.symmetry
        self._scalar = self._symmetry.trivial_representation.fields[0]
        self._activation, self._device, self._dtype = activation, device, dtype
        self._strength = 1 / max(depth, 2)
        self._tables = Tables()

    def after(self, previous: Representation, hidden: int | RepresentationLike) -> EquivActivation | GatedProducts:
        """The nonlinearity for a width or a representation; a linear layer takes `previous` to its `in_rep`."""
        if isinstance(hidden, Integral | float):
            fields = self._fields(read_count(hidden, "A hidden width"))
        else:
            rep = as_representation(hidden)
            check_same_group(self._in_rep, rep)
            if rep.is_permutation:
                return EquivActivation(rep, self._activation, device=self._device, dtype=self._dtype)
            fields = [(Factor.of_field(run.field), run.copies) for run in rep.runs]
        if all(factor.field.is_permutation for factor, _ in fields):
            return self.after(previous, Representation.of_fields(self._symmetry, [(f.field, c) for f, c in fields]))
        available = irrep_ids(previous.fields)
        reached = [(f, c) for f, c in fields if f.field.is_permutation or irrep_ids([f.field]) & available]
        wanted = irrep_ids([*self._out_rep.fields, *(factor.field for factor, _ in fields)])
        return GatedProducts(
            reached or fields,
            wanted,
            self._tables,
            self._activation,
            self._strength,
            self._device,
            self._dtype,
        )

    def _fields(self, width: int) -> list[tuple[Factor, int]]:
        """Regular fields if they are small, else permutation fields that hold all irreps, else the irreps."""
        ends = list(dict.fromkeys([*self._in_rep.fields, *self._out_rep.fields]))
        if not self._symmetry.has_order_at_most(max(SMALL_GROUP, min(width // 16, MAX_FIELD_SIZE))):
            if permuted := self._covering_permutations(ends, width):
                return _share(width, [(Factor.of_field(field), 3 if field.size > 1 else 1) for field in permuted])
            if not self._symmetry.has_order_at_most(128):
                return _share(width, self._weighted_factors(ends))
        return _share(width, [(Factor.of_field(self._symmetry.regular_representation.fields[0]), 1)])

    def _covering_permutations(self, ends: list[Field], width: int) -> list[Field]:
        chosen = [field for field in ends if field.is_permutation]
        if not all(field.is_permutation for field in ends):
            for field in self._symmetry.natural_fields():
                missing = irrep_ids(ends) - irrep_ids(chosen)
                if 4 * field.size <= width and irrep_ids([field]) & missing:
                    chosen.append(field)
        chosen = list(dict.fromkeys([self._scalar, *chosen]))
        return chosen if irrep_ids(ends) <= irrep_ids(chosen) else []

    def _weighted_factors(self, ends: list[Field]) -> list[tuple[Factor, float]]:
        """Scalars, the fields with sites and the other irreps of both ends, and a few of their products."""
        with_sites = [Factor.of_field(field) for field in ends if len(field.sites) > 1]
        sites = [Factor.of_field(factor.sites) for factor in with_sites]
        irreps = irrep_factors(field for field in [self._scalar, *ends] if len(field.sites) == 1)
        main = list(dict.fromkeys([*irreps.values(), *with_sites, *sites]))
        extra = [factor for factor in self._products_of_input().values() if factor not in main]
        return [(factor, 1.0) for factor in main] + [(factor, 0.5 / len(extra)) for factor in extra]

    def _products_of_input(self) -> dict[IrrepId, Factor]:
        """Small irreps in the square of the input, and those on the way to outputs that it does not hold."""
        known = irrep_factors(self._in_rep.fields)
        routes: dict[IrrepId, set[IrrepId]] = {irrep_id: set() for irrep_id in known}
        targets = irrep_ids(self._out_rep.fields) - irrep_ids([self._scalar]) - known.keys()
        small: list[IrrepId] = []
        for round_ in range(4):
            for a, b in combinations_with_replacement(list(known)[:_MAX_SEARCHED], 2):
                if round_ and targets <= known.keys():
                    break
                for irrep_id, factor, _ in self._tables.split(known[a].field, known[b].field):
                    if irrep_id not in known:
                        known[irrep_id], routes[irrep_id] = factor, routes[a] | routes[b] | {a, b, irrep_id}
                        small += [irrep_id] if not round_ and factor.field.size <= _MAX_EXTRA_SIZE else []
        small.sort(key=lambda irrep_id: (known[irrep_id].field.size, irrep_id))
        needed = set(small[:_MAX_EXTRA_IRREPS]).union(*(routes.get(irrep_id, ()) for irrep_id in targets))
        return {irrep_id: known[irrep_id] for irrep_id in sorted(needed)}


def _share(width: int, weighted: list[tuple[Factor, float]]) -> list[tuple[Factor, int]]:
    """Copies of each factor that divide the width by weight, rounded up to whole fields."""
    total = sum(weight for _, weight in weighted)
    return [(factor, math.ceil(width * weight / total / factor.field.size)) for factor, weight in weighted]
