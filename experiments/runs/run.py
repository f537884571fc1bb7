"""A run's folder, its config and metrics files, and its logger."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from lightning.pytorch.loggers import Logger, WandbLogger
from omegaconf import OmegaConf

from ..errors import InputError
from ..files import make_folder, reporting_disk_errors, write_whole
from ..options import build, to_plain
from .checkpoint import FILE_NAME as CHECKPOINT

CONFIG, METRICS = "config.yaml", "metrics.json"
LOGGER_FOLDERS = {"wandb", "logs"}
# These have no bearing on the result, so a resumed run may differ in them.
FREE_OPTIONS = {"resume", "logger"}


class Run:
    """Where a training or a study puts its results. Under DDP, only the main process writes."""

    def __init__(self, folder: Path, config: dict[str, Any], is_main: bool = True) -> None:
        self.folder, self.config, self.is_main = folder, config, is_main

    @cached_property
    def logger(self) -> Logger | None:
        """The configured Lightning logger, opened on first use. A `WandbLogger` also takes images."""
        if not (self.is_main and self.config.get("logger")):
            return None
        logger = build("logger", self.config["logger"], save_dir=str(self.folder))
        logger.log_hyperparams(self.config)
        return logger

    def write_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Write the flat `metrics.json`, in which NaN and infinity are null, and log the same figures."""
        if not self.is_main:
            return
        finite = {name: float(value) if math.isfinite(value) else None for name, value in metrics.items()}
        write_whole(self.folder / METRICS, f"{json.dumps(finite, indent=2)}\n".encode())
        if self.logger:
            self.logger.log_metrics(dict(metrics), step)

    def close(self, succeeded: bool) -> None:
        """Close the logger. A wandb run left open would swallow the next job of a sweep."""
        if logger := self.__dict__.pop("logger", None):
            logger.finalize("success" if succeeded else "failed")
            if isinstance(logger, WandbLogger):
                logger.experiment.finish(exit_code=0 if succeeded else 1)


@contextmanager
def open_run(folder: Path, config: dict[str, Any], is_main: bool = True) -> Iterator[Run]:
    """Claim `folder` for this run, write its config, and close its logger at the end.

    A folder that holds another run is refused, unless `resume` is set and the configs agree.
    """
    run = Run(folder, config, is_main)
    if not is_main:
        yield run
        return
    make_folder(folder)
    with reporting_disk_errors(folder), _locked(folder):
        before = set(folder.iterdir())
        _claim(folder, config)
        succeeded = False
        try:
            yield run
            succeeded = True
        except (InputError, OSError):
            # A run that was refused before it had any result leaves the folder free for the next try.
            if {path.name for path in set(folder.iterdir()) - before} - LOGGER_FOLDERS == {CONFIG}:
                (folder / CONFIG).unlink()
            raise
        finally:
            run.close(succeeded)


def write_config(folder: Path, config: dict[str, Any]) -> None:
    """Write the run's `config.yaml`."""
    write_whole(folder / CONFIG, OmegaConf.to_yaml(config).encode())


def _locked(folder: Path) -> AbstractContextManager[Any]:
    try:
        return FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another run is writing to {folder}. Choose another hydra.run.dir.") from error


def _claim(folder: Path, config: dict[str, Any]) -> None:
    taken = [name for name in (CONFIG, CHECKPOINT, METRICS) if (folder / name).exists()]
    if not taken:
        write_config(folder, config)
        return
    if not config["resume"] or CONFIG not in taken:
        raise InputError(
            f"{folder} already has a {taken[0]}. Choose another hydra.run.dir, or continue that run with "
            "`eqlayers resume FOLDER`."
        )
    saved = to_plain(OmegaConf.load(folder / CONFIG))
    changed = [key for key in {**saved, **config} if key not in FREE_OPTIONS and saved.get(key) != config.get(key)]
    if changed:
        raise InputError(
            f"The run in {folder} had other options for {', '.join(changed)}. "
            "`eqlayers resume FOLDER` continues it with its own."
        )
