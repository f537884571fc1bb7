"""Dividing samples into training, validation and test ones, so that none is tested on that was trained on."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

import eqlayers as eq

from ..errors import InputError
from ..numbering import numbered
from .orbits import orbit_numbers
from .task import Split, Splits

# With fewer distinct rows than this, repeats are draws from a small domain rather than copied records.
FEW_DISTINCT_ROWS = 100
# With fewer orbits than this, holding some out whole would leave most of the problem unseen.
FEW_ORBITS = 20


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
    return splits_of(x, y, split_rows(_groups(np.hstack([x, y]), rep), val_fraction, test_fraction, seed))


def splits_of(x: np.ndarray, y: np.ndarray, parts: Sequence[np.ndarray]) -> Splits:
    return Splits(*(Split(torch.as_tensor(x[rows]), torch.as_tensor(y[rows])) for rows in parts))


def split_rows(group: np.ndarray, val_fraction: float, test_fraction: float, seed: int) -> list[np.ndarray]:
    """Masks of the training, validation and test rows. Rows with the same number in `group` stay together."""
    return _split(group, *_sizes(int(group.max()) + 1, val_fraction, test_fraction, "rows", least=0), seed)


def split_in_two(group: np.ndarray, val_fraction: float, seed: int) -> list[np.ndarray]:
    """As `split_rows`, where the test samples come from elsewhere."""
    count = int(group.max()) + 1
    validated = max(round(val_fraction * count), 1)
    if not 0 < val_fraction < 1 or validated >= count:
        raise InputError(
            f"task.val_fraction={val_fraction} of {count} distinct samples: expected a positive fraction that leaves "
            "some to train on."
        )
    return _split(group, 0, validated, seed)[:2]


def split_episodes(
    rows: np.ndarray,
    episodes: np.ndarray,
    val_fraction: float,
    test_fraction: float,
    seed: int,
    rep: eq.Representation | None,
) -> list[np.ndarray]:
    """As `split_rows`, for whole episodes. One that is a copy or an image of another stays with that."""
    distinct, kinds = np.unique(rows, axis=0, return_inverse=True)
    kinds = kinds.ravel() if rep is None else orbit_numbers(distinct, rep)[kinds.ravel()]
    courses = np.split(kinds[np.argsort(episodes, kind="stable")], np.cumsum(np.bincount(episodes))[:-1])
    group = numbered(course.tobytes() for course in courses)[episodes]
    return _split(group, *_sizes(int(group.max()) + 1, val_fraction, test_fraction, "distinct episodes", least=1), seed)


def split_in_time(count: int, gap: int, val_fraction: float, test_fraction: float) -> list[np.ndarray]:
    """Three stretches of one trajectory. The later two lose their first rows, whose past lies in another."""
    tested, validated = _sizes(count, val_fraction, test_fraction, "rows", least=0)
    if min(tested, validated) <= gap:
        raise InputError(f"{count} rows are too few for a history of {gap + 1}. Add rows, or shorten it.")
    rows, bounds = np.arange(count), [-gap, count - tested - validated, count - tested, count]
    return [(start + gap <= rows) & (rows < stop) for start, stop in pairwise(bounds)]


def _sizes(count: int, val_fraction: float, test_fraction: float, what: str, least: int) -> tuple[int, int]:
    """How many to test on, and to validate on."""
    if not (val_fraction > 0 and test_fraction > 0 and val_fraction + test_fraction < 1):
        raise InputError(
            f"task.val_fraction={val_fraction} and task.test_fraction={test_fraction}: "
            "expected two positive fractions whose sum is below 1."
        )
    tested, validated = (max(round(fraction * count), least) for fraction in (test_fraction, val_fraction))
    if min(tested, validated, count - tested - validated) < 1:
        raise InputError(
            f"{count} {what} are too few to hold out {test_fraction:.0%} for testing and {val_fraction:.0%} "
            f"for validation. Add {what}, or change task.test_fraction and task.val_fraction."
        )
    return tested, validated


def _split(group: np.ndarray, tested: int, validated: int, seed: int) -> list[np.ndarray]:
    rank = np.random.default_rng(seed).permutation(int(group.max()) + 1)[group]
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
