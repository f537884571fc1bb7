"""The shape in which a layer shows its matrix as `weight`, which is also what dense storage holds."""

import copy
import math

import numpy as np
from torch import Tensor

from ..symmetry.matrices import Array
from .constants import Constant, MakeConstant
from .precision import at_full_precision


class WeightForm:
    """The matrix as it is."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    def weight(self, matrix: Tensor) -> Tensor:
        return matrix

    def matrix(self, weight: Tensor) -> Tensor:
        """A left inverse of `weight`."""
        return weight

    def adjoint(self) -> "WeightForm":
        """The form whose two functions are the transposes of these, as gradients need them."""
        return self


class KernelForm(WeightForm):
    """A matrix `(out, in * taps)` as the kernel of torch's convolutions, `(out, in, *size)`.

    Args:
        stencils: Those of `plans/taps.py`.
        transposed_groups: The `groups` of a transposed convolution, whose kernel is
            `(groups * in, out / groups, *size)`.
    """

    def __init__(
        self,
        channels: tuple[int, int],
        size: tuple[int, ...],
        transposed_groups: int | None,
        stencils: Array | None,
        constant: MakeConstant,
    ) -> None:
        (outputs, inputs), groups = channels, transposed_groups
        super().__init__((outputs, inputs, *size) if groups is None else (groups * inputs, outputs // groups, *size))
        self._channels, self._points, self._groups = channels, math.prod(size), groups
        self._to_points = self._to_taps = None
        if stencils is not None:
            if outputs * inputs % 2 == 0:  # Rows of a few entries multiply three times as fast in pairs.
                stencils = np.kron(np.eye(2), stencils)
            inverse = np.linalg.pinv(stencils)
            self._to_points, self._to_taps = constant(stencils), constant(inverse)
            self._transposes = constant(inverse.T), constant(stencils.T)

    def weight(self, matrix: Tensor) -> Tensor:
        kernel = _times(matrix, self._to_points)
        if self._groups is not None:
            kernel = kernel.reshape(self._groups, -1, self._channels[1], self._points).transpose(1, 2).contiguous()
        return kernel.reshape(self.shape)

    def matrix(self, weight: Tensor) -> Tensor:
        if self._groups is not None:
            weight = weight.reshape(self._groups, self._channels[1], -1, self._points).transpose(1, 2)
        return _times(weight, self._to_taps).reshape(self._channels[0], -1)

    def adjoint(self) -> WeightForm:
        if self._to_points is None:
            return self
        adjoint = copy.copy(self)
        adjoint._to_points, adjoint._to_taps = self._transposes
        return adjoint


def _times(x: Tensor, constant: Constant | None) -> Tensor:
    """Multiply each run of entries, as long as the constant is high, by it."""
    if constant is None:
        return x
    rows = x.reshape(-1, len(constant.master))
    return at_full_precision(lambda rows: rows @ constant.like(rows), rows)
