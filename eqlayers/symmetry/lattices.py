"""Lattices: short bases, nearest points, and the finite subgroups of a torus."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from scipy.linalg import qr

from .matrices import Array

_SWAP_BELOW = 0.75
"""Lovász's constant: two rows swap if that shrinks the first one's squared length below this share."""


def shortening(basis: Array) -> Array:
    """The integer matrix that turns the rows of a square basis into short, nearly orthogonal ones (LLL)."""
    rows = qr(basis.T, mode="r")[0].T  # The same lengths and angles, lower triangular.
    size = len(rows)
    both = np.concatenate([rows, np.eye(size)], axis=1)  # Row operations act on the basis and the result at once.
    k = 1
    while k < size:
        for j in reversed(range(k)):
            if multiple := round(both[k, j] / both[j, j]):
                both[k] -= multiple * both[j]
        along, across = both[k, k - 1 : k + 1]
        if along**2 + across**2 >= _SWAP_BELOW * both[k - 1, k - 1] ** 2:
            k += 1
            continue
        both[[k - 1, k]] = both[[k, k - 1]]
        keeps_triangle = np.array([[along, -across], [across, along]]) / math.hypot(along, across)
        both[:, k - 1 : k + 1] = both[:, k - 1 : k + 1] @ keeps_triangle
        k = max(k - 1, 1)
    return both[:, size:].round().astype(np.int64)


class Lattice:
    """The integer vectors, and what some rational vectors add to them: modulo 1, a finite abelian group."""

    def __init__(self, size: int) -> None:
        self._rows = np.eye(size, dtype=object) * Fraction(1)  # Upper triangular.
        self._short: Array | None = None

    def add(self, vector: Sequence[Fraction]) -> None:
        rest = np.array(vector, dtype=object) % 1
        for i in range(len(rest)):
            row = self._rows[i].copy()
            while rest[i]:  # Euclid's algorithm on column i.
                row, rest = rest, row - (row[i] // rest[i]) * rest
                rest[i + 1 :] %= 1
            self._rows[i] = row
        self._short = None

    def order(self) -> int:
        """The number of points modulo 1."""
        return math.prod(pivot.denominator for pivot in self._rows.diagonal())

    def points(self) -> Array:
        """`(order, size)`: every point modulo 1, zero first."""
        points = np.zeros((1, len(self._rows)))
        for i, row in enumerate(self._rows):
            multiples = np.array([k * row % 1 for k in range(row[i].denominator)], dtype=float)
            points = (points[:, None] + multiples).reshape(-1, len(row))
        return points

    def nearest(self, vectors: Array) -> Array:
        """For vectors `(..., size)` that lie close to the lattice, the points that they lie close to."""
        if self._short is None:
            change = shortening(self._rows.astype(float)) if len(self._rows) else self._rows
            self._short = (change.astype(object) @ self._rows).astype(float)
        return np.round(vectors @ np.linalg.inv(self._short)) @ self._short
