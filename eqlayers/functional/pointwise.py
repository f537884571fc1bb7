"""Functions that act on each number alone, and what the layers need to know of them."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from .constants import Device

Activation = str | Callable[[Tensor], Tensor] | type[nn.Module]

_BY_NAME = {
    cls.__name__.lower(): cls
    for cls in (nn.ReLU, nn.GELU, nn.SiLU, nn.ELU, nn.LeakyReLU, nn.Mish, nn.Softplus, nn.Tanh, nn.Sigmoid)
}


def pointwise(
    activation: Activation, device: Device = None, dtype: torch.dtype | None = None
) -> Callable[[Tensor], Tensor]:
    """A user's name, class, module or function as a function, checked to act on each number alone."""
    if isinstance(activation, str):
        if (name := activation.lower().replace("_", "")) not in _BY_NAME:
            raise ValueError(f"Unknown activation {activation!r}; expected a function or one of {list(_BY_NAME)}.")
        return _BY_NAME[name]()
    function = activation() if isinstance(activation, type) else copy.deepcopy(activation)
    if getattr(function, "inplace", False):
        function.inplace = False  # type: ignore[union-attr]  # It is given views of the caller's input.
    x = torch.linspace(-3, 3, 12, device="cpu").view(2, 6)
    try:
        alone = sample(function, x.view(12, 1).flip(0)).flip(0)
        is_pointwise = torch.allclose(sample(function, x), alone.view(2, 6), atol=1e-5)
    except (RuntimeError, TypeError):
        is_pointwise = False
    if not is_pointwise:
        raise ValueError(
            f"The activation {activation!r} must apply one fixed function to each number, or it would break "
            "the symmetry. Softmax, per-channel PReLU and random functions do not."
        )
    return function.to(device=device, dtype=dtype) if isinstance(function, nn.Module) else function


@torch.no_grad()
def sample(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The function's values at CPU points, wherever its parameters are."""
    return (copy.deepcopy(function).to(x).train() if isinstance(function, nn.Module) else function)(x.clone())


def is_odd(function: Callable[[Tensor], Tensor]) -> bool:
    if isinstance(function, nn.Module) and list(function.parameters()):
        return False  # Training could change that.
    x = torch.logspace(-3, 4, 200, device="cpu")
    return torch.allclose(sample(function, -x), -sample(function, x), rtol=1e-6, atol=0)


def is_scale_free(function: Callable[[Tensor], Tensor]) -> bool:
    """Whether scaling the input scales the output alike, as for a ReLU."""
    x = torch.linspace(-3, 3, 12, device="cpu")
    return torch.allclose(sample(function, x / 8) * 8, sample(function, x))


def second_moment(function: Callable[[Tensor], Tensor], size: float = 1.0) -> float:
    """The mean of `function(size * z) ** 2` for standard normal `z`."""
    quantiles = (torch.arange(2000, dtype=torch.float32, device="cpu") + 0.5) / 2000
    return float(sample(function, size * torch.special.ndtri(quantiles)).square().mean())


def gate_moment(slope: float) -> float:
    """The mean of `sigmoid(slope * z) ** 2` for standard normal `z`."""
    return second_moment(torch.sigmoid, slope)
