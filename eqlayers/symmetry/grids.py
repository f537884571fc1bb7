"""How a group moves a grid: about its centre, by matrices on the axes of the array."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from . import actions
from .convert import RepresentationLike, as_representation
from .field import Field
from .harmonics import harmonic_representations
from .matrices import Array, components, distance, permutation_matrix, support
from .matrix_group import MatrixGroup
from .representation import Group, Representation, check_same_group

_ON_GRID = 1e-6
"""A matrix this close to whole numbers maps the grid to itself. escnn finds some of its matrices numerically."""

_MAX_SEARCHED = 2048
"""The search for the elements that keep the grid lists at most so many of the group's matrices."""


class Grid:
    """The action of a group on the positions of a grid.

    Args:
        space: How a position transforms.
        axes: Which component of a position runs along which axis of the array. With `"image"`, as in escnn, x runs
            along the last axis, and y and z against the axes before it. With `"array"`, the k-th runs along the k-th.

    Attributes:
        images: `(probes, dimensions, dimensions)`: the matrices of the group's probes, on the array's axes.
        is_exact: Whether every element maps the grid to itself.
    """

    def __init__(self, space: Representation, axes: str = "image") -> None:
        if axes not in ("image", "array"):
            raise ValueError(f"axes is 'image' or 'array', got {axes!r}.")
        self.space, self.axes, self.dimensions = space, axes, space.size
        self._frame = np.eye(space.size)  # From an offset in the array to a position.
        if axes == "image":
            self._frame = self._frame[::-1] * np.where(np.arange(space.size) == 0, 1, -1)[:, None]
        self.images = np.stack([self.matrix(g) for g in space.symmetry.probes])
        self.is_exact = keeps_grid(self.images)

    @classmethod
    def of(
        cls, reps: Sequence[Representation], dimensions: int | None, grid: RepresentationLike | None, axes: str
    ) -> Grid:
        """The action that a layer between these representations is given, or else the one that they imply."""
        space = _implied_space(reps, dimensions) if grid is None else as_representation(grid)
        check_same_group(*reps, space)
        if space.size != (dimensions or min(space.size, 3)):
            raise ValueError(
                f"The grid has {dimensions or 'at most 3'} axes, but its positions transform as {space}, of size "
                f"{space.size}. Pass `grid=`, a representation with one coordinate for each axis."
            )
        return cls(space, axes)

    @property
    def symmetry(self) -> Group:
        return self.space.symmetry

    def matrix(self, g: Any) -> Array:
        """How an element moves an offset from the grid's centre."""
        matrix = self._frame.T @ self.space._matrix(g) @ self._frame
        return np.round(matrix) + 0.0 if keeps_grid(matrix) else matrix

    @cached_property
    def linked_axes(self) -> list[Array]:
        """The sets of axes that the group turns into each other."""
        return components(support(self.images, _ON_GRID))

    @cached_property
    def turned_axes(self) -> list[int]:
        """The axes whose two ends must be treated alike, because the group does more than swap them with others."""
        is_plain = ((self.images == 0) | (self.images == 1)).all(axis=(0, 1))
        return sorted(int(axis) for axes in self.linked_axes if not is_plain[axes].all() for axis in axes)

    @cached_property
    def smooth_axes(self) -> list[int]:
        """The axes in whose plane or space some element turns by less than a right angle."""
        return [int(axis) for axes in self.linked_axes if not keeps_grid(self.images[:, axes]) for axis in axes]

    def require_equal(self, name: str, values: Sequence[Any]) -> None:
        """Refuse a setting, one value for each axis, that differs between axes which the group exchanges."""
        for axes in self.linked_axes:
            if len({values[axis] for axis in axes}) > 1:
                raise ValueError(
                    f"{self.symmetry} turns the axes {axes.tolist()} of the grid into each other, so they need the "
                    f"same {name}; got {tuple(values)}."
                )

    @cached_property
    def exact_elements(self) -> list[Any]:
        """Elements that map the grid to itself: the generators that do, and one for each other way of moving it."""
        seeds = [(g, self.matrix(g)) for g in self.symmetry.finite_generators]
        found, seen = list(seeds), {_key(matrix) for _, matrix in seeds}
        for g, matrix in found:
            for seed, step in seeds:
                if (key := _key(step @ matrix)) not in seen and len(seen) < _MAX_SEARCHED:
                    seen.add(key)
                    found.append((seed @ g, step @ matrix))
        return [g for g, matrix in found if keeps_grid(matrix)]

    def permuting(self, shape: Sequence[int], axes: Sequence[int]) -> Representation:
        """The group permuting the points of a box on some axes, which it must map to itself. The last runs fastest."""
        offsets = centred_offsets(shape)
        if (self.images[:, axes][:, :, axes] == np.eye(len(axes))).all():
            return len(offsets) * self.symmetry.trivial_representation
        # No orbit holds two points that differ in more than the order and the signs of their offsets.
        _, shell, counts = np.unique(np.sort(np.abs(offsets), axis=1), axis=0, return_inverse=True, return_counts=True)
        runs: list[tuple[Field, Array]] = []
        for points in np.split(np.argsort(shell.ravel(), kind="stable"), np.cumsum(counts)[:-1]):
            images = np.stack([_moved_points(offsets[points], matrix[np.ix_(axes, axes)]) for matrix in self.images])
            for orbit in components(support(images)):
                action = partial(_on_points, self, axes, offsets[points[orbit]])
                field = self.symmetry.field(action, self.space.fields, images[:, orbit[:, None], orbit])
                runs.append((field, points[orbit][None]))
        return Representation(self.symmetry, runs)

    def harmonics(self, max_degree: int) -> list[Representation]:
        """The group mixing the harmonics of the `smooth_axes`, for each degree from zero."""
        position = partial(actions.on_coordinates, self.matrix, np.array(self.smooth_axes))
        return harmonic_representations(self.symmetry, position, self.space.fields, max_degree)

    def moved(self, values: Array, matrix: Array) -> Array:
        """An array `(..., *grid, features)` with its points moved by a matrix that keeps the grid."""
        first = values.ndim - 1 - self.dimensions
        sources = np.abs(matrix).argmax(1)
        turned = values.transpose(*range(first), *(first + sources), values.ndim - 1)
        return np.flip(turned, tuple(first + np.flatnonzero(matrix.sum(1) < 0)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and (self.space, self.axes) == (other.space, other.axes)

    def __hash__(self) -> int:
        return hash((self.space, self.axes))

    def __deepcopy__(self, memo: dict[int, Any]) -> Grid:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "exact_elements"}  # escnn's do not pickle.


def keeps_grid(matrices: Array) -> bool:
    return distance(matrices, np.round(matrices)) < _ON_GRID


def centred_offsets(shape: Sequence[int]) -> Array:
    """`(points, axes)`: each point of a box less its centre. The last axis runs fastest."""
    points = np.array(list(np.ndindex(*shape)), dtype=float)
    return points - (np.array(shape) - 1) / 2


def _implied_space(reps: Sequence[Representation], dimensions: int | None) -> Representation:
    symmetry = reps[0].symmetry
    spaces = [rep.symmetry.base_space for rep in reps if rep.symmetry.base_space is not None]
    if any(space != spaces[0] for space in spaces):
        raise ValueError("These escnn field types have different base spaces. Build both from one gspace.")
    if spaces:
        return spaces[0]
    if dimensions == 1:
        return symmetry.trivial_representation
    if isinstance(symmetry, MatrixGroup):
        return symmetry.standard_representation
    raise ValueError(
        f"{reps[0]} does not say how {symmetry} moves the grid. Pass a FieldType whose gspace has a base space, or "
        "`grid=`, the representation of a position."
    )


def _key(matrix: Array) -> bytes:
    return (np.round(matrix, 5) + 0.0).tobytes()


def _moved_points(offsets: Array, matrix: Array) -> Array:
    targets = np.abs((offsets @ matrix.T)[:, None] - offsets).sum(2).argmin(1)
    return permutation_matrix(targets)


def _on_points(grid: Grid, axes: Sequence[int], offsets: Array, g: Any) -> Array:
    return _moved_points(offsets, grid.matrix(g)[np.ix_(axes, axes)])
