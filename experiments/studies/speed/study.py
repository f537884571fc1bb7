"""Hold the contests and report them."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from omegaconf import DictConfig

from ...errors import InputError
from ...runs.run import Run
from ..results import flatten, publish
from ..variants import require_list
from .every_layer import WAYS, every_layer
from .layer_contests import EAGER, PATHS
from .page import RIVALS, check_page, write_tables
from .suites import SUITES, molecules, random_convolutions, random_models, random_shapes
from .timing import ON_MKL, OURS, Contest, Setting, keep_heap, on_mkl, peak_megabytes, race

_LEAST_MEGABYTES = 0.01
"""A ratio to less memory than this says nothing."""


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
    ways: list[str] | None,
    page: str | None,
) -> None:
    """The options are explained in `configs/study/speed.yaml`."""
    drawn = {"random": random_shapes, "random_models": random_models, "random_convolutions": random_convolutions}
    known = SUITES | {name: partial(draw, cfg.seed, random_cases, random_max_width) for name, draw in drawn.items()}
    known["molecules"] = partial(molecules, frames)
    known["every_layer"] = partial(every_layer, cfg.seed, list(WAYS) if ways is None else ways)
    if ways is not None:
        require_list("ways", ways, WAYS)
    if page is not None:
        check_page(Path(page))
    require_list("suites", suites, known)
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
    if page is not None:
        write_tables(Path(page), summary)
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
    jobs = dict(contest.jobs)
    if not contest.is_like_for_like and EAGER not in jobs and setting.device.type == "cpu":
        jobs[ON_MKL] = on_mkl(jobs[OURS])
    times = race(jobs, setting, seconds)
    return [
        {
            "rival": name,
            "ms": times[name],
            "speedup": times[name] / times[OURS],
            "target": contest.targets.get(name, np.nan),
            "like_for_like": times[name] / times.get(OURS if contest.is_like_for_like else ON_MKL, np.nan),
            "peak_mb": peak_megabytes(job, setting) if name == OURS or name in RIVALS else np.nan,
            "flop_bound": contest.flop_bound,
        }
        for name, job in jobs.items()
    ]


def _summary(table: pd.DataFrame) -> pd.DataFrame:
    """One row per case: our time, and how many times as long each rival takes.

    `like_for_like` and `memory` are the ratios for the fastest rival.
    """
    ours, rivals = table[table.rival == OURS].set_index("case"), table[table.rival.isin(RIVALS)]
    fastest = rivals.sort_values("ms").groupby("case").head(1).set_index("case")
    speedups = table.pivot(index="case", columns="rival", values="speedup")
    summary = ours[["suite", "ms", "flop_bound"]].join(speedups[[name for name in RIVALS if name in speedups]])
    summary["better path"] = speedups.reindex(columns=PATHS).min(axis=1)
    memory = fastest.peak_mb.where(fastest.peak_mb > _LEAST_MEGABYTES) / ours.peak_mb.where(ours.peak_mb > 0)
    return summary.assign(like_for_like=fastest.like_for_like, peak_mb=ours.peak_mb, memory=memory).reset_index()


def _figure(summary: pd.DataFrame, where: str) -> Figure:
    figure = Figure(figsize=(9, 1.6 + 0.26 * len(summary)), layout="constrained")
    axes, rows = figure.subplots(), np.arange(len(summary))
    for name, marker in zip(RIVALS, "os^Dv"):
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
