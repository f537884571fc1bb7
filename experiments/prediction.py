"""A trained model's predictions for the rows of a CSV file."""

import csv
import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from .metrics import outputs
from .scaling import ScaledModel
from .tables.columns import blocks, encode, numeric_names
from .tables.numbers import decimal_mark, is_number
from .tables.sheet import Sheet, matches, read_sheet

FORMULA_STARTS = ("=", "+", "-", "@")


def predict(
    model: ScaledModel, file: str | os.PathLike[str], decimal: str | None = None, encoding: str | None = None
) -> pd.DataFrame:
    """One row per data row of `file`: each target in raw units, or its label and `NAME_probability`."""
    return _predict(model, *_read(model, Path(file), decimal, encoding))


def predictions_as_csv(model: ScaledModel, file: Path, decimal: str | None, encoding: str | None) -> str:
    """The file's rows with the predictions appended, in the file's own delimiter and decimal mark.

    A column that has the name of a prediction, as the true target would, is kept as `NAME_given`.
    """
    sheet, mark = _read(model, file, decimal, encoding)
    predictions = _predict(model, sheet, mark)
    names = list(predictions.columns)
    inputs = {sheet.positions[column.name] for column in model.inputs}
    given = [
        f"{name}_given" if position not in inputs and matches(name, names) else name
        for position, name in enumerate(sheet.header)
    ]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=sheet.delimiter, lineterminator="\n")
    writer.writerow(map(as_text, given + names))
    for row, values in zip(sheet.rows, predictions.itertuples(index=False)):
        cells = [value if isinstance(value, str) else f"{value:.12g}".replace(".", mark) for value in values]
        writer.writerow(map(as_text, row + cells))
    return text.getvalue()


def _read(model: ScaledModel, file: Path, decimal: str | None, encoding: str | None) -> tuple[Sheet, str]:
    sheet = read_sheet(file, [column.name for column in model.inputs], encoding)
    return sheet, decimal_mark(sheet, numeric_names(model.inputs), decimal)


def _predict(model: ScaledModel, sheet: Sheet, mark: str) -> pd.DataFrame:
    output = outputs(model, torch.from_numpy(encode(sheet, model.inputs, mark))).cpu()
    columns = []
    for column, block in blocks(model.targets):
        if column.labels:
            probability, index = output[:, block].softmax(dim=1).max(dim=1)
            columns.append(pd.Series(np.array(column.labels)[index.numpy()], name=column.name))
            columns.append(pd.Series(probability.numpy(), name=f"{column.name}_probability"))
        else:
            columns.append(pd.Series(output[:, block.start].numpy(), name=column.name))
    return pd.concat(columns, axis=1)


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe keeps it text."""
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) and not is_number(cell) else cell
