"""The irreps of space by degree and parity, and those of the plane by frequency. Both are harmonics."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np

from . import actions
from .field import Field
from .harmonics import harmonic_action, read_degree
from .matrices import Array, distance, read_count
from .representation import Group, Representation

_PARITIES = {1: 1, -1: -1, "e": 1, "o": -1, "even": 1, "odd": -1}

_SAME_CHARACTER = 1e-7
_MAX_FREQUENCY = 1024
"""Its matrices are found from eight times as many points."""


def named_irrep(group: Group, order: int | None, degree: int, parity: int | str | None) -> Representation:
    """`MatrixGroup.irrep`, for a group of this order."""
    dimensions = len(group.generators[0])
    if dimensions not in (2, 3):
        raise ValueError(
            f"Only groups of the plane and of space have irreps by frequency or degree, and {group} acts on "
            f"{dimensions} coordinates. Use `standard_representation` and tensor products, or `lift` from a factor."
        )
    if dimensions == 3:
        degree = read_degree(degree, "The degree")
    elif (degree := read_count(degree, "The frequency", minimum=0)) > (highest := _highest_frequency(group, order)):
        raise ValueError(f"The frequencies of {group} go from 0 to {highest}, got {degree}.")
    natural = 1 if dimensions == 2 else (-1) ** degree
    return _irrep(group, group.name, degree, is_twisted=parity is not None and _read_parity(group, parity) != natural)


def _has_mirrors(group: Group) -> bool:
    return bool(np.linalg.det(group.generators).min() < 0)


def _highest_frequency(group: Group, order: int | None) -> int:
    return _MAX_FREQUENCY if order is None else min(order // (4 if _has_mirrors(group) else 2), _MAX_FREQUENCY)


def _read_parity(group: Group, parity: Any) -> int:
    if not _has_mirrors(group):
        raise ValueError(f"{group} has no reflections, so its irreps have no parity; got {parity!r}. Leave it out.")
    if not isinstance(parity, int | np.integer | str) or parity not in _PARITIES:
        raise ValueError(f"The parity is 1 or 'e' for even, and -1 or 'o' for odd; got {parity!r}.")
    return _PARITIES[parity]


@lru_cache(maxsize=256)
def _irrep(group: Group, name: str, degree: int, is_twisted: bool) -> Representation:
    """The name is an argument since equal groups may print differently."""
    rep = Representation.of_action(group, partial(harmonic_action, degree, actions.standard))
    if is_twisted:
        rep = rep.tensor(Representation.of_action(group, partial(actions.determinant, actions.standard)))
    if len(group.generators[0]) == 2 and rep.fields[0].size == 1:
        rep = rep[:1]  # At a polygon's highest frequency, the cosine and the sine do not mix.
    if len(rep.irreps) > 1:
        raise ValueError(
            f"The harmonics of degree {degree} split into several irreps of {group}. For all of them together, use "
            f"`groups.orthogonal({len(group.generators[0])}).irrep({degree}).restrict(G)`."
        )
    return rep


def harmonic_kind(images: Array, positions: Array) -> tuple[int, bool] | None:
    """The degree of the harmonics with these matrices in some basis, and whether they take the determinant too.

    Args:
        images: `(probes, size, size)`.
        positions: `(probes, 2 or 3, 2 or 3)`: how the same elements move a position.
    """
    size, character = images.shape[-1], np.trace(images, axis1=1, axis2=2)
    signs = np.sign(np.linalg.det(positions))
    for degree, expected in _characters(size, positions, signs):
        for is_twisted in (False, True):
            if distance(character, expected * signs if is_twisted else expected) < _SAME_CHARACTER:
                return degree, is_twisted
    return None


def _characters(size: int, positions: Array, signs: Array) -> Iterator[tuple[int, Array]]:
    """The degrees whose harmonics have this size, each with its traces."""
    if size == 1:
        yield 0, np.ones(len(positions))
    elif positions.shape[-1] == 3 and size % 2:
        degree, cosines = size // 2, (signs * np.trace(positions, axis1=1, axis2=2) - 1) / 2  # Of each turn's angle.
        yield degree, signs**degree * np.polynomial.chebyshev.chebval(cosines, [1] + [2] * degree)
    elif positions.shape[-1] == size == 2:
        angles = np.arctan2(positions[:, 1, 0], positions[:, 0, 0])
        for frequency in range(1, _MAX_FREQUENCY + 1):
            yield frequency, (1 + signs) * np.cos(frequency * angles)


def irrep_name(field: Field, group: Group) -> str | None:
    """`1o` for O(3), `degree 1` for SO(3), or `frequency 2` in the plane, if the field is such an irrep."""
    positions = np.stack(group.probes)
    if (kind := harmonic_kind(field.images, positions)) is None:
        return None
    degree, is_twisted = kind
    if positions.shape[-1] == 2:
        return f"frequency {degree}" if degree > 1 else None
    return f"{degree}{'eo'[(degree + is_twisted) % 2]}" if _has_mirrors(group) else f"degree {degree}"
