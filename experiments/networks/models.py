"""The two kinds of model that are trained: each holds a network, and the units of the data."""

from torch import nn

from ..tasks import Task
from .force_field import ForceField
from .scaling import ScaledModel

Model = ScaledModel | ForceField


def model_around(network: nn.Module, task: Task) -> Model:
    return ScaledModel(network, task) if task.molecules is None else ForceField(network, task)
