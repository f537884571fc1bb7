"""From atoms to the graph of their neighbours, across the faces of a periodic cell too."""

import math
from collections.abc import Sequence

import numpy as np
from ase import Atoms
from ase.geometry import complete_cell
from ase.neighborlist import primitive_neighbor_list

from ..errors import InputError, listing
from ..networks.force_field import Graph

MAX_NEIGHBOURS = 1000
"""For each atom of a periodic cell. Solids have about 100 within 6 Å, so more means that the units differ."""

_BINS_PER_ATOM = 8


def graph_of(atoms: Atoms, elements: Sequence[str], cutoff: float, place: str) -> Graph:
    """Every ordered pair of atoms within the cutoff is an edge, once for each periodic image."""
    symbols = atoms.get_chemical_symbols()
    if unseen := sorted(set(symbols) - set(elements)):
        raise InputError(
            f"{place} has the element {listing(unseen)}, which the training data lacks: it has {listing(elements)}. "
            "Train on frames that hold it too."
        )
    if not len(atoms) or not (np.isfinite(atoms.positions).all() and np.isfinite(atoms.cell).all()):
        raise InputError(f"{place} has no atoms, or positions or a cell that are not finite.")
    cell, positions = _search_box(atoms, cutoff, place)
    bins = _BINS_PER_ATOM * len(atoms)  # Or ASE's time would grow with the vacuum in a cell.
    receivers, senders, vectors = primitive_neighbor_list("ijD", atoms.pbc, cell, positions, cutoff, max_nbins=bins)
    species = np.array([elements.index(symbol) for symbol in symbols])
    return Graph(species, np.stack([senders, receivers]), vectors)


def _search_box(atoms: Atoms, cutoff: float, place: str) -> tuple[np.ndarray, np.ndarray]:
    """A cell that is tight along the open axes, and the positions in it. ASE sorts atoms into its bins."""
    periodic = atoms.cell[atoms.pbc]  # (periodic axes, 3)
    extent = math.sqrt(max(np.linalg.det(periodic @ periodic.T), 0))  # A length, an area or a volume.
    if extent == 0:
        raise InputError(f"{place} is periodic, pbc={atoms.pbc.tolist()}, but its cell is flat there. Give a Lattice.")
    ball = (1, 2, math.pi, 4 * math.pi / 3)[len(periodic)] * cutoff ** len(periodic)
    if (neighbours := (len(atoms) if atoms.pbc.all() else 1) * ball / extent) > MAX_NEIGHBOURS:
        raise InputError(
            f"In {place}, an atom has about {neighbours:.0f} neighbours within task.cutoff={cutoff}, and the limit is "
            f"{MAX_NEIGHBOURS}. The cutoff is in the file's unit of length."
        )
    cell = complete_cell(atoms.cell[:] * atoms.pbc[:, None])  # The open axes get unit vectors, across the others.
    axes = cell[~atoms.pbc]
    heights = atoms.positions @ axes.T  # (atoms, open axes)
    positions = atoms.positions - heights.min(0) @ axes
    cell[~atoms.pbc] = axes * (np.ptp(heights, axis=0) + cutoff)[:, None]
    return cell, positions
