"""Products of fields on packed features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._torch import is_unobserved
from ..plans.products import ProductPlan
from ..plans.rows import Piece, RowPlan
from .by_hand import ByHand, Gradients, Shape
from .constants import MakeConstant
from .grouping import shape_with
from .row_map import RowMap


def side_by_side(*tensors: Tensor) -> Tensor:
    """The features of several tensors `(..., size)`, joined. Their leading axes broadcast."""
    like = torch.broadcast_tensors(*(x[..., :1] for x in tensors))[0]
    return torch.cat([x.expand(shape_with(like, -1)) for x in tensors], -1)


class Products(ByHand):
    """`sums @ (x[left] * x[right])`, from `(input rows, batch)` to `(output rows, batch)`."""

    def __init__(self, plan: ProductPlan, constant: MakeConstant) -> None:
        super().__init__()
        self._rows, self._pairs = plan.sums.shape
        self._operands = constant(np.concatenate([plan.left, plan.right]))
        self._sums = RowMap(plan.sums, constant)
        # The derivative with respect to one operand is the other one.
        partners = np.concatenate([plan.right, plan.left])
        to_partners = Piece.copying(partners, np.arange(len(partners)))
        self._to_partners = RowMap(RowPlan([to_partners], (plan.in_rows, len(partners))), constant)

    def formula(self, *inputs: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        operands = self._gather(inputs[0])
        left, right = operands[0], operands[1]
        pairs = left.mul_(right) if is_unobserved(left) else left * right
        return (self._sums(pairs),), ()

    def gradients(self, of_results: Sequence[Tensor], inputs: Any, kept: Any, needs: Sequence[bool]) -> Gradients:
        """It gathers the operands again, since they are several times as large as the input."""
        of_pairs = self._sums.transposed.get().kernel(of_results[0])  # (pairs, batch)
        terms = self._gather(inputs[0]).mul_(of_pairs)
        return (self._to_partners.kernel(terms.flatten(0, 1)),)

    def shapes(self, x: Tensor, *others: Any) -> tuple[list[Shape], list[Shape]]:
        return [(self._rows, x.shape[1])], []

    def _gather(self, x: Tensor) -> Tensor:
        """`(left or right, pairs, batch)`."""
        return x.index_select(0, self._operands.like(x)).unflatten(0, (2, self._pairs))
