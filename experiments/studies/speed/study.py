"""Hold the contests and report them."""

import warnings
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from omegaconf import DictConfig

from ...errors import InputError
from ...runs.run import Run
from ..results import flatten, publish
from .layer_contests import PATHS
from .suites import SUITES, molecules, random_convolutions, random_models, random_shapes
from .timing import OURS, Contest, Setting, keep_heap, peak_megabytes, race

_RIVALS = {"torch": "o", "escnn": "s", "symm_learning": "^", "e3nn": "D", "cuequivariance": "v"}


def run_study(
    cfg: DictConfig,
    run: Run,
    *,
    suites: Sequence[str],
    seconds: float,
    device: str,
    dtype: str,
    onednn: bool,
    warm_heap: bool,
    random_cases: int,
    random_max_width: int,
    frames: str | None,
) -> None:
    """The options are explained in `configs/study/speed.yaml`."""
    drawn = {"random": random_shapes, "random_models": random_models, "random_convolutions": random_convolutions}
    known = SUITES | {name: partial(draw, cfg.seed, random_cases, random_max_width) for name, draw in drawn.items()}
    known["molecules"] = partial(molecules, frames)
    if unknown := [name for name in suites if name not in known] or not suites:
        raise InputError(f"study.suites: expected some of {', '.join(known)}; got {unknown}.")
    if dtype not in ("float32", "float64", "bfloat16", "float16"):
        raise InputError(f"study.dtype: expected float32, float64, bfloat16 or float16; got {dtype}.")
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    setting = Setting(torch.device(device), getattr(torch, dtype))
    if warm_heap:
        keep_heap()
    rows = []
    before = torch.get_num_threads(), torch.backends.mkldnn.enabled
    try:
        torch.backends.mkldnn.enabled = onednn  # type: ignore[assignment]
        for suite in suites:
            for case, build in known[suite]():
                torch.manual_seed(cfg.seed)
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # The peers warn of much that has no bearing on time.
                    measured = _hold(build(setting), setting, seconds)
                rows += [{"suite": suite, "case": case, **row} for row in measured]
                print(f"{case}: " + ", ".join(f"{row['rival']} {row['ms']:.3g} ms" for row in measured), flush=True)
    finally:
        torch.set_num_threads(before[0])
        torch.backends.mkldnn.enabled = before[1]
    table = pd.DataFrame(rows).drop_duplicates(["case", "rival"])
    summary = _summary(table)
    missed = table.loc[table.speedup < table.target, ["case", "rival", "speedup", "target"]]
    publish(
        run,
        summaries={"speedups": summary, "missed_targets": missed},
        measurements={"timings": table},
        figures={"speed": _figure(summary, f"{device}, {dtype}")},
        metrics=flatten(table[["case", "rival", "speedup"]], ["case", "rival"]),
    )


def _hold(contest: Contest, setting: Setting, seconds: float) -> list[dict[str, object]]:
    torch.set_num_threads(contest.threads)
    times = race(contest.jobs, setting, seconds)
    return [
        {
            "rival": name,
            "ms": times[name],
            "speedup": times[name] / times[OURS],
            "target": contest.targets.get(name, np.nan),
            "peak_mb": peak_megabytes(job, setting),
            "flop_bound": contest.flop_bound,
        }
        for name, job in contest.jobs.items()
    ]


def _summary(table: pd.DataFrame) -> pd.DataFrame:
    """One row per case: our time and memory, and how many times as long each rival takes."""
    ours = table[table.rival == OURS].set_index("case")
    speedups, memory = (table.pivot(index="case", columns="rival", values=v) for v in ("speedup", "peak_mb"))
    summary = ours[["ms", "flop_bound"]].join(speedups[[name for name in _RIVALS if name in speedups]])
    summary["better path"] = speedups.reindex(columns=PATHS).min(axis=1)
    return summary.assign(peak_mb=ours.peak_mb, torch_peak_mb=memory.get("torch")).reset_index()


def _figure(summary: pd.DataFrame, where: str) -> Figure:
    figure = Figure(figsize=(9, 1.6 + 0.26 * len(summary)), layout="constrained")
    axes, rows = figure.subplots(), np.arange(len(summary))
    for name, marker in _RIVALS.items():
        if name in summary:
            axes.scatter(summary[name], rows, marker=marker, label=name.replace("_", "-"), zorder=3)
    axes.scatter(summary.flop_bound, rows, marker="|", s=140, color="black", label="FLOP bound against torch")
    axes.axvline(1, color="grey")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(rows, summary.case)
    axes.set(ylim=(len(summary) - 0.5, -0.5), xlabel=f"rival's time / eqlayers' time ({where}); right of 1× we win")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    return figure
