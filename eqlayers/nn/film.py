"""Conditioning by a scale and a shift."""

from typing import Any

import torch
from torch import Tensor

from ..functional.constants import Device
from ..functional.grouping import cut
from ..functional.scales import Scales
from ..symmetry import Representation, RepresentationLike, as_representation
from .along_axis import AlongAxis
from .dead import warn_of_ignored_condition
from .linear import EquivLinear


class EquivFiLM(AlongAxis):
    """`x * (1 + scale) + shift`, where both are linear in a condition that transforms too.

    The shift transforms as `x` does. The scale has one number for each coordinate of a field that the group permutes
    and flips, and one for each other field. The condition's leading axes are the first axes of `x`, and it holds for
    all of the others: `(batch, size)` conditions `(batch, tokens, size)` or, with `dim=1`, `(batch, size, time)`.

    Args:
        rep: How `x` and the output transform.
        condition_rep: How the condition does.
        gain: As for `EquivLinear`. With zero, the layer starts as the identity.

    Examples:
        >>> import torch, eqlayers as eq
        >>> G = eq.groups.dihedral(4)
        >>> film = eq.EquivFiLM(4 * G.regular_representation, G.standard_representation, dim=1)
        >>> film(torch.randn(5, 32, 20), torch.randn(5, 2)).shape
        torch.Size([5, 32, 20])
    """

    def __init__(
        self,
        rep: RepresentationLike,
        condition_rep: RepresentationLike,
        *,
        dim: int = -1,
        storage: str = "coefficients",
        gain: float = 0.25,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(rep, rep, dim, device, dtype)
        self.condition_rep, self._scales = as_representation(condition_rep), Scales(self.in_rep, self.constant)
        options: dict[str, Any] = {"storage": storage, "gain": gain, "device": device, "dtype": dtype}
        self.proj = EquivLinear(self.condition_rep, self._scales.rep + self.in_rep, allow_dead_outputs=True, **options)
        warn_of_ignored_condition(self.proj)

    @property
    def input_reps(self) -> tuple[Representation, ...]:
        return self.in_rep, self.condition_rep

    def forward(self, input: Tensor, condition: Tensor) -> Tensor:
        self.check_input(input)
        scale, shift = cut(self.proj(condition), [self._scales.rep.size, self.in_rep.size], -1)
        scale = self._scales.expand(1 + scale)
        if isinstance(input, Tensor):
            self._check_axes(input, condition)
        if self._axis == -1:  # Both forms have one axis for all that the condition lacks.
            x, spare = input.unsqueeze(-2).flatten(condition.dim() - 1, -2), -2
        else:
            x, spare = input.unsqueeze(-1).flatten(self._axis + (self._axis >= 0)), -1
        return (x * scale.unsqueeze(spare) + shift.unsqueeze(spare)).reshape(input.shape)

    def _check_axes(self, x: Tensor, condition: Tensor) -> None:
        before, own = x.shape[: self._axis], condition.shape[:-1]
        has_rank = len(own) <= len(before) if self._axis == -1 else len(own) in (0, len(before))
        if not has_rank or any(size not in (1, other) for size, other in zip(own, before)):
            raise ValueError(
                f"EquivFiLM expects a condition whose leading axes are those of the input before its features; got the "
                f"shapes {tuple(x.shape)} and {tuple(condition.shape)}."
            )
