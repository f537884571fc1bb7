"""The two references for an initialized network: its plain twin, and its moments predicted without weights."""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import eqlayers as eq

from ..variants import equivariant_layers


@torch.no_grad()
def plain_twin(network: nn.Module) -> nn.Module:
    """The same network with free weights from `torch.nn.init`. Not for training, which would project them."""
    twin = eq.convert_storage(copy.deepcopy(network), "dense")
    for layer in equivariant_layers(twin):
        layer.weight.copy_(_torch_weight(layer))
    return twin


def ideal_twin(network: nn.Module) -> nn.Module:
    """The same network with each linear layer replaced by Gaussian noise of the variance that it should give.

    This is the mean-field recursion, irrep by irrep, with the integrals over the nonlinearities done by sampling.
    """
    twin = copy.deepcopy(network)
    for layer in equivariant_layers(twin):
        layer.forward = partial(_Noise.apply, layer.basis.Q_in_inv, variances(layer), layer.basis.Q_out)  # type: ignore[method-assign]
    return twin


def variances(layer: eq.EquivLinear) -> Tensor:
    """`(out, in)`: how much of each input coordinate's square an output coordinate gets, both isotypic.

    By Schur's lemma an irrep feeds only itself. On white input, a field that is reached gets in all what
    torch's scheme gives a dense layer.
    """
    basis = layer.basis
    shares = np.zeros((layer.out_features, layer.in_features))
    for block in basis.iso_blocks.values():
        shares[block["out_slice"], block["in_slice"]] = 1 / (block["mul_in"] * block["irrep_dim"])
    overlap = basis.out_rep.change_of_basis**2
    reached = overlap @ shares.sum(axis=1)
    for run in basis.out_rep.runs:
        reached[run.index] = reached[run.index].mean(axis=1, keepdims=True)
    dense = _torch_weight(layer)
    return dense.new_tensor(shares / np.maximum(reached @ overlap, 1e-12)[:, None]) * dense.square().sum(1).mean()


def _torch_weight(layer: eq.EquivLinear) -> Tensor:
    fill = nn.init.eye_ if layer.init == "identity" else getattr(nn.init, f"{layer.init}_")
    return layer.gain * fill(torch.empty(layer.out_features, layer.in_features))


class _Noise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, Q_in_inv: Tensor, shares: Tensor, Q_out: Tensor, x: Tensor) -> Tensor:
        ctx.save_for_backward(Q_in_inv, shares, Q_out)
        return _draw((x @ Q_in_inv.T).square() @ shares.T) @ Q_out.T

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, None, Tensor]:
        Q_in_inv, shares, Q_out = ctx.saved_tensors
        return None, None, None, _draw((gradient @ Q_out).square() @ shares) @ Q_in_inv


def _draw(variance: Tensor) -> Tensor:
    return torch.randn_like(variance) * variance.sqrt()
