"""Project, constrain and convert the linear layers and convolutions of an existing model."""

from typing import Any, TypeVar

from torch import Tensor, nn

from ..nn.convolution import EquivConv1d, EquivConv2d, EquivConv3d
from ..nn.convolution_base import Convolution, settings_of
from ..nn.linear import EquivLinear
from ..nn.stored_map import StoredMap, check_storage
from ..nn.transposed_convolution import EquivConvTranspose1d, EquivConvTranspose2d, EquivConvTranspose3d
from ..symmetry import RepresentationLike

M = TypeVar("M", bound=nn.Module)


class ConstrainedLinear(EquivLinear, nn.Linear):  # type: ignore[misc]
    """What `constrain` turns an `nn.Linear` into: both that and an `EquivLinear`. The classes below are alike."""


class ConstrainedConv1d(EquivConv1d, nn.Conv1d): ...


class ConstrainedConv2d(EquivConv2d, nn.Conv2d): ...


class ConstrainedConv3d(EquivConv3d, nn.Conv3d): ...


class ConstrainedConvTranspose1d(EquivConvTranspose1d, nn.ConvTranspose1d): ...  # type: ignore[misc]


class ConstrainedConvTranspose2d(EquivConvTranspose2d, nn.ConvTranspose2d): ...  # type: ignore[misc]


class ConstrainedConvTranspose3d(EquivConvTranspose3d, nn.ConvTranspose3d): ...  # type: ignore[misc]


_CONSTRAINED: tuple[Any, ...] = (
    *(ConstrainedLinear, ConstrainedConv1d, ConstrainedConv2d, ConstrainedConv3d),
    *(ConstrainedConvTranspose1d, ConstrainedConvTranspose2d, ConstrainedConvTranspose3d),
)


def _layers(model: nn.Module) -> list[StoredMap]:
    return [module for module in model.modules() if isinstance(module, StoredMap)]


def project_(model: M) -> M:
    """Move every dense weight and bias of the model to the nearest equivariant one, in place.

    A layer computes with the projection anyway, and optimizer steps and `state_dict` store it. Call this where other
    code reads `weight` right after an edit.

    Examples:
        >>> import torch, eqlayers as eq
        >>> rep = eq.groups.cyclic(3).regular_representation
        >>> layer = eq.EquivLinear(rep, rep, storage="dense")
        >>> _ = layer.weight.data.normal_()
        >>> weight = eq.project_(layer).weight
        >>> eq.assert_equivariant(lambda x: x @ weight.T, rep, rep)
    """
    for layer in _layers(model):
        layer.project_()
    return model


def constrain(linear: Any, in_rep: RepresentationLike, out_rep: RepresentationLike, **options: Any) -> Any:
    """Make an `nn.Linear` or a convolution of torch's equivariant in place, from the nearest weights, and return it.

    It becomes our layer of that kind too, with dense storage, and keeps its parameter objects. So an optimizer that
    holds them goes on working. `options` go to that layer, as a convolution's `grid` and `axes` do.

    Examples:
        >>> import torch, eqlayers as eq
        >>> rep = eq.groups.cyclic(4).regular_representation
        >>> eq.assert_equivariant(eq.constrain(torch.nn.Linear(4, 8), rep, 2 * rep))
        >>> eq.assert_equivariant(eq.constrain(torch.nn.Conv2d(4, 8, 3), rep, 2 * rep))
    """
    both = next((kind for kind in _CONSTRAINED if isinstance(linear, kind.__bases__[1])), None)
    if both is None or type(linear).forward is not both.__bases__[1].forward:
        raise TypeError(f"Expected a plain nn.Linear or convolution, got {type(linear).__name__}.")
    ours, theirs = both.__bases__
    weight, bias = linear.weight, linear.bias
    if not isinstance(weight, nn.Parameter):
        raise TypeError(
            f"The weight of this nn.{theirs.__name__} is computed (pruned or parametrized). Remove that first."
        )
    settings = {} if theirs is nn.Linear else settings_of(linear)
    layer = ours(in_rep, out_rep, **settings, **options, storage="dense", device="meta", dtype=weight.dtype)
    if layer.weight.shape != weight.shape:
        unit = "features" if theirs is nn.Linear else "channels"
        raise ValueError(
            f"This nn.{theirs.__name__} maps {getattr(linear, f'in_{unit}')} to {getattr(linear, f'out_{unit}')} "
            f"{unit}, but {layer.in_rep} has {layer.in_rep.size} and {layer.out_rep} has {layer.out_rep.size}."
        )
    layer.follow(weight)
    layer.basis.follow(weight)
    if isinstance(layer, Convolution):
        layer.suit(weight)
    linear.__class__ = both
    assert isinstance(linear, StoredMap)
    linear.add_module("basis", layer.basis)
    linear.__setstate__(layer.__getstate__() | vars(linear))
    linear.store("dense", weight, bias)
    return project_(linear)


def convert_storage(model: M, storage: str) -> M:
    """Give every linear layer and convolution this storage, in place. The model keeps its function.

    The parameters are new objects, so build the optimizer afterwards; one that holds the old ones refuses to step.

    Examples:
        >>> import eqlayers as eq
        >>> rep = eq.groups.cyclic(3).regular_representation
        >>> [name for name, _ in eq.convert_storage(eq.EquivLinear(rep, rep), "dense").named_parameters()]
        ['weight', 'bias']
    """
    check_storage(storage)
    converted: dict[Tensor, nn.Parameter] = {}  # So that tied parameters stay tied.
    for layer in _layers(model):
        layer.convert(storage, converted)
    return model
