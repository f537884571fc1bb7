"""Layer norm and RMS norm. Like every norm here, they scale whole fields and shift along invariant vectors only."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..basis.constants import Device
from ..basis.coordinates import Grouping
from ..basis.invariants import invariant_vectors
from ..symmetry import RepresentationLike
from ..weights.records import Record
from .fieldwise import per_field
from .module import EquivModule, check_input


class Norm(EquivModule):
    """Holds `weight`, one scale per field, and `bias`, one shift per invariant vector."""

    weight: nn.Parameter | None
    bias: nn.Parameter | None

    def __init__(
        self, rep: RepresentationLike, scale: bool, shift: bool, device: Device, dtype: torch.dtype | None
    ) -> None:
        super().__init__(rep, rep, device, dtype)
        self._fields = per_field(self.in_rep, self.constant)
        self._invariants = invariant_vectors(self.in_rep, self.constant)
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
    `nn.LayerNorm`.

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
    ) -> None:
        super().__init__(rep, elementwise_affine, bias, device, dtype)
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
        self._centred = [(self.constant(centred[index]), int(centred[index].sum())) for index in members]

    def forward(self, input: Tensor) -> Tensor:
        check_input(self, input, self.in_rep)
        weight, bias = self._affine()
        if all(self.is_centred) and len(self._centred) == 1:
            return F.layer_norm(input, (self.in_rep.size,), weight, bias, self.eps)
        pools = []
        for x, (mask, count) in zip(self._grouping.split(input), self._centred):
            x = self.widened(x)
            if count:
                x = torch.addcmul(x, (x * mask.like(x)).sum(-1, keepdim=True), mask.like(x), value=-1 / count)
            pools.append(x * ((x * x).mean(-1, keepdim=True) + self.eps).rsqrt())
        x = self._grouping.merge(pools).type_as(input)
        if weight is None:
            return x
        return x * weight if bias is None else torch.addcmul(bias, x, weight)


class EquivRMSNorm(Norm):
    """`x / sqrt(mean(x ** 2) + eps)`, times one weight per field. On trivial fields this is `nn.RMSNorm`.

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
    ) -> None:
        super().__init__(rep, elementwise_affine, False, device, dtype)
        self.eps, self.elementwise_affine = eps, elementwise_affine

    def forward(self, input: Tensor) -> Tensor:
        check_input(self, input, self.in_rep)
        return F.rms_norm(input, (self.in_rep.size,), self._affine()[0], self.eps)
