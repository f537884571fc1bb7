"""Irreducible representations over the reals, and the part of a field that each one fills."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .actions import Action
from .matrices import Array

IrrepId = tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Irrep:
    """An irrep in the one basis that every representation of its group uses for it."""

    id: IrrepId
    action: Action
    images: Array
    """Its matrices at the group's probes, `(probes, d, d)`."""
    units: Array
    """`(S, S, S)`: the matrices that commute with it are spanned by `kron(units[s], eye(d // S))`."""

    @property
    def size(self) -> int:
        return self.images.shape[-1]

    @property
    def is_trivial(self) -> bool:
        return self.size == 1 and bool((self.images > 0).all())

    @property
    def endomorphisms(self) -> Array:
        """`(S, d, d)`: orthogonal, each of squared norm d, the identity first."""
        return np.kron(self.units, np.eye(self.size // len(self.units)))


class Part(NamedTuple):
    """The copies of one irrep in a field: `basis[:, k]` is an orthonormal basis of the k-th."""

    irrep: Irrep
    basis: Array

    @property
    def multiplicity(self) -> int:
        return self.basis.shape[1]

    @property
    def size(self) -> int:
        """How many of the field's dimensions the copies fill."""
        return self.basis[0].size


def stacked(parts: Sequence[Part]) -> Array:
    """The parts side by side: a field's change of basis, columns ordered (irrep, copy, component)."""
    return np.concatenate([part.basis.reshape(len(part.basis), -1) for part in parts], axis=1)
