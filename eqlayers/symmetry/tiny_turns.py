"""Find out whether short words in some generators stay too close together to tell irreps apart."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag, orth

from . import actions
from .cycles import products
from .decomposition import decompose
from .matrices import Array

_TINY_ANGLE = 1e-3
"""Radians. Short words in larger turns give each frequency its own irrep id."""

_MAX_SIZE = 16
"""Turns that mix more coordinates than this are not tried, since the trial squares their number."""


def confuse_irreps(generators: Sequence[Array], words: Array, slack: float) -> bool:
    """Whether, with these probes, the space of a tiny turn and its tensor square cannot be decomposed together."""
    probes = np.concatenate([generators, words])
    for matrix in (matrix for matrix, length in products(generators) if length <= 2):
        values, vectors = np.linalg.eig(matrix)
        angles = np.where(np.angle(values) > 2 * np.pi * slack, np.angle(values), np.inf)
        if angles.min() > _TINY_ANGLE:
            continue
        vector = vectors[:, angles.argmin()]
        if (space := _invariant_space(np.column_stack([vector.real, vector.imag]), probes)) is None:
            continue
        images = np.stack([block_diag(image, np.kron(image, image)) for image in space.T @ probes @ space])
        try:
            decompose(images, actions.standard)
        except ValueError:
            return True
    return False


def _invariant_space(space: Array, probes: Array) -> Array | None:
    """Orthonormal columns for the smallest invariant space that holds these, unless it is too large."""
    while space.shape[1] <= _MAX_SIZE:
        wider = orth(np.concatenate([space, *(probes @ space)], axis=1), rcond=1e-8)
        if wider.shape[1] == space.shape[1]:
            return wider
        space = wider
    return None
