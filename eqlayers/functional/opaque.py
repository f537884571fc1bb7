"""Shows a `ByHand` function to the compiler as two operators, which run its eager code.

On the CPU, the compiler's own code for the formulas takes up to four times as long. An operator finds its function
by a key. That is a tensor, whose value is no part of a graph, so equal layers share one.
"""

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._torch import is_eager

_functions: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def register(function: Any) -> Tensor:
    """The key of a function, for as long as that lives."""
    number = next(_numbers)
    _functions[number] = function
    with torch.inference_mode(False):
        return torch.from_numpy(np.array(number))


def suits(inputs: Sequence[Tensor | None]) -> bool:
    """Whether all is on the CPU and in one dtype, which is then that of the results."""
    is_uniform = all(x is None or (x.is_cpu and x.dtype == inputs[0].dtype) for x in inputs)  # type: ignore[union-attr]
    return is_uniform and not torch.is_autocast_enabled("cpu")


def call(key: Tensor, shapes: tuple[list[Any], list[Any]], inputs: Sequence[Tensor | None]) -> Sequence[Tensor]:
    """`shapes` are those of the results and of the kept values."""
    results, kept = shapes
    ranks = [len(shape) for shape in results + kept]
    sizes = [size for shape in results + kept for size in shape]
    return torch.ops.eqlayers.call(key, list(inputs), len(results), ranks, sizes)


def _call(key: Tensor, inputs: list[Any], results: int, ranks: list[int], sizes: list[int]) -> list[Tensor]:
    """Inside an operator, since torch 2.13 gives a warning of its own for each `Function` that it traces."""
    return list(_Function.apply(key, results, ranks, sizes, *inputs))


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, key: Tensor, results: int, ranks: list[int], sizes: list[int], *inputs: Any) -> Any:
        outputs = torch.ops.eqlayers.formula(key, list(inputs), ranks, sizes)
        ctx.save_for_backward(key, *inputs, *outputs[results:])
        return tuple(outputs[:results])

    @staticmethod
    def backward(ctx: Any, *of_results: Tensor) -> tuple[Tensor | None, ...]:
        (key, *saved), needs = ctx.saved_tensors, list(ctx.needs_input_grad[4:])
        inputs, kept = saved[: len(needs)], saved[len(needs) :]
        if torch.is_grad_enabled() and is_eager(key):  # The backend "eager" allows second derivatives.
            return None, None, None, None, *_functions[int(key)].gradients_of_formula(of_results, inputs, needs)
        found = iter(torch.ops.eqlayers.gradients(key, list(of_results), inputs, kept, needs))
        return None, None, None, None, *(next(found) if is_needed else None for is_needed in needs)


def _formula(key: Tensor, inputs: list[Any], ranks: list[int], sizes: list[int]) -> list[Tensor]:
    with torch.no_grad():
        results, kept = _functions[int(key)].kernel(*inputs)
    return _unshared([*results, *kept][: len(ranks)], inputs)


def _gradients(key: Tensor, of_results: list[Any], inputs: list[Any], kept: list[Any], needs: list[bool]) -> list[Any]:
    with torch.no_grad():
        found = _functions[int(key)].gradients(of_results, inputs, kept, needs)
    return _unshared([x for x, is_needed in zip(found, needs) if is_needed], [*of_results, *inputs, *kept])


def _unshared(outputs: list[Tensor], inputs: list[Tensor | None]) -> list[Tensor]:
    """The compiler takes each output for a contiguous buffer of its own, and writes over it when it likes."""
    taken = {x.untyped_storage().data_ptr() for x in inputs if x is not None}
    results = []
    for x in outputs:
        if x.untyped_storage().data_ptr() in taken or x.storage_offset() or not x.is_contiguous():
            x = x.clone(memory_format=torch.contiguous_format)
        taken.add(x.untyped_storage().data_ptr())
        results.append(x)
    return results


def _fake_formula(key: Tensor, inputs: list[Any], ranks: list[int], sizes: list[int]) -> list[Tensor]:
    remaining = iter(sizes)
    return [inputs[0].new_empty([next(remaining) for _ in range(rank)]) for rank in ranks]


def _fake_gradients(key: Tensor, of_results: Any, inputs: list[Any], kept: Any, needs: list[bool]) -> list[Tensor]:
    return [x.new_empty(x.shape) for x, is_needed in zip(inputs, needs) if is_needed]


_library = torch.library.Library("eqlayers", "DEF")
_library.define("formula(Tensor key, Tensor?[] inputs, int[] ranks, SymInt[] sizes) -> Tensor[]")
_library.define("gradients(Tensor key, Tensor[] of_results, Tensor?[] inputs, Tensor[] kept, bool[] needs) -> Tensor[]")
_library.define("call(Tensor key, Tensor?[] inputs, int results, int[] ranks, SymInt[] sizes) -> Tensor[]")
_library.impl("call", _call, "CompositeImplicitAutograd")
_library.impl("formula", _formula, "CPU")
_library.impl("formula", _fake_formula, "Meta")
_library.impl("gradients", _gradients, "CPU")
_library.impl("gradients", _fake_gradients, "Meta")
