"""Columns of 1000 ± 1 keep their digits at every precision of the trainer."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from eqlayers.experiments import configure, load_model
from eqlayers.experiments.cli import main
from eqlayers.experiments.networks import float64, scaling
from eqlayers.experiments.training import make_task

TABLE = ["task=table", "task.spec=t.yaml", "model.hidden=[16]", "trainer.max_epochs=2", "logger=none"]


@pytest.fixture(autouse=True)
def table():
    noise = np.random.default_rng(0).normal(size=200)
    pd.DataFrame({"x": 1000.3 + noise, "y": 1000.7 - noise}).to_csv("t.csv", index=False)
    Path("t.yaml").write_text("file: t.csv\ninputs: [x]\ntargets: [y]\n")


@pytest.mark.filterwarnings("ignore:You passed .*16-mixed")  # On the CPU, Lightning takes bf16-mixed for it.
@pytest.mark.parametrize("precision", ["bf16-true", "16-true", "bf16-mixed", "16-mixed", "64-true"])
def test_offset_columns_are_learned(precision, metrics):
    main([*TABLE, f"trainer.precision={precision}", "hydra.run.dir=run"])
    assert metrics()["test/r2"] > 0.95
    model, (train, _, test) = load_model("run"), make_task(configure(*TABLE)).load()
    for standardizer, values in zip((model.input_scaling, model.target_scaling), train):
        assert standardizer.mean.item() == pytest.approx(values.mean().item(), rel=1e-14)
        assert standardizer.scale.item() == pytest.approx(values.std(correction=0).item(), rel=1e-12)
    assert (model(test.x) - test.y).square().mean() < 0.05
    # The control: the same rows, rounded as Lightning would round them.
    assert (model(test.x.bfloat16()) - test.y).square().mean() > 0.5
    network = [value for name, value in torch.load("run/checkpoint.ckpt")["best"].items() if "bias" in name]
    dtypes = {"bf16-true": torch.bfloat16, "16-true": torch.float16, "64-true": torch.float64}
    assert {value.dtype for value in network} == {dtypes.get(precision, torch.float32)}


def test_a_run_in_bfloat16_resumes_to_the_same_result(interrupted, metrics):
    options = [*TABLE, "trainer.precision=bf16-true", "min_steps_per_epoch=5"]
    interrupted(7, *options)
    main(["resume", "run"])
    main([*options, "hydra.run.dir=whole"])
    assert metrics() == metrics("whole")


@pytest.mark.parametrize(("lacking", "expected"), [((), "meta"), (("meta",), "cpu")])
def test_scaling_stays_on_the_cpu_if_the_device_lacks_float64(monkeypatch, lacking, expected):
    monkeypatch.setattr(float64, "DEVICES_WITHOUT_FLOAT64", lacking)
    model = scaling.ScaledModel(torch.nn.Linear(1, 1), make_task(configure(*TABLE))).to("meta", torch.float16)
    assert {(buffer.device.type, buffer.dtype) for buffer in model.buffers()} == {(expected, torch.float64)}
    received = model.network_input(torch.ones(3, 1, dtype=torch.float64))
    assert (received.device.type, received.dtype) == ("meta", torch.float16)
