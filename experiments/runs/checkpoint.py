"""A run's checkpoint: Lightning's training state, and what it takes to rebuild the model without its data."""

import hashlib
import io
import os
import pickle
import warnings
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from ..errors import InputError, UnfinishedRunWarning
from ..files import make_folder, write_whole
from ..networks.force_field import ForceField, digest
from ..networks.models import model_around
from ..options import build
from ..tasks import Split, Splits, Task
from .migration import from_format_1

FORMAT = 2
FILE_NAME = "checkpoint.ckpt"


class RunCheckpoint(Checkpoint):
    """Replaces `folder/checkpoint.ckpt` after each epoch, and once more when the run has finished."""

    def __init__(self, folder: Path, config: dict[str, Any], task: Task, train: Split) -> None:
        self.path = folder / FILE_NAME
        self.description = {
            "format": FORMAT,
            "config": config,
            "task": task.inferred,
            "data": _fingerprint(train),
            "finished": False,
        }

    def finish(self, trainer: Trainer) -> None:
        """Save the run as finished."""
        self.description["finished"] = True
        self._save(trainer)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._save(trainer)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        # Lightning itself forgets that a callback has asked to stop.
        checkpoint["eqlayers"] = {**self.description, "should_stop": trainer.should_stop}

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        trainer.should_stop = checkpoint["eqlayers"]["should_stop"]
        # The file is written just before Lightning counts the epoch as complete. With `max_steps`, it would go
        # back into that epoch. This and `on_train_start` make it begin the next one.
        for progress in checkpoint["loops"]["fit_loop"]["epoch_progress"].values():
            progress["completed"] = progress["processed"]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.fit_loop.epoch_loop.restarting = False

    def _save(self, trainer: Trainer) -> None:
        """Under DDP only the main process writes, but all must stop if it cannot."""
        failure = None
        try:
            trainer.save_checkpoint(self.path, weights_only=False)
        except InputError as error:
            failure = error
            # The others wait at the barrier that ends `save_checkpoint`.
            trainer.strategy.barrier()
        failure = trainer.strategy.broadcast(failure)
        if failure is not None:
            raise failure


class CheckpointFiles(TorchCheckpointIO):
    """Has Lightning write each local checkpoint whole or fail, and read a run's in the current format."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        averaging = [state.get("scheduler_state") or {} for state in checkpoint.get("callbacks", {}).values()]
        for scheduler in (*checkpoint.get("lr_schedulers", ()), *averaging):
            scheduler.pop("anneal_func", None)  # torch 2.7's SWALR saves this function, which `weights_only` refuses.
        content = io.BytesIO()
        torch.save(checkpoint, content)
        make_folder(Path(path).parent)
        write_whole(Path(path), content.getvalue())

    def load_checkpoint(self, path: str | Path, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


def read_saved(folder: Path) -> dict[str, Any] | None:
    """The checkpoint of the run in `folder`, if it has one."""
    return read_checkpoint(folder / FILE_NAME) if (folder / FILE_NAME).exists() else None


def saved_splits(task: Task, checkpoint: dict[str, Any]) -> Splits:
    """The samples as the checkpoint's run split them. Other data would split differently, and leak test rows."""
    for load in filter(None, (task.load, task.load_by_row)):
        splits = load()
        if _fingerprint(splits.train) == checkpoint["eqlayers"]["data"]:
            return splits
    raise InputError("The training data has changed since the run's checkpoint was written. Restore it, or start anew.")


def _fingerprint(train: Split) -> str:
    if not isinstance(train.x, torch.Tensor):
        return digest(train)
    return hashlib.sha256(torch.cat([train.x.flatten(1), train.y], dim=1).float().numpy().tobytes()).hexdigest()


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The contents of a run's checkpoint, in the current format and on the CPU."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = checkpoint["eqlayers"]["format"]
    except FileNotFoundError as error:
        raise InputError(
            f"There is no {path}. Expected a training run's folder, or its {FILE_NAME}. "
            "An unfinished run has none until its first epoch ends."
        ) from error
    except (pickle.UnpicklingError, OSError, RuntimeError, EOFError, LookupError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or is not the checkpoint of an eqlayers run. The run goes first."
        ) from error
    if version == 1:
        from_format_1(checkpoint, path)
    elif version != FORMAT:
        raise InputError(f"{path} has format {version}, and this eqlayers reads up to format {FORMAT}. Upgrade it.")
    return checkpoint


def load_model(run: str | os.PathLike[str]) -> Any:
    """The best model of a run, in eval mode, from the run's folder or its checkpoint file.

    It is a `ScaledModel` or, for molecules, an ASE calculator.

    A run that diverged is refused. An unfinished one gives its best model so far, with an
    `UnfinishedRunWarning`.

    The `_target_`s of the run's task and model are imported and called: load only runs that you trust.
    """
    path = Path(run)
    checkpoint = read_checkpoint(path / FILE_NAME if path.is_dir() else path)
    _check_outcome(checkpoint, path)
    description = checkpoint["eqlayers"]
    config = description["config"]
    task = build("task", config["task"], **description["task"])
    with torch.random.fork_rng(devices=[]):
        model = model_around(build("model", config["model"], task), task)
    if str(config["trainer"].get("precision")).startswith("64"):
        model.double()
    model.load_state_dict(checkpoint["best"])
    if isinstance(model, ForceField):
        from ..molecules.calculator import ForceFieldCalculator  # It needs the extra.

        return ForceFieldCalculator(model.eval())
    return model.eval()


def _check_outcome(checkpoint: dict[str, Any], run: Path) -> None:
    if checkpoint["diverged"]:
        raise InputError(f"The run {run} diverged: its loss is not finite. Train again with a lower optimizer.lr.")
    if checkpoint["eqlayers"]["finished"]:
        return
    way_out = "If it is not running any more, `eqlayers resume FOLDER` continues it."
    if not checkpoint["history"]:
        raise InputError(f"The run {run} is unfinished, and has validated no model yet. {way_out}")
    message = f"The run {run} is unfinished: this is its best model up to step {checkpoint['global_step']}. {way_out}"
    warnings.warn(message, UnfinishedRunWarning, stacklevel=3)
