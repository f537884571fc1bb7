"""The figures of the storage study."""

import pandas as pd
from matplotlib.figure import Figure

from ..charts import MODEL_STYLES, curve, decimal_ticks, legend, panels, spread_note


def training(history: pd.DataFrame, distance: pd.DataFrame, group: str) -> Figure:
    """Losses above, and how far each model is from equivariant below."""
    title = f"Training with each storage and baseline\n{spread_note(history, group)}"
    figure, grid = panels(title, 2, 2, (4.4, 2.7), sharex=True)
    views = [
        (history, "train/loss", "Training loss"),
        (history, "val/loss", "Validation loss"),
        (distance, "weight_distance", "Distance of the weights from\nthe equivariant subspace"),
        (distance, "equivariance_error", "Equivariance error"),
    ]
    for axes, (rows, column, label) in zip(grid.flat, views):
        for k, (name, table) in enumerate(rows.groupby("model", sort=False)):
            # Markers take turns, so that a curve on top of another does not hide it.
            curve(axes, table, "step", column, label=name, markevery=(k % 2, 2), **MODEL_STYLES[name])
        axes.set_ylabel(label)
    grid[0, 1].sharey(grid[0, 0])
    grid[0, 0].autoscale()
    decimal_ticks(grid[0, 0])
    for axes in grid[1]:
        axes.set_xlabel("Optimizer step")
    legend(figure)
    return figure


def cost(timing: pd.DataFrame, memory: pd.DataFrame, group: str) -> Figure:
    """Time per step relative to the plain network, and memory by part."""
    figure, grid = panels(f"The cost of a training step, group {group}", 1, 2, (4.4, 2.4), sharey=True)
    times, sizes = grid[0]
    ratios = timing.groupby("model", sort=False)["time_ratio"]
    low, median, high = (ratios.quantile(q) for q in (0.25, 0.5, 0.75))
    colors = [MODEL_STYLES[name]["color"] for name in median.index]
    bars = times.barh(median.index, median, xerr=[median - low, high - median], color=colors, height=0.6)
    times.bar_label(bars, fmt="%.2f", padding=4)
    times.set_xlabel(f"Time relative to plain\n(median and quartiles of {timing['round'].nunique()} rounds)")
    times.invert_yaxis()
    total = 0 * median
    for (part, table), shade in zip(memory.groupby("part", sort=False), ("0.15", "0.4", "0.62", "0.83")):
        size = table.set_index("model")["memory_mib"]
        bars = sizes.barh(size.index, size, left=total, color=shade, height=0.6, label=part)
        total = total + size
    sizes.bar_label(bars, [f"{value:.2f}" for value in total], padding=4)
    sizes.set_xlabel("Memory (MiB)")
    for axes, longest in ((times, high.max()), (sizes, total.max())):
        axes.set_xlim(0, 1.15 * longest)
    legend(figure)
    return figure
