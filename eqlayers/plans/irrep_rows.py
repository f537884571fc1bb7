"""Features sorted by irrep, for the layers that work on irreps and not on fields."""

from collections.abc import Mapping

import numpy as np

from ..symmetry import Representation
from ..symmetry.irreps import IrrepId
from ..symmetry.matrices import Array
from .coefficients import Side
from .rows import Piece, RowPlan


def to_irreps(rep: Representation, rows: Mapping[IrrepId, Array], size: int) -> RowPlan:
    """From the user's coordinates to the components of each copy of each irrep.

    Args:
        rows: For each irrep, where its components go, `(irrep size, multiplicity)`. Copies are counted in the order
            of the user's coordinates.
        size: Of the result.
    """
    side, pieces = Side.of(rep), []
    for irrep_id, holders in side.holders.items():
        ranks = np.argsort(np.argsort(side.first_coordinates(irrep_id), kind="stable"))
        for holder in holders:
            matrix = holder.basis.reshape(len(holder.basis), -1).T  # (multiplicity in a field * component, field size)
            outputs = rows[irrep_id][:, ranks[holder.numbers]].swapaxes(0, 1)  # (that multiplicity, component, copies)
            pieces.append(Piece(matrix, outputs.reshape(len(matrix), -1), holder.coordinates.T))
    return RowPlan(pieces, (size, rep.size))
