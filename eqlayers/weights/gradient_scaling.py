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
from typing import Any, NamedTuple

from torch import Tensor, nn, optim
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .._torch import flattened_modules

_PROPORTIONAL = (optim.SGD, optim.ASGD, optim.RAdam)
"""RAdam's first steps are those of SGD, and its later ones do not depend on the gradient's size."""

_ADAPTIVE = (optim.Adam, optim.Adamax, optim.NAdam, optim.RMSprop, optim.Adagrad, optim.Adadelta)

_NAMES = ("coefficients", "coefficients_orig")
"""The second is what pruning renames the parameter to."""


class _Swap(NamedTuple):
    parameter: Tensor
    true: Tensor
    divided: Tensor


_layers: "weakref.WeakSet[Any]" = weakref.WeakSet()
_layers_lock = threading.Lock()
_swaps: "weakref.WeakKeyDictionary[Optimizer, list[_Swap]]" = weakref.WeakKeyDictionary()
"""Of each optimizer that is in its step, or whose step raised."""


def watch_scale(layer: nn.Module) -> None:
    """From now on, correct the steps on this layer's `coefficients` by its `coefficient_scale`."""
    with _layers_lock:
        _install_step_hooks()
        _layers.add(layer)


@cache
def _install_step_hooks() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(lambda optimizer, args, kwargs: _restore_gradients(optimizer))


def _depends_on_gradient_size(optimizer: Optimizer, group: dict[str, Any]) -> bool:
    if isinstance(optimizer, _ADAPTIVE):
        return bool(group.get("weight_decay")) and not group.get("decoupled_weight_decay")
    return isinstance(optimizer, _PROPORTIONAL)


def _before_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    groups = [group for group in optimizer.param_groups if _depends_on_gradient_size(optimizer, group)]
    if not groups:
        return None
    parameters = [parameter for group in groups for parameter in group["params"]]
    closure: Callable[[], Any] | None = args[1] if len(args) > 1 else kwargs.get("closure")
    if closure is None:
        _divide_gradients(optimizer, parameters)
        return None

    def closure_that_divides() -> Any:
        _restore_gradients(optimizer)
        loss = closure()
        _divide_gradients(optimizer, parameters)
        return loss

    if len(args) > 1:
        return (optimizer, closure_that_divides, *args[2:]), kwargs
    return args, kwargs | {"closure": closure_that_divides}


def _divide_gradients(optimizer: Optimizer, parameters: list[Tensor]) -> None:
    with _layers_lock:
        layers = {layer for layer in _layers if layer.coefficient_scale != 1}
    scales = {id(layer._parameters.get(name)): layer.coefficient_scale for layer in layers for name in _NAMES}
    # A subclass's step may call that of its base, which must not divide again.
    swaps = _swaps[optimizer] = _standing_swaps(optimizer)
    for swap in swaps:
        scales.pop(id(swap.parameter), None)
    for parameter in parameters:
        if not layers.isdisjoint(flattened_modules(parameter)):
            raise RuntimeError(
                f"{type(optimizer).__name__} would take steps of the wrong length on coefficients that FSDP has "
                "flattened. Pass use_orig_params=True to it, or use fully_shard."
            )
        if id(parameter) in scales and parameter.grad is not None:
            swaps.append(_Swap(parameter, parameter.grad, parameter.grad / scales[id(parameter)] ** 2))
            parameter.grad = swaps[-1].divided


def _standing_swaps(optimizer: Optimizer) -> list[_Swap]:
    """Takes the optimizer's swaps, without those whose gradient other code has since cleared or replaced."""
    return [swap for swap in _swaps.pop(optimizer, ()) if swap.parameter.grad is swap.divided]


def _restore_gradients(optimizer: Optimizer) -> None:
    for swap in _standing_swaps(optimizer):
        swap.parameter.grad = swap.true
