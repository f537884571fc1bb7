"""The one timer. Jobs take turns in one process, so that a change in the machine's load hits all alike."""

import time
from collections.abc import Callable, Iterator, Mapping

import numpy as np

Job = Callable[[], object]


def rounds_of_turns(
    jobs: Mapping[str, Job], calls: Mapping[str, int], clock: Callable[[], float] = time.perf_counter
) -> Iterator[dict[str, list[float]]]:
    """Round after round, the milliseconds of each call of each job. Each round takes the jobs in a new order.

    Args:
        calls: How many a job makes in its turn. The first ones find the caches and the heap as another left them.
    """
    rng = np.random.default_rng(0)
    while True:
        times: dict[str, list[float]] = {name: [] for name in jobs}
        for name in rng.permutation(list(jobs)).tolist():
            for _ in range(calls[name]):
                start = clock()
                jobs[name]()
                times[name].append(1e3 * (clock() - start))
        yield times
