"""Naming the class of an image, which turning it does not change."""

import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..images.files import read_images, read_labels
from ..images.shapes import draw_shapes
from ..images.turning import moved, orbit_numbers, rotations
from ..options import require_count
from ..tables.columns import Column
from .splitting import split_rows
from .task import Images, Split, Splits, Task


def images(
    group: Any,
    file: str | None,
    rotate: bool,
    count: int,
    val_fraction: float,
    test_fraction: float,
    seed: int,
    layout: dict[str, Any] | None = None,
) -> Task:
    """The images of `file`, or else `count` drawn ones. With the `layout` that a run saved, no file is read yet."""
    require_count("task.count", count)
    require_count("task.seed", seed, least=0)
    if not isinstance(rotate, bool):
        raise InputError(f"task.rotate={rotate}: expected true or false.")
    if getattr(group, "degree", None) != 2:
        raise InputError(f"task=images needs a group of the plane, such as group=cyclic or dihedral; got {group}.")

    @cache
    def read() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The images, the classes, and the number of each image's class."""
        if file is None:
            pictures, labels = draw_shapes(count, np.random.default_rng(seed))
        else:
            pictures = read_images(Path(str(file)))
            labels = read_labels(Path(str(file)), len(pictures))
        classes, numbers = np.unique(labels, return_inverse=True)
        if not 1 < len(classes) <= len(labels) // 2:
            raise InputError(
                f"{file or f'task.count={count}'}: {len(labels)} images have {len(classes)} different labels. "
                "Expected at least two classes, with several images each."
            )
        return pictures, classes, numbers

    if layout is None:
        pictures, classes, _ = read()
        layout = {"channels": pictures.shape[1], "size": pictures.shape[2], "labels": [str(each) for each in classes]}

    def load() -> Splits:
        pictures, classes, numbers = read()
        parts = split_rows(orbit_numbers(pictures), val_fraction, test_fraction, seed)
        x, y = torch.from_numpy(pictures), torch.eye(len(classes))[numbers]
        if rotate:
            angles = np.random.default_rng([seed, 1]).uniform(0, 2 * math.pi, len(x))
            x = moved(x, rotations(torch.from_numpy(angles)))
        return Splits(*(Split(x[rows], y[rows]) for rows in map(torch.from_numpy, parts)))

    def move(x: Tensor, elements: Tensor) -> Tensor:
        turns = rotations(2 * math.pi * torch.rand(len(x), dtype=elements.dtype))
        return moved(x, turns @ elements if rotate else elements)

    scalar, label = group.trivial_representation, Column("label", tuple(layout["labels"]))
    grid = Images(layout["size"], group.standard_representation, move)
    return Task(
        layout["channels"] * scalar, label.size * scalar, load, (), (label,), images=grid, inferred={"layout": layout}
    )
