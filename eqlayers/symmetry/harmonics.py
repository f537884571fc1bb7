"""Real harmonics on the circle and on the sphere, and how an orthogonal matrix mixes them."""

import math
from functools import cache

import numpy as np
from scipy.special import lpmv

from .matrices import Array


def harmonics(degree: int, directions: Array) -> Array:
    """`(points, 2 or 3)` unit vectors to `(points, components)`: orthogonal functions of mean square one."""
    azimuth = np.arctan2(directions[:, 1], directions[:, 0])
    columns = []
    for order in [degree] if directions.shape[1] == 2 else range(degree + 1):
        height = np.ones(len(directions))
        if directions.shape[1] == 3:
            norm = (2 * degree + 1) * math.factorial(degree - order) / math.factorial(degree + order)
            height = math.sqrt(norm) * lpmv(order, degree, directions[:, 2].clip(-1, 1))
        if order == 0:
            columns.append(height)
        else:
            columns += [math.sqrt(2) * height * wave(order * azimuth) for wave in (np.cos, np.sin)]
    return np.stack(columns, axis=1)


@cache
def quadrature(dimensions: int, degree: int) -> tuple[Array, Array]:
    """Directions `(points, dimensions)`, and weights that average polynomials up to this degree exactly.

    The rule has all the symmetries of a square or a cube.
    """
    count = 4 * (degree // 4 + 1)
    azimuth = 2 * np.pi * (np.arange(count) + 0.5) / count
    circle = np.stack([np.cos(azimuth), np.sin(azimuth)], axis=1)
    if dimensions == 2:
        return circle, np.full(count, 1 / count)
    heights, weights = np.polynomial.legendre.leggauss(count // 2)
    rings = [np.column_stack([math.sqrt(1 - height**2) * circle, np.full(count, height)]) for height in heights]
    about_each_axis = [np.roll(np.concatenate(rings), shift, axis=1) for shift in range(3)]
    return np.concatenate(about_each_axis), np.tile(np.repeat(weights / (6 * count), count), 3)


def mixing(degree: int, matrix: Array) -> Array:
    """The `D` with `harmonics(matrix @ u) == D @ harmonics(u)`."""
    directions, weights = quadrature(len(matrix), 2 * degree)
    return harmonics(degree, directions @ matrix.T).T * weights @ harmonics(degree, directions)
