"""The arithmetic of batch norm, on `(before, size, after)`, where both outer axes are the batch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, distributed

from .._torch import channel_moments, channel_sums, is_unobserved
from .by_hand import ByHand, Gradients, Shape
from .sparse import SparseBasis

_BATCH = (0, 2)


class BatchNormalization(ByHand):
    """Normalizes by the invariant part of the batch's mean, and by one variance for each field.

    The inputs are `x`, `eps`, the number of samples, `weight` and `bias`. The results are `y`, and the mean and the
    variance for the running statistics, which pass no gradient on.

    Args:
        fields: One vector of ones for each field.
        invariants: The invariant vectors.
        total: Sums a tensor over the processes that share the batch, if there are several.
    """

    def __init__(
        self, fields: SparseBasis, invariants: SparseBasis, total: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        super().__init__()
        self._fields, self._invariants, self._total = fields, invariants, total

    def total(self, value: Tensor) -> Tensor:
        return value if self._total is None else self._total(value)

    def formula(self, *inputs: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        x, eps, samples, weight, bias = inputs
        own_mean, own_variance = moments(x)
        share = x.shape[0] * x.shape[2] / samples
        mean = self.total(self._invariants.reduce(own_mean) * share)
        centre = self._invariants.expand(mean)
        offset = own_mean - centre
        variance = self.total(self._fields.reduce(torch.addcmul(own_variance, offset, offset)) * share)
        inverse = (variance + eps).rsqrt()
        scale = self.scale(inverse, weight)
        return (self.applied(x, centre, scale, bias), mean, variance), (centre, inverse, scale)

    def scale(self, inverse: Tensor, weight: Tensor | None) -> Tensor:
        """`(size,)`, from one over the standard deviation of each field."""
        return self._fields.expand(inverse if weight is None else inverse * weight)

    def applied(self, x: Tensor, centre: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
        shift = -centre * scale
        if bias is not None:
            shift = shift + self._invariants.expand(bias)
        return _scaled_and_shifted(x, scale, shift)

    def gradients(self, of_results: Sequence[Tensor], inputs: Any, kept: Any, needs: Sequence[bool]) -> Gradients:
        gradient, (x, _, samples, _, _), (centre, inverse, scale) = of_results[0], inputs, kept
        of_scale, of_shift = channel_sums(gradient, x, centre)
        of_weight = self._fields.collect(of_scale) * inverse if needs[3] else None
        of_bias = self._invariants.collect(of_shift) if needs[4] else None
        if not needs[0]:
            return None, None, None, of_weight, of_bias
        # The gradient, less its parts along the invariant vectors and along each centred field.
        factor = -scale / samples
        slope = self._fields.expand(self.total(self._fields.reduce(of_scale)) * inverse.square()) * factor
        shift = self._invariants.expand(self.total(self._invariants.reduce(of_shift))) * factor - slope * centre
        of_x = _scaled_and_shifted(x, slope, shift).addcmul_(gradient, scale.unsqueeze(1))
        return of_x, None, None, of_weight, of_bias

    def shapes(self, x: Tensor, *others: Any) -> tuple[list[Shape], list[Shape]]:
        size, fields = (x.shape[1],), (self._fields.dim,)
        return [x.shape, (self._invariants.dim,), fields], [size, fields, size]


def moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each feature's mean and variance. They are zero for an empty batch."""
    if isinstance(x, Tensor) and not x.numel():
        return x.sum(_BATCH), x.sum(_BATCH)
    if is_unobserved(x):
        return channel_moments(x)
    means = x.mean(_BATCH)
    return means, (x - means.unsqueeze(1)).square().mean(_BATCH)


def _scaled_and_shifted(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    if is_unobserved(x) and x.is_cpu and x.dtype == scale.dtype == shift.dtype and x.shape[2] > 1:
        return torch.mul(x, scale.unsqueeze(1)).add_(shift.unsqueeze(1))  # torch vectorizes one broadcast, not two.
    return torch.addcmul(shift.unsqueeze(1), x, scale.unsqueeze(1))


def sum_over_ranks(group: Any, value: Tensor) -> Tensor:
    return _SumOverRanks.apply(value, group)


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
