"""Running statistics of observations."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed

from ..functional.batch_norm import moments
from ..functional.constants import Device
from ..functional.sparse import SparseBasis
from ..plans.rows import invariant_vectors, per_field
from ..symmetry import RepresentationLike
from ..symmetry.matrices import read_positive
from ..symmetry.on_tensors import widest_dtype
from .module import EquivModule


class EquivNormalizer(EquivModule):
    """`(x - mean) / sqrt(var + eps)`, with the statistics of all samples so far and of all their transforms.

    Those are the invariant part of the mean, and one variance for each field. `update` adds samples, and `forward`
    never does. The result does not depend on how the samples were cut into batches. The statistics are kept in float64
    whatever the module is cast to, where the device has that.

    Args:
        rep: How input and output transform.
        eps: Raise it if a coordinate may be constant at first and vary later.
        synchronize: Whether `update` also adds the samples of the other ranks, once `torch.distributed` is
            initialized. Then all ranks must call it together.

    Attributes:
        count: The samples so far.

    Examples:
        >>> import torch, eqlayers as eq
        >>> normalizer = eq.EquivNormalizer(eq.groups.cyclic(2).regular_representation)
        >>> normalizer.update(torch.tensor([1.0, 5.0]))
        >>> normalizer.mean, normalizer(torch.tensor([1.0, 7.0]))
        (tensor([3., 3.]), tensor([-1.,  2.]))
    """

    invariant_mean: Tensor
    field_variance: Tensor
    count: Tensor

    def __init__(
        self,
        rep: RepresentationLike,
        eps: float = 1e-8,
        *,
        synchronize: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(rep, rep, device, dtype)
        self.eps, self.synchronize = read_positive(eps, "eps"), synchronize
        self._fields = SparseBasis.of(per_field(self.in_rep), self.constant)
        self._invariants = SparseBasis.of(invariant_vectors(self.in_rep), self.constant)
        wide = widest_dtype(self._template)
        self.register_buffer("invariant_mean", self._template.new_zeros(self._invariants.dim, dtype=wide))
        self.register_buffer("field_variance", self._template.new_ones(self._fields.dim, dtype=wide))
        self.register_buffer("count", self._template.new_zeros((), dtype=torch.long))

    def reset_parameters(self) -> None:
        """Forget all samples."""
        self.invariant_mean.zero_()
        self.field_variance.fill_(1)
        self.count.zero_()

    @property
    def mean(self) -> Tensor:
        """`(size,)`, as are `var` and `std`."""
        return self._invariants.expand(self.invariant_mean).to(self._template.dtype)

    @property
    def var(self) -> Tensor:
        return self._fields.expand(self.field_variance).to(self._template.dtype)

    @property
    def std(self) -> Tensor:
        return self._fields.expand(self.field_variance.sqrt()).to(self._template.dtype)

    def forward(self, input: Tensor) -> Tensor:
        x, mean, scale = self._operands(input)
        return (x - mean).div_(scale).type_as(input)

    def inverse(self, input: Tensor) -> Tensor:
        """From normalized values back to raw ones."""
        y, mean, scale = self._operands(input)
        return (y * scale + mean).type_as(input)

    def _operands(self, input: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        self.check_input(input)
        x = self.widened(input)
        mean = self._invariants.expand(self.invariant_mean)
        scale = self._fields.expand(self.field_variance + self.eps).sqrt()
        is_freezing = isinstance(x, torch.fx.Proxy)  # A frozen model holds nothing wider than it needs.
        dtype = torch.promote_types(self._template.dtype, torch.float32) if is_freezing else x.dtype
        return x, mean.to(dtype), scale.to(dtype)

    @torch.no_grad()
    def update(self, input: Tensor) -> None:
        """Add samples `(..., size)`. In eval mode the statistics stay as they are, as those of a batch norm do."""
        self.check_input(input)
        if not self.training:
            return
        x = input.reshape(-1, self.in_rep.size).to(self.field_variance)
        own_mean, own_variance = moments(x.unsqueeze(2))
        sums = self._total(torch.cat([self._invariants.reduce(own_mean), x.new_ones(1)]) * len(x))
        samples = sums[-1]
        mean = sums[:-1] / samples.clamp(min=1)
        offset = own_mean - self._invariants.expand(mean)
        squares = self._total(self._fields.reduce(own_variance.addcmul(offset, offset)) * len(x))
        if not squares.isfinite().all():
            raise ValueError(f"The samples for {self.in_rep} are not all finite. The statistics are unchanged.")
        total = (self.count + samples).clamp(min=1)
        share, shift = samples / total, mean - self.invariant_mean
        between = self._fields.reduce(self._invariants.expand(shift).square())
        self.field_variance.copy_((1 - share) * (self.field_variance + share * between) + squares / total)
        self.invariant_mean += share * shift
        self.count += samples.long()

    def _total(self, value: Tensor) -> Tensor:
        if self.synchronize and distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(value)
        return value

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """The statistics follow a move, and ignore a cast."""
        target = fn(self._template)

        def keeping_digits(tensor: Tensor) -> Tensor:
            if tensor.dtype != torch.float64 or tensor is self._template:
                return fn(tensor)
            if tensor.is_meta or target.dtype == self._template.dtype == torch.float64:
                return fn(tensor).to(widest_dtype(target))
            return tensor.to(widest_dtype(target)).to(target.device)

        return super()._apply(keeping_digits, recurse)
