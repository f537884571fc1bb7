"""The training loss, and the figures reported on held-out samples."""

from __future__ import annotations

import math
from contextlib import ExitStack
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..tables.columns import blocks
from ..tasks import Split

if TYPE_CHECKING:
    from .models import Model
    from .scaling import ScaledModel

EVALUATION_BATCH = 1024
EVALUATION_PIXELS = 2**17


def loss(model: ScaledModel, output: Tensor, target: Tensor) -> Tensor:
    """Mean over the target columns: the squared error in scaled units, or the cross-entropy of a label."""
    return scaled_loss(model, (output - target) / model.target_scaling.scale, output, target)


def scaled_loss(model: ScaledModel, error: Tensor, output: Tensor, target: Tensor) -> Tensor:
    """`loss`, given the error in scaled units. Of `output` and `target` it reads the labels, which have no units."""
    total = error[:, model.target_scaling.numeric].square().sum(dim=1).mean()
    for column, block in blocks(model.targets):
        if column.labels:
            total = total + F.cross_entropy(output[:, block], target[:, block])
    return total / len(model.targets)


def evaluating(model: nn.Module) -> ExitStack:
    """Enters eval mode without gradients. On exit, each submodule is back in the mode that it had."""
    restore = ExitStack()
    for module in model.modules():
        restore.callback(setattr, module, "training", module.training)
    model.eval()
    restore.enter_context(torch.no_grad())
    return restore


def outputs(model: ScaledModel, x: Tensor) -> Tensor:
    """The model's outputs in eval mode, on its `raw_device`, computed in batches."""
    length = EVALUATION_BATCH if model.image_size is None else math.ceil(EVALUATION_PIXELS / model.image_size**2)
    with evaluating(model):
        return torch.cat([model(batch.to(model.raw_device)) for batch in x.split(length)])


def evaluate(model: Model, split: Split, name: str) -> dict[str, float]:
    """The model's `figures`, as `name/loss` and so on."""
    return {f"{name}/{key}": value for key, value in model.figures(split).items()}


def figures(model: ScaledModel, split: Split) -> dict[str, float]:
    """`loss`; `mse` (raw units) and `r2` for numeric targets; `accuracy` for labels.

    R² and accuracy are means over the columns. Columns that are constant in `split` have no R².
    """
    output = outputs(model, split.x)
    target = split.y.to(output)
    figures = {"loss": loss(model, output, target)}
    numeric = model.target_scaling.numeric
    if numeric.any():
        values = target[:, numeric]
        errors = (output[:, numeric] - values).square().mean(dim=0)
        figures["mse"] = errors.mean()
        varies = (values != values[0]).any(dim=0)
        figures["r2"] = (1 - errors / (values - values.mean(dim=0)).square().mean(dim=0))[varies].mean()
    labels = [block for column, block in blocks(model.targets) if column.labels]
    if labels:
        hits = [output[:, block].argmax(dim=1) == target[:, block].argmax(dim=1) for block in labels]
        figures["accuracy"] = torch.stack(hits).double().mean()
    return {key: value.item() for key, value in figures.items()}
