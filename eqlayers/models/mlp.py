"""The equivariant multilayer perceptron."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .._torch import has_hooks
from ..basis.initialization import output_variance
from ..functional.constants import Device
from ..functional.pointwise import Activation, is_scale_free, pointwise, second_moment
from ..functional.precision import full_precision
from ..nn import dead
from ..nn.activation import EquivActivation
from ..nn.batch_norm import EquivBatchNorm1d
from ..nn.chain import run_chain
from ..nn.dropout import EquivDropout, check_probability
from ..nn.gated import GatedProducts
from ..nn.linear import EquivLinear
from ..nn.normalization import EquivLayerNorm, EquivRMSNorm
from ..plans.catalogue import Catalogue
from ..plans.gains import FOR_UNIT_INPUT
from ..plans.hidden import HiddenLayer
from ..plans.sizes import InitialSizes, choose_sizes
from ..symmetry import Representation, RepresentationLike
from ..symmetry.e3nn_adapter import is_e3nn
from .calibration import calibrate
from .hidden import WithHiddenLayers

_NORMS = {"layer": EquivLayerNorm, "rms": EquivRMSNorm, "batch": EquivBatchNorm1d}


class _Options(NamedTuple):
    activation: Callable[[Tensor], Tensor]
    norm: str | None
    dropout: float
    bias: bool
    storage: str
    init: str
    out_gain: float


class EquivMLP(WithHiddenLayers):
    """Hidden layers of linear, norm, nonlinearity and dropout, then one more linear layer.

    For a width, the hidden fields are regular ones where the group is small, with smaller permutation fields in a
    narrow layer. Otherwise they are permutation fields that hold every irrep of the input and output, or else irreps
    with gates and tensor products.

    Args:
        in_rep: How the input `(..., in_rep.size)` transforms.
        out_rep: How the output `(..., out_rep.size)` transforms.
        hidden: One width, which is rounded up to whole fields, or one representation per hidden layer. A last
            width of at least the output's also gets as many copies of each irrep as the output has.
        activation: As for `EquivActivation`.
        norm: None, `"layer"`, `"rms"` or `"batch"`.
        dropout: The probability of dropping a hidden field in training.
        bias: Whether the linear layers, and layer norms, have biases.
        storage: As for `EquivLinear`.
        init: A scheme of `GroupHomomorphismBasis.initialize_params`. `"auto"` is `orthogonal`, scaled for the
            activation and corrected by a trial run, so that the outputs start with a spread of about 0.1.
        out_gain: A factor on the last layer's initial weight, and so on the initial outputs.

    Attributes:
        layers: The `nn.Sequential` of all the layers.

    Examples:
        >>> import torch, eqlayers as eq
        >>> G = eq.groups.orthogonal(3)
        >>> model = eq.EquivMLP(2 * G.standard_representation, G.trivial_representation, hidden=[64, 64])
        >>> model(torch.randn(5, 6)).shape
        torch.Size([5, 1])
    """

    layers: nn.Sequential
    _options: _Options

    def __init__(
        self,
        in_rep: RepresentationLike,
        out_rep: RepresentationLike,
        hidden: Sequence[int | RepresentationLike],
        *,
        activation: Activation = "relu",
        norm: str | None = None,
        dropout: float = 0.0,
        bias: bool = True,
        storage: str = "coefficients",
        init: str = "auto",
        out_gain: float = 1.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_rep, out_rep, device, dtype)
        if not isinstance(hidden, Sequence | np.ndarray) or isinstance(hidden, str) or is_e3nn(hidden):
            raise TypeError(f"hidden is a list of widths or representations, such as [256, 256]; got {hidden!r}.")
        if norm is not None and norm not in _NORMS:
            raise ValueError(f"norm is None or one of {list(_NORMS)}, got {norm!r}.")
        if not (isinstance(out_gain, Real) and 0 <= out_gain < math.inf):
            raise ValueError(f"out_gain is a finite number of at least 0, such as 0.1; got {out_gain!r}.")
        if not isinstance(bias, bool | np.bool_):
            raise TypeError(f"bias is True or False, got {bias!r}.")
        self._options = _Options(pointwise(activation), norm, check_probability(dropout), bias, storage, init, out_gain)
        # Centring takes away one invariant, so layer norm needs a second one for anything to be left.
        parts = self.choose_hidden(hidden, spans_output=True, invariants=2 if norm == "layer" else 0)
        self.layers = nn.Sequential(*parts.values())
        first, last = self.layers[0], self.layers[-1]
        assert isinstance(first, EquivLinear) and isinstance(last, EquivLinear)
        if not self.hidden:
            dead.warn_of_unreached_outputs(last, self._symmetry_name())
            return
        dead.warn_of_ignored_inputs(first)
        dead.warn_of_missing_irreps(last)
        if isinstance(self.hidden[-1], Representation) and self.hidden[-1].size >= self.out_rep.size:
            dead.warn_of_missing_copies(last)
        if init != "identity" and self._has_values():
            with self._at_full_precision():
                if init == "auto":
                    self._calibrate()
                if out_gain:
                    dead.warn_of_vanishing_outputs(nn.Sequential(*list(self.layers)[:-1]), last, last.gain, bias)

    def reset_parameters(self) -> None:
        """Draw new weights, as the constructor does. The architecture stays, also if a checkpoint has changed it."""
        for layer in self.layers:
            getattr(layer, "reset_parameters", lambda: None)()
        if self.hidden and self._options.init == "auto" and self._has_values():
            with self._at_full_precision():
                self._calibrate()

    def _calibrate(self) -> None:
        nonlinearities = [layer for layer in self.layers if isinstance(layer, EquivActivation | GatedProducts)]
        sizes = self._choose_sizes([isinstance(layer, GatedProducts) for layer in nonlinearities])
        calibrate(self.layers, sizes.outputs)

    def _has_values(self) -> bool:
        return not any(parameter.is_meta for parameter in self.parameters())

    @contextmanager
    def _at_full_precision(self) -> Iterator[None]:
        """For trial runs, which would take the rounding of half precision, autocast or TF32 for a signal."""
        dtype, wide = self._template.dtype, full_precision(self._template)
        if wide != dtype:
            self.to(wide)
        try:
            yield
        finally:
            if wide != dtype:
                self.to(dtype)

    def build(self, layers: Sequence[HiddenLayer], catalogue: Catalogue, **where: Any) -> dict[str, nn.Module]:
        activation, norm, dropout, bias, storage, init, _ = self._options
        _, gains, emphasis = self._choose_sizes([bool(layer.gated) for layer in layers])
        parts: list[nn.Module] = []

        def linear(source: Representation, target: Representation, gain: float) -> EquivLinear:
            scheme = "orthogonal" if init == "auto" else init
            if init == "auto":
                gain /= math.sqrt(output_variance(scheme, source.size, target.size))
            options: dict[str, Any] = {"storage": storage, "init": scheme, "gain": gain, "allow_dead_outputs": True}
            return EquivLinear(source, target, bias, **options, **where)

        previous = self.in_rep
        for layer, gain in zip(layers, gains):
            nonlinearity = self.nonlinearity(layer, catalogue, activation, emphasis, **where)
            parts.append(linear(previous, nonlinearity.in_rep, gain))
            if norm is not None:
                of_norm = {"bias": bias} if norm == "layer" else {}
                parts.append(_NORMS[norm](nonlinearity.in_rep, **of_norm, **where))
            parts.append(nonlinearity)
            previous = nonlinearity.out_rep
            if dropout:
                parts.append(EquivDropout(previous, dropout, **where))
        parts.append(linear(previous, self.out_rep, gains[-1]))
        return {f"layers.{number}": part for number, part in enumerate(parts)}

    def _choose_sizes(self, gated: Sequence[bool]) -> InitialSizes:
        options = self._options
        if options.init != "auto":
            return InitialSizes([], [1.0] * len(gated) + [options.out_gain], FOR_UNIT_INPUT)
        return choose_sizes(
            gated,
            partial(second_moment, options.activation),
            is_scale_free=is_scale_free(options.activation),
            has_norm=options.norm is not None,
            out_gain=options.out_gain,
        )

    def __getitem__(self, index: int | slice) -> nn.Module:
        """Of `layers`, for code that expects an `nn.Sequential`."""
        return self.layers[index]

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input)
        layers = self.layers
        if type(layers) is not nn.Sequential or has_hooks(layers):
            return layers(input)
        return run_chain(list(layers), input)
