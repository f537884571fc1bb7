"""Every private name of torch that the library uses, each with a fallback that is safe, if slower."""

import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

BatchNormBase: Any = getattr(nn.modules.batchnorm, "_BatchNorm", nn.BatchNorm1d)
"""The class by which torch and Lightning find batch norms."""

without_subclasses = getattr(torch._C, "DisableTorchFunctionSubclass", None) or torch._C.DisableTorchFunction
"""A context in which subclasses of `Tensor` act as plain ones."""

_PLAIN_TYPES = (Tensor, nn.Parameter)


def _yes(*_: Any) -> bool:
    return True


_is_batched_gradient = getattr(getattr(torch._C, "_functorch", None), "is_legacy_batchedtensor", _yes)
"""Whether `torch.autograd.grad(..., is_grads_batched=True)` may have made a tensor."""

_is_functional = getattr(torch._C, "_are_functorch_transforms_active", _yes)
_PROXY_MODE = getattr(getattr(torch._C, "_TorchDispatchModeKey", None), "PROXY", None)
_is_tracing = getattr(torch._C, "_is_tracing", torch.jit.is_tracing)


def _is_differentiated_otherwise() -> bool:
    """Whether `torch.func` or forward mode may be at work."""
    return _is_functional() or getattr(forward_ad, "_current_level", 0) >= 0


def _is_making_fx() -> bool:
    return _PROXY_MODE is None or getattr(torch._C, "_get_dispatch_mode", _yes)(_PROXY_MODE) is not None


def is_transformed() -> bool:
    """Whether a compiler, a tracer, `torch.func` or forward mode may be at work; they need plain operations."""
    return torch.compiler.is_compiling() or _is_tracing() or _is_differentiated_otherwise() or _is_making_fx()


def is_eager(x: Tensor, *others: Tensor | None) -> bool:
    """Whether these are ordinary tensors, and each operation on them simply runs."""
    for other in others:
        if other is not None and type(other) not in _PLAIN_TYPES:
            return False
    return type(x) in _PLAIN_TYPES and not is_transformed() and not _is_batched_gradient(x)


def is_unobserved(x: Tensor) -> bool:
    """Whether neither autograd nor a transform will look at an operation on `x`."""
    return not torch.is_grad_enabled() and is_eager(x)


def allows_kernels(x: Tensor, *others: Tensor | None) -> bool:
    """Whether operations may be used that have only the derivatives that we give them, and that export lacks."""
    if not torch.compiler.is_dynamo_compiling():
        return is_eager(x, *others)
    is_plain = all(tensor is None or type(tensor) in _PLAIN_TYPES for tensor in (x, *others))
    return is_plain and not is_exporting() and not _is_differentiated_otherwise()


def gradients_in_demand(ctx: Any, count: int) -> list[bool]:
    """For the last `count` arguments of a `Function`, whether this backward pass will use each one's gradient.

    `needs_input_grad` tells only whether some pass could. The one that gives forces uses none of the weights'.
    """
    needs = ctx.needs_input_grad[-count:]
    nodes = reversed([node for node, _ in ctx.next_functions if node is not None])  # One for each that needs it.
    return [is_needed and _will_run(next(nodes)) for is_needed in reversed(needs)][::-1]


def _will_run(node: Any) -> bool:
    if hasattr(node, "variable") and not torch.is_grad_enabled():  # A weight, in a last pass. Asking may raise, slowly.
        return True
    try:
        return getattr(torch._C, "_will_engine_execute_node", _yes)(node)
    except RuntimeError:  # torch does not answer for a leaf whose gradient `autograd.grad` returns.
        return True


def has_static_size(size: int) -> bool:
    """Whether a compiled graph is for this size alone."""
    shapes = getattr(torch.fx.experimental, "symbolic_shapes", None)  # The compiler has imported it.
    return shapes is not None and hasattr(shapes, "has_static_value") and shapes.has_static_value(size)


def is_recorded(x: Tensor) -> bool:
    """Whether `x` stands for values that are not at hand, so that code may not look at them or write to them."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or type(x) not in _PLAIN_TYPES
        or x.is_meta
        or torch.func.debug_unwrap(x) is not x
    )


def is_exporting() -> bool:
    """`torch.compiler.is_exporting`, which in torch 2.11 is true under `torch.compile` as well."""
    return torch.compiler.is_compiling() and getattr(torch.compiler, "_is_exporting_flag", True)


_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_ARE_HOOKS_KNOWN = all(hasattr(nn.Module(), name) and hasattr(nn.modules.module, f"_global{name}") for name in _HOOKS)


def has_hooks(*modules: nn.Module | None, in_parts: bool = False) -> bool:
    """Whether calling one of the modules, or one of their parts, may run more than its class's `forward`."""
    # Each name is spelled out, since a model asks this of all its layers on every call.
    shared = nn.modules.module
    if not _ARE_HOOKS_KNOWN or shared._global_forward_hooks or shared._global_forward_pre_hooks:
        return True
    if shared._global_backward_hooks or shared._global_backward_pre_hooks:
        return True
    waiting = list(modules)
    while waiting:
        if (module := waiting.pop()) is None:
            continue
        if module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks:
            return True
        if "forward" in module.__dict__:
            return True
        if in_parts:
            waiting.extend(module._modules.values())
    return False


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


def flattened_modules(parameter: Tensor) -> Collection[nn.Module]:
    """If the first FSDP has joined several parameters into this one, the modules that they belong to."""
    return getattr(parameter, "_modules", ())


def version(x: Tensor) -> object:
    """A value that changes when `x` is written to; where torch does not count writes, it always changes."""
    return object() if x.is_inference() else getattr(x, "_version", object())


def _onednn_linear(x: Tensor, weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, None, "none", [], "")


onednn_linear = _onednn_linear if hasattr(torch.ops.mkldnn, "_linear_pointwise") else None
"""`F.linear` without a bias, by oneDNN, if this torch has it."""


def bag_sums(indices: Tensor, starts: Tensor, weights: Tensor) -> Callable[[Tensor], Tensor]:
    """`F.embedding_bag` with `mode="sum"` as a function of its table, without the checks that would double its time."""
    if (operator := getattr(torch, "_embedding_bag_forward_only", None)) is None:
        options: dict[str, Any] = {"mode": "sum", "per_sample_weights": weights, "include_last_offset": True}
        return lambda table: nn.functional.embedding_bag(indices, table, starts, **options)
    return lambda table: operator(table.contiguous(), indices, starts, False, 0, False, weights, True)[0]


def sigmoid_backward(gradient: Tensor, result: Tensor) -> Tensor:
    """The gradient of a sigmoid's input, in one pass."""
    operator = getattr(torch.ops.aten, "sigmoid_backward", None)
    return gradient * result * (1 - result) if operator is None else operator.default(gradient, result)


def channel_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance of each channel of `(batch, channels, length)`, without a temporary or a gradient."""
    if not x.is_cpu or (operator := getattr(torch, "batch_norm_update_stats", None)) is None:
        return torch.var_mean(x, (0, 2), correction=0)[::-1]  # On the CPU it is forty times slower.
    return operator(x, None, None, 0.0)


def channel_sums(gradient: Tensor, x: Tensor, centre: Tensor) -> tuple[Tensor, Tensor]:
    """Of `gradient * (x - centre)` and of `gradient`, for each channel of `(batch, channels, length)`, in one pass."""
    operator = getattr(torch.ops.aten, "native_batch_norm_backward", None)
    if operator is None or not (x.is_cpu and x.numel() and x.dtype == centre.dtype == gradient.dtype):
        return (gradient * (x - centre.unsqueeze(1))).sum((0, 2)), gradient.sum((0, 2))
    ones = torch.ones_like(centre)
    wanted = [False, True, True]  # The gradients of the input, the weight and the bias.
    return operator.default(gradient.contiguous(), x, ones, None, None, centre, ones, True, 0.0, wanted)[1:]


def constant_when_compiled(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the second that importing the compiler takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


class _WhileScripting:
    """Stands for False in a flag that `torch.jit.script` resets as it ends, however it ends, and so drops this."""

    def __init__(self, value: Any, then: Callable[[], None]) -> None:
        self.value = value
        weakref.finalize(self, then)

    def __bool__(self) -> bool:
        return False


def until_scripted(value: T, then: Callable[[], None]) -> T:
    """The first `value` that is given during one call of `torch.jit.script`. Its `then` is called when that ends."""
    script: Any = getattr(torch.jit, "_script", None)
    if getattr(script, "_TOPLEVEL", True):
        raise RuntimeError("This torch cannot script a live model and leave it as it is. Script `freeze(model)`.")
    if not isinstance(script._TOPLEVEL, _WhileScripting):
        script._TOPLEVEL = _WhileScripting(value, then)
    return script._TOPLEVEL.value


@contextmanager
def untraced() -> Iterator[None]:
    """Pause `torch.jit.trace`."""
    native: Any = torch._C
    state = native._get_tracing_state()
    native._set_tracing_state(None)
    try:
        yield
    finally:
        native._set_tracing_state(state)


def when_traced(kind: type[nn.Module], call: Callable[..., Any]) -> None:
    """Let `call(module, forward, *arguments)` stand for the `forward` of such modules under `torch.jit.trace`."""
    if (usual := getattr(nn.Module, "_slow_forward", None)) and hasattr(torch._C, "_set_tracing_state"):
        kind._slow_forward = lambda self, *given, **named: call(self, partial(usual, self), *given, **named)  # type: ignore[method-assign]


def traceable_assert(condition: Any, message: str) -> None:
    """An `assert` that `torch.fx` keeps in its graph."""
    getattr(torch, "_assert", _yes)(condition, message)
