import os

import numpy as np
import pytest
import torch
from zoo import WITH_TWO_PATHS, force_path


@pytest.fixture(autouse=True)
def seeded():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.fixture(params=["block", "dense"])
def path(request, monkeypatch):
    """Runs a test once with each way of applying a layer, whatever its size. "block" packs, and uses mirrors."""
    force_path(monkeypatch, request.param)
    return request.param


def pytest_collection_modifyitems(items):
    """Only modules that hold coefficients have two paths."""

    def is_repeat(item):
        params = getattr(getattr(item, "callspec", None), "params", {})
        return params.get("path") == "dense" and params.get("case", "EquivLinear") not in WITH_TWO_PATHS

    items[:] = [item for item in items if not is_repeat(item)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("EQLAYERS_REQUIRE_ESCNN") and "escnn" in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"An escnn test was skipped: {report.longrepr}"
    return report
