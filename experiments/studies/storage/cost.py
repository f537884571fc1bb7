"""The time and the memory of a training step."""

import time
from collections.abc import Callable, Iterable, Mapping
from itertools import islice

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..stepping import Stepper
from ..timer import rounds_of_turns

STEPS_PER_ROUND = 5


class Step(Stepper):
    """One whole training step, with the drawing and augmenting of its batch."""

    def __call__(self) -> None:
        self.update(next(self.batches))
        torch.get_device_module(self.device).synchronize()

    def memory(self) -> dict[str, int]:
        """Bytes in the parameters, their gradients, the optimizer's state, and what backward keeps besides."""
        self()
        parameters = list(self.model.parameters())
        saved: list[Tensor] = []
        with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: saved[0]):  # Never unpacked.
            self.loss(next(self.batches))
        state = [value for entry in self.optimizer.state.values() for value in entry.values()]
        return {
            "parameters": _bytes(parameters),
            "gradients": _bytes(parameter.grad for parameter in parameters),
            "optimizer state": _bytes(state),
            "saved for backward": _bytes([*saved, *parameters]) - _bytes(parameters),
        }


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
