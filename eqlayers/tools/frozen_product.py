"""The block product of a frozen layer, which must do with torch's plain operations at any batch size.

Without the sparse kernel, packing would cost more than it saves. But the coefficients are fixed now, so they can be
rearranged once to suit the features. The batch stays in front, and each change of basis is one small product.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from ..functional.constants import MakeConstant
from ..functional.grouping import Grouping, cut, join, shape_with
from ..plans.coefficients import Block, CoefficientLayout, Side
from ..symmetry.matrices import Array


class _Share(NamedTuple):
    """What one run holds of each irrep in a stack."""

    run: int
    per_field: int
    """Its multiplicity in a field; in the input, times its endomorphisms."""
    copies: int


class _Stack(NamedTuple):
    irreps: int
    components: int
    inputs: list[_Share]
    outputs: list[_Share]


class FrozenProduct:
    """`x @ W.T + bias` for `(..., in)`. A run's spectrum is `(irrep component per_field, batch copies)`."""

    def __init__(
        self, layout: CoefficientLayout, coefficients: Tensor, bias: Tensor | None, constant: MakeConstant
    ) -> None:
        self._layout, self._bias = layout, bias
        sides = layout.in_side, layout.out_side
        self._in_runs, self._out_runs = (Grouping([run.coordinates for run in side.runs], constant) for side in sides)
        self._stacks, self._weights = [], []
        for shape, equal in groupby(layout.blocks.values(), self._shape):
            weights = [self._rearranged(block, coefficients) for block in equal]
            self._stacks.append(_Stack(len(weights), *shape))
            self._weights.append(torch.stack(weights))
        self._to_spectra = [coefficients.new_tensor(rows) for rows in self._analyses(layout.in_side, is_input=True)]
        self._from_spectra = [coefficients.new_tensor(rows) for rows in self._analyses(layout.out_side, is_input=False)]

    def _shape(self, block: Block) -> tuple[int, list[_Share], list[_Share]]:
        def shares(side: Side, repeats: int) -> list[_Share]:
            holders = side.holders[block.irrep.id]
            return [_Share(holder.run, repeats * len(holder.numbers), len(holder.coordinates)) for holder in holders]

        return block.irrep.size, shares(self._layout.in_side, block.shape[2]), shares(self._layout.out_side, 1)

    def _rearranged(self, block: Block, coefficients: Tensor) -> Tensor:
        """A block as a matrix `(run in_field endomorphism copy, out copy)`."""
        theta = coefficients[block.span].view(block.shape)
        holders = self._layout.in_side.holders[block.irrep.id]
        by_run = [theta[:, torch.from_numpy(holder.numbers)] for holder in holders]
        return torch.cat([rearrange(own, "out in_field copy psi -> (in_field psi copy) out") for own in by_run])

    def _analyses(self, side: Side, is_input: bool) -> list[Array]:
        """For each run, the matrix from a field to its rows of the spectrum."""
        rows = [[np.zeros((0, run.field_size))] for run in side.runs]
        for irrep_id, block in self._layout.blocks.items():
            for holder in side.holders[irrep_id]:
                moved = np.einsum("sab,fmb->amsf", block.irrep.endomorphisms[: None if is_input else 1], holder.basis)
                rows[holder.run].append(moved.reshape(-1, len(holder.basis)))
        return [np.concatenate(own) for own in rows]

    def __call__(self, input: Tensor) -> Tensor:
        samples = input.reshape(-1, self._layout.in_side.size)
        waiting = [self._spectrum(number, run) for number, run in enumerate(self._in_runs.split(samples))]
        done: list[list[Tensor]] = [[] for _ in self._from_spectra]
        for stack, weight in zip(self._stacks, self._weights):
            rows = stack.irreps * stack.components
            operands = []
            for run, per_field, copies in stack.inputs:
                part = waiting[run].pop(0)
                if per_field > 1:
                    part = part.view(rows, per_field, -1, copies).transpose(1, 2)
                operands.append(part.reshape(stack.irreps, -1, per_field * copies))
            products = join(operands, 2).bmm(weight)  # (irreps, component batch, out copy)
            widths = [share.per_field * share.copies for share in stack.outputs]
            for (run, per_field, copies), part in zip(stack.outputs, cut(products, widths, 2)):
                if per_field > 1:
                    part = part.reshape(rows, -1, per_field, copies).transpose(1, 2)
                done[run].append(part.reshape(rows * per_field, -1))
        y = self._out_runs.merge([self._fields(number, parts, samples) for number, parts in enumerate(done)])
        y = y if self._bias is None else y.add_(self._bias)
        return y.view(shape_with(input, self._layout.out_side.size))

    def _spectrum(self, run: int, x: Tensor) -> list[Tensor]:
        """Cut into the rows of each stack."""
        matrix = self._to_spectra[run]
        sizes = [
            stack.irreps * stack.components * share.per_field
            for stack in self._stacks
            for share in stack.inputs
            if share.run == run
        ]
        return cut(matrix @ x.reshape(-1, matrix.shape[1]).t(), sizes, 0)

    def _fields(self, run: int, parts: list[Tensor], samples: Tensor) -> Tensor:
        size = self._layout.out_side.runs[run].coordinates.size
        if not parts:
            return samples.new_zeros(shape_with(samples, size))
        return (join(parts, 0).t() @ self._from_spectra[run]).view(-1, size)
