"""Fits the prices in `eqlayers/plans/cost.py` to the times of random layers.

python -m eqlayers.experiments.studies.speed.prices [--device cuda] [--dtype bfloat16] [--cases 200]
    [--convolutions]
"""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import nnls

import eqlayers as eq
from eqlayers.functional.precision import hardware_of
from eqlayers.plans.cost import CONVOLUTION_PRICE, PRICES, Work, convolution_work

from . import peers
from .grid_contests import draw_convolution, layer_and_input
from .layer_contests import representation
from .timing import Setting, race, training_step

PATHS = "block", "dense"
_NEAR = 1.15
"""A choice is good enough if it takes at most this many times as long as the better path."""


class Measurements(NamedTuple):
    work: np.ndarray
    """`(layers, paths, kinds of work)`, for the whole batch."""
    microseconds: np.ndarray
    """`(layers, paths)`."""


def measure(setting: Setting, cases: int, max_width: int, seconds: float, seed: int) -> Measurements:
    rng = np.random.default_rng(seed)
    work, microseconds = [], []
    for _ in range(cases):
        group = str(rng.choice(list(peers.GROUPS)))
        layout = str(rng.choice(["mixed", "interleaved", *2 * ["regular" if peers.GROUPS[group][1] else "standard"]]))
        *widths, batch = (int(2 ** rng.uniform(low, np.log2(max_width))) for low in (4, 4, 0))
        in_rep, out_rep = (representation(group, width, layout) for width in widths)
        layer = eq.EquivLinear(in_rep, out_rep, device=setting.device, dtype=setting.dtype)
        x = setting.randn(batch, in_rep.size)
        times = race(
            {path: training_step(layer, x, partial(layer.apply_map, path=path)) for path in PATHS}, setting, seconds
        )
        work.append([layer.basis.work(path).for_batch(batch) for path in PATHS])
        microseconds.append([1e3 * times[path] for path in PATHS])
    return Measurements(np.array(work), np.array(microseconds))


def measure_convolutions(setting: Setting, cases: int, max_width: int, seconds: float, seed: int) -> Measurements:
    rng = np.random.default_rng(seed)
    work, microseconds = [], []
    for _ in range(cases):
        layer, x = layer_and_input(setting, **draw_convolution(rng, max_width))
        assert layer.mirrors is not None
        jobs = {path: training_step(layer, x, partial(layer.apply_kernel, path=path)) for path in ("mirrors", "dense")}
        pixels = x.numel() // layer.in_channels
        work.append([convolution_work(layer.mirrors, path == "mirrors").for_batch(pixels) for path in jobs])
        microseconds.append([1e3 * time for time in race(jobs, setting, seconds).values()])
    return Measurements(np.array(work), np.array(microseconds))


def fit(measured: Measurements) -> Work:
    """The prices with the least relative error."""
    relative = (measured.work / measured.microseconds[..., None]).reshape(-1, len(Work._fields))
    scales = np.maximum(relative.max(0), 1e-300)
    prices, _ = nnls(relative / scales, np.ones(len(relative)))
    return Work(*(float(f"{price:.2g}") for price in prices / scales))


def regrets(measured: Measurements, prices: Work) -> np.ndarray:
    """For each layer, the time of the path that these prices choose over that of the better one."""
    chosen = (measured.work @ np.array(prices)).argmin(1)
    return measured.microseconds[np.arange(len(chosen)), chosen] / measured.microseconds.min(1)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {
        "device": "cpu",
        "dtype": "float32",
        "cases": 200,
        "max-width": 1024,
        "seconds": 0.2,
        "seed": 0,
    }.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--convolutions", action="store_true", help="fit their prices, which are for the CPU")
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    setting = Setting(torch.device(options.device), getattr(torch, options.dtype))
    timing = measure_convolutions if options.convolutions else measure
    measured = timing(setting, options.cases, options.max_width, options.seconds, options.seed)
    hardware = hardware_of(setting.randn(1))
    in_use = CONVOLUTION_PRICE if options.convolutions else PRICES[hardware]
    for name, prices in (("in use", in_use), ("fitted", fit(measured))):
        found = regrets(measured, prices)
        print(f"{hardware}, {name}: {prices}")
        print(
            f"    near the better path in {(found <= _NEAR).sum()} of {len(found)} layers; at worst {found.max():.2f}"
        )


if __name__ == "__main__":
    main()
