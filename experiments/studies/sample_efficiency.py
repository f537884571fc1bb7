"""Test error against the size of the training set, with and without equivariance."""

from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure
from omegaconf import DictConfig

from ..errors import InputError
from ..options import require_count
from ..runs.run import Run
from ..tasks import Split, Task
from ..training import fit, make_task
from .charts import MODEL_STYLES, curve, decimal_ticks, legend, panels, spread_note, strict_mean
from .results import flatten, publish
from .variants import BASELINES, Models, progress, require_list, require_number, seeded, varied

ERRORS = {"test_mse": "Test MSE", "test_error_rate": "Test error rate"}


def run_study(
    cfg: DictConfig, run: Run, sizes: list[int], seeds: int, models: list[str], lr_factors: list[float]
) -> None:
    """Train each model on each number of samples, with each seed. The options are in the study's config."""
    require_list("sizes", sizes)
    for size in sizes:
        require_count("study.sizes", size)
    require_list("models", models, ("equivariant", *BASELINES))
    require_list("lr_factors", lr_factors)
    for factor in lr_factors:
        require_number("lr_factors", factor, 0)
    if not isinstance(cfg.optimizer.get("lr"), int | float):
        raise InputError(
            f"optimizer.lr={cfg.optimizer.get('lr')}: expected a number, for study.lr_factors to multiply."
        )
    makers, rates = Models(cfg), [cfg.optimizer.lr * factor for factor in lr_factors]
    rows = []
    # The largest size goes first, so that one which the data cannot serve is refused before any training.
    jobs = product(seeded(cfg, seeds), sorted(sizes, reverse=True), models, rates)
    for config, size, name, rate in progress(cfg, jobs, "Training"):
        task = task_of_size(config, size)
        config, network = makers.make(name, varied(config, {"optimizer.lr": rate}), task)
        result = fit(config, task=task, network=network)
        row: dict[str, Any] = {"model": name, "train_size": size, "seed": config.seed, "lr": rate}
        row["val_loss"] = result.metrics["val/loss"]
        if "test/mse" in result.metrics:
            row["test_mse"] = result.metrics["test/mse"]
        if "test/accuracy" in result.metrics:
            row["test_error_rate"] = 1 - result.metrics["test/accuracy"]
        rows.append(row | {"train_seconds": result.seconds, "parameters": result.metrics["parameters"]})
    runs = pd.DataFrame(rows)
    best = runs.sort_values("val_loss").groupby(["model", "train_size", "seed"]).head(1).sort_index()
    runs["is_chosen"] = runs.index.isin(best.index)
    errors = [name for name in ERRORS if name in runs]
    columns: dict[str, Any] = {}
    for name in errors:
        columns |= {name: (name, strict_mean), f"{name}_std": (name, lambda values: values.std(skipna=False))}
    columns |= {"train_seconds": ("train_seconds", "mean"), "parameters": ("parameters", "first")}
    summary = best.groupby(["train_size", "model"], as_index=False).agg(**columns)
    publish(
        run,
        summaries={"summary": summary},
        measurements={"runs": runs},
        figures={"sample_efficiency": _figure(best, errors, str(task.in_rep.symmetry))},
        metrics=flatten(summary, ["model", "train_size"]),
    )


def task_of_size(cfg: DictConfig, size: int) -> Task:
    """The task with so many training samples: generated, or else drawn from its training rows by the seed."""
    if "train_size" in cfg.task:
        return make_task(varied(cfg, {"task.train_size": size}))
    task = make_task(cfg)
    data = task.load()
    if size > len(data.train.x):
        raise InputError(f"study.sizes has {size}, but the task has {len(data.train.x)} training rows. Lower it.")
    rows = torch.randperm(len(data.train.x), generator=torch.Generator().manual_seed(cfg.seed))[:size]
    return replace(task, load=lambda: data._replace(train=Split(data.train.x[rows], data.train.y[rows])))


def _figure(runs: pd.DataFrame, errors: list[str], group: str) -> Figure:
    figure, grid = panels(f"Sample efficiency\n{spread_note(runs, group)}", 1, len(errors), (5.0, 3.6))
    sizes = sorted(set(runs["train_size"]))
    for axes, error in zip(grid.flat, errors):
        for name, table in runs.groupby("model", sort=False):
            curve(axes, table, "train_size", error, label=name, **MODEL_STYLES[name])
        axes.set(xscale="log", xlabel="Training samples", ylabel=ERRORS[error])
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.set_xticks([], minor=True)
        decimal_ticks(axes)
    legend(figure)
    return figure
