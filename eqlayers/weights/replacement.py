"""Changing a module's parameters under an optimizer that was built before: it goes on training, or is refused."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._torch import hooks_of

_RETIRED, _FORMER_SHAPE = "_eqlayers_retired", "_eqlayers_former_shape"
"""Marks on parameters. They are attributes, since torch cannot swap a tensor that has weak references."""


def retire(parameter: Tensor, cause: str) -> None:
    """Make any optimizer that holds this parameter, which its module no longer does, refuse to step."""
    setattr(parameter, _RETIRED, cause)
    _install_step_hook()


def become(module: nn.Module, new: nn.Module) -> None:
    """Turn a module into another in place. It keeps its hooks, its mode and, where it can, its parameter objects."""
    old_parameters, new_parameters = dict(module.named_parameters()), dict(new.named_parameters())
    for name, parameter in old_parameters.items():
        if old_parameters.keys() == new_parameters.keys():
            owner, _, leaf = name.rpartition(".")
            new.get_submodule(owner).register_parameter(leaf, _resized(parameter, new_parameters[name]))
        else:
            retire(parameter, "loading a checkpoint gave the model other layers")
    if not isinstance(module, type(new)):
        module.__class__ = type(new)
    state = new.train(module.training).__getstate__() | hooks_of(module)
    module.__setstate__(state)


@torch.no_grad()
def _resized(parameter: nn.Parameter, values: Tensor) -> nn.Parameter:
    if parameter.shape != values.shape:
        setattr(parameter, _FORMER_SHAPE, parameter.shape)
        parameter.grad = None
        parameter.set_(values.detach().to(parameter))  # type: ignore[call-overload]
        _install_step_hook()
    return parameter


@cache
def _install_step_hook() -> None:
    register_optimizer_step_pre_hook(_before_step)


def _before_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if cause := getattr(parameter, _RETIRED, None):
                raise RuntimeError(
                    f"This optimizer holds parameters that the model no longer uses, because {cause}. "
                    "Build a new optimizer from `model.parameters()`."
                )
            if (shape := getattr(parameter, _FORMER_SHAPE, None)) is not None:
                moments = optimizer.state.get(parameter, {}).values()
                if any(isinstance(moment, Tensor) and moment.shape == shape for moment in moments):
                    del optimizer.state[parameter]  # They belong to the weights that the checkpoint replaced.
