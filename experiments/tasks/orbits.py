"""Which rows of a table are exact images of one another under its symmetry."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import eqlayers as eq

# Each element costs a search through the rows. In a larger group, only chains of generators are followed.
MAX_SEARCHED_ORDER = 1000
# The elements are listed as matrices, which for a wide table may take 400 MB.
MAX_MATRIX_ENTRIES = 50_000_000
# Float64 rounding, as a share of the size of the values. Different measurements are never this close.
TOLERANCE = 1e-13


def orbit_numbers(rows: np.ndarray, rep: eq.Representation) -> np.ndarray:
    """A number for each of the distinct `rows` (rows, rep.size), which it shares with its images."""
    group = rep.group
    max_order = min(MAX_SEARCHED_ORDER, MAX_MATRIX_ENTRIES // rep.size**2)
    elements = group.elements if group.has_order_at_most(max_order) else group.generators
    # Columns that the group mixes are rounded together, and so share a scale.
    scale = np.ones(rep.size)
    for run in rep.runs:
        size = np.abs(rows[:, run.index]).max(axis=(0, 2))
        scale[run.index] = np.where(size > 0, size, 1.0)[:, None]
    sources, images = _image_pairs(rows / scale, map(rep, elements))
    links = coo_array((np.ones(len(sources)), (sources, images)), shape=(len(rows), len(rows)))
    return connected_components(links, directed=False)[1]


def _image_pairs(rows: np.ndarray, matrices: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The indices of rows, and those of their images under any of `matrices`."""
    # Along a random direction, only equal rows lie together. So sorting finds the one candidate for each image.
    direction = np.random.default_rng(0).normal(size=rows.shape[1])
    heights = rows @ direction
    order = np.argsort(heights)
    midpoints = (heights[order[1:]] + heights[order[:-1]]) / 2
    sources, images = [], []
    for matrix in matrices:
        moved_heights = rows @ (matrix.T @ direction)
        nearest = order[np.searchsorted(midpoints, moved_heights)]
        near = np.flatnonzero(np.abs(heights[nearest] - moved_heights) <= TOLERANCE * np.abs(direction).sum())
        moved = rows[near] @ matrix.T
        is_image = np.abs(moved - rows[nearest[near]]).max(axis=1) <= TOLERANCE
        # Two rows that differ only by rounding are not images of each other.
        has_moved = np.abs(moved - rows[near]).max(axis=1) > TOLERANCE
        sources.append(near[is_image & has_moved])
        images.append(nearest[sources[-1]])
    return np.concatenate(sources), np.concatenate(images)
