"""A nonlinearity whose scalars steer its other fields."""

import numpy as np
import torch
from torch import Tensor

from ..functional.constants import Device
from ..functional.grouping import Grouping, cut
from ..functional.pointwise import Activation, pointwise
from ..symmetry import RepresentationLike, as_representation
from .along_axis import AlongAxis


class EquivGate(AlongAxis):
    """`activation(x)` on scalars and other permutation fields, and `2 * sigmoid(gate) * x` on each other field.

    The input is `rep` and then one scalar gate for each of those other fields, in their order. So let the layer
    before it give `gate.in_rep`. It has no parameters, and its output grows no faster than its input.

    Args:
        rep: How the output transforms.
        activation: As for `EquivActivation`.
        dim: The axis of the features.

    Examples:
        >>> import eqlayers as eq
        >>> gate = eq.EquivGate("16x0e + 8x1o + 4x2e")
        >>> gate.in_rep
        O(3)[28 x 0e + 8 x 1o + 4 x 2e]
        >>> eq.assert_equivariant(gate)
    """

    def __init__(
        self,
        rep: RepresentationLike,
        activation: Activation = "silu",
        *,
        dim: int = -1,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        rep = as_representation(rep)
        numbers = rep.slots([int(not field.is_permutation) for field in rep.fields])  # Each is (copies, 0 or 1).
        gate_of = np.full(rep.size, -1)
        for run, own in zip(rep.runs, numbers):
            if own.size:
                gate_of[run.index] = own
        self._gates = int(gate_of.max(initial=-1)) + 1
        super().__init__(rep + self._gates * rep.symmetry.trivial_representation, rep, dim, device, dtype)
        self.activation = pointwise(activation, device, dtype)
        plain, gated = np.flatnonzero(gate_of < 0), np.flatnonzero(gate_of >= 0)
        self._grouping = Grouping([own for own in (plain, gated) if own.size], self.constant)
        self._gate_of = self.constant(gate_of[gated])

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input)
        return self._on_last_axis(self._gated, input) if self._gates else self.activation(input)

    def _gated(self, x: Tensor) -> Tensor:
        features, gates = cut(x, [self.out_rep.size, self._gates], -1)
        *plain, fields = self._grouping.split(features)
        factors = (2 * gates.sigmoid()).gather(-1, self._gate_of.like(x).expand_as(fields))
        return self._grouping.merge([*map(self.activation, plain), fields * factors])
