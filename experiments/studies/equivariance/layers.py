"""One instance of each layer type, and its error."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

import eqlayers as eq

CONTROL = "nn.Linear (control)"
HEADS = 2
LAYERS: dict[str, Callable[[eq.Representation], nn.Module]] = {
    "EquivLinear": lambda rep: eq.EquivLinear(rep, rep),
    "EquivBilinear": lambda rep: eq.EquivBilinear(rep, rep, rep),
    "EquivActivation": eq.EquivActivation,
    "EquivDropout": eq.EquivDropout,
    "EquivLayerNorm": eq.EquivLayerNorm,
    "EquivRMSNorm": eq.EquivRMSNorm,
    "EquivBatchNorm1d": eq.EquivBatchNorm1d,
    "InvariantPool": eq.InvariantPool,
    "EquivMLP": lambda rep: eq.EquivMLP(rep, rep, [64, 64]),
    "EquivMultiheadAttention": lambda rep: eq.EquivMultiheadAttention(rep, HEADS),
    "EquivTransformerEncoderLayer": lambda rep: eq.EquivTransformerEncoderLayer(rep, HEADS, 64),
    "EquivTransformerDecoderLayer": lambda rep: eq.EquivTransformerDecoderLayer(rep, HEADS, 64),
}


def layer_errors(
    field: eq.Representation, storages: list[str], dtypes: list[str], seed: int
) -> Iterator[dict[str, Any]]:
    """Rows for layers in training mode, on copies of `field` and scalars, and for the control."""
    rep = 2 * HEADS * (field + field.symmetry.trivial_representation)
    torch.manual_seed(seed)
    shared = {"group": str(rep.symmetry), "seed": seed}
    for name, make in LAYERS.items():
        for dtype in dtypes:
            layer = make(rep).to(getattr(torch, dtype))
            # Biases start at zero and the scales of norms at one, which would hide a fault in either.
            for parameter in layer.parameters():
                parameter.detach().add_(torch.randn_like(parameter), alpha=0.1)
            for storage in storages:
                error = eq.equivariance_error(eq.convert_storage(layer, storage))
                yield {"layer": name, "model": storage, "dtype": dtype, **shared, "error": error}
    for dtype in dtypes:
        error = eq.equivariance_error(nn.Linear(rep.size, rep.size, dtype=getattr(torch, dtype)), rep, rep)
        yield {"layer": CONTROL, "model": "plain", "dtype": dtype, **shared, "error": error}
