"""The equivariant linear layer."""

from functools import partial

import torch
from torch import Tensor

from ..functional.constants import Device
from ..functional.packing import Step
from ..symmetry import RepresentationLike
from .dead import warn_of_unreached_outputs
from .stored_map import StoredMap


class EquivLinear(StoredMap):
    """`y = x @ weight.T + bias`, with an equivariant weight and an invariant bias.

    Input `(..., in_rep.size)`, output `(..., out_rep.size)`. Outputs that no equivariant linear map can
    reach are named in a `DeadOutputWarning`.

    Args:
        in_rep: How the input transforms.
        out_rep: How the output transforms.
        bias: Whether to add a bias, which starts at zero. It is None where `out_rep` has no invariant vector.
        storage: `"coefficients"` holds the parameters `coefficients` and `bias_coefficients`. `"dense"` holds
            `weight` and `bias` themselves, and computes with their projections.
        init: A scheme of `GroupHomomorphismBasis.initialize_params`.
        gain: A factor on the initial weight.
        allow_dead_outputs: Whether some outputs are meant to be a bias alone, so that no warning names them.

    Attributes:
        basis: The `GroupHomomorphismBasis` of the weight.
        coefficient_scale: The number in `weight == basis(coefficient_scale * coefficients)`. With it, a step of Adam
            moves the matrix as far as it moves a plain one.

    Examples:
        >>> import torch, eqlayers as eq
        >>> G = eq.groups.dihedral(4)
        >>> layer = eq.EquivLinear(3 * G.standard_representation, 2 * G.standard_representation)
        >>> layer(torch.randn(5, 6)).shape, layer.weight.shape, layer.coefficients.shape
        (torch.Size([5, 4]), torch.Size([4, 6]), torch.Size([6]))
    """

    def __init__(
        self,
        in_rep: RepresentationLike,
        out_rep: RepresentationLike,
        bias: bool = True,
        *,
        storage: str = "coefficients",
        init: str = "kaiming_uniform",
        gain: float = 1.0,
        allow_dead_outputs: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_rep, out_rep, bias, storage, init, gain, device, dtype)
        self.in_features, self.out_features = self.in_rep.size, self.out_rep.size
        if not allow_dead_outputs:
            warn_of_unreached_outputs(self, self._symmetry_name())

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input)
        return self.apply_map(input)

    def packed_step(self, chain_input: Tensor, packs: bool = False, unpacks: bool = False) -> Step:
        """At the ends of a chain, it `packs` the input or `unpacks` the output itself."""
        coefficients, bias, scale = self._unscaled_operands()
        return partial(self.basis.paths[scale].block_product.get(), coefficients, bias, packs=packs, unpacks=unpacks)

    def packed_saving(self, batch: int, hardware: str) -> float:
        return self.basis.block_saving(batch, hardware, is_packed=True)

    def extra_repr(self) -> str:
        return f"{self._symmetry_name()}, bias={self.stored()[1] is not None}, storage={self.storage!r}"
