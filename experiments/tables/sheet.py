"""The data rows of a table's file, and the named columns in them."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from ..errors import InputError
from .cells import Cell, text_of
from .files import WORKBOOKS, extension, open_grids
from .header import Header, find_header, is_comment


@dataclass(frozen=True)
class Sheet:
    """The data of a file. `frame` has a column for each cell of `header`, and a spreadsheet's row numbers.

    `place` names the file in messages, with its worksheet. `delimiter` is None for a workbook or a Parquet file.
    """

    path: Path
    place: str
    delimiter: str | None
    header: list[str]
    positions: dict[str, int]
    frame: pd.DataFrame

    @cached_property
    def texts(self) -> pd.DataFrame:
        """The frame as text, in the type that pandas searches fastest."""
        return (self.frame if self.delimiter else self.frame.map(text_of)).astype("string[pyarrow]")

    def cells(self, name: str) -> list[str]:
        """One column, top to bottom, as text."""
        return self.texts[self.positions[name]].tolist()

    def error(self, name: str, cell: str, problem: str) -> InputError:
        """An error about the first `cell` in column `name`."""
        row = self.frame.index[self.cells(name).index(cell)]
        return InputError(f"{self.place}, row {row}, column {name!r}: {problem}")

    def missing_value(self, name: str, cell: str) -> InputError:
        """The error for a cell that is empty or says that it has no value."""
        problem = f"missing value ({cell or 'empty'}). Fill it in, or delete the row."
        if cell:
            problem += " If it is a label, list the column under `categorical`."
        elif extension(self.path) in WORKBOOKS:
            problem += " A formula has no value if it fails, or until a spreadsheet program has saved it."
        return self.error(name, cell, problem)


def read_sheet(path: Path, names: Sequence[str], encoding: str | None = None, worksheet: str | None = None) -> Sheet:
    """Read the table whose header holds `names`."""
    header = find_header(path, open_grids(path, encoding, worksheet), names)
    positions = {name: header.position(name, names) for name in names}
    rows = dict(_data_rows(header))
    if not rows:
        raise InputError(f"{header.grid.place}: no data rows below the header in row {header.number}.")
    frame = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)
    return Sheet(path, header.grid.place, header.grid.delimiter, header.cells, positions, frame)


def _data_rows(header: Header) -> Iterator[tuple[int, tuple[Cell, ...]]]:
    """The rows below the header with their numbers, each as wide as the header."""
    grid, width = header.grid, len(header.cells)
    number = 0
    try:
        for number, row in enumerate(grid.rows(), start=1):
            if number <= header.number or (header.is_comment and is_comment(row, grid.delimiter)):
                continue
            # What stands beside a worksheet's table is not part of it. In text, a further cell shifts the others.
            texts = row if grid.delimiter else list(map(text_of, row[:width]))
            # Files that were joined end to end repeat their header.
            if not any(texts) or texts[:width] == header.cells:
                continue
            if grid.delimiter:
                _check_width(grid.place, number, row, width, grid.delimiter)
            yield number, tuple(row[:width])
    except csv.Error as error:
        raise InputError(f"{grid.place}, near row {number}: {error}. Look for an unclosed quote.") from error


def _check_width(place: str, number: int, row: list[str], width: int, delimiter: str) -> None:
    # An unclosed quote swallows the rows that follow it into one cell.
    if "\n" in "".join(row):
        further_lines = [line for cell in row for line in cell.split("\n")[1:]]
        if any(line and line.count(delimiter) == width - 1 for line in further_lines):
            raise csv.Error("a cell holds several rows")
    # Between spaces a cell cannot be empty: that is a space at the end of the line.
    filled = len(row) - (delimiter == " " and not row[-1] and len(row) == width)
    if filled < width or any(row[width:]):
        raise InputError(
            f"{place}, row {number}: {filled} cell(s) starting with {row[0]!r}, but the header has {width}. "
            f"Complete or delete the row, and quote values that contain {delimiter!r}."
        )
