"""A trial run of a new network on white noise, which corrects the scales that theory gets wrong.

The initializer assumes many independent features. A layer of a few large fields drifts from that, and products of a few
inputs are far from it: a volume between points, summed over their orders, comes out a thousand times smaller. Left so,
it would drown in the rounding of its neighbours.
"""

import copy
import math
from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from ..nn.batch_norm import EquivBatchNorm1d
from ..nn.gated import GatedProducts
from ..nn.linear import EquivLinear
from ..symmetry.irreps import IrrepId
from ..symmetry.matrices import gaussian

_SAMPLES = 128
_TOLERATED = 4.0
"""Variances within this factor of the right one are left alone."""

_MAX_FADED_FACTOR = 3.0
"""For an irrep that the input holds. It fades through many ReLUs while its gradient does not, so more would make the
gradient explode."""

_SMALL_INVARIANT = 1 / _TOLERATED
"""The variance to which a smaller invariant output is raised. The further, the larger the O(5) task's error."""

_ONE_SIDED = 0.96
"""The mean sign of a field that has only one entry in fifty on the other side of zero."""

_FAINT = 1e-3
"""A hidden variance below this is left alone, since raising it would spread its rounding over the later layers."""

_FAINT_IRREP = 3e-5
"""The same for one irrep. The products of a deep network start above it."""

_ROUNDING = 1e-8
"""An output's variance below this may be nothing but rounding."""


@torch.no_grad()
def calibrate(layers: nn.Sequential, sizes: Sequence[float]) -> None:
    """Rescale the linear layers whose outputs are far from their `sizes`, which are root mean squares.

    The last layer and those between gated ones are rescaled irrep by irrep. A pointwise activation needs only the
    variance of whole fields.
    """
    first, *later = linear = [layer for layer in layers if isinstance(layer, EquivLinear)]
    is_gated = any(isinstance(layer, GatedProducts) for layer in layers)
    features = first.stored()[0].new_tensor(gaussian(_SAMPLES, first.in_features))
    was_training = layers.training
    wanted = dict(zip(linear, sizes))
    for layer in layers.eval():
        if isinstance(layer, EquivLinear) and (size := wanted.get(layer)):
            is_last = layer is linear[-1]
            if not is_last:
                _centre_one_sided_fields(layer, features, is_last=layer is linear[-2])
            if layer in later and (is_last or is_gated):
                _rescale_irreps(layer, layer(features) / size, is_last, given=first.basis.layout.in_side.irreps)
            elif layer in later and _is_off(variance := float(layer(features).square().mean()) / size**2, _FAINT):
                layer.stored()[0].mul_(variance**-0.5)
        # Batch norm runs as it will in training, on a copy that takes the update of its statistics.
        features = (copy.deepcopy(layer).train() if isinstance(layer, EquivBatchNorm1d) else layer)(features)
    layers.train(was_training)


def _is_off(variance: float, least: float) -> bool:
    return variance > least and not 1 / _TOLERATED < variance < _TOLERATED


def _rescale_irreps(layer: EquivLinear, outputs: Tensor, is_last: bool, given: Collection[IrrepId]) -> None:
    """Correct each irrep whose variance in `outputs` is far from one. `given` are the irreps of the network's input.

    Hidden scalars stay as they come: raising the dot products of vectors to full size doubles the error on few samples.
    """
    coefficients, is_changed = layer.operands()[0].clone(), False
    for irrep_id, variance in _variances(layer, outputs).items():
        block = layer.basis.layout.blocks[irrep_id]
        if _is_off(variance, _ROUNDING if is_last else _FAINT_IRREP) and (is_last or not block.irrep.is_trivial):
            wanted = _SMALL_INVARIANT if block.irrep.is_trivial and variance < 1 else 1.0
            limit = _MAX_FADED_FACTOR if irrep_id in given else math.inf
            coefficients[block.span] *= min(math.sqrt(wanted / variance), limit)
            is_changed = True
    if is_changed:
        _store(layer, coefficients)


def _centre_one_sided_fields(layer: EquivLinear, features: Tensor, is_last: bool) -> None:
    """Shrink the mean of each permutation field that lies nearly all on one side of zero, to the size of its spread.

    One number shifts the whole field, so in a layer of a few large fields that happens to all of them often enough.
    Below zero, a ReLU leaves it dead. Above, it is linear, which in the last hidden layer costs outputs their rank.
    """
    layout, outputs = layer.basis.layout, layer(features)
    coefficients, is_changed = layer.operands()[0].clone(), False
    for block in (block for block in layout.blocks.values() if block.irrep.is_trivial):
        rows = coefficients[block.span].view(block.shape)
        for holder in layout.out_side.holders[block.irrep.id]:
            field, coordinates = layer.out_rep.runs[holder.run]
            if field.is_permutation and field.size > 1:
                fields = outputs[:, torch.tensor(coordinates, device=outputs.device)]  # (samples, copies, size)
                means = fields.mean(2, keepdim=True)
                ratios = ((fields - means).square().mean((0, 2)) / means.square().mean((0, 2))).sqrt()
                side = fields.sign().mean((0, 2))
                is_one_sided = ((side.abs() if is_last else -side) > _ONE_SIDED) & (ratios.square() > _FAINT)
                rows[holder.start : holder.start + len(coordinates)] *= torch.where(is_one_sided, ratios, 1)[
                    :, None, None
                ]
                is_changed |= bool(is_one_sided.any())
    if is_changed:
        _store(layer, coefficients)


def _store(layer: EquivLinear, coefficients: Tensor) -> None:
    is_dense = layer.storage == "dense"
    layer.stored()[0].copy_(layer.basis(coefficients) if is_dense else coefficients / layer.coefficient_scale)


def _variances(layer: EquivLinear, outputs: Tensor) -> dict[IrrepId, float]:
    """The mean square of each irrep in the outputs `(samples, size)`, over the one that the initializer aims at."""
    layout, values = layer.basis.layout, outputs.cpu().double().numpy()
    squares = {
        irrep_id: (layout.out_side.components_in(irrep_id, values) ** 2).mean((0, 2)) for irrep_id in layout.blocks
    }
    return {irrep_id: float(found.sum() / layout.boosts(irrep_id).sum()) for irrep_id, found in squares.items()}
