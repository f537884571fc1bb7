"""The mirrors and turns that are worth trying on a robot, and the exact group next to those that fit."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from ..symmetry.matrices import Array, distance, polar
from .bodies import Body, reach_of

ALONG_AXES = [np.diag(signs) for signs in product([1.0, -1.0], repeat=3)]
"""The identity is the first."""

SAME = 0.02
"""Candidates that are closer than this are one. That tells apart the turns of a robot with 100 legs."""

_LOOSE = 0.1
"""Vectors may be images of each other if their lengths and angles agree so far, in units of the reach."""

_ROUGH_FIT = 0.03
"""A candidate is worth the full comparison if it takes half of all vectors so close to others."""

_ROUNDING = 3e-3
_ROUND_ENTRIES = np.append(np.cos(np.radians(np.setdiff1d(np.arange(0, 181, 15), 90))), 0.0)


def candidates(base: Body) -> Iterator[Array]:
    """Each way of sending two vectors of the robot to others like them. An orthogonal matrix is known by those."""
    reach, bodies = reach_of(base), base.subtree[1:]
    vectors: list[tuple[tuple[str, int], Array]] = [(("pivot", body.depth), body.pivot / reach) for body in bodies]
    vectors += [(("axis", body.depth), sign * body.axis) for body in bodies for sign in (1, -1)]
    for _ in range(2):
        kind, first = max(vectors, key=lambda entry: np.linalg.norm(entry[1]))
        other_kind, second = max(vectors, key=lambda entry: np.linalg.norm(np.cross(first, entry[1])))
        if np.linalg.norm(np.cross(first, second)) > _LOOSE:
            break
        vectors += [(("centre", body.depth), body.centre / reach) for body in bodies]  # The joints lie on one line.
    else:
        return
    firsts, seconds = ([vector for own, vector in vectors if own == wanted] for wanted in (kind, other_kind))
    given, points = np.array([first, second]), KDTree([vector for _, vector in vectors])
    for images in map(np.array, product(firsts, seconds)):
        if distance(images @ images.T, given @ given.T) < _LOOSE:
            normals = np.outer(np.cross(*images), np.cross(first, second))
            for matrix in (polar(images.T @ given + sign * normals) for sign in (1, -1)):
                if np.median(points.query(points.data @ matrix.T)[0]) < _ROUGH_FIT:
                    yield matrix


def position_of(matrix: Array, matrices: Sequence[Array]) -> int | None:
    gaps = np.abs(np.array(matrices) - matrix).max(axis=(1, 2))
    return int(gaps.argmin()) if gaps.min() < SAME else None


def generated(fitting: Sequence[Array]) -> tuple[list[int], list[int]]:
    """The positions of generators and of all elements of a group among matrices, of which the first is the identity.

    At the edge of the tolerance, two may fit and their product not. The later one is then left out.
    """
    generators: list[int] = []
    elements = [0]
    for number in range(len(fitting)):
        if number not in elements and (larger := _closure(fitting, [*generators, number])) is not None:
            generators, elements = [*generators, number], larger
    return generators, elements


def _closure(fitting: Sequence[Array], generators: list[int]) -> list[int] | None:
    elements = [0]
    for element in elements:
        for generator in generators:
            if (result := position_of(fitting[generator] @ fitting[element], fitting)) is None:
                return None
            if result not in elements:
                elements.append(result)
    return elements


def exact(elements: Sequence[Array]) -> Array:
    """An exact group next to a rounded one. It has round angles, and keeps to the axes, where it nearly does."""
    matrices = np.array(elements)
    rounded = _ROUND_ENTRIES[np.abs(matrices[..., None] - _ROUND_ENTRIES).argmin(-1)]
    is_round = distance(rounded, matrices) < _ROUNDING and distance(rounded @ rounded.swapaxes(1, 2), np.eye(3)) < 1e-12
    if is_round:
        return rounded
    matrices = polar(np.where(np.abs(matrices).max(0) < _ROUNDING, 0.0, matrices))
    table = np.array([[position_of(g @ h, elements) for h in elements] for g in elements])
    for _ in range(5):  # The mean of (g h) h⁻¹ over all h squares the error of g.
        matrices = polar(np.einsum("ghij,hkj->gik", matrices[table], matrices))
    return np.where(np.abs(matrices) < 1e-14, 0.0, matrices)


def in_words(matrix: Array) -> str:
    is_mirrored = np.linalg.det(matrix) < 0
    turn = Rotation.from_matrix(-matrix if is_mirrored else matrix).as_rotvec(degrees=True)
    if (angle := np.linalg.norm(turn)) < 1:
        return "the inversion" if is_mirrored else "the identity"
    axis = np.round(turn / angle, 2) + 0.0
    letter = "xyz"[np.abs(axis).argmax()] if np.count_nonzero(axis) == 1 else None
    if is_mirrored and angle > 179:
        return f"the mirror {letter} → -{letter}" if letter else f"the mirror across {axis.tolist()}"
    about = f"{angle * axis.sum():.0f}° about {letter}" if letter else f"{angle:.0f}° about {axis.tolist()}"
    return f"the turn by {about.replace('-180', '180')}" + (" with the inversion" if is_mirrored else "")
