"""The hidden nonlinearity for fields that are not permutations: gates, dot products and tensor products."""

from dataclasses import asdict

import torch
from torch import Tensor

from ..basis.constants import Device
from ..functional.pointwise import Activation, gate_moment, pointwise, second_moment
from ..functional.squares import squared_norms
from ..plans.gains import Gains, choose_gains
from ..plans.hidden import HiddenLayer
from ..weights import records
from .channels import ChannelProducts, Slots, site_dot, site_scale
from .module import EquivModule, check_input


class GatedProducts(EquivModule):
    """Takes its operands from the linear layer before it, and gives the next one a choice of results.

    A permutation field passes through the activation. Any other field `v` comes with a partner `w` and a scalar `s`
    for each site. Further operands `a` and `b` come in pairs. With the names of `Gains`, the results are

        z = s + dots * v·(d w)
        activation(z),   fields * v * sigmoid(slope * d z),   products * (d a) ⊗ b

    The damping `d` is one invariant number for each sample. While the root mean square `r` of the input is below the
    bound, it is near one, so that polynomials are easy to fit. Then it turns smoothly into `1 / r`. So the results of
    a large input are those of a standard one, scaled up, where undamped products would square it at each layer.

    Args:
        layer: The fields and the products.
        depth: The number of hidden layers in the network.
    """

    def __init__(
        self,
        layer: HiddenLayer,
        depth: int,
        activation: Activation,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        symmetry = layer.fields[0][0].field.symmetry
        inputs, outputs = Slots(symmetry, layer.inputs), Slots(symmetry, layer.outputs)
        super().__init__(inputs.rep, outputs.rep, device, dtype)
        self.layer, self.depth = layer, depth
        self.activation = pointwise(activation, device, dtype)
        self.activation_moment = second_moment(pointwise(activation))
        self._inputs, self._outputs = inputs, outputs
        self._counts = (len(layer.plain), len(layer.gated), len(layer.products))
        self._shapes = [(factor.sites.size, factor.field.size) for factor, _ in layer.gated]
        self._products = ChannelProducts(layer.products, 1.0, self.constant)
        self.gains = choose_gains(layer, depth, self.activation_moment, gate_moment)

    def forward(self, input: Tensor) -> Tensor:
        check_input(self, input, self.in_rep)
        gains, (plain, gated, products) = self.gains, self._counts
        slots = iter(self._inputs.split(input))  # Each is (field size, batch, copies).
        values, fields, partners, scalars, left, right = (
            [next(slots) for _ in range(count)] for count in (plain, gated, gated, gated, products, products)
        )
        damping = self._damping(input)
        slope, scaled = gains.slope * damping, []
        for k, (sites, size) in enumerate(self._shapes):
            z = scalars[k] + site_dot(fields[k], partners[k] * (gains.dots[k] * damping), sites, size)
            gate = (z * slope).sigmoid()
            values.append(z)
            scaled.append(site_scale(gate * gains.fields[k], fields[k], sites, size))
        activated = [self.activation(value) for value in values]
        # The gain goes onto an operand, so that a product does not overflow before it is made small.
        factor = gains.products * damping
        results = self._products([a * factor for a in left], right)
        return self._outputs.merge(activated + scaled + results, input)

    def _damping(self, input: Tensor) -> Tensor:
        """`(batch, 1)`."""
        rows, bound = self.widened(input).reshape(-1, self.in_rep.size), self.gains.bound
        excess = squared_norms(rows) / (self.in_rep.size * bound**2)  # (r / bound) ** 2
        knee = (excess + (1 + excess).reciprocal()).rsqrt()  # From 1 to bound / r, with a flat start.
        return (knee * (1 / bound + (1 - 1 / bound) * knee * knee)).type_as(input)

    def fingerprint(self) -> list[float]:
        return super().fingerprint() + self._products.fingerprint

    def architecture(self) -> records.Record:
        return {"gains": asdict(self.gains)}

    def restore(self, record: records.Record) -> None:
        self.gains = Gains(**record["gains"])
