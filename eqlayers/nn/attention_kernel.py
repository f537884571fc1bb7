"""Scaled dot-product attention on heads `(batch, heads, tokens, head size)`, with torch's masks."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..basis.modes import is_transformed


def additive(mask: Tensor, like: Tensor, name: str) -> Tensor:
    """A boolean mask, True where attention is forbidden, or a float mask, as a term of the scores."""
    if mask.dtype == torch.bool:
        return torch.zeros_like(mask, dtype=like.dtype).masked_fill(mask, -math.inf)
    if not mask.is_floating_point():
        raise TypeError(f"{name} must be boolean or floating point, got {mask.dtype}.")
    return mask.to(like.dtype)


def causal_mask(q: Tensor, k: Tensor) -> Tensor:
    return torch.full((q.shape[-2], k.shape[-2]), -math.inf, dtype=q.dtype, device=q.device).triu(1)


def attention_weights(q: Tensor, k: Tensor, mask: Tensor | None, is_causal: bool) -> Tensor:
    """A query that may attend to nothing gets zero weights, as in the fused kernel."""
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    mask = causal_mask(q, k) if is_causal else mask
    if mask is None:
        return scores.softmax(-1)
    blind = mask.isneginf().all(-1, keepdim=True)
    return (scores + mask.masked_fill(blind, 0)).softmax(-1).masked_fill(blind, 0)


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, dropout: float, need_weights: bool
) -> tuple[Tensor, Tensor | None]:
    """The mixed values and, if needed, the weights. `is_causal` excludes a mask."""
    compiling = torch.compiler.is_compiling()
    # The fused kernels have no forward-mode or batching rules, which `torch.func` needs.
    if need_weights or (not compiling and is_transformed()):
        weights = F.dropout(attention_weights(q, k, mask, is_causal), dropout, dropout > 0)
        return weights @ v, weights if need_weights else None
    result = F.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal)
    if result.requires_grad and not (compiling or dropout or (mask is not None and mask.requires_grad)):
        result = _TwiceDifferentiable.apply(result, q, k, v, mask, is_causal)
    return result, None


class _TwiceDifferentiable(torch.autograd.Function):
    """The fused backward pass cannot be differentiated, so `create_graph=True` goes around it."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
        ctx.save_for_backward(q, k, v, mask)
        ctx.causal = causal
        return result.view_as(result)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return gradient, None, None, None, None, None
        q, k, v, mask = ctx.saved_tensors
        weights = attention_weights(q, k, mask, ctx.causal).type_as(v)
        pulled = gradient @ v.mT
        scores = weights * (pulled - (pulled * weights).sum(-1, keepdim=True)) * q.shape[-1] ** -0.5
        return None, scores @ k, scores.mT @ q, weights.mT @ gradient, None, None
