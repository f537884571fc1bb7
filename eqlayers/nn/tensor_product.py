"""The full bilinear map of two inputs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..basis import GroupHomomorphismBasis
from ..functional.constants import Device
from ..functional.grouping import cut
from ..functional.packing import THIN_SLICE, by_samples, transposed
from ..functional.products import Products, side_by_side
from ..functional.row_map import RowMap
from ..plans.coefficients import CoefficientLayout
from ..plans.products import fingerprint
from ..plans.tensor_product import TensorProductPlan
from ..symmetry import Representation, RepresentationLike, as_representation
from ..symmetry.matrices import Array
from ..symmetry.representation import check_same_group
from .chain import is_stock
from .dead import warn_of_unreached_by_products
from .linear import EquivLinear
from .module import EquivModule


class EquivTensorProduct(EquivModule):
    """Every equivariant bilinear map: `out(a ⊗ b)`, for a linear map `out`. It is e3nn's fully connected product.

    Each copy of an irrep in `a` meets each one in `b`, so the weights grow with the product of all three widths.
    `EquivBilinear` is the low-rank form. Leading axes of the arguments broadcast. On white input, the output starts
    with unit variance.

    `forward(a, b, weights)` takes `(..., weight_count)` invariant numbers in place of the layer's own weights. As in
    e3nn, weights of unit variance give an output of unit variance.

    Args:
        a_rep: How the first input transforms. It is `in_rep` too.
        b_rep: How the second input transforms.
        out_rep: How the output transforms.
        internal_weights: Whether the layer has weights of its own. Without, every call gives them.

    Attributes:
        weight_count: The number of independent maps.
        out: The `EquivLinear` from the products' irreps to the output, or None.

    Examples:
        >>> import torch, eqlayers as eq
        >>> product = eq.EquivTensorProduct("4x1o", "0e + 1o", "2x0e + 1e + 2e")
        >>> a, b = torch.randn(5, 12), torch.randn(5, 4)
        >>> product.weight_count, product(a, b).shape, product(a, b, torch.randn(5, 16)).shape
        (16, torch.Size([5, 10]), torch.Size([5, 10]))
    """

    out: EquivLinear | None

    def __init__(
        self,
        a_rep: RepresentationLike,
        b_rep: RepresentationLike,
        out_rep: RepresentationLike,
        *,
        internal_weights: bool = True,
        storage: str = "coefficients",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(a_rep, out_rep, device, dtype)
        self.a_rep, self.b_rep = self.in_rep, as_representation(b_rep)
        check_same_group(self.a_rep, self.b_rep)
        plan = TensorProductPlan(self.a_rep, self.b_rep, self.out_rep)
        self._to_irreps = [RowMap(own, self.constant) for own in plan.to_irreps]
        self._products, self._widest = Products(plan.plan, self.constant), len(plan.plan.left)
        self._fingerprint = fingerprint(product.table for product in plan.products)
        where: dict[str, Any] = {"device": device, "dtype": dtype}
        if internal_weights:
            options: dict[str, Any] = where | {"storage": storage, "gain": 0.5**0.5, "allow_dead_outputs": True}
            self.out = EquivLinear(plan.rep, self.out_rep, bias=False, **options)
        else:
            self.out, self.basis = None, GroupHomomorphismBasis(plan.rep, self.out_rep, **where)
        self.weight_count = self._basis.dim
        self.traced_arguments = 2 if internal_weights else 3
        self._shares = self.constant(_shares(self._basis.layout))
        warn_of_unreached_by_products(self._basis.layout, self.out_rep, f"{self.a_rep} ⊗ {self.b_rep}")

    @property
    def _basis(self) -> GroupHomomorphismBasis:
        return self.basis if self.out is None else self.out.basis

    @property
    def input_reps(self) -> tuple[Representation, ...]:
        return self.a_rep, self.b_rep

    def forward(self, a: Tensor, b: Tensor, weights: Tensor | None = None) -> Tensor:
        self.check_input(a, self.a_rep, "a first input")
        self.check_input(b, self.b_rep, "a second input")
        size = self.a_rep.size + self.b_rep.size
        if weights is not None:
            if isinstance(weights, Tensor) and weights.shape[-1:] != (self.weight_count,):
                raise ValueError(f"Expected weights of shape (..., {self.weight_count}), got {tuple(weights.shape)}.")
            sizes = size + self.weight_count, self.out_rep.size
            return by_samples(
                self._with_weights, side_by_side(a, b, weights), sizes, max(self._widest, *sizes), THIN_SLICE
            )
        if self.out is None:
            raise TypeError(f"With internal_weights=False, each call needs weights (..., {self.weight_count}).")
        operands = side_by_side(a, b)
        if isinstance(operands, Tensor) and is_stock(self.out):
            step = self.out.packed_step(operands, unpacks=True)
            sizes = size, self.out_rep.size
            return by_samples(lambda x: step(self._multiply(x)), operands, sizes, self._widest, THIN_SLICE)
        sizes = size, self.out.in_rep.size
        return self.out(by_samples(lambda x: transposed(self._multiply(x)), operands, sizes, self._widest, THIN_SLICE))

    def _multiply(self, operands: Tensor) -> Tensor:
        """From `(batch, both sizes)` to the packed products."""
        inputs = cut(transposed(operands), [self.a_rep.size, self.b_rep.size], 0)
        return self._products(torch.cat([to_irreps(x) for to_irreps, x in zip(self._to_irreps, inputs)]))[0]

    def _with_weights(self, samples: Tensor) -> Tensor:
        operands, weights = cut(samples, [self.a_rep.size + self.b_rep.size, self.weight_count], 1)
        products = self._multiply(operands)
        block_product = self._basis.paths[1.0].block_product.get()
        return transposed(block_product.per_sample(weights, products * self._shares.like(products)))

    def extra_repr(self) -> str:
        return f"{self.a_rep} ⊗ {self.b_rep} -> {self.out_rep}, weight_count={self.weight_count}"


def _shares(layout: CoefficientLayout) -> Array:
    """`(products, 1)`: one over the root of the number of terms that each product is summed with."""
    shares = np.zeros((layout.shape[1], 1))
    for irrep_id, block in layout.blocks.items():
        for holder in layout.in_side.holders[irrep_id]:
            shares[holder.coordinates] = (block.shape[1] * block.shape[2]) ** -0.5
    return shares
