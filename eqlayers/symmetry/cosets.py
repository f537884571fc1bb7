"""Small permutation fields that hold a given irrep, found from the regular field of any finite group.

The cosets of a subgroup hold an irrep if the subgroup fixes one of its vectors. So the most symmetric directions give
the smallest fields: for the vectors of a cube, its 6 faces, 8 corners and 12 edges.

An element is known by its *number*: the coordinate of the regular field to which it takes coordinate 0.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from .field import Field
from .irreps import IrrepId
from .matrices import Array
from .permutations import enumerate_from

Subgroup = tuple[int, ...]
"""The numbers of its elements, in order."""

_MOVED = 1e-8
"""An element that moves a unit vector by a squared distance below this fixes it."""


class Cosets:
    """Works from the multiplication table, so it is for groups of up to a few hundred elements."""

    def __init__(self, regular: Field) -> None:
        self._regular = regular

    @cached_property
    def _table(self) -> Array:
        """`(order, order)`: at `[g, h]`, the number of `g h`."""
        regular = self._regular
        generators = regular.images[: len(regular.symmetry.generators)].argmax(1)
        listing = enumerate_from(np.arange(regular.size), generators, regular.size)
        assert listing is not None
        permutations = np.stack(listing.items)
        return permutations[np.argsort(permutations[:, 0])]

    @cached_property
    def _classes(self) -> Array:
        """For each element, the least number among its conjugates."""
        inverses = self._table.argmin(1)
        return self._table[self._table, inverses[:, None]].min(0)

    def stabilizers(self, irrep_id: IrrepId) -> list[Subgroup]:
        """Subgroups that fix a vector of the irrep and cannot grow without losing it, the largest first.

        There is one for each kind of field that is found, by a search from each conjugacy class.
        """
        (part,) = (part for part in self._regular.parts if part.irrep.id == irrep_id)
        vectors = part.basis[:, 0]  # One copy of the irrep, (order, irrep size).
        matrices = vectors[self._table].swapaxes(1, 2) @ vectors  # (order, irrep size, irrep size)
        displacements = matrices - np.eye(part.irrep.size)
        by_character: dict[bytes, Subgroup] = {}
        for start in np.unique(self._classes):
            members = _maximal_stabilizer(displacements, start)
            character = np.bincount(self._classes[members], minlength=len(matrices))
            by_character.setdefault(character.tobytes(), tuple(members.tolist()))
        return sorted(by_character.values(), key=len, reverse=True)

    def field(self, subgroup: Sequence[int]) -> Field:
        """The group permuting the cosets of a subgroup."""
        firsts, coset_of = np.unique(self._table[:, subgroup].min(1), return_inverse=True)
        membership = np.eye(len(firsts))[coset_of]  # (order, cosets)
        action = partial(_on_cosets, self._regular, membership, firsts)
        return self._regular.symmetry.field(action, [self._regular])


def _on_cosets(regular: Field, membership: Array, firsts: Array, g: Any) -> Array:
    """Each coset goes where its first element does."""
    return membership.T @ regular(g)[:, firsts]


def _maximal_stabilizer(displacements: Array, start: int) -> Array:
    """Narrow a subspace down to what one element after another fixes of it, from `start` on, while any is left.

    Args:
        displacements: Each element's matrix minus the identity, `(order, size, size)`.
    """
    space = np.eye(displacements.shape[1])
    while True:
        moved = displacements @ space  # (order, size, dimension)
        distances, directions = np.linalg.eigh(moved.swapaxes(1, 2) @ moved)
        fixed = (distances < _MOVED).sum(1)
        narrowing = np.flatnonzero((fixed > 0) & (fixed < space.shape[1]))
        if not len(narrowing):
            return np.flatnonzero(fixed)
        element = start if start in narrowing else narrowing[0]
        space = space @ directions[element, :, : fixed[element]]
