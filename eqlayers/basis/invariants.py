"""The invariant vectors of a representation, where biases and means live."""

import numpy as np

from ..symmetry import Representation
from .constants import MakeConstant
from .sparse_map import SparseMap


def invariant_vectors(rep: Representation, constant: MakeConstant) -> SparseMap:
    """From coefficients, field by field in the user's order, to invariant vectors.

    On a permutation field the coefficient is the value of every coordinate, so on trivial fields the
    coefficients are the vector itself.
    """
    slots = rep.slots([field.invariants.shape[1] for field in rep.fields])
    which = np.zeros((max(slot.shape[1] for slot in slots), rep.size), dtype=np.int64)
    values = np.zeros(which.shape)
    for (field, index), slot in zip(rep.runs, slots):
        for t, vector in enumerate(field.invariants.T):
            which[t, index], values[t, index] = slot[:, t, None], vector
    return SparseMap(which, values, sum(slot.size for slot in slots), constant)
