"""A full disk or a read-only folder leaves whole files or none, and a short message."""

import errno
import io
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
import yaml
from matplotlib.figure import Figure

from eqlayers.experiments import load_model
from eqlayers.experiments.cli import main
from eqlayers.experiments.errors import InputError
from eqlayers.experiments.files import write_whole
from eqlayers.experiments.loggers import WholeRowsLogger
from eqlayers.experiments.runs.run import Run
from eqlayers.experiments.studies.results import publish

resource = pytest.importorskip("resource")
FIXTURES = Path(__file__).parent / "fixtures"
PREDICT = ["predict", FIXTURES / "format_1.ckpt", FIXTURES / "format_1_predictions.csv"]


@pytest.fixture(autouse=True)
def no_bytecode(monkeypatch):
    """Under a limit on the size of files, Python would cache half a module, and fail to import it ever after."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


@contextmanager
def room_for(size):
    """As on a full disk, a write stops part of the way: here, when its file has `size` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def closed(monkeypatch):
    """The folder `closed`, in which nothing can be made. Permissions would not stop root."""
    folder = Path("closed").absolute()
    folder.mkdir()

    def guarded(function):
        def call(path, *args, **kwargs):
            if not isinstance(path, int) and folder in Path(path).absolute().parents:
                raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))
            return function(path, *args, **kwargs)

        return call

    for owner, name in ((os, "open"), (os, "mkdir"), (Path, "open")):
        monkeypatch.setattr(owner, name, guarded(getattr(owner, name)))


def names(folder):
    return {path.name for path in Path(folder).rglob("*") if path.is_file()} - {".lock"}


@pytest.mark.parametrize(("size", "name"), [(200, "config.yaml"), (4000, "checkpoint.ckpt")])
def test_a_run_without_room_leaves_its_folder_free(tiny, refusal, size, name):
    with room_for(size):
        message = refusal(*tiny, "hydra.run.dir=run")
    assert f"{name}: File too large. Free some space" in message
    assert names("run") == set()
    main([*tiny, "hydra.run.dir=run"])
    assert names("run") == {"config.yaml", "checkpoint.ckpt", "metrics.json"}


def test_a_checkpoint_without_room_keeps_the_one_before(tiny, interrupted, refusal):
    interrupted(5, *tiny)
    before = Path("run/checkpoint.ckpt").read_bytes()
    with room_for(4000):
        assert "Cannot write" in refusal("resume", "run")
    assert Path("run/checkpoint.ckpt").read_bytes() == before
    assert names("run") == {"config.yaml", "checkpoint.ckpt", "interrupted"}
    main(["resume", "run"])
    load_model("run")


def test_wandb_and_a_second_process_add_no_traceback(tiny, command):
    with room_for(3000):
        done = command(*tiny, "logger=wandb", "trainer=ddp", "hydra.run.dir=run")
    assert done.returncode != 0
    assert "checkpoint.ckpt: File too large" in done.stderr and "Traceback" not in done.stderr


def test_a_sweep_without_room_can_be_started_again(tiny, refusal):
    arguments = ["--multirun", *tiny, "hydra.sweep.dir=sweep"]
    with room_for(200):
        assert "multirun.yaml" in refusal(*arguments)
    assert names("sweep") == set()
    main(arguments)


def test_predictions_without_room(refusal, monkeypatch):
    with room_for(40):
        assert "Cannot write out.csv" in refusal(*PREDICT, "-o", "out.csv")
    assert names(".") == set()
    for buffering in (0, -1):
        with open("printed.csv", "wb", buffering) as stream, monkeypatch.context() as patch, room_for(40):
            patch.setattr(sys, "stdout", io.TextIOWrapper(stream))
            assert "Cannot write the standard output" in refusal(*PREDICT)


@pytest.mark.parametrize(
    ("size", "name", "whole"),
    [(10, "s.csv", set()), (100, "f.png", {"s.csv"}), (10_000, "metrics.json", {"s.csv", "f.png"})],
)
def test_a_study_without_room_still_prints_its_summary(tmp_path, capsys, size, name, whole):
    summary, many = pd.DataFrame({"value": [0.25, 0.5, 0.75]}), {f"metric {i}": i for i in range(1000)}
    figures = {"f": Figure(figsize=(1, 1))}
    with room_for(size), pytest.raises(InputError, match=name):
        publish(Run(tmp_path, {}), summaries={"s": summary}, measurements={}, figures=figures, metrics=many)
    assert names(".") == whole
    assert "0.75" in capsys.readouterr().out


def test_the_csv_log_keeps_whole_rows():
    logger = WholeRowsLogger(".", flush_logs_every_n_steps=1)
    path = Path(logger.log_dir, "metrics.csv")
    logger.log_hyperparams({"model": {"hidden": [3]}})
    logger.log_metrics({"a": 1.5}, step=0)
    for row in ({"a": 2.5}, {"b": 3.5}):
        before = path.read_bytes()
        with room_for(len(before) + 2), pytest.raises(InputError, match=r"metrics\.csv"):
            logger.log_metrics(row, step=1)
        assert path.read_bytes() == before
        logger.save()
    assert path.read_text().splitlines() == ["a,b,step", "1.5,,0", "2.5,,1", ",3.5,1"]
    assert yaml.safe_load(path.with_name("hparams.yaml").read_text()) == {"model": {"hidden": [3]}}


@pytest.mark.parametrize(
    "arguments",
    [
        ["hydra.run.dir=closed"],
        ["hydra.run.dir=closed/run"],
        ["--multirun", "hydra.sweep.dir=closed"],
        ["+callbacks.keep={_target_:lightning.pytorch.callbacks.ModelCheckpoint,dirpath:closed/kept}"],
    ],
    ids=str,
)
def test_a_read_only_folder(tiny, closed, refusal, arguments):
    assert "Read-only file system. Change its permissions" in refusal(*tiny, *arguments)


def test_predictions_into_a_read_only_folder(closed, refusal):
    assert "Cannot write closed/out.csv: Read-only" in refusal(*PREDICT, "-o", "closed/out.csv")


def test_a_new_file_replaces_none():
    write_whole(Path("a"), b"first", replace=False)
    with pytest.raises(InputError, match="File exists"):
        write_whole(Path("a"), b"second", replace=False)
    assert Path("a").read_bytes() == b"first" and names(".") == {"a"}
