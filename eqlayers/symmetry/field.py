"""Fields: the small blocks that a representation is made of."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

import numpy as np

from . import actions
from .decomposition import decompose
from .irreps import Irrep, Part
from .matrices import EXACT, Array, distance, gaussian, polar, sites_of
from .permutations import enumerate_from

MAX_FIELD_SIZE = 2048
"""Decomposing a field takes time cubic in its size."""


def check_field_size(size: int, what: str) -> None:
    if size > MAX_FIELD_SIZE:
        raise ValueError(
            f"{what} mixes {size} coordinates in one field, and the limit is {MAX_FIELD_SIZE}. "
            "Use a sum of smaller representations."
        )


class FieldGroup(ABC):
    """What a field needs of its group. `Group` adds all that concerns whole representations."""

    generators: Sequence[Any]

    @property
    @abstractmethod
    def probes(self) -> Sequence[Any]:
        """The generators, then a few fixed, well-mixed elements."""

    def natural_fields(self) -> list[Field]:
        """Small permutation fields that the group is defined by, if any."""
        return []

    def field(self, action: actions.Action, made_of: Sequence[Field], images: Array | None = None) -> Field:
        """A field whose irreps occur in the `made_of` fields, or in a product of two of them."""
        return Field(self, action, images)

    def name_of(self, field: Field) -> str | None:
        """What users call a field, if it is an irrep with a name."""
        return None

    def kind_of(self, field: Field) -> str:
        """A word for any other field in messages."""
        return "field"


GroupType = TypeVar("GroupType", bound=FieldGroup)
"""A field uses only the base class, but hands its group back as the kind that it was given."""


class Field(Generic[GroupType]):
    """A representation whose coordinates all mix with each other. Equal matrices make equal fields.

    Args:
        symmetry: The group.
        action: Gives the matrix of a group element.
        images: The matrices at the group's probes, where they are known already.
        find_parts: Gives the decomposition, where the generic one is not wanted.
    """

    def __init__(
        self,
        symmetry: GroupType,
        action: actions.Action,
        images: Array | None = None,
        find_parts: Callable[[Field], Sequence[Part]] | None = None,
    ) -> None:
        images = np.stack([action(g) for g in symmetry.probes]) if images is None else images
        self.size: int = images.shape[-1]
        check_field_size(self.size, "This representation")
        rounded = np.round(images) + 0.0
        self.is_signed_permutation = distance(images, rounded) < EXACT
        self.images: Array = np.ascontiguousarray(rounded if self.is_signed_permutation else images)
        self.is_permutation = self.is_signed_permutation and bool((rounded >= 0).all())
        self.symmetry = symmetry
        self._action = action
        self._find_parts = find_parts
        signs = np.cos(np.arange(self.size))
        weights = np.cos(np.arange(len(self.images)))  # Unequal, or all signs with equally many -1s would collide.
        self._hash = hash((self.size, round(float(self.images @ signs @ signs[::-1] @ weights), 5)))

    @classmethod
    def of_irrep(cls, symmetry: GroupType, irrep: Irrep) -> Field[GroupType]:
        return cls(symmetry, irrep.action, irrep.images, partial(_single_part, irrep))

    def __call__(self, g: Any) -> Array:
        matrix = self._action(g)
        if self.is_signed_permutation and distance(matrix, np.round(matrix)) < 1e-9:
            return np.round(matrix) + 0.0
        return matrix

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        """The isotypic decomposition, in order of irrep id."""
        parts = self._find_parts(self) if self._find_parts else decompose(self.images, self)
        if self.size == 1:
            parts = [Part(parts[0].irrep, np.ones((1, 1, 1)))]
        return tuple(sorted(parts, key=lambda part: part.irrep.id))

    @cached_property
    def invariants(self) -> Array:
        """`(size, count)`: orthogonal invariant vectors with entries of mean square one.

        They depend on the matrices alone, not on how the decomposition came out.
        """
        if self.is_permutation:
            return np.ones((self.size, 1))
        for irrep, copies in self.parts:
            if irrep.is_trivial:
                space = copies[..., 0]
                return space @ polar(space.T @ gaussian(*space.shape)) * np.sqrt(self.size)
        return np.zeros((self.size, 0))

    @cached_property
    def sites(self) -> Array:
        """`(sites, coordinates per site)`: the smallest blocks of coordinates that the group permutes.

        Points in space have one site per point, a permutation has one per coordinate, and most irreps
        are a single site.
        """
        return np.stack(sites_of(self.images))

    @cached_property
    def labelling(self) -> tuple[bytes, Array]:
        """For a permutation field: its generators in the order of a search from coordinate 0, and that order."""
        moves = self.images[: len(self.symmetry.generators)].argmax(1)
        listing = enumerate_from(np.zeros(1, dtype=moves.dtype), moves, self.size)
        assert listing is not None
        return listing.moves.tobytes(), np.concatenate(listing.items)

    def on_coordinates(self, index: Array) -> Field:
        """The same field with its coordinates in another order."""
        if np.array_equal(index, np.arange(self.size)):
            return self
        return self.symmetry.field(partial(actions.on_coordinates, self, index), [self])

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Field)
            and self.images.shape == other.images.shape
            and distance(self.images, other.images) < EXACT
        )

    def __hash__(self) -> int:
        return self._hash

    def __deepcopy__(self, memo: dict[int, Any]) -> Field:
        return self

    def __repr__(self) -> str:
        return self._name

    @cached_property
    def _name(self) -> str:
        if name := self.symmetry.name_of(self):
            return name
        if self.size == 1:
            return "scalar" if self.is_permutation else "sign"
        return f"{'permutation' if self.is_permutation else self.symmetry.kind_of(self)}({self.size})"


def _single_part(irrep: Irrep, field: Field) -> list[Part]:
    return [Part(irrep, np.eye(irrep.size)[:, None])]
