"""Batch norm, and what makes torch's tools for batch norms work on it."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from .._torch import BatchNormBase, is_eager
from ..functional.batch_norm import BatchNormalization, sum_over_ranks
from ..functional.constants import Device
from ..functional.packing import Step, by_samples, unviewed
from ..symmetry import RepresentationLike
from .grid_checks import check_grid_input
from .normalization import Norm

_FEW_FIELDS = 4096
"""In a whole batch. torch's kernel is slow on rows as short as a field, but up to here our calls take longer."""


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
        self._own = self._shared = BatchNormalization(self._fields, self._invariants)
        (field, index), *others = self.in_rep.runs
        self._is_one_permutation = field.is_permutation and not others and not np.ptp(index // field.size, axis=1).any()
        self.num_features = self.in_rep.size
        self.handle = _Handle(self)

    def add_module(self, name: str, module: nn.Module | None) -> None:
        """`convert_sync_batchnorm` tries to put its own layer, which is not equivariant, in the handle's place."""
        if name == "handle" and isinstance(module, nn.SyncBatchNorm):
            self.is_synchronized = True
            total = partial(sum_over_ranks, module.process_group)
            self._shared = BatchNormalization(self._fields, self._invariants, total)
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
        if isinstance(input, torch.fx.Proxy) and not self.needs_whole_batch and (self._axis == 1 or self._axis < -1):
            return self._frozen(input)
        return unviewed(self._as_view(input))  # An activation often follows in place.

    def _frozen(self, x: Tensor) -> Tensor:
        """torch's fused kernel, with each field's numbers repeated for its channels."""
        batched = x if self._axis == 1 else x.unsqueeze(0).flatten(0, self._axis - 1)
        statistics = self._invariants.expand(self.running_mean), self._fields.expand(self.running_var)
        return F.batch_norm(batched, *statistics, *self._affine(), eps=self.eps).view_as(x)

    def _as_view(self, input: Tensor) -> Tensor:
        if self._axis == -1 or isinstance(input, torch.fx.Proxy) or not input.is_contiguous():
            return self._on_last_axis(self._normalize_rows, input)
        axis = self._axis % input.dim()
        x = input.view(math.prod(input.shape[:axis]), self.in_rep.size, math.prod(input.shape[axis + 1 :]))
        return (self._by_torch(x) if self._suits_torch(x) else self._normalize(x)).view(input.shape)

    def _normalize_rows(self, x: Tensor) -> Tensor:
        return by_samples(self._normalize_matrix, x, (self.in_rep.size,) * 2, None)

    def _normalize_matrix(self, rows: Tensor) -> Tensor:
        x = rows.unsqueeze(2)
        is_small = is_eager(x) and x.is_cpu and x.is_contiguous() and len(x) * self._fields.dim <= _FEW_FIELDS
        return (
            self._by_torch(x).view(rows.shape) if is_small and self._suits_torch(x) else self._normalize(x).squeeze(2)
        )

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
        return lambda packed: self._normalize(packed.unsqueeze(0)).squeeze(0)

    @property
    def needs_whole_batch(self) -> bool:
        return self.training or not self.track_running_stats

    def _normalize(self, features: Tensor) -> Tensor:
        """`(before, size, after)`."""
        if not self.needs_whole_batch:
            scale = self._own.scale((self.running_var + self.eps).rsqrt(), self.weight)
            centre = self._invariants.expand(self.running_mean)
            return self._own.applied(features, centre, scale, self.bias).type_as(features)
        x, samples = self.widened(features), features.shape[0] * features.shape[2]
        function = self._own
        if self.training and self.is_synchronized and distributed.is_initialized():
            function = self._shared
            samples = int(function.total(torch.tensor(samples, device=x.device)))
        elif not isinstance(features, torch.fx.Proxy) and samples == 0:
            return features
        if self.training and samples < 2:
            raise ValueError(f"{type(self).__name__} needs more than one sample in training. Call `.eval()` first.")
        y, mean, variance = function(x, x.new_full((), self.eps), x.new_full((), samples), self.weight, self.bias)
        if self.track_running_stats:
            self._track(mean.detach(), variance.detach(), samples)
        return y.type_as(features)

    def _track(self, mean: Tensor, variance: Tensor, samples: int) -> None:
        self.num_batches_tracked += 1
        weight = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        values = samples * self._field_sizes.like(variance)
        self.running_mean += weight * (mean - self.running_mean)
        self.running_var += weight * (variance * values / (values - 1) - self.running_var)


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
