"""The Gaussian head of a policy."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..functional.constants import Device
from ..functional.normal import normal
from ..functional.scales import Scales
from ..functional.sparse import SparseBasis
from ..plans.rows import per_field
from ..symmetry import Representation, RepresentationLike
from ..symmetry.matrices import read_positive
from .module import EquivModule


class EquivNormal(EquivModule):
    """`head(mean)` is a normal distribution that moves with its mean. `log_prob` gives one number per sample.

    It learns one standard deviation for each field, such as a pair of joints. For one that depends on the state, call
    `head(mean, log_scale)`, which multiplies that by `exp(log_scale)`.

    Attributes:
        scale_rep: How `log_scale` must transform. It has one number for each coordinate of a field that the group
            permutes and flips, and one for each other field.
        log_std: `(fields,)`.

    Examples:
        >>> import torch, eqlayers as eq
        >>> G = eq.groups.orthogonal(3)
        >>> head = eq.EquivNormal(2 * G.standard_representation, init_std=0.5)
        >>> policy = head(torch.zeros(7, 6))
        >>> policy.log_prob(policy.sample()).shape, head.scale_rep
        (torch.Size([7]), O(3)[2 x 0e])
    """

    carried = staticmethod(normal)

    def __init__(
        self, rep: RepresentationLike, init_std: float = 1.0, *, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__(rep, rep, device, dtype)
        read_positive(init_std, "init_std")
        self._fields = SparseBasis.of(per_field(self.in_rep), self.constant)
        scales = Scales(self.in_rep, self.constant)
        self._sources = self.constant(scales.sources)
        self.init_std, self.scale_rep = init_std, scales.rep
        self.log_std = self.new_parameter(self._fields.dim)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.constant_(self.log_std, math.log(self.init_std))

    @property
    def std(self) -> Tensor:
        """`(size,)`: the part that does not depend on the state."""
        return self._fields.expand(self.log_std.exp())

    @property
    def optional_reps(self) -> tuple[Representation, ...]:
        return (self.scale_rep,)

    def forward(self, mean: Tensor, log_scale: Tensor | None = None) -> Any:
        self.check_input(mean, name="a mean")
        if log_scale is not None:
            self.check_input(log_scale, self.scale_rep, "log_scale")
        return self.carried(mean, self.std, log_scale, self._sources.like(mean))
