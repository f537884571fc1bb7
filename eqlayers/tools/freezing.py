"""An inference copy of a model that needs nothing but torch."""

import copy
from collections.abc import Callable
from functools import cached_property, partial
from itertools import chain
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from .._torch import BatchNormBase, has_hooks
from ..basis import GroupHomomorphismBasis
from ..models.mlp import EquivMLP
from ..nn.activation import EquivActivation
from ..nn.attention import EquivMultiheadAttention
from ..nn.convolution import ForwardConvolution
from ..nn.convolution_base import Convolution, settings_of
from ..nn.linear import EquivLinear
from ..nn.module import EquivModule
from ..nn.normalizer import EquivNormalizer
from ..nn.recurrent import EquivGRU, EquivLSTM, Recurrent
from ..nn.stored_map import StoredMap
from ..nn.transposed_convolution import TransposedConvolution
from ..symmetry import Representation
from .frozen_product import FrozenProduct
from .graphs import attach, holder, suit_stacks, trace

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.TransformerEncoder, nn.TransformerDecoder)
"""Modules that only call their children. Any other may also read their attributes."""

_SIZES = ("in_features", "out_features", "input_size", "hidden_size", "num_layers")
"""What exporters read of a layer."""


@torch.no_grad()
def freeze(model: nn.Module, *, plain: bool = False) -> nn.Module:
    """A copy in eval mode in which every eqlayers module has become plain torch operations.

    Weights are computed once. The copy exports to ONNX, and `torch.save` of it loads where neither eqlayers
    nor escnn is installed, as long as your own module classes are importable there. Those may still read the
    weights, sizes and submodules of the layers that they hold, and call a basis.

    Args:
        plain: Whether each linear layer becomes an `nn.Linear`, also one that is faster with the block product.

    Examples:
        >>> import torch, eqlayers as eq
        >>> rep = eq.groups.dihedral(4).standard_representation
        >>> model, x = eq.EquivMLP(rep, rep, hidden=[32]), torch.randn(5, 2)
        >>> torch.allclose(eq.freeze(model)(x), model(x), atol=1e-5)
        True
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"Expected an nn.Module, got {type(model).__name__}.")
    with _Detaching():
        twin = copy.deepcopy(model)
    return _Freezer(plain).frozen(twin.eval().requires_grad_(False), is_read=False).eval()


class _Detaching(TorchFunctionMode):
    """Lets `deepcopy` take a tensor that autograd made, such as a policy's last distribution or hidden state."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is Tensor.__deepcopy__ and not arguments[0].is_leaf:
            return arguments[0].detach().clone()
        return function(*arguments, **(keywords or {}))


class _Freezer:
    """Freezes the modules of one model, each once, and lets them share their tensors."""

    def __init__(self, plain: bool) -> None:
        self._plain = plain
        self._done: dict[tuple[nn.Module, bool], nn.Module] = {}
        self._kept: dict[Tensor, Tensor] = {}
        self._linears: dict[EquivLinear, _Linear] = {}

    def frozen(self, module: nn.Module, is_read: bool, is_inner: bool = False) -> nn.Module:
        """The frozen form of a module.

        Args:
            is_read: Whether code that we do not know holds the module.
            is_inner: Whether it is a part of one of our models.
        """
        if (module, is_read) not in self._done:
            if isinstance(module, GroupHomomorphismBasis):
                result = self._basis(module)
            elif isinstance(module, EquivModule):
                result = self._layer(module, is_read, is_inner)
            else:
                result = self._container(module, is_read, is_inner)
            self._done[module, is_read] = result
        return self._done[module, is_read]

    def _container(self, module: nn.Module, is_read: bool, is_inner: bool) -> nn.Module:
        is_read = is_read or type(module) not in _CONTAINERS
        result = copy.copy(module)  # Another of our models may share the original, and is yet to be traced.
        result._modules = {
            name: None if child is None else self.frozen(child, is_read, is_inner)
            for name, child in module._modules.items()
        }
        for name in ("in_rep", "out_rep"):
            vars(result).pop(name, None)
        vars(result).update(_sizes(module))
        return result

    def _layer(self, module: EquivModule, is_read: bool, is_inner: bool) -> nn.Module:
        self._compute_weights(module)
        if _runs_forward_of(module, EquivMLP) and type(module.layers) is nn.Sequential and not has_hooks(module.layers):
            return self._sequence(module, is_read)
        linear = self._linears.get(module) if isinstance(module, EquivLinear) else None
        if linear is not None and linear.is_plain:
            result: nn.Module = linear.as_torch()
        elif isinstance(module, Recurrent) and module.is_plain and _runs_forward_of(module, EquivGRU, EquivLSTM):
            result = self._plain_recurrent(module)
            vars(result).update(_sizes(module))
            return result
        elif (convolution := self._plain_convolution(module)) is not None:
            result = convolution
        else:
            result = self._graph(module)
            result = holder(result) if is_read else result
        if is_read:
            self._expose(module, result, is_inner)
        return result

    def _graph(self, module: EquivModule) -> nn.Module:
        graph = self._trace(module, f"Frozen{type(module).__name__}")
        if isinstance(attention := getattr(module, "self_attn", None), EquivMultiheadAttention):
            suit_stacks(graph, attention.batch_first)
        attach(graph, **{name: getattr(module, name) for name in _SIZES if hasattr(module, name)})
        attach(graph, **{name: self._keep(tensor) for name, tensor in _statistics(module).items()})
        if isinstance(module, EquivNormalizer):
            attach(graph, inverse=self._trace(module.inverse, "FrozenInverse"))
        return graph

    def _sequence(self, model: Any, is_read: bool) -> nn.Module:
        """An MLP as the `nn.Sequential` of its layers, as code that exports or loads a plain one expects."""
        parts = [
            layer.activation
            if _runs_forward_of(layer, EquivActivation)
            and layer.is_pointwise
            and isinstance(layer.activation, nn.Module)
            else self.frozen(layer, is_read, is_inner=True)
            for layer in model.layers
        ]
        result = nn.Sequential(*parts)
        if is_read:
            vars(result).update(_sizes(model), layers=nn.Sequential(*parts))
        return result

    def _plain_recurrent(self, module: Recurrent) -> nn.Module:
        settings = {name: getattr(module, name) for name in ("num_layers", "bias", "batch_first", "bidirectional")}
        result = module.counterpart(module.input_size, module.hidden_size, **settings, device="meta")
        for name, tensor in module.formed_weights().items():
            if hasattr(result, name):
                setattr(result, name, nn.Parameter(self._keep(tensor), requires_grad=False))
        result.flatten_parameters()
        return result

    def _plain_convolution(self, module: EquivModule) -> nn.Module | None:
        """torch's own, unless it would lose a hook, a subclass's code or the check of the grid's size."""
        if not (
            isinstance(module, Convolution) and _runs_forward_of(module, ForwardConvolution, TransposedConvolution)
        ):
            return None
        if module.window.strict_axes and not module.transposed:
            return None
        weight, bias = (None if tensor is None else self._keep(tensor) for tensor in module.weight_and_bias())
        sizes = module.in_channels, module.out_channels
        return _holding(module.counterpart(*sizes, **settings_of(module), device="meta"), weight, bias)

    def _expose(self, module: EquivModule, result: nn.Module, is_inner: bool) -> None:
        """Give a frozen layer the settings, tensors and submodules of the live one."""
        for name, value in vars(module).items():
            if isinstance(value, int | float | str) and not name.startswith("_"):
                setattr(result, name, value)
        vars(result).update(_sizes(module), **(settings_of(module) if isinstance(module, Convolution) else {}))
        tensors: dict[str, Tensor | None] = dict(chain(module._parameters.items(), module.named_buffers(recurse=False)))
        if isinstance(module, StoredMap):
            computed: Any = self._linears[module] if isinstance(module, EquivLinear) else module
            tensors = ({} if is_inner else tensors) | {"weight": computed.weight, "bias": computed.bias}
        for name, tensor in (tensors | _statistics(module)).items():
            if not hasattr(result, name):
                result.register_buffer(name, None if tensor is None else self._keep(tensor))
        if isinstance(module, EquivNormalizer):
            result.add_module("inverse", self._trace(module.inverse, "FrozenInverse"))
        for name, child in module.named_children():
            # A frozen basis is large, so only a layer that the user's code holds itself keeps it.
            if not (isinstance(child, BatchNormBase) or (is_inner and isinstance(child, GroupHomomorphismBasis))):
                result.add_module(name, self.frozen(child, is_read=True, is_inner=True))

    def _basis(self, basis: GroupHomomorphismBasis) -> nn.Module:
        def linear(x: Tensor, w_dof: Tensor, bias: Tensor | None = None, path: str = "auto") -> Tensor:
            return F.linear(x, basis.forward(w_dof), bias)

        result = holder(self._trace(basis.forward, "FrozenBasis"))
        for method in (linear, basis.projection_coefficients, basis.orthogonal_projection):
            result.add_module(method.__name__, self._trace(method, "FrozenBasis"))
        vars(result).update(dim=basis.dim, common_irreps=basis.common_irreps, iso_blocks=basis.iso_blocks)
        return result

    def _compute_weights(self, module: EquivModule) -> None:
        """Make each linear layer in a module apply weights that are computed now."""
        for part in module.modules():
            for kind in (EquivLinear, EquivMultiheadAttention, EquivGRU, EquivLSTM):
                if isinstance(part, kind) and type(part).forward is not kind.forward:
                    raise TypeError(
                        f"freeze cannot keep {type(part).__name__}.forward. Hold a {kind.__name__} instead."
                    )
            if isinstance(part, EquivLinear) and part not in self._linears:
                self._linears[part] = _Linear(part, self._keep, self._plain)

    def _keep(self, tensor: Tensor) -> Tensor:
        """The one copy of a tensor that the frozen model holds."""
        if tensor not in self._kept:
            kept = tensor.detach().clone(memory_format=torch.contiguous_format)
            self._kept[tensor] = self._kept[kept] = kept
        return self._kept[tensor]

    def _trace(self, function: Callable[..., Any], name: str) -> nn.Module:
        parts = function.modules() if isinstance(function, nn.Module) else ()
        called = {part: self._plain_recurrent(part) for part in parts if isinstance(part, Recurrent) and part.is_plain}
        return trace(function, name, self._keep, called)


class _Linear:
    """Takes over a layer's `forward` with a stored matrix or, where that is faster, with the block product."""

    def __init__(self, layer: EquivLinear, keep: Callable[[Tensor], Tensor], plain: bool) -> None:
        coefficients, bias = layer.operands()
        self._synthesize, self._keep = partial(layer.basis.forward, coefficients), keep
        self.bias = None if bias is None else keep(layer.basis.invariants.expand(bias))
        uses_blocks = not plain and layer.basis.block_beats_stored_matrix()
        self.is_plain = not (uses_blocks or has_hooks(layer))
        if not uses_blocks:
            vars(layer).setdefault("forward", partial(_apply, self.weight, self.bias))
        elif not layer.basis.plan.has_dominated_fields:  # Those have many components, which suits the layer's own way.
            vars(layer).setdefault(
                "forward", FrozenProduct(layer.basis.layout, coefficients, self.bias, layer.constant)
            )

    @cached_property
    def weight(self) -> Tensor:
        """The matrix, which a layer that keeps the block product needs only if other code reads it."""
        return self._keep(self._synthesize())

    def as_torch(self) -> nn.Linear:
        outputs, inputs = self.weight.shape
        return _holding(nn.Linear(inputs, outputs, device="meta"), self.weight, self.bias)


def _runs_forward_of(module: nn.Module, *kinds: type[nn.Module]) -> bool:
    """Whether a call of the module runs the `forward` of one of these classes, and nothing else."""
    return any(type(module).forward is kind.forward for kind in kinds) and not has_hooks(module)


def _statistics(module: nn.Module) -> dict[str, Tensor]:
    """The tensors that a normalizer or a Gaussian head computes for other code to read."""
    names = [name for name in ("mean", "var", "std") if isinstance(getattr(type(module), name, None), property)]
    return {name: getattr(module, name) for name in names}


def _holding(layer: Any, weight: Tensor | None, bias: Tensor | None) -> Any:
    """A layer of torch's, with these tensors as its parameters."""
    for name, tensor in (("weight", weight), ("bias", bias)):
        setattr(layer, name, None if tensor is None else nn.Parameter(tensor, requires_grad=False))
    return layer


def _apply(weight: Tensor, bias: Tensor | None, /, input: Tensor) -> Tensor:
    return F.linear(input, weight, bias)


def _sizes(module: nn.Module) -> dict[str, SimpleNamespace]:
    """Stand-ins for a module's representations, which have only their `size`."""
    reps = {name: value for name, value in vars(module).items() if isinstance(value, Representation)}
    return {name: SimpleNamespace(size=rep.size) for name, rep in reps.items() if name in ("in_rep", "out_rep")}
