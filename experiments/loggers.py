"""The loggers: wandb, which stays off the network unless it is told otherwise, and CSV files."""

import csv
import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import CSVLogger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only
from omegaconf import OmegaConf

from .files import append_whole, write_whole

STEP_AXIS = "trainer/global_step"


def wandb_logger(save_dir: str, mode: Any, **options: Any) -> WandbLogger:
    """Start a new wandb run in `save_dir`. `options` go to `wandb.init`."""
    # Error reporting has its own switch, which offline mode leaves on. wandb reads it on import.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    local = mode != "online"
    # The system monitor can query a cloud provider's metadata service.
    settings = wandb.Settings(
        console="off", silent=local, x_disable_stats=local, x_disable_meta=local, x_disable_machine_info=local
    )
    try:
        run = wandb.init(dir=save_dir, mode=mode, settings=settings, **options)
    except wandb.Error as error:
        raise ValueError(str(error)) from error
    # Lightning defines the axis only for a wandb run that it starts itself.
    run.define_metric(STEP_AXIS)
    run.define_metric("*", step_metric=STEP_AXIS, step_sync=True)
    return WandbLogger(experiment=run, save_dir=save_dir)


class WholeRowsLogger(CSVLogger):
    """Lightning's `CSVLogger`, whose files a full disk cannot leave half written."""

    @rank_zero_only
    def log_hyperparams(self, params: Any = None) -> None:
        self.experiment.hparams.update(params or {})
        path = Path(self.log_dir, self.experiment.NAME_HPARAMS_FILE)
        write_whole(path, OmegaConf.to_yaml(self.experiment.hparams).encode())

    @rank_zero_only
    def save(self) -> None:
        writer = self.experiment
        if not writer.metrics:
            return
        path = Path(writer.metrics_file_path)
        columns = sorted(set(writer.metrics_keys).union(*writer.metrics))
        if columns == writer.metrics_keys:
            append_whole(path, _as_csv(columns, writer.metrics))
        else:
            header = dict(zip(columns, columns))
            earlier = csv.DictReader(io.StringIO(path.read_text("utf-8"))) if writer.metrics_keys else []
            write_whole(path, _as_csv(columns, [header, *earlier, *writer.metrics]))
        writer.metrics_keys, writer.metrics = columns, []


def _as_csv(columns: list[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    text = io.StringIO()
    csv.DictWriter(text, columns).writerows(rows)
    return text.getvalue().encode()
