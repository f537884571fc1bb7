"""Transformer layers that stack inside `nn.TransformerEncoder` and `nn.TransformerDecoder`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..functional.constants import Device
from ..functional.pointwise import Activation, pointwise
from ..nn.attention import EquivMultiheadAttention
from ..nn.chain import run_chain
from ..nn.dead import warn_of_unreached_outputs
from ..nn.dropout import EquivDropout
from ..nn.linear import EquivLinear
from ..nn.normalization import EquivLayerNorm
from ..plans.catalogue import Catalogue
from ..plans.gains import FOR_UNIT_INPUT
from ..plans.hidden import HiddenLayer
from ..symmetry import Representation, RepresentationLike
from .hidden import WithHiddenLayers


class _TransformerLayer(WithHiddenLayers):
    """Self-attention and a feed-forward block, under the names that torch gives them."""

    linear1: EquivLinear
    activation: nn.Module
    dropout: EquivDropout
    linear2: EquivLinear

    def __init__(
        self,
        rep: RepresentationLike,
        num_heads: int,
        dim_feedforward: int | RepresentationLike = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = True,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        memory_rep: RepresentationLike | None = None,
        inner_rep: RepresentationLike | None = None,
        rotary: bool = False,
        pair_rep: RepresentationLike | None = None,
        storage: str = "coefficients",
        init: str = "xavier_uniform",
    ) -> None:
        super().__init__(rep, rep, device, dtype)
        rep, self.norm_first = self.in_rep, norm_first
        where: dict[str, Any] = {"device": device, "dtype": dtype}
        linear: dict[str, Any] = where | {"bias": bias, "storage": storage, "init": init}
        attention: dict[str, Any] = linear | {"dropout": dropout, "batch_first": batch_first, "inner_rep": inner_rep}
        self.self_attn = EquivMultiheadAttention(rep, num_heads, rotary=rotary, pair_rep=pair_rep, **attention)
        is_decoder = isinstance(self, EquivTransformerDecoderLayer)
        if is_decoder:
            self.multihead_attn = EquivMultiheadAttention(rep, num_heads, key_rep=memory_rep, **attention)
        elif memory_rep is not None:
            raise TypeError("An encoder layer has no memory. Use EquivTransformerDecoderLayer for memory_rep.")
        self._options = (pointwise(activation), dropout, {"bias": bias, "storage": storage, "init": init})
        for name, part in self.choose_hidden([dim_feedforward], spans_output=False).items():
            self.add_module(name, part)
        warn_of_unreached_outputs(self.linear2, f"the feed-forward block of {rep}")
        for number in range(1, 4 if is_decoder else 3):
            self.add_module(f"norm{number}", EquivLayerNorm(rep, layer_norm_eps, bias=bias, **where))
            self.add_module(f"dropout{number}", EquivDropout(rep, dropout, **where))

    def build(self, layers: Sequence[HiddenLayer], catalogue: Catalogue, **where: Any) -> dict[str, nn.Module]:
        activation, dropout, options = self._options
        linear: dict[str, Any] = where | options | {"allow_dead_outputs": True}
        nonlinearity = self.nonlinearity(layers[0], catalogue, activation, FOR_UNIT_INPUT, **where)
        return {
            "linear1": EquivLinear(self.in_rep, nonlinearity.in_rep, **linear),
            "activation": nonlinearity,
            "dropout": EquivDropout(nonlinearity.out_rep, dropout, **where),
            "linear2": EquivLinear(nonlinearity.out_rep, self.out_rep, **linear),
        }

    def _residual(self, number: int, x: Tensor, block: Callable[[Tensor], Tensor]) -> Tensor:
        norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
        return x + dropout(block(norm(x))) if self.norm_first else norm(x + dropout(block(x)))

    def _feed_forward(self, x: Tensor) -> Tensor:
        return run_chain([self.linear1, self.activation, self.dropout, self.linear2], x)


class EquivTransformerEncoderLayer(_TransformerLayer):
    """`nn.TransformerEncoderLayer` for any representation, batch first by default.

    `dim_feedforward` is a width or a representation, as in `EquivMLP`. `inner_rep`, `rotary` and `pair_rep` are those
    of `EquivMultiheadAttention`, and `storage` and `init` those of `EquivLinear`.

    Examples:
        >>> import torch, eqlayers as eq
        >>> layer = eq.EquivTransformerEncoderLayer(4 * eq.groups.dihedral(4).regular_representation, 2, 64)
        >>> encoder = torch.nn.TransformerEncoder(layer, num_layers=3, enable_nested_tensor=False)
        >>> eq.assert_equivariant(encoder)
    """

    @property
    def optional_reps(self) -> tuple[Representation | None, ...]:
        return None, None, None, self.self_attn.pair_rep

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
        pairs: Tensor | None = None,
    ) -> Tensor:
        masks = _masks(src_mask, src_key_padding_mask, is_causal)
        x = self._residual(1, src, lambda x: self.self_attn(x, x, x, **masks, pairs=pairs)[0])
        return self._residual(2, x, self._feed_forward)


class EquivTransformerDecoderLayer(_TransformerLayer):
    """`nn.TransformerDecoderLayer` for any representation, batch first by default.

    It takes the arguments of `EquivTransformerEncoderLayer`, and `memory_rep` where the memory does not
    transform as `rep`. Rotary positions and pairs apply to self-attention only.

    Examples:
        >>> import eqlayers as eq
        >>> rep = 4 * eq.groups.dihedral(4).regular_representation
        >>> eq.assert_equivariant(eq.EquivTransformerDecoderLayer(rep, 2, 64, memory_rep=2 * rep))
    """

    @property
    def input_reps(self) -> tuple[Representation, ...]:
        return self.in_rep, self.multihead_attn.key_rep

    @property
    def optional_reps(self) -> tuple[Representation | None, ...]:
        return None, None, None, None, None, None, self.self_attn.pair_rep

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
        pairs: Tensor | None = None,
    ) -> Tensor:
        own = _masks(tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        other = _masks(memory_mask, memory_key_padding_mask, memory_is_causal)
        x = self._residual(1, tgt, lambda x: self.self_attn(x, x, x, **own, pairs=pairs)[0])
        x = self._residual(2, x, lambda x: self.multihead_attn(x, memory, memory, **other)[0])
        return self._residual(3, x, self._feed_forward)


def _masks(mask: Tensor | None, padding: Tensor | None, is_causal: bool) -> dict[str, Any]:
    return {"attn_mask": mask, "key_padding_mask": padding, "is_causal": is_causal, "need_weights": False}
