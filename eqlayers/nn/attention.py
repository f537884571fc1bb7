"""Multi-head attention for any representation."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._torch import is_transformed
from ..basis import GroupHomomorphismBasis
from ..functional.attention import multi_head
from ..functional.constants import Device
from ..functional.grouping import Shuffle
from ..functional.sparse import SparseBasis
from ..plans.rows import invariant_vectors
from ..symmetry import Representation, RepresentationLike, as_representation
from ..symmetry.matrices import read_count
from .chain import is_stock
from .dropout import check_probability
from .linear import EquivLinear
from .module import EquivModule
from .positions import EquivRotaryEmbedding


class EquivMultiheadAttention(EquivModule):
    """`nn.MultiheadAttention` in which each head is a whole sub-representation, so scores are invariant.

    It is called as torch's is, and returns the same `(output, weights)`. Tensors are batch first by default,
    `(..., tokens, size)`. `is_causal=True` needs no mask, and applies beside any other. A query that may attend to
    nothing gives zeros.

    Args:
        rep: How queries and the output transform.
        num_heads: The number of heads. Each field's copies are rounded up to a multiple of it.
        key_rep: How keys transform, if not as `rep`. It takes the place of torch's `kdim`.
        value_rep: How values transform, if not as keys do. It takes the place of torch's `vdim`.
        inner_rep: All the heads together, if not the rounded `rep`.
        rotary: Whether queries and keys get rotary positions; see `EquivRotaryEmbedding`.
        pair_rep: How the features of a pair of tokens transform. Each call then takes `pairs`, of shape
            `(..., queries, keys, pair_rep.size)`. Their invariants are a bias on each head's scores, and all of them
            are mixed as the values are. With positions there alone, as differences, translations do not matter.

    Attributes:
        head_rep: The representation of one head.
        pair_bias: `(heads, invariants of a pair)`, or None.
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
    pair_bias: nn.Parameter | None
    carried = staticmethod(multi_head)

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
        pair_rep: RepresentationLike | None = None,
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
        self.q_proj = EquivLinear(self.in_rep, inner, allow_dead_outputs=True, **options)
        self.k_proj = EquivLinear(self.key_rep, inner, allow_dead_outputs=True, **options)
        self.v_proj = EquivLinear(self.value_rep, inner, **options)
        self.pair_rep = None if pair_rep is None else as_representation(pair_rep)
        self.register_parameter("pair_bias", None)
        mixed = inner
        if self.pair_rep is not None:
            mixed = inner + self.num_heads * self.pair_rep
            self._pair_invariants = SparseBasis.of(invariant_vectors(self.pair_rep), self.constant)
            self.pair_bias = self.new_parameter(self.num_heads, self._pair_invariants.dim)
        self.out_proj = EquivLinear(mixed, self.out_rep, **options)
        self.rotary = EquivRotaryEmbedding(self.head_rep, **where) if rotary else None
        self._invariants = SparseBasis.of(invariant_vectors(inner), self.constant)
        self.register_parameter("bias_kv", self.new_parameter(2, self._invariants.dim) if add_bias_kv else None)
        self._fused = None
        if self.key_rep == self.value_rep == self.in_rep:
            self._fused = GroupHomomorphismBasis(self.in_rep, 3 * inner, **where)
            self._fused_order = Shuffle(_fused_order(self._fused, self.q_proj.basis), self.constant)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.bias_kv is not None:
            nn.init.normal_(self.bias_kv, std=self.inner_rep.size**-0.5)
        if self.pair_bias is not None:
            nn.init.normal_(self.pair_bias, std=max(self._pair_invariants.dim, 1) ** -0.5)

    @property
    def input_reps(self) -> tuple[Representation, ...]:
        return self.in_rep, self.key_rep, self.value_rep

    @property
    def optional_reps(self) -> tuple[Representation | None, ...]:
        return () if self.pair_rep is None else (None, None, None, None, None, self.pair_rep)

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
        pairs: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        is_self = query is key and key is value
        query, key, value = self._batch_first(query, key, value)
        if is_self and self._may_fuse():
            q, k, v = self._project_together(query)
        else:
            q, k, v = self.q_proj(query), self.k_proj(key), self.v_proj(value)
        if self.rotary is not None:
            q, k = self._rotated(q), self._rotated(k)
        is_compiled = torch.compiler.is_compiling() or isinstance(q, torch.fx.Proxy)
        pair_bias = None if self.pair_bias is None else self._pair_invariants.expand(self.pair_bias)
        call = (key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal, pairs, pair_bias)
        dropout, may_fuse = self.dropout if self.training else 0.0, is_compiled or not is_transformed()
        results = self.carried(q, k, v, self._appended(), *call, self.num_heads, dropout, may_fuse, not is_compiled)
        mixed, weights = results[0], results[1]  # By index, so that `freeze` can trace it.
        result = self.out_proj(mixed)
        return result if self.batch_first else result.movedim(-2, 0), weights

    def _batch_first(self, *inputs: Tensor) -> list[Tensor]:
        for x, rep, name in zip(inputs, self.input_reps, ("a query", "a key", "a value")):
            self.check_input(x, rep, name)
        if isinstance(inputs[0], torch.fx.Proxy):
            return [x if self.batch_first else x.movedim(0, -2) for x in inputs]
        q, k, v = moved = [x if self.batch_first or x.dim() < 2 else x.movedim(0, -2) for x in inputs]
        if q.dim() < 2 or q.dim() != k.dim() or q.shape[:-2] != k.shape[:-2] or k.shape[:-1] != v.shape[:-1]:
            raise ValueError(
                "Expected a token axis, one batch shape, and as many values as keys; got query, key and value of "
                f"shapes {[tuple(x.shape) for x in inputs]} with batch_first={self.batch_first}."
            )
        return moved

    def _may_fuse(self) -> bool:
        """Whether one product may stand in for calls of the three projections."""
        layers = (self.q_proj, self.k_proj, self.v_proj)
        return (
            self._fused is not None
            and all(type(layer) is EquivLinear for layer in layers)
            and is_stock(*layers)
            and len({layer.stored()[1] is None for layer in layers}) == 1
        )

    def _project_together(self, x: Tensor) -> tuple[Tensor, ...]:
        assert self._fused is not None
        weights, biases = zip(*(layer.operands() for layer in (self.q_proj, self.k_proj, self.v_proj)))
        coefficients = self._fused_order(torch.cat(weights), -1)
        bias = None if biases[0] is None else torch.cat(biases)
        return self._fused.affine(x, coefficients, bias).chunk(3, -1)

    def _rotated(self, x: Tensor) -> Tensor:
        assert self.rotary is not None
        heads = x.unflatten(-1, (self.num_heads, self.head_rep.size)).transpose(-2, -3)  # (..., heads, tokens, size)
        return self.rotary(heads).transpose(-2, -3).flatten(-2)

    def _appended(self) -> Tensor | None:
        """The keys and the values of `add_bias_kv` and `add_zero_attn`, `(2, tokens, inner size)`."""
        learned = self.extra_tokens()
        tokens = [] if learned is None else [learned]
        if self.add_zero_attn:
            tokens.append(self._template.new_zeros(2, self.inner_rep.size))
        return torch.stack(tokens, 1) if tokens else None

    def extra_repr(self) -> str:
        return f"{self.in_rep}, num_heads={self.num_heads}"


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
        owner = fused.layout.out_side.first_coordinates(irrep_id) // single.out_rep.size
        span = single.layout.blocks[irrep_id].span
        rows = np.arange(span.start, span.stop).reshape(len(owner) // 3, -1)
        for k in range(3):
            order[block.span].reshape(len(owner), -1)[owner == k] = k * single.dim + rows
    return order
