"""Formulas whose first derivative is written by hand, so that a layer is one node of autograd with few temporaries."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch import allows_kernels, is_eager
from . import opaque

Shape = tuple[int, ...]
Gradients = Sequence[Tensor | None]


class ByHand:
    """A function of tensors, any but the first of which may be None.

    Higher derivatives, export and `torch.func` go through `formula`, as if `gradients` were not there.
    """

    def __init__(self) -> None:
        self.key = opaque.register(self)

    def formula(self, *inputs: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """The results, and the intermediate values that `gradients` needs."""
        raise NotImplementedError

    def kernel(self, *inputs: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """`formula` for unobserved tensors, which a subclass may make faster."""
        return self.formula(*inputs)

    def gradients(self, of_results: Sequence[Tensor], inputs: Any, kept: Any, needs: Sequence[bool]) -> Gradients:
        """One for each input that needs it. Autograd is not recording, so it may write to what it has made itself."""
        raise NotImplementedError

    def shapes(self, x: Tensor, *others: Any) -> tuple[list[Shape], list[Shape]]:
        """Those of what `kernel` returns."""
        raise NotImplementedError

    def unread(self, needs: Sequence[bool]) -> Sequence[int]:
        """The inputs on which the needed gradients do not depend. Those are not saved, and then nothing is kept."""
        return ()

    def __call__(self, *inputs: Any) -> Sequence[Tensor]:
        if is_eager(*inputs):
            return _Function.apply(self, *inputs) if torch.is_grad_enabled() else self.kernel(*inputs)[0]
        if allows_kernels(*inputs) and opaque.suits(inputs):
            return opaque.call(self.key, self.shapes(*inputs), inputs)
        return self.formula(*inputs)[0]

    def gradients_of_formula(self, of_results: Sequence[Tensor], inputs: Any, needs: Sequence[bool]) -> Gradients:
        """What `gradients` gives, by autograd, which can differentiate it again."""
        is_recording = torch.is_grad_enabled()
        with torch.enable_grad():
            # Fresh views, or an input that was computed from another would pass its gradient on to that twice.
            inputs = [x.view_as(x) if is_needed else x for x, is_needed in zip(inputs, needs)]
            results, _ = self.formula(*inputs)
        if not all(result.requires_grad for result in results):  # As for a map between sides that share no irrep.
            return [torch.zeros_like(x) if is_needed else None for x, is_needed in zip(inputs, needs)]
        wanted = [x for x, is_needed in zip(inputs, needs) if is_needed]
        found = iter(
            torch.autograd.grad(results, wanted, of_results, create_graph=is_recording, materialize_grads=True)
        )
        return [next(found) if is_needed else None for is_needed in needs]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, key=opaque.register(self))


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: ByHand, *inputs: Any) -> tuple[Tensor, ...]:
        results, kept = function.kernel(*inputs)
        if unread := function.unread(ctx.needs_input_grad[1:]):
            ctx.unread = {number: (inputs[number].shape, inputs[number].dtype) for number in unread}
            inputs, kept = tuple(None if number in unread else x for number, x in enumerate(inputs)), ()
        ctx.save_for_backward(*inputs, *kept)
        ctx.function = function
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *of_results: Tensor) -> tuple[Tensor | None, ...]:
        needs, saved = ctx.needs_input_grad[1:], ctx.saved_tensors
        inputs, kept = saved[: len(needs)], saved[len(needs) :]
        if not torch.is_grad_enabled() and all(map(is_eager, of_results)):
            return None, *ctx.function.gradients(of_results, inputs, kept, needs)
        inputs = list(inputs)
        for number, (shape, dtype) in getattr(ctx, "unread", {}).items():
            inputs[number] = torch.zeros(shape, dtype=dtype, device=of_results[0].device, requires_grad=needs[number])
        return None, *ctx.function.gradients_of_formula(of_results, inputs, needs)
