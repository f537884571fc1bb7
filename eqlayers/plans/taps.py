"""What the taps of a kernel are, as a representation.

Where the group maps the grid to itself, they are the kernel's points, which it permutes. A finer turn moves points to
where there are none. Then the taps are *stencils*: a ring about the centre, times a harmonic of the direction. The
group mixes those of one ring and degree, and each is a fixed sum of the points.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from ..symmetry import Representation, direct_sum
from ..symmetry.grids import Grid, centred_offsets
from ..symmetry.harmonics import harmonics, quadrature
from ..symmetry.matrices import Array

PROFILES = ("interpolated", "escnn")
"""How a ring becomes a sum of points. The first is the default; the second holds the kernels that escnn has trained."""

_HALF_WIDTH = 0.6
"""A ring is three circles this far apart, since a thin one would respond to detail that the grid cannot hold."""

_DAMPING = 0.75
"""A stencil's size falls with this power of one more than its degree. High degrees have the larger errors."""

_MAX_SPLINE_DEGREE = 5
"""A polynomial through more points than this one swings widely between them."""

_ESCNN_WIDTH, _ESCNN_OUTER_WIDTH = 0.6, 0.4
"""The standard deviations of escnn's Gaussian rings."""


class Taps(NamedTuple):
    rep: Representation
    stencils: Array | None
    """`(rep.size, points)`, or None where the taps are the points themselves."""


@lru_cache(maxsize=64)
def taps_of(grid: Grid, shape: tuple[int, ...], profile: str) -> Taps:
    """The taps of a kernel. Equal layers share them, and so decompose them once."""
    smooth = [axis for axis in grid.smooth_axes if shape[axis] > 1]
    others = [axis for axis in range(grid.dimensions) if axis not in smooth and shape[axis] > 1]
    points = grid.permuting([shape[axis] for axis in others], others)
    if not smooth:
        return Taps(points, None)
    size = shape[smooth[0]]
    radii = _radii(size)
    degrees = grid.harmonics(max(radii))
    rings = []
    for degree, own in radii.items():
        for radius in own:
            if profile == "escnn":
                ring = _gaussian_ring(len(smooth), size, radius, degree)
            else:
                ring = _interpolated_ring(len(smooth), size, radius, degree)
            rings.append(ring / _mean_norm(ring) / (1 + degree) ** _DAMPING)
    rep = direct_sum(len(own) * degrees[degree] for degree, own in radii.items()).tensor(points)
    stencils = np.kron(np.concatenate(rings), np.eye(points.size))
    stencils = stencils.reshape(rep.size, *(shape[axis] for axis in smooth + others))
    stencils = stencils.transpose(0, *(1 + np.argsort(smooth + others))).reshape(rep.size, -1)
    return Taps(rep, stencils / _mean_norm(stencils))


def _mean_norm(stencils: Array) -> float:
    """One factor for a whole ring, as any other would keep the group from mixing its stencils."""
    return float(np.sqrt(np.square(stencils).sum(1).mean()))


def _radii(size: int) -> dict[int, list[float]]:
    """For each degree, the rings that can carry it without aliasing. For odd sizes these are escnn's."""
    radii: dict[int, list[float]] = {}
    for diameter in range((size - 1) % 2, size, 2):
        highest = diameter - (diameter > 0 and diameter % 4 == 0)
        for degree in range(1 + (min(highest, 2) if diameter == size - 1 else highest)):
            radii.setdefault(degree, []).append(diameter / 2)
    return radii


def _interpolated_ring(dimensions: int, size: int, radius: float, degree: int) -> Array:
    """`(components, points)`: the mean over a ring of a harmonic times the spline through the points.

    The ring itself turns exactly, so the only error is that of the spline, which is small for a smooth image.
    """
    if size == 3 or radius == 0:
        # This radius gives the gradient and the Laplacian whose leading errors do not depend on the direction.
        return _on_circle(dimensions, size, radius * math.sqrt((dimensions + 2) / 3), degree)
    radii = (radius + _HALF_WIDTH * np.array([-1, 0, 0, 1])).clip(0, (size - 1) / 2)
    return np.mean([_on_circle(dimensions, size, each, degree) for each in radii], axis=0)


def _on_circle(dimensions: int, size: int, radius: float, degree: int) -> Array:
    nodes = centred_offsets([size])[:, 0]
    spline = make_interp_spline(nodes, np.eye(size), k=min(size - 1, _MAX_SPLINE_DEGREE))
    directions, weights = quadrature(dimensions, degree + 4 * size)
    shares, *others = spline(radius * directions.T)  # For each axis, (directions, size).
    for other in others:
        shares = (shares[:, :, None] * other[:, None]).reshape(len(directions), -1)
    return harmonics(degree, directions).T * weights @ shares


def _gaussian_ring(dimensions: int, size: int, radius: float, degree: int) -> Array:
    """`(components, points)`: a harmonic times a Gaussian about the ring, at each point."""
    offsets = centred_offsets([size] * dimensions)
    lengths = np.linalg.norm(offsets, axis=1)
    if radius == 0:
        return (lengths == 0).astype(float)[None]
    width = _ESCNN_OUTER_WIDTH if 2 * radius == size - 1 else _ESCNN_WIDTH
    values = np.exp(-np.square((lengths - radius) / width) / 2) * ((lengths > 0) | (degree == 0))
    return harmonics(degree, offsets / np.where(lengths > 0, lengths, 1)[:, None]).T * values
