"""Going on with a smaller group."""

from typing import Any

import torch
from torch import Tensor

from ..functional.constants import Device
from ..symmetry import RepresentationLike
from .along_axis import AlongAxis


class EquivRestriction(AlongAxis):
    """Leaves the numbers as they are, and gives them as `out_rep`, a representation of a subgroup.

    The layers before it keep the whole symmetry, and the model that of the subgroup, under which the checker tests it.

    Args:
        rep: How the input transforms.
        subgroup: A group from `eqlayers.groups`. For an escnn group, the id that its `subgroup` takes.
        dim: The axis of the features.

    Examples:
        >>> import eqlayers as eq
        >>> eq.EquivRestriction(eq.groups.dihedral(4).regular_representation, eq.groups.cyclic(4)).out_rep
        C4[2 x permutation(4)]
    """

    def __init__(
        self,
        rep: RepresentationLike,
        subgroup: Any,
        *,
        dim: int = -1,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(rep, rep, dim, device, dtype)
        self.subgroup = subgroup
        self.out_rep = self.in_rep.restrict(subgroup)

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input)
        return input.view_as(input)  # A tensor of its own, by which the report tells the two groups apart.
