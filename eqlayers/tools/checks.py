"""Measure how far a module or function is from equivariant."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..functional.constants import NotFloatingError
from ..functional.precision import matmul_is_reduced
from ..nn.fourier import EquivFourierActivation
from ..symmetry import RepresentationLike
from ..symmetry.representation import check_same_group
from .declarations import Reps, modules_of, tensors_of
from .deviation import Deviation
from .points import Positions
from .signals import Motion, Signal, motions_for
from .trials import Trial, fresh, plan_trial, undisturbed

_NUDGED_ROWS = 32
"""The rounding of an output is measured on at least so many rows, by nudging the input more than once."""


class Measurement(NamedTuple):
    error: float
    tolerance: float
    """The default for the precision of the computation."""
    is_constant: bool
    """Whether no output depended on the inputs, so that the error says nothing."""
    parts: tuple[str, ...] = ()
    """The named parts of the outputs that are beyond the default tolerance."""
    where: str = ""
    """What a message should add on the test or the output that gave the error."""


def equivariance_error(
    module: Callable[..., Any],
    in_rep: Reps = None,
    out_rep: Reps = None,
    *,
    inputs: Any = None,
    grid: RepresentationLike | None = None,
    axes: str = "image",
    translate: Positions = False,
    permute: bool = False,
) -> float:
    """The worst `|f(g x) - g f(x)| / |f(x)|` over the generators and some fixed random elements `g`.

    It is taken for the whole output, and for each of its fields on that field's own scale: without its constant part,
    and beyond the rounding that it shows. So a large output hides no fault in a small one.

    The module runs in its current mode, with the same random state for `x` and `g x`. Its buffers and the
    random state are left as they were. An output that is not finite gives `inf`.

    Tensors on a grid have their points moved too, by the elements that map the grid to itself. If only the identity
    does, the result is NaN.

    Args:
        module: A module or a function.
        in_rep: How the features of the input transform; by default, as the module says. For several inputs,
            a tuple, with None for those that stay as they are.
        out_rep: The same for the output. Further entries of a tuple output must be invariant. A distribution is
            judged by its mean and its density.
        inputs: An example input with any leading axes, or a tuple of arguments. By default, 16 random rows
            (or tokens), or two small images, on the module's device and in its dtype.
        grid: With `axes`, as for `EquivConv2d`. It is needed only for images that no layer of ours in the module sees.
        translate: Which inputs are positions, to test that moving them all by one vector changes nothing: an
            argument's number, the name of a part, or a list of those. True means the only vector. An output's part of
            such a name must move along.
        permute: Whether to test that renumbering the points renumbers the outputs, or leaves pooled ones alone. Points
            lie before the features of the first input, or first with `batch_first=False`. Every axis of that size
            follows, so let the number of points differ from the other sizes. Edges are renumbered.

    Examples:
        >>> import torch, eqlayers as eq
        >>> rep = eq.groups.cyclic(3).standard_representation
        >>> eq.equivariance_error(lambda x: 2 * x, rep, rep) < 1e-6, eq.equivariance_error(torch.relu, rep, rep) > 0.1
        (True, True)
    """
    return measure(module, plan_trial(module, in_rep, out_rep, inputs, grid, axes, translate, permute)).error


def assert_equivariant(
    module: Callable[..., Any],
    in_rep: Reps = None,
    out_rep: Reps = None,
    *,
    inputs: Any = None,
    tolerance: float | None = None,
    grid: RepresentationLike | None = None,
    axes: str = "image",
    translate: Positions = False,
    permute: bool = False,
) -> None:
    """Raise an `AssertionError` if `equivariance_error` is above the tolerance, or if the output is constant.

    The default leaves room for the rounding of a deep model: 1e-4 in float32, 1e-10 in float64, and 16
    units of rounding in half precision, under autocast or with TF32. It is at least the sum of the errors that
    Fourier activations state.
    """
    trial = plan_trial(module, in_rep, out_rep, inputs, grid, axes, translate, permute)
    error, default, is_constant, parts, where = measure(module, trial)
    tolerance = default if tolerance is None else tolerance
    name = getattr(module, "__name__", type(module).__name__)
    if math.isnan(error):
        raise AssertionError(f"Only the identity maps the grid of {name} to itself, so nothing was tested.")
    if not error <= tolerance:
        cause = "its output is not finite" if math.isinf(error) else f"error {error:.2g} > tolerance {tolerance:.2g}"
        cause += f", {where}" if where else ""
        cause += f", in the output's {', '.join(map(repr, parts))}" if parts else ""
        raise AssertionError(f"{name} is not equivariant: {cause}. equivariance_report shows the error by layer.")
    if is_constant:
        raise AssertionError(
            f"The output of {name} is zero, constant or empty on these inputs, so nothing was tested. Give it weights "
            "that are not zero, and inputs that vary."
        )


def measure(function: Callable[..., Any], trial: Trial, **keywords: Any) -> Measurement:
    def run(given: Sequence[Any]) -> list[Tensor | None]:
        with undisturbed(function, trial.arguments):
            result = function(*given, **keywords)
        results = tensors_of(result)
        if not isinstance(results[0], Tensor) or not all(y is None or isinstance(y, Tensor) for y in results):
            raise TypeError(f"Expected a tensor or a tuple of tensors as output, got {type(result).__name__}.")
        return [None if y is None else y.detach().clone() for y in results]

    def run_moved(motion: Motion, seed: int = 0, step: float = 0.0) -> list[Any]:
        random = np.random.default_rng(seed)
        return run([_moved(x, signal, motion, random, step) for x, signal in zip(trial.arguments, ins)])

    for x, signal in zip(trial.arguments, trial.ins):
        _check_dtype(x, signal)
    reference: list[Any] = run([fresh(x) for x in trial.arguments])
    ins, outs = _signals(trial, reference)
    parameters = [parameter for module in modules_of(function) for parameter in module.parameters(False)]
    eps = max(map(_last_digit, [*reference, *trial.arguments, *parameters]))
    approximation = sum(own.error for own in modules_of(function) if isinstance(own, EquivFourierActivation))
    tolerance = max(1e-10 if eps < 1e-10 else max(1e-4, 16 * eps), approximation)
    if not (motions := motions_for([*ins, *outs])):
        return Measurement(math.nan, tolerance, is_constant=False)
    step = math.sqrt(eps) / 2  # Its square is below the last digit.
    moved = [run_moved(motion) for motion in motions]
    # Rounding is measured around a moved input, since special ones, such as points in a plane, may have none.
    rows = max(math.prod(outs[0].rows(reference[0]).shape[:-1]), 1)
    seeds = range(math.ceil(_NUDGED_ROWS / rows))
    nudged = [(run_moved(motions[-1], seed, step), run_moved(motions[-1], seed, -step)) for seed in seeds]
    changed: list[Any] = [(change, run([fresh(x) for x in change.arguments])) for change in trial.changes]
    errors, is_constant, parts = [(0.0, "")], True, []
    for k, (output, signal) in enumerate(zip(reference, outs)):
        if output is not None and output.numel():
            values, results = signal.rows(output), [signal.rows(y[k]) for y in moved]
            with np.errstate(all="ignore"):  # An output that is not finite is reported as such.
                pairs = [(signal.rows(up[k]), signal.rows(down[k])) for up, down in nudged]
                deviation = Deviation(signal.rep, results[-1], pairs, step, eps, approximation)
                expected = [signal.moved(values, motion) for motion in motions]
                is_undeclared = k > 0 and signal.rep is None
                where = f"in output {k}, which has no representation and so must be invariant" * is_undeclared
                errors += [(deviation.error(*pair), where) for pair in zip(results, expected)]
                for change, y in changed:
                    wanted = signal.rows(change.of_output(output, signal))
                    errors.append((deviation.error(signal.rows(y[k]), wanted), f"under {change.name}"))
                parts += deviation.parts_beyond(tolerance, results, expected)
            is_constant &= deviation.is_constant
    error, where = max(errors) if all(math.isfinite(own) for own, _ in errors) else (math.inf, "")
    return Measurement(error, tolerance, is_constant, tuple(parts), where)


def _signals(trial: Trial, outputs: Sequence[Tensor | None]) -> tuple[list[Signal], list[Signal]]:
    """Of the arguments and of the outputs, in one group."""
    reps = (*trial.outs, *[None] * len(outputs))
    outs = [trial.scene.locate(y, rep, trial.out_placement) for y, rep in zip(outputs, reps)]
    signals = trial.scene.in_one_group([*trial.ins, *outs])
    check_same_group(*(signal.rep for signal in signals if signal.rep is not None))
    return signals[: len(trial.ins)], signals[len(trial.ins) :]


def _last_digit(x: Any) -> float:
    """The relative rounding of products with this tensor; for anything else, that of float64."""
    if not (isinstance(x, Tensor) and x.is_floating_point()):
        return torch.finfo(torch.float64).eps
    if x.dtype == torch.float32 and matmul_is_reduced(x):
        # TF32 has the digits of float16.
        kind = x.device.type
        return torch.finfo(torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float16).eps
    return torch.finfo(x.dtype).eps


def _check_dtype(x: Any, signal: Signal) -> None:
    rep = signal.rep
    x = tensors_of(x)[0] if rep is not None else x
    if rep is not None and not (x.is_floating_point() or all(field.is_signed_permutation for field in rep.fields)):
        raise NotFloatingError(f"{rep} turns numbers into fractions, so the check expects an input", x.dtype)


def _moved(x: Any, signal: Signal, motion: Motion, random: np.random.Generator, step: float) -> Any:
    """An input, moved, and nudged at random by a share `step` of its spread. It is new, so a module may write to it."""
    if signal.rep is None:
        return fresh(x)
    if isinstance(x, tuple):
        return tuple(_moved(each, signal, motion, random, step) for each in x)
    values = signal.moved(signal.rows(x), motion)
    if step and x.is_floating_point() and x.numel():
        sizes, spread = np.abs(values), values.reshape(-1, signal.rep.size).std(0)
        # Zeros and signs stay, and the nudge is never lost in the input's own last digit.
        least = 2 * torch.finfo(x.dtype).eps * sizes / abs(step)
        nudge = np.clip(np.where(spread > 0, spread, sizes), least, sizes) * random.standard_normal(values.shape)
        values = values + step * nudge
    moved = torch.from_numpy(signal.from_rows(values))
    return fresh(moved.to(x.dtype).to(x.device).requires_grad_(x.requires_grad))
