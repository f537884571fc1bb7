"""Training steps without Lightning, whose own work per step takes longer than a small model does."""

from collections.abc import Iterator

import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from ..networks.metrics import scaled_loss
from ..networks.scaling import ScaledModel
from ..options import build
from ..tasks import Split, Task
from ..training.batches import Augmentation
from ..training.weight_decay import optimizer_options


class Stepper:
    """A network with its optimizer, at a constant rate.

    Attributes:
        model: The network between its standardizers.
        batches: Endless, shuffled, augmented if the config says so, and in the network's units.
    """

    def __init__(self, cfg: DictConfig, task: Task, train: Split, network: nn.Module, device: torch.device) -> None:
        self.model, self.device = ScaledModel(network, task).train(), device
        self.model.fit_scaling(train)
        self.optimizer = build("optimizer", optimizer_options(cfg, len(train.x)), self.model.to(device).parameters())
        self._max_norm = cfg.trainer.get("gradient_clip_val")
        augmentation = Augmentation(task, cfg.seed) if cfg.augment else None
        self.batches = self._batches(train, min(cfg.batch_size, len(train.x)), cfg.seed, augmentation)

    def _batches(self, train: Split, size: int, seed: int, augmentation: Augmentation | None) -> Iterator[Split]:
        generator = torch.Generator().manual_seed(seed)
        while True:
            order = torch.randperm(len(train.x), generator=generator)
            for rows in order.split(size)[: len(order) // size]:
                batch = Split(train.x[rows], train.y[rows])
                x, y = batch if augmentation is None else augmentation(batch)
                inputs = self.model.network_input(x)
                yield Split(inputs, self.model.target_scaling(y).to(inputs.dtype).to(inputs.device))

    def loss(self, batch: Split) -> Tensor:
        output = self.model.network(batch.x)
        return scaled_loss(self.model, output - batch.y, output, batch.y)

    def update(self, batch: Split) -> None:
        """Both passes, clipping, the optimizer's step and any projection."""

        def closure() -> Tensor:
            self.optimizer.zero_grad()
            loss = self.loss(batch)
            loss.backward()
            if self._max_norm:
                nn.utils.clip_grad_norm_(self.model.parameters(), self._max_norm)
            return loss

        self.optimizer.step(closure)
