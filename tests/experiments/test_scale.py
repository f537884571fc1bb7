"""What needs real processes: a kill, DDP, and the submitit launcher."""

from pathlib import Path

import pytest

from eqlayers.experiments import configure, fit
from eqlayers.experiments.cli import main

KILLER = """\
import os, pathlib, lightning

class Killer(lightning.Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 8 and not pathlib.Path("killed").exists():
            pathlib.Path("killed").touch()
            os._exit(9)
"""


def test_a_killed_run_resumes_to_the_uninterrupted_result(tiny, command, metrics):
    Path("killer.py").write_text(KILLER)
    options = [*tiny, "trainer.max_epochs=5", "batch_size=32", "model.dropout=0.1", "augment=true"]
    killed = command(*options, "+callbacks.killer._target_=killer.Killer", "hydra.run.dir=é (1)")
    assert killed.returncode == 9, killed.stderr
    assert not Path("é (1)/metrics.json").exists()
    main(["resume", "é (1)"])
    expected = fit(configure(*options)).metrics
    assert metrics("é (1)") == expected
    main(["resume", "é (1)"])
    assert metrics("é (1)") == expected


def test_a_run_that_is_told_to_stop_fails_and_can_be_resumed(tiny, refusal, metrics):
    # Lightning's handler of the signal sets this flag.
    Path("stopper.py").write_text(
        KILLER.replace("== 8", "== 2").replace("os._exit(9)", "trainer._signal_connector.received_sigterm = True")
    )
    assert "Terminated" in refusal(*tiny, "+callbacks.stop._target_=stopper.Killer", "hydra.run.dir=run")
    main(["resume", "run"])
    assert metrics("run") == fit(configure(*tiny)).metrics


def test_resuming_on_changed_data_is_refused(robot, refusal):
    options = ["model=plain_mlp", "model.hidden=[4]", "trainer.max_steps=1", "logger=none"]
    main(["task=table", "task.spec=robot.yaml", *options, "hydra.run.dir=run"])
    data = robot.with_suffix(".csv")
    data.write_text("\n".join(data.read_text().splitlines()[:-1]))
    assert "data has changed" in refusal("resume", "run")


def test_two_ddp_processes_make_one_run_with_the_result_of_one_process(tiny, command, metrics):
    average = "+callbacks.average={_target_:lightning.pytorch.callbacks.EMAWeightAveraging,decay:0.5}"
    rates = "+callbacks.rates._target_=lightning.pytorch.callbacks.LearningRateMonitor"
    options = [*tiny, "model.storage=dense", "optimizer=sgd", average]
    Path("own").mkdir()
    done = command(*options, rates, "trainer=ddp", "logger=wandb", "--config-dir", "own")
    assert done.returncode == 0, done.stderr
    (folder,) = Path("outputs").glob("*/*")
    assert len(list(folder.glob("wandb/offline-run-*"))) == 1
    assert done.stdout.count("Results are in") == 1
    assert metrics(folder)["test/mse"] == pytest.approx(fit(configure(*options)).metrics["test/mse"], rel=1e-4)
    assert metrics(folder)["test/equivariance_error"] < 1e-5


def test_a_sweep_runs_through_the_submitit_launcher(tiny, metrics):
    main(["--multirun", "hydra/launcher=submitit_local", *tiny, "seed=3", "hydra.sweep.dir=sweep"])
    expected = fit(configure(*tiny, "seed=3")).metrics["test/mse"]
    assert metrics("sweep/0")["test/mse"] == pytest.approx(expected, rel=1e-4)
