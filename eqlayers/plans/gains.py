"""The fixed numbers of a gated layer, and their default choice. Checkpoints record them."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from ..symmetry.field import Field
from ..symmetry.products import character
from .hidden import HiddenLayer

BOUND = 3.0
"""Products are quadratic in features below this root mean square, and linear in larger ones. Standardized data
stays below it."""

_DIGITS = 4
"""Moments are measured in float32, and rounding makes the gains the same on every machine."""


@dataclass(frozen=True)
class Gains:
    """The numbers in the formulas of `GatedProducts`. The lists go by gated field."""

    bound: float
    slope: float
    dots: list[float]
    fields: list[float]
    products: float


def choose_gains(
    layer: HiddenLayer, depth: int, activation_moment: float, gate_moment: Callable[[float], float]
) -> Gains:
    """Gains with which each gated field leaves with the activation's mean square, if it enters with one.

    Args:
        depth: The number of hidden layers. The deeper the network, the weaker its products start.
        activation_moment: The mean square of the activation on standard normal input.
        gate_moment: The same for `sigmoid(slope * z)`, as a function of the slope.
    """
    strength = 1 / max(depth, 2)
    slope = _rounded(math.sqrt(strength))
    gate_gain = math.sqrt(activation_moment / gate_moment(slope))
    # The gates make up for the weak products that share the next layer's weights with them.
    carried = _copies_by_kind([(factor.field, copies) for factor, copies in layer.gated])
    made = _copies_by_kind([(field, copies) for product, copies in layer.products for field in product.outputs])
    kinds = [character(factor.field) for factor, _ in layer.gated]
    return Gains(
        bound=BOUND,
        slope=slope,
        dots=[_rounded(strength * math.sqrt(factor.sites.size / factor.field.size)) for factor, _ in layer.gated],
        fields=[_rounded(gate_gain * math.sqrt(1 + (1 - strength**2) * made[kind] / carried[kind])) for kind in kinds],
        products=_rounded(strength * math.sqrt(activation_moment)),
    )


def _copies_by_kind(slots: list[tuple[Field, int]]) -> Counter[tuple[float, ...]]:
    counts: Counter[tuple[float, ...]] = Counter()
    for field, copies in slots:
        counts[character(field)] += copies
    return counts


def _rounded(gain: float) -> float:
    return float(f"{gain:.{_DIGITS}g}")
