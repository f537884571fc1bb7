"""Finite groups, held as permutations of the places that they move the basis vectors to."""

from __future__ import annotations

from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from . import actions
from .field import MAX_FIELD_SIZE, Field
from .limits import listing_limit
from .matrices import EXACT, ROUNDING, Array, distance, permutation_matrix, polar
from .matrix_group import MatrixGroup, generator_for
from .permutations import Enumeration, enumerate_from, fixed_elements, nearest, random_elements, signed_moves
from .representation import Representation
from .rounding import tolerance_of
from .stabilizer_chain import ChainTooLargeError, Nodes, StabilizerChain

_RELATION_TRIALS = 60  # Matrices that are no homomorphism fail on at least 2/9 of all pairs of elements.

_QUICK_CHAIN_ENTRIES = 2 * 10**7
"""About a second's work: enough for any group of up to 4,096 elements, and for the symmetric group on 340 points."""


class TooLargeToPolishError(ValueError):
    """Polishing rounded matrices lists the group, and this one is too large for that."""


class FiniteGroup(MatrixGroup):
    """A finite group of orthogonal matrices, which may be far too large to list."""

    is_finite = True

    def __init__(self, generators: Array, name: str, points: Array, permutations: Array) -> None:
        super().__init__(generators, name)
        self._points = points
        self._permutations = permutations

    @cached_property
    def _chain(self) -> StabilizerChain:
        return self._quick_chain or StabilizerChain(self._permutations, self.degree)

    @cached_property
    def _quick_chain(self) -> StabilizerChain | None:
        try:
            return StabilizerChain(self._permutations, self.degree, _QUICK_CHAIN_ENTRIES)
        except ChainTooLargeError:
            return None

    @cached_property
    def _is_symmetric(self) -> bool:
        """Whether the generators plainly give every permutation of the basis: a swap's conjugates join all points."""
        if len(self._points) > self.degree:
            return False
        moved = (np.flatnonzero(p != np.arange(self.degree)) for p in self._permutations)
        if (swapped := next((points for points in moved if len(points) == 2), None)) is None:
            return False
        joined = DisjointSet(range(self.degree))
        pairs = [swapped]
        for pair in pairs:
            if joined.merge(*pair):
                pairs.extend(self._permutations[:, pair])
        return joined.n_subsets == 1

    @cached_property
    def _mixed(self) -> list[Array]:
        return fixed_elements(self._permutations, 8)

    @cached_property
    def probes(self) -> list[Array]:
        return [*self.generators, *map(self._matrix, self._mixed)]

    def _matrix(self, permutation: Array) -> Array:
        return self._points[permutation[: self.degree]].T

    def _locate(self, vectors: Array) -> Array | None:
        index, gaps = nearest(self._points, vectors)
        return index if gaps.max() < ROUNDING else None

    def _word(self, g: Array) -> list[int] | None:
        images = self._locate(g.T)
        return None if images is None else self._chain.word(images)

    def _nearest(self, g: Array) -> Array | None:
        images = self._locate(g.T)
        if images is None or not (self._is_symmetric or self._chain.word(images) is not None):
            return None
        return self._matrix(images)

    def _evaluable(self, g: Array) -> Array | None:
        """The element next to `g` or, where membership takes long, the next matrix that keeps the basis's orbit."""
        if self._is_symmetric or self._quick_chain:
            return self._nearest(g)
        images = self._locate(g.T)
        return None if images is None else self._matrix(images)

    def sample(self, rng: np.random.Generator | int | None = None) -> Array:
        mixed = [*self._permutations, *self._mixed]
        return self._matrix(next(random_elements(mixed, generator_for(rng), burn_in=10)))

    def order(self) -> int:
        return self._chain.order()

    def _enumerate(self, limit: int) -> Enumeration | None:
        return enumerate_from(np.arange(self.degree), self._permutations, limit)

    def has_order_at_most(self, limit: int) -> bool:
        return self._enumerate(limit) is not None

    @property
    def elements(self) -> list[Array]:
        limit = listing_limit(self.degree)
        if (listing := self._enumerate(limit)) is None:
            raise ValueError(f"{self} has more than {limit} elements, the limit for listing them. Use `sample()`.")
        return [self._matrix(item) for item in listing.items]

    @cached_property
    def regular_representation(self) -> Representation:
        if (listing := self._enumerate(MAX_FIELD_SIZE)) is None:
            raise ValueError(
                f"{self} has more than {MAX_FIELD_SIZE} elements, the limit for a regular representation. "
                "Use `standard_representation` or `coset_representation(subgroup)`."
            )
        return self._permuting(listing)

    def coset_representation(self, subgroup: FiniteGroup) -> Representation:
        """The group permuting the cosets of a subgroup: a field of size `order() / subgroup.order()`."""
        self.check_subgroup(subgroup)
        inside = np.array([self._locate(self._points @ g.T) for g in subgroup.generators])
        canonical = StabilizerChain(inside, self.degree).smallest_in_coset
        listing = enumerate_from(np.arange(len(self._points)), self._permutations, MAX_FIELD_SIZE, canonical)
        if listing is None:
            raise ValueError(f"{subgroup} has more than {MAX_FIELD_SIZE} cosets in {self}. Use a larger subgroup.")
        return self._permuting(listing)

    def _permuting(self, listing: Enumeration) -> Representation:
        images = np.stack([permutation_matrix(move) for move in listing.moves])
        return Representation.of_fields(self, [(Field(self, partial(self._evaluate, images)), 1)])

    def natural_fields(self) -> list[Field]:
        return Representation.of_action(self, self._on_points).fields if len(self._points) <= 512 else []

    def _on_points(self, g: Array) -> Array:
        return permutation_matrix(nearest(self._points, self._points @ g.T)[0])

    def _evaluate(self, images: Array, g: Array) -> Array:
        if (word := self._word(g)) is None:
            raise self._not_an_element()
        return self._chain.evaluate(images, [word])[0]

    def _field_action(self, images: Array) -> actions.Action:
        if (moves := signed_moves(images)) is not None:
            if not self._is_homomorphism(moves):
                raise self._no_homomorphism(1.0, tolerance_of(images))
        elif self._relation_error(images) > 10 * EXACT:
            images = self.polished(images, tolerance_of(images))
        return partial(self._evaluate, images)

    @cached_property
    def _trials(self) -> list[Nodes]:
        """The words of `a`, `b` and `a b` in turn, for random pairs and then with each generator as `a`."""
        elements = fixed_elements(self._permutations, _RELATION_TRIALS + 1)
        pairs = [*pairwise(elements), *((s, elements[0]) for s in self._permutations)]
        return [self._chain.word(p) or [] for a, b in pairs for p in (a, b, a[b])]

    def _is_homomorphism(self, permutations: Array) -> bool:
        values = self._chain.compose(permutations, self._trials)
        first, second, both = values[0::3], values[1::3], values[2::3]
        keeps_products = all(np.array_equal(a[b], c) for a, b, c in zip(first, second, both))
        return keeps_products and np.array_equal(first[_RELATION_TRIALS:], permutations)

    def _relation_error(self, images: Array) -> float:
        """How far the matrices are from a homomorphism, on the generators and random pairs of elements."""
        values = self._chain.evaluate(images, self._trials)
        first, second, both = values[0::3], values[1::3], values[2::3]
        errors = [distance(a @ b, c) for a, b, c in zip(first, second, both)]
        return max(*errors, distance(first[_RELATION_TRIALS:], images))

    def polished(self, images: Array, tolerance: float = ROUNDING) -> Array:
        """The exact representation within `tolerance` of these rounded generator matrices.

        The mean of `rho(s h) @ rho(h).T` over all `h` squares the error of `rho(s)` (Kazhdan's iteration).
        """
        limit = listing_limit(images.shape[-1])
        if (listing := self._enumerate(limit)) is None:
            raise TooLargeToPolishError(
                f"These matrices are no homomorphism from {self}, or are rounded. Rounded matrices of this size are "
                f"polished only in groups of up to {limit} elements, so give them in full float64 precision."
            )
        exact = polar(images)
        for _ in range(8):
            table = np.empty((len(listing.items), *images.shape[1:]))
            table[0] = np.eye(images.shape[-1])
            for k, (s, parent) in enumerate(listing.parents, start=1):
                table[k] = exact[s] @ table[parent]
            remaining = max(distance(g @ table, table[move]) for g, move in zip(exact, listing.moves))
            if remaining < 1e-14 or remaining > 0.5:
                break
            exact = polar(np.stack([np.tensordot(table[m], table, ((0, 2), (0, 2))) for m in listing.moves]))
        if remaining > 1e-10 or distance(exact, images) > tolerance:
            raise self._no_homomorphism(max(remaining, distance(exact, images)), tolerance)
        return np.where(np.abs(exact) < 1e-14, 0.0, exact)
