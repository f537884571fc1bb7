"""Tasks from formulas: Coulomb forces, and inertia and O(5) of Finzi, Welling and Wilson 2021 (arXiv 2104.09459)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import eqlayers as eq

from ..errors import InputError
from ..options import require_count
from ..tables.columns import Column
from .task import Split, Splits, Task

MASSES, CHARGES = 5, 4
SOFTENING = 2.0
"""Added to squared distances, so that the force between close charges stays finite."""

Draw = Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray]]


def inertia(group: Any, train_size: int, val_size: int, test_size: int, seed: int) -> Task:
    """Five masses, then their five positions → the inertia matrix Σ m (‖x‖² I − x xᵀ), row by row."""
    vector = _vector(group, 3, "inertia")
    points = range(1, MASSES + 1)
    names = [f"m{i}" for i in points] + [f"{axis}{i}" for i in points for axis in "xyz"]
    return Task(
        in_rep=MASSES * vector.symmetry.trivial_representation + MASSES * vector,
        out_rep=vector.tensor(vector),
        load=_generated(_draw_inertia, seed, train_size=train_size, val_size=val_size, test_size=test_size),
        inputs=tuple(Column(name) for name in names),
        targets=tuple(Column(f"I{row}{column}") for row in "xyz" for column in "xyz"),
    )


def o5(group: Any, train_size: int, val_size: int, test_size: int, seed: int) -> Task:
    """Two vectors a, b of R⁵ → sin‖a‖ − ‖b‖³/2 + a·b / (‖a‖ ‖b‖)."""
    return Task(
        in_rep=2 * _vector(group, 5, "o5"),
        out_rep=group.trivial_representation,
        load=_generated(_draw_o5, seed, train_size=train_size, val_size=val_size, test_size=test_size),
        inputs=tuple(Column(f"{vector}{i}") for vector in "ab" for i in range(1, 6)),
        targets=(Column("y"),),
    )


def coulomb(group: Any, train_size: int, val_size: int, test_size: int, seed: int) -> Task:
    """Four positions, then their four charges → the force on each, Σⱼ qᵢ qⱼ r / (‖r‖² + 2) with r = pᵢ − pⱼ."""
    vector = _vector(group, 3, "coulomb")
    points = range(1, CHARGES + 1)
    coordinates = [f"{axis}{i}" for i in points for axis in "xyz"]
    return Task(
        in_rep=CHARGES * vector + CHARGES * vector.symmetry.trivial_representation,
        out_rep=CHARGES * vector,
        load=_generated(_draw_coulomb, seed, train_size=train_size, val_size=val_size, test_size=test_size),
        inputs=tuple(Column(name) for name in coordinates + [f"q{i}" for i in points]),
        targets=tuple(Column(f"F{name}") for name in coordinates),
    )


def _vector(group: Any, size: int, task: str) -> eq.Representation:
    """A group of a smaller space turns the leading axes and fixes the others."""
    standard = eq.as_representation(group.standard_representation)
    if standard.size > size:
        raise InputError(
            f"task={task} has vectors of {size} coordinates, but the group acts on {standard.size}. "
            "Choose a group of that space or of a smaller one."
        )
    return eq.direct_sum([standard] + [group.trivial_representation] * (size - standard.size))


def _generated(draw: Draw, seed: int, **sizes: int) -> Callable[[], Splits]:
    for name, size in sizes.items():
        require_count(f"task.{name}", size)
    require_count("task.seed", seed, least=0)

    def load() -> Splits:
        # One stream per split: the test set is the same for every size of the training set.
        arrays = [draw(np.random.default_rng([seed, i]), size) for i, size in enumerate(sizes.values())]
        return Splits(*(Split(torch.as_tensor(x), torch.as_tensor(y)) for x, y in arrays))

    return load


def _draw_inertia(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    masses = np.logaddexp(0.0, rng.standard_normal((count, MASSES)))
    positions = rng.standard_normal((count, MASSES, 3))
    second_moment = np.einsum("np,npi,npj->nij", masses, positions, positions)
    matrix = np.einsum("nkk,ij->nij", second_moment, np.eye(3)) - second_moment
    return np.hstack([masses, positions.reshape(count, -1)]), matrix.reshape(count, -1)


def _draw_coulomb(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    positions = rng.standard_normal((count, CHARGES, 3))
    charges = rng.standard_normal((count, CHARGES))
    offsets = positions[:, :, None] - positions[:, None]  # (count, i, j, 3)
    fields = offsets / (np.square(offsets).sum(axis=-1, keepdims=True) + SOFTENING)
    forces = np.einsum("ni,nj,nijx->nix", charges, charges, fields)
    return np.hstack([positions.reshape(count, -1), charges]), forces.reshape(count, -1)


def _draw_o5(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    a, b = rng.standard_normal((2, count, 5))
    norm_a, norm_b = np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=1)
    target = np.sin(norm_a) - norm_b**3 / 2 + (a * b).sum(axis=1) / (norm_a * norm_b)
    return np.hstack([a, b]), target[:, None]
