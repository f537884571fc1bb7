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
from ..run import Run
from ..tasks import Split, Task
from ..training import fit, make_task
from .charts import MODEL_STYLES, curve, legend, panels, spread_note, strict_mean
from .results import flatten, publish
from .variants import BASELINES, Models, progress, require_list, seeded, varied

ERRORS = {"test_mse": "Test MSE", "test_error_rate": "Test error rate"}


def run_study(cfg: DictConfig, run: Run, sizes: list[int], seeds: int, models: list[str]) -> None:
    """Train each model on each number of samples, with each seed. The options are in the study's config."""
    require_list("sizes", sizes)
    for size in sizes:
        require_count("study.sizes", size)
    require_list("models", models, ("equivariant", *BASELINES))
    makers = Models(cfg)
    rows = []
    # The largest size goes first, so that one which the data cannot serve is refused before any training.
    for config, size, name in progress(cfg, product(seeded(cfg, seeds), sorted(sizes)[::-1], models), "Training"):
        task = task_of_size(config, size)
        config, network = makers.make(name, config, task)
        result = fit(config, task=task, network=network)
        row: dict[str, Any] = {"model": name, "train_size": size, "seed": config.seed}
        if "test/mse" in result.metrics:
            row["test_mse"] = result.metrics["test/mse"]
        if "test/accuracy" in result.metrics:
            row["test_error_rate"] = 1 - result.metrics["test/accuracy"]
        rows.append(row | {"train_seconds": result.seconds, "parameters": result.metrics["parameters"]})
    runs = pd.DataFrame(rows)
    errors = [name for name in ERRORS if name in runs]
    columns: dict[str, Any] = {}
    for name in errors:
        columns |= {name: (name, strict_mean), f"{name}_std": (name, lambda values: values.std(skipna=False))}
    columns |= {"train_seconds": ("train_seconds", "mean"), "parameters": ("parameters", "first")}
    summary = runs.groupby(["train_size", "model"], as_index=False).agg(**columns)
    publish(
        run,
        summaries={"summary": summary},
        measurements={"runs": runs},
        figures={"sample_efficiency": _figure(runs, errors, str(task.in_rep.symmetry))},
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
    legend(figure)
    return figure
