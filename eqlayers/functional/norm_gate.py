"""The gate of `EquivActivation`, on one run in the user's layout."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._torch import is_unobserved, sigmoid_backward
from .by_hand import ByHand, Gradients, Shape
from .constants import MakeConstant
from .matmul import linear
from .precision import matmul_is_reduced

_MAX_GROUP = 48
"""The most coordinates that one row of the product covers. It multiplies mostly by zeros, so more would be slower."""


class NormGate(ByHand):
    """`x * sigmoid(weight * mean(x ** 2) + bias)` for each field of `(batch, copies * field size)`.

    On the CPU, torch sums and broadcasts slowly along an axis as short as a field. A product with a matrix of
    zeros and ones does the same for a group of fields at once, several times as fast.
    """

    def __init__(self, copies: int, field_size: int, constant: MakeConstant) -> None:
        super().__init__()
        self._copies, self._field_size = copies, field_size
        self._group = 2 ** max(_MAX_GROUP // field_size, 1).bit_length() // 2  # A power of two divides most batches.
        self._members = constant(np.eye(self._group).repeat(field_size, 1))  # (group, group * field size)

    def formula(self, *inputs: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        x, weight, bias = inputs
        squares = self._sums(x * x)  # (batch, copies)
        gates = torch.addcmul(bias, weight / self._field_size, squares).sigmoid()
        return (x * self._spread(gates),), (squares, gates)

    def gradients(self, of_results: Sequence[Tensor], inputs: Any, kept: Any, needs: Sequence[bool]) -> Gradients:
        (gradient,), (x, weight, _), (squares, gates) = of_results, inputs, kept
        of_logits = sigmoid_backward(self._sums(gradient * x), gates)
        of_weight = (of_logits * squares).sum(0) / self._field_size
        of_x = self._spread(of_logits * (weight * (2 / self._field_size))).mul_(x)
        return of_x.addcmul_(self._spread(gates), gradient), of_weight, of_logits.sum(0)

    def shapes(self, x: Tensor, *others: Any) -> tuple[list[Shape], list[Shape]]:
        per_field = (x.shape[0], self._copies)
        return [x.shape], [per_field, per_field]

    def _sums(self, x: Tensor) -> Tensor:
        """Over each field."""
        if not self._suits_product(x):
            return x.unflatten(1, (self._copies, self._field_size)).sum(2)
        groups = x.reshape(-1, self._group * self._field_size)
        return linear(groups, self._members.like(x), None).view(-1, self._copies)

    def _spread(self, values: Tensor) -> Tensor:
        """From `(batch, copies)` to each coordinate of each field, as a new tensor."""
        if not self._suits_product(values):
            return values.repeat_interleave(self._field_size, 1)
        spread = linear(values.reshape(-1, self._group), self._members.like(values).T, None)
        return spread.view(-1, self._copies * self._field_size)

    def _suits_product(self, x: Tensor) -> bool:
        if not (self._group > 1 and is_unobserved(x) and x.is_cpu):
            return False
        return len(x) * self._copies % self._group == 0 and not matmul_is_reduced(x)
