"""Apply a map without forming it: transform each field, one product per irrep, transform back."""

from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from ..symmetry.irreps import IrrepId
from .constants import MakeConstant
from .coordinates import Grouping, cut, join, with_last
from .layout import Holder, Layout, Side
from .matmul import linear
from .spectrum import Transform, is_dominated


class _Stack:
    """Neighbouring irreps of one shape, which share a batched product."""

    def __init__(self, layout: Layout, ids: list[IrrepId], rows: int) -> None:
        irrep = layout.irreps[ids[0]]
        self.count, self.units = len(ids), len(irrep.units)
        self.components = rows // self.units
        self.sources, self.targets = _holders(layout.source, ids[0]), _holders(layout.target, ids[0])
        self.m_in, self.m_out = layout.source.multiplicity(ids[0]), layout.target.multiplicity(ids[0])
        self.dim = self.count * self.m_out * self.m_in * self.units
        # Block (a, b) of the real matrix is part `abs(t) - 1` of the coefficients with the sign of t.
        self._pattern = np.tensordot(np.arange(1, self.units + 1), irrep.units, 1).astype(int).tolist()

    def rows(self, per_field: int) -> int:
        return self.count * self.components * self.units * per_field

    def multiply(self, pieces: list[Tensor], coefficients: Tensor) -> list[list[Tensor]]:
        """One piece of the spectrum of each source run to the pieces of each target run."""
        k, e, s = self.count, self.components, self.units
        columns = []
        for piece, (_, mu, c) in zip(pieces, self.sources):
            if s * mu > 1:
                piece = piece.reshape(k * e, s * mu, -1, c).transpose(1, 2)
            columns.append(piece if len(pieces) == 1 else piece.reshape(k * e, -1, s, mu * c))
        x = join(columns, -1)
        if s > 1:  # A complex or quaternionic matrix, written out as a real one.
            parts = coefficients.view(k, self.m_out, self.m_in, s).unbind(3)
            blocks = [[parts[t - 1] if t > 0 else -parts[-t - 1] for t in row] for row in self._pattern]
            coefficients = torch.stack([torch.cat(row, -1) for row in blocks], 1)
        batch = (k,) if k > 1 else ()
        y = linear(x.reshape(*batch, -1, s * self.m_in), coefficients.reshape(*batch, s * self.m_out, s * self.m_in))
        shares = [y]
        if len(self.targets) > 1:
            shares = cut(y.view(-1, s, self.m_out), [nu * c for _, nu, c in self.targets], -1)
        results = []
        for share, (_, nu, c) in zip(shares, self.targets):
            if s * nu == 1:
                results.append([share.reshape(k * e, -1, c)])
            else:  # Left as views, so that joining the spectrum is the only copy.
                views = share.reshape(k * e, -1, s * nu, c).transpose(1, 2).unbind(0)
                results.append([views[j] for j in range(k * e)])
        return results


def _holders(side: Side, irrep_id: IrrepId) -> list[Holder]:
    return side.holders.get(irrep_id, [])


def _redundant_irreps(layout: Layout) -> dict[IrrepId, int]:
    """The irreps that occur in just one dominated field, the same on both sides, with that field's size."""
    found = {}
    for irrep_id in layout.blocks:
        frames = [side.frames[run] for side in (layout.source, layout.target) for run, *_ in _holders(side, irrep_id)]
        if all(is_dominated(frame) and frame.parts[-1].irrep.id == irrep_id for frame in frames) and all(
            np.array_equal(frame.parts[-1].copies, frames[0].parts[-1].copies) for frame in frames
        ):
            found[irrep_id] = frames[0].field_size
    return found


class BlockProduct:
    """`x @ W.T + bias` for `x` of shape `(..., in)`, from the coefficients of `W`."""

    def __init__(self, layout: Layout, constant: MakeConstant) -> None:
        source, target, irreps = layout.source, layout.target, layout.irreps
        redundant = _redundant_irreps(layout)

        def shape(i: IrrepId) -> tuple:
            alone = i if i in redundant else None
            return alone, irreps[i].size, irreps[i].units.tobytes(), _holders(source, i), _holders(target, i)

        neighbours = [list(ids) for _, ids in groupby(sorted(irreps), shape)]
        self.stacks = [_Stack(layout, ids, redundant.get(ids[0], irreps[ids[0]].size)) for ids in neighbours]

        def transforms(side: Side, holders: list[list[Holder]]) -> list[Transform]:
            sizes: list[list[int]] = [[] for _ in side.frames]
            for stack, runs in zip(self.stacks, holders):
                for run, per_field, _ in runs:
                    sizes[run].append(stack.rows(per_field))
            return [
                Transform(frame, rows, frame.parts[-1].irrep.id in redundant, constant)
                for frame, rows in zip(side.frames, sizes)
            ]

        self.inputs = transforms(source, [stack.sources for stack in self.stacks])
        self.outputs = transforms(target, [stack.targets for stack in self.stacks])
        self.in_grouping = Grouping([frame.coordinates for frame in source.frames], constant)
        self.out_grouping = Grouping([frame.coordinates for frame in target.frames], constant)
        self.has_isotypic_sides = not redundant
        self._in_size, self._out_size = source.size, target.size
        self._dims = [stack.dim for stack in self.stacks if stack.dim] or [0]

    def __call__(
        self,
        x: Tensor,
        coefficients: Tensor,
        bias: Tensor | None,
        rotate_in: bool = True,
        rotate_out: bool = True,
    ) -> Tensor:
        """Without `rotate_in` or `rotate_out`, each field of that side is in its isotypic basis."""
        rows = x.reshape(-1, self._in_size)
        waiting = [t.analyze(run, rotate_in) for t, run in zip(self.inputs, self.in_grouping.split(rows))]
        weights = cut(coefficients, self._dims, 0)
        done: list[list[Tensor]] = [[] for _ in self.outputs]
        for stack in self.stacks:
            pieces = [waiting[run].pop(0) for run, _, _ in stack.sources]
            if stack.dim:
                results = stack.multiply(pieces, weights.pop(0))
            else:
                results = [[rows.new_zeros((stack.rows(nu), rows.shape[0], c))] for _, nu, c in stack.targets]
            for result, (run, _, _) in zip(results, stack.targets):
                done[run] += result
        y = self._assemble(done, rotate_out)
        if bias is not None:
            if not rotate_out:
                bias = self._assemble(
                    [t.analyze(b) for t, b in zip(self.outputs, self.out_grouping.split(bias))], False
                )
            y = y + (bias.to(y.dtype) if isinstance(y, Tensor) and y.dtype != bias.dtype else bias)  # For autocast.
        return with_last(y, x, self._out_size)

    def _assemble(self, spectra: list[list[Tensor]], rotate: bool) -> Tensor:
        return self.out_grouping.merge([t.assemble(pieces, rotate) for t, pieces in zip(self.outputs, spectra)])
