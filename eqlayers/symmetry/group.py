"""What every group offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from . import actions
from .field import Field
from .irreps import Irrep
from .matrices import (
    Array,
)
from .representation import Representation


class Group(ABC):
    """A compact group, as the layers need it. Build one with the functions in `eqlayers.groups`.

    Attributes:
        generators: Elements that generate the group, or a dense subgroup of it.
        is_finite: Whether the group is finite.
    """

    name: str
    generators: Sequence[Any]
    is_finite = False

    @property
    @abstractmethod
    def probes(self) -> Sequence[Any]:
        """The generators, then a few fixed, well-mixed elements."""

    @abstractmethod
    def element(self, g: Any) -> Any:
        """A user's group element, checked."""

    @abstractmethod
    def has_order_at_most(self, limit: int) -> bool:
        """Whether the group has at most `limit` elements, and is held in a form that can permute them."""

    @property
    def public(self) -> Any:
        """The object that the user knows this group as."""
        return self

    @cached_property
    def trivial_representation(self) -> Representation:
        """One invariant number."""
        return Representation.of_action(self, actions.trivial)

    @property
    def regular_representation(self) -> Representation:
        """The group permuting its own elements."""
        raise self._not_finite("a regular representation")

    def natural_fields(self) -> list[Field]:
        """Small permutation fields that the group is defined by, if any."""
        return []

    def field(self, action: actions.Action, made_of: Sequence[Field], images: Array | None = None) -> Field:
        """A field whose irreps occur in the `made_of` fields, or in a product of two of them."""
        return Field(self, action, images)

    def kind_of(self, field: Field) -> str:
        """A word for a field in messages."""
        return "field"

    def irrep_representation(self, irrep: Irrep) -> Representation:
        return Representation.of_fields(self, [(Field.of_irrep(self, irrep), 1)])

    def adopt(self, rep: Any) -> Representation:
        """A user's representation that is to be combined with one of this group."""
        if not isinstance(rep, Representation):
            raise TypeError(f"Expected a representation of {self}, got {type(rep).__name__}.")
        return rep

    def check_subgroup(self, subgroup: Group) -> None:
        raise ValueError(f"Restrict representations of {self} with escnn's own `restrict`, then pass them in.")

    def _not_finite(self, what: str) -> ValueError:
        return ValueError(
            f"Only a finite group has {what}, and {self} is infinite. Use its generators, `sample()` and tensor "
            "products."
        )

    def __getstate__(self) -> dict[str, Any]:
        cached = {name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)}
        return {name: value for name, value in vars(self).items() if name not in cached}

    def __deepcopy__(self, memo: dict[int, Any]) -> Group:
        return self

    def __repr__(self) -> str:
        return self.name
