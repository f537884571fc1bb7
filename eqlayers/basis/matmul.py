"""The matrix product of the block path, on the faster of torch's two CPU libraries.

torch multiplies float32 through MKL, which leaves AVX-512 unused on AMD processors. oneDNN, which torch
also ships and which its compiler calls in the same way, is about twice as fast there.
`torch.backends.mkldnn.enabled = False` turns this off.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .modes import is_transformed

WIDE = 16
"""A product whose result has fewer columns than this is slower than its transpose and a copy."""

_PROCESSOR = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else ""
_ONEDNN_IS_FASTER = (
    "AMD" in _PROCESSOR
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
_MIN_ROWS, _MIN_MULTIPLICATIONS = 32, 2 * 10**6


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.mT` for two matrices, or for two batches of them."""
    if (
        type(x) is Tensor
        and not is_transformed()
        and x.shape[-2] >= _MIN_ROWS
        and x.shape[-2] * x.shape[-1] * weight.shape[-2] >= _MIN_MULTIPLICATIONS
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    ):
        return _Linear.apply(x, weight)
    return _plain(x, weight)


def _plain(x: Tensor, weight: Tensor) -> Tensor:
    return F.linear(x, weight) if weight.dim() == 2 else x.bmm(weight.mT)


def _fastest(x: Tensor, weight: Tensor) -> Tensor:
    if not (_ONEDNN_IS_FASTER and torch.backends.mkldnn.enabled):
        return _plain(x, weight)
    if x.dim() == 3:
        return torch.stack([_fastest(*pair) for pair in zip(x.unbind(), weight.unbind())])
    # A weight with gaps between its rows would take oneDNN's slow reference kernel.
    weight = weight if weight.mT.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


class _Linear(torch.autograd.Function):
    """Unlike `bmm`, it also gives the weight's gradient in the weight's own layout, which saves a transposition."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _fastest(x, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        is_batched = is_transformed() or torch._C._functorch.is_legacy_batchedtensor(gradient)
        multiply = _plain if is_batched or torch.is_grad_enabled() else _fastest
        return (
            multiply(gradient, weight.mT) if ctx.needs_input_grad[0] else None,
            multiply(gradient.mT, x.mT) if ctx.needs_input_grad[1] else None,
        )
