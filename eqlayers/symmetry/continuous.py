"""Groups that are not held as permutations: the closure of some matrices, O(n), SO(n), and products with them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial, reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from . import actions
from .components import Components
from .cycles import UndecidedError, Word, words_of
from .e3nn_adapter import from_e3nn, is_e3nn
from .field import MAX_FIELD_SIZE, Field
from .intertwiners import average, find_copies, residual, solve_for_copies
from .irreps import Irrep, IrrepId, Part, stacked
from .lie_algebra import LieAlgebra
from .limits import check_generators, listing_limit
from .matrices import (
    EXACT,
    Array,
    distance,
    fixed_random,
    gaussian,
    orthogonality_defect,
    polar,
    read_matrix,
    short_words,
)
from .matrix_group import MatrixGroup, NoHomomorphismError, generator_for, on_own_blocks
from .named_irreps import irrep_name
from .permutations import MAX_POINTS
from .relations import SLACK
from .representation import Representation
from .rounding import tolerance_of
from .sites import PermutedComponents, components_of
from .tiny_turns import confuse_irreps

_MAX_IRREPS = 64
_MAX_PRODUCT_SIZE = 512
_MAX_UNKNOWNS = 1024

_FOUR_DECIMALS = 1e-4
_FREQUENCIES_FROM_THREE_DECIMALS = 8
"""One angle in 200 is within three decimals of one of this many frequencies, as of one of 64 within four."""


class InfiniteGroup(MatrixGroup):
    """The closure of the group that some orthogonal matrices generate.

    It is infinite, or else moves the basis vectors to too many places to be held as permutations of them.

    Args:
        noise: How far the generators are from exact ones.
    """

    def __init__(self, generators: Array, name: str, noise: float = 0.0) -> None:
        super().__init__(generators, name)
        self.precision = max(self.precision, 3000 * noise)  # A sample multiplies about this many generators.

    @property
    def _slack(self) -> float:
        return max(SLACK, self.precision / 100)

    @cached_property
    def _words(self) -> list[Word]:
        return words_of(self.generators, self._slack)

    @cached_property
    def _algebra(self) -> LieAlgebra:
        return LieAlgebra.of_words(self._words, self.generators)

    @cached_property
    def _structure(self) -> Components | PermutedComponents | str:
        """The components, or why they are not known."""
        orders = {order for word in self._words if word.cycle for order in word.cycle.orders}
        try:
            return components_of(self._algebra, self.generators, self._slack, orders)
        except UndecidedError as error:
            return str(error)

    @property
    def _components(self) -> Components | PermutedComponents:
        if isinstance(self._structure, str):
            raise UndecidedError(
                f"Cannot tell which matrices {self} holds: {self._structure}. That is past the limit. Build it with "
                "`product` from named groups and smaller ones, in coordinates where its permutations permute axes."
            )
        return self._structure

    @cached_property
    def is_finite(self) -> bool:  # type: ignore[override]
        return all(word.cycle is not None and not word.cycle.free for word in self._words)

    def order(self) -> int:
        return self._components.order() if self.is_finite else super().order()

    @property
    def elements(self) -> list[Array]:
        if not self.is_finite:
            return super().elements
        if self.order() > (limit := listing_limit(self.degree)):
            raise ValueError(f"{self} has more than {limit} elements, the limit for listing them. Use `sample()`.")
        return self._listed()

    def _listed(self) -> list[Array]:
        return list(self._components.elements())

    @property
    def regular_representation(self) -> Representation:
        if not self.is_finite:
            return super().regular_representation
        raise ValueError(
            f"{self} has more than {MAX_FIELD_SIZE} elements or moves the basis vectors to more than {MAX_POINTS} "
            "places, the limits for a regular representation. Use `standard_representation` and tensor products."
        )

    @cached_property
    def probes(self) -> list[Array]:
        words = polar(np.stack(short_words(self.generators)))
        if confuse_irreps(self.generators, words, self._slack):
            random = fixed_random()
            words = np.stack([polar(self._spread(word, random)) for word in words])
        return [*self.generators, *words]

    def sample(self, rng: np.random.Generator | int | None = None) -> Array:
        random = generator_for(rng)
        steps = random.integers(len(self.probes) + 1, size=64)  # One more, for standing still.
        walk = reduce(np.matmul, [self.probes[k] for k in steps if k < len(self.probes)])
        return polar(self._spread(walk, random))

    def _spread(self, g: Array, random: Any) -> Array:
        """`g` times uniformly random powers of some words, which reach where no short walk does."""
        for word in 2 * self._words:
            g = g if word.cycle is None else g @ word.cycle.sample(random)
        return g

    def _field_action(self, images: Array) -> actions.Action:
        """Every irrep of a compact matrix group is in a tensor power, where any element can be evaluated."""
        size, given = images.shape[-1], polar(images)
        tolerance = max(tolerance_of(images), self.precision, self.blur)
        eigenvalues = np.linalg.eigvals(given)
        parts: list[Part] = []
        frequencies, high_gap = 0, 0.0
        for irrep in self._irreps(max_size=2 * size + self.degree):
            frequencies += irrep.size == 2
            sigma = irrep.images[: len(given)]
            gap = np.abs(np.linalg.eigvals(sigma)[:, :, None] - eigenvalues[:, None]).min(-1).max()
            if gap <= 2 * tolerance and (copies := _copies(list(given), list(sigma), tolerance)).size:
                parts.append(Part(irrep, copies))
                if irrep.size == 2 and frequencies > _FREQUENCIES_FROM_THREE_DECIMALS:
                    high_gap = max(high_gap, gap)
            if sum(part.size for part in parts) >= size:
                break
        more = f" Only the {_MAX_IRREPS} simplest irreps of an infinite or huge group are recognized in this way."
        if not parts or stacked(parts).shape[1] != size:
            raise self._no_homomorphism(1.0, tolerance, more)
        irreps = [part.irrep.action for part in parts for _ in range(part.multiplicity)]
        action = partial(actions.from_irreps, irreps, polar(stacked(parts)))
        if (error := distance([action(g) for g in self.generators], images)) > tolerance:
            raise self._no_homomorphism(error, tolerance, more)
        # Rounding moves an angle no further in a large matrix than in a small one, whatever the coordinates.
        if high_gap > _FOUR_DECIMALS:
            raise NoHomomorphismError(
                f"These matrices have too few digits: they are within {high_gap:.1g} of a high frequency of {self}, "
                "as many that are no homomorphism would be. Give at least four decimals."
            )
        return action

    def _irreps(self, max_size: int) -> Iterator[Irrep]:
        """The irreps in ever higher tensor powers of the standard representation."""
        standard = self.standard_representation
        signs = [Representation.of_action(self, partial(actions.determinant, f)) for f in standard.fields]
        seeds = [Representation.of_fields(self, [(field, 1)]) for field in standard.fields]
        queue = [(self.trivial_representation, rep) for rep in (self.trivial_representation, *signs, *seeds)]
        seen: set[IrrepId] = set()
        for first, second in queue:
            for irrep in (part.irrep for field in first.tensor(second).fields for part in field.parts):
                if irrep.id not in seen and irrep.size <= max_size and len(seen) < _MAX_IRREPS:
                    seen.add(irrep.id)
                    yield irrep
                    rep = self.irrep_representation(irrep)
                    queue += [(rep, seed) for seed in seeds if rep.size * seed.size <= _MAX_PRODUCT_SIZE]
            if len(seen) == _MAX_IRREPS:
                return

    def _nearest(self, g: Array) -> Array | None:
        return self._components.nearest(polar(g))

    def element(self, g: ArrayLike) -> Array:
        nearest, matrix = super().element(g), read_matrix(g, "The group element")
        is_exact = orthogonality_defect(matrix) < EXACT and distance(nearest, matrix) <= self.precision
        return matrix if is_exact else nearest

    def _evaluable(self, g: Array) -> Array | None:
        """The element next to `g` or, past the limits of membership, the next matrix that keeps each irrep's space.

        A representation is a formula in the entries of such a matrix, so elements still get their right matrices.
        """
        if not isinstance(self._structure, str):
            return self._nearest(g)
        rep = self.standard_representation
        change = rep.change_of_basis
        labels = np.repeat(np.arange(len(rep.irreps)), [irrep_id[0] for irrep_id in rep.irreps])
        return polar(change @ (change.T @ g @ change * (labels[:, None] == labels)) @ change.T)


def _copies(given: list[Array], sigma: list[Array], tolerance: float) -> Array:
    """The copies of an irrep in a user's generator matrices, to within their tolerance."""
    copies = find_copies(given + short_words(given), sigma + short_words(sigma))
    if copies.size:
        copies = average(given, copies, sigma)
    is_unsettled = copies.size and residual(given, copies, sigma) > 2 * tolerance
    if is_unsettled and len(given[0]) * len(sigma[0]) <= _MAX_UNKNOWNS:
        return solve_for_copies(given, sigma, 2 * tolerance)
    return copies


class OrthogonalGroup(InfiniteGroup):
    """O(n) or SO(n) for n >= 2, generated by generic rotations and, for O(n), a mirror."""

    is_finite = False

    def __init__(self, n: int, reflections: bool) -> None:
        rotations = polar(gaussian(2, n, n))[: n - 1]
        rotations[:, 0] *= np.sign(np.linalg.det(rotations))[:, None]
        mirrors = [np.diag([-1.0] + [1.0] * (n - 1))] if reflections else []
        super().__init__(np.stack([*rotations, *mirrors]), f"O({n})" if reflections else f"SO({n})")
        self._reflections = reflections

    def sample(self, rng: np.random.Generator | int | None = None) -> Array:
        from scipy import stats  # Slow to import, and needed only here.

        distribution = stats.ortho_group if self._reflections else stats.special_ortho_group
        return distribution.rvs(self.degree, random_state=generator_for(rng))

    def name_of(self, field: Field) -> str | None:
        return irrep_name(field, self) if self.degree <= 3 else None

    def adopt(self, rep: Any) -> Representation:
        if is_e3nn(rep) and self.degree == 3 and self._reflections:
            return from_e3nn(rep, self)
        return super().adopt(rep)

    def _nearest(self, g: Array) -> Array | None:
        return polar(g) if self._reflections or np.linalg.det(g) > 0 else None

    def _evaluable(self, g: Array) -> Array | None:
        return self._nearest(g)


class ProductGroup(InfiniteGroup):
    """A direct product with a factor that is not held as permutations."""

    @cached_property
    def is_finite(self) -> bool:  # type: ignore[override]
        return all(group.is_finite for group in self.factors)

    def order(self) -> int:
        return math.prod(group.order() for group in self.factors) if self.is_finite else super().order()

    def _listed(self) -> list[Array]:
        return [block_diag(*blocks) for blocks in product(*(group.elements for group in self.factors))]

    @cached_property
    def probes(self) -> list[Array]:
        mixed = [list(group.probes[len(group.generators) :]) for group in self.factors]
        # Shifted against each other, or equal factors would always move together.
        shifted = [elements[k % 8 :] + elements[: k % 8] for k, elements in enumerate(mixed)]
        return [*self.generators, *(block_diag(*elements) for elements in zip(*shifted))]

    def sample(self, rng: np.random.Generator | int | None = None) -> Array:
        random = generator_for(rng)
        return block_diag(*(group.sample(random) for group in self.factors))

    def _nearest(self, g: Array) -> Array | None:
        return _joined([group._nearest(block) for group, block in self._blocks(g)])

    def _evaluable(self, g: Array) -> Array | None:
        return _joined([group._evaluable(block) for group, block in self._blocks(g)])

    def _blocks(self, g: Array) -> list[tuple[MatrixGroup, Array]]:
        return [(group, g[np.ix_(index, index)]) for group, index in zip(self.factors, self._factor_coordinates())]

    def __eq__(self, other: object) -> bool:
        # Irrep ids follow the probes, which depend on how the factors were bracketed.
        return isinstance(other, ProductGroup) and self.factors == other.factors

    __hash__ = MatrixGroup.__hash__


def _joined(blocks: Sequence[Array | None]) -> Array | None:
    return None if any(block is None for block in blocks) else block_diag(*blocks)


def product_generators(factors: Sequence[MatrixGroup]) -> Array:
    """Each factor's generators in turn, on its own block of coordinates."""
    check_generators(sum(len(group.generators) for group in factors), sum(group.degree for group in factors))
    return np.stack(on_own_blocks(factors, [group.generators for group in factors]))
