"""The one way out for a study's results: the terminal, the run's folder and the wandb run."""

import io
from collections.abc import Mapping, Sequence

import pandas as pd
from lightning.pytorch.loggers import WandbLogger
from matplotlib.figure import Figure

from ..files import print_text, write_whole
from ..runs.run import Run
from ..tables.writing import as_text

DPI = 130


def publish(
    run: Run,
    *,
    summaries: Mapping[str, pd.DataFrame],
    measurements: Mapping[str, pd.DataFrame],
    figures: Mapping[str, Figure],
    metrics: Mapping[str, float],
) -> None:
    """Write `NAME.csv` for each table, `NAME.png` for each figure and `metrics.json`, and log them to wandb.

    Args:
        summaries: Short tables, which are printed too. The index of a table is not written.
        measurements: Tidy tables, one row per observation.
        figures: Made with `matplotlib.figure.Figure`, so that pyplot and its backend stay out of it.
        metrics: Flat, as `flatten` gives them.
    """
    # Printed first, so that a full disk does not take all of a long study with it.
    for name, table in summaries.items():
        print(f"\n{name}.csv\n{table.to_string(index=False, float_format='{:.3g}'.format, na_rep='-')}")
    tables = {**measurements, **summaries}
    for name, table in tables.items():
        cells = table.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
        write_whole(run.folder / f"{name}.csv", cells.to_csv(index=False).encode())
    for name, figure in figures.items():
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=DPI)
        write_whole(run.folder / f"{name}.png", image.getvalue())
    run.write_metrics(metrics)
    if isinstance(run.logger, WandbLogger):
        for name, table in tables.items():
            run.logger.log_table(f"tables/{name}", dataframe=table)
        for name in figures:
            run.logger.log_image(f"figures/{name}", [str(run.folder / f"{name}.png")])
    print_text(f"\nResults are in {run.folder}")


def flatten(table: pd.DataFrame, keys: Sequence[str]) -> dict[str, float]:
    """Each number of a table, named by its row's `keys` and its column.

    >>> flatten(pd.DataFrame({"model": ["plain"], "size": [100], "mse": [0.5]}), ["model", "size"])
    {'plain/100/mse': 0.5}
    """
    columns = table.drop(columns=list(keys)).select_dtypes(["number", "bool"]).columns
    return {
        "/".join([*(str(row[key]) for key in keys), column]): float(row[column])
        for row in table.to_dict("records")
        for column in columns
    }
