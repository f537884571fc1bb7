"""A nonlinearity that mixes irreps: a pointwise one, applied to functions on the group."""

import math
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..functional.constants import Device
from ..functional.matmul import linear
from ..functional.packing import THIN_SLICE, by_samples, transposed
from ..functional.pointwise import Activation, pointwise, sample
from ..functional.precision import at_full_precision
from ..functional.row_map import RowMap
from ..plans.fourier import FourierPlan
from ..symmetry import RepresentationLike
from ..symmetry.matrices import Array, gaussian, read_positive
from ..symmetry.sampling import MAX_EXACT_ORDER, RotationGrid, Samples, at_all_elements
from ..weights import records
from .along_axis import AlongAxis

MAX_POINTS = 2**16
_TRIALS, _ROUNDING = 64, 1e-9
_MARGIN = 2
"""The checker judges each field on its own scale, and a faint one shows up to so much more."""

_GROWTH = 1.15
"""Of the resolution, from one trial to the next."""


class EquivFourierActivation(AlongAxis):
    """Reads the features as functions on the group, applies `activation` to their values, and keeps the same irreps.

    So each output irrep depends on all input irreps of its channel, and a vector can give a tensor. One copy of each
    degree is a function on the sphere, and `2 l + 1` copies of each degree `l` are one on the rotations, which takes
    many more points.

    For a group of at most 512 elements it is exact. Else it is **approximately equivariant**: it samples on the
    coarsest grid whose `error` is below the tolerance. So that this holds for inputs of any size, it computes
    `s * activation(f / s)` there, with `s = sqrt(1 + mean(f ** 2))`. A smooth activation needs the fewest points.

    Args:
        rep: How input and output transform.
        activation: As for `EquivActivation`.
        channels: The functions that the copies are dealt to, in order. By default the most that share them evenly,
            or else the fewest that hold them.
        tolerance: For `error`.
        dim: The axis of the features.

    Attributes:
        error: Twice the worst relative equivariance error of one channel, over 64 random functions.
        points: Of the grid. Time and memory grow with `points * channels`.

    Examples:
        >>> import eqlayers as eq
        >>> G = eq.groups.special_orthogonal(3)
        >>> layer = eq.EquivFourierActivation(8 * (G.irrep(0) + G.irrep(1) + G.irrep(2)))
        >>> layer.channels, layer.error < 1e-3
        (8, True)
        >>> eq.assert_equivariant(layer)  # It allows for the error.
    """

    def __init__(
        self,
        rep: RepresentationLike,
        activation: Activation = "silu",
        *,
        channels: int | None = None,
        tolerance: float = 1e-3,
        dim: int = -1,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(rep, rep, dim, device, dtype)
        self.activation = pointwise(activation, device, dtype)
        plan, symmetry = FourierPlan(self.in_rep, channels), self.in_rep.symmetry
        self.channels, self._size = plan.channels, plan.size
        self._fingerprint = [self.channels]
        self._on_cpu = partial(sample, pointwise(activation))
        self._to_coefficients = RowMap(plan.to_coefficients, self.constant)
        tolerance = read_positive(tolerance, "tolerance")
        self._grid = None if symmetry.has_order_at_most(MAX_EXACT_ORDER) else RotationGrid(symmetry, plan.columns)
        if self._grid is None:
            self._resolution, self.error = 0, 0.0
            self._sample_at(at_all_elements(symmetry, plan.columns))
        else:
            self.restore({"resolution": self._resolution_for(self._grid, tolerance)})
        forth, back = self._to_points.master, self._from_points.master
        if self._is_additive(lambda x: back @ self._on_cpu(forth @ x)) and not self._is_additive(self._on_cpu):
            warnings.warn(
                f"On {self.in_rep}, the activation {self.activation} leaves only a linear map: these functions are "
                "odd, and its odd part is linear. Add scalars, or use 'tanh' or 'elu'.",
                stacklevel=2,
            )

    def _is_additive(self, function: Callable[[Tensor], Tensor]) -> bool:
        a, b = torch.from_numpy(gaussian(2, self._size, _TRIALS))
        return bool((function(a + b) - function(a) - function(b)).norm() <= max(self.error, _ROUNDING) * a.norm())

    def _resolution_for(self, grid: RotationGrid, tolerance: float) -> int:
        resolution, reached = grid.least_resolution, ""
        while grid.points(resolution) <= MAX_POINTS:
            if (error := self._error_at(grid, resolution)) <= tolerance:
                return resolution
            resolution, reached = 2 * math.ceil(resolution * _GROWTH / 2), f" They give an error of {error:.1g}."
        raise ValueError(
            f"An error of {tolerance:g} on {self.in_rep} takes more than {MAX_POINTS} points, which is the limit."
            f"{reached} Take a smooth activation such as 'silu', more channels, or a larger tolerance."
        )

    def architecture(self) -> records.Record:
        return {"resolution": float(self._resolution)}  # A float has a fixed width in the record.

    def restore(self, record: records.Record) -> None:
        assert self._grid is not None
        self._resolution = int(record["resolution"])
        self.error = self._error_at(self._grid, self._resolution)
        self._sample_at(self._grid.samples(self._resolution))

    def _sample_at(self, samples: Samples) -> None:
        self.points = len(samples.weights)
        self._to_points, self._from_points = map(self.constant, self._matrices(samples))

    def _matrices(self, samples: Samples) -> tuple[Array, Array]:
        """To values of the same size as the features, and back."""
        return samples.values / math.sqrt(self._size), samples.values.T * samples.weights * math.sqrt(self._size)

    def _error_at(self, grid: RotationGrid, resolution: int) -> float:
        """Turning the grid is turning the input. The trial functions are as large as `forward` lets any be."""
        x = gaussian(self._size, _TRIALS) * np.exp(gaussian(self._size, _TRIALS, seed=1))  # Some are nearly one term.
        x /= np.sqrt(np.square(x).mean(0))
        first, second = (
            back @ self._on_cpu(torch.from_numpy(forth @ x)).numpy()
            for forth, back in (self._matrices(grid.samples(resolution, is_turned)) for is_turned in (False, True))
        )
        return _MARGIN * float(
            np.max(np.linalg.norm(first - second, axis=0) / np.linalg.norm(first, axis=0).clip(1e-300))
        )

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input)
        return self._on_last_axis(partial(at_full_precision, self._on_features), input)

    def _on_features(self, x: Tensor) -> Tensor:
        coefficients = self._to_coefficients(transposed(x.reshape(-1, self.in_rep.size)))  # (size channel, batch)
        functions = transposed(coefficients.reshape(self._size, -1))  # (channel batch, size)
        results = by_samples(self._on_functions, functions, (self._size,) * 2, self.points, THIN_SLICE)
        coefficients = transposed(results).reshape(self._size * self.channels, -1)
        return transposed(self._to_coefficients.transposed.get()(coefficients)).reshape(x.shape)

    def _on_functions(self, x: Tensor) -> Tensor:
        scale = 1.0 if self._grid is None else (1 + (x * x).mean(1, keepdim=True)).sqrt()
        values = self.activation(linear(x / scale, self._to_points.like(x), None))  # (functions, points)
        return linear(values, self._from_points.like(x), None) * scale

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, channels={self.channels}, points={self.points}, error={self.error:.1g}"
