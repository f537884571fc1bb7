"""The Lightning module: steps, the learning-rate schedule, and the best weights so far."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch
from lightning import Callback, LightningModule
from torch import Tensor

from ..networks.metrics import evaluate
from ..networks.models import Model
from ..options import build
from ..tasks import Split
from .averaging import find_averaging, follow_until_started, validates_average
from .batches import RawBatch
from .user_callbacks import refuse_unknown_monitors

WARMUP_FRACTION = 0.05
# In float16, Adam's mean square of a gradient below this size underflows to zero, and so does its own `eps`.
FLOAT16_EPS = math.sqrt(torch.finfo(torch.float16).tiny)
SAVED_ATTRIBUTES = ("best", "best_loss", "best_is_average", "diverged", "history")


class Learner(LightningModule):
    """Trains `model` on raw (x, y) batches, and keeps the weights that validate best.

    Attributes:
        history: One row per validation: `epoch`, `step`, `train/loss` and the `val/` metrics.
        best: The model's state at the lowest validation loss. Once weights are averaged, only averages count.
        diverged: Whether the latest validation loss is not finite.
    """

    def __init__(self, model: Model, optimizer: Mapping[str, Any]) -> None:
        super().__init__()
        self.model, self.optimizer_config = model, optimizer
        self.history: list[dict[str, float]] = []
        self.best = copy.deepcopy(model.state_dict())
        self.best_loss = math.inf
        self.best_is_average = False
        self.diverged = False
        self._epoch_losses: list[Tensor] = []

    @property
    def _callbacks(self) -> list[Callback]:
        return self.trainer.callbacks  # type: ignore[attr-defined]

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)

    def transfer_batch_to_device(self, batch: RawBatch, device: torch.device, dataloader_idx: int) -> Split:
        return self.model.as_batch(*batch)

    def on_train_epoch_start(self) -> None:
        self._epoch_losses.clear()

    def training_step(self, batch: Split, batch_index: int) -> Tensor:
        value = self.model.loss(batch)
        self._epoch_losses.append(value.detach())
        return value

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        """Only as far as the parameters. The positions behind a force need no second gradient."""
        kwargs.setdefault("inputs", [own for own in self.parameters() if own.requires_grad])
        loss.backward(*args, **kwargs)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        # Lightning validates an epoch that is cut short only if it has been asked to stop.
        if self.global_step == self.trainer.max_steps:
            self.trainer.should_stop = True

    def on_validation_start(self) -> None:
        follow_until_started(find_averaging(self._callbacks), self)

    def validation_step(self, batch: Split, batch_index: int) -> dict[str, float]:
        # As in the final test, which has no mixed precision.
        with torch.autocast(self.device.type, enabled=False):
            figures = evaluate(self.model, batch, "val")
        if self.trainer.sanity_checking:
            return figures
        train_loss = self.trainer.strategy.reduce(torch.stack(self._epoch_losses).mean(), reduce_op="mean")
        row = {"train/loss": float(train_loss), **figures}
        self.history.append({"epoch": self.current_epoch, "step": self.global_step, **row})
        for name, value in row.items():
            # A number would be logged in the default dtype, which may have 16 bits here.
            logged = torch.tensor(value, dtype=torch.float32)
            self.log(name, logged, prog_bar=name.endswith("loss"), batch_size=1)
        self.consider(row["val/loss"], is_average=validates_average(find_averaging(self._callbacks)))
        return figures

    def on_train_epoch_end(self) -> None:
        follow_until_started(find_averaging(self._callbacks), self)
        if "val/loss" in self.trainer.callback_metrics:
            refuse_unknown_monitors(self.trainer, self._callbacks)

    def consider(self, val_loss: float, is_average: bool) -> None:
        """Keep the model's present weights, which have this validation loss, if they are the best so far."""
        self.diverged = not math.isfinite(val_loss)
        is_first_average = is_average and not self.best_is_average
        # A run that never reaches a finite loss keeps its latest weights, and so reports what it is.
        if val_loss < self.best_loss or self.best_loss == math.inf or is_first_average:
            self.best = copy.deepcopy(self.model.state_dict())
            self.best_loss = math.inf if self.diverged else val_loss
            self.best_is_average = is_average

    def configure_optimizers(self) -> Any:
        """The configured optimizer, with a linear warm-up and then a cosine decay to zero."""
        optimizer = build("optimizer", self.optimizer_config, self.model.parameters())
        if self.model.network_dtype == torch.float16 and "eps" not in self.optimizer_config:
            for group in optimizer.param_groups:
                if isinstance(group.get("eps"), float):
                    group["eps"] = FLOAT16_EPS
        total = self.trainer.estimated_stepping_batches
        if not 0 < total < math.inf:
            return optimizer

        def factor(step: int) -> float:
            return min((step + 1) / (WARMUP_FRACTION * total), 1) * (1 + math.cos(math.pi * step / total)) / 2

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update({name: getattr(self, name) for name in SAVED_ATTRIBUTES})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for name in SAVED_ATTRIBUTES:
            setattr(self, name, checkpoint[name])
