"""The study's figure: a panel of curves for each rate, and one of their ends."""

import math

import pandas as pd
from matplotlib.figure import Figure

from ..charts import MODEL_STYLES, curve, decimal_ticks, legend, panels, spread_note

_MAX_COLUMNS = 3


def time_to_error(curves: pd.DataFrame, final: pd.DataFrame, group: str) -> Figure:
    rates = sorted(set(curves["lr"]))
    count = len(rates) + 1
    title = f"Test loss at equal CPU time\n{spread_note(curves, group)}"
    figure, grid = panels(title, math.ceil(count / _MAX_COLUMNS), min(count, _MAX_COLUMNS), (3.6, 2.8), sharey=True)
    # The seeds reach a point at slightly different times, and are drawn at the mean of those.
    curves = curves.assign(seconds=curves.groupby(["model", "lr", "point"])["cpu_seconds"].transform("mean"))
    for axes, rate in zip(grid.flat, rates):
        for name, table in curves[curves["lr"] == rate].groupby("model", sort=False):
            curve(axes, table, "seconds", "test_loss", label=name, **MODEL_STYLES[name])
        axes.set(title=f"Rate {rate:g}", xlabel="CPU seconds")
    ends = grid.flat[count - 1]
    for name, table in final.groupby("model", sort=False):
        curve(ends, table, "lr", "test_loss", **MODEL_STYLES[name])
    ends.set(title="At the end", xlabel="Learning rate", xscale="log" if min(rates) > 0 else "linear")
    for axes in grid[:, 0]:
        axes.set_ylabel("Test loss")
    for axes in grid.flat[count:]:
        axes.remove()
    decimal_ticks(ends)
    legend(figure)
    return figure
