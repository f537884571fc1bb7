"""Refuses the Lightning callbacks that could not do their work in a training of ours."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import (
    BackboneFinetuning,
    BatchSizeFinder,
    EarlyStopping,
    LearningRateFinder,
    ModelPruning,
    OnExceptionCheckpoint,
)

from ..errors import InputError, suggestion
from ..options import build
from .averaging import find_averaging

UNSUPPORTED: dict[type[Callback], str] = {
    BackboneFinetuning: "the model has no backbone. Freeze parameters where the model is built",
    BatchSizeFinder: "the size of the batches is fixed before the training. Sweep over batch_size instead",
    LearningRateFinder: "the schedule follows from optimizer.lr. Sweep over that instead",
    ModelPruning: "a pruned model cannot be rebuilt from the config. Prune the result of `load_model` instead",
    OnExceptionCheckpoint: "it would restart from its own file. A run can be resumed without it",
}
HOOKS = [name for name in dir(Callback) if name.startswith("on_")]
# The final test is no loop of Lightning's, and nothing is predicted.
UNCALLED_HOOKS = ("on_test_", "on_predict_")


def make_callbacks(given: Sequence[Callback], configured: Mapping[str, Any]) -> list[Callback]:
    """The `given` callbacks, and those of the config's `callbacks` section."""
    callbacks = list(given)
    for name, node in configured.items():
        if not isinstance(node, Mapping):
            raise InputError(f"callbacks.{name}={node}: expected a section. Use +callbacks.{name}._target_=CLASS.")
        callbacks.append(build(f"callbacks.{name}", node))
    for callback in callbacks:
        _refuse_unusable(callback)
    return callbacks


def refuse_coarse_average(callbacks: Sequence[Callback], dtype: torch.dtype) -> None:
    """An average is kept in the weights' dtype. In 16 bits its small updates round to nothing."""
    averaging = find_averaging(callbacks)
    if averaging is not None and dtype in (torch.float16, torch.bfloat16):
        raise InputError(
            f"{type(averaging).__name__} cannot average weights in {dtype}: its updates would be rounded away. "
            "Use trainer.precision=bf16-mixed or 32-true."
        )


def refuse_unknown_monitors(trainer: Trainer, callbacks: Sequence[Callback]) -> None:
    """Once the model has been validated, each `EarlyStopping` must find its metric."""
    for callback in callbacks:
        if isinstance(callback, EarlyStopping) and callback.strict and callback.monitor not in trainer.callback_metrics:
            hint = suggestion(callback.monitor, trainer.callback_metrics)
            raise InputError(f"EarlyStopping monitors {callback.monitor!r}, which is not logged. {hint}")


def _refuse_unusable(callback: object) -> None:
    name = type(callback).__name__
    if not isinstance(callback, Callback):
        raise InputError(f"Received a {name} as a callback. Expected an instance of `lightning.Callback`.")
    for kind, reason in UNSUPPORTED.items():
        if isinstance(callback, kind):
            raise InputError(f"The callback {name} is not supported: {reason}.")
    own_hooks = [hook for hook in HOOKS if _overrides(callback, hook)]
    if own_hooks and all(hook.startswith(UNCALLED_HOOKS) for hook in own_hooks):
        raise InputError(
            f"The callback {name} would do nothing: it has only {', '.join(own_hooks)}, and no test or prediction "
            "loop is run. Use the hooks of training and validation, or apply `load_model` to the finished run."
        )


def _overrides(callback: Callback, hook: str) -> bool:
    return getattr(getattr(callback, hook), "__func__", None) is not getattr(Callback, hook)
