"""Full precision for the steps that equivariance rests on, whatever autocast and TF32 say."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._torch import constant_when_compiled
from .constants import NotFloatingError


@constant_when_compiled
def _float32_is_reduced(device_type: str) -> bool:
    backend = torch.backends.cuda if device_type == "cuda" else torch.backends.mkldnn
    return backend.matmul.fp32_precision not in ("ieee", "none")


def matmul_is_reduced(x: Tensor) -> bool:
    """Whether autocast or TF32 would round a float32 product on the device of `x`."""
    kind = x.device.type
    return kind in ("cpu", "cuda") and (torch.is_autocast_enabled(kind) or _float32_is_reduced(kind))


def full_precision(x: Tensor) -> torch.dtype:
    """The dtype in which products with `x` are at least true float32 ones."""
    # Autocast leaves float64 alone, and there is no per-call switch for TF32.
    return torch.float64 if matmul_is_reduced(x) else torch.promote_types(x.dtype, torch.float32)


def at_full_precision(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function(x)` in the dtype of `x`, computed with at least true float32 products."""
    if isinstance(x, torch.fx.Proxy):  # A frozen model is for inference, at the precision that torch is set to.
        return function(x)
    if not x.is_floating_point():
        raise NotFloatingError("Expected a tensor", x.dtype)
    dtype = full_precision(x)
    return function(x) if dtype == x.dtype else function(x.to(dtype)).to(x.dtype)
