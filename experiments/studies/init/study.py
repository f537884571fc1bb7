"""Measure the schemes, train with them, and judge them."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from omegaconf import DictConfig
from torch import nn

from eqlayers.basis.initialization import SCHEMES
from eqlayers.nn.gated import GatedProducts
from eqlayers.plans.gains import FOR_UNIT_INPUT

from ...callbacks.signals import OVERALL, SignalProbe
from ...runs.run import Run
from ...tasks import Task
from ...training import fit
from ..charts import strict_mean
from ..results import flatten, publish
from ..variants import (
    equivariant_layers,
    make_network,
    progress,
    require_list,
    require_number,
    seeded,
    task_of_rows,
    with_depth,
)
from . import figures
from .references import ideal_twin, plain_twin

SAMPLES = 128
REFERENCE_DRAWS = 6
"""The references scatter far less than the equivariant networks do, so they need fewer draws."""


def run_study(
    cfg: DictConfig,
    run: Run,
    schemes: list[str],
    depth: int | None,
    draws: int,
    seeds: int,
    max_drift: float,
    max_mismatch: float,
) -> None:
    """Second moments of `draws` networks per scheme, then `seeds` trainings. The options are in the study's config."""
    # The prediction is for random weights.
    require_list("schemes", schemes, ["auto", *(scheme for scheme in SCHEMES if scheme != "identity")])
    require_number("max_drift", max_drift, 1)
    require_number("max_mismatch", max_mismatch, 1)
    task, cfg = task_of_rows(cfg), with_depth(cfg, depth, "depth")
    drawn, trained = seeded(cfg, draws, "draws"), seeded(cfg, seeds)
    reference_seeds = [config.seed for config in drawn[:REFERENCE_DRAWS]]

    tables = []
    for scheme, config in progress(cfg, product(schemes, drawn), "Measuring"):
        sources = {"measured": initialized(config, task, scheme)}
        if config.seed in reference_seeds:
            sources["predicted"] = ideal_twin(sources["measured"], is_corrected=scheme == "auto")
            sources["plain"] = plain_twin(sources["measured"])
        for source, model in sources.items():
            tables.append(second_moments(model, task).assign(scheme=scheme, source=source, seed=config.seed))
    moments = pd.concat(tables, ignore_index=True)

    tables = []
    for scheme, config in progress(cfg, product(schemes, trained), "Training"):
        result = fit(config, network=initialized(config, task, scheme))
        tables.append(pd.DataFrame(result.history).assign(scheme=scheme, seed=config.seed))
    training = pd.concat(tables, ignore_index=True)

    verdicts = judge(moments, training, max_drift, max_mismatch)
    group = str(task.in_rep.symmetry)
    publish(
        run,
        summaries={"verdicts": verdicts},
        measurements={"moments": moments, "training": training},
        figures={
            "init_depth": figures.through_depth(moments, group),
            "init_irreps": figures.by_irrep(moments, group),
            "init_training": figures.training(training, group),
        },
        metrics=flatten(verdicts, ["scheme"]),
    )


def initialized(cfg: DictConfig, task: Task, scheme: str) -> nn.Module:
    """The configured network with this scheme in every linear layer; `auto` leaves it as it builds itself."""
    network = make_network(cfg, task)
    layers = equivariant_layers(network)
    if scheme == "auto":
        return network
    for layer in layers:
        layer.init, layer.gain = scheme, 1.0
        layer.reset_parameters()
    for module in network.modules():
        if isinstance(module, GatedProducts):
            module.emphasize(FOR_UNIT_INPUT)  # As a model that is built with the scheme has it.
    return network


def second_moments(network: nn.Module, task: Task) -> pd.DataFrame:
    """White noise in, and white noise back as the gradient. Linear layers are numbered from 1 in `depth`."""
    probe = SignalProbe(network)
    with probe.attached():
        output = network(torch.randn(SAMPLES, task.in_rep.size, requires_grad=True))
        output.backward(torch.randn_like(output))
    table = pd.DataFrame(probe.moments()).rename(columns={"value": "second_moment"})
    return table.assign(depth=table["layer"].map(probe.depths))


def judge(moments: pd.DataFrame, training: pd.DataFrame, max_drift: float, max_mismatch: float) -> pd.DataFrame:
    """One row per scheme.

    A gain is the factor by which the mean moment changes across the hidden layers, in the direction of travel.
    The mismatch is the largest factor between a mean moment and its prediction, per layer that the signal has
    passed: a wrong scale compounds with depth, while the scatter between networks averages out.
    """
    overall = moments[moments["irrep"] == OVERALL]
    means = overall.groupby(["scheme", "source", "direction", "depth"])["second_moment"].agg(strict_mean)
    last_hidden = max(overall["depth"].max() - 1, 1)
    final = training.groupby(["scheme", "seed"], sort=False).tail(1)
    losses = final.groupby("scheme", sort=False)["val/loss"].agg(strict_mean)
    rows = []
    for scheme, loss in losses.items():
        measured, predicted = (means[scheme][source] for source in ("measured", "predicted"))
        by_depth = measured.unstack()
        across = by_depth[last_hidden] / by_depth[1]
        row: dict[str, Any] = {"scheme": scheme, "forward_gain": across["forward"]}
        row["gradient_gain"] = across.rdiv(1)["gradient"]
        ratio = (measured / predicted).mask(measured == predicted, 1.0)
        depth, is_forward = ratio.index.get_level_values("depth"), ratio.index.get_level_values(0) == "forward"
        passed = np.where(is_forward, depth, np.maximum(depth.max() - depth, 1))
        row["mismatch"] = (np.maximum(ratio, 1 / ratio) ** (1 / passed)).max(skipna=False)
        words = [
            _stability([row["forward_gain"], row["gradient_gain"]], max_drift),
            "as predicted" if row["mismatch"] <= max_mismatch else "not as predicted",
            f"loss {loss / losses.min():.1f} x the best" if np.isfinite(loss) else "training diverged",
        ]
        rows.append(row | {"val_loss": loss, "verdict": ", ".join(words)})
    return pd.DataFrame(rows)


def _stability(gains: list[float], max_drift: float) -> str:
    if any(gain < 1 / max_drift for gain in gains):
        return "vanishes"
    return "stable" if all(gain <= max_drift for gain in gains) else "explodes"
