"""Sums of squares without temporaries of the input's size, which are what such a sum costs on a CPU."""

from typing import Any

import torch
from torch import Tensor

from .._torch import is_transformed


def squared_norms(rows: Tensor) -> Tensor:
    """`(batch, size)` to `(batch, 1)`. Unlike the square of a norm, it has finite second derivatives at zero."""
    if type(rows) is not Tensor or is_transformed():
        return (rows * rows).sum(1, keepdim=True)
    return _SquaredNorms.apply(rows)


class _SquaredNorms(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        return torch.linalg.vector_norm(rows, dim=1, keepdim=True).square()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * (2 * gradient)
