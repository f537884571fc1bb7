"""Dropout of whole fields."""

import math

import torch
from torch import Tensor

from ..functional.constants import Device
from ..functional.packing import Step, transposed
from ..functional.sparse import SparseBasis
from ..plans.rows import per_field
from ..symmetry import RepresentationLike
from .along_axis import AlongAxis


class EquivDropout(AlongAxis):
    """In training, zeroes each field with probability `p` and scales the others by `1 / (1 - p)`.

    For a given random state this is exactly equivariant, which dropping single coordinates is not.
    `inplace` is accepted as by torch, but the input is never written to.

    `dim` is the axis of the features. Axes after it are a grid, all of whose points lose the same fields, as with
    `nn.Dropout2d`. A mask for each point would not move with the grid.

    Examples:
        >>> import eqlayers as eq
        >>> eq.assert_equivariant(eq.EquivDropout(8 * eq.groups.cyclic(5).standard_representation, 0.5))
    """

    def __init__(
        self,
        rep: RepresentationLike,
        p: float = 0.5,
        inplace: bool = False,
        *,
        dim: int = -1,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(rep, rep, dim, device, dtype)
        self.p = check_probability(p)
        self._fields = SparseBasis.of(per_field(self.in_rep), self.constant)

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input)
        if not self.training or self.p == 0:
            return input
        shape = input.shape[: self._axis % input.dim() + 1]
        factors = transposed(self._fields.matrix(self._draw(input, math.prod(shape[:-1]))))
        return input * factors.view(*shape, *[1] * (input.dim() - len(shape)))

    def packed_step(self, chain_input: Tensor) -> Step:
        if not self.training or self.p == 0:
            return lambda packed: packed
        # The whole batch is drawn now, so that a random state gives the same result however it is sliced.
        remaining = self._draw(chain_input, math.prod(chain_input.shape[:-1]))

        def step(packed: Tensor) -> Tensor:
            nonlocal remaining
            factors, remaining = remaining[:, : packed.shape[1]], remaining[:, packed.shape[1] :]
            return packed * self._fields.matrix(factors.type_as(packed))

        return step

    def _draw(self, x: Tensor, batch: int) -> Tensor:
        """The factor of each field, `(fields, batch)`, on the device of `x` and in its dtype."""
        # Several times as fast on the CPU as `bernoulli_`.
        uniform = torch.rand(self._fields.dim, batch, device=x.device, dtype=torch.float32)
        return (uniform >= self.p).to(x.dtype) * (1 / (1 - self.p) if self.p < 1 else 0.0)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, p={self.p}"


def check_probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"A dropout probability must be between 0 and 1, got {p}.")
    return p
