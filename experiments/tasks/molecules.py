"""Energies of molecules and crystals, and forces as their gradient."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import eqlayers as eq
from eqlayers.symmetry.matrices import read_positive

from ..errors import InputError
from ..numbering import numbered
from ..options import require_count
from .splitting import split_in_two, split_rows
from .task import Molecules, Split, Splits, Task

MAX_CUTOFF_IN_BONDS = 20
"""A cutoff in Å on a file in nm is about 50."""


def molecules(
    file: str,
    test_file: str | None,
    cutoff: float,
    energy_key: str,
    forces_key: str,
    energy_weight: float,
    val_fraction: float,
    test_fraction: float,
    seed: int,
    found: dict[str, Any] | None = None,
) -> Task:
    """The frames of `file`. With what a run had `found` in it, no file is read yet."""
    from ..molecules.files import labels_of, read_frames, with_places  # They need the extra.
    from ..molecules.graphs import graph_of

    require_count("task.seed", seed, least=0)
    for name, value in (
        ("file", file),
        ("test_file", test_file or ""),
        ("energy_key", energy_key),
        ("forces_key", forces_key),
    ):
        if value is None or isinstance(value, list):
            raise InputError(f"task.{name}={value}: expected one name. Several XYZ files can be joined end to end.")
    cutoff, energy_weight = read_positive(cutoff, "task.cutoff"), read_positive(energy_weight, "task.energy_weight")
    frames = cache(lambda path: read_frames(Path(str(path))))
    elements = found["elements"] if found else sorted({symbol for atoms in frames(file) for symbol in atoms.symbols})

    @cache
    def samples(path: str) -> Split:
        placed = with_places(frames(path), path)
        labels = [labels_of(atoms, str(energy_key), str(forces_key), place) for atoms, place in placed]
        return Split(_objects([graph_of(atoms, elements, cutoff, place) for atoms, place in placed]), _objects(labels))

    if found is None:
        graphs = samples(file).x
        neighbors = sum(len(graph.vectors) for graph in graphs) / sum(len(graph.species) for graph in graphs)
        if not neighbors:
            raise InputError(f"No two atoms of {file} are within task.cutoff={cutoff}. It is in the file's own unit.")
        _refuse_other_unit(graphs, cutoff, file)
        found = {"elements": elements, "neighbors": neighbors}

    def load() -> Splits:
        x, y = samples(file)
        both = _copies(frames(file) + ([] if test_file is None else frames(test_file)))
        copies, tested = np.split(both, [len(x)])
        if test_file is None:
            parts = split_rows(copies, val_fraction, test_fraction, seed)
        else:
            is_kept = _untested(frames(file), copies, tested)
            x, y, copies = x[is_kept], y[is_kept], np.unique(copies[is_kept], return_inverse=True)[1]
            parts = split_in_two(copies, val_fraction, seed)
        held = [Split(x[rows], y[rows]) for rows in _training_on_every_element(x, copies, parts)]
        return Splits(*held) if test_file is None else Splits(held[0], held[1], samples(test_file))

    scalar = eq.groups.orthogonal(3).trivial_representation
    description = Molecules(tuple(elements), cutoff, found["neighbors"], energy_weight)
    return Task(len(elements) * scalar, scalar, load, molecules=description, inferred={"found": found})


def _objects(values: Sequence[Any]) -> Any:
    return np.fromiter(values, dtype=object, count=len(values))


def _copies(frames: Sequence[Any]) -> np.ndarray:
    """A number for each frame, which its exact copies share."""
    return numbered(atoms.numbers.tobytes() + atoms.positions.tobytes() + atoms.cell[:].tobytes() for atoms in frames)


def _untested(frames: Sequence[Any], copies: np.ndarray, tested: np.ndarray) -> np.ndarray:
    """Which frames may be trained on, by the numbers of `_copies`. Lone atoms always may: files repeat them."""
    is_new = ~np.isin(copies, tested)
    if not is_new.any():
        raise InputError("All frames of task.file are in task.test_file too. Leave that out, and some are held out.")
    return is_new | [len(atoms) == 1 and not atoms.pbc.any() for atoms in frames]


def _refuse_other_unit(graphs: Any, cutoff: float, file: str) -> None:
    shortest = np.median([np.linalg.norm(graph.vectors, axis=1).min() for graph in graphs if len(graph.vectors)])
    if cutoff > MAX_CUTOFF_IN_BONDS * shortest:
        raise InputError(
            f"The nearest atoms in a frame of {file} are about {shortest:.2g} apart, and task.cutoff={cutoff} is more "
            f"than {MAX_CUTOFF_IN_BONDS} times that. It is in the file's own unit."
        )


def _training_on_every_element(graphs: Any, copies: np.ndarray, parts: list[np.ndarray]) -> list[np.ndarray]:
    """The masks, with a frame moved to the training ones for each element that only held-out frames have.

    So are lone atoms, which tell the energies of the elements.
    """
    train, *others = parts
    seen = {kind for graph in graphs[train] for kind in graph.species.tolist()}
    for number in np.flatnonzero(~train):
        kinds = graphs[number].species.tolist()
        is_lone = len(kinds) == 1 and not len(graphs[number].vectors)
        if is_lone or not seen.issuperset(kinds):
            seen.update(kinds)
            train = train | (copies == copies[number])
    parts = [train, *(rows & ~train for rows in others)]
    if not all(rows.any() for rows in parts):
        raise InputError(f"{len(graphs)} frames are too few to train on each element and hold some out. Add frames.")
    return parts
