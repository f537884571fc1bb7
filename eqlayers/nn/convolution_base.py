"""What the convolutions and their transposes share."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ..functional.convolution import CHANNELS_LAST, PADDING_MODES, is_channels_last
from ..plans.channel_groups import inputs_of_one_group
from ..plans.placement import Placement
from ..plans.windows import Sizes, Window
from ..symmetry import RepresentationLike, as_representation
from ..symmetry.grids import Grid
from .dead import warn_of_unreached_outputs
from .stored_kernel import StoredKernel


class Convolution(StoredKernel):
    """Checks the settings against the symmetry. `sizes` are the kernel's size, stride, padding and dilation."""

    dimensions: int
    transposed: bool
    counterpart: type[nn.Module]
    """The layer of torch's that it stands for."""
    traced_arguments = 1  # A traced `output_size` would have no value.
    _is_channels_last = False

    def __init__(
        self,
        in_rep: RepresentationLike,
        out_rep: RepresentationLike,
        sizes: tuple[Sizes, Sizes, Sizes | str, Sizes],
        groups: int,
        bias: bool,
        padding_mode: str,
        *,
        grid: RepresentationLike | None,
        axes: str,
        gain: float,
        allow_dead_outputs: bool,
        **options: Any,
    ) -> None:
        in_rep, out_rep = as_representation(in_rep), as_representation(out_rep)
        action = Grid.of([in_rep, out_rep], self.dimensions, grid, axes)
        window = Window.read(action, *sizes)
        modes = ("zeros",) if self.transposed else PADDING_MODES
        if padding_mode not in modes:
            raise ValueError(f"The padding_mode of {type(self).__name__} is one of {modes}, got {padding_mode!r}.")
        if self.transposed:  # Each output is reached by only one tap in so many.
            gain *= math.sqrt(math.prod(map(min, window.stride, window.size)))
        kernel = inputs_of_one_group(in_rep, out_rep, groups), action, window, groups if self.transposed else None
        super().__init__(in_rep, out_rep, *kernel, bias=bias, gain=gain, **options)
        self.in_channels, self.out_channels = in_rep.size, out_rep.size
        self._groups, self._padding_mode = groups, padding_mode
        self._padding = sizes[2] if isinstance(sizes[2], str) else tuple(before for before, _ in window.padding)
        self.placements = (Placement.channels_first(action),) * 2
        if not allow_dead_outputs:
            warn_of_unreached_outputs(self, self._symmetry_name())

    # They have no setters, since the kernel's symmetry was checked against them.
    kernel_size = property(lambda self: self.window.size)
    stride = property(lambda self: self.window.stride)
    dilation = property(lambda self: self.window.dilation)
    padding = property(lambda self: self._padding)
    padding_mode = property(lambda self: self._padding_mode)
    groups = property(lambda self: self._groups)

    def weight_and_bias(self) -> tuple[Tensor, Tensor | None]:
        kernel, bias = super().weight_and_bias()
        return self._in_own_format(kernel), bias

    def suit(self, weight: Tensor) -> None:
        super().suit(weight)
        self._is_channels_last |= isinstance(weight, nn.Parameter) and is_channels_last(weight)

    def _in_own_format(self, x: Tensor) -> Tensor:
        return x.to(memory_format=CHANNELS_LAST[self.dimensions]) if self._is_channels_last else x

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`to(memory_format=...)` changes only tensors of a kernel's rank, which coefficients are not."""
        kernel = self._in_own_format(self._template.new_zeros((2,) * (2 + self.dimensions)))
        self._is_channels_last = is_channels_last(fn(kernel))
        return super()._apply(fn, recurse)

    def extra_repr(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in settings_of(self).items())
        return f"{self._symmetry_name()}, {settings}, bias={self.stored()[1] is not None}, storage={self.storage!r}"


def settings_of(convolution: Any) -> dict[str, Any]:
    """The arguments that a convolution of ours and one of torch's have in common, but for the bias."""
    names = ["kernel_size", "stride", "padding", "dilation", "groups", "padding_mode"]
    return {name: getattr(convolution, name) for name in names + ["output_padding"] * convolution.transposed}
