"""Lightning callbacks that log equivariance error and signal statistics, and leave the training as it is."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities import move_data_to_device
from torch import Tensor, nn

import eqlayers as eq
from eqlayers.tools.declarations import Reps, declared

from ..networks.metrics import evaluating
from ..options import require_count
from .signals import OVERALL, SignalProbe


class _Monitor(Callback):
    def __init__(self, every_n_steps: int, module: str) -> None:
        require_count("every_n_steps", every_n_steps)
        self.every_n_steps, self.module = every_n_steps, module
        self.history: list[dict[str, float]] = []

    def _is_due(self, trainer: Trainer) -> bool:
        # With accumulation several batches share a step, and with several optimizers a batch takes several.
        interval = self.every_n_steps
        return not self.history or trainer.global_step // interval != self.history[-1]["step"] // interval

    def _watched(self, pl_module: LightningModule) -> nn.Module:
        try:
            return pl_module.get_submodule(self.module)
        except AttributeError as error:
            children = [name for name, _ in pl_module.named_children()]
            raise ValueError(
                f"module={self.module!r} is not a submodule. The top-level ones are {children}."
            ) from error

    def _log(self, trainer: Trainer, step: int, metrics: dict[str, float]) -> None:
        self.history.append({"step": step, **metrics})
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})
        # `pl_module.log` would drop whatever does not fall on the trainer's `log_every_n_steps`.
        for logger in trainer.loggers:
            logger.log_metrics(metrics, step=step)


class EquivarianceMonitor(_Monitor):
    """Logs `eq.equivariance_error` in eval mode: at the start, every so many optimizer steps, and at the end.

    The key is `equivariance_error/NAME` for the submodule NAME, and `equivariance_error` for the
    LightningModule itself. Under DDP the value is the worst of all processes.

    Args:
        module: The dotted name of the submodule to check. If neither it nor `in_rep` says how it transforms,
            each of its outermost submodules that does is checked on its own.
        in_rep, out_rep, inputs, grid, axes: As for `eq.equivariance_error`. The inputs get the trainer's device and
            precision.

    Attributes:
        history: One row per measurement: `step` and the logged values.

    Example:
        >>> from lightning import Trainer
        >>> trainer = Trainer(callbacks=[EquivarianceMonitor(every_n_steps=500)], logger=False)
    """

    def __init__(
        self,
        every_n_steps: int = 100,
        *,
        module: str = "",
        in_rep: Reps = None,
        out_rep: Reps = None,
        inputs: Any = None,
        grid: Any = None,
        axes: str = "image",
    ) -> None:
        super().__init__(every_n_steps, module)
        self.in_rep, self.out_rep, self.inputs = in_rep, out_rep, inputs
        self.grid, self.axes = grid, axes

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._check(trainer, pl_module)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if self._is_due(trainer):
            self._check(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.history[-1]["step"] != trainer.global_step:
            self._check(trainer, pl_module)

    def measure(self, pl_module: LightningModule) -> dict[str, float]:
        """This process's values. A subclass may add its own."""
        watched = self._watched(pl_module)
        checked = dict(_declaring(self.module, watched)) if self.in_rep is None else {self.module: watched}
        if not checked:
            raise ValueError(
                f"No part of {type(watched).__name__} says how it transforms. "
                "Pass in_rep and out_rep to EquivarianceMonitor."
            )
        inputs = move_data_to_device(pl_module.trainer.precision_plugin.convert_input(self.inputs), pl_module.device)
        options = {"inputs": inputs, "grid": self.grid, "axes": self.axes}
        return {
            f"equivariance_error/{name}".rstrip("/"): eq.equivariance_error(m, self.in_rep, self.out_rep, **options)
            for name, m in checked.items()
        }

    def _check(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with evaluating(pl_module), torch.compiler.set_stance("force_eager"):
            values = self.measure(pl_module)
        worst = _reduce(trainer, torch.tensor(list(values.values()), dtype=torch.float64), "max")
        self._log(trainer, trainer.global_step, dict(zip(values, worst.tolist())))


class SignalMonitor(_Monitor):
    """Logs the second moment of each linear layer's or convolution's output, and of the loss's gradient there.

    It reads the training's own passes, at the first optimizer step and then every so many. The keys are
    `forward/LAYER` and `gradient/LAYER`, and for an equivariant layer also `forward/LAYER/IRREP` and
    `gradient/LAYER/IRREP`. The values are those of the step's whole batch, however it is divided among
    processes and accumulated batches, and free of mixed precision's loss scale.

    Args:
        module: The dotted name of the submodule whose layers are watched.
        per_irrep: Whether to log the irreps too.

    Attributes:
        history: One row per measurement: `step` and the logged values.

    Example:
        >>> from lightning import Trainer
        >>> trainer = Trainer(callbacks=[SignalMonitor(every_n_steps=500, per_irrep=False)], logger=False)
    """

    def __init__(self, every_n_steps: int = 100, *, module: str = "", per_irrep: bool = True) -> None:
        super().__init__(every_n_steps, module)
        self.per_irrep = per_irrep
        self._probe: SignalProbe | None = None
        self._step = 0
        self._hooks = ExitStack()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if self._probe is None and self._is_due(trainer):
            self._probe, self._step = SignalProbe(self._watched(pl_module)), trainer.global_step
        if self._probe is not None:
            scaler = getattr(trainer.precision_plugin, "scaler", None)
            # DDP averages the losses of its processes only afterwards, in the parameters' gradients.
            loss_scale = trainer.world_size * (scaler.get_scale() if scaler else 1.0)
            # Compiled code does not notice hooks that come and go.
            self._hooks.enter_context(torch.compiler.set_stance("force_eager"))
            self._hooks.enter_context(self._probe.attached(loss_scale))

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._hooks.close()
        if self._probe is None or trainer.global_step == self._step:
            return
        probe, self._probe = self._probe, None
        probe.totals = _reduce(trainer, probe.totals, "sum")
        metrics = {}
        for layer, direction, irrep, value in probe.moments():
            key = f"{direction}/{_joined(self.module, layer)}"
            if irrep == OVERALL or self.per_irrep:
                metrics[key if irrep == OVERALL else f"{key}/{irrep}"] = value
        self._log(trainer, self._step, metrics)

    def on_train_epoch_end(self, *_: Any, **__: Any) -> None:
        self._hooks.close()  # A batch that the module skips has a start and no end.

    def on_exception(self, *_: Any, **__: Any) -> None:
        self._hooks.close()
        self._probe = None


def _declaring(name: str, module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """The outermost callable modules that say how they transform."""
    if declared(module)[0] is not None and not isinstance(module, nn.ModuleList):
        yield name, module
    else:
        for child_name, child in module.named_children():
            yield from _declaring(_joined(name, child_name), child)


def _joined(parent: str, child: str) -> str:
    return f"{parent}.{child}".strip(".")


def _reduce(trainer: Trainer, values: Tensor, operation: str) -> Tensor:
    if trainer.world_size == 1:  # A single device may have no float64.
        return values
    return trainer.strategy.reduce(values.to(trainer.strategy.root_device), reduce_op=operation).cpu()
