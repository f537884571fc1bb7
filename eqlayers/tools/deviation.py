"""How far the outputs on moved inputs are from the moved outputs, field by field and beyond rounding."""

from collections.abc import Sequence

import numpy as np

from ..symmetry import Representation
from ..symmetry.matrices import Array

_UNITS_OF_ROUNDING = 8
"""Rounding may explain a deviation of so many times the noise that a field shows, or its last digit."""


class Deviation:
    """Judges one output `(..., size)`; without a representation, each of its columns is a scalar.

    Args:
        reference: The output on some inputs.
        nudged: Pairs of outputs on those inputs, nudged both ways by a share `step` of their spread.
        eps: The relative size of the last digit.
        approximation: The error that layers state for themselves, as a share of the whole output.
    """

    def __init__(
        self,
        rep: Representation | None,
        reference: Array,
        nudged: Sequence[tuple[Array, Array]],
        step: float,
        eps: float,
        approximation: float,
    ) -> None:
        self._rep = rep
        rows = self._rows(reference)
        # The first-order change cancels in a second difference, which leaves the rounding of all that went before.
        noise = np.max([self._sizes(up + down - 2 * reference) for up, down in nudged], axis=0)
        self._rounding = _UNITS_OF_ROUNDING * (np.nan_to_num(noise, posinf=0) + eps * self._sizes(reference))
        self._rounding += approximation * np.sqrt(np.square(rows).mean())
        mean = rows.mean(0)
        spread = self._sizes(rows - (mean if rep is None else rep.invariant_part(mean)))
        # One sample has no spread, but its response to a nudge tells how much the field varies.
        response = np.nan_to_num(np.median([self._sizes(up - down) for up, down in nudged], axis=0), posinf=0)
        self._scale = np.where(spread > self._rounding, spread, (response - self._rounding).clip(0) / (2 * step))
        # As the dipole of benzene is: nothing but rounding, far below what a nudge gives.
        self._is_zero = bool(((self._sizes(reference) <= self._rounding) & (self._rounding < response)).all())
        is_flat = not reference.any() or (len(rows) > 1 and not np.ptp(rows, 0).any())
        self.is_constant = self._is_zero or (is_flat and not response.any())

    def _rows(self, x: Array) -> Array:
        return x.reshape(-1, x.shape[-1] if x.ndim else 1)

    def _sizes(self, x: Array) -> Array:
        """The root mean square of each field."""
        squares = np.square(self._rows(x)).mean(0)
        if self._rep is None:
            return np.sqrt(squares)
        return np.sqrt(np.concatenate([squares[run.index].mean(1) for run in self._rep.runs]))

    def error(self, actual: Array, expected: Array) -> float:
        """The larger of the whole output's relative error and the worst field's error on its own scale."""
        if actual.shape != expected.shape:  # An oblong grid that was not turned.
            return np.inf
        difference = actual - expected
        whole = np.linalg.norm(difference) / np.max([np.linalg.norm(expected), np.linalg.norm(actual), 1e-300])
        excess = (self._sizes(difference) - self._rounding).clip(0)
        by_field = excess / np.maximum(self._scale, excess / 2).clip(1e-300)
        return float(np.max([0.0 if self._is_zero else whole, *by_field]))

    def parts_beyond(self, tolerance: float, actual: Sequence[Array], expected: Sequence[Array]) -> list[str]:
        """The named parts of the output whose own error is larger."""
        names = []
        for name, span in ({} if self._rep is None else self._rep.names).items():
            is_own = np.isin(np.arange(expected[0].shape[-1]), np.r_[span])
            pairs = [(y, wanted) for y, wanted in zip(actual, expected) if y.shape == wanted.shape]
            if not all(self.error(np.where(is_own, y, wanted), wanted) <= tolerance for y, wanted in pairs):
                names.append(name)
        return names
