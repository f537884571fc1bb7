"""Fitting a model to a task: in memory for a study, or as a run with a folder and a logger."""

import logging
import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from omegaconf import DictConfig
from torch import nn

import eqlayers as eq

from .batches import Augmentation, Batches
from .checkpoint import RunCheckpoint
from .errors import InputError
from .learner import Learner
from .metrics import evaluate
from .options import build, require_count, to_plain
from .progress import TrainingBar
from .run import Run
from .scaling import ScaledModel
from .tasks import Task

EQUIVARIANCE_SAMPLES = 256


@dataclass(frozen=True)
class Fit:
    """A trained model at its best validation loss, on the CPU and in eval mode.

    Attributes:
        metrics: `val/` and `test/` figures, `test/equivariance_error` and `parameters`. NaN if it diverged.
        history: One row per epoch: `epoch`, `step`, `train/loss` and the `val/` figures.
        seconds: Wall time of the training loop.
    """

    model: ScaledModel
    metrics: dict[str, float]
    history: list[dict[str, float]]
    seconds: float


def make_task(cfg: DictConfig) -> Task:
    """The task that `cfg.task` describes."""
    options = to_plain(cfg.task)
    if cfg.get("group") and "group" not in options:
        raise InputError("This task brings its own symmetry, so `group` would have no effect. Leave it out.")
    return build("task", options)


def make_trainer(cfg: DictConfig, **fixed: Any) -> Trainer:
    """The trainer that `cfg.trainer` describes, with the arguments in `fixed` replacing its own."""
    # Keep Lightning's warnings, and drop the tips and notes on hardware that each new trainer prints.
    for package in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(package).setLevel(logging.WARNING)
    options = to_plain(cfg.trainer)
    for name in ("max_epochs", "max_steps"):
        if options.get(name) not in (None, -1):
            require_count(f"trainer.{name}", options[name])
    for name in {"callbacks", "logger"} & options.keys():
        raise InputError(f"trainer.{name} would have no effect. Use the top-level `{name}`.")
    trainer = build("trainer", options, **fixed)
    strategy = trainer.strategy
    # Spawned processes do not hand back the best weights, and sharded ones do not hold them.
    started_by_command = isinstance(strategy, DDPStrategy) and strategy._start_method == "popen"
    if not (started_by_command or isinstance(strategy, SingleDeviceStrategy)):
        raise InputError(f"trainer.strategy={options.get('strategy')} is not supported. Use auto or ddp.")
    return trainer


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
    task = task or make_task(cfg)
    data = task.load()
    torch.manual_seed(cfg.seed)
    model = ScaledModel(build("model", to_plain(cfg.model), task) if network is None else network, task)
    model.fit_scaling(data.train)
    learner = Learner(model.train(), data.val, to_plain(cfg.optimizer))

    callbacks = [*callbacks, *(build(name, node) for name, node in to_plain(cfg.callbacks).items())]
    resume_from = None
    if run is None:
        trainer = make_trainer(
            cfg, callbacks=callbacks, logger=False, enable_checkpointing=False, enable_progress_bar=False
        )
    else:
        checkpoint = RunCheckpoint(run.folder, run.config, task, data.train)
        resume_from = checkpoint.resume_from()
        callbacks += [checkpoint, TrainingBar()] if cfg.trainer.enable_progress_bar else [checkpoint]
        trainer = make_trainer(cfg, callbacks=callbacks, logger=run.logger or False, default_root_dir=run.folder)

    augmentation = Augmentation(task, cfg.seed) if cfg.augment else None
    batches = Batches(data.train, trainer, cfg.batch_size, cfg.min_steps_per_epoch, cfg.seed, augmentation)
    start = time.perf_counter()
    with warnings.catch_warnings():
        # The learner reduces its figures itself; the second is Lightning's use of a deprecated torch class.
        warnings.filterwarnings("ignore", ".*sync_dist=True|.*LeafSpec")
        trainer.fit(learner, batches, ckpt_path=resume_from)
    seconds = time.perf_counter() - start

    model.cpu().eval().load_state_dict(learner.best)
    metrics = {**evaluate(model, data.val, "val"), **evaluate(model, data.test, "test")}
    examples = data.test.x[:EQUIVARIANCE_SAMPLES]
    metrics["test/equivariance_error"] = eq.equivariance_error(model, inputs=examples)
    metrics["parameters"] = sum(parameter.numel() for parameter in model.parameters())
    return Fit(model, metrics, learner.history, seconds)


def train(cfg: DictConfig, run: Run) -> float:
    """What the command does when no study is chosen. Returns the validation loss, for Hydra's sweepers."""
    result = fit(cfg, run=run)
    run.write_metrics(result.metrics)
    if not all(math.isfinite(row["val/loss"]) for row in result.history[-1:]):
        raise InputError(f"Training diverged: the loss is not finite. Lower optimizer.lr. See {run.folder}")
    if run.is_main:
        print(f"Trained {result.metrics['parameters']:,} parameters in {result.seconds:.0f} s.")
        for name, value in result.metrics.items():
            if name.startswith("test/"):
                print(f"  {name:<26}{value:.4g}")
        print(f"Results are in {run.folder}")
    return result.metrics["val/loss"]
