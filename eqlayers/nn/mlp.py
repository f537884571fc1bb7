"""The equivariant multilayer perceptron."""

import math
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..basis.constants import Device
from ..basis.initialization import output_variance
from ..symmetry import Representation, RepresentationLike
from ..symmetry.matrices import gaussian, listed
from ..symmetry.products import irrep_ids
from .activation import Activation, pointwise
from .dropout import EquivDropout, check_probability
from .gated import second_moment
from .hidden import HiddenLayers
from .linear import DeadOutputWarning, EquivLinear, dead_outputs_expected, warn_of_missing_irreps
from .module import EquivModule, check_width
from .normalization import EquivBatchNorm1d, EquivLayerNorm, EquivRMSNorm

_NORMS = {"layer": EquivLayerNorm, "rms": EquivRMSNorm, "batch": EquivBatchNorm1d}


class EquivMLP(EquivModule):
    """Hidden layers of linear, norm, nonlinearity and dropout, then one more linear layer.

    For a width, the hidden fields are regular ones where the group is small, other permutation fields where
    those hold every irrep of the input and output, and otherwise irreps with gates and tensor products.

    Args:
        in_rep: How the input `(..., in_rep.size)` transforms.
        out_rep: How the output `(..., out_rep.size)` transforms.
        hidden: One width, which is rounded up to whole fields, or one representation per hidden layer.
        activation: As for `EquivActivation`.
        norm: None, `"layer"`, `"rms"` or `"batch"`.
        dropout: The probability of dropping a hidden field in training.
        storage: As for `EquivLinear`.
        init: A scheme of `GroupHomomorphismBasis.initialize_params`. `"auto"` is `orthogonal`, scaled for the
            activation so that every layer's output starts with unit variance.

    Attributes:
        layers: The `nn.Sequential` of all the layers.

    Examples:
        >>> import torch, eqlayers as eq
        >>> G = eq.groups.orthogonal(3)
        >>> model = eq.EquivMLP(2 * G.standard_representation, G.trivial_representation, hidden=[64, 64])
        >>> model(torch.randn(5, 6)).shape
        torch.Size([5, 1])
    """

    def __init__(
        self,
        in_rep: RepresentationLike,
        out_rep: RepresentationLike,
        hidden: Sequence[int | RepresentationLike],
        *,
        activation: Activation = "relu",
        norm: str | None = None,
        dropout: float = 0.0,
        storage: str = "coefficients",
        init: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_rep, out_rep, device, dtype)
        if not isinstance(hidden, Sequence | np.ndarray) or isinstance(hidden, str):
            raise TypeError(f"hidden is a list of widths or representations, such as [256, 256]; got {hidden!r}.")
        if norm is not None and norm not in _NORMS:
            raise ValueError(f"norm is None or one of {list(_NORMS)}, got {norm!r}.")
        where: dict[str, Any] = {"device": device, "dtype": dtype}
        builder = HiddenLayers(self.in_rep, self.out_rep, len(hidden), activation, **where)
        after_activation = 1 / second_moment(pointwise(activation))

        def linear(source: Representation, target: Representation) -> EquivLinear:
            if init != "auto":
                return EquivLinear(source, target, storage=storage, init=init, **where)
            wanted = after_activation if layers else 1.0
            gain = math.sqrt(wanted / output_variance("orthogonal", source.size, target.size))
            return EquivLinear(source, target, storage=storage, init="orthogonal", gain=gain, **where)

        layers: list[nn.Module] = []
        previous = self.in_rep
        for entry in hidden:
            nonlinearity = builder.after(previous, entry)
            is_fed = irrep_ids(previous.fields) & irrep_ids(nonlinearity.in_rep.fields)
            with dead_outputs_expected() if is_fed else nullcontext():
                layers.append(linear(previous, nonlinearity.in_rep))
            if norm is not None:
                layers.append(_NORMS[norm](nonlinearity.in_rep, **where))
            layers.append(nonlinearity)
            previous = nonlinearity.out_rep
            if check_probability(dropout):
                layers.append(EquivDropout(previous, dropout, **where))
        last = linear(previous, self.out_rep)
        warn_of_missing_irreps(last)
        self.layers = nn.Sequential(*layers, last)
        if layers and init != "identity" and not self._template.is_meta and self._template.dtype.itemsize >= 4:
            self._warn_of_vanishing_outputs(last)

    @torch.no_grad()
    def _warn_of_vanishing_outputs(self, last: EquivLinear) -> None:
        """Outputs that the symmetry forces to zero, or that need more products, show only in a trial run."""
        features = self.eval().layers[:-1](self._template.new_tensor(gaussian(32, self.in_rep.size)))
        self.train()
        noise = 1e-5 * features.square().mean().sqrt() * last.gain * min(1, last.in_features / last.out_features) ** 0.5
        vanishes = (last(features).square().mean(0).sqrt() < noise).cpu().numpy()
        layout = last.basis.layout
        fields = [frame.coordinates for frame in layout.target.frames if layout.reached(frame)]
        if dead := [i for index in fields for i in index[vanishes[index].all(1)].ravel()]:
            warnings.warn(
                f"Outputs {listed(np.array(dead))} of {self._symmetry_name()} are dead: they start as zero for every "
                "input. Either the symmetry forces that, as for a torque from a single vector, or they need more "
                "or wider hidden layers.",
                DeadOutputWarning,
                stacklevel=4,
            )

    def forward(self, input: Tensor) -> Tensor:
        check_width(self, input, self.in_rep)
        return self.layers(input)
