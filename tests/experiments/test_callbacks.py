import copy
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import LightningModule, Trainer
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import MixedPrecision
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import eqlayers as eq
from eqlayers.experiments.callbacks import EquivarianceMonitor, SignalMonitor

pytestmark = pytest.mark.filterwarnings("ignore:.*(many workers|LeafSpec|in eval mode|logging interval)")

G = eq.groups.dihedral(3)
REP = G.regular_representation
X, Y = torch.randn(2, 32, 3, REP.size, generator=torch.Generator().manual_seed(0))


class Project(LightningModule):
    """A user's module, which knows nothing of the callbacks."""

    def __init__(self, net=None):
        super().__init__()
        torch.manual_seed(0)
        layers = [eq.EquivLinear(REP, 2 * REP), nn.ReLU(inplace=True), eq.EquivLinear(2 * REP, REP)]
        self.net = nn.Sequential(*layers) if net is None else net

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, index):
        return (self(batch[0]) - batch[1]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def train(project, *callbacks, batch_size=8, x=X, y=Y, **options):
    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"max_steps": 3, "logger": False, "accelerator": "cpu", **quiet, **options}
    trainer = Trainer(callbacks=list(callbacks), **options)
    trainer.fit(project, DataLoader(TensorDataset(x, y), batch_size))
    return trainer


def signals(project=None, **options):
    monitor = SignalMonitor(2)
    train(project or Project(), monitor, EquivarianceMonitor(1), **options)
    return monitor.history


def assert_same(history, expected, rel=1e-4):
    assert len(history) == len(expected) == 2
    for row, other in zip(history, expected):
        assert row == pytest.approx(other, rel=rel)


def test_signals_agree_with_autograd_and_the_character_projectors():
    net = Project().net
    hidden = net[0](X[:8])
    (gradient,) = torch.autograd.grad((net[2](hidden.relu()) - Y[:8]).square().mean(), hidden)
    characters = {
        "trivial": lambda g: 1,
        "1d": lambda g: np.linalg.det(G.standard_representation(g)),
        "2d": lambda g: 2 * np.trace(G.standard_representation(g)),
    }
    logged = signals()[0]
    for direction, values in (("forward", hidden.detach().numpy()), ("gradient", gradient.numpy())):
        assert logged[f"{direction}/net.0"] == pytest.approx(np.mean(values**2), rel=1e-5)
        for name, character in characters.items():
            projector = sum(character(g) * (2 * REP)(g) for g in G.elements) / G.order()
            expected = np.square(values @ projector).sum(axis=-1).mean() / np.trace(projector)
            assert logged[f"{direction}/net.0/{name}"] == pytest.approx(expected, rel=1e-5)


# Dynamo reads `.grad` of the tensors that it resumes with after a hook, and hides this warning only from display.
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
def test_signals_do_not_depend_on_accumulation_loss_scale_or_compilation():
    expected = signals()
    assert_same(signals(batch_size=4, accumulate_grad_batches=2), expected)
    scaled = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=256.0))
    assert_same(signals(plugins=[scaled]), expected, rel=0.02)
    project = Project()
    project.net.compile(backend="eager")
    assert_same(signals(project), expected)


def test_two_processes_log_what_one_would(tmp_path):
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    for rank in (0, 1):
        history, errors = json.loads((tmp_path / f"{rank}.json").read_text())
        assert_same(history, signals())
        assert errors[0]["equivariance_error/net"] < 1e-5 < 0.1 < errors[0]["equivariance_error/extra"]


class BrokenOnOneRank(nn.Module):
    in_rep = out_rep = REP

    def forward(self, x):
        return x * torch.arange(REP.size) if torch.distributed.get_rank() else x


def train_as_one_of_two(rank, port):
    os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    project, monitors = Project(), (SignalMonitor(2), EquivarianceMonitor(2))
    project.extra = BrokenOnOneRank()
    # The sampler would shuffle. Without it, each process takes every other row.
    options = {"devices": 2, "strategy": "ddp", "use_distributed_sampler": False}
    train(project, *monitors, batch_size=4, x=X[rank::2], y=Y[rank::2], **options)
    Path(f"{rank}.json").write_text(json.dumps([monitor.history for monitor in monitors]))


@pytest.mark.parametrize("storage", ["coefficients", "dense"])
def test_training_is_undisturbed(storage):
    net = eq.EquivMLP(REP, REP, [12, 12], norm="batch", dropout=0.3, storage=storage)
    net.layers[1].eval()
    outcomes = []
    for callbacks in ([], [EquivarianceMonitor(1), SignalMonitor(1)]):
        project = Project(copy.deepcopy(net))
        train(project, *callbacks, x=X[:, 0], y=Y[:, 0])
        outcomes.append([project.state_dict(), torch.get_rng_state(), [m.training for m in project.modules()]])
        assert not any(module._forward_hooks for module in project.modules())
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


def test_every_measurement_reaches_the_logger(tmp_path):
    monitors = EquivarianceMonitor(3), SignalMonitor(3, per_irrep=False)
    logger = CSVLogger(tmp_path)
    trainer = train(Project(), *monitors, max_steps=7, logger=logger, batch_size=2, accumulate_grad_batches=2)
    logged = pd.read_csv(Path(logger.log_dir) / "metrics.csv", index_col="step")
    assert list(logged["equivariance_error/net"].dropna().index) == [0, 3, 6, 7]
    assert list(logged["gradient/net.2"].dropna().index) == [0, 3, 6]
    assert len(logged.columns) == 5
    assert trainer.callback_metrics["equivariance_error/net"] < 1e-5


def test_a_broken_symmetry_shows():
    whole, inner = EquivarianceMonitor(in_rep=REP, out_rep=REP, inputs=X), EquivarianceMonitor()
    train(Project(nn.Sequential(eq.EquivLinear(REP, REP), nn.Linear(6, 6))), whole)
    assert all(row["equivariance_error"] > 0.1 for row in whole.history)
    train(Project(nn.Sequential(eq.EquivLinear(REP, REP), nn.PReLU(), nn.Linear(6, 6))), inner)
    assert inner.history[-1]["equivariance_error/net"] > 0.1


def test_bad_input():
    with pytest.raises(ValueError, match="every_n_steps=0"):
        SignalMonitor(0)
    with pytest.raises(ValueError, match="Pass in_rep and out_rep"):
        train(Project(nn.Linear(6, 6)), EquivarianceMonitor())
    with pytest.raises(ValueError, match=r"'nett' is not a submodule.*\['net'\]"):
        train(Project(), EquivarianceMonitor(module="nett"))
    with pytest.raises(ValueError, match="PReLU has no linear layer"):
        train(Project(nn.PReLU()), SignalMonitor(module="net"))


def test_a_failed_step_leaves_no_hook():
    project = Project()
    with pytest.raises(ValueError, match="width 6"):
        train(project, SignalMonitor(), x=X[..., :5])
    assert not any(module._forward_hooks for module in project.modules())


if __name__ == "__main__":
    # Forking spares each process the imports.
    torch.multiprocessing.start_processes(train_as_one_of_two, (find_free_network_port(),), 2, start_method="fork")
