import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from eqlayers.experiments.cli import main

ROBOT_SPEC = """\
file: robot.csv
inputs: [left, right, side, x, y]
targets: [turn, speed, heavier]
symmetries:
  mirror:
    left: right
    right: left
    side: {port: starboard, starboard: port}
    y: -y
    turn: -turn
    heavier: {L: R, R: L}
"""

INTERRUPTER = """\
import pathlib, lightning

class Interrupt(lightning.Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == self.step:
            self.once(trainer)

    def on_train_end(self, trainer, _):
        if self.step == "end":
            self.once(trainer)

    def once(self, trainer):
        mark = pathlib.Path(trainer.default_root_dir, "interrupted")
        if not mark.exists():
            mark.touch()
            raise SystemExit("Interrupted")
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HYDRA_FULL_ERROR", raising=False)
    # The command edits both.
    monkeypatch.setattr(sys, "argv", ["eqlayers"])
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def tiny():
    """Overrides for an inertia run of a fraction of a second."""
    sizes = ["task.train_size=64", "task.val_size=16", "task.test_size=16"]
    return [*sizes, "model.hidden=[24]", "trainer.max_epochs=2", "min_steps_per_epoch=3", "logger=none"]


@pytest.fixture
def refusal(capsys):
    """Runs the command in this process, expects it to fail without a traceback, and returns its message."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        assert stop.value.code not in (0, None)
        message = f"{stop.value.code}\n{capsys.readouterr().err}"
        assert "Traceback" not in message
        return message

    return run


@pytest.fixture
def interrupted(refusal):
    """Starts a run in the folder `run`, and breaks it off at a step, or at "end" just after its last epoch."""
    Path("interrupter.py").write_text(INTERRUPTER)

    def run(step, *arguments):
        interrupt = f"+callbacks.interrupt={{_target_:interrupter.Interrupt,step:{step}}}"
        assert "Interrupted" in refusal(*arguments, interrupt, "hydra.run.dir=run")

    return run


@pytest.fixture
def metrics():
    """Reads the `metrics.json` of a folder."""
    return lambda folder="run": json.loads(Path(folder, "metrics.json").read_text())


@pytest.fixture
def command():
    """Runs the command in a new process."""

    def run(*arguments):
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
        line = [sys.executable, "-m", "eqlayers.experiments", *arguments]
        return subprocess.run(line, env=environment, capture_output=True, text=True, timeout=600)

    return run


@pytest.fixture
def robot(tmp_path):
    """A mirror-symmetric table with numbers far from unit scale, a text input and a text target."""
    rng = np.random.default_rng(0)
    lines = ["id,left,right,side,x,y,turn,speed,heavier"]
    for index in range(600):
        left, right, x, y = rng.normal([500, 500, 1e9, 0], [20, 20, 1, 1e-3])
        sign = rng.choice([-1, 1])
        turn, speed = left - right + 2e4 * y + 10 * sign, 1000 + (left + right) / 20 + (x - 1e9)
        side, heavier = "port" if sign < 0 else "starboard", "L" if left > right else "R"
        lines.append(",".join(map(str, [f"r{index}", left, right, side, x, y, turn, speed, heavier])))
    (tmp_path / "robot.csv").write_text("\n".join(lines) + "\n")
    (tmp_path / "robot.yaml").write_text(ROBOT_SPEC)
    return tmp_path / "robot.yaml"
