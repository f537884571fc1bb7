"""Layer norm and RMS norm. Like every norm here, they scale whole fields and shift along invariant vectors only."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..functional.constants import Device
from ..functional.grouping import Grouping
from ..functional.norms import Centring, SampleNorm
from ..functional.packing import PACKED, USER, Step, along, by_samples
from ..functional.sparse import SparseBasis
from ..plans.rows import invariant_vectors, per_field
from ..symmetry import RepresentationLike
from ..weights.records import Record
from .along_axis import AlongAxis


class Norm(AlongAxis):
    """Holds `weight`, one scale per field, and `bias`, one shift per invariant vector."""

    weight: nn.Parameter | None
    bias: nn.Parameter | None

    def __init__(
        self, rep: RepresentationLike, scale: bool, shift: bool, dim: int, device: Device, dtype: torch.dtype | None
    ) -> None:
        super().__init__(rep, rep, dim, device, dtype)
        self._fields = SparseBasis.of(per_field(self.in_rep), self.constant)
        self._invariants = SparseBasis.of(invariant_vectors(self.in_rep), self.constant)
        shift = scale and shift and self._invariants.dim > 0
        self.register_parameter("weight", self.new_parameter(self._fields.dim) if scale else None)
        self.register_parameter("bias", self.new_parameter(self._invariants.dim) if shift else None)
        Norm.reset_parameters(self)

    def reset_parameters(self) -> None:
        if self.weight is not None:
            nn.init.ones_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def _affine(self) -> tuple[Tensor | None, Tensor | None]:
        """The scale and the shift of each coordinate."""
        weight, bias = self.weight, self.bias
        return (
            None if weight is None else self._fields.expand(weight),
            None if bias is None else self._invariants.expand(bias),
        )


class EquivLayerNorm(Norm):
    """Subtracts the mean of the permutation fields from them, then divides everything by one root mean square.

    Only a permutation field has a mean that the group leaves alone. A lone scalar beside other fields keeps its value,
    which centring would erase. The one scale keeps the ratio of vectors to scalars. On trivial fields this is
    `nn.LayerNorm`. `dim` is the axis of the features, and each point on the others is normalized on its own.

    Examples:
        >>> import eqlayers as eq
        >>> G = eq.groups.orthogonal(3)
        >>> eq.assert_equivariant(eq.EquivLayerNorm(4 * G.trivial_representation + G.standard_representation))
    """

    def __init__(
        self,
        rep: RepresentationLike,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dim: int = -1,
    ) -> None:
        super().__init__(rep, elementwise_affine, bias, dim, device, dtype)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.is_centred = [field.is_permutation for field in self.in_rep.fields]
        if sum(run.index.size for run in self.in_rep.runs if run.field.is_permutation) == 1 < self.in_rep.size:
            self.is_centred = [False] * len(self.is_centred)
        self.restore({"pools": [0] * len(self.is_centred)})

    def architecture(self) -> Record:
        """Runs with the same number in `pools` share a scale."""
        return {"pools": self._pools}

    def restore(self, record: Record) -> None:
        self._pools = record["pools"]
        pool, centred = np.empty(self.in_rep.size, dtype=int), np.empty(self.in_rep.size)
        for run, number, is_centred in zip(self.in_rep.runs, self._pools, self.is_centred):
            pool[run.index], centred[run.index] = number, is_centred
        members = [np.flatnonzero(pool == number) for number in np.unique(pool)]
        self._grouping = Grouping(members, self.constant)
        self._masks = [self.constant(centred[index]) for index in members]
        self._norms = {
            dim: [SampleNorm(dim, len(index), Centring.of(centred[index])) for index in members]
            for dim in (USER, PACKED)
        }
        self._is_torchs = len(members) == 1 and all(self.is_centred)

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input)
        return self._on_last_axis(self._normalize_rows, input)

    def _normalize_rows(self, x: Tensor) -> Tensor:
        size = self.in_rep.size
        if self._is_torchs:
            return F.layer_norm(x, (size,), *self._affine(), self.eps)
        return by_samples(partial(self._normalize, USER, *self._affine()), x, (size, size), None)

    def packed_step(self, chain_input: Tensor) -> Step:
        return partial(self._normalize, PACKED, *self._affine())

    def _normalize(self, dim: int, weight: Tensor | None, bias: Tensor | None, features: Tensor) -> Tensor:
        x = self.widened(features)
        norms, eps = self._norms[dim], x.new_full((), self.eps)
        masks = [mask.like(x) for mask in self._masks]
        if len(norms) == 1:
            return norms[0](x, eps, masks[0], weight, bias)[0].to(_result_dtype(features, weight))
        pools = [
            norm(pool, eps, mask, None, None)[0] for norm, pool, mask in zip(norms, self._grouping.split(x, dim), masks)
        ]
        y = self._grouping.merge(pools, dim)
        y = y if weight is None else y * along(weight, dim)
        return (y if bias is None else y + along(bias, dim)).to(_result_dtype(features, weight))


class EquivRMSNorm(Norm):
    """`x / sqrt(mean(x ** 2) + eps)`, times one weight per field. On trivial fields this is `nn.RMSNorm`.

    `dim` is the axis of the features.

    Examples:
        >>> import eqlayers as eq
        >>> eq.assert_equivariant(eq.EquivRMSNorm(4 * eq.groups.orthogonal(3).standard_representation))
    """

    def __init__(
        self,
        rep: RepresentationLike,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dim: int = -1,
    ) -> None:
        super().__init__(rep, elementwise_affine, False, dim, device, dtype)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._norms = {dim: SampleNorm(dim, self.in_rep.size, None) for dim in (USER, PACKED)}

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input)
        weight = self._affine()[0]
        if isinstance(input, torch.fx.Proxy):  # The ONNX exporter of torch 2.7 has no `rms_norm`.
            return self._on_last_axis(partial(self._normalize, USER, weight), input)
        return self._on_last_axis(lambda x: F.rms_norm(x, (self.in_rep.size,), weight, self.eps), input)

    def packed_step(self, chain_input: Tensor) -> Step:
        return partial(self._normalize, PACKED, self._affine()[0])

    def _normalize(self, dim: int, weight: Tensor | None, features: Tensor) -> Tensor:
        x = self.widened(features)
        dtype = x.dtype if isinstance(x, Tensor) else torch.promote_types(self._template.dtype, torch.float32)
        eps = torch.finfo(dtype).eps if self.eps is None else self.eps  # As in torch.
        return self._norms[dim](x, x.new_full((), eps), None, weight, None)[0].type_as(features)


def _result_dtype(features: Tensor, weight: Tensor | None) -> torch.dtype:
    """Under autocast, a float32 weight brings the features back to float32."""
    if weight is None or isinstance(features, torch.fx.Proxy) or features.dtype == weight.dtype:
        return features.dtype
    return torch.promote_types(features.dtype, weight.dtype)
