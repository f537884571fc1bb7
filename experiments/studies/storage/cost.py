"""The time and the memory of a training step."""

import time
from collections.abc import Callable, Iterable, Mapping
from itertools import islice

import numpy as np
import pandas as pd
import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from ...networks.metrics import loss
from ...networks.scaling import ScaledModel
from ...options import build, to_plain
from ...tasks import Split, Task
from ...training.batches import Augmentation
from ..timer import rounds_of_turns

STEPS_PER_ROUND = 5


class Step:
    """One training step on a random batch: augmentation, both passes, clipping, the update and any projection.

    Lightning's own overhead, which is the same for every model, is left out.
    """

    def __init__(self, cfg: DictConfig, task: Task, train: Split, network: nn.Module, device: torch.device) -> None:
        self.model, self.device = ScaledModel(network, task), device
        self.model.fit_scaling(train)
        self.optimizer = build("optimizer", to_plain(cfg.optimizer), self.model.to(device).parameters())
        self._train, self._batch_size = train, min(cfg.batch_size, len(train.x))
        self._augmentation = Augmentation(task, cfg.seed) if cfg.augment else None
        self._max_norm = cfg.trainer.get("gradient_clip_val")

    def __call__(self) -> None:
        self.optimizer.zero_grad()
        self._loss().backward()
        if self._max_norm:
            nn.utils.clip_grad_norm_(self.model.parameters(), self._max_norm)
        self.optimizer.step()
        torch.get_device_module(self.device).synchronize()

    def memory(self) -> dict[str, int]:
        """Bytes in the parameters, their gradients, the optimizer's state, and what backward keeps besides."""
        self()
        parameters = list(self.model.parameters())
        saved: list[Tensor] = []
        with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: saved[0]):  # Never unpacked.
            self._loss()
        state = [value for entry in self.optimizer.state.values() for value in entry.values()]
        return {
            "parameters": _bytes(parameters),
            "gradients": _bytes(parameter.grad for parameter in parameters),
            "optimizer state": _bytes(state),
            "saved for backward": _bytes([*saved, *parameters]) - _bytes(parameters),
        }

    def _loss(self) -> Tensor:
        rows = torch.randint(len(self._train.x), (self._batch_size,))
        batch = Split(*(values[rows] for values in self._train))
        batch = self._augmentation(batch) if self._augmentation else batch
        x, y = (values.to(self.model.raw_device) for values in batch)
        return loss(self.model, self.model(x), y)


def interleaved(
    steps: Mapping[str, Callable[[], None]],
    reference: str,
    rounds: int,
    clock: Callable[[], float] = time.perf_counter,
) -> pd.DataFrame:
    """Milliseconds per step, and their ratio to the reference's in the same round. One more round warms up."""
    turns = islice(rounds_of_turns(steps, dict.fromkeys(steps, STEPS_PER_ROUND), clock), 1, rounds + 1)
    rows = [
        (name, number, np.mean(times[name]), np.mean(times[name]) / np.mean(times[reference]))
        for number, times in enumerate(turns, start=1)
        for name in steps
    ]
    return pd.DataFrame(rows, columns=["model", "round", "step_ms", "time_ratio"])


def _bytes(values: Iterable[object]) -> int:
    """Views of one storage count once."""
    storages = [value.untyped_storage() for value in values if isinstance(value, Tensor)]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
