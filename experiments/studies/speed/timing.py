"""Time rivals fairly: in one process, taking turns."""

import ctypes
import os
import platform
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, islice

import numpy as np
import torch
from torch import Tensor, nn

from ..timer import Job, rounds_of_turns

OURS, ON_MKL = "eqlayers", "eqlayers on MKL"

_TURNS, _MIN_ROUNDS, _MAX_CALLS = 16, 3, 200


@dataclass
class Contest:
    """The same job, done by us (`OURS`) and by each rival."""

    jobs: dict[str, Job]
    flop_bound: float = float("nan")
    """Dense multiplications over ours, leaving out the changes of basis."""
    targets: Mapping[str, float] = field(default_factory=dict)
    """The speed-up that we aim for over a rival."""
    threads: int = 1
    is_like_for_like: bool = False
    """Whether both sides use one matrix library as they are. If not, ours is also timed on the rival's, MKL."""


@dataclass(frozen=True)
class Setting:
    device: torch.device
    dtype: torch.dtype

    def place(self, module: nn.Module) -> nn.Module:
        return module.to(self.device, self.dtype)

    def randn(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device, dtype=self.dtype)

    def wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()


def training_step(module: nn.Module, x: Tensor, call: Callable[[Tensor], Tensor] | None = None) -> Job:
    """Forward and backward, with gradients for the input and every parameter."""
    function, x = module if call is None else call, x.clone().requires_grad_()
    y = function(x)
    if not y.isfinite().all():
        raise RuntimeError(f"{type(module).__name__} gives outputs that are not finite.")
    wanted, upstream = [x, *(p for p in module.parameters() if p.requires_grad)], torch.randn_like(y)
    return lambda: torch.autograd.grad(function(x), wanted, upstream, allow_unused=True)


def inference(module: nn.Module, x: Tensor, call: Callable[[Tensor], Tensor] | None = None) -> Job:
    module.eval()
    return torch.no_grad()(lambda: (module if call is None else call)(x))


def on_mkl(job: Job) -> Job:
    """The job with oneDNN off."""

    def run() -> None:
        before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False  # type: ignore[assignment]
        try:
            job()
        finally:
            torch.backends.mkldnn.enabled = before

    return run


def keep_heap() -> None:
    """Make glibc hold on to freed memory, for every rival alike, for the rest of the process.

    Otherwise each rival pays for page faults that depend on what ran before it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        torch.ones(2**28)  # Touches a gibibyte, so that the heap need not grow while anything is timed.


def race(jobs: Mapping[str, Job], setting: Setting, seconds: float) -> dict[str, float]:
    """Each job's time in milliseconds: its first decile, since noise only ever adds."""
    finished = {name: partial(_finish, job, setting) for name, job in jobs.items()}
    # The first round warms up, and the second tells how many calls fill a turn.
    _, trial = islice(rounds_of_turns(finished, dict.fromkeys(jobs, 1)), 2)
    turn = 1e3 * seconds / _TURNS
    calls = {name: int(np.clip(turn / times[0], 1, _MAX_CALLS)) for name, times in trial.items()}
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    deadline = time.perf_counter() + seconds
    for number, times in enumerate(rounds_of_turns(finished, calls), start=1):
        for name in jobs:
            samples[name] += times[name]
        if number >= _MIN_ROUNDS and time.perf_counter() > deadline:
            break
    return {name: float(np.quantile(times, 0.1)) for name, times in samples.items()}


def _finish(job: Job, setting: Setting) -> None:
    job()
    setting.wait()


def peak_megabytes(job: Job, setting: Setting) -> float:
    """The most tensor memory that one call holds at once, beyond what existed before it."""
    if setting.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        job()
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler announces each start and stop.
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        job()
    events = sorted((e.start_ns(), e.nbytes()) for e in profile.kineto_results.events() if e.name() == "[memory]")
    return max(accumulate((size for _, size in events), initial=0)) / 2**20
