"""Real harmonics on the circle and on the sphere, and how an orthogonal matrix mixes them."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from . import actions
from .field import Field
from .matrices import Array, read_count
from .representation import Group, Representation

MAX_DEGREE = 64
"""On the sphere. A matrix of this degree takes a tenth of a second, and the time grows with its fourth power."""

_ROUNDING = 1e-12


def read_degree(degree: Any, name: str) -> int:
    if read_count(degree, name, minimum=0) > MAX_DEGREE:
        raise ValueError(f"{name} must be at most {MAX_DEGREE}, got {degree}.")
    return int(degree)


def harmonics(degree: int, directions: Array) -> Array:
    """`(points, 2 or 3)` unit vectors to `(points, components)`: orthogonal functions of mean square one.

    On the circle they are the cosine and the sine. On the sphere they are e3nn's: y is the polar axis, the orders run
    from `-degree` to `degree`, and degree one is x, y, z.
    """
    if directions.shape[1] == 2:
        wave = math.sqrt(2) * (directions[:, 0] + 1j * directions[:, 1]) ** degree
        return np.stack([wave.real, wave.imag], axis=1) if degree else np.ones((len(directions), 1))
    x, y, z = directions.T
    columns = np.empty((len(directions), 2 * degree + 1))
    columns[:, degree] = _legendre(degree, 0, y)
    for order in range(1, degree + 1):
        wave = math.sqrt(2) * _legendre(degree, order, y) * (z + 1j * x) ** order
        columns[:, degree + order], columns[:, degree - order] = wave.real, wave.imag
    return columns


def _legendre(degree: int, order: int, height: Array) -> Array:
    """The normalized associated Legendre function, without its power of the sine, which loses digits at the poles."""
    value: Any = np.full_like(height, math.prod(math.sqrt(1 + 0.5 / k) for k in range(1, order + 1)))
    lower: Any = np.zeros_like(height)
    for step in range(order + 1, degree + 1):
        growth = math.sqrt((4 * step**2 - 1) / (step**2 - order**2))
        value, lower = (height * value - lower) * growth, value / growth
    return value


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


@cache
def raising(dimensions: int, degree: int) -> Array:
    """The `R` with `harmonics(degree, u) == R @ kron(harmonics(degree - 1, u), u)`. Rounding does not grow under it."""
    directions, weights = quadrature(dimensions, 2 * degree)
    pairs = harmonics(degree - 1, directions)[:, :, None] * directions[:, None]
    overlaps = harmonics(degree, directions).T * weights @ pairs.reshape(len(directions), -1)
    table = overlaps / np.square(overlaps[0]).sum()
    return np.where(np.abs(table) > _ROUNDING, table, 0.0)


def harmonic_action(degree: int, position: actions.Action, g: Any) -> Array:
    """How an element mixes the harmonics of a vector, given how it moves that vector."""
    return mixing(degree, position(g))


def harmonic_representations(
    symmetry: Group, position: actions.Action, made_of: Sequence[Field], max_degree: int
) -> list[Representation]:
    """The group mixing the harmonics of each degree from zero. `made_of` are the fields of a position."""
    reps = [symmetry.trivial_representation]
    for degree in range(1, max_degree + 1):
        action = partial(harmonic_action, degree, position)
        reps.append(Representation.of_action(symmetry, action, [*made_of, *reps[-1].fields]))
    return reps
