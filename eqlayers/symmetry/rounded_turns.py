"""What rounded generators say about an infinite group.

Made orthogonal, they generate a group that may be far larger than the one meant: rounding breaks every relation
between their angles. So that group is accepted only if no rounding error can have enlarged it.
"""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache
from itertools import count, islice

import numpy as np

from .cycles import MAX_RANK, Planes, UndecidedError, Word, words_of
from .lie_algebra import LieAlgebra
from .matrices import EXACT, Array
from .relations import SLACK

_ALWAYS_PLAUSIBLE_ORDER = 12
"""A turn that may have an order up to this is never taken for a generic one."""

_RELATIONS_OF_A_TORUS, _RELATIONS_WITHOUT_CENTER = 5000, 200
"""How many of the simplest relations must be ruled out. Circles may be tied by any frequency (5,000 relations
between two angles reach frequency 70), and the angles of a group such as SO(3) only by small ones."""

_CLEAR_DIRECTION = 0.2
"""A unit velocity that is this far from a subspace is not one of its own, moved by rounding."""

_FAINT_DIRECTION = 1e-9
"""One that is only this far away already breaks the decomposition, and float32 moves velocities further."""


def is_accident(fraction: Fraction, rounding: float) -> bool:
    """Whether any angle would have had a fraction of the circle as simple as this within its rounding.

    Fractions with denominators up to q lie about 20 / q² apart, and those of the form 1 / q lie 2π / q² apart.
    """
    return fraction.denominator**2 * rounding > (1.5 if fraction.numerator == 1 else 0.1)


def simple_fraction(turn: float, rounding: float) -> Fraction | None:
    """The fraction of the circle that a rounded angle is, if it may be a very simple one or clearly is another."""
    for limit in (_ALWAYS_PLAUSIBLE_ORDER, *(max(1, math.isqrt(int(bound / rounding))) for bound in (0.1, 1.5))):
        fraction = Fraction(turn).limit_denominator(limit)
        is_simple = fraction.denominator <= _ALWAYS_PLAUSIBLE_ORDER or not is_accident(fraction, rounding)
        if is_simple and 2 * np.pi * abs(turn - fraction) <= rounding:
            return fraction
    return None


def has_clear_order(matrix: Array, rounding: float) -> bool:
    return all(simple_fraction(turn, rounding) is not None for turn in Planes(matrix, SLACK).turns)


def with_clear_relations(matrix: Array, rounding: float) -> Array:
    """An orthogonal matrix with its angles moved, within their rounding, onto the relations that they clearly have."""
    planes = Planes(matrix, SLACK)
    fractions = [simple_fraction(turn, rounding) for turn in planes.turns]
    if None not in fractions:
        turns = np.array(fractions, dtype=float)
    else:
        # Beside a generic angle, a fraction of the circle may as well be a multiple of it. Only ±1 is certain.
        is_real = np.array([fraction is not None and fraction.denominator <= 2 for fraction in fractions])
        turns = np.round(2 * planes.turns) / 2
        turns[~is_real] = _tied(planes.turns[~is_real], rounding)
    result = planes.rotation(turns)
    return np.where(np.abs(result - result.round()) < EXACT / 10, result.round(), result)


def _tied(turns: Array, rounding: float) -> Array:
    """The nearest turns that satisfy the clear relations between these exactly."""
    free: list[int] = []
    ties = np.zeros((len(turns), len(turns)))
    for position in range(len(turns)):
        chosen = [*free, position]
        if 1 < len(chosen) <= MAX_RANK and (relation := _clear_relation(turns[chosen], rounding)) is not None:
            ties[position, chosen] = relation
        else:
            free.append(position)
    sums = ties @ turns
    return turns - np.linalg.lstsq(ties, sums - sums.round(), rcond=None)[0]


def _clear_relation(turns: Array, rounding: float) -> Array | None:
    """The simplest relation that the last turn may have with the others, unless it may well be chance."""
    relations = _simplest_relations(len(turns), _RELATIONS_OF_A_TORUS)
    relations = relations[(relations[:, -1] != 0) & (np.gcd.reduce(relations, axis=1) == 1)]
    holding = np.flatnonzero(_may_hold(relations, turns, rounding))
    if not len(holding):
        return None
    heights = np.abs(relations[holding]).sum(1)
    if len(holding) > 1 and heights[1] <= 2 * heights[0]:
        return None  # Fractions of the circle satisfy several relations, which stand for different frequencies.
    relation = relations[holding[0]]
    # Sums of small angles do not go round the circle, so they crowd together and meet zero more often.
    reach = 2 * np.pi * min(1.0, np.abs(relation) @ turns)
    chance = (holding[0] + 1) * heights[0] * rounding / reach
    # Frequencies 1, 2 and 3 are so common that they need less evidence.
    return relation if chance < (0.25 if heights[0] <= 4 else 0.01) else None


def _may_hold(relations: Array, turns: Array, rounding: float) -> Array:
    """`rounding` is a generous bound for an entry, and half of it for an angle."""
    sums = relations @ turns
    return 2 * np.pi * np.abs(sums - sums.round()) <= np.abs(relations).sum(1) * rounding / 2


@cache
def _simplest_relations(size: int, how_many: int) -> Array:
    """`(how_many, size)`: integer vectors with two or more nonzero entries, the first positive, simplest first."""
    vectors = (vector for height in count(2) for vector in _vectors(size, height))
    wanted = (vector for vector in vectors if vector > (0,) * size and vector.count(0) <= size - 2)
    return np.array(list(islice(wanted, how_many)))


def _vectors(size: int, height: int) -> Iterator[tuple[int, ...]]:
    """The integer vectors whose absolute values sum to `height`."""
    if size == 1:
        yield from sorted({(height,), (-height,)})
        return
    for first in range(-height, height + 1):
        for rest in _vectors(size - 1, height - abs(first)):
            yield first, *rest


def is_determined(generators: Sequence[Array], rounding: float) -> bool:
    """Whether all matrices within `rounding` of these orthogonal ones generate a group of their dimension.

    Only the words whose angles have no plausible relation are trusted, and only directions that stand well
    clear of the errors. Those alone must span the whole Lie algebra.
    """
    words = words_of(generators, SLACK)
    try:
        algebra = LieAlgebra.of_words(words, generators, _FAINT_DIRECTION)
        plausible = _RELATIONS_OF_A_TORUS if algebra.has_center else _RELATIONS_WITHOUT_CENTER
        trusted = [word for word in words if _is_generic(word, word.length * rounding, plausible)]
        if any(word.cycle is not None and len(word.cycle.free) == algebra.dimension for word in trusted):
            return True
        sharp = [word for word in trusted if _has_sharp_planes(word, word.length * rounding)]
        return LieAlgebra.of_words(sharp, generators, _CLEAR_DIRECTION).dimension == algebra.dimension
    except UndecidedError:
        return False


def _is_generic(word: Word, rounding: float, plausible: int) -> bool:
    if word.cycle is None or any(simple_fraction(turn, rounding) is not None for turn in word.cycle.free):
        return False
    turns = np.array(word.cycle.free)
    degrees = 360 * turns
    if word.cycle.order > 2 and (np.radians(np.abs(degrees - degrees.round())) <= rounding / 2).any():
        return False  # An exact quarter turn beside 3° is its frequency 30, and no factor of its own.
    return len(turns) < 2 or not _may_hold(_simplest_relations(len(turns), plausible), turns, rounding).any()


def _has_sharp_planes(word: Word, rounding: float) -> bool:
    """Rounding tilts a plane by its size over the gap to the next eigenvalue."""
    assert word.cycle is not None
    planes = word.cycle.planes
    turned = planes.turns[planes.is_turned]
    gap = 2 * np.pi * np.diff(np.sort([*planes.turns, *-turned, *(1 - turned)])).min(initial=1.0)
    return bool(rounding / gap < _CLEAR_DIRECTION / 10)
