"""Measure the errors, and fail if an equivariant model is above its tolerance."""

from itertools import product
from typing import Any

import pandas as pd
import torch
from omegaconf import DictConfig

import eqlayers as eq

from ...callbacks import EquivarianceMonitor
from ...errors import InputError
from ...options import build, configure, require_count, to_plain
from ...runs.run import Run
from ...training import fit
from ..results import flatten, publish
from ..variants import STORAGES, Models, progress, require_list, require_number, seeded, task_of_rows, varied
from . import figures
from .layers import layer_errors

PRECISIONS = {"float64": "64-true", "float32": "32-true", "bfloat16": "bf16-true"}


def run_study(
    cfg: DictConfig,
    run: Run,
    groups: list[str] | None,
    depths: list[int] | None,
    storages: list[str],
    dtypes: list[str],
    tolerance: dict[str, float],
    seeds: int,
    every_n_steps: int,
) -> None:
    """Check the library's layers, then the configured model. The options are in the study's config."""
    require_list("storages", storages, STORAGES)
    require_list("dtypes", dtypes, PRECISIONS)
    require_count("study.every_n_steps", every_n_steps)
    for dtype in dtypes:
        require_number(f"tolerance.{dtype}", tolerance.get(dtype) if isinstance(tolerance, dict) else None, 0)
    for option, values in (("groups", groups), ("depths", depths)):
        if values:
            require_list(option, values)
    for depth in depths or ():
        require_count("study.depths", depth)
    configs, task, makers = seeded(cfg, seeds), task_of_rows(cfg), Models(cfg)
    names = [*storages, "plain"]
    reps: dict[str, Any] = {"in_rep": task.in_rep, "out_rep": task.out_rep}
    fields = [task.in_rep, *map(_standard_representation, groups or ())]

    rows: dict[str, list[dict[str, Any]]] = {"layers": [], "depth": [], "training": []}
    for field, config in progress(cfg, product(fields, configs), "Layers"):
        rows["layers"] += layer_errors(field, storages, dtypes, config.seed)
    for depth, config, name, dtype in progress(cfg, product(depths or (), configs, names, dtypes), "Depths"):
        network = makers.make(name, config, task, depth)[1].to(getattr(torch, dtype)).eval()
        error = eq.equivariance_error(network, **reps)
        rows["depth"].append({"model": name, "dtype": dtype, "depth": depth, "seed": config.seed, "error": error})
    for config, name, dtype in progress(cfg, product(configs, names, dtypes), "Training"):
        config, network = makers.make(name, varied(config, {"trainer.precision": PRECISIONS[dtype]}), task)
        monitor = EquivarianceMonitor(every_n_steps, module="model.network", **reps)
        fit(config, network=network, callbacks=[monitor])
        for step, error in (row.values() for row in monitor.history):
            rows["training"].append({"model": name, "dtype": dtype, "step": step, "seed": config.seed, "error": error})

    tables = {check: pd.DataFrame(found) for check, found in rows.items() if found}
    summary = summarize(tables, tolerance)
    publish(
        run,
        summaries={"summary": summary},
        measurements=tables,
        figures={
            "equivariance_layers": figures.by_layer(tables["layers"], tolerance),
            "equivariance_model": figures.of_model(tables, tolerance, str(task.in_rep.symmetry)),
        },
        metrics=flatten(summary, ["check", "model", "dtype"]),
    )
    failed = summary[(summary["model"] != "plain") & ~summary["within_tolerance"]]
    if len(failed):
        first = failed.iloc[0]
        raise InputError(
            f"Not equivariant in {len(failed)} of the checks. The first is {first['check']} ({first['model']}, "
            f"{first['dtype']}), with error {first['worst_error']:.2g} > tolerance {first['tolerance']:.2g}; inf "
            "means an output that is not finite. eq.equivariance_report(model) finds the layer."
        )


def summarize(tables: dict[str, pd.DataFrame], tolerance: dict[str, float]) -> pd.DataFrame:
    """The worst error of each check, model and dtype."""
    errors = pd.concat([table.assign(check=check) for check, table in tables.items()])
    summary = errors.groupby(["check", "model", "dtype"], as_index=False, sort=False).agg(worst_error=("error", "max"))
    summary["tolerance"] = summary["dtype"].map(tolerance)
    return summary.assign(within_tolerance=summary["worst_error"] <= summary["tolerance"])


def _standard_representation(name: str) -> eq.Representation:
    return eq.as_representation(build("group", to_plain(configure(f"group={name}").group)).standard_representation)
