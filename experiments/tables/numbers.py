"""Reading columns as numbers, with one decimal mark for the whole file."""

from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from .cells import MISSING, NUMBER, OTHER_MARK, READS_BOTH_WAYS, is_number, number_of
from .files import WORKBOOKS, extension
from .sheet import Sheet


def decimal_mark(sheet: Sheet, names: Sequence[str], declared: str | None = None) -> str:
    """The mark under which the text in the columns `names` is numbers. A file that reads two ways is an error."""
    if declared is not None:
        if declared not in NUMBER:
            raise InputError(f"`decimal` is {declared!r}. Expected '.' or ','.")
        return declared
    marked = [
        (name, index, cell)
        for name in names
        for index, cell in enumerate(sheet.values(name))
        if isinstance(cell, str) and ("," in cell or "." in cell)
    ]
    if not marked or (sheet.delimiter == "," and not any("," in cell for _, _, cell in marked)):
        return "."
    doubtful = [(name, index, cell) for name, index, cell in marked if READS_BOTH_WAYS.fullmatch(cell)]
    clear = [cell for _, _, cell in marked if not READS_BOTH_WAYS.fullmatch(cell)]
    fitting = {mark: list(filter(pattern.fullmatch, clear)) for mark, pattern in NUMBER.items()}
    mark = max(fitting, key=lambda mark: len(fitting[mark]))
    if doubtful and not clear:
        name, index, cell = doubtful[0]
        problem = f"{cell!r} could hold a decimal mark or a thousands separator, and no other number settles it."
        raise sheet.error(name, index, f"{problem} Set `decimal` to '.' or ','.")

    # `6,25` does not show that `1.234` is a thousand. `1.234,5` does, and so do commas between the cells.
    separator = OTHER_MARK[mark]
    groups_thousands = sheet.delimiter == separator or any(separator in cell for cell in fitting[mark])
    for name, index, cell in doubtful:
        if fitting[mark] and separator in cell and not groups_thousands:
            raise sheet.error(
                name,
                index,
                f"the decimal marks of {cell!r} and {fitting[mark][0]!r} conflict. Use one mark throughout. "
                f"If {separator!r} separates thousands, set `decimal` to {mark!r}.",
            )
    return mark


def read_numbers(sheet: Sheet, name: str, mark: str) -> np.ndarray:
    """One column as finite float64 values."""
    values = np.array([number_of(cell, mark) for cell in sheet.values(name)])
    for index in np.flatnonzero(~np.isfinite(values))[:1]:
        cell = sheet.cells(name)[index]
        if MISSING.fullmatch(cell):
            raise missing_value(sheet, name, index)
        if is_number(cell) and np.isnan(values[index]):
            problem = f"{cell!r} conflicts with the file's decimal mark {mark!r}. Use one mark throughout."
            raise sheet.error(name, index, problem)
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
    problem = f"missing value ({cell or 'empty'}). Fill it in, or delete the row."
    if extension(sheet.path) in WORKBOOKS:
        problem += " A formula has no value if it fails, or until a spreadsheet program has saved the workbook."
    return sheet.error(name, index, problem)
