"""The products of every copy of an irrep in one input with every copy in another."""

from itertools import product as every_pair

import numpy as np

from ..symmetry import Representation
from ..symmetry.field import Field
from ..symmetry.matrices import Array
from ..symmetry.products import Product, couplings, irrep_factors, irrep_ids
from .coefficients import Side
from .irrep_rows import to_irreps
from .products import consecutive_rows, plan_products
from .rows import RowPlan

MAX_PAIRS = 2**22
"""Products of two coordinates, per sample. Each takes a few hundred bytes of indices."""


class TensorProductPlan:
    """Keeps the parts of `a ⊗ b` that are irreps of the output.

    Attributes:
        to_irreps: For each input, the map to its irreps. The products read both results, one after the other.
        rep: How the products transform.
    """

    def __init__(self, a_rep: Representation, b_rep: Representation, out_rep: Representation) -> None:
        if a_rep.size * b_rep.size > MAX_PAIRS:
            raise ValueError(
                f"The product of {a_rep} and {b_rep} has {a_rep.size * b_rep.size} coordinates, and the limit is "
                f"{MAX_PAIRS}. EquivBilinear is the low-rank form for such widths."
            )
        (lefts, from_a), (rights, from_b) = _irreps_of(a_rep), _irreps_of(b_rep)
        self.to_irreps = from_a, from_b
        wanted, operands = irrep_ids(out_rep.fields), []
        self.products: list[Product] = []
        for (left, left_rows), (right, right_rows) in every_pair(lefts, rights):
            if pieces := couplings(left, right, wanted):
                table = np.concatenate([piece.rows for piece in pieces], axis=1)
                self.products.append(Product(left, right, tuple(piece.factor.field for piece in pieces), table))
                left_copy, right_copy = np.indices((left_rows.shape[1], right_rows.shape[1])).reshape(2, -1)
                operands.append((left_rows[:, left_copy], a_rep.size + right_rows[:, right_copy]))
        if not self.products:
            raise ValueError(f"The product of {a_rep} and {b_rep} shares no irrep with {out_rep}, so it would be zero.")
        self.rep, self.plan = plan_products(a_rep.symmetry, self.products, operands, a_rep.size + b_rep.size)


def _irreps_of(rep: Representation) -> tuple[list[tuple[Field, Array]], RowPlan]:
    """Each irrep with its rows `(irrep size, multiplicity)`, and the map to those rows."""
    side, factors = Side.of(rep), irrep_factors(rep.fields)
    fields = [factor.field for factor in factors.values()]
    rows = consecutive_rows([(field, side.multiplicity(irrep_id)) for irrep_id, field in zip(factors, fields)])
    return list(zip(fields, rows)), to_irreps(rep, dict(zip(factors, rows)), rep.size)
