"""Find the layer that breaks the symmetry."""

import inspect
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..basis import GroupHomomorphismBasis
from ..nn.graph_convolution import EquivGraphConv
from ..symmetry import Representation, RepresentationLike
from .checks import measure
from .declarations import (
    Reps,
    Scene,
    as_known,
    declared,
    declared_arguments,
    declared_placement,
    is_e3nn_layer,
    tensors_of,
)
from .points import Positions
from .signals import Signal
from .trials import Trial, fresh, plan_trial, undisturbed


class Row(NamedTuple):
    """One submodule. `error` is None where it is unknown how its input or output transforms."""

    name: str
    kind: str
    error: float | None
    is_broken: bool
    parts: tuple[str, ...] = ()
    """The named parts of its output that are at fault."""


@dataclass(frozen=True)
class EquivarianceReport:
    """The rows, in the order in which the submodules finish. Print it for a table."""

    rows: list[Row]

    @property
    def first_broken(self) -> str | None:
        """The name of the first submodule above the tolerance: `""` for the model itself, or None."""
        return next((row.name for row in self.rows if row.is_broken), None)

    def __repr__(self) -> str:
        cells = [("module", "type", "error")]
        for name, kind, error, is_broken, parts in self.rows:
            mark = "  <- first to break the symmetry" if name == self.first_broken else ""
            mark += f"  in {', '.join(parts)}" if parts and is_broken else ""
            cells.append((name or "(model)", kind, "unknown" if error is None else f"{error:.1e}{mark}"))
        first, second = (max(len(row[k]) for row in cells) for k in (0, 1))
        return "\n".join(f"{name:{first}}  {kind:{second}}  {error}" for name, kind, error in cells)


class _Call(NamedTuple):
    name: str
    module: nn.Module
    given: tuple[Any, ...]
    copies: tuple[Any, ...]
    keywords: dict[str, Any]
    output: Any


def equivariance_report(
    model: nn.Module,
    in_rep: Reps = None,
    out_rep: Reps = None,
    *,
    inputs: Any = None,
    tolerance: float | None = None,
    grid: RepresentationLike | None = None,
    axes: str = "image",
    translate: Positions = False,
    permute: bool = False,
) -> EquivarianceReport:
    """The equivariance error of each submodule, on the inputs that it gets inside the model.

    The arguments are those of `assert_equivariant`. A module that declares no representations, such as
    `nn.ReLU`, is judged by those of the layers around it. `translate` and `permute` apply to the whole model alone.

    Examples:
        >>> import torch, eqlayers as eq
        >>> rep = 4 * eq.groups.cyclic(3).standard_representation
        >>> model = torch.nn.Sequential(eq.EquivLinear(rep, rep), torch.nn.ReLU(), eq.EquivLinear(rep, rep))
        >>> eq.equivariance_report(model).first_broken
        '1'
    """
    whole = plan_trial(model, in_rep, out_rep, inputs, grid, axes, translate, permute)
    calls, scene = _record_calls(model, whole.arguments), whole.scene
    # How each tensor transforms, by its identity: as its producer says or, failing that, its consumer.
    known: dict[int, Signal] = {}
    for call in filter(_declares, calls):
        said = declared_placement(call.module, 0)
        for x, rep in zip(call.given, declared_arguments(call.module)):
            known[id(x)] = scene.locate(x, rep, said)
    known.update(zip(map(id, calls[-1].given), whole.ins))
    known[id(calls[-1].output)] = scene.locate(calls[-1].output, whole.outs[0], whole.out_placement)
    rows = []
    for call in calls:
        trial = whole._replace(arguments=call.copies)
        if call.module is not model:
            ins = _input_signals(call, known, _enclosing(model, call.name), scene)
            known[id(call.output)] = output = _output_signal(call, known, ins, scene)
            outs = as_known(declared(call.module)[1]) if _declares(call) else (output.rep,)
            trial = Trial(call.copies, ins, outs, output.placement, scene)
        error, is_broken, parts = math.nan, False, tuple[str, ...]()
        if trial.ins and trial.ins[0].rep is not None and trial.outs[0] is not None:
            error, default, _, parts, _ = measure(call.module, trial, **call.keywords)
            is_broken = error > (default if tolerance is None else tolerance)
        rows.append(Row(call.name, type(call.module).__name__, None if math.isnan(error) else error, is_broken, parts))
    return EquivarianceReport(rows)


def _enclosing(model: nn.Module, name: str) -> Representation | None:
    """The input representation of the submodule's parent, if that declares one."""
    parent = model.get_submodule(name.rpartition(".")[0])
    return as_known(declared(parent)[0])[0] if hasattr(parent, "in_rep") else None


def _declares(call: _Call) -> bool:
    return (hasattr(call.module, "in_rep") or is_e3nn_layer(call.module)) and declared(call.module)[0] is not None


def _input_signals(call: _Call, known: dict[int, Signal], around: Representation | None, scene: Scene) -> list[Signal]:
    ins = [known.get(id(x), Signal(None)) if isinstance(x, Tensor | tuple) else Signal(None) for x in call.given]
    if ins and ins[0].rep is None:  # Such as the sum in a residual connection.
        with suppress(ValueError):
            ins[0] = scene.locate(call.given[0], around, None)
    return ins


def _output_signal(call: _Call, known: dict[int, Signal], ins: list[Signal], scene: Scene) -> Signal:
    """A module that does not say is taken to keep the representation, if it keeps the width."""
    if _declares(call):
        return scene.locate(call.output, as_known(declared(call.module)[1])[0], declared_placement(call.module, 1))
    if (own := known.get(id(call.output))) and own.rep is not None:
        return own
    with suppress(ValueError):
        if ins and ins[0].rep is not None:
            return scene.locate(call.output, ins[0].rep, ins[0].placement)
    return Signal(None)


def _record_calls(model: nn.Module, arguments: Sequence[Any]) -> list[_Call]:
    calls: list[_Call] = []
    started: list[tuple[Any, ...]] = []

    def before(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        bound = inspect.signature(module.forward).bind(*args, **kwargs)
        if getattr(module, "optional_reps", ()):  # So that each argument is at the position of its representation.
            bound.apply_defaults()
        started.append((bound.args, tuple(map(fresh, bound.args)), bound.kwargs))

    def after(name: str, module: nn.Module, args: Any, output: Any) -> None:
        first = tensors_of(output)[0]
        calls.append(_Call(name, module, *started.pop(), first))  # type: ignore[call-arg]

    handles = []
    try:
        for name, module in model.named_modules():
            if isinstance(module, GroupHomomorphismBasis):  # It makes weights, and never sees a feature.
                continue
            handles.append(module.register_forward_pre_hook(before, with_kwargs=True))
            handles.append(module.register_forward_hook(partial(after, name)))
        with undisturbed(model, arguments):
            model(*map(fresh, arguments))
    finally:
        for handle in handles:
            handle.remove()
    # The pointwise function inside one of our activations sees pieces of fields, and is judged with its owner.
    inner = {getattr(call.module, "activation", None) for call in calls if _declares(call)}
    # So is a graph convolution's radial network, which sees lengths alone.
    inner |= {part for own in model.modules() if isinstance(own, EquivGraphConv) for part in own.radial.modules()}
    return [call for call in calls if call.module not in inner or _declares(call)]
