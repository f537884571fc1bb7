"""The fixed numbers of a gated layer, and their default choice. Checkpoints record them."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..symmetry.field import Field
from ..symmetry.products import character
from .hidden import HiddenLayer

BOUND = 3.0
"""Products are quadratic in features below this root mean square, and linear in larger ones. Features of size one stay
below it."""

_DIGITS = 4
"""Moments are measured in float32, and rounding makes the gains the same on every machine."""


class Emphasis(NamedTuple):
    """Factors on the gains that suit an input of size one."""

    input: float = 1.0
    bound: float = 1.0
    dots: float = 1.0
    slope: float = 1.0


FOR_UNIT_INPUT = Emphasis()

FOR_SMALL_INPUT = Emphasis(input=3.0, bound=0.5, dots=12.0, slope=0.4)
"""For an MLP that starts as `sizes.GATED` says.

- A weight between irreps sums far fewer inputs than a plain one of that width, so the same step changes its output
  less. With a factor after it, and a start that is as much smaller, it learns as soon.
- The bound follows the features down, so that a large input is damped as soon.
- Dot products would shrink with the square of the size, and functions of lengths and angles need them at full size.
- Flat gates keep the network near a polynomial, which helps on few samples.
"""


@dataclass(frozen=True)
class Gains:
    """The numbers in the formulas of `GatedProducts`. The lists go by gated field."""

    input: float
    bound: float
    tail: float
    slope: float
    dots: list[float]
    fields: list[float]
    products: float


def choose_gains(
    layer: HiddenLayer, depth: int, emphasis: Emphasis, activation_moment: float, gate_moment: Callable[[float], float]
) -> Gains:
    """Gains with which each gated field leaves with the activation's mean square, if it enters with one.

    Args:
        depth: The number of hidden layers. The deeper the network, the weaker its products start.
        activation_moment: The mean square of the activation on standard normal input.
        gate_moment: The same for `sigmoid(slope * z)`, as a function of the slope.
    """
    strength = 1 / max(depth, 2)
    slope = _rounded(emphasis.slope * math.sqrt(strength))
    dot_gain = emphasis.dots * strength
    gate_gain = math.sqrt(activation_moment / gate_moment(slope))
    # The gates make up for the weak products that share the next layer's weights with them.
    carried = _copies_by_kind([(factor.field, copies) for factor, copies in layer.gated])
    made = _copies_by_kind([(field, copies) for product, copies in layer.products for field in product.outputs])
    kinds = [character(factor.field) for factor, _ in layer.gated]
    return Gains(
        input=emphasis.input,
        bound=emphasis.bound * BOUND,
        tail=_rounded(1 / BOUND),
        slope=slope,
        dots=[_rounded(dot_gain * math.sqrt(factor.sites.size / factor.field.size)) for factor, _ in layer.gated],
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
