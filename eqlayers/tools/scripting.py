"""Lets `torch.jit.script` and the ONNX exporter that traces take a live model, by way of its frozen form.

To script, torch asks each module for a stand-in, and writes that into the module's parent. That would leave the
user's own model frozen, so the live layers are put back when torch is done.
"""

import gc
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from .._torch import until_scripted, untraced, when_traced
from ..nn.module import EquivModule
from .freezing import freeze

Swaps = list[tuple[nn.Module, nn.Module]]
"""Stand-ins, each with its live module."""


def _stand_in(module: EquivModule) -> nn.Module:
    swaps: Swaps = []
    swaps = until_scripted(swaps, partial(_put_back, swaps))
    swaps.append((freeze(module), module))
    return swaps[-1][0]


def _put_back(swaps: Swaps) -> None:
    live = {id(stand_in): module for stand_in, module in swaps}
    for holder in gc.get_referrers(*(stand_in for stand_in, _ in swaps)):  # A module does not know its parents.
        if isinstance(holder, dict):
            holder.update({name: live[id(value)] for name, value in list(holder.items()) if id(value) in live})


def _traced(module: EquivModule, forward: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """That exporter lacks some operations that form a weight, and in some releases gets their sums wrong."""
    if not torch.onnx.is_in_onnx_export():
        return forward(*arguments, **keywords)
    with untraced():
        frozen = freeze(module)
    return frozen(*arguments, **keywords)


when_traced(EquivModule, _traced)
EquivModule.__prepare_scriptable__ = _stand_in  # type: ignore[attr-defined]
