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
        _ONEDNN_IS_FASTER
        and type(x) is Tensor
        and not is_transformed()
        and x.shape[-2] >= _MIN_ROWS
        and x.shape[-2] * x.shape[-1] * weight.shape[-2] >= _MIN_MULTIPLICATIONS
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and torch.backends.mkldnn.enabled
        and not torch.is_autocast_enabled("cpu")
    ):
        return _OneDnnLinear.apply(x, weight)
    return F.linear(x, weight) if weight.dim() == 2 else x.bmm(weight.mT)


def _onednn(x: Tensor, weight: Tensor) -> Tensor:
    if x.dim() == 3:
        return torch.stack([_onednn(*pair) for pair in zip(x.unbind(), weight.unbind())])
    # A weight with gaps between its rows would take oneDNN's slow reference kernel.
    weight = weight if weight.mT.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _onednn(x, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        is_plain = not (
            torch.is_grad_enabled() or is_transformed() or torch._C._functorch.is_legacy_batchedtensor(gradient)
        )
        multiply = _onednn if is_plain else lambda a, b: a @ b.mT
        return (
            multiply(gradient, weight.mT) if ctx.needs_input_grad[0] else None,
            multiply(gradient.mT, x.mT) if ctx.needs_input_grad[1] else None,
        )
