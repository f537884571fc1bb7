"""A process that trains alone writes its results, whatever rank its launcher gave it."""

from pathlib import Path

import pandas as pd
import pytest
from lightning.pytorch.utilities import rank_zero_only

from eqlayers.experiments.cli import main

SECOND_TASK = {"SLURM_PROCID": "1", "SLURM_LOCALID": "1", "SLURM_NODEID": "0", "SLURM_NTASKS": "2"}


@pytest.fixture
def launched(monkeypatch):
    def set_up(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        # What Lightning makes of such variables when it is imported.
        monkeypatch.setattr(rank_zero_only, "rank", 1)

    return set_up


@pytest.mark.parametrize(
    "variables",
    [{"SLURM_PROCID": "1"}, {"NODE_RANK": "1"}, {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}, SECOND_TASK],
    ids=" ".join,
)
def test_one_device_writes_its_results(tiny, launched, metrics, capsys, variables):
    launched(variables)
    main([*tiny, "logger=csv", "hydra.run.dir=run"])
    assert Path("run/config.yaml").exists() and Path("run/checkpoint.ckpt").exists()
    log = pd.read_csv("run/logs/version_0/metrics.csv")
    assert log["step"].tolist() == [2, 5, 6]
    assert log["test/mse"].iloc[-1] == pytest.approx(metrics()["test/mse"])
    assert "Results are in" in capsys.readouterr().out


def test_a_rank_outside_the_training_is_refused(tiny, launched, refusal):
    launched({"NODE_RANK": "1"})
    assert "rank 1" in refusal(*tiny, "trainer.strategy=ddp")


def test_only_the_main_process_of_several_writes(tiny, launched, monkeypatch):
    launched({"LOCAL_RANK": "1"})
    monkeypatch.setattr("eqlayers.experiments.cli.job.train", study)
    monkeypatch.setattr("eqlayers.experiments.training.train", study)
    main([*tiny, "trainer=ddp", "hydra.run.dir=run"])
    assert list(Path("run").iterdir()) == []


def study(cfg, run):
    run.write_metrics({"answer": 42})
