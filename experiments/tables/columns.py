"""Named columns and their coordinates: one for a number, a one-hot block for a label."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import suggestion
from .cells import MISSING, matches
from .numbers import read_numbers
from .sheet import Sheet

# One program writes the class 2 as `2`, and another as `2.0`.
ZERO_DECIMALS = re.compile(r"^(-?\d+)[.,]0$")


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
    encoded = np.zeros((len(sheet.frame), sum(column.size for column in columns)))
    for column, block in blocks(columns):
        if column.labels:
            encoded[np.arange(len(encoded)), block.start + _label_indices(sheet, column)] = 1.0
        else:
            encoded[:, block.start] = read_numbers(sheet, column.name, mark)
    return encoded


def _label_indices(sheet: Sheet, column: Column) -> np.ndarray:
    cells = sheet.cells(column.name)
    whole = [ZERO_DECIMALS.sub(r"\1", label) for label in column.labels]
    indices = {}
    for cell in dict.fromkeys(cells):
        found = matches(cell, column.labels) or matches(ZERO_DECIMALS.sub(r"\1", cell), whole)
        if len(found) != 1:
            if MISSING.fullmatch(cell):
                raise sheet.missing_value(column.name, cell)
            raise sheet.error(column.name, cell, f"unknown label {cell!r}. {suggestion(cell, column.labels)}")
        indices[cell] = found[0]
    return np.array([indices[cell] for cell in cells])
