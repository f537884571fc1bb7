"""A run's checkpoint: Lightning's training state, and what it takes to rebuild the model without its data."""

import hashlib
import os
import pickle
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from .errors import InputError
from .options import build
from .scaling import ScaledModel
from .tasks import Split, Task

FORMAT = 1
FILE_NAME = "checkpoint.ckpt"


class RunCheckpoint(Checkpoint):
    """Replaces `folder/checkpoint.ckpt` after each epoch, in one step, so that a kill leaves a whole file."""

    def __init__(self, folder: Path, config: dict[str, Any], task: Task, train: Split) -> None:
        self.path = folder / FILE_NAME
        samples = torch.cat(train, dim=1).float().numpy().tobytes()
        self.description = {
            "format": FORMAT,
            "config": config,
            "task": task.inferred,
            "data": hashlib.sha256(samples).hexdigest(),
        }

    def resume_from(self) -> Path | None:
        """The checkpoint, if there is one. Other data would split differently, and leak test rows."""
        if not self.path.exists():
            return None
        if read_checkpoint(self.path)["eqlayers"]["data"] != self.description["data"]:
            raise InputError(f"The training data has changed since {self.path} was written. Restore it, or start anew.")
        return self.path

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["eqlayers"] = self.description

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        partial = self.path.with_suffix(".partial")
        trainer.save_checkpoint(partial, weights_only=False)
        if trainer.is_global_zero:
            os.replace(partial, self.path)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The contents of a checkpoint of the current format, on the CPU."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = checkpoint["eqlayers"]["format"]
    except FileNotFoundError as error:
        raise InputError(f"There is no {path}. Expected a training run's folder, or its {FILE_NAME}.") from error
    except (pickle.UnpicklingError, OSError, RuntimeError, EOFError, LookupError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or is not the checkpoint of an eqlayers run. The run goes first."
        ) from error
    if version != FORMAT:
        raise InputError(f"{path} has format {version}, and this eqlayers reads format {FORMAT}. Upgrade it.")
    return checkpoint


def load_model(run: str | os.PathLike[str]) -> ScaledModel:
    """The best model of a run, in eval mode, from the run's folder or its checkpoint file.

    The `_target_`s of the run's task and model are imported and called: load only runs that you trust.
    """
    path = Path(run)
    checkpoint = read_checkpoint(path / FILE_NAME if path.is_dir() else path)
    description = checkpoint["eqlayers"]
    config = description["config"]
    task = build("task", config["task"], **description["task"])
    with torch.random.fork_rng(devices=[]):
        model = ScaledModel(build("model", config["model"], task), task)
    if str(config["trainer"].get("precision")).startswith("64"):
        model.double()
    model.load_state_dict(checkpoint["best"])
    return model.eval()
