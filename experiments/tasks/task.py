"""A supervised problem with a symmetry, and its division into training, validation and test samples."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import eqlayers as eq

from ..errors import InputError
from ..tables.columns import Column
from .orbits import orbit_numbers

# With fewer distinct rows than this, repeats are draws from a small domain rather than copied records.
FEW_DISTINCT_ROWS = 100
# With fewer orbits than this, holding some out whole would leave most of the problem unseen.
FEW_ORBITS = 20


class Split(NamedTuple):
    """Inputs (samples, in_rep.size) and targets (samples, out_rep.size) in raw units, labels one-hot.

    Images are (samples, in_rep.size, size, size).
    """

    x: Tensor
    y: Tensor


class Splits(NamedTuple):
    train: Split
    val: Split
    test: Split


class Images(NamedTuple):
    """The square grid that a task's inputs lie on."""

    size: int
    positions: eq.Representation
    move: Callable[[Tensor, Tensor], Tensor]
    """Augments a batch, given a random element of the group for each image, as a matrix on the positions."""


@dataclass
class Task:
    """The representations that a model maps between, and the way to its data.

    Attributes:
        load: Reads or generates the samples. Rebuilding a trained model does not call it.
        inputs, targets: The columns behind the coordinates; numeric `x0, x1, ...` and `y0, ...` by default.
        token_rep: Set if `in_rep` is a row of copies of it whose order does not matter.
        inferred: Plain-data keyword arguments with which the task is rebuilt without its files.
        load_by_row: As `load`, but with a row's images split apart from it. Only a run that began on those
            splits uses it, to continue on them.
        images: Set if the inputs are images, whose channels `in_rep` describes.
    """

    in_rep: eq.Representation
    out_rep: eq.Representation
    load: Callable[[], Splits]
    inputs: tuple[Column, ...] = ()
    targets: tuple[Column, ...] = ()
    token_rep: eq.Representation | None = None
    inferred: dict[str, Any] = field(default_factory=dict)
    load_by_row: Callable[[], Splits] | None = None
    images: Images | None = None

    def __post_init__(self) -> None:
        self.in_rep, self.out_rep = eq.as_representation(self.in_rep), eq.as_representation(self.out_rep)
        self.inputs = self.inputs or tuple(Column(f"x{i}") for i in range(self.in_rep.size))
        self.targets = self.targets or tuple(Column(f"y{i}") for i in range(self.out_rep.size))


def hold_out(
    x: np.ndarray,
    y: np.ndarray,
    val_fraction: float,
    test_fraction: float,
    seed: int,
    rep: eq.Representation | None = None,
) -> Splits:
    """Split rows at random. Copies of a row stay together, so that no test row is trained on.

    So do its exact images under `rep`, which acts on `x` and `y` side by side.
    """
    parts = split_rows(_groups(np.hstack([x, y]), rep), val_fraction, test_fraction, seed)
    return Splits(*(Split(torch.as_tensor(x[rows]), torch.as_tensor(y[rows])) for rows in parts))


def split_rows(group: np.ndarray, val_fraction: float, test_fraction: float, seed: int) -> list[np.ndarray]:
    """Masks of the training, validation and test rows. Rows with the same number in `group` stay together."""
    if not (val_fraction > 0 and test_fraction > 0 and val_fraction + test_fraction < 1):
        raise InputError(
            f"task.val_fraction={val_fraction} and task.test_fraction={test_fraction}: "
            "expected two positive fractions whose sum is below 1."
        )
    count = int(group.max()) + 1
    tested, validated = round(test_fraction * count), round(val_fraction * count)
    if min(tested, validated, count - tested - validated) < 1:
        raise InputError(
            f"{count} rows are too few to hold out {test_fraction:.0%} for testing and {val_fraction:.0%} "
            "for validation. Add rows, or change task.test_fraction and task.val_fraction."
        )
    rank = np.random.default_rng(seed).permutation(count)[group]
    part = np.digitize(rank, [tested, tested + validated])
    return [part == number for number in (2, 1, 0)]


def _groups(rows: np.ndarray, rep: eq.Representation | None) -> np.ndarray:
    """A number for each row. Rows that share one go to the same split."""
    distinct, copy_of = np.unique(rows, axis=0, return_inverse=True)
    copy_of = copy_of.reshape(-1)
    is_small = len(distinct) < FEW_DISTINCT_ROWS
    is_small_domain = is_small and len(distinct) < len(rows)
    if rep is not None and not is_small_domain:
        orbits = orbit_numbers(distinct, rep)
        if FEW_ORBITS <= orbits.max() + 1 < len(distinct):
            return orbits[copy_of]
    return np.arange(len(rows)) if is_small else copy_of
