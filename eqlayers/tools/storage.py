"""Project, constrain and convert the linear layers of an existing model."""

from typing import TypeVar

from torch import Tensor, nn

from ..nn.linear import EquivLinear
from ..nn.stored_map import StoredMap, check_storage
from ..symmetry import RepresentationLike

M = TypeVar("M", bound=nn.Module)


class ConstrainedLinear(EquivLinear, nn.Linear):  # type: ignore[misc]
    """What `constrain` turns an `nn.Linear` into: both that and an `EquivLinear`."""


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


def constrain(linear: nn.Linear, in_rep: RepresentationLike, out_rep: RepresentationLike) -> EquivLinear:
    """Make an `nn.Linear` equivariant in place, from the nearest equivariant weights, and return it.

    It becomes an `EquivLinear` with dense storage and keeps its parameter objects, so an optimizer that
    holds them goes on working.

    Examples:
        >>> import torch, eqlayers as eq
        >>> rep = eq.groups.cyclic(3).regular_representation
        >>> eq.assert_equivariant(eq.constrain(torch.nn.Linear(3, 6), rep, 2 * rep))
    """
    if not isinstance(linear, nn.Linear) or type(linear).forward is not nn.Linear.forward:
        raise TypeError(f"Expected a plain nn.Linear, got {type(linear).__name__}.")
    weight, bias = linear.weight, linear.bias
    if not isinstance(weight, nn.Parameter):
        raise TypeError("The weight of this nn.Linear is computed (pruned or parametrized). Remove that first.")
    layer = EquivLinear(in_rep, out_rep, storage="dense", init="identity", device="meta", dtype=weight.dtype)
    if layer.weight.shape != weight.shape:
        raise ValueError(
            f"This nn.Linear maps {linear.in_features} to {linear.out_features} features, but {layer.in_rep} "
            f"has {layer.in_features} and {layer.out_rep} has {layer.out_features}."
        )
    layer.follow(weight)
    layer.basis.follow(weight)
    linear.__class__ = ConstrainedLinear
    assert isinstance(linear, ConstrainedLinear)
    linear.add_module("basis", layer.basis)
    linear.__setstate__(layer.__getstate__() | vars(linear))
    linear.store("dense", weight, bias)
    return project_(linear)


def convert_storage(model: M, storage: str) -> M:
    """Give every linear layer of the model this storage, in place. The model keeps its function.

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
