"""How large the outputs of an MLP's linear layers start. The numbers are tuned on the tasks of docs/accuracy.md.

Adam's steps have a fixed length, so smaller weights learn sooner. How small they may be depends on the nonlinearity.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .gains import FOR_SMALL_INPUT, FOR_UNIT_INPUT, Emphasis

OUTPUT_SIZE = 0.1
"""About what a plain MLP of torch starts with."""


class Start(NamedTuple):
    """Root mean squares, on white input."""

    first: float
    """Of the first hidden layer."""
    drop: float
    """The first hidden layer's over the last one's, if there are three."""


SCALE_FREE = Start(0.3, 10.0)
"""For a ReLU and its kin, which bend at zero however small their input."""

SMOOTH = Start(1.0, 2.5)
"""For other activations, which are nearly linear on a small input."""

GATED = Start(0.25, 2.0)
"""For gates and products. A small input favours products of low degree, which need fewer samples."""

NORMALIZED = Start(0.5, 1.0)
"""Before a norm, where the size changes nothing but how soon the weights learn. It is about that of `nn.Linear`."""


class InitialSizes(NamedTuple):
    """The lists go by linear layer."""

    outputs: list[float]
    """The root mean square of its output."""
    gains: list[float]
    """The same over that of its input."""
    emphasis: Emphasis
    """For the gated layers."""


def choose_sizes(
    gated: Sequence[bool], moment: Callable[[float], float], *, is_scale_free: bool, has_norm: bool, out_gain: float
) -> InitialSizes:
    """How an MLP starts.

    Args:
        gated: For each hidden layer, whether it has gates.
        moment: The mean square of the activation, for normal input of a given root mean square.
    """
    if has_norm:
        start, emphasis = NORMALIZED, FOR_UNIT_INPUT
    elif any(gated):
        start, emphasis = GATED, FOR_SMALL_INPUT
    else:
        start, emphasis = SCALE_FREE if is_scale_free else SMOOTH, FOR_UNIT_INPUT
    inputs, outputs = [1.0], []
    for is_gated, size in zip(gated, hidden_sizes(start, len(gated))):
        entering = 1.0 if has_norm else size
        if is_gated:  # Its gains give it the activation's moment at size one, and it is about linear below that.
            outputs.append(size / emphasis.input)
            inputs.append(entering * math.sqrt(moment(1.0)))
        else:
            outputs.append(size)
            inputs.append(math.sqrt(moment(entering)))
    outputs.append(OUTPUT_SIZE * out_gain)
    return InitialSizes(outputs, [output / given for output, given in zip(outputs, inputs)], emphasis)


def hidden_sizes(start: Start, depth: int) -> list[float]:
    """One for each hidden layer. A deeper network drops less, so that its signal stays level.

    Examples:
        >>> [round(size, 3) for size in hidden_sizes(SCALE_FREE, 3)]
        [0.3, 0.095, 0.03]
        >>> round(hidden_sizes(SCALE_FREE, 20)[-1], 3)
        0.235
    """
    steps = max(depth - 1, 2)
    drop = start.drop ** (2 / steps)
    return [start.first / drop ** (number / steps) for number in range(depth)]
