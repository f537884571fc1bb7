"""The changes of basis that coefficients refer to, as plain data for a checkpoint."""

from itertools import groupby
from typing import Any

import numpy as np
from torch import Tensor

from ..functional.constants import Constant
from ..functional.synthesis import build_synthesis
from ..plans.coefficients import CoefficientLayout, DecomposedRun, Side
from ..plans.synthesis import choose_way
from ..symmetry import actions
from ..symmetry.irreps import Irrep, Part
from ..symmetry.matrices import Array, gaussian

_CHECK_DIGITS = 7
"""Changes of basis that agree this far in a generic sum of their entries are the same."""


def describe(layout: CoefficientLayout) -> dict[str, Any]:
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
    for side in (layout.in_side, layout.out_side):
        listed = []
        for run in side.runs:
            shapes = tuple((places[part.irrep.id], *part.basis.shape[1:]) for part in run.parts)
            numbers = np.concatenate([part.basis.ravel() for part in run.parts])
            if (key := (shapes, _check(numbers))) not in fields:
                fields[key] = len(fields)
                entries.append(numbers)
            listed.append([fields[key], _steps(run.coordinates)])
        sides.append(listed)
    return {
        "units": [layout.irreps[irrep_id].units.astype(int).ravel().tolist() for irrep_id in places],
        "fields": [list(map(list, shapes)) for shapes, _ in fields],
        "sides": sides,
        "entries": (joined := np.concatenate(entries)),
        "check": _check(joined),
    }


def restore(description: dict[str, Any]) -> CoefficientLayout:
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


def saved_layout(fields: list[list[Part]], sides: Any) -> CoefficientLayout:
    """Each side lists its runs, as the number of a field and the steps from each coordinate to the next."""
    in_side, out_side = (
        Side([DecomposedRun(np.cumsum(steps).reshape(-1, len(fields[k][0].basis)), fields[k]) for k, steps in listed])
        for listed in sides
    )
    return CoefficientLayout(in_side, out_side)


def same_basis(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Whether two descriptions give coefficients the same meaning."""
    same_shapes = all(first[key] == second[key] for key in ("units", "fields", "sides"))
    return same_shapes and abs(first["check"] - second["check"]) < 2 * 10**-_CHECK_DIGITS


def saved_matrix(description: dict[str, Any], coefficients: Tensor, scale: float) -> Tensor:
    """The float64 matrix, on the CPU, that coefficients meant in the described basis and at this scale."""
    layout = restore(description)
    synthesis = build_synthesis(layout, choose_way(layout, is_cpu=True), Constant, scale)
    # In two steps: a copy from MPS that also casts to float64 writes nothing.
    return synthesis.synthesize(coefficients.cpu().double())


def _check(entries: Array) -> float:
    return round(float(entries @ gaussian(len(entries))), _CHECK_DIGITS) + 0.0


def _steps(coordinates: Array) -> list[list[int]]:
    """The steps from each coordinate to the next, as `[step, repeats]`. Most of them are one."""
    steps = np.diff(coordinates.ravel(), prepend=0).tolist()
    return [[step, len(list(repeats))] for step, repeats in groupby(steps)]


def _all_steps(steps: list[list[int]]) -> Array:
    values, repeats = np.array(steps).T
    return np.repeat(values, repeats)
