"""The hidden nonlinearity for fields that are not permutations: gates, dot products and tensor products."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from ..basis.constants import Device
from ..symmetry.field import Field
from ..symmetry.irreps import IrrepId
from ..symmetry.products import Factor, Product, Tables, irrep_ids
from .activation import Activation, pointwise, sample
from .channels import ChannelProducts, Slots, site_dot, site_scale
from .module import EquivModule, check_width

_MAX_TABLES = 12


def second_moment(function: Callable[[Tensor], Tensor]) -> float:
    """The mean of `function(z) ** 2` for standard normal `z`."""
    quantiles = (torch.arange(2000, dtype=torch.float32, device="cpu") + 0.5) / 2000
    return float(sample(function, torch.special.ndtri(quantiles)).square().mean())


class GatedProducts(EquivModule):
    """Takes its operands from the linear layer before it, and gives the next one a choice of results.

    A permutation field passes through the activation. Any other field `v` comes with a partner `w` and a
    scalar `s` for each site, and gives `activation(z)` and `v * sigmoid(√strength z)` for `z = s + strength * v·w`.
    Further operands give `strength` times the products of a scalar and a field, and of two fields.

    Args:
        hidden: The fields that pass through, with their copies.
        wanted: The irreps that products of two fields should give.
        strength: Below one, it keeps a deep stack of products from exploding at the start.
    """

    def __init__(
        self,
        hidden: Sequence[tuple[Factor, int]],
        wanted: set[IrrepId],
        tables: Tables,
        activation: Activation,
        strength: float,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        symmetry = hidden[0][0].field.symmetry
        plain = [(factor.field, copies) for factor, copies in hidden if factor.field.is_permutation]
        gated = [(factor, copies) for factor, copies in hidden if not factor.field.is_permutation]
        fields = [(factor.field, copies) for factor, copies in gated]
        gates = [(factor.sites, copies) for factor, copies in gated]
        products = _products(gated, wanted - irrep_ids(symmetry.trivial_representation.fields), tables)
        left, right = [(p.left, c) for p, c in products], [(p.right, c) for p, c in products]
        results = [(field, copies) for p, copies in products for field in p.outputs]
        inputs = Slots(symmetry, [*plain, *fields, *fields, *gates, *left, *right])
        outputs = Slots(symmetry, [*plain, *gates, *fields, *results])
        super().__init__(inputs.rep, outputs.rep, device, dtype)
        self.activation = pointwise(activation, device, dtype)
        self._inputs, self._outputs = inputs, outputs
        self._counts = (len(plain), len(gated), len(products))
        self._slope = math.sqrt(strength)
        moment = second_moment(pointwise(activation))
        self._products = ChannelProducts(products, strength * math.sqrt(moment), self.constant)
        # The gates make up for the weak products, so that every field leaves with the activation's moment.
        diluted: dict[Field, float] = defaultdict(float)
        for field, copies in results:
            diluted[field] += copies * (1 - strength**2)
        self._gating = [
            (
                factor.sites.size,
                factor.field.size,
                strength * math.sqrt(factor.sites.size / factor.field.size),
                math.sqrt(moment * (1 + diluted[factor.field] / copies) / second_moment(self._gate)),
            )
            for factor, copies in gated
        ]

    def _gate(self, z: Tensor) -> Tensor:
        return (z * self._slope).sigmoid()

    def forward(self, input: Tensor) -> Tensor:
        check_width(self, input, self.in_rep)
        slots = iter(self._inputs.split(input))
        plain, gated, products = self._counts
        values, fields, partners, scalars, left, right = (
            [next(slots) for _ in range(count)] for count in (plain, gated, gated, gated, products, products)
        )
        scaled = []
        for v, w, s, (sites, size, strength, gain) in zip(fields, partners, scalars, self._gating):
            values.append(s.add(site_dot(v, w, sites, size), alpha=strength))
            scaled.append(site_scale(self._gate(values[-1]) * gain, v, sites, size))
        activated = [self.activation(value) for value in values]
        return self._outputs.merge(activated + scaled + self._products(left, right), input)

    def fingerprint(self) -> list[float]:
        return super().fingerprint() + self._products.fingerprint


def _products(gated: Sequence[tuple[Factor, int]], wanted: set[IrrepId], tables: Tables) -> list[tuple[Product, int]]:
    scalings = [(Product(f.sites, f.field, (f.field,)), math.ceil(copies / 2)) for f, copies in gated]
    whole = [(factor.field, copies) for factor, copies in gated if factor.sites.size == 1]
    pairs = [
        (product, math.ceil(min(m, n) / 2))
        for (a, m), (b, n) in combinations_with_replacement(whole, 2)
        if (product := tables.product(a, b, wanted))
    ]
    # Each table costs a few calls, so beyond the first ones only those that give something new are kept.
    known = {field for field, _ in whole}
    return scalings + [pair for k, pair in enumerate(pairs) if k < _MAX_TABLES or set(pair[0].outputs) - known]
