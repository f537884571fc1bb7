"""Measure how far a module or function is from equivariant."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .nn.positions import EquivPositionalEmbedding
from .symmetry import Representation, RepresentationLike, as_representation
from .symmetry.representation import check_same_group

Reps = RepresentationLike | Sequence[RepresentationLike | None] | None
Known = tuple[Representation | None, ...]

_SAMPLES = 16


def equivariance_error(
    module: Callable[..., Any], in_rep: Reps = None, out_rep: Reps = None, *, inputs: Any = None
) -> float:
    """The worst `|f(g x) - g f(x)| / |f(x)|` over the generators and some fixed random elements `g`.

    The module runs in its current mode, with the same random state for `x` and `g x`. Its buffers and the
    random state are left as they were. An output that is not finite gives `inf`.

    Args:
        module: A module or a function.
        in_rep: How the last axis of the input transforms; by default, as the module says. For several inputs,
            a tuple, with None for those that stay as they are.
        out_rep: The same for the output. Further entries of a tuple output must be invariant.
        inputs: An example input with any leading axes, or a tuple of arguments. By default, 16 random rows
            (or tokens) on the module's device and in its dtype.

    Examples:
        >>> import torch, eqlayers as eq
        >>> rep = eq.groups.cyclic(3).standard_representation
        >>> eq.equivariance_error(lambda x: 2 * x, rep, rep) < 1e-6, eq.equivariance_error(torch.relu, rep, rep) > 0.1
        (True, True)
    """
    return measure(module, *resolve(module, in_rep, out_rep, inputs))[0]


def assert_equivariant(
    module: Callable[..., Any],
    in_rep: Reps = None,
    out_rep: Reps = None,
    *,
    inputs: Any = None,
    tolerance: float | None = None,
) -> None:
    """Raise an `AssertionError` if `equivariance_error` is above the tolerance.

    The default leaves room for the rounding of a deep model: 1e-4 in float32, 1e-10 in float64, and 16
    units of rounding in half precision.
    """
    error, default = measure(module, *resolve(module, in_rep, out_rep, inputs))
    tolerance = default if tolerance is None else tolerance
    if not error <= tolerance:
        cause = "its output is not finite" if math.isinf(error) else f"error {error:.2g} > tolerance {tolerance:.2g}"
        name = getattr(module, "__name__", type(module).__name__)
        raise AssertionError(f"{name} is not equivariant: {cause}. equivariance_report shows the error by layer.")


def declared(module: Any) -> tuple[Any, Any]:
    """The input and output representations that a module, or a stack of modules, says it has."""
    if hasattr(module, "in_rep"):
        return getattr(module, "input_reps", module.in_rep), getattr(module, "out_rep", None)
    stack = module.layers if isinstance(module, nn.TransformerEncoder | nn.TransformerDecoder) else module
    layers = stack if isinstance(stack, nn.Sequential | nn.ModuleList) else ()
    ends = [reps for reps in map(declared, layers) if reps[0] is not None]
    return (ends[0][0], ends[-1][1]) if ends else (None, None)


def as_known(reps: Reps) -> Known:
    reps = reps if isinstance(reps, tuple | list) else (reps,)
    return tuple(None if rep is None else as_representation(rep) for rep in reps)


def resolve(module: Any, in_rep: Reps, out_rep: Reps, inputs: Any) -> tuple[Known, Known, tuple[Any, ...]]:
    """The representations and the arguments to test with."""
    own_in, own_out = declared(module)
    if (in_rep is None and own_in is None) or (out_rep is None and own_out is None):
        raise ValueError(f"{type(module).__name__} does not say how it transforms. Pass in_rep and out_rep.")
    ins, outs = (
        as_known(own_in if in_rep is None else in_rep),
        as_known(own_out if out_rep is None else out_rep),
    )
    if len(ins) == 1 and own_in is not None:  # One representation serves query, key and value alike.
        own = as_known(own_in)
        ins = tuple(ins[0] if rep == own[0] else rep for rep in own)
    if inputs is None:
        inputs = _random_inputs(module, ins)
    elif isinstance(inputs, Tensor):
        inputs = (inputs,) * len(ins)
    return ins, outs, tuple(inputs)


def _modules(function: Any) -> list[nn.Module]:
    owner = getattr(function, "__self__", function)
    return list(owner.modules()) if isinstance(owner, nn.Module) else []


def _random_inputs(module: Any, reps: Known) -> tuple[Tensor, ...]:
    if None in reps:
        raise ValueError("An input that has no representation cannot be made up. Pass all of them as `inputs`.")
    modules = _modules(module)
    held = (t for m in modules for t in (*m.parameters(False), *m.buffers(False), getattr(m, "_template", None)))
    like = next((t for t in held if t is not None and t.is_floating_point()), torch.empty(0))
    rows = min([_SAMPLES] + [m.max_len for m in modules if isinstance(m, EquivPositionalEmbedding)])
    random = torch.Generator().manual_seed(0)
    return tuple(torch.randn(rows, rep.size, generator=random, device="cpu").to(like) for rep in reps if rep)


@contextmanager
def undisturbed(function: Any, arguments: Sequence[Any]) -> Iterator[None]:
    """Afterwards, the random state and the module's buffers are what they were."""
    saved = [(m, name, buffer) for m in _modules(function) for name, buffer in m.named_buffers(recurse=False)]
    devices = {x.device for x in arguments if isinstance(x, Tensor) and x.device.type != "cpu"}
    try:
        for module, name, buffer in saved:
            module._buffers[name] = buffer.clone()
        with torch.random.fork_rng(devices, device_type=next((d.type for d in devices), "cuda")):
            yield
    finally:
        for module, name, buffer in saved:
            module._buffers[name] = buffer


def measure(
    function: Callable[..., Any], ins: Known, outs: Known, arguments: Sequence[Any], **keywords: Any
) -> tuple[float, float]:
    """The error, and the default tolerance for the precision of the output."""
    reps = [rep for rep in (*ins, *outs) if rep is not None]
    check_same_group(*reps)

    def run(probe: int | None) -> list[Tensor | None]:
        moved = [_act(x, rep, probe, "input") for x, rep in zip(arguments, (*ins, *[None] * len(arguments)))]
        with undisturbed(function, arguments):
            result = function(*moved, **keywords)
        results = result if isinstance(result, tuple | list) else [result]
        if not isinstance(results[0], Tensor) or not all(y is None or isinstance(y, Tensor) for y in results):
            raise TypeError(f"Expected a tensor or a tuple of tensors as output, got {type(result).__name__}.")
        return [None if y is None else y.detach() for y in results]

    reference = run(None)
    errors = [0.0]
    for probe in range(len(reps[0].symmetry.probes)):
        for before, after, rep in zip(reference, run(probe), (*outs, *[None] * len(reference))):
            if before is not None and after is not None:
                expected, actual = _act(before.cpu().double(), rep, probe, "output"), after.cpu().double()
                scale = max(float(expected.norm()), float(actual.norm()), 1e-300)
                errors.append(float((actual - expected).norm()) / scale)
    eps = max((torch.finfo(y.dtype).eps for y in reference if y is not None and y.is_floating_point()), default=0)
    tolerance = 1e-10 if eps < 1e-10 else max(1e-4, 16 * eps)
    return max(errors) if all(map(math.isfinite, errors)) else math.inf, tolerance


def fresh(x: Any) -> Any:
    """A copy of a tensor that is cut off from its graph, yet may be differentiated by and written to."""
    return x.detach().requires_grad_(x.requires_grad).clone() if isinstance(x, Tensor) else x


def _act(x: Any, rep: Representation | None, probe: int | None, what: str) -> Any:
    """A new tensor, moved by the group's probe of that number, so a module that writes to it harms nothing."""
    if not isinstance(x, Tensor):
        return x
    if rep is not None and x.shape[-1:] != (rep.size,):
        raise ValueError(f"The {what} has shape {tuple(x.shape)}, but {rep} has size {rep.size}.")
    if rep is None or probe is None:
        return fresh(x)
    with np.errstate(invalid="ignore"):  # An output that is not finite is reported as such.
        moved = rep.transform([field.images[probe] for field in rep.fields], x.detach().cpu().double().numpy())
    return fresh(torch.from_numpy(moved).to(x).requires_grad_(x.requires_grad))
