"""Groups whose elements are orthogonal matrices."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from . import actions
from .field import Field
from .group import Group
from .matrices import (
    EXACT,
    ROUNDING,
    Array,
    components,
    distance,
    listed,
    orthogonality_defect,
    polar,
    read_matrices,
    read_matrix,
    support,
)
from .representation import Representation


class NoHomomorphismError(ValueError):
    """Matrices do not satisfy the relations of a group's generators."""


class MatrixGroup(Group):
    """A group of orthogonal matrices. Its elements are those matrices, as NumPy arrays.

    Examples:
        >>> import eqlayers as eq
        >>> G = eq.groups.symmetric(3)
        >>> sign = G.representation([[[-1]], [[1]]])
        >>> sum(sign(g).item() for g in G.elements)
        0.0
    """

    factors: tuple[MatrixGroup, ...] = ()

    def __init__(self, generators: Array, name: str) -> None:
        generators = np.where(np.abs(generators - np.round(generators)) < 1e-15, np.round(generators), generators)
        generators.flags.writeable = False
        self.generators = list(generators)
        self.degree: int = generators.shape[-1]
        self.name = name

    @abstractmethod
    def sample(self, rng: np.random.Generator | int | None = None) -> Array:
        """A random element. Without `rng`, it follows `numpy.random.seed`."""

    @abstractmethod
    def _field_action(self, images: Array) -> actions.Action:
        """The exact action whose generators have nearly these matrices."""

    @abstractmethod
    def _contains(self, g: Array) -> bool: ...

    def order(self) -> int:
        """The number of elements."""
        raise self._not_finite("an order")

    @property
    def elements(self) -> list[Array]:
        """Every element, the identity first."""
        raise self._not_finite("a list of elements")

    def has_order_at_most(self, limit: int) -> bool:
        return False

    @cached_property
    def standard_representation(self) -> Representation:
        """The matrices that define the group."""
        return Representation.of_action(self, actions.standard)

    @cached_property
    def pseudoscalar_representation(self) -> Representation:
        """One number that is multiplied by the determinant."""
        return Representation.of_action(self, partial(actions.determinant, actions.standard))

    @cached_property
    def pseudovector_representation(self) -> Representation:
        """The standard representation times the determinant, as for an angular velocity."""
        return self.standard_representation.tensor(self.pseudoscalar_representation)

    def kind_of(self, field: Field) -> str:
        if field.size != self.degree:
            return "field"
        standard = np.stack(self.probes)
        kinds = {"vector": standard, "pseudovector": np.linalg.det(standard)[:, None, None] * standard}
        return next((kind for kind, images in kinds.items() if distance(field.images, images) < 1e-9), "field")

    def natural_fields(self) -> list[Field]:
        return [field for field in self.standard_representation.fields if field.is_permutation]

    def representation(self, images: Iterable[ArrayLike]) -> Representation:
        """The representation that gives each of `generators`, in order, this matrix or permutation.

        Rounded matrices (float32, four decimals) are polished to an exact representation.
        """
        matrices = read_matrices(images, "Matrix")
        if len(matrices) != len(self.generators):
            raise ValueError(
                f"Got {len(matrices)} matrices for the {len(self.generators)} generators of {self}. "
                "Give one for each of `generators`, in that order."
            )
        noise = 1e-13 if orthogonality_defect(matrices) < EXACT else 1e-6
        fields: dict[bytes, Field] = {}
        runs = []
        for index in components(support(matrices, noise)):
            block = matrices[:, index[:, None], index] + 0.0
            if (key := block.tobytes()) not in fields:
                try:
                    fields[key] = Field(self, self._field_action(block))
                except NoHomomorphismError as error:
                    raise NoHomomorphismError(f"{error} The fault is on coordinates {listed(index)}.") from None
            runs.append((fields[key], index[None]))
        return Representation(self, runs)

    def lift(self, rep: Representation, factor: int | None = None) -> Representation:
        """A representation of one factor of a product, with the other factors acting trivially.

        `factor` is the factor's position, and is needed only where the same group occurs twice.
        """
        matches = [k for k, group in enumerate(self.factors) if group == self.adopt(rep).symmetry]
        matches = [k for k in matches if factor in (None, k)]
        if len(matches) != 1:
            raise ValueError(
                f"{rep} must belong to exactly one of the factors {list(self.factors)}, and factor={factor} "
                f"leaves {len(matches)}. Pass the position of its group as `factor`."
            )
        index = self._factor_coordinates()[matches[0]]
        return rep.pulled_back(self, [partial(actions.of_factor, field, index) for field in rep.fields])

    def _factor_coordinates(self) -> list[Array]:
        return np.split(np.arange(self.degree), np.cumsum([group.degree for group in self.factors])[:-1])

    def element(self, g: ArrayLike) -> Array:
        matrix = read_matrix(g, "The group element")
        if len(matrix) != self.degree:
            raise ValueError(f"Elements of {self} are {self.degree} x {self.degree}, got shape {matrix.shape}.")
        return matrix if orthogonality_defect(matrix) < EXACT else polar(matrix)

    def __contains__(self, g: ArrayLike) -> bool:
        matrix = read_matrix(g, "The group element")
        return len(matrix) == self.degree and self._contains(matrix)

    def check_subgroup(self, subgroup: Group) -> None:
        if not isinstance(subgroup, MatrixGroup):
            raise TypeError(f"Expected a group from eqlayers.groups, got {type(subgroup).__name__}.")
        for position, g in enumerate(subgroup.generators):
            if g not in self or distance(self.element(g), g) > 1e-9:
                raise ValueError(f"{subgroup} is no subgroup of {self}: its generator {position} is not in it.")

    def _no_homomorphism(self, error: float, more: str = "") -> ValueError:
        return NoHomomorphismError(
            f"These matrices are no homomorphism from {self}: they break a relation between its generators "
            f"(error {error:.2g}, where rounding explains up to {ROUNDING:g}). Check their signs, and that "
            f"they come in the order of `generators`.{more}"
        )

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, MatrixGroup)
            and type(self) is type(other)
            and (self.degree, len(self.generators)) == (other.degree, len(other.generators))
            and distance(self.generators, other.generators) < EXACT
        )

    def __hash__(self) -> int:
        return hash((self.degree, len(self.generators)))


def generator_for(rng: np.random.Generator | int | None) -> np.random.Generator:
    return np.random.default_rng(np.random.randint(2**31) if rng is None else rng)
