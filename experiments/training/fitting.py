"""Fitting a model to a task: in memory for a study, or as a run with a folder and a logger."""

import logging
import os
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from omegaconf import DictConfig
from torch import nn

from ..errors import InputError
from ..files import print_text
from ..networks.metrics import evaluate
from ..networks.models import Model, model_around
from ..options import build, require_count, to_plain
from ..runs.checkpoint import CheckpointFiles, RunCheckpoint, read_saved, saved_splits
from ..runs.run import Run
from ..tasks import Split, Task
from .averaging import Averaging, find_averaging, has_average, load_average
from .batches import Augmentation, Batches, WholeSplit
from .learner import Learner
from .progress import TrainingBar
from .user_callbacks import make_callbacks, refuse_coarse_average
from .weight_decay import optimizer_options

# Lightning's warnings that a user can do nothing about.
NEEDLESS_WARNINGS = (
    ".*sync_dist=True",  # The learner reduces its figures itself.
    ".*LeafSpec",  # Lightning uses a deprecated class of torch.
    "SWA is currently only supported every epoch",  # It is about our schedule, which SWA then replaces.
)


@dataclass(frozen=True)
class Fit:
    """A trained model at its best validation loss, on the CPU and in eval mode.

    Attributes:
        metrics: `val/` and `test/` figures, `test/equivariance_error` and `parameters`.
        history: One row per epoch: `epoch`, `step`, `train/loss` and the `val/` figures.
        seconds: Wall time of the training loop.
        diverged: Whether the last validation loss is not finite. The metrics are NaN if none before was finite.
    """

    model: Model
    metrics: dict[str, float]
    history: list[dict[str, float]]
    seconds: float
    diverged: bool = False


def make_task(cfg: DictConfig, **inferred: Any) -> Task:
    """The task that `cfg.task` describes, with what an earlier start of the run had `inferred` from its files."""
    options = to_plain(cfg.task)
    if cfg.get("group") and "group" not in options:
        raise InputError("This task brings its own symmetry, so `group` would have no effect. Leave it out.")
    return build("task", options, **inferred)


def trainer_limits(cfg: DictConfig) -> dict[str, int]:
    """Those of `max_epochs` and `max_steps` that are set. Any but a count is refused."""
    given = {name: cfg.trainer.get(name) for name in ("max_epochs", "max_steps")}
    limits = {name: limit for name, limit in given.items() if limit not in (None, -1)}
    for name, limit in limits.items():
        require_count(f"trainer.{name}", limit)
    return limits


def make_trainer(cfg: DictConfig, **fixed: Any) -> Trainer:
    """The trainer that `cfg.trainer` describes, with the arguments in `fixed` replacing its own."""
    # Keep Lightning's warnings, and drop the tips and notes on hardware that each new trainer prints.
    for package in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(package).setLevel(logging.WARNING)
    # What a callback has to say, such as the table of `ModelSummary`, was asked for.
    logging.getLogger("lightning.pytorch.callbacks").setLevel(logging.INFO)
    options = {"num_sanity_val_steps": 0, **to_plain(cfg.trainer)}
    trainer_limits(cfg)
    for name in {"callbacks", "logger"} & options.keys():
        raise InputError(f"trainer.{name} would have no effect. Use the top-level `{name}`.")
    if _is_lone_task(options):
        fixed = {"plugins": LightningEnvironment(), **fixed}
    trainer = build("trainer", options, **fixed)
    strategy = trainer.strategy
    # Spawned processes do not hand back the best weights, and sharded ones do not hold them.
    started_by_command = isinstance(strategy, DDPStrategy) and strategy._start_method == "popen"
    if not (started_by_command or isinstance(strategy, SingleDeviceStrategy)):
        raise InputError(f"trainer.strategy={options.get('strategy')} is not supported. Use auto or ddp.")
    return trainer


def _is_lone_task(options: dict[str, Any]) -> bool:
    """Whether this is one of several Slurm tasks, yet trains alone. Lightning would take them for one training."""
    devices = options.get("devices")
    has_one_device = len(devices) == 1 if isinstance(devices, list) else devices == 1
    is_alone = has_one_device and options.get("num_nodes", 1) == 1 and options.get("strategy", "auto") == "auto"
    return is_alone and "plugins" not in options and os.environ.get("SLURM_NTASKS", "1") != "1"


def fit(
    cfg: DictConfig,
    *,
    task: Task | None = None,
    network: nn.Module | None = None,
    callbacks: Sequence[Callback] = (),
    run: Run | None = None,
) -> Fit:
    """Train and test as `cfg` says; `task` and `network` stand in for `cfg.task` and `cfg.model`.

    Without a `run` nothing is written or shown. With one, it logs there, checkpoints each epoch, and
    continues from a checkpoint that is already in the folder.

        fit(configure("model=plain_mlp", "augment=true", "task.train_size=100")).metrics["test/mse"]
    """
    for name, least in (("seed", 0), ("batch_size", 1), ("min_steps_per_epoch", 1)):
        require_count(name, cfg[name], least)
    if not isinstance(cfg.augment, bool):
        raise InputError(f"augment={cfg.augment}: expected true or false.")
    saved = read_saved(run.folder) if run else None
    task = task or make_task(cfg, **(saved["eqlayers"]["task"] if saved else {}))
    if cfg.augment and task.molecules is not None:
        raise InputError("augment=true would change nothing: a force field turns with its atoms exactly. Leave it out.")
    data = saved_splits(task, saved) if saved else task.load()
    torch.manual_seed(cfg.seed)
    model = model_around(build("model", to_plain(cfg.model), task) if network is None else network, task)
    model.fit_scaling(data.train)
    learner = Learner(model.train(), optimizer_options(cfg, len(data.train.x)))

    callbacks = make_callbacks(callbacks, to_plain(cfg.callbacks))
    checkpoint = RunCheckpoint(run.folder, run.config, task, data.train) if run else None
    trainer = _trainer_for(cfg, callbacks, run, checkpoint)
    # An averaging callback copies the model before Lightning casts it or loads a checkpoint, and a load may
    # change shapes. So both are done here first.
    trainer.precision_plugin.convert_module(learner)
    if saved:
        learner.load_state_dict(saved["state_dict"])
        learner.on_load_checkpoint(saved)

    start = time.perf_counter()
    if not (saved and saved["eqlayers"]["finished"]):
        refuse_coarse_average(callbacks, model.network_dtype)
        augmentation = Augmentation(task, cfg.seed) if cfg.augment else None
        batches = Batches(data.train, trainer, cfg.batch_size, cfg.min_steps_per_epoch, cfg.seed, augmentation)
        _run_loop(trainer, learner, batches, data.val, checkpoint.path if checkpoint and saved else None)
        _validate_last_weights(learner, find_averaging(callbacks), batches, data.val)
        if checkpoint:
            checkpoint.finish(trainer)
    seconds = time.perf_counter() - start

    model.cpu().eval().load_state_dict(learner.best)
    metrics = {**evaluate(model, data.val, "val"), **evaluate(model, data.test, "test")}
    metrics["test/equivariance_error"] = model.equivariance_error(data.test)
    metrics["parameters"] = sum(parameter.numel() for parameter in model.parameters())
    return Fit(model, metrics, learner.history, seconds, learner.diverged)


def _trainer_for(
    cfg: DictConfig, callbacks: Sequence[Callback], run: Run | None, checkpoint: RunCheckpoint | None
) -> Trainer:
    """A trainer that logs to `run` and shows its progress, or without a run does neither."""
    if run is None or checkpoint is None:
        return make_trainer(
            cfg, callbacks=list(callbacks), logger=False, enable_checkpointing=False, enable_progress_bar=False
        )
    callbacks = [*callbacks, checkpoint]
    if cfg.trainer.enable_progress_bar and not any(isinstance(callback, ProgressBar) for callback in callbacks):
        callbacks.append(TrainingBar())
    # Callbacks that need a logger look for it in every process.
    logger = run.logger if run.is_main or not cfg.logger else DummyLogger()
    trainer = make_trainer(cfg, callbacks=callbacks, logger=logger or False, default_root_dir=run.folder)
    trainer.strategy.checkpoint_io = CheckpointFiles()
    return trainer


def _run_loop(trainer: Trainer, learner: Learner, batches: Batches, val: Split, resume_from: Path | None) -> None:
    with warnings.catch_warnings():
        for message in NEEDLESS_WARNINGS:
            warnings.filterwarnings("ignore", message)
        try:
            trainer.fit(learner, batches, WholeSplit(val), ckpt_path=resume_from)
        except MisconfigurationException as error:
            raise InputError(f"Lightning refuses these `trainer` options or `callbacks`: {error}") from error


def _validate_last_weights(learner: Learner, averaging: Averaging | None, batches: Batches, val: Split) -> None:
    """Callbacks may have changed the weights since the last validation, as averaging ones do."""
    is_average = has_average(averaging)
    if averaging is not None and is_average:
        load_average(averaging, learner, (learner.model.as_batch(*batch).x for batch in batches))
    elif averaging is not None:
        warnings.warn(
            f"The training ended before {type(averaging).__name__} began to average, so the result is no average. "
            "Let it start earlier.",
            stacklevel=3,
        )
    learner.consider(evaluate(learner.model, val, "val")["val/loss"], is_average)


def train(cfg: DictConfig, run: Run) -> float:
    """What the command does when no study is chosen. Returns the validation loss, for Hydra's sweepers."""
    result = fit(cfg, run=run)
    run.write_metrics(result.metrics, step=int(result.history[-1]["step"]) if result.history else None)
    if result.diverged:
        raise InputError(f"Training diverged: the loss is not finite. Lower optimizer.lr. See {run.folder}")
    if run.is_main:
        print_text(f"Trained {result.metrics['parameters']:,} parameters in {result.seconds:.0f} s.")
        for name, value in result.metrics.items():
            if name.startswith("test/"):
                print_text(f"  {name:<26}{value:.4g}")
        print_text(f"Results are in {run.folder}")
    return result.metrics["val/loss"]
