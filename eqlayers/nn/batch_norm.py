"""Batch norm, and what makes torch's tools for batch norms work on it."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from .._torch import BatchNormBase
from ..functional.constants import Device
from ..functional.norms import BatchMoments, ScaleAndShift
from ..functional.packing import PACKED, USER, Step, by_samples
from ..symmetry import RepresentationLike
from .grid_checks import check_grid_input
from .normalization import Norm

_CHANNELS = 1
_LAYOUTS = {USER: (USER, (0,)), PACKED: (PACKED, (1,)), _CHANNELS: (PACKED, (0, 2))}
"""The axis of the features and the other axes: of a matrix in either layout, and of `(images, size, points)`."""


class EquivBatchNorm1d(Norm):
    """Batch norm with the statistics that the batch would have if it held every transformed sample too.

    Those are the invariant part of the mean and one variance per field. Features are on the axis `dim`,
    by default the **last**, and all other axes are the batch. On trivial fields this is `nn.BatchNorm1d`.
    `swa_utils.update_bn` and `nn.SyncBatchNorm.convert_sync_batchnorm` work on it, and it stays what it is.

    Examples:
        >>> import eqlayers as eq
        >>> eq.assert_equivariant(eq.EquivBatchNorm1d(4 * eq.groups.cyclic(3).regular_representation))
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    is_synchronized = False
    process_group: Any = None

    def __init__(
        self,
        rep: RepresentationLike,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dim: int = -1,
    ) -> None:
        super().__init__(rep, affine, True, dim, device, dtype)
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
        self._moments = {layout: BatchMoments(*axes) for layout, axes in _LAYOUTS.items()}
        self._scale_and_shift = {layout: ScaleAndShift(*axes) for layout, axes in _LAYOUTS.items()}
        (field, index), *others = self.in_rep.runs
        self._is_one_permutation = field.is_permutation and not others and not np.ptp(index // field.size, axis=1).any()
        self.num_features = self.in_rep.size
        self.handle = _Handle(self)

    def add_module(self, name: str, module: nn.Module | None) -> None:
        """`convert_sync_batchnorm` tries to put its own layer, which is not equivariant, in the handle's place."""
        if name == "handle" and isinstance(module, nn.SyncBatchNorm):
            self.is_synchronized, self.process_group = True, module.process_group
        else:
            super().add_module(name, module)

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.reset_running_stats()

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input)
        if self._axis == -1 or isinstance(input, torch.fx.Proxy) or not input.is_contiguous():
            return self._on_last_axis(self._normalize_rows, input)
        axis = self._axis % input.dim()
        x = input.view(math.prod(input.shape[:axis]), self.in_rep.size, math.prod(input.shape[axis + 1 :]))
        return (self._by_torch(x) if self._suits_torch(x) else self._normalize(_CHANNELS, x)).view(input.shape)

    def _normalize_rows(self, x: Tensor) -> Tensor:
        return by_samples(partial(self._normalize, USER), x, (self.in_rep.size,) * 2, None)

    def _suits_torch(self, x: Tensor) -> bool:
        has_samples = x.shape[0] * x.shape[2] > 1
        is_plain = not self.is_synchronized and self.momentum is not None and x.dtype == self._template.dtype
        return self._is_one_permutation and has_samples and is_plain

    def _by_torch(self, x: Tensor) -> Tensor:
        """Where the fields are equal permutations side by side, each is one channel of torch's fused kernel."""
        if self.training and self.track_running_stats:
            self.num_batches_tracked += 1
        fields = x.view(x.shape[0], self._fields.dim, -1)
        settings = self.needs_whole_batch, self.momentum or 0.0, self.eps
        return F.batch_norm(fields, self.running_mean, self.running_var, self.weight, self.bias, *settings)

    def packed_step(self, chain_input: Tensor) -> Step:
        return partial(self._normalize, PACKED)

    @property
    def needs_whole_batch(self) -> bool:
        return self.training or not self.track_running_stats

    def _normalize(self, layout: int, features: Tensor) -> Tensor:
        is_shared = self.training and self.is_synchronized and distributed.is_initialized()
        if not self.needs_whole_batch:
            x, mean, variance = features, self.running_mean, self.running_var
        elif not (is_shared or isinstance(features, torch.fx.Proxy)) and features.numel() == 0:
            return features
        else:
            x = self.widened(features)
            mean, variance = self._statistics(x, layout, is_shared)
        scale = (variance + self.eps).rsqrt()
        scale = self._fields.expand(scale if self.weight is None else scale * self.weight)
        shift = -self._invariants.expand(mean) * scale
        if self.bias is not None:
            shift = shift + self._invariants.expand(self.bias)
        return self._scale_and_shift[layout](x, scale, shift)[0].type_as(features)

    def _statistics(self, x: Tensor, layout: int, is_shared: bool) -> tuple[Tensor, Tensor]:
        """The invariant mean and the variance of each field."""

        def total(value: Tensor) -> Tensor:
            return _SumOverRanks.apply(value, self.process_group) if is_shared else value

        own_samples = x.numel() // self.in_rep.size
        samples = int(total(torch.tensor(own_samples, device=x.device))) if is_shared else own_samples
        if self.training and samples < 2:
            raise ValueError(f"{type(self).__name__} needs more than one sample in training. Call `.eval()` first.")
        own_mean, own_variance = self._moments[layout](x)
        share = own_samples / samples
        mean = total(self._invariants.reduce(own_mean) * share)
        offset = own_mean - self._invariants.expand(mean)
        variance = total(self._fields.reduce(torch.addcmul(own_variance, offset, offset)) * share)
        if self.track_running_stats:
            with torch.no_grad():
                self.num_batches_tracked += 1
                weight = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
                values = samples * self._field_sizes.like(x)
                self.running_mean += weight * (mean - self.running_mean)
                self.running_var += weight * (variance * values / (values - 1) - self.running_var)
        return mean, variance


class _OnGrid(EquivBatchNorm1d):
    dimensions: int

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
        super().__init__(rep, eps, momentum, affine, track_running_stats, device, dtype, dim=-1 - self.dimensions)

    def forward(self, input: Tensor) -> Tensor:
        check_grid_input(self, input, None)
        return super().forward(input)


class EquivBatchNorm2d(_OnGrid):
    """`EquivBatchNorm1d` for `(batch, rep.size, height, width)`. On trivial fields this is `nn.BatchNorm2d`.

    Examples:
        >>> import eqlayers as eq
        >>> eq.assert_equivariant(eq.EquivBatchNorm2d(4 * eq.groups.cyclic(4).regular_representation))
    """

    dimensions = 2


class EquivBatchNorm3d(_OnGrid):
    """`EquivBatchNorm2d` for `(batch, rep.size, depth, height, width)`."""

    dimensions = 3


class _Handle(BatchNormBase):
    """A child that torch and Lightning take for a batch norm, and that passes their reads and writes to its owner.

    Were the layer itself of that class, `convert_sync_batchnorm` would replace it. The handle is never called.
    """

    _SHARED = (
        *("num_features", "eps", "momentum", "affine", "track_running_stats", "training"),
        *("weight", "bias", "running_mean", "running_var", "num_batches_tracked"),
    )

    def __init__(self, owner: EquivBatchNorm1d) -> None:
        nn.Module.__init__(self)
        del self.__dict__["training"]
        self.__dict__["_owner"] = owner  # Not as a submodule.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._owner, name) if name in self._SHARED else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._SHARED:
            setattr(self._owner, name, value)
        else:
            super().__setattr__(name, value)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        """It has no state of its own."""

    def extra_repr(self) -> str:
        return ""


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, group: Any) -> Tensor:
        ctx.group = group
        total = value.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _SumOverRanks.apply(gradient, ctx.group), None
