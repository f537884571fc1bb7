"""The Lightning module: steps, the learning-rate schedule, and the best weights so far."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from .metrics import evaluate, loss
from .options import build
from .scaling import ScaledModel
from .tasks import Split

WARMUP_FRACTION = 0.05


class Learner(LightningModule):
    """Trains `model` on raw (x, y) batches, and validates after each epoch.

    Attributes:
        history: One row per epoch: `epoch`, `step`, `train/loss` and the `val/` metrics.
        best: The model's state at the lowest validation loss.
    """

    def __init__(self, model: ScaledModel, val: Split, optimizer: Mapping[str, Any]) -> None:
        super().__init__()
        self.model, self.val, self.optimizer_config = model, val, optimizer
        self.history: list[dict[str, float]] = []
        self.best = copy.deepcopy(model.state_dict())
        self.best_loss = math.inf
        self._epoch_losses: list[Tensor] = []

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)

    def training_step(self, batch: tuple[Tensor, Tensor], batch_index: int) -> Tensor:
        x, y = batch
        value = loss(self.model, self.model(x), y)
        self._epoch_losses.append(value.detach())
        return value

    def on_train_epoch_end(self) -> None:
        # Lightning's own validation loop would skip an epoch that `max_steps` cuts short, and under DDP
        # would pad the samples. Here every process sees them all.
        train_loss = self.trainer.strategy.reduce(torch.stack(self._epoch_losses).mean(), reduce_op="mean")
        self._epoch_losses.clear()
        row = {"train/loss": float(train_loss), **evaluate(self.model, self.val, "val")}
        self.history.append({"epoch": self.current_epoch, "step": self.global_step, **row})
        for name, value in row.items():
            self.log(name, value, prog_bar=name.endswith("loss"))
        # A run that never reaches a finite loss keeps its latest weights, and so reports what it is.
        if row["val/loss"] < self.best_loss or self.best_loss == math.inf:
            self.best = copy.deepcopy(self.model.state_dict())
            self.best_loss = row["val/loss"] if math.isfinite(row["val/loss"]) else math.inf

    def configure_optimizers(self) -> Any:
        """The configured optimizer, with a linear warm-up and then a cosine decay to zero."""
        optimizer = build("optimizer", self.optimizer_config, self.model.parameters())
        total = self.trainer.estimated_stepping_batches
        if not 0 < total < math.inf:
            return optimizer

        def factor(step: int) -> float:
            return min((step + 1) / (WARMUP_FRACTION * total), 1) * (1 + math.cos(math.pi * step / total)) / 2

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(best=self.best, best_loss=self.best_loss, history=self.history)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.best, self.best_loss, self.history = (checkpoint[k] for k in ("best", "best_loss", "history"))
