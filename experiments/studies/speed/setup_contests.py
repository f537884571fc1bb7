"""Contests around the layers: import, construction, the basis on its own, and whole trainings."""

import subprocess
import sys
from collections.abc import Mapping
from functools import partial

import lightning
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

import eqlayers as eq

from ...options import configure
from ...training import fit
from . import peers
from .layer_contests import checked, fields, flop_bound, plain_mlp, representation
from .timing import OURS, Contest, Job, Setting


def importing(setting: Setting) -> Contest:
    """A new interpreter that imports one package."""
    modules = {
        OURS: "eqlayers",
        "torch": "torch",
        "escnn": "escnn",
        "symm_learning": "symm_learning.nn",
        "e3nn": "e3nn.o3",
    }
    run = partial(subprocess.run, check=True, capture_output=True)
    lines = {name: [sys.executable, "-c", f"import {module}"] for name, module in modules.items() if peers.has(name)}
    return Contest({name: partial(run, line) for name, line in lines.items()}, is_like_for_like=True)


def construction(setting: Setting, group: str, width: int) -> Contest:
    """From a list of fields to a layer, with whatever each library caches on the group already there."""
    ours = fields(peers.our_group(group), width, "regular")
    size = sum(field.size for field in ours)
    jobs: dict[str, Job] = {
        OURS: lambda: eq.EquivLinear(eq.direct_sum(ours), eq.direct_sum(ours)),
        "torch": partial(nn.Linear, size, size),
    }
    if theirs := peers.escnn_group(group):
        jobs |= {
            name: partial(build, *[fields(theirs, width, "regular")] * 2)
            for name, build in peers.linear_builders().items()
        }
    return Contest(jobs, targets={"escnn": 50, "symm_learning": 50})


def basis_map(setting: Setting, group: str, width: int, direction: str) -> Contest:
    """`synthesis` or `projection`, beside the copy of one dense matrix, which bounds both."""
    rep = representation(group, width)
    bases = {OURS: eq.GroupHomomorphismBasis(rep, rep)}
    if peers.has("symm_learning"):
        theirs = peers.symm_sum(fields(peers.escnn_group(group), width, "regular"))
        bases["symm_learning"] = peers.load("symm_learning.representation_theory").GroupHomomorphismBasis(
            theirs, theirs
        )
    coefficients, matrix = setting.randn(bases[OURS].dim), setting.randn(rep.size, rep.size)
    jobs: dict[str, Job] = {"torch": matrix.clone}
    for name, basis in bases.items():
        weight = setting.place(basis)(coefficients)
        torch.testing.assert_close(basis.orthogonal_projection(weight), weight, rtol=0.05, atol=0.05)
        jobs[name] = (
            partial(basis, coefficients) if direction == "synthesis" else partial(basis.orthogonal_projection, matrix)
        )
    return Contest(jobs, targets={"symm_learning": 60})


class _Regression(lightning.LightningModule):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def training_step(self, x: Tensor) -> Tensor:
        return nn.functional.mse_loss(self.network(x), x)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def epoch(setting: Setting, width: int, steps: int) -> Contest:
    """One `Trainer.fit` of a four-layer D4 MLP."""
    rep = representation("D4", width)
    batches = list(setting.randn(steps, 256, rep.size))
    model = checked(setting.place(eq.EquivMLP(rep, rep, [width] * 3)), batches[0])

    def train(network: nn.Module) -> None:
        trainer = lightning.Trainer(accelerator=setting.device.type, devices=1, max_epochs=1, barebones=True)
        trainer.fit(_Regression(network), DataLoader(batches, batch_size=None))  # type: ignore[arg-type]

    return Contest(
        {OURS: partial(train, model), "torch": partial(train, setting.place(plain_mlp(model)))}, flop_bound(model)
    )


def command(setting: Setting, shared: str, rivals: Mapping[str, str], is_like_for_like: bool = False) -> Contest:
    """What `eqlayers OVERRIDES` does between its start and its files: load, build, train one epoch, and test."""
    where = f"trainer.accelerator={setting.device.type} trainer.max_epochs=1 {shared}"
    configs = {name: configure(*where.split(), *own.split()) for name, own in rivals.items()}
    jobs: dict[str, Job] = {name: partial(fit, config) for name, config in configs.items()}
    return Contest(jobs, is_like_for_like=is_like_for_like)
