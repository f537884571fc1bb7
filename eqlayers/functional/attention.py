"""Multi-head attention on projected queries, keys and values, with torch's masks.

A frozen model carries this file's source, so it imports nothing but torch, and keeps to what TorchScript can compile.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def multi_head(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    extra: Tensor | None,
    key_padding_mask: Tensor | None,
    need_weights: bool,
    attn_mask: Tensor | None,
    average_attn_weights: bool,
    is_causal: bool,
    pairs: Tensor | None,
    pair_bias: Tensor | None,
    num_heads: int,
    dropout: float,
    may_fuse: bool,
    twice_differentiable: bool,
) -> tuple[Tensor, Tensor | None]:
    """The mixed values `(..., queries, size)` and, if needed, the weights `(..., [heads,] queries, keys)`.

    With `pairs`, each head's mix of those follows the mixed values on the last axis.

    Args:
        q: `(..., queries, size)`, head after head. `k` and `v` are `(..., keys, size)`.
        extra: `(2, tokens, size)`: further keys and their values, which no mask hides.
        pairs: `(..., queries, keys, pair size)`. `pair_bias`, `(heads, pair size)`, takes them to a term of the scores.
        may_fuse: Whether torch's fused kernel may be used. It has no forward-mode or batching rules.
        twice_differentiable: Whether to make up for the second derivative that it lacks.
    """
    batch, shape, count = list(q.shape[:-2]), q.shape, 1
    for size in batch:
        count *= size
    q, k, v = _heads(q, count, num_heads), _heads(k, count, num_heads), _heads(v, count, num_heads)
    kernel_is_causal = is_causal and attn_mask is None and key_padding_mask is None and extra is None and pairs is None
    mask = _mask(q, k, batch, key_padding_mask, attn_mask, is_causal and not kernel_is_causal)
    pairs = _flat_pairs(pairs, pair_bias, batch + [q.shape[2], k.shape[2]], count)  # noqa: RUF005
    if pairs is not None and pair_bias is not None:
        term = (pairs @ pair_bias.t()).permute(0, 3, 1, 2)  # (count, heads, queries, keys)
        mask = term if mask is None else mask + term
    if extra is not None:
        more = _heads(extra, 2, num_heads).unsqueeze(1).expand(-1, count, -1, -1, -1).type_as(k)
        k, v = torch.cat([k, more[0]], 2), torch.cat([v, more[1]], 2)
        if mask is not None:
            mask = F.pad(mask, (0, extra.shape[1]))
    returned: Tensor | None = None
    mixed_pairs: Tensor | None = None
    if need_weights or not may_fuse or pairs is not None:
        weights = F.dropout(_weights(q, k, mask, kernel_is_causal), dropout, dropout > 0)
        mixed = weights @ v
        if pairs is not None:
            mixed_pairs = weights[:, :, :, : pairs.shape[2]].transpose(1, 2) @ pairs  # (count, queries, heads, size)
        if need_weights:
            weights = weights.mean(1) if average_attn_weights else weights
            returned = weights.reshape(batch + list(weights.shape[1:]))
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, mask, dropout, kernel_is_causal)
        if not torch.jit.is_scripting():
            learns_mask = mask is not None and mask.requires_grad
            if twice_differentiable and mixed.requires_grad and not (dropout or learns_mask):
                mixed = _TwiceDifferentiable.apply(mixed, q, k, v, mask, kernel_is_causal)
    mixed = mixed.transpose(1, 2).reshape(shape)
    if mixed_pairs is not None:
        size = num_heads * mixed_pairs.shape[3]
        mixed = torch.cat([mixed, mixed_pairs.reshape(list(shape[:-1]) + [size])], -1)  # noqa: RUF005
    return mixed, returned


def _flat_pairs(pairs: Tensor | None, pair_bias: Tensor | None, leading: list[int], count: int) -> Tensor | None:
    """Checked, and as `(count, queries, keys, pair size)`."""
    if pair_bias is None:
        if pairs is not None:
            raise TypeError("This attention takes no pairs. Build it with `pair_rep`.")
        return None
    shape = leading + [pair_bias.shape[1]]  # noqa: RUF005
    if pairs is None:
        raise TypeError(f"This attention has a `pair_rep`, so each call needs `pairs` of shape {shape}.")
    if list(pairs.shape) != shape:
        raise ValueError(
            f"Expected pairs of shape {shape}, batch first, then queries and keys; got {list(pairs.shape)}."
        )
    return pairs.reshape(count, shape[-3], shape[-2], shape[-1])


def _heads(x: Tensor, count: int, num_heads: int) -> Tensor:
    """`(..., tokens, size)` to `(count, heads, tokens, head size)`."""
    return x.reshape(count, x.shape[-2], num_heads, x.shape[-1] // num_heads).transpose(1, 2)


def _mask(
    q: Tensor, k: Tensor, batch: list[int], padding: Tensor | None, mask: Tensor | None, is_causal: bool
) -> Tensor | None:
    """All masks as one term of the scores, if there is any."""
    count, heads, queries, keys = q.shape[0], q.shape[1], q.shape[2], k.shape[2]
    total = _causal(q, k) if is_causal else None
    if mask is not None:
        term = _additive(mask, [queries, keys] if mask.dim() == 2 else [count * heads, queries, keys], q, "attn_mask")
        term = term if mask.dim() == 2 else term.reshape(count, heads, queries, keys)
        total = term if total is None else total + term
    if padding is not None:
        shape = batch + [keys]  # noqa: RUF005  # TorchScript does not unpack lists.
        term = _additive(padding, shape, q, "key_padding_mask").reshape(count, 1, 1, keys)
        total = term if total is None else total + term
    return total


def _additive(mask: Tensor, shape: list[int], like: Tensor, name: str) -> Tensor:
    """A boolean mask, True where attention is forbidden, or a float mask, as a term of the scores."""
    if list(mask.shape) != shape:
        raise ValueError(f"Expected {name} of shape {shape}, got {list(mask.shape)}.")
    if mask.dtype == torch.bool:
        return torch.zeros_like(mask, dtype=like.dtype).masked_fill(mask, -math.inf)
    if not mask.is_floating_point():
        raise TypeError(f"{name} must be boolean or floating point, got {mask.dtype}.")
    return mask.to(like.dtype)


def _causal(q: Tensor, k: Tensor) -> Tensor:
    return torch.full((q.shape[-2], k.shape[-2]), -math.inf, dtype=q.dtype, device=q.device).triu(1)


def _weights(q: Tensor, k: Tensor, mask: Tensor | None, is_causal: bool) -> Tensor:
    """A query that may attend to nothing gets zero weights, as in the fused kernel. `is_causal` excludes a mask."""
    scores = (q * q.shape[-1] ** -0.5) @ k.transpose(-1, -2)
    mask = _causal(q, k) if is_causal else mask
    if mask is None:
        return scores.softmax(-1)
    blind = (mask == -math.inf).all(-1, keepdim=True)
    return (scores + mask.masked_fill(blind, 0)).softmax(-1).masked_fill(blind, 0)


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
        weights = _weights(q, k, mask, ctx.causal).type_as(v)
        pulled = gradient @ v.mT
        scores = weights * (pulled - (pulled * weights).sum(-1, keepdim=True)) * q.shape[-1] ** -0.5
        return None, scores @ k, scores.mT @ q, weights.mT @ gradient, None, None
