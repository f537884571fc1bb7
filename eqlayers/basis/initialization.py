"""Random coefficients that scale a white input as torch's scheme of the same name would."""

import math

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from ..plans.coefficients import Block, CoefficientLayout

SCHEMES = ("kaiming_uniform", "kaiming_normal", "xavier_uniform", "xavier_normal", "orthogonal", "identity")


def output_variance(scheme: str, fan_in: int, fan_out: int) -> float:
    """The variance that `torch.nn.init`'s scheme gives the output of a dense layer on white input."""
    if scheme not in SCHEMES:
        raise ValueError(f"Unknown initialization scheme {scheme!r}; expected one of {', '.join(SCHEMES)}.")
    if scheme.startswith("kaiming"):
        return 2.0
    return 2 * fan_in / (fan_in + fan_out) if scheme.startswith("xavier") else min(1.0, fan_in / fan_out)


def initial_coefficients(layout: CoefficientLayout, scheme: str, leading: tuple[int, ...], like: Tensor) -> Tensor:
    """Coefficients of shape `(*leading, dim)` on the device of `like`, in at least float32."""
    variance = output_variance(scheme, layout.in_side.size, layout.out_side.size)
    result = like.new_zeros((*leading, layout.dim), dtype=torch.promote_types(like.dtype, torch.float32))
    if like.is_meta:
        return result
    for irrep_id, block in layout.blocks.items():
        values = result[..., block.span].unflatten(-1, block.shape)
        if scheme == "identity":
            rows, columns = (
                np.argsort(side.first_coordinates(irrep_id), kind="stable")[: min(block.shape[:2])]
                for side in (layout.out_side, layout.in_side)
            )
            values[..., rows, columns, 0] = 1
            continue
        _fill_with_unit_variance(values, scheme, block)
        variances = layout.boosts(irrep_id) * variance / math.prod(block.shape[1:])
        values *= values.new_tensor(np.sqrt(variances))[:, None, None]
    return result


def _fill_with_unit_variance(values: Tensor, scheme: str, block: Block) -> None:
    if scheme.endswith("uniform"):
        values.uniform_(-math.sqrt(3), math.sqrt(3))
    else:
        values.normal_()
    if scheme == "orthogonal":
        # Gram-Schmidt on the real form of a complex or quaternionic matrix keeps that form.
        m_out, m_in, size = block.shape
        units = values.new_tensor(block.irrep.units)
        real = rearrange(torch.einsum("...ois,sab->...oaib", values, units), "... o a i b -> ... (o a) (i b)")
        q, r = torch.linalg.qr(real if m_out >= m_in else real.mT)
        q = q * r.diagonal(dim1=-2, dim2=-1).sign().unsqueeze(-2)
        real = rearrange(q if m_out >= m_in else q.mT, "... (o a) (i b) -> ... o a i b", a=size, b=size)
        values.copy_(torch.einsum("...oaib,sab->...ois", real, units) * math.sqrt(max(m_out, m_in) / size))
