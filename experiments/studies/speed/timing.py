"""Time rivals fairly: in one process, taking turns."""

import ctypes
import os
import platform
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn

Job = Callable[[], object]
OURS = "eqlayers"


@dataclass
class Contest:
    """The same job, done by us (`OURS`) and by each rival."""

    jobs: dict[str, Job]
    flop_bound: float = float("nan")
    """Dense multiplications over ours, leaving out the changes of basis."""
    targets: Mapping[str, float] = field(default_factory=dict)
    """The speed-up that we aim for over a rival."""
    threads: int = 1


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
    """Each job's time in milliseconds: its first decile, since noise only ever adds.

    A turn has many calls, as a training loop has: the first ones find the caches and heap as a rival left them.
    """
    repeats = {}
    for name, job in jobs.items():
        job()
        repeats[name] = int(np.clip(seconds / 16 / _time(job, setting), 1, 200))
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    start, rounds = time.perf_counter(), 0
    while rounds < 3 or time.perf_counter() - start < seconds:
        rounds += 1
        for name, job in jobs.items():
            samples[name] += [_time(job, setting) for _ in range(repeats[name])]
    return {name: 1e3 * float(np.quantile(times, 0.1)) for name, times in samples.items()}


def _time(job: Job, setting: Setting) -> float:
    setting.wait()
    start = time.perf_counter()
    job()
    setting.wait()
    return time.perf_counter() - start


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
