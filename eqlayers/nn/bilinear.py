"""Learned equivariant products of two inputs."""

from typing import Any

import torch
from torch import Tensor

from ..functional.constants import Device
from ..functional.packing import by_samples, transposed
from ..functional.products import Products, side_by_side
from ..plans.hidden_choice import SMALL_GROUP
from ..plans.products import Slots, fingerprint, plan_products
from ..symmetry import Representation, RepresentationLike, as_representation
from ..symmetry.matrices import read_count
from ..symmetry.products import SMALL_IRREP, Factor, Product, irrep_factors, irrep_ids, products_between
from ..symmetry.representation import check_same_group
from .dead import warn_of_missing_irreps
from .linear import EquivLinear
from .module import EquivModule

_MIN_CHANNELS = 8

_GAIN = 0.5
"""Two Kaiming factors have variance 4, and the last layer doubles it again."""


class EquivBilinear(EquivModule):
    """`out(left(a) * right(b))`: three equivariant linear maps around channel-wise products of fields.

    For a small finite group the products are pointwise on regular fields. Otherwise they are Clebsch-Gordan
    products of irreps and, for large fields, products site by site. This is a low-rank form of the full
    bilinear map, whose cost would be cubic in the width. Leading axes of `a` and `b` broadcast.

    Args:
        a_rep: How the first input transforms. It is `in_rep` too.
        b_rep: How the second input transforms.
        out_rep: How the output transforms.
        bias: Whether to add an invariant bias to the output.
        channels: The copies of each product. By default, at least 8, and about as wide as the widest side.

    Examples:
        >>> import eqlayers as eq
        >>> G = eq.groups.orthogonal(3)
        >>> V = G.standard_representation
        >>> eq.assert_equivariant(eq.EquivBilinear(V, V, G.pseudovector_representation))
    """

    def __init__(
        self,
        a_rep: RepresentationLike,
        b_rep: RepresentationLike,
        out_rep: RepresentationLike,
        bias: bool = True,
        *,
        channels: int | None = None,
        storage: str = "coefficients",
        init: str = "kaiming_uniform",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(a_rep, out_rep, device, dtype)
        self.a_rep, self.b_rep = self.in_rep, as_representation(b_rep)
        check_same_group(self.a_rep, self.b_rep)
        symmetry = self.a_rep.symmetry
        if symmetry.has_order_at_most(SMALL_GROUP):
            regular = symmetry.regular_representation.fields[0]
            products = [Product(regular, regular, (regular,))]
        else:
            products = products_between(_factors(self.a_rep), _factors(self.b_rep), irrep_ids(self.out_rep.fields))
        if not products:
            raise ValueError(f"No product of {self.a_rep} and {self.b_rep} that this layer has reaches {self.out_rep}.")
        if channels is None:
            width = max(rep.size for rep in (self.a_rep, self.b_rep, self.out_rep))
            channels = max(_MIN_CHANNELS, width // sum(max(p.left.size, p.right.size) for p in products))
        channels = read_count(channels, "channels")
        left = Slots(symmetry, [(product.left, channels) for product in products])
        right = Slots(symmetry, [(product.right, channels) for product in products])
        operands = [(left_rows, left.rep.size + right_rows) for left_rows, right_rows in zip(left.rows, right.rows)]
        results, plan = plan_products(symmetry, products, operands, left.rep.size + right.rep.size, _GAIN)
        self._products, self._sizes = Products(plan, self.constant), (plan.in_rows, results.size)
        self._fingerprint = fingerprint(product.table for product in products)
        options: dict[str, Any] = {"storage": storage, "init": init, "device": device, "dtype": dtype}
        self.left = EquivLinear(self.a_rep, left.rep, bias=False, **options)
        self.right = EquivLinear(self.b_rep, right.rep, bias=False, **options)
        self.out = EquivLinear(results, self.out_rep, bias, allow_dead_outputs=True, **options)
        warn_of_missing_irreps(self.out)

    @property
    def input_reps(self) -> tuple[Representation, ...]:
        return self.a_rep, self.b_rep

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        self.check_input(a, self.a_rep, "a first input")
        self.check_input(b, self.b_rep, "a second input")
        operands = side_by_side(self.left(a), self.right(b))
        return self.out(by_samples(self._multiply, operands, self._sizes, self._sizes[0]))

    def _multiply(self, operands: Tensor) -> Tensor:
        return transposed(self._products(transposed(operands))[0])


def _factors(rep: Representation) -> list[Factor]:
    """The irreps, and the fields with sites whose irreps are too large for tables."""
    factors = list(irrep_factors(rep.fields).values())
    for field in rep.fields:
        if len(field.sites) > 1 and any(part.irrep.size > SMALL_IRREP for part in field.parts):
            large = irrep_factors([field]).values()
            factors = [f for f in factors if f not in large or f.field.size <= SMALL_IRREP] + [Factor.of_field(field)]
    return factors
