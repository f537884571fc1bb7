"""A trained model's predictions for the rows of a table."""

import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from .errors import InputError
from .metrics import outputs
from .scaling import ScaledModel
from .tables.cells import Cell, as_text, matches
from .tables.columns import blocks, encode_samples, numeric_names
from .tables.numbers import decimal_mark, read_numbers
from .tables.sheet import Sheet, read_sheet
from .tables.writing import as_csv, as_file, stores_types, with_numbers

__all__ = ["as_text", "predict", "predictions_as_csv", "predictions_as_file"]

# Enough for a float32 network's output on top of a large offset.
SIGNIFICANT_DIGITS = 12


def predict(
    model: ScaledModel,
    file: str | os.PathLike[str],
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """One row per data row of `file`: each target in raw units, or its label and `NAME_probability`."""
    return _predict(model, *_read(model, Path(file), decimal, encoding, sheet))


def predictions_as_csv(model: ScaledModel, file: Path, decimal: str | None, encoding: str | None) -> str:
    """The file's rows with the predictions appended, as text in the file's own delimiter and decimal mark."""
    return predictions_as_file(model, file, decimal, encoding).decode("utf-8")


def predictions_as_file(
    model: ScaledModel,
    file: Path,
    decimal: str | None,
    encoding: str | None,
    sheet: str | None = None,
    output: Path | None = None,
) -> bytes:
    """The file's rows with the predictions appended, in the format that `output` names, or else as UTF-8 text.

    A column that has the name of a prediction, as the true target would, is kept as `NAME_given`.
    """
    table, mark = _read(model, file, decimal, encoding, sheet)
    predictions = _predict(model, table, mark)
    given = _given_columns(model, table, mark, typed=output is not None and stores_types(output))
    header = _given_names(model, table, list(predictions.columns))
    # A blank margin beside a worksheet's table is no column.
    kept = [position for position, name in enumerate(header) if name or any(cell != "" for cell in given[position])]
    header = [header[position] for position in kept] + list(predictions.columns)
    columns = [given[position] for position in kept] + [_rounded(predictions[name]) for name in predictions]
    rows = list(zip(*columns))
    delimiter = table.delimiter or ("," if mark == "." else ";")
    if output is None:
        return as_csv(header, rows, delimiter, mark).encode("utf-8")
    return as_file(output, header, rows, delimiter, mark)


def _read(
    model: ScaledModel, file: Path, decimal: str | None, encoding: str | None, worksheet: str | None
) -> tuple[Sheet, str]:
    labels = [label for column in model.inputs + model.targets for label in column.labels]
    sheet = read_sheet(file, [column.name for column in model.inputs], encoding, worksheet, labels=labels)
    return sheet, decimal_mark(sheet, numeric_names(model.inputs), decimal)


def _predict(model: ScaledModel, sheet: Sheet, mark: str) -> pd.DataFrame:
    output = outputs(model, torch.from_numpy(encode_samples(sheet, model.inputs, mark))).cpu()
    for index in np.flatnonzero(~output.isfinite().all(dim=1).numpy())[:1]:
        raise InputError(
            f"{sheet.place}, row {sheet.row_numbers[index]}: the prediction is not finite. Either the row lies far "
            "outside the training data, or training diverged: then train again with a lower optimizer.lr."
        )
    taken = [column.name for column in model.inputs + model.targets]
    columns = {}
    for column, block in blocks(model.targets):
        if column.labels:
            probability, best = output[:, block].softmax(dim=1).max(dim=1)
            columns[column.name] = np.array(column.labels)[best.numpy()]
            columns[_unused(f"{column.name}_probability", taken)] = probability.numpy()
        else:
            columns[column.name] = output[:, block.start].numpy()
    return pd.DataFrame(columns)


def _given_names(model: ScaledModel, sheet: Sheet, predicted: list[str]) -> list[str]:
    """The file's header, with other names for the columns that are named like predictions."""
    inputs = {sheet.positions[column.name] for column in model.inputs}
    names = list(sheet.header)
    for position, name in enumerate(sheet.header):
        if position not in inputs and matches(name, predicted):
            names[position] = _unused(f"{name}_given", names + predicted)
    return names


def _given_columns(model: ScaledModel, sheet: Sheet, mark: str, typed: bool) -> list[Sequence[Cell]]:
    """The file's columns. For a format that is `typed`, numbers that were written as text become numbers."""
    columns: list[Sequence[Cell]] = list(zip(*sheet.rows))
    if not typed:
        return columns
    if sheet.delimiter:
        columns = [with_numbers(column, mark) for column in columns]
    for column in model.inputs:
        name = column.name
        columns[sheet.positions[name]] = (
            sheet.values(name) if column.labels else read_numbers(sheet, name, mark).tolist()
        )
    return columns


def _unused(name: str, taken: Sequence[str]) -> str:
    """`name`, or else the first of `name_2`, `name_3`, ... that is not taken."""
    candidates = (name if number == 1 else f"{name}_{number}" for number in count(1))
    return next(candidate for candidate in candidates if not matches(candidate, taken))


def _rounded(column: pd.Series) -> list[Cell]:
    return [cell if isinstance(cell, str) else float(f"{cell:.{SIGNIFICANT_DIGITS}g}") for cell in column]
