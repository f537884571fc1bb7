"""Runs of 750ae70, stopped after two of their four epochs, and what they ended with there."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from eqlayers.experiments import load_model
from eqlayers.experiments.cli import main
from eqlayers.experiments.errors import UnfinishedRunWarning

RUN = Path(__file__).parent / "fixtures" / "format_1_run"
TABLE_RUN = RUN.with_name("format_1_table")


def test_a_run_of_format_1_resumes_to_the_result_that_it_had():
    shutil.copytree(RUN, "run")
    main(["resume", "run"])
    found = json.loads(Path("run/metrics.json").read_text())
    expected = json.loads((RUN / "expected_metrics.json").read_text())
    assert found.pop("test/equivariance_error") < 1e-5
    assert found == pytest.approx({name: expected[name] for name in found}, rel=1e-3)


def test_a_table_run_keeps_its_group_labels_and_rows():
    """Its turns by 2° and 4° give another group today, and its `Total`, `USD 1.5`, `stbd` and `1.234` are refused."""
    shutil.copytree(TABLE_RUN, ".", dirs_exist_ok=True)
    Path("run").mkdir()
    checkpoint = torch.load("checkpoint.ckpt", weights_only=True)
    checkpoint["eqlayers"]["config"]["task"]["spec"] = str(Path("t.yaml").absolute())
    torch.save(checkpoint, "run/checkpoint.ckpt")
    expected = json.loads(Path("expected.json").read_text())
    inputs, outputs = torch.tensor(expected["inputs"]), torch.tensor(expected["outputs"])
    with pytest.warns(UnfinishedRunWarning):
        torch.testing.assert_close(load_model("run")(inputs), outputs, rtol=1e-4, atol=1e-4)
    at_the_end = torch.tensor(expected["outputs at the end"])
    for _ in range(2):
        main(["resume", "run"])
        resaved = torch.load("run/checkpoint.ckpt", weights_only=True)
        assert (resaved["eqlayers"]["format"], resaved["global_step"]) == (2, 12)
        torch.testing.assert_close(load_model("run")(inputs), at_the_end, rtol=1e-4, atol=1e-4)
