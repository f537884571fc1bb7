"""The figures of the initialization study."""

from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...callbacks.signals import DIRECTIONS, OVERALL
from ..charts import MODEL_STYLES, PALETTE, curve, decimal_ticks, legend, panels, spread_note

_PREDICTED: dict[str, Any] = {"band": False, "linestyle": "--", "linewidth": 1.2}
_SOURCES: dict[str, dict[str, Any]] = {
    "measured": {"label": "equivariant", **MODEL_STYLES["equivariant"]},
    "plain": {"label": "plain", "band": False, "fillstyle": "none", "linestyle": "", **MODEL_STYLES["plain"]},
    "predicted": {"label": "predicted", "color": "black", **_PREDICTED},
}


def through_depth(moments: pd.DataFrame, group: str) -> Figure:
    """Each scheme's overall moments beside the prediction and the plain twin."""
    title = f"Second moments at initialization\n{spread_note(moments, group)}"
    figure, cells = _grid(moments[moments["irrep"] == OVERALL], title)
    for axes, table in cells:
        for source, style in _SOURCES.items():
            curve(axes, table[table["source"] == source], "depth", "second_moment", **style)
    legend(figure)
    return figure


def by_irrep(moments: pd.DataFrame, group: str) -> Figure:
    """Each irrep's moments beside their prediction."""
    whole = moments.groupby(["scheme", "source", "seed", "direction", "depth"])["second_moment"].transform("max")
    # An irrep that nothing reaches holds rounding errors, which would stretch the axis.
    moments = moments[(moments["irrep"] != OVERALL) & (moments["second_moment"] > 1e-10 * whole)]
    irreps = sorted(set(moments["irrep"]), key=lambda name: (name != "trivial", name))
    figure, cells = _grid(
        moments, f"Second moments per irrep\nGroup {group}; markers are measured means, dashes predicted ones"
    )
    for axes, table in cells:
        for irrep, color, marker in zip(irreps, cycle(PALETTE), cycle("os^Dv")):
            measured, predicted = (
                table[(table["irrep"] == irrep) & (table["source"] == source)] for source in ("measured", "predicted")
            )
            curve(axes, predicted, "depth", "second_moment", color=color, **_PREDICTED)
            curve(axes, measured, "depth", "second_moment", band=False, color=color, marker=marker, ls="", label=irrep)
    legend(figure, "Irrep")
    return figure


def training(history: pd.DataFrame, group: str) -> Figure:
    """Validation loss by scheme."""
    figure, grid = panels(f"A short training\n{spread_note(history, group)}", 1, 1, (6, 3.8))
    for (scheme, table), color, marker in zip(history.groupby("scheme", sort=False), PALETTE, "os^DvP"):
        curve(grid[0, 0], table, "step", "val/loss", label=scheme, color=color, marker=marker)
    grid[0, 0].set(xlabel="Optimizer step", ylabel="Validation loss")
    decimal_ticks(grid[0, 0])
    legend(figure)
    return figure


def _grid(moments: pd.DataFrame, title: str) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A row per direction and a column per scheme, with the rows of `moments` for each panel."""
    # The output layer has another width, and its gradient is the noise that was fed in.
    moments = moments[moments["depth"] < max(moments["depth"].max(), 2)]
    schemes = list(moments["scheme"].unique())
    figure, grid = panels(title, len(DIRECTIONS), len(schemes), (1.8, 2.4), sharex=True, sharey="row")
    cells = []
    for row, direction in zip(grid, DIRECTIONS):
        row[0].set_ylabel(f"{direction.capitalize()} second moment")
        for axes, scheme in zip(row, schemes):
            cells.append((axes, moments[(moments["direction"] == direction) & (moments["scheme"] == scheme)]))
    for top, bottom, scheme in zip(*grid, schemes):
        top.set_title(scheme, fontsize="medium")
        bottom.set_xlabel("Layer")
        bottom.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    return figure, cells
