"""The Lie algebra of a compact matrix group: the velocities of its curves through the identity."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import expm, qr

from .cycles import MAX_RANK, UndecidedError, Word
from .limits import MAX_TABLE_ENTRIES
from .matrices import Array, fixed_random, gaussian

MAX_DIMENSION = 300
"""That of SO(25), the largest group whose elements stay within `MAX_RANK`."""

NEW_DIRECTION = 1e-6
"""A unit matrix that is further than this from a subspace does not lie in it."""

_NEWTON_STEPS = 200
_LONGEST_STEP = 0.5  # Radians. Much further, the quadratic model of a function on the group says nothing.


def invariant_span(seeds: Array, movers: Sequence[Array], limit: int, threshold: float = NEW_DIRECTION) -> Array | None:
    """An orthonormal basis `(dimension, n, n)` of what the seeds span under `X -> g @ X @ g.T`; None past `limit`."""
    size = seeds.shape[-1]
    basis = np.zeros((0, size * size))
    pending = (seeds / np.linalg.norm(seeds, axis=(1, 2), keepdims=True)).reshape(-1, size * size)
    while True:
        for _ in range(2):  # The second pass removes the rounding error of the first.
            pending = pending - pending @ basis.T @ basis
        pending = pending[np.linalg.norm(pending, axis=1) > threshold]
        if not len(pending):
            return basis.reshape(-1, size, size)
        directions, triangle, _ = qr(pending.T, mode="economic", pivoting=True)
        lengths = np.abs(triangle.diagonal())
        # Short directions wait, since scaling them up would scale their errors up too.
        new = directions.T[lengths >= max(threshold, 0.1 * lengths[0])]
        basis = np.concatenate([basis, new])
        if len(basis) > limit:
            return None
        moved = [(g @ new.reshape(-1, size, size) @ g.T).reshape(new.shape) for g in movers]
        pending = np.concatenate([pending, *moved])


class LieAlgebra:
    """A Lie algebra of antisymmetric matrices, given by an orthonormal basis `(dimension, n, n)`."""

    def __init__(self, basis: Array) -> None:
        self.basis = basis
        self.dimension = len(basis)

    @classmethod
    def of_words(
        cls, words: Sequence[Word], generators: Sequence[Array], threshold: float = NEW_DIRECTION
    ) -> LieAlgebra:
        """That of the smallest normal subgroup which holds the tori of these words."""
        cycles = [word.cycle for word in words if word.cycle is not None]
        if len(cycles) < len(words):
            raise UndecidedError(f"an element turns by more than {MAX_RANK} independent angles")
        size, random = len(generators[0]), fixed_random()
        seeds = np.concatenate([np.zeros((0, size, size)), *(cycle.velocities() for cycle in cycles)])
        # A generator next to the identity hardly moves anything; its powers do.
        movers = [*generators, *(cycle.sample(random) for cycle in cycles)]
        limit = min(MAX_DIMENSION, MAX_TABLE_ENTRIES // (size * size * len(movers)))
        if (basis := invariant_span(seeds, movers, limit, threshold)) is None:
            raise UndecidedError(f"its dimension is above {limit}")
        return cls(basis)

    def element(self, coordinates: Array) -> Array:
        return np.tensordot(coordinates, self.basis, 1)

    def coordinates(self, matrices: Array) -> Array:
        """Of the nearest elements; `(..., n, n)` to `(..., dimension)`."""
        return np.tensordot(matrices, self.basis, ((-2, -1), (1, 2)))

    def _generic(self, seed: int) -> Array:
        """A fixed element in general position that turns at most at speed 1."""
        element = self.element(gaussian(self.dimension, seed=seed))
        return element / (np.linalg.norm(element, 2) or 1)

    def _brackets(self, element: Array) -> Array:
        """`(dimension, dimension)`: row `a` holds the coordinates of `[basis[a], element]`."""
        return self.coordinates(self.basis @ element - element @ self.basis)

    def _commuting_with(self, *elements: Array) -> Array:
        if not self.dimension:
            return self.basis
        left, strengths, _ = np.linalg.svd(np.concatenate([self._brackets(x) for x in elements], axis=1))
        return self.element(left.T[strengths < NEW_DIRECTION])

    @cached_property
    def _anchor(self) -> Array:
        return self._generic(seed=1)

    @cached_property
    def torus(self) -> Array:
        """`(rank, n, n)`: a basis of the velocities of one maximal torus."""
        return self._commuting_with(self._anchor)

    @property
    def has_center(self) -> bool:
        return len(self._commuting_with(self._anchor, self._generic(seed=2))) > 0

    def aligner(self, g: Array) -> Array:
        """A `u` in the connected group for which `u @ g` keeps the maximal torus and its Weyl chamber.

        Such a product is in the connected group only if it is in the torus. It maximizes the inner product of
        the anchor with its conjugate, which has no other local maximum, so Newton's method finds it.
        """
        if len(self.torus) == self.dimension:
            return np.eye(len(g))
        anchor_brackets = self._brackets(self._anchor)
        u = expm(self._generic(seed=3))  # Away from the saddles, on which simple matrices tend to lie.
        for _ in range(_NEWTON_STEPS):
            moved = u @ g @ self._anchor @ g.T @ u.T
            gradient = -anchor_brackets @ self.coordinates(moved)
            if (slope := np.linalg.norm(gradient)) < 1e-15 * len(g):
                break
            hessian = self._brackets(moved) @ anchor_brackets.T
            curvatures, axes = np.linalg.eigh(hessian + hessian.T)
            # The damping keeps the step out of the directions along the torus, in which nothing changes.
            damping = max(slope / np.sqrt(len(g)), NEW_DIRECTION**2)
            step = self.element(axes @ (axes.T @ gradient / (np.abs(curvatures) / 2 + damping)))
            u = expm(step * min(1.0, _LONGEST_STEP / np.linalg.norm(step, 2))) @ u
        return u

    def slide(self, element: Array, target: Array) -> Array:
        """The matrix in the connected component of `element` that is nearest to a `target` close by."""
        for _ in range(2 if self.dimension else 0):
            element = element @ expm(self.element(self.coordinates(element.T @ target)))
        return element
