"""Order, membership and words for a permutation group, by the Schreier-Sims algorithm.

sympy has the algorithm too, but spells elements out as words whose length explodes for large groups.
Here a word is a node of a straight-line program, so evaluating it in any representation stays cheap.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import islice, product
from typing import Any

import numpy as np

from .matrices import Array, fixed_random
from .permutations import random_elements, signed_moves

_CONFIRMATIONS = 40  # An incomplete chain fails to sift at least half of all elements.
_MAX_ENTRIES = 10**8

Nodes = list[int]
"""Nodes to multiply from left to right; `-node` is the inverse of `node`."""


class ChainTooLargeError(ValueError):
    """A chain would hold more entries than it may."""


class StabilizerChain:
    """Level `i` holds one element for each place that the stabilizer of points `0..i-1` sends `i` to.

    Args:
        permutations: The generators, which are nodes `1..k`.
        base: The images of the first `base` points determine an element.
        max_entries: The limit for the summed lengths of the permutations that it holds.
    """

    def __init__(self, permutations: Array, base: int, max_entries: int = _MAX_ENTRIES) -> None:
        self._identity = np.arange(permutations.shape[1], dtype=np.int32)
        self._program: list[Nodes] = [[] for _ in range(len(permutations) + 1)]
        self._generators: list[list[tuple[Array, int]]] = [[] for _ in range(base)]
        self._levels = [{i: (self._identity, 0)} for i in range(base)]
        self._entries, self._max_entries = 0, max_entries
        for node, permutation in enumerate(permutations, start=1):
            self._absorb(permutation, [node])
        # Conjugates of the generators have short words, and often complete the chain at once.
        for u, word in list(self._levels[0].values()):
            for node, permutation in enumerate(permutations, start=1):
                self._absorb(u[permutation[np.argsort(u)]], [word, node, -word])
        while not self._is_complete(permutations):
            self._absorb_schreier_generators()

    def _is_complete(self, permutations: Array) -> bool:
        elements = islice(random_elements(permutations, fixed_random()), _CONFIRMATIONS)
        return all(self.word(element) is not None for element in elements)

    def _absorb_schreier_generators(self) -> None:
        """Grow the chain at the deepest level that is incomplete; by Schreier's lemma there is one."""
        for generators, level in zip(reversed(self._generators), reversed(self._levels)):
            pairs = list(product(generators, level.values()))
            if sum(self._absorb(g[u], [node, word]) for (g, node), (u, word) in pairs):
                return

    def order(self) -> int:
        return math.prod(len(level) for level in self._levels)

    def word(self, images: Array) -> Nodes | None:
        """The element that sends the base points to `images`, or None if the group has none."""
        _, word, depth = self._sift(images)
        return word if depth == len(self._levels) else None

    def smallest_in_coset(self, element: Array) -> Array:
        """The one representative of `element @ group` whose base images are smallest."""
        for level in self._levels:
            if len(level) > 1:
                element = element[level[min(level, key=element.__getitem__)][0]]
        return element

    def evaluate(self, images: Array, words: Sequence[Nodes]) -> list[Array]:
        """The words' matrices, given the generators' orthogonal matrices."""
        size = images.shape[-1]
        if (moves := signed_moves(images)) is None:
            return self._run([np.eye(size), *images], words, np.matmul, np.transpose)
        # Signed permutations are permutations of the 2n vectors ±e_i, which compose much faster.
        signed = np.concatenate([np.eye(size), -np.eye(size)])
        return [signed[permutation[:size]].T for permutation in self.compose(moves, words)]

    def compose(self, permutations: Array, words: Sequence[Nodes]) -> list[Array]:
        """The words' permutations, given the generators'."""
        return self._run([np.arange(permutations.shape[1]), *permutations], words, np.take, np.argsort)

    def _run(self, start: list[Array], words: Sequence[Nodes], compose: Any, invert: Any) -> list[Array]:
        """Run as much of the program as the words need, from the identity and the generators."""
        values = dict(enumerate(start))

        def multiply(word: Nodes) -> Array:
            return reduce(compose, (values[n] if n >= 0 else invert(values[-n]) for n in word), start[0])

        needed, pending = set(), [node for word in words for node in word]
        while pending:
            if (node := abs(pending.pop())) not in needed:
                needed.add(node)
                pending += self._program[node]
        for node in sorted(needed - set(values)):
            values[node] = multiply(self._program[node])
        return [multiply(word) for word in words]

    def _sift(self, element: Array) -> tuple[Array, Nodes, int]:
        """Divide out one level after another: the residue, the word divided out and the level reached."""
        word: Nodes = []
        inverse = np.empty_like(self._identity)
        for depth, level in enumerate(self._levels):
            if (point := int(element[depth])) not in level:
                return element, word, depth
            if point != depth:
                u, node = level[point]
                inverse[u] = self._identity
                element = inverse[element]
                word.append(node)
        return element, word, len(self._levels)

    def _absorb(self, element: Array, word: Nodes) -> bool:
        """Add the element unless the chain holds it already; say whether it was new."""
        residue, divided, depth = self._sift(element)
        if depth == len(self._levels):
            return False
        new = (residue.astype(np.int32), self._node([-node for node in reversed(divided)] + word))
        for generators, level in zip(self._generators[: depth + 1], self._levels):
            generators.append(new)
            queue = [(point, [new]) for point in level]
            for point, movers in queue:
                for permutation, node in movers:
                    if (target := int(permutation[point])) not in level:
                        u, u_node = level[point]
                        level[target] = (permutation[u], self._node([node, u_node]))
                        queue.append((target, generators))
                        self._entries += len(u)
            if self._entries > self._max_entries:
                raise ChainTooLargeError(
                    f"A group on {len(residue)} points is too large to compute its order or its words (the "
                    "limit is about that of the symmetric group on 580). Its standard representation, and "
                    "sums and products of that, need neither."
                )
        return True

    def _node(self, word: Nodes) -> int:
        self._program.append(word)
        return len(self._program) - 1
