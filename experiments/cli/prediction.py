"""A trained model's predictions for the rows of a table, for images, or for frames of atoms."""

import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..errors import InputError
from ..images.files import read_images
from ..networks.metrics import outputs
from ..networks.scaling import ScaledModel
from ..tables.cells import Cell, matches
from ..tables.columns import blocks, encode, numeric_names
from ..tables.files import PARQUET, WORKBOOKS, extension
from ..tables.numbers import decimal_mark, read_numbers
from ..tables.sheet import Sheet, read_sheet
from ..tables.summaries import refuse_summary_rows
from ..tables.writing import as_file, as_printed

# Enough for a float32 network's output on top of a large offset.
SIGNIFICANT_DIGITS = 12
# Numbers that lose nothing by being stored as numbers, unlike `007` and `+49`.
_PLAIN_NUMBER = r"-?(?:0|[1-9]\d{{0,14}})(?:[{mark}]\d+)?(?:[eE][-+]?\d{{1,2}})?"


def predict(
    model: Any,
    file: str | os.PathLike[str],
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """One row per data row or image of `file`: each target in raw units, or its label and `NAME_probability`.

    For frames of atoms, the columns are `energy` and `forces`, which holds an array `(atoms, 3)`.
    """
    if not isinstance(model, ScaledModel):
        return pd.DataFrame(model.predictions_for(Path(file))[1])
    if model.image_size is not None:
        return _classify(model, Path(file))
    return _predict(model, *_read(model, Path(file), decimal, encoding, sheet))


def predictions_as_file(
    model: Any,
    file: Path,
    decimal: str | None,
    encoding: str | None,
    sheet: str | None = None,
    output: Path | None = None,
) -> bytes:
    """The file's rows with the predictions appended, in the format that `output` names, or else as UTF-8 text.

    A column that has the name of a prediction, as the true target would, is kept as `NAME_given`.
    """
    if not isinstance(model, ScaledModel):
        return model.predictions_as_file(file, output)
    if model.image_size is not None:
        frame = _classify(model, file).reset_index(names="image")
        return as_printed(frame, ",", ".") if output is None else as_file(frame, output, ",", ".")
    table, mark = _read(model, file, decimal, encoding, sheet)
    predictions = _predict(model, table, mark)
    given = table.frame
    if output is not None and extension(output) in PARQUET + WORKBOOKS:
        given = _with_numbers(model, table, mark)
    given = given.set_axis(_given_names(model, table, list(predictions)), axis="columns")
    # A blank margin beside a worksheet's table is no column.
    is_margin = (given.columns == "") & (given == "").all().to_numpy()
    rounded = predictions.map(lambda cell: cell if isinstance(cell, str) else float(f"{cell:.{SIGNIFICANT_DIGITS}g}"))
    frame = pd.concat([given.loc[:, ~is_margin], rounded.set_axis(given.index)], axis="columns")
    delimiter = table.delimiter or ("," if mark == "." else ";")
    return as_printed(frame, delimiter, mark) if output is None else as_file(frame, output, delimiter, mark)


def _read(
    model: ScaledModel, file: Path, decimal: str | None, encoding: str | None, worksheet: str | None
) -> tuple[Sheet, str]:
    labels = [label for column in model.inputs + model.targets for label in column.labels]
    names = [column.name for column in model.row_inputs]
    names = model.trajectories.names(names) if model.trajectories.history > 1 else names
    sheet = read_sheet(file, names, encoding, worksheet)
    refuse_summary_rows(sheet, labels)
    return sheet, decimal_mark(sheet, numeric_names(model.row_inputs), decimal)


def _predict(model: ScaledModel, sheet: Sheet, mark: str) -> pd.DataFrame:
    x = encode(sheet, model.row_inputs, mark)
    if model.trajectories.history > 1:
        x = model.trajectories.windows(x, model.trajectories.episodes(sheet))
    output = outputs(model, torch.from_numpy(x)).cpu()
    for index in np.flatnonzero(~output.isfinite().all(dim=1).numpy())[:1]:
        raise InputError(
            f"{sheet.place}, row {sheet.frame.index[index]}: the prediction is not finite. Either the row lies far "
            "outside the training data, or training diverged: then train again with a lower optimizer.lr."
        )
    return _as_columns(model, output)


def _classify(model: ScaledModel, file: Path) -> pd.DataFrame:
    images, expected = read_images(file), (model.in_rep.size, model.image_size, model.image_size)
    if images.shape[1:] != expected:
        raise InputError(
            f"{file} has images of {images.shape[1:]} as (channels, height, width), and the run's were {expected}."
        )
    output = outputs(model, torch.from_numpy(images).double()).cpu()
    for index in np.flatnonzero(~output.isfinite().all(dim=1).numpy())[:1]:
        raise InputError(f"{file}, image {index}: the prediction is not finite. It lies far outside the training data.")
    return _as_columns(model, output)


def _as_columns(model: ScaledModel, output: torch.Tensor) -> pd.DataFrame:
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
    inputs = {sheet.positions[column.name] for column in model.row_inputs}
    names = list(sheet.header)
    for position, name in enumerate(sheet.header):
        if position not in inputs and matches(name, predicted):
            names[position] = _unused(f"{name}_given", names + predicted)
    return names


def _with_numbers(model: ScaledModel, sheet: Sheet, mark: str) -> pd.DataFrame:
    """The file's cells for a format that has types: numbers that were written as text become numbers."""
    frame = sheet.frame.copy()
    if sheet.delimiter:
        for position, column in sheet.frame.drop(
            columns=[sheet.positions[own.name] for own in model.row_inputs]
        ).items():
            if column[column != ""].str.fullmatch(_PLAIN_NUMBER.format(mark=mark)).all():
                frame[position] = pd.Series([_stored(cell, mark) for cell in column], frame.index, dtype=object)
    for name in numeric_names(model.row_inputs):
        frame[sheet.positions[name]] = read_numbers(sheet, name, mark)
    return frame


def _stored(number: str, mark: str) -> Cell:
    if not number:
        return ""
    return int(number) if number.lstrip("-").isdigit() else float(number.replace(mark, "."))


def _unused(name: str, taken: Sequence[str]) -> str:
    """`name`, or else the first of `name_2`, `name_3`, ... that is not taken."""
    candidates = (name if number == 1 else f"{name}_{number}" for number in count(1))
    return next(candidate for candidate in candidates if not matches(candidate, taken))
