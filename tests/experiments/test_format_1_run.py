"""A run of 750ae70, stopped after two of its four epochs, and the metrics that it ended with there."""

import json
import shutil
from pathlib import Path

import pytest

from eqlayers.experiments.cli import main

RUN = Path(__file__).parent / "fixtures" / "format_1_run"


def test_a_run_of_format_1_resumes_to_the_result_that_it_had():
    shutil.copytree(RUN, "run")
    main(["resume", "run"])
    found = json.loads(Path("run/metrics.json").read_text())
    expected = json.loads((RUN / "expected_metrics.json").read_text())
    assert found.pop("test/equivariance_error") < 1e-5
    assert found == pytest.approx({name: expected[name] for name in found}, rel=1e-3)
