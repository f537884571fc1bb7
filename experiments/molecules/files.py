"""Frames of atoms from a file, with their energies and forces, and back to one."""

import io
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io.formats import open_with_compression

from ..errors import InputError, listing
from ..networks.force_field import Labels
from ..tables.cells import matches
from ..tables.files import extension

XYZ = (".xyz", ".extxyz")


def read_frames(path: Path) -> list[Atoms]:
    """All frames of a file in any format that ASE reads."""
    try:
        if extension(path) in XYZ:
            with open_with_compression(str(path), "rb") as stream:
                lines = stream.read().decode("utf-8-sig").splitlines()
            frames = ase.io.read(io.StringIO("".join(_frame_texts(path, lines))), ":", format="extxyz")
        else:
            frames = ase.io.read(path, ":", do_not_split_by_at_sign=True)
    except InputError:
        raise
    except Exception as error:  # Each format has exceptions of its own for a damaged file.
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        raise InputError(
            f"Cannot read {path} as frames of atoms ({type(error).__name__}: {error}). Expected extended XYZ in UTF-8, "
            "or another format of ASE's with its usual extension."
        ) from error
    if not frames:
        raise InputError(f"{path} holds no frame.")
    return list(frames)


def _frame_texts(path: Path, lines: Sequence[str]) -> Iterator[str]:
    """Each frame of an XYZ file. ASE itself takes an empty line between two frames for the end of the file."""
    numbered = enumerate(lines, start=1)
    for number, line in numbered:
        if not line.strip():
            continue
        if not line.strip().isdecimal():
            raise InputError(f"{path}, line {number}: expected the number of atoms of a frame, got {line[:60]!r}.")
        body = [text for _, text in islice(numbered, int(line) + 1)]
        if len(body) <= int(line) or not all(text.strip() for text in body[1:]):
            raise InputError(f"{path}, line {number}: this frame has fewer than its {int(line)} atoms.")
        yield "\n".join([line, *body, ""])


def with_places(frames: Sequence[Atoms], path: Path | str) -> list[tuple[Atoms, str]]:
    """Each frame with what a message calls it."""
    return [(atoms, f"{path}, frame {number}") for number, atoms in enumerate(frames, start=1)]


def labels_of(atoms: Atoms, energy_key: str, forces_key: str, place: str) -> Labels:
    """The energy and the forces of a frame, by the names that the file gives them."""
    results = {} if atoms.calc is None else atoms.calc.results  # ASE moves the names that it knows there.
    per_frame = {name: value for name, value in (atoms.info | results).items() if not np.ndim(value)}
    per_atom = {name: value for name, value in (atoms.arrays | results).items() if np.shape(value) == (len(atoms), 3)}
    per_atom.pop("positions")
    energy = _numbers(per_frame, energy_key, "energy_key", "one value for the frame", place)
    if len(atoms) == 1 and not matches(forces_key, list(per_atom)):  # Files often leave out the force on a lone atom.
        return Labels(float(energy), np.zeros((1, 3)))
    return Labels(float(energy), _numbers(per_atom, forces_key, "forces_key", "three values for each atom", place))


def _numbers(columns: dict[str, Any], key: str, option: str, kind: str, place: str) -> np.ndarray:
    names = list(columns)
    if len(found := matches(key, names)) != 1:
        others = (
            f"Those that it has are {listing(names)}: name one as task.{option}."
            if names
            else "It has none, and a plain XYZ file cannot: use extended XYZ."
        )
        raise InputError(f"{place} has no column {key!r} with {kind}. {others}")
    values = np.asarray(columns[names[found[0]]])
    if values.dtype.kind not in "if" or not np.isfinite(values).all():
        raise InputError(f"{place}: {key!r} holds {np.ravel(values)[:3].tolist()}, expected finite numbers.")
    return values.astype(float)


def with_predictions(frames: Sequence[Atoms], predictions: Sequence[Labels]) -> bytes:
    """Extended XYZ with the predicted `energy` and `forces`. What the frames had of such results is `NAME_given`."""
    written = []
    for atoms, (energy, forces) in zip(frames, predictions):
        copy = atoms.copy()
        for name, value in ({} if atoms.calc is None else atoms.calc.results).items():
            is_per_atom = name in ("forces", "energies", "stresses", "charges", "magmoms")
            columns, name = copy.arrays if is_per_atom else copy.info, f"{name}_given"
            while name in columns:
                name += "_given"
            columns[name] = value
        copy.calc = SinglePointCalculator(copy, energy=energy, forces=forces)
        written.append(copy)
    text = io.StringIO()
    ase.io.write(text, written, format="extxyz")
    return text.getvalue().encode()
