"""The matrix products of a layer, on the faster of torch's two CPU libraries.

torch multiplies float32 through MKL, which leaves AVX-512 unused on AMD processors. oneDNN, which torch
also ships and which its compiler calls in the same way, is about twice as fast there.
`torch.backends.mkldnn.enabled = False` turns this off.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .._torch import allows_kernels, constant_when_compiled, onednn_linear
from .by_hand import ByHand, Gradients, Shape

_PROCESSOR = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else ""
_ONEDNN_IS_FASTER = "AMD" in _PROCESSOR and torch.backends.cpu.get_cpu_capability() == "AVX512"
_MIN_SIDE, _MIN_MULTIPLICATIONS = 16, 2 * 10**6
"""oneDNN takes ten microseconds to start, which only a product of this size repays."""

_MIN_TRANSPOSED_WIDTH = 64
"""oneDNN copies a left operand that is transposed, which fewer columns do not repay."""

_MIN_SKINNY_ENTRIES = 2**12
"""MKL multiplies a matrix this large by fewer than `_MIN_SIDE` columns several times slower than by as few rows."""


@constant_when_compiled
def _is_enabled() -> bool:
    return bool(torch.backends.mkldnn.enabled)


def suits_onednn(x: Tensor, height: int, inner: int, width: int) -> bool:
    """Whether oneDNN is the faster for a product of these sizes with `x`."""
    return (
        _ONEDNN_IS_FASTER
        and height * inner * width >= _MIN_MULTIPLICATIONS
        and min(height, inner, width) >= _MIN_SIDE
        and x.is_cpu
        and x.dtype == torch.float32
        and _is_enabled()
        and onednn_linear is not None
    )


def multiply_into(result: Tensor, left: Tensor, right: Tensor, scale: float) -> None:
    """`result[k] = scale * left[k] @ right[k]`, hidden from autograd. The scale costs no pass of its own."""
    _, height, inner = left.shape
    width = result.shape[2]
    if width == 1:
        result.mT.baddbmm_(right.mT, left.mT, beta=0, alpha=scale)
    elif width < _MIN_SIDE and height * inner >= _MIN_SKINNY_ENTRIES and left.is_cpu:
        torch.mul(right.mT.contiguous().bmm(left.mT), scale, out=result.mT)
    elif suits_onednn(left, height, inner, width) and (width >= _MIN_TRANSPOSED_WIDTH or left.stride(2) == 1):
        for product, first, second in zip(result.unbind(), left.unbind(), right.mT.unbind()):
            torch.mul(_by_onednn(first, second), scale, out=product)
    else:
        result.baddbmm_(left, right, beta=0, alpha=scale)


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for two matrices, hidden from autograd."""
    height, inner = left.shape
    return _by_onednn(left, right.mT) if suits_onednn(left, height, inner, right.shape[1]) else left.mm(right)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`."""
    if not (_ONEDNN_IS_FASTER and allows_kernels(x, weight, bias)):
        return F.linear(x, weight, bias)
    outputs, inputs = weight.shape
    is_plain = x.dtype == weight.dtype and not torch.is_autocast_enabled("cpu")
    if not (suits_onednn(x, x.numel() // inputs, inputs, outputs) and is_plain):
        return F.linear(x, weight, bias)
    y = _LINEAR(x.reshape(-1, inputs), weight, bias)[0]
    return y if x.dim() == 2 else y.view(*x.shape[:-1], outputs)


def _by_onednn(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T`."""
    assert onednn_linear is not None
    # A weight with gaps between its rows would take oneDNN's slow reference kernel.
    return onednn_linear(x, weight if weight.mT.is_contiguous() else weight.contiguous())


class _Linear(ByHand):
    factors = 2

    def formula(self, *inputs: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        return (F.linear(*inputs),), ()

    def kernel(self, *inputs: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        x, weight, bias = inputs
        y = _by_onednn(x, weight)
        return (y if bias is None else y.add_(bias),), ()

    def gradients(self, of_results: Sequence[Tensor], inputs: Any, kept: Any, needs: Sequence[bool]) -> Gradients:
        (gradient,), (x, weight, _) = of_results, inputs
        return (
            _by_onednn(gradient, weight.mT) if needs[0] else None,
            _by_onednn(gradient.mT, x.mT) if needs[1] else None,
            gradient.sum(0) if needs[2] else None,
        )

    def unread(self, needs: Sequence[bool]) -> Sequence[int]:
        return () if needs[1] else (0,)

    def shapes(self, x: Tensor, *others: Any) -> tuple[list[Shape], list[Shape]]:
        return [(x.shape[0], others[0].shape[0])], []


_LINEAR = _Linear()
