"""Which products of a network's input are worth a place among its hidden fields.

A linear layer gives only irreps that it is given. Any other irrep of the output has to come from a
product of hidden fields, whose operands may be products in turn. A *route* lists the fields that it
takes to make one field, which comes last. A *target* is an irrep that has no route yet.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement

from ..symmetry.irreps import IrrepId
from ..symmetry.products import Factor, character, irrep_ids
from .catalogue import INPUT, OUTPUT, Catalogue

_MAX_ROUNDS = 4
"""A search among irreps multiplies so many times over. Some targets have no route, so it must end."""

_MAX_ROUNDS_ON_TUPLES = 2
"""Enough for a product of three vectors, such as a volume."""

_MAX_OPERANDS = 16
"""A round multiplies only the first so many fields, since each pair costs a Clebsch-Gordan table."""

_MAX_SMALL_FIELDS = 4
"""So many small fields are kept from a square, though on no route. Each takes some of the width."""

_MAX_SMALL_SIZE = 9
"""A field is small up to this size per site, which is that of a 3 x 3 matrix."""

_MAX_TUPLES = 60
"""As many as the regular field of a small group has coordinates."""


def fields_from_products(catalogue: Catalogue, width: int) -> list[Factor]:
    """Small fields in the square of the input, and those on the way to the outputs that it lacks.

    Fields with sites are multiplied site by site. Only what that cannot reach is sought among the
    irreps.

    Examples:
        Two vectors give a pseudovector (their cross product) and a traceless symmetric matrix:

        >>> import eqlayers as eq
        >>> vector = eq.groups.orthogonal(3).standard_representation
        >>> [factor.field.size for factor in fields_from_products(Catalogue([vector, vector]), 64)]
        [3, 5]
    """
    in_irreps = catalogue.irreps(INPUT)
    out_irreps = irrep_ids(catalogue.sources[OUTPUT].fields)
    targets = out_irreps - irreps_of([catalogue.scalar]) - in_irreps.keys()

    found: list[Factor] = []
    for sites, operands in _fields_by_sites(catalogue, set(in_irreps)).items():
        targets -= irreps_of([sites, *operands])
        small_size = min(width, _MAX_SMALL_SIZE * sites.field.size)
        found += _search(catalogue, operands, targets, rounds=1, small_size=small_size)
        targets -= irreps_of(found)
        if targets:
            found += _search_on_tuples(catalogue, sites, operands, targets)
            targets -= irreps_of(found)

    # A small product is of use only if both of its operands are hidden fields too. Those are the
    # irreps of the fields with a single site.
    hidden_irreps = catalogue.irreps(INPUT, of=lambda field: len(field.sites) == 1)
    found += _search(catalogue, list(hidden_irreps.values()), set(), rounds=1, small_size=_MAX_SMALL_SIZE)
    found += _search(catalogue, list(in_irreps.values()), targets, rounds=_MAX_ROUNDS)
    return sorted(dict.fromkeys(found), key=_size_and_irreps)


def irreps_of(factors: Iterable[Factor]) -> set[IrrepId]:
    """The irreps that occur in any of these fields."""
    return irrep_ids(factor.field for factor in factors)


def _fields_by_sites(catalogue: Catalogue, in_irreps: set[IrrepId]) -> dict[Factor, list[Factor]]:
    """The input's and output's fields with several sites of several coordinates, by their sites.

    Those that a linear layer cannot fill from the input are left out.
    """
    by_sites: dict[Factor, list[Factor]] = {}
    for factor in dict.fromkeys(catalogue.fields(INPUT, OUTPUT)):
        has_sites = 1 < factor.sites.size < factor.field.size
        if has_sites and irreps_of([factor]) & in_irreps:
            by_sites.setdefault(catalogue.sites(factor), []).append(factor)
    return by_sites


def _search_on_tuples(
    catalogue: Catalogue, sites: Factor, operands: Sequence[Factor], targets: set[IrrepId]
) -> list[Factor]:
    """The fields on tuples of sites that lead to a target, if any do.

    A product of products at single sites nearly cancels: all that one point has is itself and sums
    over the others. The volume between three points, which tells a cloud from its mirror image,
    takes three of them at one site.
    """
    on_tuples = [_spread_over_tuples(catalogue, sites, operand) for operand in operands]
    first = on_tuples[0]
    held_targets = targets & irrep_ids([first.field, first.sites])
    on_routes = _search(catalogue, on_tuples, targets - held_targets, rounds=_MAX_ROUNDS_ON_TUPLES)
    if not (on_routes or held_targets):
        return []
    return [*on_routes, first, catalogue.sites(first)]


def _spread_over_tuples(catalogue: Catalogue, sites: Factor, factor: Factor) -> Factor:
    """The field on ordered pairs or triples of distinct sites, as far as those are few."""
    for sites_in_tuple in (1, 2):
        other_sites = sites.field.size - sites_in_tuple
        longer_tuples = factor.sites.size * other_sites
        if 0 < longer_tuples <= _MAX_TUPLES:
            factor = catalogue.spread(sites, factor)
    return factor


def _search(
    catalogue: Catalogue,
    operands: Sequence[Factor],
    targets: set[IrrepId],
    *,
    rounds: int,
    small_size: int = 0,
) -> list[Factor]:
    """The small fields in the square of the operands, and each field on a shortest route to a target.

    Args:
        operands: The fields to start from, all with the same sites.
        rounds: How often to multiply the fields known so far in pairs.
        small_size: The largest size, over all sites, of a field that is kept for being small.
    """
    if not operands:
        return []
    sites = operands[0].sites
    sites_character = character(sites)
    # By character, because a field in another basis is nothing new.
    routes = {character(operand.field): [operand] for operand in operands}
    remaining = set(targets)
    small: list[Factor] = []
    on_routes: list[Factor] = []

    for round_number in range(rounds):
        is_square = round_number == 0
        seeks_small = is_square and small_size > sites.size
        known_routes = list(routes.values())[:_MAX_OPERANDS]
        for left_route, right_route in combinations_with_replacement(known_routes, 2):
            if not (remaining or seeks_small):
                break
            for piece in catalogue.pieces(left_route[-1], right_route[-1]):
                piece_character = character(piece.field)
                # Gates give the sites themselves.
                if piece_character in routes or piece_character == sites_character:
                    continue
                route = [*left_route, *right_route, piece]
                routes[piece_character] = route
                if is_square and piece.field.size <= small_size:
                    small.append(piece)
                # Finding a piece's irreps is slow, so it is done only while a target remains.
                if remaining and remaining & irreps_of([piece]):
                    remaining -= irreps_of([piece])
                    on_routes += route

    smallest = sorted(small, key=_size_and_irreps)[:_MAX_SMALL_FIELDS]
    return smallest + on_routes


def _size_and_irreps(factor: Factor) -> tuple[int, list[IrrepId]]:
    """A key that sorts small fields first, and breaks ties the same way in any basis."""
    return factor.field.size, sorted(irreps_of([factor]))
