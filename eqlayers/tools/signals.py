"""A tensor's symmetry as the checker needs it, and the group elements that it is moved by."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..plans.placement import ROWS, Placement
from ..symmetry import Representation
from ..symmetry.grids import Grid, keeps_grid
from ..symmetry.matrices import Array


class Motion(NamedTuple):
    """A group element and, if it is one of the probes, its number among them."""

    element: Any
    probe: int | None


class Signal(NamedTuple):
    """How the features of a tensor transform, and where they lie. Without `rep`, they are scalars."""

    rep: Representation | None
    placement: Placement = ROWS

    def rows(self, x: Tensor) -> Array:
        """The values in float64, with the features on the last axis."""
        values = x.detach().cpu().double().numpy()
        return np.moveaxis(values, self.placement.axis, -1) if values.ndim else values

    def from_rows(self, values: Array) -> Array:
        return np.moveaxis(values, -1, self.placement.axis).copy()

    def moved(self, values: Array, motion: Motion) -> Array:
        """The `rows` of a tensor, with the features transformed and the points of its grid moved."""
        if self.rep is None:
            return values
        g, probe = motion
        matrices = [field(g) if probe is None else field.images[probe] for field in self.rep.fields]
        values, (_, grid, patches) = self.rep.transform(matrices, values), self.placement
        if grid is None:
            return values
        if patches is None:
            return grid.moved(values, grid.matrix(g))
        leading, tokens = np.split(values, [values.shape[-2] - math.prod(patches)], axis=-2)
        moved = grid.moved(tokens.reshape(*tokens.shape[:-2], *patches, self.rep.size), grid.matrix(g))
        return np.concatenate([leading, moved.reshape(tokens.shape)], axis=-2)

    def restricted(self, larger: Any, subgroup: Any) -> "Signal":
        """With whatever belongs to the larger group restricted to its subgroup."""
        rep, grid = self.rep, self.placement.grid
        if rep is not None and rep.symmetry == larger:
            rep = rep.restrict(subgroup)
        if grid is not None and grid.symmetry == larger:
            grid = Grid(grid.space.restrict(subgroup), grid.axes)
        return Signal(rep, self.placement._replace(grid=grid))


def motions_for(signals: Sequence[Signal]) -> list[Motion]:
    """The group's probes or, if some of those would move points off a grid, the elements that move none off."""
    grids = [signal.placement.grid for signal in signals if signal.placement.grid is not None]
    if smooth := [grid for grid in grids if not grid.is_exact]:
        elements = [g for g in smooth[0].exact_elements if all(keeps_grid(grid.matrix(g)) for grid in grids)]
        is_identity = [np.array_equal(smooth[0].matrix(g), np.eye(smooth[0].dimensions)) for g in elements]
        return [] if all(is_identity) else [Motion(g, None) for g in elements]
    symmetry = next(signal.rep.symmetry for signal in signals if signal.rep is not None)
    return [Motion(g, number) for number, g in enumerate(symmetry.probes)]
