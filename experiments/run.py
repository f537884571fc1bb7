"""A run's folder, its config and metrics files, and its logger."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only
from omegaconf import OmegaConf

from .checkpoint import FILE_NAME as CHECKPOINT
from .errors import InputError
from .options import build, to_plain

CONFIG, METRICS = "config.yaml", "metrics.json"


class Run:
    """Where a training or a study puts its results. Under DDP, only the main process writes."""

    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        self.folder, self.config = folder, config
        self.is_main = getattr(rank_zero_only, "rank", 0) == 0 and os.environ.get("NODE_RANK", "0") == "0"

    @cached_property
    def logger(self) -> Logger | None:
        """The configured Lightning logger, opened on first use. A `WandbLogger` also takes images."""
        if not (self.is_main and self.config.get("logger")):
            return None
        logger = build("logger", self.config["logger"], save_dir=str(self.folder))
        logger.log_hyperparams(self.config)
        return logger

    def write_metrics(self, metrics: Mapping[str, float]) -> None:
        """Write the flat `metrics.json`, in which NaN and infinity are null, and log the same figures."""
        if not self.is_main:
            return
        finite = {name: float(value) if math.isfinite(value) else None for name, value in metrics.items()}
        (self.folder / METRICS).write_text(json.dumps(finite, indent=2) + "\n", encoding="utf-8")
        if self.logger:
            self.logger.log_metrics(dict(metrics))

    def close(self, succeeded: bool) -> None:
        """Close the logger. A wandb run left open would swallow the next job of a sweep."""
        if logger := self.__dict__.pop("logger", None):
            logger.finalize("success" if succeeded else "failed")
            if isinstance(logger, WandbLogger):
                logger.experiment.finish(exit_code=0 if succeeded else 1)


@contextmanager
def open_run(folder: Path, config: dict[str, Any]) -> Iterator[Run]:
    """Claim `folder` for this run, write its config, and close its logger at the end.

    A folder that holds another run is refused, unless `resume` is set and the configs agree.
    """
    run = Run(folder, config)
    if not run.is_main:
        yield run
        return
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another run is writing to {folder}. Choose another hydra.run.dir.") from error
    with lock:
        before = set(folder.iterdir())
        _claim(folder, config)
        succeeded = False
        try:
            yield run
            succeeded = True
        except InputError:
            # A run that was refused before it had any result leaves the folder free for the next try.
            if {path.name for path in set(folder.iterdir()) - before} - {"wandb"} == {CONFIG}:
                (folder / CONFIG).unlink()
            raise
        finally:
            run.close(succeeded)


def _claim(folder: Path, config: dict[str, Any]) -> None:
    taken = [name for name in (CONFIG, CHECKPOINT, METRICS) if (folder / name).exists()]
    if not taken:
        OmegaConf.save(OmegaConf.create(config), folder / CONFIG)
        return
    if not config["resume"] or CONFIG not in taken:
        raise InputError(
            f"{folder} already has a {taken[0]}. Choose another hydra.run.dir, or continue that run with "
            "`eqlayers resume FOLDER`."
        )
    saved = to_plain(OmegaConf.load(folder / CONFIG))
    changed = [key for key in {**saved, **config} if key != "resume" and saved.get(key) != config.get(key)]
    if changed:
        raise InputError(
            f"The run in {folder} had other options for {', '.join(changed)}. "
            "`eqlayers resume FOLDER` continues it with its own."
        )
