"""Named columns and their coordinates: one for a number, a one-hot block for a label."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import suggestion
from .numbers import MISSING, is_number, missing_value, read_numbers
from .sheet import Sheet, fold, matches

# Amounts with a unit or a currency, percentages, dates and times.
_QUANTITY = re.compile(r"\W{0,3}\d.*")
MAX_INFERRED_LABELS = 200


@dataclass(frozen=True)
class Column:
    """A numeric column, or a categorical one if it has `labels`."""

    name: str
    labels: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return len(self.labels) or 1


def blocks(columns: Sequence[Column]) -> Iterator[tuple[Column, slice]]:
    """Each column with its coordinates in the encoded vector."""
    start = 0
    for column in columns:
        yield column, slice(start, start + column.size)
        start += column.size


def numeric_mask(columns: Sequence[Column]) -> np.ndarray:
    """For each coordinate, whether it is a number rather than part of a one-hot block."""
    return np.repeat([not column.labels for column in columns], [column.size for column in columns])


def numeric_names(columns: Sequence[Column]) -> list[str]:
    """The names of the columns that hold numbers."""
    return [column.name for column in columns if not column.labels]


def encode(sheet: Sheet, columns: Sequence[Column], mark: str) -> np.ndarray:
    """The sheet's rows as a float64 array (rows, coordinates), given its decimal mark."""
    encoded = np.zeros((len(sheet.rows), sum(column.size for column in columns)))
    for column, block in blocks(columns):
        if column.labels:
            encoded[np.arange(len(encoded)), block.start + _label_indices(sheet, column)] = 1.0
        else:
            encoded[:, block.start] = read_numbers(sheet, column.name, mark)
    return encoded


def _label_indices(sheet: Sheet, column: Column) -> np.ndarray:
    cells = sheet.cells(column.name)
    indices = {}
    for cell in dict.fromkeys(cells):
        found = matches(cell, column.labels)
        if len(found) != 1:
            if MISSING.fullmatch(cell):
                raise missing_value(sheet, column.name, cells.index(cell))
            problem = f"unknown label {cell!r}. {suggestion(cell, column.labels)}"
            raise sheet.error(column.name, cells.index(cell), problem)
        indices[cell] = found[0]
    return np.array([indices[cell] for cell in cells])


def holds_text(sheet: Sheet, name: str) -> bool:
    """Whether no cell of the column is a number. One number makes the other cells errors, not labels."""
    return not any(is_number(cell) for cell in sheet.cells(name))


def find_labels(sheet: Sheet, name: str, declared: bool) -> set[str]:
    """A categorical column's labels. Unless it is `declared` so, what may be a slip is an error."""
    cells = sheet.cells(name)
    distinct = list(dict.fromkeys(cells))
    if "" in distinct:
        raise missing_value(sheet, name, cells.index(""))
    if declared:
        return set(distinct)
    way_out = "If the labels are meant as written, list the column under `categorical`."
    spellings: dict[str, str] = {}
    for cell in distinct:
        if MISSING.fullmatch(cell):
            raise sheet.error(name, cells.index(cell), f"missing value ({cell}). Fill it in. {way_out}")
        first = spellings.setdefault(fold(cell).rstrip("."), cell)
        if first != cell:
            raise sheet.error(name, cells.index(cell), f"{cell!r} is also spelled {first!r}. {way_out}")
    if not any(map(is_number, distinct)) and all(_QUANTITY.fullmatch(cell) for cell in distinct):
        problem = f"{cells[0]!r} looks like a quantity or a date. Write plain numbers, without units."
        raise sheet.error(name, 0, f"{problem} {way_out}")
    if len(distinct) > MAX_INFERRED_LABELS or len(distinct) == len(cells):
        problem = f"{len(distinct)} different texts in {len(cells)} rows, like {cells[0]!r}: identifiers?"
        raise sheet.error(name, 0, f"{problem} Leave the column out, or write plain numbers. {way_out}")
    return set(distinct)
