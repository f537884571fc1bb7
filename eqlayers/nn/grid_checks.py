"""What a layer on a grid checks of its input. A frozen layer keeps the check that its symmetry rests on."""

from torch import Tensor
from torch.fx import Proxy

from .._torch import traceable_assert
from ..plans.windows import Window
from .module import EquivModule


def check_grid_input(layer: EquivModule, x: Tensor, window: Window | None) -> None:
    """Refuse all but `([images,] in_rep.size, *grid)`, on a grid that the window covers alike at both ends."""
    layer.check_input(x)
    dimensions = -1 - layer.placements[0].axis
    if isinstance(x, Proxy):
        for axis in window.strict_axes if window else ():
            assert window is not None
            left_over = (x.shape[axis - dimensions] - window.smallest[axis]) % window.stride[axis]
            traceable_assert(left_over == 0, window.misfit(axis))
    elif x.dim() > dimensions + 2:
        raise ValueError(
            f"{type(layer).__name__} expects a batch, the channels and {dimensions} axes of the grid; "
            f"got shape {tuple(x.shape)}."
        )
    elif window is not None:
        window.check(x.shape[-dimensions:], type(layer).__name__)
