"""Race the models at each rate and seed, and find the best rate of each."""

import numpy as np
import pandas as pd
import torch
from omegaconf import DictConfig

from ...errors import InputError
from ...options import require_count
from ...runs.run import Run
from ...training import make_task
from ...training.batches import steps_per_epoch
from ...training.fitting import trainer_limits
from ..charts import strict_mean
from ..results import flatten, publish
from ..stepping import Stepper
from ..variants import (
    BASELINES,
    Models,
    equivariant_layers,
    make_network,
    progress,
    require_list,
    require_number,
    seeded,
    varied,
)
from .figure import time_to_error
from .race import Runner, race


def run_study(cfg: DictConfig, run: Run, rates: list[float], baselines: list[str], seeds: int, points: int) -> None:
    """The equivariant model takes the trainer's steps, and the baselines its time. The options are in the config."""
    require_list("rates", rates)
    for rate in rates:
        require_number("rates", rate, 0)
    require_list("baselines", baselines, BASELINES)
    require_count("study.points", points)
    require_count("batch_size", cfg.batch_size)
    _refuse_lightning_options(cfg)

    equivariant_layers(make_network(cfg, make_task(cfg)))  # Refuses a plain model.

    makers, rows = Models(cfg), []
    for config in progress(cfg, seeded(cfg, seeds), "Training"):
        task = make_task(config)
        data = task.load()
        steps = _steps(cfg, len(data.train.x))
        stops = np.unique(np.ceil(np.arange(1, points + 1) * steps / points)).astype(int).tolist()
        for rate in rates:
            runners = {}
            for name in ("equivariant", *baselines):
                own_config, network = makers.make(name, varied(config, {"optimizer.lr": rate}), task)
                runners[name] = Runner(Stepper(own_config, task, data.train, network, torch.device("cpu")), data)
            rows += [row | {"lr": rate, "seed": config.seed} for row in race(runners, stops)]
    curves = pd.DataFrame(rows)

    final = curves[curves["point"] == curves["point"].max()]
    summary = summarize(final)
    publish(
        run,
        summaries={"summary": summary},
        measurements={"curves": curves},
        figures={"time_to_error": time_to_error(curves, final, str(task.in_rep.symmetry))},
        metrics=flatten(summary, ["model", "lr"]),
    )


def summarize(final: pd.DataFrame) -> pd.DataFrame:
    """One row for each model and rate. A model's best rate is the one with the lowest validation loss."""
    runs = final.groupby(["model", "lr"], sort=False)
    columns = [name for name in ("steps", "cpu_seconds", "val_loss", "test_loss", "test_accuracy") if name in final]
    summary = runs[columns].agg(strict_mean)
    summary["test_loss_std"] = runs["test_loss"].agg(lambda losses: losses.std(skipna=False))
    summary["is_best"] = summary["val_loss"] == summary.groupby("model")["val_loss"].transform("min")
    return summary.reset_index()


def _steps(cfg: DictConfig, samples: int) -> int:
    """As for a run: `trainer.max_steps`, or fewer if the epochs end sooner."""
    require_count("min_steps_per_epoch", cfg.min_steps_per_epoch)
    per_unit = {"max_steps": 1, "max_epochs": steps_per_epoch(samples, cfg.batch_size, cfg.min_steps_per_epoch)}
    if not (limits := trainer_limits(cfg)):
        raise InputError("study=time_to_error would never end. Set trainer.max_steps or trainer.max_epochs.")
    return min(limit * per_unit[name] for name, limit in limits.items())


def _refuse_lightning_options(cfg: DictConfig) -> None:
    """The study has a loop of its own, on which these would have no effect."""
    if cfg.trainer.accelerator != "cpu" or str(cfg.trainer.precision) not in ("32", "32-true") or cfg.callbacks:
        raise InputError(
            "study=time_to_error times float32 on the CPU, without callbacks. "
            "Leave out trainer.accelerator, trainer.precision and callbacks."
        )
