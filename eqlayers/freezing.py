"""An inference copy of a model that needs nothing but torch."""

import copy
import inspect
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F

from .basis import GroupHomomorphismBasis
from .nn.attention import EquivMultiheadAttention
from .nn.linear import EquivLinear
from .nn.module import EquivModule


@torch.no_grad()
def freeze(model: nn.Module) -> nn.Module:
    """A copy in eval mode in which every eqlayers module has become a graph of plain torch operations.

    Weights are computed once. The copy exports to ONNX, and `torch.save` of it loads where neither eqlayers
    nor escnn is installed, as long as your own module classes are importable there.

    Examples:
        >>> import torch, eqlayers as eq
        >>> rep = eq.groups.dihedral(4).standard_representation
        >>> model, x = eq.EquivMLP(rep, rep, hidden=[32]), torch.randn(5, 2)
        >>> torch.allclose(eq.freeze(model)(x), model(x), atol=1e-5)
        True
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"Expected an nn.Module, got {type(model).__name__}.")
    return _replace(copy.deepcopy(model).eval().requires_grad_(False)).eval()


def _replace(module: nn.Module) -> nn.Module:
    if isinstance(module, EquivModule):
        return _trace(module)
    if isinstance(module, GroupHomomorphismBasis):
        raise TypeError("freeze knows the layers, not code that calls a basis itself. Use an EquivLinear there.")
    for name, child in module._modules.items():
        module._modules[name] = None if child is None else _replace(child)
    for name in ("in_rep", "out_rep"):
        vars(module).pop(name, None)
    return module


class _Recorder(fx.proxy.GraphAppendingTracer):
    """Records what happens to the inputs. Work on weights alone runs at once, and its result is kept."""

    def __init__(self) -> None:
        super().__init__(fx.Graph())
        self.tensors = nn.Module()

    def create_arg(self, a: Any) -> Any:
        if not isinstance(a, Tensor):
            return super().create_arg(a)
        name = f"tensor{len(self.tensors._buffers)}"
        self.tensors.register_buffer(name, a.detach().clone(memory_format=torch.contiguous_format))
        return self.create_node("get_attr", name, (), {})


def _trace(module: EquivModule) -> fx.GraphModule:
    recorder = _Recorder()
    arguments = [
        recorder.create_proxy("placeholder", name, () if p.default is p.empty else (p.default,), {})
        for name, p in inspect.signature(module.forward).parameters.items()
    ]
    for part in module.modules():
        for kind in (EquivLinear, EquivMultiheadAttention):
            if isinstance(part, kind) and type(part).forward is not kind.forward:
                raise TypeError(f"freeze cannot keep {type(part).__name__}.forward. Hold a {kind.__name__} instead.")
        if isinstance(part, EquivLinear):
            part.forward = _linear(part)  # type: ignore[method-assign]
        elif isinstance(part, EquivMultiheadAttention):
            part.forward = partial(_attention, part)  # type: ignore[method-assign]
    recorder.graph.output(recorder.create_arg(module(*arguments)))
    frozen = fx.GraphModule(recorder.tensors, recorder.graph, f"Frozen{type(module).__name__}")
    if isinstance(attention := getattr(module, "self_attn", None), EquivMultiheadAttention):
        # All that nn.TransformerEncoder and nn.TransformerDecoder ask of a layer.
        stand_in = {"self_attn": SimpleNamespace(batch_first=attention.batch_first)}
        vars(frozen).update(stand_in)
        frozen.meta["_user_preserved_attributes"] = stand_in
    return frozen


def _linear(layer: EquivLinear) -> Any:
    if layer.basis.block_beats_stored_matrix():
        coefficients = (
            layer.basis.projection_coefficients(layer.weight) if layer.storage == "dense" else layer.coefficients
        )
        return partial(layer.basis.block_product, coefficients=coefficients, bias=layer.bias)
    return partial(F.linear, weight=layer.weight, bias=layer.bias)


def _attention(
    module: EquivMultiheadAttention,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Through torch's own attention function, which looks at the optional arguments when it runs."""
    layers = (module.q_proj, module.k_proj, module.v_proj, module.out_proj)
    size, like = module.inner_rep.size, module.out_proj.weight
    # torch's function has no room for another inner width or for rotary positions, so then it only mixes.
    projects = module.rotary is None and size == module.in_rep.size
    weights = [layer.weight if projects else torch.eye(size).to(like) for layer in layers]
    biases = [layer.bias if projects and layer.bias is not None else like.new_zeros(size) for layer in layers]
    inputs = [x if projects else layer(x) for layer, x in zip(layers, (query, key, value))]
    q, k, v = (x.transpose(0, -2) if module.batch_first else x for x in inputs)
    if module.rotary is not None:
        heads = (x.unflatten(-1, (module.num_heads, module.head_rep.size)).movedim(0, -2) for x in (q, k))
        q, k = (module.rotary(x).movedim(-2, 0).flatten(-2) for x in heads)
    extra = module.extra_tokens()
    bias_k, bias_v = (None, None) if extra is None else extra.view(2, 1, 1, size)
    results = F.multi_head_attention_forward(
        q,
        k,
        v,
        embed_dim_to_check=size,
        num_heads=module.num_heads,
        in_proj_weight=None,
        in_proj_bias=torch.cat(biases[:3]),
        bias_k=bias_k,
        bias_v=bias_v,
        add_zero_attn=module.add_zero_attn,
        dropout_p=0.0,
        out_proj_weight=weights[3],
        out_proj_bias=biases[3],
        training=False,
        key_padding_mask=key_padding_mask,
        need_weights=need_weights,
        attn_mask=attn_mask,
        use_separate_proj_weight=True,
        q_proj_weight=weights[0],
        k_proj_weight=weights[1],
        v_proj_weight=weights[2],
        average_attn_weights=average_attn_weights,
        is_causal=is_causal,
    )
    mixed = results[0].transpose(0, -2) if module.batch_first else results[0]
    return mixed if projects else module.out_proj(mixed), results[1]
