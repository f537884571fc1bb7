"""Every private name of torch that the library uses, each with a fallback that is safe, if slower."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

F = TypeVar("F", bound=Callable[..., Any])

BatchNormBase: Any = getattr(nn.modules.batchnorm, "_BatchNorm", nn.BatchNorm1d)
"""The class by which torch and Lightning find batch norms."""

without_subclasses = getattr(torch._C, "DisableTorchFunctionSubclass", None) or torch._C.DisableTorchFunction
"""A context in which subclasses of `Tensor` act as plain ones."""

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = tuple(f"_global{name}" for name in _HOOKS)


def _yes(*_: Any) -> bool:
    return True


def is_transformed() -> bool:
    """Whether a compiler, a tracer, `torch.func` or forward mode may be at work; they need plain operations."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or getattr(torch._C, "_are_functorch_transforms_active", _yes)()
        or getattr(forward_ad, "_current_level", 0) >= 0
    )


def is_recorded(x: Tensor) -> bool:
    """Whether `x` stands for values that are not at hand, so that code may not look at them or write to them."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or type(x) not in (Tensor, nn.Parameter)
        or x.is_meta
        or torch.func.debug_unwrap(x) is not x
    )


def is_batched_gradient(gradient: Tensor) -> bool:
    """Whether `torch.autograd.grad(..., is_grads_batched=True)` may have made this tensor."""
    return getattr(getattr(torch._C, "_functorch", None), "is_legacy_batchedtensor", _yes)(gradient)


def is_exporting() -> bool:
    """`torch.compiler.is_exporting`, which in torch 2.11 is true under `torch.compile` as well."""
    return torch.compiler.is_compiling() and getattr(torch.compiler, "_is_exporting_flag", True)


def has_hooks(module: nn.Module) -> bool:
    """Whether calling the module may run more than its class's `forward`."""
    return (
        "forward" in module.__dict__
        or any(getattr(module, name, True) for name in _HOOKS)
        or any(getattr(nn.modules.module, name, True) for name in _GLOBAL_HOOKS)
    )


def hooks_of(module: nn.Module) -> dict[str, Any]:
    """The attributes in which a module keeps its hooks."""
    return {name: value for name, value in vars(module).items() if name.startswith("_") and "hook" in name}


def rebind_hooks(parameter: Tensor) -> None:
    """Make a tensor's gradient hooks run again after `torch.utils.swap_tensors`."""
    if hasattr(parameter, "_backward_hooks"):
        parameter._backward_hooks = parameter._backward_hooks


def is_sharded(module: nn.Module) -> bool:
    """Whether FSDP manages the module's parameters."""
    return getattr(module, "_is_fsdp_managed_module", False)


def version(x: Tensor) -> object:
    """A value that changes when `x` is written to; where torch does not count writes, it always changes."""
    return object() if x.is_inference() else getattr(x, "_version", object())


def onednn_linear() -> Callable[[Tensor, Tensor], Tensor] | None:
    """`F.linear` without a bias, by oneDNN, if this torch has it."""
    operator = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
    return None if operator is None else lambda x, weight: operator(x, weight, None, "none", [], "")


def constant_when_compiled(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the second that importing the compiler takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def traceable_assert(condition: Any, message: str) -> None:
    """An `assert` that `torch.fx` keeps in its graph."""
    getattr(torch, "_assert", _yes)(condition, message)
