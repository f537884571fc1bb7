"""The data rows of a table's file, and the named columns in them."""

import csv
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from .cells import Cell, text_of
from .files import open_grids
from .header import Header, find_header, is_comment
from .summaries import find_summary_word


@dataclass(frozen=True)
class Sheet:
    """The data rows of a file. `row_numbers` counts as a spreadsheet does, from 1 at the top.

    `place` names the file in messages, with its worksheet. `delimiter` is None for a workbook or a Parquet file.
    """

    path: Path
    place: str
    delimiter: str | None
    header: list[str]
    positions: dict[str, int]
    rows: list[list[Cell]]
    row_numbers: list[int]

    def values(self, name: str) -> list[Cell]:
        """One column, top to bottom, as the file stores it."""
        position = self.positions[name]
        return [row[position] for row in self.rows]

    def cells(self, name: str) -> list[str]:
        """One column, top to bottom, as text."""
        return list(map(text_of, self.values(name)))

    def error(self, name: str, index: int, problem: str) -> InputError:
        """An error about the cell in column `name` of data row `index`."""
        return InputError(f"{self.place}, row {self.row_numbers[index]}, column {name!r}: {problem}")


def read_sheet(
    path: Path,
    names: Sequence[str],
    encoding: str | None = None,
    worksheet: str | None = None,
    categorical: Collection[str] = (),
    labels: Collection[str] = (),
) -> Sheet:
    """Read the table whose header holds `names`.

    A word such as `Mean` marks a summary row, unless it is one of `labels` or in a `categorical` column.
    """
    header = find_header(path, open_grids(path, encoding, worksheet), names)
    place = header.grid.place
    positions = {name: header.position(name, names) for name in names}
    rows = dict(_data_rows(header))
    if not rows:
        raise InputError(f"{place}: no data rows below the header in row {header.number}.")
    sheet = Sheet(path, place, header.grid.delimiter, header.cells, positions, list(rows.values()), list(rows))

    declared = {positions[name] for name in categorical}
    for position, column in enumerate(zip(*sheet.rows)):
        if (index := find_summary_word(column, labels, position in declared)) is not None:
            raise InputError(
                f"{place}, row {sheet.row_numbers[index]}: {column[index]!r} marks a summary row, not a sample. "
                "Delete it. If it is a sample, reword that cell. A label such as `average` is also accepted in a "
                "column that is listed under `categorical`."
            )
    return sheet


def _data_rows(header: Header) -> Iterator[tuple[int, list[Cell]]]:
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
                _check_width(f"{grid.place}, row {number}", row, width, grid.delimiter)
            yield number, row[:width]
    except csv.Error as error:
        raise InputError(f"{grid.place}, near row {number}: {error}. Look for an unclosed quote.") from error


def _check_width(where: str, row: list[str], width: int, delimiter: str) -> None:
    # An unclosed quote swallows the rows that follow it into one cell.
    further_lines = (line for cell in row if "\n" in cell for line in cell.split("\n")[1:])
    if any(line and line.count(delimiter) == width - 1 for line in further_lines):
        raise csv.Error("a cell holds several rows")
    # Between spaces a cell cannot be empty: that is a space at the end of the line.
    filled = len(row) - (delimiter == " " and not row[-1] and len(row) == width)
    if filled < width or any(row[width:]):
        raise InputError(
            f"{where}: {filled} cell(s) starting with {row[0]!r}, but the header has {width}. "
            f"Complete or delete the row, and quote values that contain {delimiter!r}."
        )
