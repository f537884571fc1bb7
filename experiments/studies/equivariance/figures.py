"""The figures of the equivariance study."""

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from ..charts import MODEL_STYLES, curve, legend, panels, spread_note

_SCALE = (1e-6, 1e6)


def by_layer(errors: pd.DataFrame, tolerance: dict[str, float]) -> Figure:
    """For each dtype, a table of layer types by groups."""
    size = (1.4 + 0.62 * errors["group"].nunique(), 4.6)
    title = "Equivariance error by layer type and group: the worst over seeds and storages"
    figure, grid = panels(title, 1, errors["dtype"].nunique(), size, sharey=True)
    for axes, (dtype, table) in zip(grid.flat, errors.groupby("dtype", sort=False)):
        worst = table.pivot_table("error", "layer", "group", aggfunc="max", sort=False)
        relative = (worst / tolerance[dtype]).fillna(0).clip(*_SCALE)
        image = axes.imshow(relative, norm=LogNorm(*_SCALE), cmap="coolwarm", aspect="auto", alpha=0.55)
        for (row, column), error in np.ndenumerate(worst):
            axes.text(column, row, _short(error), ha="center", va="center", size=8)
        axes.set_xticks(range(worst.shape[1]), worst.columns, rotation=30, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(worst.shape[0]), worst.index)
        axes.set_title(f"{dtype}, tolerance {_short(tolerance[dtype])}")
        axes.grid(False)
    figure.colorbar(image, ax=grid, label="Error / tolerance", extend="both", aspect=30)
    return figure


def of_model(tables: dict[str, pd.DataFrame], tolerance: dict[str, float], group: str) -> Figure:
    """The configured model's error against depth and against training steps."""
    views = [("depth", "depth", "Hidden layers, at initialization"), ("training", "step", "Optimizer step")]
    views = [view for view in views if view[0] in tables]
    title = f"Equivariance error of the model\n{spread_note(tables['training'], group)}"
    figure, grid = panels(title, 1, len(views), (4.6, 3.6), sharey=True)
    for axes, (check, x, label) in zip(grid.flat, views):
        for (dtype, of_dtype), line in zip(tables[check].groupby("dtype", sort=False), ("-", "--", "-.")):
            for name, table in of_dtype.groupby("model", sort=False):
                fill = "full" if line == "-" else "none"
                curve(axes, table, x, "error", label=f"{name}, {dtype}", ls=line, fillstyle=fill, **MODEL_STYLES[name])
            axes.axhline(tolerance[dtype], color="0.3", linestyle=":", linewidth=1)
            where = axes.get_yaxis_transform()
            axes.text(0.99, tolerance[dtype], f"{dtype} tolerance", transform=where, ha="right", va="bottom", size=8)
        axes.set_xlabel(label)
        if check == "depth":
            depths = sorted(set(tables[check]["depth"]))
            axes.set_xscale("log", base=2)
            axes.set_xticks(depths, map(str, depths))
    grid[0, 0].set_ylabel("Relative error")
    legend(figure)
    return figure


def _short(error: float) -> str:
    return f"{error:.0e}".replace("e-0", "e-") if 0 < error < 0.1 else f"{error:.2g}"
