"""Run layers one after another on packed features, so that a model packs once and unpacks once."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from .._torch import has_hooks
from ..functional.packing import Step, batch_size, by_samples
from ..functional.precision import hardware_of
from .linear import EquivLinear


def is_stock(*modules: nn.Module) -> bool:
    """Whether `packed_step` may stand in for a call: each module's own class defines it, and no part has a hook."""
    for module in modules:
        if "packed_step" not in type(module).__dict__:
            return False
    return not has_hooks(*modules, in_parts=True)


def run_chain(layers: Sequence[Any], x: Tensor) -> Tensor:
    """What calling each layer in turn gives, for `(..., size)`.

    It does just that unless both ends are `EquivLinear`, all layers are stock, and their expected savings for this
    batch add up to more than zero.
    """
    if not _goes_packed(layers, x):
        for layer in layers:
            x = layer(x)
        return x
    first, *middle, last = layers
    steps, sizes, needs_whole_batch = [first.packed_step(x, packs=True)], [first.in_rep.size], False
    for layer in middle:
        steps.append(layer.packed_step(x))
        sizes.append(layer.in_rep.size)
        needs_whole_batch |= layer.needs_whole_batch
    steps.append(last.packed_step(x, unpacks=True))
    widest = None if needs_whole_batch else max(*sizes, last.in_rep.size, last.out_rep.size)
    return by_samples(partial(_in_turn, steps), x, (first.in_rep.size, last.out_rep.size), widest)


def _goes_packed(layers: Sequence[Any], x: Tensor) -> bool:
    if len(layers) < 2 or type(layers[0]) is not EquivLinear or type(layers[-1]) is not EquivLinear:
        return False
    if not isinstance(x, Tensor) or not is_stock(*layers):
        return False
    size, batch, hardware, saving = x.shape[-1], batch_size(x), hardware_of(x), 0.0
    for layer in layers:
        if layer.in_rep.size != size:
            return False
        size = layer.out_rep.size
        saving += layer.packed_saving(batch, hardware)
    return saving > 0


def _in_turn(steps: Sequence[Step], x: Tensor) -> Tensor:
    for step in steps:
        x = step(x)
    return x
