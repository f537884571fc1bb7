"""The two references for an initialized network: its plain twin, and its moments predicted without weights."""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import eqlayers as eq

from ..variants import equivariant_layers


@torch.no_grad()
def plain_twin(network: nn.Module) -> nn.Module:
    """The same network with free weights from `torch.nn.init`, which do not train."""
    twin = copy.deepcopy(network)
    for layer in equivariant_layers(twin):
        layer.forward = partial(F.linear, weight=_torch_weight(layer))  # type: ignore[method-assign]
    return twin


def ideal_twin(network: nn.Module, is_corrected: bool = False) -> nn.Module:
    """The same network with each linear layer replaced by Gaussian noise of the covariance that it should give.

    This is the mean-field recursion, irrep by irrep, with the integrals over the nonlinearities done by sampling.
    Like that theory, it takes samples to be independent of each other, and gradients of the forward pass.

    Args:
        is_corrected: Whether a trial run has rescaled the weights, so that their sizes are not their scheme's.
    """
    twin = copy.deepcopy(network)
    for layer in equivariant_layers(twin):
        deviations = _held_deviations(layer) if is_corrected else _deviations(layer)
        layer.forward = partial(_Noise.apply, layer.basis, deviations)  # type: ignore[method-assign]
    return twin


def _held_deviations(layer: eq.EquivLinear) -> Tensor:
    """The root mean square of the coefficients that feed each isotypic output coordinate."""
    coefficients, deviations = layer.operands()[0].detach(), torch.zeros(layer.out_features)
    for block in layer.basis.iso_blocks.values():
        deviations[block["out_slice"]] = coefficients[block["hom_basis_slice"]].square().mean().sqrt()
    return deviations


def _deviations(layer: eq.EquivLinear) -> Tensor:
    """The standard deviation of the coefficients that feed each isotypic output coordinate.

    On white input, a field that is reached should get in all what torch's scheme gives a dense layer.
    """
    basis, fan_in = layer.basis, np.zeros(layer.out_features)
    for block in basis.iso_blocks.values():
        fan_in[block["out_slice"]] = block["mul_in"] * block["dim_endo_basis"]
    overlap = basis.out_rep.change_of_basis**2
    reached = overlap @ (fan_in > 0)
    for run in basis.out_rep.runs:
        reached[run.index] = reached[run.index].mean(axis=1, keepdims=True)
    dense = _torch_weight(layer)
    return (dense.square().sum(1).mean() / dense.new_tensor(fan_in * (reached @ overlap)).clamp(min=1e-12)).sqrt()


def _torch_weight(layer: eq.EquivLinear) -> Tensor:
    fill = nn.init.eye_ if layer.init == "identity" else getattr(nn.init, f"{layer.init}_")
    return layer.gain * fill(torch.empty(layer.out_features, layer.in_features))


class _Noise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, basis: eq.GroupHomomorphismBasis, deviations: Tensor, x: Tensor) -> Tensor:
        ctx.basis, ctx.deviations, ctx.tensors = basis, deviations, basis.tensor_cache
        y = _mix(basis, ctx.tensors, x @ ctx.tensors.Q_in_inv.T, "in", "out")
        return (y * deviations) @ ctx.tensors.Q_out.T

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        x = _mix(ctx.basis, ctx.tensors, (gradient @ ctx.tensors.Q_out) * ctx.deviations, "out", "in")
        return None, None, x @ ctx.tensors.Q_in_inv


def _mix(
    basis: eq.GroupHomomorphismBasis, tensors: eq.IsotypicTensorCache, x: Tensor, source: str, target: str
) -> Tensor:
    """Each copy of an irrep in the target as a standard normal combination of its copies in the source."""
    result = x.new_zeros(*x.shape[:-1], getattr(basis, f"{target}_rep").size)
    for irrep, block in basis.iso_blocks.items():
        size = block["irrep_dim"]
        copies = x[..., block[f"{source}_slice"]].unflatten(-1, (-1, size))
        turned = torch.einsum("sab,...mb->...sma", tensors.endo_basis_flat[irrep].view(-1, size, size), copies)
        # The triangular factor has the same Gram matrix in a few rows, so it needs few random numbers.
        factor = torch.linalg.qr(turned.flatten(-3, -2), mode="r").R
        noise = torch.randn(*x.shape[:-1], block[f"mul_{target}"], factor.shape[-2])
        result[..., block[f"{target}_slice"]] = (noise @ factor).flatten(-2)
    return result
