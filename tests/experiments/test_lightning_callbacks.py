"""Lightning's own callbacks, and a user's, do their work or are refused."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning import Callback
from lightning.pytorch import callbacks as stock
from torch import nn
from torch.nn.utils import parameters_to_vector

from eqlayers.experiments import configure, fit, load_model
from eqlayers.experiments.cli import main
from eqlayers.experiments.errors import InputError, UnfinishedRunWarning
from eqlayers.experiments.networks.metrics import evaluate
from eqlayers.experiments.training import make_task


@pytest.fixture
def tiny(tiny):
    """With steps so long that each epoch improves on the last."""
    return [*tiny, "optimizer.lr=0.03"]


def callback(name, **options):
    settings = "".join(f",{key}:{value}" for key, value in options.items())
    return f"+callbacks.{name}={{_target_:lightning.pytorch.callbacks.{name}{settings}}}"


def weights(module):
    return parameters_to_vector(module.parameters()).detach()


class Trail(Callback):
    """The weights after each step."""

    def __init__(self):
        self.after = {}

    def on_train_batch_end(self, trainer, module, *_):
        self.after[trainer.global_step] = weights(module)

    def mean(self, steps):
        return torch.stack([self.after[step] for step in steps]).mean(dim=0)


class EpochAveraging(stock.WeightAveraging):
    def should_update(self, step_idx=None, epoch_idx=None):
        return epoch_idx is not None


@pytest.mark.parametrize("options", [[], ["model.storage=dense"], ["trainer.precision=64-true"]], ids=str)
def test_the_exponential_average_is_validated_tested_and_saved(tiny, metrics, options):
    cfg, trail = configure(*tiny, *options), Trail()
    plain = fit(cfg, callbacks=[trail])
    expected = trail.after[1]
    for step in range(2, 7):
        expected = 0.75 * expected + 0.25 * trail.after[step]
    main([*tiny, *options, callback("EMAWeightAveraging", decay=0.75), "hydra.run.dir=run"])
    model = load_model("run")
    torch.testing.assert_close(weights(model), expected)
    assert not torch.allclose(weights(plain.model), expected, atol=1e-3)
    data = make_task(cfg).load()
    history = torch.load("run/checkpoint.ckpt", weights_only=True)["history"]
    assert history[-1]["val/loss"] == metrics()["val/loss"] == pytest.approx(evaluate(model, data.val, "v")["v/loss"])
    assert metrics()["test/mse"] == pytest.approx(evaluate(model, data.test, "test")["test/mse"])
    assert metrics()["test/equivariance_error"] < 1e-5


@pytest.mark.parametrize(
    ("make", "options", "steps"),
    [
        (stock.WeightAveraging, [], range(1, 13)),
        (EpochAveraging, [], [3, 6, 9, 12]),
        # It takes the weights at the start of an epoch, and counts its first epoch from 1.
        (lambda: stock.StochasticWeightAveraging(0.01, swa_epoch_start=2), [], [3, 6, 9]),
        (lambda: stock.StochasticWeightAveraging(0.01, swa_epoch_start=2), ["trainer.max_steps=8"], [3, 6]),
    ],
    ids=["steps", "epochs", "stochastic", "stochastic, cut short"],
)
def test_the_result_is_the_mean_of_the_right_steps(tiny, make, options, steps):
    trail = Trail()
    result = fit(configure(*tiny, "trainer.max_epochs=4", *options), callbacks=[trail, make()])
    torch.testing.assert_close(weights(result.model), trail.mean(steps))


@pytest.mark.parametrize("options", [[], ["trainer.max_steps=8"]], ids=str)
def test_a_stochastic_average_gets_batch_statistics_of_its_own(tiny, options):
    cfg = configure(*tiny, "trainer.max_epochs=4", *options)
    network = nn.Sequential(nn.Linear(20, 8), nn.BatchNorm1d(8), nn.Linear(8, 9))
    model = fit(cfg, network=network, callbacks=[stock.StochasticWeightAveraging(0.01, swa_epoch_start=2)]).model
    features = network[0](model.network_input(make_task(cfg).load().train.x))
    torch.testing.assert_close(network[1].running_var, features.var(dim=0))


def test_an_average_that_starts_late_leaves_the_earlier_epochs_as_they_are(tiny):
    cfg, trail = configure(*tiny), Trail()
    result = fit(cfg, callbacks=[trail, stock.EMAWeightAveraging(decay=0.5, update_starting_at_step=4)])
    assert result.history[0] == fit(cfg).history[0]
    torch.testing.assert_close(weights(result.model), trail.mean([5, 6]))


@pytest.mark.parametrize("options", [[], ["+trainer.limit_val_batches=0"]], ids=str)
def test_an_average_that_never_starts_is_reported(tiny, options):
    with pytest.warns(UserWarning, match="before EMAWeightAveraging began"):
        result = fit(configure(*tiny, *options, callback("EMAWeightAveraging", update_starting_at_step=99)))
    assert result.metrics == fit(configure(*tiny)).metrics


@pytest.mark.parametrize("step", [8, "end"])
@pytest.mark.parametrize(
    "average",
    [callback("EMAWeightAveraging", decay=0.8), callback("StochasticWeightAveraging", swa_lrs=0.02, swa_epoch_start=2)],
    ids=["exponential", "stochastic"],
)
def test_an_average_survives_a_resume(tiny, interrupted, metrics, average, step):
    options = [*tiny, "trainer.max_epochs=5", average]
    interrupted(step, *options)
    main(["resume", "run"])
    assert metrics() == pytest.approx(fit(configure(*options)).metrics, rel=1e-6, abs=1e-6)


def test_a_callback_sees_each_validation(tiny):
    seen = []

    def note(trainer, module):
        seen.append(trainer.callback_metrics["val/loss"].item())

    result = fit(configure(*tiny, "trainer.max_steps=4"), callbacks=[stock.LambdaCallback(on_validation_end=note)])
    assert seen == pytest.approx([row["val/loss"] for row in result.history]) and len(seen) == 2


def test_early_stopping_after_validation(tiny):
    stop = stock.EarlyStopping("val/loss", min_delta=99, patience=1, check_on_train_epoch_end=False)
    assert len(fit(configure(*tiny, "trainer.max_epochs=5"), callbacks=[stop]).history) == 2


def test_checkpoints_and_learning_rates_are_written(tiny):
    saver = callback("ModelCheckpoint", dirpath="kept", monitor="val/loss", save_on_train_epoch_end=False)
    others = [callback("LearningRateMonitor"), callback("TQDMProgressBar")]
    main([*tiny, saver, *others, "logger=csv", "hydra.run.dir=run"])
    (kept,) = Path("kept").iterdir()
    with pytest.warns(UnfinishedRunWarning):
        torch.testing.assert_close(weights(load_model(kept)), weights(load_model("run")))
    log = pd.read_csv("run/logs/version_0/metrics.csv")
    assert log["lr-AdamW"].count() == 6 and log["lr-AdamW"].max() == 0.03


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([callback("LearningRateMonitor")], "no logger"),
        ([callback("EarlyStopping", monitor="val_loss")], "Did you mean 'val/loss'"),
        ([callback("ModelCheckpoint", monitor="val_loss")], "val/loss"),
        ([callback("LearningRateFinder")], "Sweep over"),
        ([callback("BasePredictionWriter")], "would do nothing"),
        ([callback("WeightAveraging"), callback("EMAWeightAveraging")], "Keep one"),
        ([callback("EMAWeightAveraging"), "trainer.precision=bf16-true"], "bf16-mixed"),
        (["+callbacks.odd._target_=builtins.dict"], "lightning.Callback"),
        (["+callbacks.odd=EarlyStopping"], "_target_"),
    ],
)
def test_a_callback_that_cannot_work_is_refused(tiny, refusal, options, message):
    assert message in refusal(*tiny, *options)


def test_a_callback_for_the_test_loop_is_refused(tiny):
    with pytest.raises(InputError, match="only on_test_end"):
        fit(configure(*tiny), callbacks=[stock.LambdaCallback(on_test_end=print)])
