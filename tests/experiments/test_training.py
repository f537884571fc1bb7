import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from eqlayers.experiments import configure, fit
from eqlayers.experiments.tasks import Split
from eqlayers.experiments.training import make_task


@pytest.mark.parametrize(
    "overrides",
    [[], ["model.storage=dense"], ["group=o3"], ["task=o5"], ["model.norm=batch", "model.dropout=0.1"]],
    ids=str,
)
def test_training_lowers_the_loss_and_keeps_the_symmetry(tiny, overrides):
    result = fit(configure(*tiny, *overrides, "min_steps_per_epoch=10"))
    assert result.history[-1]["train/loss"] < result.history[0]["train/loss"]
    assert result.metrics["test/equivariance_error"] < 1e-5


def test_an_escnn_group_can_be_configured(tiny):
    pytest.importorskip("escnn")
    cfg = configure(*tiny, "group._target_=escnn.group.octa_group", "~group.reflections", "augment=true")
    assert fit(cfg).metrics["test/equivariance_error"] < 1e-5


def test_a_plain_network_is_not_equivariant_and_augmentation_helps_it(tiny):
    options = [
        *tiny,
        "model=plain_mlp",
        "model.hidden=[64,64]",
        "min_steps_per_epoch=150",
        "task.test_size=500",
    ]
    plain, augmented = (fit(configure(*options, f"augment={flag}")).metrics for flag in (False, True))
    assert plain["test/equivariance_error"] > 0.05
    assert augmented["test/mse"] < plain["test/mse"]


def test_the_seed_decides_the_metrics(tiny):
    options = [*tiny, "model.dropout=0.2", "augment=true", "task.seed=0"]
    first, again, other = (fit(configure(*options, f"seed={seed}")).metrics for seed in (1, 1, 2))
    assert first == again
    assert first["test/mse"] != other["test/mse"]


def test_metrics_are_in_raw_units_at_the_best_epoch(tiny):
    overfitting = ["task.train_size=8", "trainer.max_epochs=12", "optimizer.lr=0.1", "optimizer.weight_decay=0"]
    cfg = configure(*tiny, "model=plain_mlp", *overfitting)
    result = fit(cfg)
    losses = [row["val/loss"] for row in result.history]
    assert result.metrics["val/loss"] == min(losses) < losses[-1]
    x, y = make_task(cfg).load().test
    squares = (result.model(x) - y).detach().numpy() ** 2
    assert result.metrics["test/mse"] == pytest.approx(squares.mean())
    assert result.metrics["test/r2"] == pytest.approx(np.mean(1 - squares.mean(0) / y.numpy().var(0)))


def test_test_samples_reach_neither_the_weights_nor_the_scaling(tiny):
    cfg = configure(*tiny)
    task = make_task(cfg)
    data = task.load()
    spoiled = data._replace(test=Split(100 * data.test.x, 100 * data.test.y))
    honest, other = (fit(cfg, task=replace(task, load=lambda d=d: d)) for d in (data, spoiled))
    torch.testing.assert_close(honest.model.state_dict(), other.model.state_dict(), rtol=0, atol=0)
    assert honest.metrics["test/mse"] != other.metrics["test/mse"]


def test_scaling_standardizes_the_symmetrized_training_set(tiny):
    cfg = configure(*tiny)
    model, train = fit(cfg).model, make_task(cfg).load().train
    for rep, scaling, values in zip((model.in_rep, model.out_rep), (model.input_scaling, model.target_scaling), train):
        orbit = scaling(torch.cat([values @ torch.tensor(rep(g)).T for g in rep.group.elements]))
        np.testing.assert_allclose(orbit.mean(dim=0), 0, atol=1e-12)
        np.testing.assert_allclose(orbit.square().mean(dim=0), 1)


def test_an_epoch_cut_short_by_max_steps_is_validated(tiny):
    history = fit(configure(*tiny, "trainer.max_steps=4")).history
    assert [row["step"] for row in history] == [3, 4]


def test_divergence_is_reported_as_such(tiny):
    options = ["model=plain_mlp", "optimizer=sgd", "optimizer.lr=1e30", "trainer.gradient_clip_val=null"]
    assert not math.isfinite(fit(configure(*tiny, *options)).metrics["test/mse"])


def test_the_automatic_weight_decay_follows_the_samples_and_a_number_does_not(tiny):
    def error(*overrides):
        return fit(configure(*tiny, "task.train_size=4000", "trainer.max_epochs=1", *overrides)).metrics["test/mse"]

    assert error() == error("optimizer.weight_decay=0.15") != error("optimizer.weight_decay=0.3")


def test_the_transformer_learns_pairs_and_ignores_the_order_of_cards():
    options = ["task=poker", "task.hands=3000", "model.num_layers=1", "trainer.max_epochs=10", "batch_size=64"]
    cfg = configure(*options)
    result = fit(cfg)
    assert result.metrics["test/accuracy"] > 0.8  # the commonest class is half of all hands
    assert result.metrics["test/equivariance_error"] < 1e-5
    x = make_task(cfg).load().test.x[:20]
    torch.testing.assert_close(result.model(x.roll(17, dims=1)), result.model(x), atol=1e-4, rtol=1e-4)
