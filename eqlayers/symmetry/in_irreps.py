"""A whole representation as irreps and one change of basis, as escnn shows it. The layers never form that matrix."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .irreps import IrrepId, Part
from .limits import check_matrix_size
from .matrices import Array


class InIrreps:
    runs: Sequence[Any]
    size: int
    _is_isotypic: bool

    @cached_property
    def _irrep_copies(self) -> list[tuple[Part, int, Array]]:
        """Each irreducible subspace as (part, copy within the field, the field's coordinates)."""
        copies = [
            (part, k, coordinates)
            for field, index in self.runs
            for part in field.parts
            for k in range(part.multiplicity)
            for coordinates in index
        ]
        if self._is_isotypic:
            return sorted(copies, key=lambda copy: (not copy[0].irrep.is_trivial, copy[0].irrep.id))
        return sorted(copies, key=lambda copy: copy[2][0])

    @property
    def irreps(self) -> list[IrrepId]:
        """The id of each irreducible block, in the order of the columns of `change_of_basis`."""
        return [part.irrep.id for part, _, _ in self._irrep_copies]

    @property
    def change_of_basis(self) -> Array:
        """The orthogonal `Q` for which `Q.T @ rep(g) @ Q` is block diagonal. Built on each call."""
        check_matrix_size(self.size)
        matrix, start = np.zeros((self.size, self.size)), 0
        for part, k, coordinates in self._irrep_copies:
            matrix[coordinates, start : start + part.irrep.size] = part.basis[:, k]
            start += part.irrep.size
        return matrix

    @property
    def change_of_basis_inv(self) -> Array:
        """The inverse of `change_of_basis`."""
        return self.change_of_basis.T
