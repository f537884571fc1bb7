"""Reading columns as numbers, with one decimal mark for the whole file."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..errors import InputError
from .cells import MISSING, Cell, is_stored_number
from .sheet import Sheet

READS_BOTH_WAYS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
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


def is_number(text: str) -> bool:
    """Whether the text is a number with either decimal mark."""
    return any(pattern.fullmatch(text) for pattern in _PATTERNS.values())


def decimal_mark(sheet: Sheet, names: Sequence[str], declared: str | None = None, strict: bool = True) -> str:
    """The mark under which the text in the columns `names` is numbers. A file that reads two ways is an error.

    Unless `strict`, `1.234` beside `6,25` passes for a thousand.
    """
    if declared is not None:
        if declared not in _PATTERNS:
            raise InputError(f"`decimal` is {declared!r}. Expected '.' or ','.")
        return declared
    written = sheet.frame[[sheet.positions[name] for name in names]].to_numpy().ravel()
    texts = pd.Series([cell for cell in written if isinstance(cell, str)], dtype="string[pyarrow]")
    if sheet.delimiter == "," and not texts.str.contains(",").any():
        return "."
    marked = texts[texts.str.contains("[.,]")]
    is_doubtful = marked.str.fullmatch(READS_BOTH_WAYS.pattern)
    fitting = {mark: marked[~is_doubtful & marked.str.fullmatch(_PATTERNS[mark].pattern)] for mark in _PATTERNS}
    mark = max(fitting, key=lambda mark: len(fitting[mark]))
    separator = _OTHER_MARK[mark]
    thousands = marked[is_doubtful & marked.str.contains(separator, regex=False)]
    # `6,25` does not show that `1.234` is a thousand. `1.234,5` does, and so do commas between the cells.
    groups_thousands = sheet.delimiter == separator or fitting[mark].str.contains(separator, regex=False).any()
    if len(marked) and is_doubtful.all():
        cell = marked.iloc[0]
        problem = f"{cell!r} could hold a decimal mark or a thousands separator, and no other number settles it."
    elif strict and len(thousands) and len(fitting[mark]) and not groups_thousands:
        cell = thousands.iloc[0]
        problem = f"the decimal marks of {cell!r} and {fitting[mark].iloc[0]!r} conflict. Use one mark throughout."
    else:
        return mark
    name = next(name for name in names if cell in sheet.cells(name))
    raise sheet.error(name, cell, f"{problem} To say which is the decimal mark, set `decimal` to '.' or ','.")


def read_numbers(sheet: Sheet, name: str, mark: str) -> np.ndarray:
    """One column as finite float64 values."""
    position = sheet.positions[name]
    texts = sheet.texts[position]
    # Nearly all cells are plain, and pandas converts those at once.
    is_plain = texts.str.fullmatch(rf"-?[0-9]+(?:[{mark}][0-9]+)?(?:[eE][-+]?[0-9]{{1,2}})?").to_numpy(dtype=bool)
    values = np.empty(len(texts))
    values[is_plain] = texts[is_plain].str.replace(",", ".").astype("float64[pyarrow]")
    values[~is_plain] = [_number(cell, mark) for cell in sheet.frame[position][~is_plain]]
    for index in np.flatnonzero(~np.isfinite(values))[:1]:
        cell = sheet.cells(name)[index]
        if MISSING.fullmatch(cell):
            raise sheet.missing_value(name, cell)
        if is_number(cell) and np.isnan(values[index]):
            raise sheet.error(name, cell, f"{cell!r} conflicts with the file's decimal mark {mark!r}. Use one mark.")
        raise sheet.error(
            name,
            cell,
            f"{cell!r} is not a finite number. Write a plain one such as -1{mark}5, or delete the row. "
            "A column of labels that look like numbers belongs under `categorical`.",
        )
    return values


def _number(cell: Cell, mark: str) -> float:
    if isinstance(cell, str):
        return float(cell.translate(_TO_PYTHON[mark])) if _PATTERNS[mark].fullmatch(cell) else np.nan
    return float(cell) if is_stored_number(cell) else np.nan
