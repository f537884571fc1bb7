"""Positions of tokens that keep equivariance."""

import warnings

import numpy as np
import torch
from torch import Tensor, nn

from ..functional.constants import Device
from ..functional.sparse import SparseBasis
from ..plans.rows import invariant_vectors
from ..symmetry import RepresentationLike
from ..symmetry.matrices import read_count
from .module import EquivModule

INITIAL_SIZE = 0.02
"""The standard deviation of a new position or token, as is usual in transformers."""


class EquivPositionalEmbedding(EquivModule):
    """Adds a learned invariant vector for each position to tokens `(..., tokens, rep.size)`.

    With `batch_first=False`, the tokens are on the first axis, as for attention. The group must leave them in their
    order: for the patches of an image, use `EquivGridPositions`.

    Examples:
        >>> import eqlayers as eq
        >>> rep = 4 * eq.groups.dihedral(4).regular_representation
        >>> eq.assert_equivariant(eq.EquivPositionalEmbedding(rep, max_len=32))
    """

    def __init__(
        self,
        rep: RepresentationLike,
        max_len: int,
        *,
        batch_first: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(rep, rep, device, dtype)
        _warn_of_base_space(self)
        self.max_len, self.batch_first = read_count(max_len, "max_len"), batch_first
        self._invariants = SparseBasis.of(invariant_vectors(self.in_rep), self.constant)
        if not self._invariants.dim:
            raise ValueError(f"{self.in_rep} has no invariant vector to add. Add scalars, or use rotary positions.")
        self.weight = self.new_parameter(self.max_len, self._invariants.dim)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=INITIAL_SIZE)

    def forward(self, input: Tensor) -> Tensor:
        x = _tokens_before_features(self, input, self.max_len)
        table = self._invariants.expand(self.weight)
        if isinstance(x, torch.fx.Proxy):  # In torch 2.7, only a traced tensor takes a traced size.
            table = table.type_as(x)
        x = x + table.narrow(0, 0, x.shape[-2])
        return x if self.batch_first else x.movedim(-2, 0)


class EquivRotaryEmbedding(EquivModule):
    """Rotates pairs of copies of each field into each other, by angles that grow with the position.

    Dot products of rotated tokens `(..., tokens, rep.size)` depend on relative position alone. The k-th of a
    field's n pairs turns by `base ** (-k / n)` per token, and a copy without a partner stays as it is. With
    `batch_first=False`, the tokens are on the first axis, as for attention. The group must leave them in their order.

    Examples:
        >>> import eqlayers as eq
        >>> eq.assert_equivariant(eq.EquivRotaryEmbedding(4 * eq.groups.orthogonal(3).standard_representation))
    """

    def __init__(
        self,
        rep: RepresentationLike,
        base: float = 10000.0,
        *,
        batch_first: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(rep, rep, device, dtype)
        _warn_of_base_space(self)
        self.batch_first = batch_first
        partner, speed = np.arange(self.in_rep.size), np.zeros(self.in_rep.size)
        for _, index in self.in_rep.runs:
            pairs = len(index) // 2
            first, second = index[0 : 2 * pairs : 2], index[1::2]
            partner[first], partner[second] = second, first
            speed[second] = base ** (-np.arange(pairs)[:, None] / max(pairs, 1))
            speed[first] = -speed[second]
        if not speed.any():
            raise ValueError(f"Rotary positions need two copies of some field, and {self.in_rep} has none.")
        self._partner, self._speed = self.constant(partner), self.constant(speed)

    def forward(self, input: Tensor) -> Tensor:
        x = _tokens_before_features(self, input)
        # Half precision cannot count tokens, so the angles are at least float32.
        like = self._template if isinstance(x, torch.fx.Proxy) else x
        speed = self._speed.like(like.new_empty(0, dtype=torch.promote_types(like.dtype, torch.float32)))
        positions = x.new_ones(x.shape[-2:-1], dtype=torch.long).cumsum(0) - 1  # torch 2.7 cannot trace `arange`.
        angles = positions.unsqueeze(1) * speed
        partners = x.gather(-1, self._partner.like(x).expand_as(x))
        x = torch.addcmul(x * angles.cos().type_as(x), partners, angles.sin().type_as(x))
        return x if self.batch_first else x.movedim(-2, 0)


def _warn_of_base_space(module: EquivModule) -> None:
    space = module.in_rep.symmetry.base_space
    if space is not None and space != space.size * space.symmetry.trivial_representation:
        warnings.warn(
            f"{type(module).__name__} numbers the tokens of a sequence, but this FieldType's group moves a base space. "
            "If the tokens are points of that space, this breaks the symmetry: use EquivGridPositions. If they are "
            "not, build the FieldType on `no_base_space`.",
            stacklevel=3,
        )


def _tokens_before_features(module: EquivModule, x: Tensor, max_len: int | None = None) -> Tensor:
    """The input as `(..., tokens, width)`, checked."""
    module.check_input(x)
    axis = -2 if module.batch_first else 0
    if not isinstance(x, torch.fx.Proxy) and (x.dim() < 2 or (max_len is not None and x.shape[axis] > max_len)):
        shape = "(..., tokens, width)" if module.batch_first else "(tokens, ..., width)"
        most = "" if max_len is None else f" with at most {max_len} tokens"
        raise ValueError(f"{type(module).__name__} expects {shape}{most}, got {tuple(x.shape)}.")
    return x if module.batch_first else x.movedim(0, -2)
