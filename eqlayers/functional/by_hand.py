"""Formulas whose first derivative is written by hand, so that a layer is one node of autograd with few temporaries."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch import allows_kernels, gradients_in_demand, is_eager
from . import opaque

Shape = tuple[int, ...]
Gradients = Sequence[Tensor | None]


class ByHand:
    """A function of tensors, any but the first of which may be None.

    Higher derivatives, export and `torch.func` go through `formula`, as if `gradients` were not there. But if the
    function is a product, its derivatives of any order are sums of its own results and gradients.
    """

    factors = 0
    """If the one result is linear in each of so many leading inputs, and any others are only added to it."""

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

    def second_gradients(
        self, of_result: Tensor, inputs: Any, cotangents: Sequence[Tensor | None], needs: Sequence[bool]
    ) -> Gradients:
        """For a product: the gradients of `sum(cotangents * gradients)` by `of_result` and by each input.

        `sum(of_result * result)` is linear in each factor. So the gradient of one factor, times a cotangent, is that
        same sum with the cotangent in the factor's place.
        """
        totals: list[Tensor | None] = [None] * len(needs)
        for number, cotangent in enumerate(cotangents):
            if cotangent is not None:
                replaced = [cotangent if k == number else x for k, x in enumerate(inputs)]
                others = [is_needed and k != number for k, is_needed in enumerate(needs[1:])]
                (result,), kept = self.kernel(*replaced) if needs[0] else ((None,), ())
                for k, term in enumerate([result, *self.gradients([of_result], replaced, kept, others)]):
                    if term is not None:
                        totals[k] = term if (total := totals[k]) is None else total + term
        return totals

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
        function, count, saved = ctx.function, len(ctx.needs_input_grad) - 1, ctx.saved_tensors
        needs = gradients_in_demand(ctx, count) if function.factors else ctx.needs_input_grad[1:]
        inputs, kept = list(saved[:count]), saved[count:]
        is_plain = all(map(is_eager, of_results))
        if is_plain and not torch.is_grad_enabled():
            return None, *function.gradients(of_results, inputs, kept, needs)
        for number, (shape, dtype) in getattr(ctx, "unread", {}).items():
            inputs[number] = torch.zeros(shape, dtype=dtype, device=of_results[0].device, requires_grad=needs[number])
        if is_plain and function.factors and not any(needs[function.factors :]):
            factors = [x if number < function.factors else None for number, x in enumerate(inputs)]
            return None, *_ProductGradients.apply(function, needs, *of_results, *factors)
        return None, *function.gradients_of_formula(of_results, inputs, needs)


class _ProductGradients(torch.autograd.Function):
    """The gradients of a product, as a function that can be differentiated again."""

    @staticmethod
    def forward(ctx: Any, function: ByHand, needs: Sequence[bool], of_result: Tensor, *inputs: Any) -> Any:
        ctx.save_for_backward(of_result, *inputs)
        ctx.set_materialize_grads(False)
        ctx.function = function
        return tuple(function.gradients([of_result], inputs, (), needs))

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        of_result, *inputs = operands = ctx.saved_tensors
        demand = gradients_in_demand(ctx, len(operands))
        given = {number: cotangent for number, cotangent in enumerate(cotangents) if cotangent is not None}
        if torch.is_grad_enabled() or not all(map(is_eager, given.values())):
            return None, None, *_second_derivatives_of_formula(ctx.function, operands, given, demand)
        return None, None, *ctx.function.second_gradients(of_result, inputs, cotangents, demand)


def _second_derivatives_of_formula(
    function: ByHand, operands: Any, cotangents: dict[int, Tensor], demand: Sequence[bool]
) -> Gradients:
    """What `_ProductGradients.backward` gives, by autograd, for a third derivative or for batched cotangents."""
    is_recording = torch.is_grad_enabled()
    with torch.enable_grad():
        operands = [x.view_as(x) if is_needed else x for x, is_needed in zip(operands, demand)]
        of_result, *inputs = operands
        firsts = function.gradients_of_formula([of_result], inputs, [k in cotangents for k in range(len(inputs))])
    pairs = [(x, cotangents[k]) for k, x in enumerate(firsts) if x is not None and x.requires_grad]
    wanted = [x for x, is_needed in zip(operands, demand) if is_needed]
    if not (pairs and wanted):
        return [None] * len(operands)
    outputs, of_outputs = zip(*pairs)
    found = iter(torch.autograd.grad(outputs, wanted, of_outputs, create_graph=is_recording, allow_unused=True))
    return [next(found) if is_needed else None for is_needed in demand]
