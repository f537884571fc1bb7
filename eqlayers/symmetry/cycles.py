"""One orthogonal matrix: the planes that it turns, and the closure of its powers."""

import math
from collections.abc import Collection, Sequence
from fractions import Fraction
from functools import reduce
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import schur

from .matrices import Array, fixed_random
from .relations import as_combination

MAX_RANK = 12
"""Independent angles of one matrix. Among more, float64 cannot tell even small relations from chance."""

_MAX_PAIRS = 6
_RANDOM_LENGTHS = (3, 3, 4, 5, 6, 7, 9, 12)

_LARGE_ORDER = 100
"""Denominators above this are remembered, because their products with others are too large to recognize."""


class UndecidedError(ValueError):
    """The structure of a group is past a limit."""


class Planes:
    """The subspaces on each of which a matrix turns by one angle.

    Attributes:
        turns: `(spaces,)`, ascending from 0 to 1/2: the angles, as fractions of the circle.
        is_turned: `(spaces,)`, false where the matrix is 1 or -1.
        vectors: `(n, n)`, the complex eigenvectors.
        labels: `(n,)`, the space of each eigenvector.
        signs: `(n,)`, the sense in which each eigenvector turns, or 0.
    """

    def __init__(self, matrix: Array, slack: float) -> None:
        triangle, self.vectors = schur(matrix, output="complex")
        signed = np.angle(triangle.diagonal()) / (2 * np.pi)
        order = np.argsort(np.abs(signed))
        self.labels = np.empty(len(matrix), dtype=np.int64)
        self.labels[order] = np.cumsum(np.diff(np.abs(signed)[order], prepend=np.inf) > slack)
        self.turns = np.bincount(self.labels, np.abs(signed)) / np.bincount(self.labels)
        self.is_turned = (self.turns > slack / 2) & (self.turns < 0.5 - slack / 2)
        self.signs = np.sign(signed) * self.is_turned[self.labels]

    def rotation(self, turns: Array) -> Array:
        """The matrix that turns each space by another angle; `(..., spaces)` to `(..., n, n)`."""
        senses = np.where(self.signs, self.signs, 1)
        return self._with_eigenvalues(np.exp(2j * np.pi * senses * turns[..., self.labels]))

    def velocity(self, speeds: Array) -> Array:
        """The antisymmetric matrix that turns each space at a speed; `(..., spaces)` to `(..., n, n)`."""
        return self._with_eigenvalues(1j * self.signs * speeds[..., self.labels])

    def eigenvalues(self, matrices: Array) -> Array:
        """Of rotations or velocities `(..., n, n)` of these spaces: `(..., turned spaces)`, in the positive sense."""
        diagonal = (self.vectors.conj() * (matrices @ self.vectors)).sum(-2)
        members = (self.labels[:, None] == np.flatnonzero(self.is_turned)) & (self.signs[:, None] > 0)
        return diagonal @ (members / members.sum(0))

    def _with_eigenvalues(self, values: Array) -> Array:
        return ((self.vectors * values[..., None, :]) @ self.vectors.conj().T).real


class Cycle:
    """The closure of the powers of a matrix: a torus, times a finite cyclic group.

    The turn of space `j` is `weights[j] @ free + offsets[j]`, with fractions for weights and offsets.

    Attributes:
        free: The turns that satisfy no relation, one for each dimension of the torus.
        order: The common denominator of the offsets.
    """

    def __init__(self, matrix: Array, slack: float, orders: Collection[int] = ()) -> None:
        self.planes = Planes(matrix, slack)
        self.free: list[float] = []
        self.orders = set(orders)
        weights, self._offsets = [], []
        for turn in self.planes.turns.tolist():
            if (combination := as_combination(turn, self.free, slack, self.orders)) is None:
                combination = {len(self.free): Fraction(1)}, Fraction(0)
                self.free.append(turn)
            if len(self.free) > MAX_RANK:
                raise UndecidedError(f"an element turns by more than {MAX_RANK} independent angles")
            weights.append(combination[0])
            self._offsets.append(combination[1])
            if combination[1].denominator > _LARGE_ORDER:
                self.orders.add(combination[1].denominator)
        # Whole speeds, so that each free angle goes once round its circle between 0 and 1.
        self._speeds = np.zeros((len(self.free), len(weights)))
        for k, speeds in enumerate(self._speeds):
            column = [weight.get(k, Fraction(0)) for weight in weights]
            denominator = math.lcm(*(weight.denominator for weight in column))
            speeds[:] = [weight * denominator for weight in column]
        self.order = math.lcm(*(offset.denominator for offset in self._offsets))

    def velocities(self) -> Array:
        """`(free angles, n, n)`: antisymmetric matrices that span the Lie algebra of the torus."""
        return self.planes.velocity(self._speeds)

    def sample(self, random: Any) -> Array:
        """A uniformly random element. The power is taken of exact fractions, so no error grows with it."""
        power = int.from_bytes(random.bytes(self.order.bit_length() // 8 + 8), "little")
        finite = np.array([power * offset % 1 for offset in self._offsets], dtype=float)
        return self.planes.rotation(finite + random.random(len(self.free)) @ self._speeds)


class Word(NamedTuple):
    """A product of `length` generators, and its cycle unless that is past `MAX_RANK`."""

    matrix: Array
    length: int
    cycle: Cycle | None


def products(generators: Sequence[Array] | Array) -> list[tuple[Array, int]]:
    """The generators, some pairs of them and some fixed longer products, each with its length."""
    count, random = len(generators), fixed_random()
    spellings: list[Any] = [[k] for k in range(count)]
    if count > 1:
        spellings += islice(combinations(range(count), 2), _MAX_PAIRS)
        spellings += [random.randint(count, size=length) for length in _RANDOM_LENGTHS]
        spellings.append(range(count))
    return [(reduce(np.matmul, [generators[k] for k in letters]), len(letters)) for letters in spellings]


def words_of(generators: Sequence[Array] | Array, slack: float) -> list[Word]:
    """The `products`, each with its cycle. Large orders that are found in one help to recognize the next."""
    words = []
    orders: set[int] = set()
    for matrix, length in products(generators):
        try:
            cycle = Cycle(matrix, slack, orders)
            orders = cycle.orders
        except UndecidedError:
            cycle = None
        words.append(Word(matrix, length, cycle))
    return words
