"""Dropout of whole fields."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..basis.constants import Device
from ..symmetry import RepresentationLike
from .fieldwise import Runs
from .module import EquivModule, check_input


class EquivDropout(EquivModule):
    """In training, zeroes each field with probability `p` and scales the others by `1 / (1 - p)`.

    For a given random state this is exactly equivariant, which dropping single coordinates is not.
    `inplace` is accepted as by torch, but the input is never written to.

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
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(rep, rep, device, dtype)
        self.p = check_probability(p)
        self._runs = Runs(self.in_rep, self.constant)

    def forward(self, input: Tensor) -> Tensor:
        check_input(self, input, self.in_rep)
        if not self.training or self.p == 0:
            return input
        runs = self._runs.split(input)
        return self._runs.merge([run * F.dropout(run.new_ones((*run.shape[:-1], 1)), self.p) for run in runs])

    def extra_repr(self) -> str:
        return f"{self.in_rep}, p={self.p}"


def check_probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"A dropout probability must be between 0 and 1, got {p}.")
    return p
