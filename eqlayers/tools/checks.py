"""Measure how far a module or function is from equivariant."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from ..basis import GroupHomomorphismBasis
from ..functional.constants import NotFloatingError
from ..functional.precision import matmul_is_reduced
from ..nn.positions import EquivPositionalEmbedding
from ..symmetry import Representation, RepresentationLike, as_representation
from ..symmetry.matrices import Array
from ..symmetry.representation import check_same_group
from .deviation import Deviation

Reps = RepresentationLike | Sequence[RepresentationLike | None] | None
Known = tuple[Representation | None, ...]

_SAMPLES = 16
_NUDGED_ROWS = 32
"""The rounding of an output is measured on at least so many rows, by nudging the input more than once."""


class Measurement(NamedTuple):
    error: float
    tolerance: float
    """The default for the precision of the computation."""
    is_constant: bool
    """Whether no output depended on the inputs, so that the error says nothing."""


def equivariance_error(
    module: Callable[..., Any], in_rep: Reps = None, out_rep: Reps = None, *, inputs: Any = None
) -> float:
    """The worst `|f(g x) - g f(x)| / |f(x)|` over the generators and some fixed random elements `g`.

    It is taken for the whole output, and for each of its fields on that field's own scale: without its constant part,
    and beyond the rounding that it shows. So a large output hides no fault in a small one.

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
    return measure(module, *resolve(module, in_rep, out_rep, inputs)).error


def assert_equivariant(
    module: Callable[..., Any],
    in_rep: Reps = None,
    out_rep: Reps = None,
    *,
    inputs: Any = None,
    tolerance: float | None = None,
) -> None:
    """Raise an `AssertionError` if `equivariance_error` is above the tolerance, or if the output is constant.

    The default leaves room for the rounding of a deep model: 1e-4 in float32, 1e-10 in float64, and 16
    units of rounding in half precision, under autocast or with TF32.
    """
    error, default, is_constant = measure(module, *resolve(module, in_rep, out_rep, inputs))
    tolerance = default if tolerance is None else tolerance
    name = getattr(module, "__name__", type(module).__name__)
    if not error <= tolerance:
        cause = "its output is not finite" if math.isinf(error) else f"error {error:.2g} > tolerance {tolerance:.2g}"
        raise AssertionError(f"{name} is not equivariant: {cause}. equivariance_report shows the error by layer.")
    if is_constant:
        raise AssertionError(
            f"The output of {name} is zero, constant or empty on these inputs, so nothing was tested. Give it weights "
            "that are not zero, and inputs that vary."
        )


def declared(module: Any) -> tuple[Any, Any]:
    """The input and output representations that a module, or a stack of modules, says it has."""
    if isinstance(module, GroupHomomorphismBasis):  # Its representations are those of the matrices that it returns.
        return None, None
    if isinstance(getattr(module, "in_rep", None), SimpleNamespace):  # A frozen module knows only its sizes.
        return None, None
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
    held = [t for m in modules for t in (*m.parameters(False), *m.buffers(False))]
    held += [getattr(m, "_template", None) for m in modules]  # type: ignore[misc]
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
) -> Measurement:
    reps = [rep for rep in (*ins, *outs) if rep is not None]
    check_same_group(*reps)
    ins = (*ins, *[None] * len(arguments))

    def run(given: Sequence[Any]) -> list[Tensor | None]:
        with undisturbed(function, arguments):
            result = function(*given, **keywords)
        results = result if isinstance(result, tuple | list) else [result]
        if not isinstance(results[0], Tensor) or not all(y is None or isinstance(y, Tensor) for y in results):
            raise TypeError(f"Expected a tensor or a tuple of tensors as output, got {type(result).__name__}.")
        return [None if y is None else y.detach().clone() for y in results]

    def run_moved(probe: int | None, seed: int = 0, step: float = 0.0) -> list[Tensor | None]:
        random = np.random.default_rng(seed)
        return run([_moved(x, rep, probe, random, step) for x, rep in zip(arguments, ins)])

    reference = run_moved(None)
    parameters = [parameter for module in _modules(function) for parameter in module.parameters(False)]
    eps = max(map(_last_digit, [*reference, *arguments, *parameters]))
    step = math.sqrt(eps) / 2  # Its square is below the last digit.
    moved = [run_moved(probe) for probe in range(len(reps[0].symmetry.probes))]
    # Rounding is measured around a moved input, since special ones, such as points in a plane, may have none.
    generic, rows = len(moved) - 1, max(cast(Tensor, reference[0]).shape[:-1].numel(), 1)
    seeds = range(math.ceil(_NUDGED_ROWS / rows))
    nudged = [(run_moved(generic, seed, step), run_moved(generic, seed, -step)) for seed in seeds]
    errors, is_constant = [0.0], True
    for k, (output, rep) in enumerate(zip(reference, (*outs, *[None] * len(reference)))):
        if output is None:
            continue
        _check_width(output, rep, "output")
        if output.numel():
            values = _values(output)
            with np.errstate(all="ignore"):  # An output that is not finite is reported as such.
                pairs = [(_values(up[k]), _values(down[k])) for up, down in nudged]
                deviation = Deviation(rep, _values(moved[generic][k]), pairs, step, eps)
                errors += [deviation.error(_values(y[k]), _act(values, rep, probe)) for probe, y in enumerate(moved)]
            is_constant &= deviation.is_constant
    error = max(errors) if all(map(math.isfinite, errors)) else math.inf
    return Measurement(error, 1e-10 if eps < 1e-10 else max(1e-4, 16 * eps), is_constant)


def _last_digit(x: Any) -> float:
    """The relative rounding of products with this tensor; for anything else, that of float64."""
    if not (isinstance(x, Tensor) and x.is_floating_point()):
        return torch.finfo(torch.float64).eps
    if x.dtype == torch.float32 and matmul_is_reduced(x):
        # TF32 has the digits of float16.
        kind = x.device.type
        return torch.finfo(torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float16).eps
    return torch.finfo(x.dtype).eps


def fresh(x: Any) -> Any:
    """A copy of a tensor that is cut off from its graph, yet may be differentiated by and written to."""
    return x.detach().requires_grad_(x.requires_grad).clone() if isinstance(x, Tensor) else x


def _values(x: Any) -> Array:
    return x.detach().cpu().double().numpy()


def _like(values: Array, x: Tensor) -> Tensor:
    """A new tensor, so that a module that writes to it harms nothing."""
    return fresh(torch.from_numpy(values).to(x.dtype).to(x.device).requires_grad_(x.requires_grad))


def _check_width(x: Tensor, rep: Representation | None, what: str) -> None:
    if rep is not None and x.shape[-1:] != (rep.size,):
        raise ValueError(f"The {what} has shape {tuple(x.shape)}, but {rep} has size {rep.size}.")


def _act(values: Array, rep: Representation | None, probe: int) -> Array:
    return values if rep is None else rep.transform([field.images[probe] for field in rep.fields], values)


def _moved(x: Any, rep: Representation | None, probe: int | None, random: np.random.Generator, step: float) -> Any:
    """An input, moved by the group's probe of that number, and nudged at random by a share `step` of its spread."""
    if not isinstance(x, Tensor) or rep is None:
        return fresh(x)
    _check_width(x, rep, "input")
    if not (x.is_floating_point() or all(field.is_signed_permutation for field in rep.fields)):
        raise NotFloatingError(f"{rep} turns numbers into fractions, so the check expects an input", x.dtype)
    if probe is None:
        return fresh(x)
    values = _act(_values(x), rep, probe)
    if step and x.is_floating_point() and x.numel():
        sizes, spread = np.abs(values), values.reshape(-1, rep.size).std(0)
        # Zeros and signs stay, and the nudge is never lost in the input's own last digit.
        least = 2 * torch.finfo(x.dtype).eps * sizes / abs(step)
        values += step * np.clip(np.where(spread > 0, spread, sizes), least, sizes) * random.standard_normal(x.shape)
    return _like(values, x)
