"""What one cell says: its text, and the name or label that it matches."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any

# Text, or a value that a workbook or Parquet file stores with its type. An empty cell is "".
Cell = Any

MISSING = re.compile(r"|\?|na|<na>|n/a|nan|null|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
FORMULA_STARTS = ("=", "+", "-", "@")


def tidy(text: str) -> str:
    """Text without surrounding space or an apostrophe that guards a formula, and with one spelling of each accent."""
    text = unicodedata.normalize("NFC", text.strip())
    return text[1:] if text[:1] == "'" and text.startswith(FORMULA_STARTS, 1) else text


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
    return isinstance(cell, int | float | Decimal) and not isinstance(cell, bool)


def text_of(cell: Cell) -> str:
    """The cell as a spreadsheet shows it: a whole number has no decimals, and a day has no time."""
    if isinstance(cell, str):
        return cell
    return str(cell).removesuffix(".0" if is_stored_number(cell) else " 00:00:00")
