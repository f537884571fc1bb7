"""The matrix products of a layer with coefficients, on the faster of torch's two CPU libraries.

torch multiplies float32 through MKL, which leaves AVX-512 unused on AMD processors. oneDNN, which torch
also ships and which its compiler calls in the same way, is about twice as fast there.
`torch.backends.mkldnn.enabled = False` turns this off.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .._torch import is_batched_gradient, is_transformed, onednn_linear

WIDE = 16
"""A product whose result has fewer columns than this is slower than its transpose and a copy."""

_PROCESSOR = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else ""
_ONEDNN_IS_FASTER = "AMD" in _PROCESSOR and torch.backends.cpu.get_cpu_capability() == "AVX512"
_MIN_SIDE, _MIN_MULTIPLICATIONS = 16, 2 * 10**6


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.mT` for two matrices, or for two batches of them."""
    return _Linear.apply(x, weight) if _is_large_and_plain(x, weight) else _plain(x, weight)


def affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`."""
    if not (_ONEDNN_IS_FASTER and _is_large_and_plain(x, weight)):
        return F.linear(x, weight, bias)
    y = _Linear.apply(x.reshape(-1, x.shape[-1]), weight).view(*x.shape[:-1], -1)
    return y if bias is None else y + bias


def _is_large_and_plain(x: Tensor, weight: Tensor) -> bool:
    if type(x) is not Tensor or is_transformed() or not x.is_cpu:
        return False
    rows, (outputs, inputs) = x.shape[weight.dim() - 2 : -1].numel(), weight.shape[-2:]
    return (
        min(rows, outputs, inputs) >= _MIN_SIDE
        and rows * outputs * inputs >= _MIN_MULTIPLICATIONS
        and x.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


def _plain(x: Tensor, weight: Tensor) -> Tensor:
    return F.linear(x, weight) if weight.dim() == 2 else x.bmm(weight.mT)


def _fastest(x: Tensor, weight: Tensor) -> Tensor:
    if not (_ONEDNN_IS_FASTER and torch.backends.mkldnn.enabled and (multiply := onednn_linear())):
        return _plain(x, weight)
    if x.dim() == 3:
        return torch.stack([_fastest(*pair) for pair in zip(x.unbind(), weight.unbind())])
    # A weight with gaps between its rows would take oneDNN's slow reference kernel.
    weight = weight if weight.mT.is_contiguous() else weight.contiguous()
    return multiply(x, weight)


class _Linear(torch.autograd.Function):
    """Unlike `bmm`, it also gives the weight's gradient in the weight's own layout, which saves a transposition."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _fastest(x, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        is_batched = is_transformed() or is_batched_gradient(gradient)
        multiply = _plain if is_batched or torch.is_grad_enabled() else _fastest
        return (
            multiply(gradient, weight.mT) if ctx.needs_input_grad[0] else None,
            multiply(gradient.mT, x.mT) if ctx.needs_input_grad[1] else None,
        )
