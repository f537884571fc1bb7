"""Reading cells as numbers, with one decimal mark for the whole file."""

import re
from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from .sheet import Sheet

MISSING = re.compile(r"|\?|na|n/a|nan|null|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_OTHER_MARK = {".": ",", ",": "."}
_THOUSANDS = {mark: f"{other} '’\u00a0\u202f" for mark, other in _OTHER_MARK.items()}
_PATTERNS = {
    mark: re.compile(
        rf"[-+−]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][-+−]?\d+)?"
    )
    for mark, thousands in _THOUSANDS.items()
}
_TO_PYTHON = {
    mark: str.maketrans({**dict.fromkeys(thousands), mark: ".", "−": "-"}) for mark, thousands in _THOUSANDS.items()
}


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _PATTERNS.values())


def decimal_mark(sheet: Sheet, names: Sequence[str], declared: str | None = None) -> str:
    """The mark under which the columns `names` are numbers. A file that reads both ways is an error."""
    if declared is not None:
        if declared not in _PATTERNS:
            raise InputError(f"`decimal` is {declared!r}. Expected '.' or ','.")
        return declared
    marked = [
        (name, index, cell)
        for name in names
        for index, cell in enumerate(sheet.cells(name))
        if "," in cell or "." in cell
    ]
    if not marked or (sheet.delimiter == "," and not any("," in cell for _, _, cell in marked)):
        return "."
    fits = {mark: sum(bool(p.fullmatch(cell)) for _, _, cell in marked) for mark, p in _PATTERNS.items()}
    if fits["."] == fits[","] == len(marked):
        name, index, cell = marked[0]
        raise sheet.error(
            name,
            index,
            f"{cell!r} could hold a decimal mark or a thousands separator, and no other number in the file "
            "settles it. Set `decimal` to '.' or ','.",
        )
    return max(fits, key=fits.__getitem__)


def read_numbers(sheet: Sheet, name: str, mark: str) -> np.ndarray:
    """One column as finite float64 values."""
    cells = sheet.cells(name)
    pattern, table = _PATTERNS[mark], _TO_PYTHON[mark]
    values = np.array([float(cell.translate(table)) if pattern.fullmatch(cell) else np.nan for cell in cells])
    for index in np.flatnonzero(~np.isfinite(values))[:1]:
        cell = cells[index]
        if MISSING.fullmatch(cell):
            raise missing_value(sheet, name, index)
        if is_number(cell) and np.isnan(values[index]):
            raise sheet.error(name, index, f"{cell!r} does not use the file's decimal mark {mark!r}.")
        raise sheet.error(
            name,
            index,
            f"{cell!r} is not a finite number. Write a plain one such as -1{mark}5, or delete the row. "
            "A column of labels that look like numbers belongs under `categorical`.",
        )
    return values


def missing_value(sheet: Sheet, name: str, index: int) -> InputError:
    """The error for a cell that is empty or says that it has no value."""
    cell = sheet.cells(name)[index]
    return sheet.error(name, index, f"missing value ({cell or 'empty'}). Fill it in, or delete the row.")
