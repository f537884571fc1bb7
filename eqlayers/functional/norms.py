"""The arithmetic of layer norm and RMS norm, on a matrix of features in either layout."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._torch import is_eager, is_unobserved
from ..symmetry.matrices import Array
from .by_hand import ByHand, Gradients, Shape
from .packing import USER, along, batch_axis
from .precision import matmul_is_reduced


class Centring(NamedTuple):
    """The features whose mean is subtracted: so many, all among the `length` from `start` on."""

    features: int
    start: int
    length: int

    @classmethod
    def of(cls, mask: Array) -> "Centring | None":
        (where,) = np.nonzero(mask)
        return cls(len(where), int(where[0]), int(where[-1] - where[0]) + 1) if len(where) else None


class SampleNorm(ByHand):
    """`weight * c / sqrt(mean(c ** 2) + eps) + bias`, where `c` is a sample less the mean of some of its features.

    The inputs are `x`, `eps`, `mask`, `weight` and `bias`. The last three are `(size,)` or None, and the mask is one
    on the features that are centred.
    """

    def __init__(self, dim: int, size: int, centring: Centring | None) -> None:
        super().__init__()
        self.dim, self.size, self.centring = dim, size, centring

    def formula(self, *inputs: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        x, eps, mask, weight, bias = inputs
        if self.centring is not None:
            sums = self._dots(*self._centred_part(x, mask))
            x = torch.addcmul(x, sums, along(mask, self.dim), value=-1 / self.centring.features)
        scale = self._mean_squares_plus(x, eps).rsqrt()
        normalized = x.mul_(scale) if self.centring is not None and is_unobserved(x) else x * scale
        if weight is None:
            y = normalized.clone()  # The caller may write to it.
        elif bias is None:
            y = normalized * along(weight, self.dim)
        else:
            y = torch.addcmul(along(bias, self.dim), normalized, along(weight, self.dim))
        return (y,), (normalized, scale)

    def gradients(self, of_results: Sequence[Tensor], inputs: Any, kept: Any, needs: Sequence[bool]) -> Gradients:
        (gradient,), (_, _, mask, weight, bias), (normalized, scale) = of_results, inputs, kept
        work = gradient * normalized
        of_weight = None if weight is None else work.sum(batch_axis(self.dim))
        of_bias = None if bias is None else gradient.sum(batch_axis(self.dim))
        # The gradient of `normalized`, less its parts along `normalized` and along the mask, which are orthogonal.
        radial = work.sum(self.dim, keepdim=True) if weight is None else self._dots(work, weight)
        work = work.copy_(gradient) if weight is None else torch.mul(gradient, along(weight, self.dim), out=work)
        if self.centring is not None:
            part, mask = self._centred_part(work, mask)
            part.addcmul_(self._dots(part, mask), along(mask, self.dim), value=-1 / self.centring.features)
        work.addcmul_(normalized, radial, value=-1 / self.size)
        return work.mul_(scale), None, None, of_weight, of_bias

    def shapes(self, x: Tensor, *others: Any) -> tuple[list[Shape], list[Shape]]:
        return [x.shape], [x.shape, (x.shape[0], 1) if self.dim == USER else (1, x.shape[1])]

    def _mean_squares_plus(self, x: Tensor, eps: Tensor) -> Tensor:
        # torch's norm needs no temporary. But it is slow along any other axis, and has no second derivative at zero.
        if self.dim == USER and is_unobserved(x):
            norms = torch.linalg.vector_norm(x, dim=USER, keepdim=True)
            return torch.addcmul(eps, norms, norms, value=1 / self.size)
        return (x * x).mean(self.dim, keepdim=True) + eps

    def _centred_part(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        assert self.centring is not None
        _, start, length = self.centring
        return x.narrow(self.dim, start, length), mask.narrow(0, start, length)

    def _dots(self, x: Tensor, vector: Tensor) -> Tensor:
        """Of each sample with a vector. It keeps the axis."""
        if is_eager(x) and x.dtype == vector.dtype and not matmul_is_reduced(x):
            return x.mv(vector).unsqueeze(1) if self.dim == USER else vector.unsqueeze(0).mm(x)
        return (x * along(vector, self.dim)).sum(self.dim, keepdim=True)
