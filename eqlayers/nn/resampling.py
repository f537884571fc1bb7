"""Pooling over a grid, and upsampling, for any fields."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..functional.constants import Device
from ..functional.grouping import Grouping
from ..plans.placement import Placement
from ..plans.windows import Sizes, Window, per_axis
from ..symmetry import RepresentationLike
from ..symmetry.grids import Grid
from .grid_checks import check_grid_input
from .module import EquivModule

_MEANS: dict[int, Callable[..., Tensor]] = {1: F.avg_pool1d, 2: F.avg_pool2d, 3: F.avg_pool3d}
_MAXIMA: dict[int, Callable[..., Tensor]] = {1: F.max_pool1d, 2: F.max_pool2d, 3: F.max_pool3d}
_INTERPOLATIONS = {1: ("linear",), 2: ("bilinear", "bicubic"), 3: ("trilinear",)}

_REACH = {"nearest": 0, "bicubic": 2}
"""The neighbours that a mode reads on each side, if not one."""

_SMALLEST_SQUARE = 1e-7
"""Added to each squared norm, in units of the image's largest, so that a window of zeros has a mean and derivatives."""

_MAX_PLAIN_NEAREST = 32
"""From a factor of 41, torch's `nearest` rounds some positions wrongly. `nearest-exact` does not, but exports worse."""


class _Pool(EquivModule):
    dimensions: int

    def __init__(
        self,
        rep: RepresentationLike,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        *,
        grid: RepresentationLike | None = None,
        axes: str = "image",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(rep, rep, device, dtype)
        action = Grid.of([self.in_rep], self.dimensions, grid, axes)
        self.padding = per_axis("padding", padding, action, minimum=0)
        self.window = Window.read(action, kernel_size, kernel_size if stride is None else stride, padding, 1)
        self.kernel_size, self.stride = self.window.size, self.window.stride
        if any(2 * own > size for own, size in zip(self.padding, self.window.size)):
            raise ValueError(f"padding={padding} must be at most half of kernel_size={kernel_size}.")
        self.placements = (Placement.channels_first(action),) * 2

    def _pooled(self, functions: dict[int, Callable[..., Tensor]], x: Tensor) -> Tensor:
        return functions[self.dimensions](x, self.window.size, self.window.stride, self.padding)

    def extra_repr(self) -> str:
        return f"{self.in_rep}, kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class _AvgPool(_Pool):
    def forward(self, input: Tensor) -> Tensor:
        check_grid_input(self, input, self.window)
        return self._pooled(_MEANS, self.widened(input)).type_as(input)  # In 3d, torch has none in half precision.


class _MaxPool(_Pool):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._runs = Grouping([run.index for run in self.in_rep.runs], self.constant)
        self._shapes = [None if run.field.is_permutation else run.index.shape for run in self.in_rep.runs]

    def forward(self, input: Tensor) -> Tensor:
        check_grid_input(self, input, self.window)
        if not any(self._shapes):
            return self._pooled(_MAXIMA, input)
        axis = self.placements[0].axis
        runs = zip(self._runs.split(input, axis), self._shapes)
        pooled = [self._pooled(_MAXIMA, run) if shape is None else self._largest(run, shape) for run, shape in runs]
        return self._runs.merge(pooled, axis)

    def _largest(self, run: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Picking one field would have to break ties, and with them the symmetry."""
        axis = self.placements[0].axis
        fields = self.widened(run).unflatten(axis, shape)  # (..., copies, field size, *grid)
        squares = fields.square().sum(axis)
        largest = squares.detach().amax(list(range(axis + 1, 0)), keepdim=True)
        weights = (squares / torch.where(largest > 0, largest, 1.0) + _SMALLEST_SQUARE).square()
        sums = self._pooled(_MEANS, (fields * weights.unsqueeze(axis)).flatten(axis - 1, axis))
        means = sums.unflatten(axis, shape) / self._pooled(_MEANS, weights).unsqueeze(axis)
        return means.flatten(axis - 1, axis).type_as(run)


class EquivAvgPool1d(_AvgPool):
    """`EquivAvgPool2d` for `(batch, rep.size, time)`."""

    dimensions = 1


class EquivAvgPool2d(_AvgPool):
    """`nn.AvgPool2d`, which refuses a grid whose two ends it would treat differently.

    `grid` and `axes` are those of `EquivConv2d`.

    Examples:
        >>> import eqlayers as eq
        >>> eq.assert_equivariant(eq.EquivAvgPool2d(eq.groups.dihedral(4).standard_representation, 2))
    """

    dimensions = 2


class EquivAvgPool3d(_AvgPool):
    """`EquivAvgPool2d` for `(batch, rep.size, depth, height, width)`."""

    dimensions = 3


class EquivMaxPool1d(_MaxPool):
    """`EquivMaxPool2d` for `(batch, rep.size, time)`."""

    dimensions = 1


class EquivMaxPool2d(_MaxPool):
    """`nn.MaxPool2d` on permutation fields. Any other gives its mean, weighted by the fourth power of its norm.

    A grid whose two ends it would treat differently is refused. `grid` and `axes` are those of `EquivConv2d`.

    Examples:
        >>> import torch, eqlayers as eq
        >>> pool = eq.EquivMaxPool2d(eq.groups.dihedral(4).standard_representation, 2)
        >>> pool(torch.tensor([[[0.0, -3], [1, 0]], [[0, 4], [0, 0]]])).flatten().round(decimals=1)
        tensor([-3.,  4.])
    """

    dimensions = 2


class EquivMaxPool3d(_MaxPool):
    """`EquivMaxPool2d` for `(batch, rep.size, depth, height, width)`."""

    dimensions = 3


class EquivUpsample(EquivModule):
    """`nn.Upsample` by a whole factor, on `(batch, rep.size, *grid)`. Other factors treat the ends differently.

    The grid has as many axes as a position has coordinates. With `periodic`, its ends are neighbours.
    `grid` and `axes` are those of `EquivConv2d`.

    Examples:
        >>> import eqlayers as eq
        >>> vector = eq.groups.dihedral(4).standard_representation
        >>> eq.assert_equivariant(eq.EquivUpsample(vector, scale_factor=2, mode="bilinear"))
    """

    def __init__(
        self,
        rep: RepresentationLike,
        *,
        scale_factor: Sizes,
        mode: str = "nearest",
        align_corners: bool | None = None,
        periodic: bool = False,
        grid: RepresentationLike | None = None,
        axes: str = "image",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(rep, rep, device, dtype)
        action = Grid.of([self.in_rep], None, grid, axes)
        if mode not in (modes := ("nearest", *_INTERPOLATIONS[action.dimensions])):
            raise ValueError(f"On a grid of {action.dimensions} axes, mode is one of {modes}; got {mode!r}.")
        given = [int(each) if float(each).is_integer() else each for each in np.ravel(scale_factor).tolist()]
        self._factors = [float(factor) for factor in per_axis("scale_factor", given, action)]
        self._is_exact_nearest = mode == "nearest" and max(self._factors) > _MAX_PLAIN_NEAREST
        if periodic and align_corners:
            raise ValueError("A periodic grid has no corners to align. Leave align_corners out.")
        self.mode, self.align_corners, self.periodic = mode, align_corners, periodic
        self.placements = (Placement.channels_first(action),) * 2

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(input, Tensor) and input.dim() == len(self._factors) + 1 and input.shape[1] == self.in_rep.size:
            raise ValueError(
                f"EquivUpsample expects a batch, the channels and {len(self._factors)} axes of the grid; got shape "
                f"{tuple(input.shape)}. For time series, pass grid=G.trivial_representation."
            )
        check_grid_input(self, input, None)
        mode = "nearest-exact" if self._is_exact_nearest else self.mode
        axis = self.placements[0].axis
        images = input.unsqueeze(0).flatten(0, axis - 1)  # torch's needs a batch.
        reach = _REACH.get(self.mode, 1) * self.periodic
        images = F.pad(images, [reach] * 2 * len(self._factors), "circular") if reach else images
        y = F.interpolate(images, None, self._factors, mode, self.align_corners)
        y = F.pad(y, [-reach * int(own) for own in self._factors[::-1] for _ in range(2)]) if reach else y
        return y.view(input.shape[: axis + 1] + y.shape[axis + 1 :])

    def extra_repr(self) -> str:
        return f"{self.in_rep}, scale_factor={self._factors}, mode={self.mode!r}"
