"""What one cell says: its text, its number, and the name or label that it matches."""

import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

# Text, or a value that a workbook or Parquet file stores with its type. An empty cell is "".
Cell = Any

MISSING = re.compile(r"|\?|na|<na>|n/a|nan|null|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
OTHER_MARK = {".": ",", ",": "."}

_THOUSANDS = {mark: f"{other} '’\u00a0\u202f" for mark, other in OTHER_MARK.items()}
NUMBER = {
    mark: re.compile(
        rf"[-+−]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][-+−]?\d+)?"
    )
    for mark, thousands in _THOUSANDS.items()
}
_TO_PYTHON = {
    mark: str.maketrans({**dict.fromkeys(thousands), mark: ".", "−": "-"}) for mark, thousands in _THOUSANDS.items()
}
READS_BOTH_WAYS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")

_FORMULA_STARTS = ("=", "+", "-", "@")
_ESCAPED_STARTS = tuple(f"'{start}" for start in _FORMULA_STARTS)
# Labels such as `+` and `--` hold nothing that a spreadsheet could compute.
_ONLY_SIGNS = re.compile(r"[-+]+")


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe keeps it text."""
    is_harmless = not cell.startswith(_FORMULA_STARTS) or is_number(cell) or _ONLY_SIGNS.fullmatch(cell)
    return cell if is_harmless else f"'{cell}"


def tidy(text: str) -> str:
    """Text without surrounding space or the apostrophe of `as_text`, and with one spelling of each accent."""
    text = unicodedata.normalize("NFC", text.strip())
    return text[1:] if text.startswith(_ESCAPED_STARTS) else text


def fold(text: str) -> str:
    """The form in which names are compared when they do not match exactly."""
    words = " ".join(unicodedata.normalize("NFKC", tidy(text)).casefold().split())
    return "".join(filter(str.isprintable, words))


def matches(name: str, candidates: Sequence[str], taken: Collection[str] = ()) -> list[int]:
    """Positions of `name` among `candidates`: exact ones, or else up to letter case and spacing.

    An inexact match is never one of the names in `taken`, so `x` and `X` can be two columns.
    """
    exact = [i for i, candidate in enumerate(candidates) if candidate == name]
    return exact or [i for i, text in enumerate(candidates) if fold(text) == fold(name) and text not in taken]


def is_stored_number(cell: Cell) -> bool:
    """Whether the file stores the cell as a number, to which no decimal mark applies."""
    return isinstance(cell, Real | Decimal) and not isinstance(cell, bool)


def text_of(cell: Cell) -> str:
    """The cell as a spreadsheet shows it: a whole number has no decimals, and a day has no time."""
    if isinstance(cell, str):
        return cell
    return str(cell).removesuffix(".0" if is_stored_number(cell) else " 00:00:00")


def is_number(text: str) -> bool:
    """Whether the text is a number with either decimal mark."""
    return any(pattern.fullmatch(text) for pattern in NUMBER.values())


def number_of(cell: Cell, mark: str) -> float:
    """The cell's value under the decimal mark `mark`, or NaN if it is no number."""
    if isinstance(cell, str):
        return float(cell.translate(_TO_PYTHON[mark])) if NUMBER[mark].fullmatch(cell) else math.nan
    return float(cell) if is_stored_number(cell) else math.nan
