"""Models that train in turns, each for as much CPU time as the first has taken."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ...networks.metrics import evaluate
from ...tasks import Splits
from ..stepping import Stepper


class Runner:
    """One model in training.

    Attributes:
        seconds: The CPU time of its passes and updates. Drawing, augmenting and scaling the batches is free, as if
            another process did it.
    """

    def __init__(self, stepper: Stepper, data: Splits, clock: Callable[[], float] = time.process_time) -> None:
        self._stepper, self._data, self._clock = stepper, data, clock
        self.steps, self.seconds = 0, 0.0

    def step(self) -> None:
        batch = next(self._stepper.batches)
        start = self._clock()
        self._stepper.update(batch)
        self.seconds += self._clock() - start
        self.steps += 1

    def figures(self) -> dict[str, float]:
        """Its steps and time so far, and its metrics now."""
        model = self._stepper.model
        metrics = evaluate(model, self._data.val, "val") | evaluate(model, self._data.test, "test")
        named = {name.replace("/", "_"): value for name, value in metrics.items()}
        return {"steps": self.steps, "cpu_seconds": self.seconds, **named}


def race(runners: Mapping[str, Runner], stops: Sequence[int]) -> Iterator[dict[str, Any]]:
    """A row for each runner, each time that the first has taken as many steps as the next stop says."""
    leader, *followers = runners.values()
    for point, stop in enumerate(stops, start=1):
        while leader.steps < stop:
            leader.step()
        for follower in followers:
            while follower.seconds < leader.seconds:
                follower.step()
        for name, runner in runners.items():
            yield {"model": name, "point": point, **runner.figures()}
