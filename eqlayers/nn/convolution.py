"""Convolutions, whose kernels are the equivariant maps from in ⊗ taps to out."""

from typing import Any

import torch
from torch import Tensor, nn

from .._torch import allows_kernels
from ..functional.constants import Device, MakeConstant
from ..functional.convolution import convolve, padded
from ..functional.lazy import Lazy
from ..functional.mirror_convolution import MirrorConvolution
from ..plans.coefficients import CoefficientLayout
from ..plans.cost import Time, mirror_saving
from ..plans.mirrors import MirrorPlan, find_mirrors
from ..plans.windows import Sizes, Window
from ..symmetry import Representation, RepresentationLike
from ..symmetry.grids import Grid
from ..symmetry.matrices import Array
from ..weights.records import Record
from .convolution_base import Convolution
from .grid_checks import check_grid_input

_MIN_MIRRORED_CHANNELS = 32
"""A narrower layer never gains from the mirrors, and does not look for them."""


class ForwardConvolution(Convolution):
    transposed = False

    def __init__(
        self,
        in_rep: RepresentationLike,
        out_rep: RepresentationLike,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        grid: RepresentationLike | None = None,
        axes: str = "image",
        storage: str = "coefficients",
        init: str = "kaiming_uniform",
        gain: float = 1.0,
        allow_dead_outputs: bool = False,
    ) -> None:
        options: dict[str, Any] = {"storage": storage, "init": init, "gain": gain, "device": device, "dtype": dtype}
        options |= {"grid": grid, "axes": axes, "allow_dead_outputs": allow_dead_outputs}
        sizes = kernel_size, stride, padding, dilation
        super().__init__(in_rep, out_rep, sizes, groups, bias, padding_mode, **options)
        window = self.window
        self._pads_first = padding_mode != "zeros" or any(max(p) > r for p, r in zip(window.padding, window.reach))
        self._plan_mirrors()

    def _plan_mirrors(self) -> None:
        window, self._mirrors = self.window, None
        if self.groups == 1 and max(window.stride) == 1:
            window = window.without_padding() if self._pads_first else window
            sides = self.grid, self.in_rep, self.out_rep
            scale = 1.0 if self.storage == "dense" else self.coefficient_scale
            kernel = self.basis.layout, scale, self.stencils, window, self.constant
            self._mirrors = Lazy(_MirrorPath, *sides, *kernel, shape=self.basis.layout.shape)

    def restore(self, record: Record) -> None:
        super().restore(record)
        self._plan_mirrors()

    def store(self, storage: str, weight: nn.Parameter, bias: nn.Parameter | None) -> None:
        super().store(storage, weight, bias)
        if "_mirrors" in vars(self):
            self._plan_mirrors()

    def forward(self, input: Tensor) -> Tensor:
        check_grid_input(self, input, self.window)
        return self.apply_kernel(input, self.path_for(input))

    def apply_kernel(self, x: Tensor, path: str) -> Tensor:
        """The convolution by torch's own, with a `dense` kernel, or through the `mirrors` if there are any."""
        if path == "dense":
            return convolve(x, *self.weight_and_bias(), self.window, self._padding_mode, self._groups)
        assert self._mirrors is not None
        convolution = self._mirrors.get().convolution.get()
        coefficients, bias, _ = self._unscaled_operands()
        bias = None if bias is None else self._invariants.expand(bias)
        x = padded(x, self.window, self._padding_mode) if self._pads_first else x
        return convolution(self._in_own_format(x), convolution.blocks(coefficients), bias)[0]

    @property
    def mirrors(self) -> MirrorPlan | None:
        return None if self._mirrors is None else self._mirrors.get().plan

    def path_for(self, x: Tensor) -> str:
        """The faster one for this input."""
        if self._mirrors is None or min(self.in_channels, self.out_channels) < _MIN_MIRRORED_CHANNELS:
            return "dense"
        if not (allows_kernels(x, *self.stored()) and x.is_cpu):
            return "dense"
        is_plain = x.dtype == self.stored()[0].dtype and x.dtype.itemsize >= 4 and not torch.is_autocast_enabled("cpu")
        if not (is_plain and x.dim() == self.dimensions + 2 and x.numel()):
            return "dense"
        fixed, per_pixel = self._mirrors.get().saving
        return "mirrors" if fixed + per_pixel * (x.numel() // self.in_channels) > 0 else "dense"


class _MirrorPath:
    """Finds a layer's mirrors, and builds the convolution through them when it is first used."""

    def __init__(
        self,
        grid: Grid,
        in_rep: Representation,
        out_rep: Representation,
        layout: CoefficientLayout,
        scale: float,
        stencils: Array | None,
        window: Window,
        constant: MakeConstant,
    ) -> None:
        self.plan, self.saving = None, Time(0, 0)
        if mirrors := find_mirrors(grid, in_rep, out_rep):
            self.plan = MirrorPlan(grid, mirrors, in_rep, out_rep, window.size)
            self.saving = mirror_saving(self.plan)
            arguments = self.plan, layout, scale, stencils, window, constant
            self.convolution = Lazy(MirrorConvolution, *arguments, shape=layout.shape)


class EquivConv1d(ForwardConvolution):
    """`nn.Conv1d` on `(batch, in_rep.size, time)`. The group leaves time alone, unless `grid` says otherwise.

    The arguments are those of `EquivConv2d`.

    Examples:
        >>> import eqlayers as eq
        >>> G = eq.groups.orthogonal(3)
        >>> eq.assert_equivariant(eq.EquivConv1d(2 * G.standard_representation, G.standard_representation, 4))
    """

    dimensions = 1
    counterpart = nn.Conv1d


class EquivConv2d(ForwardConvolution):
    """`nn.Conv2d` on `(batch, in_rep.size, height, width)`, for a group that moves the pixels and mixes the channels.

    It is exact for each element that maps the grid to itself. If others do not, its kernels are smooth, and follow
    those closely on smooth images. A setting or an input size that would break the symmetry is refused.

    Args:
        in_rep: How the channels of the input transform.
        out_rep: How those of the output do.
        groups: Each needs whole fields, and the same ones in the input. Between equal permutation representations,
            it may also be the number of channels.
        grid: How a position on the grid transforms. By default, as the group's own matrices or an escnn
            `FieldType`'s base space say.
        axes: With `"image"`, as in escnn, a vector is (right, up). With `"array"`, its k-th component runs along the
            k-th axis of the array.

    The other arguments are those of `nn.Conv2d` and of `EquivLinear`.

    Attributes:
        weight: The kernel, in torch's shape.
        basis: The `GroupHomomorphismBasis` from in ⊗ taps to out.

    Examples:
        >>> import torch, eqlayers as eq
        >>> G = eq.groups.dihedral(4)
        >>> layer = eq.EquivConv2d(G.trivial_representation, 2 * G.regular_representation, 3, padding=1)
        >>> layer(torch.randn(5, 1, 8, 8)).shape, layer.weight.shape, layer.coefficients.shape
        (torch.Size([5, 16, 8, 8]), torch.Size([16, 1, 3, 3]), torch.Size([18]))
    """

    dimensions = 2
    counterpart = nn.Conv2d


class EquivConv3d(ForwardConvolution):
    """`nn.Conv3d` on `(batch, in_rep.size, depth, height, width)`. The arguments are those of `EquivConv2d`.

    With `axes="image"`, x runs along the width, y against the height and z against the depth.

    Examples:
        >>> import eqlayers as eq
        >>> G = eq.groups.octahedral(reflections=True)
        >>> eq.assert_equivariant(eq.EquivConv3d(G.trivial_representation, G.standard_representation, 3))
    """

    dimensions = 3
    counterpart = nn.Conv3d
