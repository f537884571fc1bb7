"""Dense weights stay equivariant in any training loop, with no call of ours in it."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref
from functools import partial
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.testing import assert_close
from zoo import layer_rep, null_space_basis, relative, stored_error

import eqlayers as eq


def dense_layer(**options):
    return eq.EquivLinear(layer_rep("mixed"), layer_rep("mixed"), storage="dense", **options)


def loss_of(model, device="cpu"):
    x = torch.randn(16, 12, device=device, dtype=next(model.parameters()).dtype)
    return (model(x) - x.flip(1).square()).square().mean()


def train(model, optimizer=None, steps=5, device="cpu"):
    optimizer = optimizer or optim.Adam(model.parameters(), lr=0.05)
    before = next(model.parameters()).clone()

    def closure():
        optimizer.zero_grad()
        loss = loss_of(model, device)
        loss.backward()
        return loss

    for _ in range(steps):
        optimizer.step(closure)
    assert not torch.equal(before, next(model.parameters()))


def assert_guarded(layer):
    assert stored_error(layer) < 1e-5
    layer.zero_grad()
    loss_of(layer, layer.weight.device).backward()
    assert relative(layer.basis.orthogonal_projection(layer.weight.grad), layer.weight.grad) < 1e-5
    assert eq.equivariance_error(layer) < 1e-5


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Muon"])
def test_a_thousand_steps(name):
    if not hasattr(optim, name):
        pytest.skip(f"This torch has no {name}")
    layer = dense_layer(bias=name != "Muon")
    train(layer, getattr(optim, name)(layer.parameters(), lr=0.01), steps=1000)
    assert_guarded(layer)


@pytest.mark.parametrize(
    "make", [partial(optim.Adam, fused=True), partial(optim.AdamW, foreach=True), partial(optim.LBFGS, max_iter=3)]
)
def test_other_optimizers(make):
    layer = dense_layer()
    train(layer, make(layer.parameters(), lr=0.05))
    assert_guarded(layer)


def test_adam_without_the_step_hook_would_leave_the_subspace(monkeypatch):
    layer = dense_layer()
    monkeypatch.setattr("eqlayers.weights.guard._guards", set())
    train(layer, steps=20)
    assert stored_error(layer) > 1e-2


def test_adam_reaches_the_constrained_optimum():
    layer, rep = dense_layer(bias=False, dtype=torch.float64), layer_rep("mixed")
    x, y = torch.randn(40, 12).double() * torch.linspace(0.5, 2, 12), torch.randn(40, 12).double()
    space = null_space_basis([(rep(g), rep(g)) for g in rep.group.generators])
    best = space @ np.linalg.lstsq(np.kron(np.eye(12), x.numpy()) @ space, y.numpy().T.ravel(), rcond=None)[0]
    optimizer = optim.Adam(layer.parameters(), lr=0.05)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, 600)
    for _ in range(600):
        optimizer.zero_grad()
        (layer(x) - y).square().mean().backward()
        optimizer.step()
        schedule.step()
    assert relative(layer.weight.flatten(), torch.from_numpy(best)) < 1e-4


def assigned(layer):
    layer.load_state_dict(dense_layer().state_dict(), assign=True)
    return layer


def replaced(layer):
    layer.weight = nn.Parameter(2 * layer.weight.detach())
    return layer


def swapped(layer):
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        return layer.double()
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


@pytest.mark.parametrize(
    "change",
    [
        copy.deepcopy,
        lambda layer: pickle.loads(pickle.dumps(layer)),
        lambda layer: copy.deepcopy(layer.requires_grad_(False)).requires_grad_(),
        lambda layer: eq.convert_storage(eq.convert_storage(layer, "coefficients"), "dense"),
        nn.Module.double,
        assigned,
        replaced,
        swapped,
    ],
)
def test_the_guard_survives(change):
    layer = change(dense_layer())
    train(layer)
    assert_guarded(layer)


def test_other_parameters_are_left_alone_and_layers_are_not_kept_alive():
    layer, plain = dense_layer(), nn.Linear(12, 12)
    edited = layer.weight.data.normal_().clone()
    train(plain)
    assert torch.equal(next(layer.parameters()), edited)
    reference = weakref.ref(layer.weight)
    del layer
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
@pytest.mark.parametrize("fused", [False, True])
def test_amp_with_a_scaler_accumulation_and_clipping(device, fused):
    layer, scaler = dense_layer(device=device), torch.amp.GradScaler(device, init_scale=2.0**22)
    optimizer, before = optim.Adam(layer.parameters(), lr=0.05, fused=fused), layer.weight.clone()
    for _ in range(12):
        optimizer.zero_grad()
        for _ in range(2):
            with torch.autocast(device, torch.float16):
                loss = loss_of(layer, device)
            scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(layer.parameters(), 0.1)
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() < 2**22 and relative(layer.weight, before) > 0.01
    assert_guarded(layer)


def test_a_compiled_layer_and_a_compiled_step_still_project():
    torch.compiler.reset()
    layer = dense_layer()
    train(torch.compile(layer, backend="eager", fullgraph=True))
    optimizer = optim.Adam(layer.parameters(), lr=0.05)
    step = torch.compile(lambda: optimizer.step(), backend="eager")
    for _ in range(3):
        assert_guarded(layer)
        step()
    assert_guarded(layer)


class Learner(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = dense_layer()

    def training_step(self, batch):
        return (self.layer(batch) - batch.square()).square().mean()

    def configure_optimizers(self):
        return optim.Adam(self.parameters(), lr=0.05)


@pytest.mark.filterwarnings("ignore")
def test_lightning_resumes_to_the_uninterrupted_result(tmp_path):
    batches = torch.utils.data.DataLoader(torch.randn(32, 12), 8)

    def fit(epochs, checkpoint=None):
        torch.manual_seed(0)
        learner = Learner()
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
        trainer = lightning.Trainer(max_epochs=epochs, accumulate_grad_batches=2, gradient_clip_val=0.5, **quiet)
        trainer.fit(learner, batches, ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / f"{epochs}.ckpt")
        return learner.layer

    fit(2)
    resumed = fit(4, tmp_path / "2.ckpt")
    assert_close(resumed.weight, fit(4).weight, rtol=0, atol=0)
    assert_guarded(resumed)


def test_two_ranks_agree_under_ddp_and_sync_batch_norm_and_sharding_is_refused(tmp_path):
    script = [sys.executable, str(Path(__file__).with_name("two_ranks.py")), str(tmp_path)]
    ranks = [subprocess.Popen([*script, rank]) for rank in "01"]
    assert [rank.wait(timeout=120) for rank in ranks] == [0, 0]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    assert first["error"] < 1e-5 and "sharded" in first["dense"] and first["coefficients"] < 1e-5
    assert "use_orig_params=True" in first["flat"]
    for rank in (first, second):
        assert_close(*rank["normalizers"])
        assert_close(rank["synchronized"], rank["whole batch"])
        assert not torch.allclose(rank["alone"][1], rank["whole batch"][1])
