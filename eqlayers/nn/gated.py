"""The hidden nonlinearity for fields that are not permutations."""

from dataclasses import asdict

import torch
from torch import Tensor

from ..functional.constants import Device
from ..functional.gate import Gate
from ..functional.lazy import Lazy
from ..functional.packing import Step, by_samples, transposed
from ..functional.pointwise import Activation, gate_moment, pointwise, second_moment
from ..plans.cost import PRICES
from ..plans.gains import FOR_UNIT_INPUT, Emphasis, Gains, choose_gains
from ..plans.hidden import HiddenLayer
from ..plans.products import Slots, fingerprint
from ..weights import records
from .module import EquivModule


class GatedProducts(EquivModule):
    """Takes its operands from the linear layer before it, and gives the next one a choice of results.

    `functional/gate.py` has the formula.

    Args:
        layer: The fields and the products.
        depth: The number of hidden layers in the network.
        emphasis: Factors on the default gains.
    """

    def __init__(
        self,
        layer: HiddenLayer,
        depth: int,
        activation: Activation,
        emphasis: Emphasis = FOR_UNIT_INPUT,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        symmetry = layer.fields[0][0].field.symmetry
        inputs, outputs = Slots(symmetry, layer.inputs), Slots(symmetry, layer.outputs)
        super().__init__(inputs.rep, outputs.rep, device, dtype)
        self.layer, self.depth = layer, depth
        self.activation = pointwise(activation, device, dtype)
        self.activation_moment = second_moment(pointwise(activation))
        self._slots, self._sizes = (inputs, outputs), (inputs.rep.size, outputs.rep.size)
        self._fingerprint = fingerprint(product.table for product, _ in layer.products)
        self.emphasize(emphasis)

    def emphasize(self, emphasis: Emphasis) -> None:
        """Take the default gains, with these factors."""
        self.gains = choose_gains(self.layer, self.depth, emphasis, self.activation_moment, gate_moment)
        self._forget_record()

    @property
    def gains(self) -> Gains:
        return self._gains

    @gains.setter
    def gains(self, gains: Gains) -> None:
        self._gains = gains
        self._gate = Lazy(Gate, self.layer, gains, *self._slots, self.constant, shape=self._sizes)

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input)
        return by_samples(self._on_samples, input, self._sizes, max(self._sizes))

    def _on_samples(self, samples: Tensor) -> Tensor:
        return transposed(self._on_packed(transposed(samples)))

    def _on_packed(self, x: Tensor) -> Tensor:
        return self._gate.get().apply(self.activation, self.widened(x), x)

    def packed_step(self, chain_input: Tensor) -> Step:
        return self._on_packed

    def packed_saving(self, batch: int, hardware: str) -> float:
        """Its two transpositions, in both passes."""
        price = PRICES[hardware]
        return 4 * price.calls + batch * sum(self._sizes) * price.features

    def architecture(self) -> records.Record:
        return {"gains": asdict(self.gains)}

    def restore(self, record: records.Record) -> None:
        self.gains = Gains(**record["gains"])
