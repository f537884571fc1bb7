"""Transposed convolutions, which spread each point over a window."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..functional.constants import Device
from ..functional.convolution import TRANSPOSED_CONVOLUTIONS
from ..plans.windows import GridSizeError, Sizes, per_axis
from ..symmetry import RepresentationLike
from .convolution_base import Convolution
from .grid_checks import check_grid_input


class TransposedConvolution(Convolution):
    transposed = True

    def __init__(
        self,
        in_rep: RepresentationLike,
        out_rep: RepresentationLike,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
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
        if isinstance(padding, str):
            raise ValueError(f"The padding of {type(self).__name__} is a number for each axis, got {padding!r}.")
        options: dict[str, Any] = {"storage": storage, "init": init, "gain": gain, "device": device, "dtype": dtype}
        options |= {"grid": grid, "axes": axes, "allow_dead_outputs": allow_dead_outputs}
        sizes = kernel_size, stride, padding, dilation
        super().__init__(in_rep, out_rep, sizes, groups, bias, padding_mode, **options)
        self._output_padding = self._checked(per_axis("output_padding", output_padding, self.grid, minimum=0))

    output_padding = property(lambda self: self._output_padding)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        check_grid_input(self, input, None)
        extra = self.output_padding if output_size is None else self._padding_for(input, output_size)
        convolve = TRANSPOSED_CONVOLUTIONS[self.dimensions]
        return convolve(input, *self.weight_and_bias(), self.stride, self.padding, extra, self.groups, self.dilation)

    def _padding_for(self, x: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        sizes, wanted = x.shape[-self.dimensions :], output_size[-self.dimensions :]
        natural = [(size - 1) * stride + least for size, stride, least in zip(sizes, self.stride, self.window.smallest)]
        extra = tuple(size - own for size, own in zip(wanted, natural))
        self.grid.require_equal("output_padding", extra)
        return self._checked(extra, f"output_size={list(wanted)}, where {natural} would work, is ")

    def _checked(self, extra: tuple[int, ...], origin: str = "") -> tuple[int, ...]:
        for axis in self.grid.turned_axes:
            if extra[axis]:
                raise GridSizeError(
                    f"{origin}output_padding={extra}. It adds to one end of axis {axis} only, which breaks the "
                    f"symmetry. For the same size, use kernel_size={self.kernel_size[axis] + extra[axis]} without it."
                )
        return extra


class EquivConvTranspose1d(TransposedConvolution):
    """`nn.ConvTranspose1d`, with the further arguments of `EquivConv1d`."""

    dimensions = 1
    counterpart = nn.ConvTranspose1d


class EquivConvTranspose2d(TransposedConvolution):
    """`nn.ConvTranspose2d`, with the further arguments of `EquivConv2d`.

    `output_padding` is refused on an axis that the group turns. A kernel of 2 or 4 doubles the size without it.

    Examples:
        >>> import torch, eqlayers as eq
        >>> rep = eq.groups.cyclic(4).regular_representation
        >>> eq.EquivConvTranspose2d(rep, rep, 4, stride=2, padding=1)(torch.randn(5, 4, 8, 8)).shape
        torch.Size([5, 4, 16, 16])
    """

    dimensions = 2
    counterpart = nn.ConvTranspose2d


class EquivConvTranspose3d(TransposedConvolution):
    """`nn.ConvTranspose3d`, with the further arguments of `EquivConv3d`."""

    dimensions = 3
    counterpart = nn.ConvTranspose3d
