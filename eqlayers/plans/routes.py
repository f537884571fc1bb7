"""Which products of a network's input are worth a place among its hidden fields."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

from ..symmetry.irreps import IrrepId
from ..symmetry.products import Factor, character, irrep_ids
from .catalogue import INPUT, OUTPUT, Catalogue

_MAX_ROUNDS, _MAX_SEARCHED = 4, 16
"""A search multiplies at most so many times over, among so many fields."""

_MAX_SMALL_FIELDS, _MAX_SMALL_SIZE = 4, 9
"""So many fields from the square of the input are kept, of up to this size per site."""

_MAX_TUPLES = 60
"""As many as the regular field of a small group has coordinates."""


def fields_from_products(catalogue: Catalogue, width: int) -> list[Factor]:
    """Small fields in the square of the input, and those on the way to the outputs that it does not hold.

    Fields with sites are multiplied site by site. Only what that cannot reach is sought among the irreps.
    """
    in_irreps = catalogue.irreps(INPUT)
    targets = irrep_ids(catalogue.sources[OUTPUT].fields) - irrep_ids([catalogue.scalar.field]) - in_irreps.keys()
    by_sites: dict[Factor, list[Factor]] = {}
    for factor in dict.fromkeys(catalogue.fields(INPUT, OUTPUT)):
        has_sites = 1 < factor.sites.size < factor.field.size
        if has_sites and irrep_ids([factor.field]) & in_irreps.keys():
            by_sites.setdefault(catalogue.sites(factor), []).append(factor)
    found: list[Factor] = []
    for sites, seeds in by_sites.items():
        targets -= irrep_ids(factor.field for factor in (sites, *seeds))
        found += _search(catalogue, seeds, targets, min(width, _MAX_SMALL_SIZE * sites.field.size), rounds=1)
        targets -= irrep_ids(factor.field for factor in found)
        if targets:
            tuples = [_on_tuples(catalogue, sites, seed) for seed in seeds]
            reached = targets & irrep_ids([tuples[0].field, tuples[0].sites])
            route = _search(catalogue, tuples, targets - reached, 0, rounds=2)
            found += [*route, *tuples[:1], catalogue.sites(tuples[0])] if route or reached else []
            targets -= irrep_ids(factor.field for factor in found)
    # A small product is of use only if both of its operands are hidden fields too.
    whole = catalogue.irreps(INPUT, of=lambda field: len(field.sites) == 1)
    found += _search(catalogue, list(whole.values()), set(), _MAX_SMALL_SIZE, rounds=1)
    found += _search(catalogue, list(in_irreps.values()), targets, 0, rounds=_MAX_ROUNDS)
    return sorted(dict.fromkeys(found), key=_order)


def _on_tuples(catalogue: Catalogue, sites: Factor, factor: Factor) -> Factor:
    """The field on ordered pairs or triples of its sites, as far as those are few.

    A product of products at single sites nearly cancels: all that one point has is itself and sums over the others.
    The volume between three points, which tells a cloud from its mirror image, takes three of them at one site.
    """
    for used in (1, 2):
        if 0 < factor.sites.size * (sites.field.size - used) <= _MAX_TUPLES:
            factor = catalogue.spread(sites, factor)
    return factor


def _search(
    catalogue: Catalogue, seeds: Sequence[Factor], targets: set[IrrepId], max_small: int, rounds: int
) -> list[Factor]:
    """The small fields in the square of the seeds, and every field on a shortest route to a target."""
    if not seeds:
        return []
    # Each kind of field, with the fields that it takes to make it. Gates give the sites themselves.
    routes = {character(seed.field): [seed] for seed in seeds}
    sites = character(seeds[0].sites)
    small, needed, remaining = [], [], set(targets)
    for round_ in range(rounds):
        for first, second in combinations_with_replacement(list(routes.values())[:_MAX_SEARCHED], 2):
            if not remaining and (round_ or max_small <= seeds[0].sites.size):
                break
            for piece in catalogue.pieces(first[-1], second[-1]):
                if (kind := character(piece.field)) in routes or kind == sites:
                    continue
                routes[kind] = [*first, *second, piece]
                if not round_ and piece.field.size <= max_small:
                    small.append(piece)
                if remaining and remaining & irrep_ids([piece.field]):
                    remaining -= irrep_ids([piece.field])
                    needed += routes[kind]
    return sorted(small, key=_order)[:_MAX_SMALL_FIELDS] + needed


def _order(factor: Factor) -> tuple[int, list[IrrepId]]:
    return factor.field.size, sorted(irrep_ids([factor.field]))
