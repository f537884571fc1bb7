"""A supervised problem with a symmetry."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

import eqlayers as eq

from ..tables.columns import Column
from ..tables.trajectories import Trajectories


class Split(NamedTuple):
    """Inputs (samples, in_rep.size) and targets (samples, out_rep.size) in raw units, labels one-hot.

    Images are (samples, in_rep.size, size, size). Molecules are arrays of objects: their `Graph`s and their `Labels`.
    """

    x: Any
    y: Any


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


class Molecules(NamedTuple):
    """What a force field needs to know of its data."""

    elements: tuple[str, ...]
    cutoff: float
    neighbors: float
    """The mean number for an atom."""
    energy_weight: float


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
        molecules: Set if the samples are frames of atoms. `in_rep` then has a scalar for each element.
        trajectories: How a table's rows become inputs.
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
    trajectories: Trajectories = field(default_factory=Trajectories)
    molecules: Molecules | None = None

    def __post_init__(self) -> None:
        self.in_rep, self.out_rep = eq.as_representation(self.in_rep), eq.as_representation(self.out_rep)
        self.inputs = self.inputs or tuple(Column(f"x{i}") for i in range(self.in_rep.size))
        self.targets = self.targets or tuple(Column(f"y{i}") for i in range(self.out_rep.size))
