"""Makes a layer's scale right for the optimizers whose steps grow with the gradient.

A layer computes with `scale * coefficients`. That lengthens a step of Adam by `scale`, as intended, but one of SGD by
its square, and no scale can suit both. So while SGD steps, it sees the gradient over that square, and moves the matrix
as it would without a scale. So does any optimizer that adds its weight decay to the gradient, where the penalty would
otherwise drown. Before and after the step, `grad` is the true gradient.
"""

import threading
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

from torch import Tensor, nn, optim
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

_PROPORTIONAL = (optim.SGD, optim.ASGD)
_ADAPTIVE = (optim.Adam, optim.Adamax, optim.NAdam, optim.RAdam, optim.RMSprop, optim.Adagrad, optim.Adadelta)

_layers: "weakref.WeakSet[Any]" = weakref.WeakSet()
_layers_lock = threading.Lock()
_true_gradients: "weakref.WeakKeyDictionary[Optimizer, list[tuple[Tensor, Tensor]]]" = weakref.WeakKeyDictionary()
"""For each optimizer that is in its step, the parameters and their own gradients."""


def watch_scale(layer: nn.Module) -> None:
    """From now on, correct the steps on this layer's `coefficients` by its `coefficient_scale`."""
    with _layers_lock:
        _install_step_hooks()
        _layers.add(layer)


@cache
def _install_step_hooks() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)


def _depends_on_gradient_size(optimizer: Optimizer, group: dict[str, Any]) -> bool:
    if isinstance(optimizer, _ADAPTIVE):
        return bool(group["weight_decay"]) and not group.get("decoupled_weight_decay")
    return isinstance(optimizer, _PROPORTIONAL)


def _before_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    groups = [group for group in optimizer.param_groups if _depends_on_gradient_size(optimizer, group)]
    if not groups:
        return None
    closure: Callable[[], Any] | None = args[1] if len(args) > 1 else kwargs.get("closure")
    if closure is None:
        _divide_gradients(optimizer, groups)
        return None

    def closure_that_divides() -> Any:
        _after_step(optimizer)
        loss = closure()
        _divide_gradients(optimizer, groups)
        return loss

    if len(args) > 1:
        return (optimizer, closure_that_divides, *args[2:]), kwargs
    return args, kwargs | {"closure": closure_that_divides}


def _divide_gradients(optimizer: Optimizer, groups: list[dict[str, Any]]) -> None:
    _after_step(optimizer)  # A subclass's step may call that of its base, and a step may have raised.
    with _layers_lock:
        layers = list(_layers)
    scales = {id(layer._parameters.get("coefficients")): layer.coefficient_scale for layer in layers}
    swapped = _true_gradients[optimizer] = []
    for group in groups:
        for parameter in group["params"]:
            scale = scales.get(id(parameter), 1)
            if scale != 1 and parameter.grad is not None:
                swapped.append((parameter, parameter.grad))
                parameter.grad = parameter.grad / scale**2


def _after_step(optimizer: Optimizer, *arguments: Any) -> None:
    for parameter, gradient in _true_gradients.pop(optimizer, ()):
        parameter.grad = gradient
