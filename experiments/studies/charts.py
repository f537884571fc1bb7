"""What the figures of all studies share: panels, colours, and curves with their spread."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

# Okabe and Ito's colours, which readers with a colour deficiency can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000", "#999999")
MODEL_STYLES: dict[str, dict[str, Any]] = {
    "equivariant": {"color": PALETTE[0], "marker": "o"},
    "coefficients": {"color": PALETTE[0], "marker": "o", "markersize": 7},
    "dense": {"color": PALETTE[2], "marker": "D"},
    "augmented": {"color": PALETTE[3], "marker": "^"},
    "plain": {"color": PALETTE[1], "marker": "s"},
}


def panels(
    title: str, rows: int, columns: int, size: tuple[float, float] = (4.2, 3.2), **shared: Any
) -> tuple[Figure, Any]:
    """A titled figure and its `(rows, columns)` array of axes, each of about `size` inches."""
    figure = Figure(figsize=(max(size[0] * columns, 6.0), size[1] * rows + 0.7), layout="constrained")
    figure.suptitle(title, wrap=True)
    grid = figure.subplots(rows, columns, squeeze=False, **shared)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        axes.grid(color="0.92")
    return figure, grid


def curve(axes: Axes, table: pd.DataFrame, x: str, y: str, *, band: bool = True, **style: Any) -> None:
    """The mean of `y` at each `x` on a log scale, in a band from its least to its greatest value.

    There is a gap where a value is missing, as after a diverged run, or where the mean is zero.
    """
    values = table.groupby(x)[y]
    mean = values.agg(strict_mean)
    mean = mean.where(np.isfinite(mean) & (mean > 0))
    (line,) = axes.plot(mean.index, mean, **{"markersize": 4, **style})
    if band:
        low, high = (bound.where(mean.notna()) for bound in (values.min(), values.max()))
        axes.fill_between(mean.index, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    if mean.notna().any():
        axes.set_yscale("log")


def decimal_ticks(axes: Axes) -> None:
    """On a log axis of up to three decades, label 1, 2 and 5 of each, so that values can be read off."""
    low, high = axes.get_ylim()
    if axes.get_yscale() == "log" and high < 1e3 * low:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=12))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())


def legend(figure: Figure, title: str | None = None) -> None:
    """One legend under all panels, with each label once."""
    entries = {label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels())}
    if not entries:
        return
    columns = min(len(entries), max(int(figure.get_figwidth() / (0.8 + 0.08 * max(map(len, entries)))), 1))
    columns = math.ceil(len(entries) / math.ceil(len(entries) / columns))  # Rows of equal length.
    figure.legend(
        entries.values(), entries.keys(), loc="outside lower center", ncols=columns, frameon=False, title=title
    )


def spread_note(table: pd.DataFrame, group: str) -> str:
    """The line of a title that says what curves and bands show."""
    return f"Group {group}; mean and range over seeds (n = {table['seed'].nunique()})"


def strict_mean(values: pd.Series) -> float:
    """The mean over all runs. Pandas would leave out the diverged ones, and flatter the model."""
    return float(values.mean(skipna=False))
