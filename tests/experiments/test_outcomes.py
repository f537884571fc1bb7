"""Finished, unfinished and diverged runs, in the current format and in format 1."""

import shutil
import warnings
from pathlib import Path

import pandas as pd
import pytest
import torch

from eqlayers.experiments import configure, fit, load_model
from eqlayers.experiments.cli import main
from eqlayers.experiments.errors import InputError, UnfinishedRunWarning
from eqlayers.experiments.training import make_task

pytestmark = pytest.mark.filterwarnings("error::eqlayers.experiments.errors.UnfinishedRunWarning")

DIVERGING = ["model=plain_mlp", "optimizer=sgd", "optimizer.lr=1e30", "trainer.gradient_clip_val=null"]
# No epoch improves by this much, so the second is the last.
EARLY_STOP = [
    "trainer.max_epochs=9",
    "+callbacks.stop={_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:val/loss,min_delta:99,patience:1}",
]


@pytest.fixture
def rows(tiny):
    header = [column.name for column in make_task(configure(*tiny)).inputs]
    pd.DataFrame(0.5, index=[0], columns=header).to_csv("rows.csv", index=False)
    return "rows.csv"


def in_format_1(source, destination):
    checkpoint = torch.load(source, weights_only=True)
    del checkpoint["diverged"], checkpoint["best_is_average"]
    del checkpoint["eqlayers"]["finished"], checkpoint["eqlayers"]["should_stop"]
    checkpoint["eqlayers"]["format"] = 1
    torch.save(checkpoint, destination)
    return destination


def test_a_diverged_run_predicts_nothing(tiny, refusal, rows):
    refusal(*tiny, *DIVERGING, "hydra.run.dir=run")
    assert "diverged" in refusal("predict", "run", rows, "-o", "out.csv")
    assert not Path("out.csv").exists()
    with pytest.raises(InputError, match="diverged"):
        load_model(in_format_1("run/checkpoint.ckpt", "old.ckpt"))


def test_an_unfinished_run_says_so_until_it_is_resumed(tiny, interrupted, rows, capsys):
    interrupted(5, *tiny)
    with pytest.warns(UnfinishedRunWarning, match="up to step 3"):
        load_model("run")
    main(["predict", "run", rows])
    shown = capsys.readouterr()
    assert "unfinished" in shown.err and len(shown.out.splitlines()) == 2
    main(["resume", "run"])
    capsys.readouterr()
    main(["predict", "run", rows])
    assert capsys.readouterr().err == ""
    assert torch.load("run/checkpoint.ckpt", weights_only=True)["eqlayers"]["format"] == 2


@pytest.mark.parametrize(("step", "options"), [(2, []), (5, ["+trainer.check_val_every_n_epoch=2"])])
def test_a_run_with_no_validated_model_is_refused(tiny, interrupted, step, options):
    interrupted(step, *tiny, *options)
    with pytest.raises(InputError, match="unfinished"):
        load_model("run")


@pytest.mark.parametrize(
    ("options", "steps"),
    [([], 6), (["trainer.max_steps=4"], 4), (EARLY_STOP, 6)],
    ids=["epochs", "steps", "early"],
)
def test_a_run_that_stops_by_design_is_finished(tiny, metrics, options, steps):
    main([*tiny, *options, "hydra.run.dir=run"])
    load_model("run")
    before = metrics(), Path("run/checkpoint.ckpt").read_bytes()
    main(["resume", "run"])
    assert (metrics(), Path("run/checkpoint.ckpt").read_bytes()) == before
    assert torch.load("run/checkpoint.ckpt", weights_only=True)["global_step"] == steps


@pytest.mark.parametrize("options", [[], ["trainer.max_steps=4"], EARLY_STOP], ids=["epochs", "steps", "early"])
def test_a_run_broken_off_after_its_last_epoch_trains_no_further(tiny, interrupted, metrics, options):
    interrupted("end", *tiny, *options)
    load_model(in_format_1("run/checkpoint.ckpt", "old.ckpt"))
    main(["resume", "run"])
    expected = fit(configure(*tiny, *options))
    assert metrics() == expected.metrics
    assert torch.load("run/checkpoint.ckpt", weights_only=True)["history"] == expected.history


@pytest.mark.parametrize("options", [[], ["trainer.max_steps=11"]], ids=["epochs", "steps"])
def test_a_lone_unfinished_checkpoint_of_format_1_predicts_and_resumes(tiny, interrupted, metrics, options):
    options = [*tiny, "trainer.max_epochs=4", *options]
    interrupted(5, *options)
    in_format_1("run/checkpoint.ckpt", "run/checkpoint.ckpt")
    Path("run/config.yaml").unlink()
    with pytest.warns(UnfinishedRunWarning):
        load_model(shutil.copy("run/checkpoint.ckpt", "copy.ckpt"))
    main(["resume", "run"])
    expected = fit(configure(*options))
    assert metrics() == expected.metrics
    assert torch.load("run/checkpoint.ckpt", weights_only=True)["history"] == expected.history
    load_model("run")


def test_a_run_that_has_used_its_time_is_finished(tiny):
    main([*tiny, "trainer.max_epochs=-1", "+trainer.max_time={seconds:0.3}", "hydra.run.dir=run"])
    load_model("run")
    load_model(in_format_1("run/checkpoint.ckpt", "old.ckpt"))


def test_metrics_show_that_a_run_of_format_1_has_finished(tiny, interrupted):
    interrupted(5, *tiny)
    in_format_1("run/checkpoint.ckpt", "run/checkpoint.ckpt")
    Path("run/metrics.json").write_text("{}")
    with warnings.catch_warnings(record=True) as notices:
        load_model("run")
    assert not notices
