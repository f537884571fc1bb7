"""Keeps dense weights equivariant under any training loop, with no call that could be forgotten.

Gradients are projected by a hook on each parameter, so that clipping and the optimizer see the true ones.
Parameters are projected by one global hook after every optimizer step, because an update that is not
linear in the gradient, like Adam's, leaves the subspace.
"""

import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.hooks import RemovableHandle, unserializable_hook

from ..basis.modes import is_exporting

Projection = Callable[[Tensor], Tensor]

_SHARDED = (
    "storage='dense' cannot be projected when its parameters are sharded (FSDP, DTensor). "
    "Use storage='coefficients', which needs no projection."
)
_guards: "weakref.WeakSet[Guard]" = weakref.WeakSet()


class Guard:
    """Watches the named parameters of one module, which calls `attach` whenever they may have changed."""

    def __init__(self, module: nn.Module, projections: dict[str, Projection], symmetry: object) -> None:
        self.symmetry = symmetry
        self._parameters = module._parameters
        self._projections = projections
        self._hooked: dict[str, Tensor] = {}
        self._handles: list[RemovableHandle] = []
        _install_step_hook()
        _guards.add(self)
        self.attach()

    def attach(self) -> None:
        self.detach()
        for name, projection in self._projections.items():
            parameter = self._parameters.get(name)
            if type(parameter) is nn.Parameter and not parameter.is_inference():
                trainable = parameter.requires_grad  # A frozen parameter takes no hook, but may thaw later.
                self._handles.append(parameter.requires_grad_().register_hook(_gradient_hook(projection)))
                parameter._backward_hooks = parameter._backward_hooks  # Rebinds them after `swap_tensors`.
                self._hooked[name] = parameter.requires_grad_(trainable)

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()
        self._hooked, self._handles = {}, []

    def checked(self, module: nn.Module, name: str) -> Tensor | None:
        """The parameter, or what stands in for it under `functional_call`, with a projected gradient."""
        value = module._parameters[name]
        if value is None or value is self._hooked.get(name) or not torch.is_grad_enabled() or is_exporting():
            return value
        if getattr(module, "_is_fsdp_managed_module", False):
            raise RuntimeError(_SHARDED)
        fixed = value.detach()
        return fixed + self._projections[name](value - fixed)

    @torch.no_grad()
    def project_(self, only: set[int] | None = None) -> None:
        for name, projection in self._projections.items():
            parameter = self._parameters.get(name)
            if parameter is not None and (only is None or id(parameter) in only):
                if hasattr(parameter, "device_mesh"):
                    raise RuntimeError(_SHARDED)
                parameter.copy_(projection(parameter))


def _gradient_hook(projection: Projection) -> Callable[[Tensor | None], Tensor | None]:
    return unserializable_hook(lambda gradient: None if gradient is None else projection(gradient))


@cache
def _install_step_hook() -> None:
    register_optimizer_step_post_hook(_after_step)


def _after_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    if guards := list(_guards):
        stepped = {id(p) for group in optimizer.param_groups for p in group["params"] if p.requires_grad}
        owners: dict[int, Guard] = {}
        for guard in guards:
            weight = id(guard._parameters.get("weight"))
            if weight in stepped and owners.setdefault(weight, guard).symmetry != guard.symmetry:
                raise RuntimeError("Two layers with different representations share a dense weight. Untie them.")
            guard.project_(stepped)
