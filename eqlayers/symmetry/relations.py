"""Whole-number relations between angles, which are given in turns: fractions of the full circle.

Any numbers nearly satisfy some relation with large enough coefficients. So a relation counts only if it holds
far more precisely than the best of all equally simple ones would by chance.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction

import numpy as np

from .lattices import shortening

SLACK = 1e-10
"""How far apart two computations of one angle of exact matrices may come out."""

_CHANCE = 1e-5
"""How likely it may be that unrelated angles come as close to a relation."""

_RESOLUTION = 1e-16
"""No float64 angle is known better than this."""

_SCALES = (1e4, 1e7, 1e10, 1e12, 1e14)
"""The weight of a relation's error against its coefficients grows in steps, so that float64 can follow."""


def as_fraction(turn: float, slack: float, orders: Collection[int] = ()) -> Fraction | None:
    """The fraction that a number clearly is, within `slack`. Its denominator may hold one of `orders` for free."""
    exact = Fraction(turn)
    for order in (1, *sorted(orders), math.lcm(*orders)):
        for fraction in _convergents(exact * order):
            error = max(float(abs(exact * order - fraction)), order * _RESOLUTION)
            chance = fraction.denominator**2 * error
            # A few steps of a fine division of the circle are far likelier than other fractions.
            is_step = order == 1 and 0 < fraction.numerator <= 16 and error < 10 * _RESOLUTION
            if error <= order * slack and chance <= (1000 * _CHANCE / fraction.numerator if is_step else _CHANCE):
                return fraction / order
    return None


def _convergents(number: Fraction) -> Iterator[Fraction]:
    """The ever better approximations that its continued fraction gives, as far as float64 can confirm them."""
    top, bottom = number.numerator, number.denominator
    numerators, denominators = (0, 1), (1, 0)
    while bottom and denominators[1] ** 2 * _RESOLUTION < 1:
        whole, top, bottom = top // bottom, bottom, top % bottom
        numerators = numerators[1], whole * numerators[1] + numerators[0]
        denominators = denominators[1], whole * denominators[1] + denominators[0]
        yield Fraction(numerators[1], denominators[1])


def as_combination(
    turn: float, basis: Sequence[float], slack: float, orders: Collection[int]
) -> tuple[dict[int, Fraction], Fraction] | None:
    """Fractions with `turn == sum(weight * basis[k] for k, weight in weights.items()) + offset`, if clearly so."""
    if (offset := as_fraction(turn, slack, orders)) is not None:
        return {}, offset
    for k, other in enumerate(basis):
        for sign in (1, -1):
            if (offset := as_fraction(turn - sign * other, slack, orders)) is not None:
                return {k: Fraction(sign)}, offset
    for order in {1, math.lcm(*orders)} if basis else ():
        if relation := _relation([order * Fraction(t) for t in (*basis, turn)], order * slack, order * _RESOLUTION):
            *others, own, whole = relation
            return {k: Fraction(-other, own) for k, other in enumerate(others)}, Fraction(-whole, own * order)
    return None


def _relation(turns: Sequence[Fraction], slack: float, resolution: float) -> list[int] | None:
    """Whole numbers `k` with `k @ [*turns, 1] == 0` in which the last turn takes part, if there clearly are some."""
    numbers = np.array([*turns, Fraction(1)], dtype=object)
    relations = np.eye(len(numbers), dtype=object)
    errors = numbers
    for scale in _SCALES:
        basis = np.column_stack([relations[:, :-1], scale * errors]).astype(float)
        change = shortening(basis).astype(object)
        relations, errors = change @ relations, change @ errors
        for relation, error in zip(relations, errors):
            height = int(np.abs(relation[:-1]).sum())
            chance = _count_up_to(height, len(turns)) * max(float(abs(error)), height * resolution)
            if relation[-2] and abs(error) <= height * slack and chance <= _CHANCE:
                return relation.tolist()
    return None


def _count_up_to(height: int, size: int) -> int:
    """How many integer vectors of this size have absolute values that sum to at most `height`."""
    return sum(2**nonzero * math.comb(size, nonzero) * math.comb(height, nonzero) for nonzero in range(size + 1))
