"""What a model says about how it transforms, and what follows for the tensors that it takes and gives."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from ..basis import GroupHomomorphismBasis
from ..nn.module import EquivModule
from ..nn.restriction import EquivRestriction
from ..plans.placement import ROWS, Placement
from ..symmetry import Representation, RepresentationLike, as_representation
from ..symmetry.e3nn_adapter import is_e3nn
from ..symmetry.grids import Grid
from .signals import Signal

Reps = RepresentationLike | Sequence[RepresentationLike | None] | None
Known = tuple[Representation | None, ...]


def modules_of(function: Any) -> list[nn.Module]:
    owner = getattr(function, "__self__", function)
    return list(owner.modules()) if isinstance(owner, nn.Module) else []


def is_e3nn_layer(module: Any) -> bool:
    """Whether it is one of e3nn's layers from one tensor to another. Its whole models take more."""
    home = type(module).__module__
    return (
        home.startswith(("e3nn.o3._", "e3nn.nn._")) and hasattr(module, "irreps_in") and hasattr(module, "irreps_out")
    )


def _ends(module: Any) -> tuple[Any, Any]:
    """The modules that declare the input and the output of a module, or of a stack of modules."""
    if isinstance(module, GroupHomomorphismBasis):  # Its representations are those of the matrices that it returns.
        return None, None
    if isinstance(getattr(module, "in_rep", None), SimpleNamespace):  # A frozen module knows only its sizes.
        return None, None
    if hasattr(module, "in_rep"):
        return module, module
    if is_e3nn_layer(module):
        return (SimpleNamespace(in_rep=module.irreps_in, out_rep=module.irreps_out),) * 2
    stack = module.layers if isinstance(module, nn.TransformerEncoder | nn.TransformerDecoder) else module
    layers = stack if isinstance(stack, nn.Sequential | nn.ModuleList) else ()
    ends = [pair for pair in map(_ends, layers) if pair[0] is not None]
    return (ends[0][0], ends[-1][1]) if ends else (None, None)


def declared(module: Any) -> tuple[Any, Any]:
    """The input and output representations that a module, or a stack of modules, says it has."""
    first, last = _ends(module)
    if first is None:
        return None, None
    return getattr(first, "input_reps", first.in_rep), getattr(last, "output_reps", getattr(last, "out_rep", None))


def declared_arguments(module: Any) -> Known:
    """The representations of all arguments that a module declares, the optional ones too."""
    return as_known(declared(module)[0]) + getattr(module, "optional_reps", ())


def tensors_of(result: Any) -> list[Tensor | None]:
    """The tensors in a result, with nested tuples laid flat.

    A distribution gives its mean, and its density at zero, which is invariant only if its spread transforms rightly.
    """
    if isinstance(result, Distribution):
        density = result.log_prob(torch.zeros_like(result.mean))
        return [result.mean, density.unsqueeze(-1) if result.event_shape else density.sum(-1, keepdim=True)]
    if isinstance(result, tuple | list):
        return [tensor for entry in result for tensor in tensors_of(entry)]
    return [result]


def declared_placement(module: Any, side: int) -> Placement | None:
    """Where it says that the features of its input (0) or output (1) lie.

    A subclass of `EquivModule` that holds layers on a grid need not say: its tensors are told by their shapes.
    """
    end = _ends(module)[side]
    placement = getattr(end, "placements", (None, None))[side]
    is_unsaid = placement is ROWS and any(own.grid for own in _placements(modules_of(end)))
    return placement if isinstance(placement, Placement) and not is_unsaid else None


def as_known(reps: Reps) -> Known:
    """Nested tuples are laid flat, as `tensors_of` does."""
    if isinstance(reps, tuple | list) and not is_e3nn(reps):
        return tuple(rep for entry in reps for rep in as_known(entry))
    return (None if reps is None else as_representation(reps),)


def _placements(modules: Sequence[nn.Module]) -> list[Placement]:
    return [placement for module in modules if isinstance(module, EquivModule) for placement in module.placements]


class Scene:
    """The grids and the subgroups that occur in a model.

    Args:
        grid: One that the model does not know of.
        axes: The convention that the user has named, if any.
    """

    def __init__(self, model: Any, grid: Grid | None, axes: str | None = None) -> None:
        modules = modules_of(model)
        given = [] if grid is None else [Placement.channels_first(grid)]
        self.placements = list(dict.fromkeys(own for own in given + _placements(modules) if own.grid is not None))
        owners = [("the check", own) for own in given]
        owners += [(type(module).__name__, own) for module in modules for own in _placements([module])]
        having = {own.grid.axes: name for name, own in owners[::-1] if own.grid and own.grid.dimensions > 1}
        if len(having := ({axes: "the check"} if axes else {}) | having) > 1:
            raise ValueError(
                f"Some layers or arguments have axes='image', as {having['image']} does, and others axes='array', as "
                f"{having['array']} does. Give all the same."
            )
        self._restrictions = [module for module in modules if isinstance(module, EquivRestriction)]

    def locate(self, x: Any, rep: Representation | None, said: Placement | None) -> Signal:
        """The signal of a tensor of whose placement a module may have `said` something.

        A tensor is on a grid if it has a batch, the features and as many other axes as that grid.
        """
        x = x[0] if isinstance(x, tuple) and x else x
        if rep is None or not isinstance(x, Tensor):
            return Signal(None)
        known = [own for own in (said, *self.placements) if own is not None and own.grid is not None]
        batched = [own for own in known if x.dim() == own.batched_rank]
        batched += [own._replace(axis=-1) for own in batched]  # Channels last.
        if said is not None and Placement(said.axis).fits(x.shape, rep.size):
            batched = [own for own in batched if (own.axis - said.axis) % x.dim() == 0]
        for placement in (*batched, *([said] if said else []), ROWS):
            if placement.fits(x.shape, rep.size):
                return Signal(rep, placement)
        hint = " For images, pass `grid=`." if x.dim() > 2 and x.shape[1] == rep.size else ""
        hint = hint or " For several tensors, give a tuple of representations, with None for what stays as it is."
        raise ValueError(f"The check got a tensor of shape {tuple(x.shape)}, but {rep} has size {rep.size}.{hint}")

    def in_one_group(self, signals: Sequence[Signal]) -> list[Signal]:
        """The signals as those of the smallest group that the model restricts them to."""
        signals = list(signals)
        for restriction in self._restrictions:
            larger = restriction.in_rep.symmetry
            if any(signal.rep is not None and signal.rep.symmetry != larger for signal in signals):
                signals = [signal.restricted(larger, restriction.subgroup) for signal in signals]
        return signals
