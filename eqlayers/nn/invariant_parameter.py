"""A learned vector that the group leaves alone."""

import torch
from torch import Tensor, nn

from ..functional.constants import Device
from ..functional.sparse import SparseBasis
from ..plans.rows import invariant_vectors
from ..symmetry import Representation, RepresentationLike
from .module import EquivModule


class InvariantParameter(EquivModule):
    """A learned invariant vector, such as a class token or an initial state. Call it for the vector, `(rep.size,)`.

    A plain `nn.Parameter` in its place would break the symmetry.

    Args:
        init_std: The spread of the initial values.

    Examples:
        >>> import eqlayers as eq
        >>> G = eq.groups.dihedral(4)
        >>> state = eq.InvariantParameter(3 * G.regular_representation)
        >>> state().expand(5, -1).shape, state.coefficients.shape
        (torch.Size([5, 24]), torch.Size([3]))
    """

    def __init__(
        self, rep: RepresentationLike, init_std: float = 0.0, *, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__(rep, rep, device, dtype)
        self._invariants = SparseBasis.of(invariant_vectors(self.out_rep), self.constant)
        if not self._invariants.dim:
            raise ValueError(f"{self.out_rep} has no invariant vector but zero. Add scalars or permutation fields.")
        self.init_std, self.coefficients = init_std, self.new_parameter(self._invariants.dim)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.coefficients, std=self.init_std)

    @property
    def input_reps(self) -> tuple[Representation, ...]:
        return ()

    def forward(self) -> Tensor:
        return self._invariants.expand(self.coefficients)
