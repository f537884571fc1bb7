"""Keeps stored dense weights equivariant under any training loop, with no call that could be forgotten.

A layer computes with the projection of its dense weight, so its function is equivariant whatever is stored. The guard
is for all else that looks at the parameters:

- Gradients are projected by a hook on each parameter, so that clipping and the optimizer see the true ones.
- Parameters are projected by one global hook after every optimizer step, because an update that is not linear in the
  gradient, like Adam's, leaves the subspace.
- Parameters that were written from outside are repaired before they are saved or handed to other code.
"""

import threading
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.hooks import RemovableHandle, unserializable_hook

from .._torch import is_recorded, rebind_hooks, version
from .partial_writes import PartialWrites

Projection = Callable[[Tensor], Tensor]

SHARDED = (
    "storage='dense' cannot be projected when its parameters are sharded (FSDP, DTensor). "
    "Use storage='coefficients', which needs no projection."
)
_guards: "weakref.WeakSet[Guard]" = weakref.WeakSet()
_guards_lock = threading.Lock()


def distance_moved(value: Tensor, projected: Tensor) -> float:
    """How far a projection moved a tensor, as a share of its norm; 0 if that is no more than rounding."""
    wide = torch.promote_types(value.dtype, torch.float32)
    rounding = max(torch.finfo(value.dtype).eps, 32 * torch.finfo(wide).eps)
    moved = float((projected.to(wide) - value.to(wide)).norm() / value.to(wide).norm())
    return moved if moved > rounding else 0.0


class Guard:
    """Watches the named parameters of one module, which makes a new guard whenever they may have been replaced.

    `of_gradients` are the transposes of the `projections`. They differ only for smooth kernels.
    """

    def __init__(
        self,
        module: nn.Module,
        projections: dict[str, Projection],
        of_gradients: dict[str, Projection],
        symmetry: object,
        writes: PartialWrites,
    ) -> None:
        self.symmetry, self._writes = symmetry, writes
        self._parameters = module._parameters
        self._projections = projections
        self._versions: dict[str, object] = {}
        self._handles: list[RemovableHandle] = []
        for name, projection in of_gradients.items():
            parameter = self._parameters.get(name)
            if type(parameter) is nn.Parameter and not parameter.is_inference():
                trainable = parameter.requires_grad  # A frozen parameter takes no hook, but may thaw later.
                self._handles.append(parameter.requires_grad_().register_hook(_gradient_hook(projection)))
                rebind_hooks(parameter.requires_grad_(trainable))
        with _guards_lock:
            _install_step_hook()
            _guards.add(self)

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()
        with _guards_lock:
            _guards.discard(self)

    @torch.no_grad()
    def project_(self, only: set[int] | None = None) -> None:
        """Project the parameters, or those with these ids."""
        for name, projection in self._projections.items():
            parameter = self._parameters.get(name)
            if parameter is not None and (only is None or id(parameter) in only):
                if hasattr(parameter, "device_mesh"):
                    raise RuntimeError(SHARDED)
                parameter.copy_(projection(parameter))
                if not is_recorded(parameter):
                    self._versions[name] = version(parameter)

    def repair_(self, *, if_written: bool = False) -> None:
        """Project the parameters that are off by more than rounding, and leave the others as they are to the bit.

        Args:
            if_written: Look only at those that torch has seen written to. It does not see writes through `.data`.
        """
        for name, projection in self._projections.items():
            parameter = self._parameters.get(name)
            if type(parameter) is not nn.Parameter or is_recorded(parameter):
                continue
            if not if_written or self._versions.get(name) != version(parameter):
                with torch.inference_mode(parameter.is_inference()):
                    value = parameter.data
                    whole = self._writes.whole(name, value)
                    if distance_moved(value, projected := projection(whole)):
                        value.copy_(projected)
                        self._writes.remember(name, whole, projected)
                self._versions[name] = version(parameter)


def _gradient_hook(projection: Projection) -> Callable[[Tensor | None], Tensor | None]:
    return unserializable_hook(lambda gradient: None if gradient is None else projection(gradient))


@cache
def _install_step_hook() -> None:
    register_optimizer_step_post_hook(_after_step)


def _after_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    with _guards_lock:
        guards = list(_guards)
    if guards:
        stepped = {id(p) for group in optimizer.param_groups for p in group["params"] if p.requires_grad}
        owners: dict[int, Guard] = {}
        for guard in guards:
            weight = id(guard._parameters.get("weight"))
            if weight in stepped and owners.setdefault(weight, guard).symmetry != guard.symmetry:
                raise RuntimeError("Two layers with different representations share a dense weight. Untie them.")
            guard.project_(stepped)
