"""Multi-head attention for any representation."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..basis import GroupHomomorphismBasis
from ..basis.constants import Device
from ..basis.invariants import invariant_vectors
from ..symmetry import Representation, RepresentationLike, as_representation
from ..symmetry.matrices import read_count
from .attention_kernel import additive, attend, causal_mask
from .dropout import check_probability
from .linear import EquivLinear, dead_outputs_expected
from .module import EquivModule, check_width
from .positions import EquivRotaryEmbedding


class EquivMultiheadAttention(EquivModule):
    """`nn.MultiheadAttention` in which each head is a whole sub-representation, so scores are invariant.

    It is called as torch's is, and returns the same `(output, weights)`. Tensors are batch first by default,
    `(..., tokens, size)`. `is_causal=True` needs no mask, and a query that may attend to nothing gives zeros.

    Args:
        rep: How queries and the output transform.
        num_heads: The number of heads. Each field's copies are rounded up to a multiple of it.
        key_rep: How keys transform, if not as `rep`. It takes the place of torch's `kdim`.
        value_rep: How values transform, if not as keys do. It takes the place of torch's `vdim`.
        inner_rep: All the heads together, if not the rounded `rep`.
        rotary: Whether queries and keys get rotary positions; see `EquivRotaryEmbedding`.

    Attributes:
        head_rep: The representation of one head.
        q_proj: The `EquivLinear` of the queries; `k_proj`, `v_proj` and `out_proj` are the others.

    Examples:
        >>> import torch, eqlayers as eq
        >>> G = eq.groups.orthogonal(3)
        >>> attention = eq.EquivMultiheadAttention(4 * G.trivial_representation + 4 * G.standard_representation, 2)
        >>> x = torch.randn(8, 5, 16)
        >>> [tuple(result.shape) for result in attention(x, x, x)]
        [(8, 5, 16), (8, 5, 5)]
    """

    bias_kv: nn.Parameter | None

    def __init__(
        self,
        rep: RepresentationLike,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        key_rep: RepresentationLike | None = None,
        value_rep: RepresentationLike | None = None,
        batch_first: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        inner_rep: RepresentationLike | None = None,
        rotary: bool = False,
        storage: str = "coefficients",
        init: str = "xavier_uniform",
    ) -> None:
        super().__init__(rep, rep, device, dtype)
        self.num_heads, self.dropout = read_count(num_heads, "num_heads"), check_probability(dropout)
        self.batch_first, self.add_zero_attn = batch_first, add_zero_attn
        self.key_rep = self.in_rep if key_rep is None else as_representation(key_rep)
        self.value_rep = self.key_rep if value_rep is None else as_representation(value_rep)
        self.head_rep = _head(self.in_rep, inner_rep, self.num_heads, rotary)
        self.inner_rep = inner = self.num_heads * self.head_rep
        where: dict[str, Any] = {"device": device, "dtype": dtype}
        options: dict[str, Any] = where | {"bias": bias, "storage": storage, "init": init}
        with dead_outputs_expected():
            self.q_proj = EquivLinear(self.in_rep, inner, **options)
            self.k_proj = EquivLinear(self.key_rep, inner, **options)
        self.v_proj = EquivLinear(self.value_rep, inner, **options)
        self.out_proj = EquivLinear(inner, self.out_rep, **options)
        self.rotary = EquivRotaryEmbedding(self.head_rep, **where) if rotary else None
        self._invariants = invariant_vectors(inner, self.constant)
        self.register_parameter("bias_kv", self.new_parameter(2, self._invariants.dim) if add_bias_kv else None)
        self._fused = None
        if self.key_rep == self.value_rep == self.in_rep:
            self._fused = GroupHomomorphismBasis(self.in_rep, 3 * inner, **where)
            self._fused_order = self.constant(_fused_order(self._fused, self.q_proj.basis))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.bias_kv is not None:
            nn.init.normal_(self.bias_kv, std=self.inner_rep.size**-0.5)

    @property
    def input_reps(self) -> tuple[Representation, ...]:
        return self.in_rep, self.key_rep, self.value_rep

    def extra_tokens(self) -> Tensor | None:
        """The key and the value that `add_bias_kv` appends, `(2, inner size)`."""
        return None if self.bias_kv is None else self._invariants.expand(self.bias_kv)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        is_self = query is key and key is value
        query, key, value = self._batch_first(query, key, value)
        batch = query.shape[:-2]
        # Scores and averages are the same in any orthonormal basis, so the block product need not leave its own.
        isotypic = self._stays_isotypic(query, key)
        q, k, v = (
            x.reshape(math.prod(batch), x.shape[-2], self.num_heads, self.head_rep.size).transpose(1, 2)
            for x in self._project(query, key, value, is_self, isotypic)
        )
        if self.rotary is not None:
            q, k = self.rotary(q), self.rotary(k)
        has_extra = self.bias_kv is not None or self.add_zero_attn
        mask = self._mask(q, k, batch, key_padding_mask, attn_mask, is_causal, has_extra)
        if has_extra:
            k, v, mask = self._append_tokens(k, v, mask)
        dropout = self.dropout if self.training else 0.0
        mixed, weights = attend(q, k, v, mask, is_causal and mask is None, dropout, need_weights)
        mixed = mixed.transpose(1, 2).reshape(*query.shape[:-1], self.inner_rep.size)
        out = self.out_proj
        result = out.basis.block_product(mixed, *out.operands(), rotate_in=False) if isotypic else out(mixed)
        if weights is not None:
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights.reshape(*batch, *weights.shape[1:])
        return result if self.batch_first else result.movedim(-2, 0), weights

    def _batch_first(self, *inputs: Tensor) -> list[Tensor]:
        for x, rep, name in zip(inputs, self.input_reps, ("a query", "a key", "a value")):
            check_width(self, x, rep, name)
        q, k, v = moved = [x if self.batch_first or x.dim() < 2 else x.movedim(0, -2) for x in inputs]
        if q.dim() < 2 or q.dim() != k.dim() or q.shape[:-2] != k.shape[:-2] or k.shape[:-1] != v.shape[:-1]:
            raise ValueError(
                "Expected a token axis, one batch shape, and as many values as keys; got query, key and value of "
                f"shapes {[tuple(x.shape) for x in inputs]} with batch_first={self.batch_first}."
            )
        return moved

    def _stays_isotypic(self, query: Tensor, key: Tensor) -> bool:
        layers = (self.q_proj, self.k_proj, self.v_proj, self.out_proj)
        return (
            self.bias_kv is None
            and all(x.storage != "dense" and x.basis.block_product.has_isotypic_sides for x in layers)
            and self.q_proj.basis.choose_path(query) == self.k_proj.basis.choose_path(key) == "block"
        )

    def _project(self, query: Tensor, key: Tensor, value: Tensor, is_self: bool, isotypic: bool) -> list[Tensor]:
        layers = (self.q_proj, self.k_proj, self.v_proj)
        if is_self and self._fused is not None and len({layer.storage for layer in layers}) == 1:
            weights, biases = zip(*(layer.operands() for layer in layers))
            weight, bias = torch.cat(weights), None if biases[0] is None else torch.cat(biases)
            if self.q_proj.storage == "dense":
                return list(F.linear(query, weight, bias).chunk(3, -1))
            weight = weight.index_select(0, self._fused_order.like(weight))
            if isotypic:
                return list(self._fused.block_product(query, weight, bias, rotate_out=False).chunk(3, -1))
            return list(self._fused.linear(query, weight, bias).chunk(3, -1))
        return [
            layer.basis.block_product(x, *layer.operands(), rotate_out=False) if isotypic else layer(x)
            for layer, x in zip(layers, (query, key, value))
        ]

    def _mask(
        self,
        q: Tensor,
        k: Tensor,
        batch: torch.Size,
        padding: Tensor | None,
        mask: Tensor | None,
        is_causal: bool,
        has_extra: bool,
    ) -> Tensor | None:
        """All masks as one term of the scores, or None where there is none or the kernel's own is enough."""
        count, heads, queries, keys = *q.shape[:3], k.shape[2]
        if mask is not None:
            expected = (queries, keys) if mask.dim() == 2 else (count * heads, queries, keys)
            _check_mask(mask, expected, "attn_mask")
            mask = additive(mask, q, "attn_mask")
            mask = mask if mask.dim() == 2 else mask.reshape(count, heads, queries, keys)
        elif is_causal and (padding is not None or has_extra):
            mask = causal_mask(q, k)
        if padding is not None:
            _check_mask(padding, (*batch, keys), "key_padding_mask")
            padding = additive(padding, q, "key_padding_mask").reshape(count, 1, 1, keys)
            mask = padding if mask is None else mask + padding
        return mask

    def _append_tokens(self, k: Tensor, v: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        if (tokens := self.extra_tokens()) is not None:
            extra = tokens.view(2, 1, self.num_heads, 1, -1).expand(-1, k.shape[0], -1, -1, -1).type_as(k)
            k, v = torch.cat([k, extra[0]], 2), torch.cat([v, extra[1]], 2)
        if self.add_zero_attn:
            k, v = F.pad(k, (0, 0, 0, 1)), F.pad(v, (0, 0, 0, 1))
        return k, v, None if mask is None else F.pad(mask, (0, k.shape[2] - mask.shape[-1]))

    def extra_repr(self) -> str:
        return f"{self.in_rep}, num_heads={self.num_heads}"


def _check_mask(mask: Tensor, expected: tuple[int, ...], name: str) -> None:
    if tuple(mask.shape) != expected:
        raise ValueError(f"Expected {name} of shape {expected}, got {tuple(mask.shape)}.")


def _head(rep: Representation, inner_rep: RepresentationLike | None, heads: int, rotary: bool) -> Representation:
    if inner_rep is None:
        least = 2 if rotary else 1
        fields = [(run.field, max(least, math.ceil(run.copies / heads))) for run in rep.runs]
        return Representation.of_fields(rep.symmetry, fields)
    inner = as_representation(inner_rep)
    if any(run.copies % heads for run in inner.runs):
        raise ValueError(f"{inner} does not split into {heads} heads. Give each field a multiple of {heads} copies.")
    return Representation.of_fields(inner.symmetry, [(run.field, run.copies // heads) for run in inner.runs])


def _fused_order(fused: GroupHomomorphismBasis, single: GroupHomomorphismBasis) -> np.ndarray:
    """Where each coefficient of the fused map is among those of the three maps, laid end to end."""
    order = np.empty(fused.dim, dtype=np.int64)
    for irrep_id, block in fused.layout.blocks.items():
        owner = fused.layout.target.first_coordinates(irrep_id) // single.out_rep.size
        span = single.layout.blocks[irrep_id].span
        rows = np.arange(span.start, span.stop).reshape(len(owner) // 3, -1)
        for k in range(3):
            order[block.span].reshape(len(owner), -1)[owner == k] = k * single.dim + rows
    return order
