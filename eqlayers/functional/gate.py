"""The hidden nonlinearity for fields that are not permutations: gates, dot products and tensor products.

A permutation field passes through the activation. Any other field `v` comes with a partner `w` and a scalar `s`
for each site. Further operands `a` and `b` come in pairs. All are first multiplied by `input`. With the
names of `Gains`, the results are

    z = s + dots * d * v·w
    activation(z),   fields * v * sigmoid(slope * d * z),   products * d * a ⊗ b

The damping `d` is one invariant number for each sample. While the root mean square `r` of the input is below the
bound, it is near one, so that polynomials are easy to fit. Then it turns smoothly into `tail * bound / r`.
So the results of a large input are those of a standard one, scaled up, where undamped products would square it at each
layer.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch import sigmoid_backward
from ..plans.gains import Gains
from ..plans.gate import GatePlan
from ..plans.hidden import HiddenLayer
from ..plans.products import Slots
from .by_hand import ByHand, Gradients, Shape
from .constants import MakeConstant
from .grouping import cut
from .packing import Step
from .products import Products
from .row_map import RowMap


class Gate(ByHand):
    """`apply` is the whole layer. `formula` is all of it but the activation, which may be any function."""

    def __init__(self, layer: HiddenLayer, gains: Gains, inputs: Slots, outputs: Slots, constant: MakeConstant) -> None:
        super().__init__()
        plan = GatePlan(layer, gains, inputs, outputs)
        self._value_rows, self._field_rows, self._result_rows = plan.sizes
        self._slope, self._tail, self._in_size = gains.slope, gains.tail, inputs.rep.size
        self._input_gain, self._over_bound = gains.input, gains.input / gains.bound
        self._select = RowMap(plan.select, constant)
        self._selected = constant(plan.select.pieces[0].inputs.ravel())
        self._products = Products(plan.products, constant)
        self._spread = RowMap(plan.spread, constant)
        self._place = _Place(RowMap(plan.place, constant), plan.sizes)

    def apply(self, activation: Step, x: Tensor, like: Tensor) -> Tensor:
        """From packed features, in a dtype in which their squares do not overflow, to ones in the dtype of `like`."""
        z, gated, results = self(x)
        return self._place(activation(z.type_as(like)).type_as(z), gated, results)[0].type_as(like)

    def formula(self, *inputs: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        (x,) = inputs
        excess = (x * x).mean(0, keepdim=True) * self._over_bound**2  # (r / bound) ** 2, (1, batch)
        fading = (1 + excess).reciprocal()
        knee = (excess + fading).rsqrt()  # From 1 to bound / r, with a flat start.
        cube = knee**3
        damping = cube.lerp(knee, self._tail)

        values, fields = cut(self._select(x), [self._value_rows, self._field_rows], 0)
        (products,) = self._products(x)
        dots, results = cut(products, [self._value_rows, self._result_rows], 0)
        z = torch.addcmul(values, dots, damping)
        gates = (z * (self._slope * damping)).sigmoid()  # For the plain values too, which `spread` leaves out.
        spread = self._spread(gates)
        kept = fading, knee, cube, damping, fields, products, z, gates, spread
        return (z, spread * fields, results * damping), kept

    def gradients(self, of_results: Sequence[Tensor], inputs: Any, kept: Any, needs: Sequence[bool]) -> Gradients:
        (x,), (of_z, of_gated, of_products) = inputs, of_results
        fading, knee, cube, damping, fields, products, z, gates, spread = kept
        of_gates = self._spread.transposed.get().kernel(of_gated * fields)
        of_logits = sigmoid_backward(of_gates, gates)
        of_z = torch.addcmul(of_z, of_logits, damping, value=self._slope)
        of_damped = torch.cat([of_z, of_products])
        of_damping = (of_damped * products).sum(0).add_(of_logits.mul_(z).sum(0), alpha=self._slope)

        of_x: Any
        (of_x,) = self._products.gradients([of_damped.mul_(damping)], inputs, (), needs)
        of_x.index_add_(0, self._selected.like(x), torch.cat([of_z, of_gated * spread]), alpha=self._input_gain)

        # The damping is tail * knee + (1 - tail) * knee ** 3, and the knee depends on x through the excess.
        by_knee = (knee * knee).mul_(3 * (1 - self._tail)).add_(self._tail)
        by_excess = torch.addcmul(cube, cube * fading, fading, value=-1)  # The knee's derivative, times -2.
        factor = by_knee.mul_(by_excess).mul_(of_damping)
        return (of_x.addcmul_(x, factor, value=-(self._over_bound**2) / self._in_size),)

    def shapes(self, x: Tensor, *others: Any) -> tuple[list[Shape], list[Shape]]:
        values, fields, results = self._value_rows, self._field_rows, self._result_rows
        kept = [1, 1, 1, 1, fields, values + results, values, values, fields]
        return [(rows, x.shape[1]) for rows in (values, fields, results)], [(rows, x.shape[1]) for rows in kept]


class _Place(ByHand):
    """Puts the three sections in the order of the output."""

    def __init__(self, order: RowMap, sizes: list[int]) -> None:
        super().__init__()
        self._order, self._sizes = order, sizes

    def formula(self, *inputs: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        return (self._order(torch.cat(inputs)),), ()

    def gradients(self, of_results: Sequence[Tensor], inputs: Any, kept: Any, needs: Sequence[bool]) -> Gradients:
        return cut(self._order.transposed.get().kernel(of_results[0]), self._sizes, 0)

    def unread(self, needs: Sequence[bool]) -> Sequence[int]:
        return range(3)

    def shapes(self, x: Tensor, *others: Any) -> tuple[list[Shape], list[Shape]]:
        return [(sum(self._sizes), x.shape[1])], []
