"""Use the installed wheel outside the checkout, on NumPy 2 and without escnn."""

import importlib.util
import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np

assert importlib.util.find_spec("escnn") is None and int(np.__version__.split(".")[0]) >= 2
assert (files("eqlayers") / "py.typed").is_file() and "site-packages" in str(files("eqlayers"))

TINY = ["model.hidden=[24]", "trainer.max_epochs=1", "min_steps_per_epoch=2", "trainer.enable_progress_bar=false"]
RUNS = {
    "default": TINY,
    "continuous": [*TINY, "group=o3", "model.storage=dense"],
    "init": [*TINY, "study=init", "study.seeds=1"],
    "equivariance": [*TINY, "study=equivariance", "study.seeds=1"],
    "storage": [*TINY, "study=storage", "study.seeds=1", "study.rounds=1"],
    "sample_efficiency": [*TINY, "study=sample_efficiency", "study.seeds=1", "study.sizes=[30]"],
    "time_to_error": [*TINY, "study=time_to_error", "study.seeds=1", "study.rates=[0.001]"],
    "images": [*TINY[1:], "task=images", "task.count=60"],
    "speed": ["study=speed", "study.suites=[random]", "study.random_cases=2", "study.seconds=0"],
}
for name, options in RUNS.items():
    command = [Path(sys.executable).with_name("eqlayers"), *options, f"hydra.run.dir={name}"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    assert json.loads(Path(name, "metrics.json").read_text())
    print(f"wheel: {name} ran")
assert json.loads(Path("default/metrics.json").read_text())["test/equivariance_error"] < 1e-5
