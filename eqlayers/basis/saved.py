"""The changes of basis that coefficients refer to, as plain data for a checkpoint."""

import base64
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..symmetry import actions
from ..symmetry.irreps import Irrep, Part
from ..symmetry.matrices import EXACT, Array, distance
from .constants import Constant
from .layout import Frame, Layout, Side
from .synthesis import plan_synthesis


def describe(layout: Layout) -> dict[str, Any]:
    """JSON data from which `restore` rebuilds the layout without the group."""
    ids = sorted(layout.irreps)
    fields: list[list[Any]] = []
    sides = []
    for side in (layout.source, layout.target):
        runs = []
        for frame in side.frames:
            field = [[ids.index(part.irrep.id), _encode(part.copies)] for part in frame.parts]
            if field not in fields:
                fields.append(field)
            steps = np.diff(frame.coordinates.ravel(), prepend=0)  # Mostly ones, which compress well.
            runs.append([fields.index(field), steps.tolist()])
        sides.append(runs)
    return {"units": [layout.irreps[i].units.tolist() for i in ids], "fields": fields, "sides": sides}


def restore(description: dict[str, Any]) -> Layout:
    fields = []
    for field in description["fields"]:
        parts = []
        for number, encoded in field:
            copies, units = _decode(encoded), np.array(description["units"][number])
            no_images = np.zeros((0, copies.shape[2], copies.shape[2]))
            parts.append(Part(Irrep((number,), actions.trivial, no_images, units), copies))
        fields.append(parts)
    source, target = (
        Side([Frame(np.cumsum(steps).reshape(-1, len(fields[k][0].copies)), fields[k]) for k, steps in runs])
        for runs in description["sides"]
    )
    return Layout(source, target)


def same_basis(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Whether two descriptions give coefficients the same meaning."""
    if any(first[key] != second[key] for key in ("units", "sides")):
        return False
    ours, theirs = ([(k, _decode(data)) for field in d["fields"] for k, data in field] for d in (first, second))
    return len(ours) == len(theirs) and all(
        (i, a.shape) == (j, b.shape) and distance(a, b) < EXACT for (i, a), (j, b) in zip(ours, theirs)
    )


def saved_matrix(description: dict[str, Any], coefficients: Tensor) -> Tensor:
    """The float64 matrix that coefficients meant in the described basis."""
    return plan_synthesis(restore(description), Constant).matrix(coefficients.to("cpu", torch.float64))


def _encode(array: Array) -> list[Any]:
    return [list(array.shape), base64.b64encode(array.astype("<f8").tobytes()).decode()]


def _decode(encoded: list[Any]) -> Array:
    return np.frombuffer(base64.b64decode(encoded[1]), "<f8").reshape(encoded[0])
