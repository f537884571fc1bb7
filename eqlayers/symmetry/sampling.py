"""The entries of irreps as functions on the group, at the points of a rule that averages over it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from .harmonics import mixing
from .intertwiners import find_copies
from .irreps import Irrep
from .matrices import Array
from .named_irreps import harmonic_kind
from .representation import Group

MAX_EXACT_ORDER = 512
"""A group of up to this order is sampled at all of its elements."""


class Samples(NamedTuple):
    """Functions that are orthonormal on the group."""

    values: Array
    """`(points, functions)`: for each irrep, and each of the columns that were asked for, that column's entries."""
    weights: Array
    """`(points,)`, summing to one."""


def at_all_elements(symmetry: Group, columns: Sequence[tuple[Irrep, int]]) -> Samples:
    """So many columns of each irrep of a finite group."""
    (regular,) = symmetry.regular_representation.fields
    bases = {part.irrep.id: part.basis for part in regular.parts}
    values = np.concatenate([bases[irrep.id][:, :count].reshape(regular.size, -1) for irrep, count in columns], axis=1)
    return Samples(math.sqrt(regular.size) * values, np.full(regular.size, 1 / regular.size))


class _Harmonic(NamedTuple):
    degree: int
    is_twisted: bool
    """Whether it takes the determinant too."""
    basis: Array
    """From the irrep's own basis to that of the harmonics."""
    columns: int


class RotationGrid:
    """So many columns of irreps that are harmonics, on a grid of the rotations and reflections of the plane or space.

    The first column is the one that turns about the pole leave alone. If each irrep needs no other, the functions are
    those on the sphere, and the grid has no third angle.
    """

    def __init__(self, symmetry: Group, columns: Sequence[tuple[Irrep, int]]) -> None:
        space = symmetry.space
        positions = None if space is None else np.stack([space._matrix(g) for g in symmetry.probes])
        self._harmonics = [_as_harmonic(symmetry, irrep, count, positions) for irrep, count in columns]
        assert positions is not None
        self._dimensions = positions.shape[-1]
        self._is_on_sphere = all(own.columns == 1 for own in self._harmonics)
        is_natural = self._is_on_sphere and not any(own.is_twisted for own in self._harmonics)
        self._needs_mirror = np.linalg.det(positions).min() < 0 and not is_natural
        self.least_resolution = 2 * max(own.degree for own in self._harmonics) + 2
        """From it on, the functions are orthonormal on the grid too."""

    def points(self, resolution: int) -> int:
        return math.prod(map(len, self._factors(resolution)[0]))

    def samples(self, resolution: int, is_turned: bool = False) -> Samples:
        """With an even number of points on a circle. A turned grid has its points between those of the other."""
        turn = is_turned * (np.pi / resolution if self._dimensions == 2 else 1.0)
        factors, weights = self._factors(resolution)
        tilt = _turns(self._dimensions, [turn], axis=(1, 2, 3))
        values = []
        for degree, is_twisted, basis, count in self._harmonics:
            size = len(basis)
            from_the_pole = np.argsort(np.abs(np.arange(size) - degree * (self._dimensions == 3)), kind="stable")
            vectors = math.sqrt(size) * np.eye(size)[None, from_the_pole[:count]]  # (points, columns, size)
            for factor in reversed([tilt, *factors]):
                matrices = np.stack([_matrix(degree, is_twisted, g) for g in factor])
                vectors = np.einsum("gij,pcj->gpci", matrices, vectors).reshape(-1, count, size)
            values.append((vectors @ basis).reshape(len(vectors), -1))
        return Samples(np.concatenate(values, axis=1), weights)

    def _factors(self, resolution: int) -> tuple[list[Array], Array]:
        """Lists of matrices, whose products in turn are the points, and the weights of those."""
        circle = _turns(self._dimensions, 2 * np.pi * np.arange(resolution) / resolution, axis=(0, 1, 0))
        factors, weights = [circle], np.ones(1)
        if self._dimensions == 3:
            heights, weights = np.polynomial.legendre.leggauss(resolution // 2)
            factors += [_turns(3, np.arccos(heights), axis=(1, 0, 0))] + ([] if self._is_on_sphere else [circle])
        if self._needs_mirror:
            factors.append(np.stack([np.eye(self._dimensions), np.diag([1, -1, 1][: self._dimensions])]))
        later = math.prod(map(len, factors)) // (resolution * len(weights))
        weights = np.tile(np.repeat(weights, later), resolution)
        return factors, weights / weights.sum()


def _turns(dimensions: int, angles: Sequence[float] | Array, axis: tuple[int, int, int]) -> Array:
    """In the plane, the axis is the one across it."""
    unit = np.array(axis if dimensions == 3 else (0, 0, 1), dtype=float)
    return Rotation.from_rotvec(np.outer(angles, unit / np.linalg.norm(unit))).as_matrix()[:, :dimensions, :dimensions]


def _matrix(degree: int, is_twisted: bool, g: Array) -> Array:
    return mixing(degree, g) * (np.sign(np.linalg.det(g)) if is_twisted else 1)


def _as_harmonic(symmetry: Group, irrep: Irrep, columns: int, positions: Array | None) -> _Harmonic:
    if positions is None or (kind := harmonic_kind(irrep.images, positions)) is None:
        raise ValueError(
            f"Cannot sample functions on {symmetry}. That takes a group of at most {MAX_EXACT_ORDER} elements, or one "
            "of the plane or of space whose irreps have a frequency or a degree. EquivGate suits any group."
        )
    basis = find_copies([_matrix(*kind, g) for g in positions], irrep.images)[:, 0]
    return _Harmonic(*kind, basis, columns)
