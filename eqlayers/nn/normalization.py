"""Normalization layers. Each scales whole fields and shifts along invariant vectors only."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..basis.constants import Device
from ..basis.coordinates import Grouping
from ..basis.invariants import invariant_vectors
from ..symmetry import RepresentationLike
from .fieldwise import per_field
from .module import EquivModule, check_width


class _Norm(EquivModule):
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
        _Norm.reset_parameters(self)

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


class EquivLayerNorm(_Norm):
    """Layer norm over the coordinates of permutation fields, and RMS norm over all the others.

    Only a permutation field has a mean that the group leaves alone. A lone scalar beside other fields is
    counted with those, since centring would erase it. On trivial fields this is `nn.LayerNorm`.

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
        centred = np.zeros(self.in_rep.size, dtype=bool)
        for field, index in self.in_rep.runs:
            centred[index] = field.is_permutation
        if centred.sum() == 1 < len(centred):
            centred[:] = False
        self._is_centred = list(dict.fromkeys(centred.tolist()))
        self._grouping = Grouping([np.flatnonzero(centred == kind) for kind in self._is_centred], self.constant)

    def forward(self, input: Tensor) -> Tensor:
        check_width(self, input, self.in_rep)
        weight, bias = self._affine()
        if self._is_centred == [True]:
            return F.layer_norm(input, (self.in_rep.size,), weight, bias, self.eps)
        groups = zip(self._grouping.split(input), self._grouping.sizes, self._is_centred)
        x = self._grouping.merge(
            [(F.layer_norm if centred else F.rms_norm)(part, (size,), eps=self.eps) for part, size, centred in groups]
        )
        if weight is None:
            return x
        return x * weight if bias is None else torch.addcmul(bias, x, weight)


class EquivRMSNorm(_Norm):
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
        check_width(self, input, self.in_rep)
        return F.rms_norm(input, (self.in_rep.size,), self._affine()[0], self.eps)


class EquivBatchNorm1d(_Norm):
    """Batch norm with the statistics that the batch would have if it held every transformed sample too.

    Those are the invariant part of the mean and one variance per field. Features are on the **last** axis,
    and all other axes are the batch. On trivial fields of shape `(batch, features)` this is `nn.BatchNorm1d`.

    Examples:
        >>> import eqlayers as eq
        >>> eq.assert_equivariant(eq.EquivBatchNorm1d(4 * eq.groups.cyclic(3).regular_representation))
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self,
        rep: RepresentationLike,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(rep, affine, True, device, dtype)
        self.eps, self.momentum, self.affine, self.track_running_stats = (
            eps,
            momentum,
            affine,
            track_running_stats,
        )
        sizes = np.empty(self._fields.dim)
        for field, slot in zip(self.in_rep.fields, self.in_rep.slots([1] * len(self.in_rep.runs))):
            sizes[slot] = field.size
        self._field_sizes = self.constant(sizes)
        buffers = {
            "running_mean": self._template.new_zeros(self._invariants.dim),
            "running_var": self._template.new_ones(self._fields.dim),
            "num_batches_tracked": self._template.new_zeros((), dtype=torch.long),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value if track_running_stats else None)

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.reset_running_stats()

    def forward(self, input: Tensor) -> Tensor:
        check_width(self, input, self.in_rep)
        if self.track_running_stats and not self.training:
            x, mean, variance = input, self.running_mean, self.running_var
        elif input.numel() == 0:
            return input
        else:
            x = input.to(torch.promote_types(input.dtype, torch.float32))
            mean, variance = self._statistics(x.reshape(-1, self.in_rep.size))
        scale = (variance + self.eps).rsqrt()
        scale = self._fields.expand(scale if self.weight is None else scale * self.weight)
        shift = -self._invariants.expand(mean) * scale
        if self.bias is not None:
            shift = shift + self._invariants.expand(self.bias)
        return torch.addcmul(shift, x, scale).type_as(input)

    def _statistics(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if x.shape[0] == 1 and self.training:
            raise ValueError("EquivBatchNorm1d needs more than one sample in training. Call `.eval()` first.")
        mean = self._invariants.reduce(x.mean(0))
        deviation = x - self._invariants.expand(mean)
        variance = self._fields.reduce((deviation * deviation).mean(0))
        if self.track_running_stats:
            with torch.no_grad():
                self.num_batches_tracked += 1
                weight = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
                values = x.shape[0] * self._field_sizes.like(x)
                self.running_mean += weight * (mean - self.running_mean)
                self.running_var += weight * (variance * values / (values - 1) - self.running_var)
        return mean, variance
