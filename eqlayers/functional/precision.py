"""Full precision for the steps that equivariance rests on, whatever autocast and TF32 say."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._torch import constant_when_compiled
from .constants import NotFloatingError


@constant_when_compiled
def _float32_is_reduced(device_type: str) -> bool:
    backend = torch.backends.cuda if device_type == "cuda" else torch.backends.mkldnn
    if not hasattr(torch.backends, "fp32_precision"):  # Before torch 2.9, one setting holds for all devices.
        return torch.get_float32_matmul_precision() != "highest"
    return backend.matmul.fp32_precision not in ("ieee", "none")


def matmul_is_reduced(x: Tensor) -> bool:
    """Whether autocast or TF32 would round a float32 product on the device of `x`."""
    kind = x.device.type
    return kind in ("cpu", "cuda") and (torch.is_autocast_enabled(kind) or _float32_is_reduced(kind))


def hardware_of(like: Tensor) -> str:
    """Which of the cost model's prices hold for products with this tensor."""
    if like.is_cpu:
        return "cpu"
    is_fast = like.dtype.itemsize == 2 or (like.dtype == torch.float32 and matmul_is_reduced(like))
    return "tensor cores" if is_fast else "gpu"


def as_autocast_would(*tensors: Any) -> Any:
    """The operands of a matrix product, for a kernel that autocast does not see. The first one is never None."""
    if not isinstance(first := tensors[0], Tensor):
        return tensors
    kind = "cpu" if first.is_cpu else first.device.type
    if kind == "meta" or not torch.is_autocast_enabled(kind):
        return tensors
    dtype = torch.get_autocast_dtype(kind)
    return [x if x is None or x.dtype == torch.float64 else x.to(dtype) for x in tensors]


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
