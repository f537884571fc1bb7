"""The changes of basis that coefficients refer to, as plain data for a checkpoint."""

from itertools import groupby
from typing import Any

import numpy as np
from torch import Tensor

from ..symmetry import actions
from ..symmetry.irreps import Irrep, Part
from ..symmetry.matrices import Array, gaussian
from .constants import Constant
from .layout import Frame, Layout, Side
from .synthesis import plan_synthesis

_CHECK_DIGITS = 7
"""Changes of basis that agree this far in a generic sum of their entries are the same."""


def describe(layout: Layout) -> dict[str, Any]:
    """Data from which `restore` rebuilds the layout without the group.

    | Key | Content |
    |---|---|
    | `units` | For each irrep, its endomorphisms, flattened |
    | `fields` | For each distinct field, `[irrep, multiplicity, irrep size]` for each of its parts |
    | `sides` | For each run of the input and of the output, its field and its coordinates |
    | `entries` | The parts' changes of basis, one after another |
    | `check` | A generic sum of those entries, which tells them apart even after they have been rounded |
    """
    places = {irrep_id: place for place, irrep_id in enumerate(sorted(layout.irreps))}
    fields: dict[tuple[Any, ...], int] = {}
    entries, sides = [], []
    for side in (layout.source, layout.target):
        runs = []
        for frame in side.frames:
            shapes = tuple((places[part.irrep.id], *part.copies.shape[1:]) for part in frame.parts)
            numbers = np.concatenate([part.copies.ravel() for part in frame.parts])
            if (key := (shapes, _check(numbers))) not in fields:
                fields[key] = len(fields)
                entries.append(numbers)
            runs.append([fields[key], _steps(frame.coordinates)])
        sides.append(runs)
    return {
        "units": [layout.irreps[irrep_id].units.astype(int).ravel().tolist() for irrep_id in places],
        "fields": [list(map(list, shapes)) for shapes, _ in fields],
        "sides": sides,
        "entries": (joined := np.concatenate(entries)),
        "check": _check(joined),
    }


def restore(description: dict[str, Any]) -> Layout:
    fields, entries = [], description["entries"]
    for shapes in description["fields"]:
        field_size = sum(multiplicity * size for _, multiplicity, size in shapes)
        parts = []
        for number, multiplicity, size in shapes:
            copies, entries = np.split(entries, [field_size * multiplicity * size])
            parts.append(saved_part(number, description["units"][number], copies.reshape(-1, multiplicity, size)))
        fields.append(parts)
    return saved_layout(fields, [[(k, _all_steps(steps)) for k, steps in runs] for runs in description["sides"]])


def saved_part(number: int, units: Any, copies: Array) -> Part:
    """A part whose irrep is known by its number and its endomorphisms alone."""
    count, size = round(np.size(units) ** (1 / 3)), copies.shape[2]
    units = np.reshape(units, (count, count, count)).astype(float)
    return Part(Irrep((number,), actions.trivial, np.zeros((0, size, size)), units), copies)


def saved_layout(fields: list[list[Part]], sides: Any) -> Layout:
    """Each side lists its runs, as the number of a field and the steps from each coordinate to the next."""
    source, target = (
        Side([Frame(np.cumsum(steps).reshape(-1, len(fields[k][0].copies)), fields[k]) for k, steps in runs])
        for runs in sides
    )
    return Layout(source, target)


def same_basis(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Whether two descriptions give coefficients the same meaning."""
    same_shapes = all(first[key] == second[key] for key in ("units", "fields", "sides"))
    return same_shapes and abs(first["check"] - second["check"]) < 2 * 10**-_CHECK_DIGITS


def saved_matrix(description: dict[str, Any], coefficients: Tensor) -> Tensor:
    """The float64 matrix, on the CPU, that coefficients meant in the described basis."""
    # In two steps: a copy from MPS that also casts to float64 writes nothing.
    return plan_synthesis(restore(description), Constant).matrix(coefficients.cpu().double())


def _check(entries: Array) -> float:
    return round(float(entries @ gaussian(len(entries))), _CHECK_DIGITS) + 0.0


def _steps(coordinates: Array) -> list[list[int]]:
    """The steps from each coordinate to the next, as `[step, repeats]`. Most of them are one."""
    steps = np.diff(coordinates.ravel(), prepend=0).tolist()
    return [[step, len(list(repeats))] for step, repeats in groupby(steps)]


def _all_steps(steps: list[list[int]]) -> Array:
    values, repeats = np.array(steps).T
    return np.repeat(values, repeats)
