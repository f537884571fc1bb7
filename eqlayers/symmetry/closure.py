"""Decide which group some matrices generate, although they may be rounded."""

import warnings
from fractions import Fraction

import numpy as np

from .continuous import InfiniteGroup
from .finite import FiniteGroup, TooLargeToPolishError
from .matrices import EXACT, ROUNDING, Array, distance, orthogonality_defect, polar
from .matrix_group import MatrixGroup, NoHomomorphismError
from .permutations import MAX_POINTS, orbit_of_basis
from .rounded_turns import has_clear_order, is_accident, is_determined, with_clear_relations
from .rounding import rounding_of

_HARMLESS_ROUNDING = 5e-10
"""Ten decimals. The decomposition does not see errors below this, so it keeps related blocks related."""

_BLUR_PER_ROUNDING = 8
"""An error in a generator grows with the frequency of a field, and where a small turn gives the axis of a large one."""


def closure(generators: Array, name: str, rounding: float = 0.0) -> MatrixGroup:
    """The compact group that these matrices generate, or clearly would without their rounding.

    Args:
        rounding: That of the user's own matrices, where these were computed from them.
    """
    rounding = max(rounding, rounding_of(generators))
    if orthogonality_defect(generators) < EXACT:
        group = _of_exact(generators, name)
        if not rounding or isinstance(group, FiniteGroup):
            return group
    if (exact := _finite_fit(generators, name, rounding)) is not None:
        return _blurred(_of_exact(exact, name), rounding)
    if rounding <= _HARMLESS_ROUNDING:
        return InfiniteGroup(polar(generators), name, noise=rounding)
    group = _of_exact(_infinite_fit(generators, name, rounding), name)
    if not group.is_finite:
        warnings.warn(
            f"The generators of {name} are rounded to about {rounding:.0e}, and no finite group clearly fits them, so "
            "they generate an infinite one, with turns by every angle; angles that are clearly multiples of one "
            "another stay so. For a finite group of fine turns, such as whole degrees only, give them in full "
            "float64 precision.",
            stacklevel=3,
        )
    return _blurred(group, rounding)


def _blurred(group: MatrixGroup, rounding: float) -> MatrixGroup:
    group.blur = min(ROUNDING, _BLUR_PER_ROUNDING * rounding)
    return group


def format_1_generators(generators: Array) -> Array:
    """The exact matrices that checkpoints of format 1 took rounded ones for, whether or not those were meant."""
    if not (rounding := rounding_of(generators)):
        return generators
    exact = _finite_fit(generators, "the saved group", rounding)
    return polar(generators) if exact is None else exact


def _of_exact(generators: Array, name: str) -> MatrixGroup:
    if orbit := orbit_of_basis(generators, tolerance=1e-9):
        return FiniteGroup(generators, name, *orbit)
    return InfiniteGroup(generators, name, noise=orthogonality_defect(generators))


def _finite_fit(generators: Array, name: str, rounding: float) -> Array | None:
    """Exact generators of the finite group that is within the matrices' rounding, if there is clearly one."""
    orthogonalized = polar(generators)
    for tolerance in (min(100 * rounding, 1e-2), min(1000 * rounding, 3e-2)):
        if orbit := orbit_of_basis(orthogonalized, tolerance):
            try:
                exact = FiniteGroup(orthogonalized, name, *orbit).polished(generators)
            except NoHomomorphismError:
                continue  # The orbit closed by accident.
            except TooLargeToPolishError:
                if all(has_clear_order(g, rounding) for g in orthogonalized):
                    raise
                continue  # So did this one.
            if distance(exact, generators) <= rounding and not any(_is_accident(g, rounding) for g in exact):
                return exact
    return None


def _is_accident(g: Array, rounding: float) -> bool:
    """Whether the order of an exact matrix is one that any rounded matrix might have been given."""
    turns = np.abs(np.angle(np.linalg.eigvals(g))) / (2 * np.pi)
    fractions = {Fraction(turn).limit_denominator(2 * MAX_POINTS) for turn in turns}
    finest = max(fractions, key=lambda fraction: (fraction.denominator, -fraction.numerator))
    return is_accident(finest, rounding)


def _infinite_fit(generators: Array, name: str, rounding: float) -> Array:
    """Exact generators within the rounding, of a group that the rounding has not enlarged."""
    orthogonalized = polar(generators)
    if is_determined(list(orthogonalized), rounding):
        return orthogonalized
    tied = np.stack([with_clear_relations(g, rounding) for g in orthogonalized])
    if distance(tied, generators) <= 2 * rounding and is_determined(list(tied), rounding):
        return tied
    raise ValueError(
        f"The generators of {name} have too few digits: they are rounded to about {rounding:.0e}, which leaves open "
        "which group they generate, because their angles may or may not be multiples of one another or fractions "
        "of the circle. Give them in full float64 precision (16 decimals), or give their matrices to "
        "`G.representation([...])` of a named group."
    )
