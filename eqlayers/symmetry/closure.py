"""Decide which group some matrices generate, although they may be rounded."""

import warnings
from fractions import Fraction

import numpy as np

from .continuous import InfiniteGroup
from .finite import FiniteGroup
from .matrices import EXACT, Array, distance, orthogonality_defect, polar
from .matrix_group import MatrixGroup, NoHomomorphismError
from .permutations import MAX_POINTS, orbit_of_basis


def closure(generators: Array, name: str) -> MatrixGroup:
    """The finite group that is within the matrices' rounding, if there is clearly one, or else an infinite one."""
    is_orthogonal = orthogonality_defect(generators) < EXACT
    if is_orthogonal and (orbit := orbit_of_basis(generators, tolerance=1e-9)):
        return FiniteGroup(generators, name, *orbit)
    if not (rounding := _rounding(generators, is_orthogonal)):
        return InfiniteGroup(generators, name)
    orthogonalized = polar(generators)
    for tolerance in (min(100 * rounding, 1e-2), min(1000 * rounding, 3e-2)):
        if orbit := orbit_of_basis(orthogonalized, tolerance):
            try:
                exact = FiniteGroup(orthogonalized, name, *orbit).polished(generators)
            except NoHomomorphismError:
                continue  # The orbit closed by accident.
            if distance(exact, generators) <= rounding and not any(_is_accident(g, rounding) for g in exact):
                return closure(exact, name)
    warnings.warn(
        f"The generators of {name} are rounded to about {rounding:.0e}, and no finite group clearly fits them, so they "
        "are taken to generate an infinite one. If you meant a finite group, or if blocks of them are related, give "
        "them in full float64 precision.",
        stacklevel=3,
    )
    return InfiniteGroup(orthogonalized, name)


def _rounding(matrices: Array, is_orthogonal: bool) -> float:
    """How far the entries may be from the ones that were meant."""
    # The cosine of a float32 right angle is 4e-8, which leaves the matrix orthogonal to 2e-15.
    float32 = 1e-6 if np.array_equal(matrices.astype(np.float32), matrices) else 0.0
    if is_orthogonal:
        return float32
    typed = (1.5 * 10.0**-digits for digits in range(3, 7) if distance(matrices.round(digits), matrices) < 6e-8)
    return max(float32, next(typed, 0.0), 3 * orthogonality_defect(matrices))


def _is_accident(g: Array, rounding: float) -> bool:
    """Whether any angle would have had a fraction of the circle as simple as this rotation's within its rounding.

    Fractions with denominators up to q lie about 20 / q² apart, and those of the form 1 / q lie 2π / q² apart.
    """
    turns = np.abs(np.angle(np.linalg.eigvals(g))) / (2 * np.pi)
    fractions = {Fraction(turn).limit_denominator(2 * MAX_POINTS) for turn in turns}
    q = max(fraction.denominator for fraction in fractions)
    return q * q * rounding > (1.5 if Fraction(1, q) in fractions else 0.1)
