"""Train the four models, and measure what each costs."""

import math
from itertools import product

import pandas as pd
from lightning import LightningModule
from omegaconf import DictConfig
from torch import nn

import eqlayers as eq

from ...callbacks import EquivarianceMonitor
from ...options import require_count
from ...runs.run import Run
from ...tasks import Task
from ...training import fit, make_trainer
from ..charts import strict_mean
from ..results import flatten, publish
from ..variants import BASELINES, STORAGES, Models, equivariant_layers, make_network, progress, seeded, task_of_rows
from . import figures
from .cost import Step, interleaved

MODELS = (*STORAGES, *BASELINES)


def run_study(cfg: DictConfig, run: Run, seeds: int, every_n_steps: int, rounds: int) -> None:
    """Both storages start from the same weights. The options are in the study's config."""
    require_count("study.every_n_steps", every_n_steps)
    require_count("study.rounds", rounds)
    configs, task, makers = seeded(cfg, seeds), task_of_rows(cfg), Models(cfg)
    bases = [layer.basis for layer in equivariant_layers(make_network(cfg, task))]

    histories, distances, results = [], [], []
    for config, name in progress(cfg, product(configs, MODELS), "Training"):
        config, network = makers.make(name, config, task)
        monitor = _DistanceMonitor(every_n_steps, task, bases)
        result = fit(config, network=network, callbacks=[monitor])
        key = {"model": name, "seed": config.seed}
        histories += [key | row for row in result.history]
        distances += [key | row for row in monitor.history]
        results.append(key | {"test_loss": result.metrics["test/loss"], "parameters": result.metrics["parameters"]})
    training, distance, runs = map(pd.DataFrame, (histories, distances, results))

    device, train, steps = make_trainer(cfg, logger=False).strategy.root_device, task.load().train, {}
    for name in MODELS:
        config, network = makers.make(name, cfg, task)
        steps[name] = Step(config, task, train, network, device)
    sizes = [(name, part, size / 2**20) for name, step in steps.items() for part, size in step.memory().items()]
    memory = pd.DataFrame(sizes, columns=["model", "part", "memory_mib"])
    timing = interleaved(steps, "plain", rounds)

    final = distance.groupby(["model", "seed"]).tail(1)
    columns = [
        runs.groupby("model", sort=False).agg({"parameters": "first", "test_loss": strict_mean}),
        final.groupby("model")[["weight_distance", "equivariance_error"]].agg(strict_mean),
        timing.groupby("model")[["step_ms", "time_ratio"]].median(),
        memory.groupby("model")["memory_mib"].sum(),
    ]
    summary = pd.concat(columns, axis=1).reset_index()
    group = str(task.in_rep.symmetry)
    publish(
        run,
        summaries={"summary": summary},
        measurements={"runs": runs, "training": training, "distance": distance, "timing": timing, "memory": memory},
        figures={
            "storage_training": figures.training(training, distance, group),
            "storage_cost": figures.cost(timing, memory, group),
        },
        metrics=flatten(summary, ["model"]),
    )


def weight_distance(network: nn.Module, bases: list[eq.GroupHomomorphismBasis]) -> float:
    """`|W - P(W)| / |W|` over all weight matrices together, where `P` projects each on its basis.

    NaN if the network's linear layers do not have the shapes of the bases.
    """
    weights = [m.weight.detach().cpu().double() for m in network.modules() if isinstance(m, eq.EquivLinear | nn.Linear)]
    if [weight.shape for weight in weights] != [(basis.out_rep.size, basis.in_rep.size) for basis in bases]:
        return math.nan
    outside = sum(
        (weight - basis.orthogonal_projection(weight)).square().sum() for weight, basis in zip(weights, bases)
    )
    return math.sqrt(outside / sum(weight.square().sum() for weight in weights))


class _DistanceMonitor(EquivarianceMonitor):
    def __init__(self, every_n_steps: int, task: Task, bases: list[eq.GroupHomomorphismBasis]) -> None:
        super().__init__(every_n_steps, module="model.network", in_rep=task.in_rep, out_rep=task.out_rep)
        self._bases = bases

    def measure(self, pl_module: LightningModule) -> dict[str, float]:
        (error,) = super().measure(pl_module).values()
        return {"weight_distance": weight_distance(self._watched(pl_module), self._bases), "equivariance_error": error}
