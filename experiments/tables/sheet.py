"""Finding the named columns in a CSV file, as text."""

import csv
import io
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from ..errors import InputError, listing, suggestion

DELIMITERS = ",;\t|"
HEADER_SEARCH_ROWS = 100
SUMMARY_WORDS = {"total", "totals", "grand total", "sum", "mean", "average"}


def tidy(text: str) -> str:
    """Text without surrounding space, and with one spelling of each accented letter."""
    return unicodedata.normalize("NFC", text.strip())


def fold(text: str) -> str:
    """The form in which names are compared when they do not match exactly."""
    words = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return "".join(filter(str.isprintable, words))


def matches(name: str, candidates: Sequence[str], taken: Collection[str] = ()) -> list[int]:
    """Positions of `name` among `candidates`: exact ones, or else up to letter case and spacing.

    An inexact match is never one of the names in `taken`, so `x` and `X` can be two columns.
    """
    exact = [i for i, candidate in enumerate(candidates) if candidate == name]
    return exact or [i for i, text in enumerate(candidates) if fold(text) == fold(name) and text not in taken]


@dataclass(frozen=True)
class Sheet:
    """The data rows of a CSV file. `row_numbers` counts as a spreadsheet does, from 1 at the top."""

    path: Path
    delimiter: str
    header: list[str]
    positions: dict[str, int]
    rows: list[list[str]]
    row_numbers: list[int]

    def cells(self, name: str) -> list[str]:
        """One column, top to bottom."""
        position = self.positions[name]
        return [row[position] for row in self.rows]

    def error(self, name: str, index: int, problem: str) -> InputError:
        """An error about the cell in column `name` of data row `index`."""
        return InputError(f"{self.path}, row {self.row_numbers[index]}, column {name!r}: {problem}")


def read_sheet(path: Path, names: Sequence[str], encoding: str | None = None) -> Sheet:
    """Read the table whose header holds `names`, whatever stands above that header."""
    text = _read_text(path, encoding)
    delimiter, header_number, header = _find_header(path, text, names)
    positions = {name: _position(f"{path}, row {header_number}", name, header, names) for name in names}
    rows, row_numbers = [], []
    for number, row in _records(path, text, delimiter, after=header_number, width=len(header)):
        # Files that were joined end to end repeat their header.
        if not any(row) or row[: len(header)] == header:
            continue
        if len(row) < len(header) or any(row[len(header) :]):
            raise InputError(
                f"{path}, row {number}: {len(row)} cell(s) starting with {row[0]!r}, but the header has "
                f"{len(header)}. Complete or delete the row, and quote values that contain {delimiter!r}."
            )
        rows.append(row[: len(header)])
        row_numbers.append(number)
    if not rows:
        raise InputError(f"{path}: no data rows below the header in row {header_number}.")
    _refuse_summary_row(path, rows, row_numbers[-1])
    return Sheet(path, delimiter, header, positions, rows, row_numbers)


def _read_text(path: Path, encoding: str | None) -> str:
    try:
        return path.read_text(encoding=encoding or "utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text ({error}). Save it as 'CSV UTF-8', "
            "or set `encoding` to the one it has, such as cp1252 or utf-16."
        ) from error


def _records(path: Path, text: str, delimiter: str, after: int, width: int) -> Iterator[tuple[int, list[str]]]:
    number = 0
    try:
        for number, row in enumerate(_reader(text, delimiter), start=1):
            if number <= after:
                continue
            # An unclosed quote swallows the rows that follow it into one cell.
            further_lines = (line for cell in row if "\n" in cell for line in cell.split("\n")[1:])
            if any(line and line.count(delimiter) == width - 1 for line in further_lines):
                raise csv.Error("a cell holds several rows")
            yield number, [tidy(cell) for cell in row]
    except csv.Error as error:
        raise InputError(f"{path}, near row {number}: {error}. Look for an unclosed quote.") from error


def _reader(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _find_header(path: Path, text: str, names: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter, row number and cells of the first row that holds the most of `names`."""
    wanted = {fold(name) for name in names}
    top = text[: csv.field_size_limit()]
    candidates = [
        (delimiter, number, [tidy(cell) for cell in row])
        for delimiter in DELIMITERS
        for number, row in enumerate(islice(_reader(top, delimiter), HEADER_SEARCH_ROWS), start=1)
        if any(cell.strip() for cell in row)
    ]
    if not candidates:
        raise InputError(f"{path} is empty. Expected a header row with {listing(names)}, then the data.")
    delimiter, number, header = max(candidates, key=lambda c: len(wanted & {fold(cell) for cell in c[2]}))
    if not wanted & {fold(cell) for cell in header}:
        raise InputError(
            f"{path}: no header row with any of the columns {listing(names)}. "
            f"Row {number} starts with {delimiter.join(header)[:80]!r}."
        )
    while not header[-1]:
        header.pop()
    return delimiter, number, header


def _position(where: str, name: str, header: list[str], names: Sequence[str]) -> int:
    found = matches(name, header, taken=names)
    if not found:
        unclaimed = [cell for cell in header if cell and not matches(cell, names)]
        hint = suggestion(name, unclaimed) if get_close_matches(name, unclaimed) else f"It has {listing(header)}."
        raise InputError(f"{where}: the header has no column {name!r}. {hint}")
    if len(found) > 1:
        raise InputError(f"{where}: columns {found[0] + 1} and {found[1] + 1} are both {name!r}. Rename one.")
    return found[0]


def _refuse_summary_row(path: Path, rows: list[list[str]], number: int) -> None:
    for position, cell in enumerate(rows[-1]):
        if fold(cell).rstrip(":") in SUMMARY_WORDS and sum(row[position] == cell for row in rows) == 1:
            raise InputError(f"{path}, row {number}: {cell!r} marks a summary row, not a sample. Delete it.")
