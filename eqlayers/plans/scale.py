"""The default factor between a layer's stored coefficients and those of its basis. Checkpoints record it.

Adam moves each parameter by about the learning rate. A plain weight is one entry of its matrix, but an element of the
basis is spread thinly over many, so that the same step on its coefficient would move them far less: by about
`1 / sqrt(order)` between regular fields. The scale makes up for that.
"""

import math

import numpy as np

from ..symmetry.irreps import IrrepId
from ..symmetry.matrices import Array
from .coefficients import CoefficientLayout, Side

_DIGITS = 3


def choose_scale(layout: CoefficientLayout) -> float:
    """The scale with which unit steps of all coefficients move the matrix's entries by one, in root mean square.

    Entries that the symmetry keeps at zero do not count, since a dense layer cannot move them either. So the scale
    is 1 between scalars, and between fields that are irreps, where a coefficient is an entry of the matrix.

    Examples:
        >>> import eqlayers as eq
        >>> regular = eq.groups.cyclic(2).regular_representation
        >>> vector = eq.groups.orthogonal(3).standard_representation
        >>> [choose_scale(eq.GroupHomomorphismBasis(rep, rep).layout) for rep in (regular, vector)]
        [1.41, 1.0]
    """
    if not layout.dim:
        return 1.0
    squared_norm = sum(block.dim * block.irrep.size for block in layout.blocks.values())  # Of the unscaled step.
    return float(f"{math.sqrt(_filled_entries(layout) / squared_norm):.{_DIGITS}g}")


def _filled_entries(layout: CoefficientLayout) -> float:
    """About how many entries of the matrix can differ from zero.

    The entries between two fields are divided among their coefficients. But an irrep of size `d` maps like the
    identity, so its coefficient fills at most one entry in `d`.
    """
    per_pair = np.zeros((len(layout.out_side.runs), len(layout.in_side.runs)))  # Coefficients between two fields.
    blocks = []
    for irrep_id, block in layout.blocks.items():
        out_runs, out_multiplicities, rows = _holders(layout.out_side, irrep_id)
        in_runs, in_multiplicities, columns = _holders(layout.in_side, irrep_id)
        pairs = out_runs[:, None], in_runs
        coefficients = block.shape[2] * np.outer(out_multiplicities, in_multiplicities)  # (out runs, in runs)
        per_pair[pairs] += coefficients
        blocks.append((pairs, coefficients * np.outer(rows, columns), block.irrep.size))
    return sum(float((entries / np.maximum(per_pair[pairs], size)).sum()) for pairs, entries, size in blocks)


def _holders(side: Side, irrep_id: IrrepId) -> Array:
    """`(3, runs that hold the irrep)`: each one's number, the irrep's multiplicity in a field, and the run's size."""
    return np.array([(each.run, each.basis.shape[1], each.coordinates.size) for each in side.holders[irrep_id]]).T
