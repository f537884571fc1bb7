"""Groups that permute blocks of coordinates, their sites, in more ways than a list of components could hold."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from .components import Components
from .lie_algebra import LieAlgebra
from .matrices import Array, fixed_random, polar, sites_of
from .permutations import enumerate_from
from .stabilizer_chain import StabilizerChain

_SPARE_ELEMENTS = 24
"""Each random element has at least an even chance to enlarge a proper subgroup, so this many more than there are
sites generate the whole."""

_MANY_PERMUTATIONS = 200
"""Beyond this many permutations of sites, a stabilizer chain is quicker than a list."""


class Sites:
    """How a group permutes the smallest blocks of coordinates that it keeps together."""

    def __init__(self, generators: Sequence[Array]) -> None:
        self.generators = np.stack(generators)
        blocks = sites_of(generators)
        self.count = len(blocks)
        self._members = np.zeros((len(generators[0]), self.count))
        for site, block in enumerate(blocks):
            self._members[block, site] = 1
        self.permutations = np.stack([self._permutation(g) for g in generators])
        self.chain = StabilizerChain(self.permutations, self.count)

    def _permutation(self, g: Array) -> Array:
        return (self._members.T @ np.square(g) @ self._members).argmax(0)

    def lift(self, g: Array) -> Array | None:
        """An element of the group that moves the sites as `g` does, if there is one."""
        word = self.chain.word(self._permutation(g))
        return None if word is None else self.chain.evaluate(self.generators, [word])[0]


class PermutedComponents:
    """The components of a group with many permutations of its sites.

    An element is a word in the generators that permutes the sites as it does, times one that keeps each site.
    """

    def __init__(self, algebra: LieAlgebra, sites: Sites, slack: float, orders: set[int]) -> None:
        self._sites = sites
        generators, random = sites.generators, fixed_random()
        walk = list(generators)
        for _ in range(sites.count + _SPARE_ELEMENTS):
            steps = random.randint(len(generators), size=random.randint(16, 48))
            walk.append(reduce(np.matmul, generators[steps], walk[-1]))
        keeping = [polar(lift.T @ g) for g in walk if (lift := sites.lift(g)) is not None]
        self._kernel = Components(algebra, keeping, slack, orders)

    def nearest(self, g: Array) -> Array | None:
        if (lift := self._sites.lift(g)) is None or (rest := self._kernel.nearest(lift.T @ g)) is None:
            return None
        return lift @ rest

    def order(self) -> int:
        return self._sites.chain.order() * self._kernel.order()

    def elements(self) -> Array:
        listing = enumerate_from(np.arange(self._sites.count), self._sites.permutations, self.order())
        assert listing is not None
        cosets = [self._kernel.elements()]
        for generator, parent in listing.parents:
            cosets.append(self._sites.generators[generator] @ cosets[parent])
        return np.concatenate(cosets)


def components_of(
    algebra: LieAlgebra, generators: Sequence[Array], slack: float, orders: set[int]
) -> Components | PermutedComponents:
    sites = Sites(generators)
    if sites.chain.order() > _MANY_PERMUTATIONS:
        return PermutedComponents(algebra, sites, slack, orders)
    return Components(algebra, generators, slack, orders)
