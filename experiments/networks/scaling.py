"""Standardization that commutes with the group, and the model that carries it."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

import eqlayers as eq
from eqlayers.plans.placement import ROWS, Placement
from eqlayers.symmetry.grids import Grid

from ..tables.columns import Column, numeric_mask
from ..tasks import Split, Task
from . import metrics
from .float64 import KeepsFloat64

EQUIVARIANCE_SAMPLES, EQUIVARIANCE_IMAGES = 256, 16
MAX_FITTED_VALUES = 2**23
"""The statistics of images are taken from about so many of their values."""


class Standardizer(KeepsFloat64):
    """x ↦ (x − mean) / scale, with an invariant mean and one scale per field. One-hot blocks pass through.

    It works in float64, so that a column with a large offset keeps its digits.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, rep: eq.Representation, columns: Sequence[Column]) -> None:
        super().__init__()
        self.rep, self.numeric = rep, numeric_mask(columns)
        self.register_buffer("mean", torch.zeros(rep.size, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(rep.size, dtype=torch.float64))

    def fit(self, samples: Tensor) -> None:
        """Take the statistics of `samples` (samples, rep.size) and of all their images under the group."""
        values = samples.double().numpy()
        centre = values.mean(axis=0)
        mean, scale = np.zeros_like(centre), np.ones_like(centre)
        invariant = self.rep.invariant_part(centre)
        for run in self.rep.runs:
            fields = run.index[self.numeric[run.index].all(axis=1)]
            mean[fields] = invariant[fields]
            spread = np.sqrt(np.square(values[:, fields] - mean[fields]).mean(axis=(0, 2)))
            # A constant column has a spread of rounding errors, which must not be blown up to 1.
            constant = spread <= 1e-12 * np.abs(mean[fields]).max(axis=1)
            scale[fields] = np.where(constant, 1.0, spread)[:, None]
        self.mean.copy_(torch.from_numpy(mean))
        self.scale.copy_(torch.from_numpy(scale))

    def forward(self, x: Tensor) -> Tensor:
        return (x.to(self.mean.device) - self.mean) / self.scale

    def inverse(self, x: Tensor) -> Tensor:
        return x.to(self.mean.device) * self.scale + self.mean


class ScaledModel(nn.Module):
    """A network between two standardizers: raw units in, raw units out, and logits for a label column.

    `inputs` and `targets` are the columns behind the coordinates, in order. Images have one input for each channel,
    and `image_size` rows and columns.
    """

    def __init__(self, network: nn.Module, task: Task) -> None:
        super().__init__()
        self.in_rep, self.out_rep = task.in_rep, task.out_rep
        self.inputs, self.targets = task.inputs, task.targets
        self.trajectories = task.trajectories
        self.image_size = None if task.images is None else task.images.size
        self.placements = ROWS if task.images is None else Placement.channels_first(Grid(task.images.positions)), ROWS
        self.input_scaling = Standardizer(task.in_rep, task.inputs)
        self.network = network
        self.target_scaling = Standardizer(task.out_rep, task.targets)

    @property
    def network_dtype(self) -> torch.dtype:
        """The dtype of the network's weights."""
        return next(self.network.parameters()).dtype

    @property
    def raw_device(self) -> torch.device:
        """Where values in raw units are scaled: the network's device, or the CPU if that has no float64."""
        return self.input_scaling.mean.device

    @property
    def row_inputs(self) -> tuple[Column, ...]:
        """The columns of one row of a table. With a history, `inputs` has those of the rows before it first."""
        return self.inputs[-len(self.inputs) // self.trajectories.history :]

    def fit_scaling(self, train: Split) -> None:
        """Set both standardizers from the training samples."""
        x = train.x if self.image_size is None else train.x[:: math.ceil(train.x.numel() / MAX_FITTED_VALUES)]
        self.input_scaling.fit(x.movedim(self.placements[0].axis, -1).flatten(0, -2))
        self.target_scaling.fit(train.y)

    def network_input(self, x: Tensor) -> Tensor:
        """What the network receives for the raw input `x`."""
        device, axis = next(self.network.parameters()).device, self.placements[0].axis
        return self.input_scaling(x.movedim(axis, -1)).movedim(-1, axis).to(self.network_dtype).to(device)

    def forward(self, x: Tensor) -> Tensor:
        """(..., in_rep.size), or images → (..., out_rep.size), on the device of `x`, and in its dtype if a float."""
        if self.image_size is not None and x.shape[1:] != (shape := (self.in_rep.size, *[self.image_size] * 2)):
            raise ValueError(f"Received the shape {tuple(x.shape)}, expected a batch of images {shape}.")
        if self.image_size is None and x.shape[-1] != self.in_rep.size:
            raise ValueError(f"Received {x.shape[-1]} features, expected {self.in_rep.size}: see `inputs`.")
        y = self.target_scaling.inverse(self.network(self.network_input(x)))
        if x.is_floating_point():
            y = y.to(x.dtype)
        return y.to(x.device)

    # What training asks of a model; `ForceField` has the same.

    def as_batch(self, x: np.ndarray, y: np.ndarray) -> Split:
        return Split(*(torch.from_numpy(values).to(self.raw_device) for values in (x, y)))

    def loss(self, batch: Split) -> Tensor:
        return metrics.loss(self, self(batch.x), batch.y)

    def figures(self, split: Split) -> dict[str, float]:
        return metrics.figures(self, split)

    def equivariance_error(self, split: Split) -> float:
        count = EQUIVARIANCE_SAMPLES if self.image_size is None else EQUIVARIANCE_IMAGES
        return eq.equivariance_error(self, inputs=split.x[:count])
