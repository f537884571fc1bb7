"""Which labels a categorical column has, and which texts are slips rather than labels."""

import re
from collections.abc import Sequence

from ..errors import InputError, listing
from .cells import MISSING, fold, matches
from .numbers import is_number
from .sheet import Sheet
from .spec import Rule

MAX_INFERRED_LABELS = 200
# A few words such as `unknown` do not turn a column of amounts into labels.
QUANTITY_SHARE = 0.75

_STARTS_WITH_NUMBER = re.compile(r"\W{0,3}\d")  # 5kg, 5%, 2024-01-31, but also 1st
_QUANTITY = re.compile(
    r"""
      ^\W{0,3}\d+(?:[.,]\d|\ |%)  # 1.5m, 5 kg, 5%
    | \ [-+−]?\d+[.,]\ ?\d  # SEK 1.5, Jan 31, 2024
    | ^[\w.]*[(\[=]+\ ?[-+−]?\d  # tensor(5), [5], x=5
    | (?:[$€£¥₹]|^(?:USD|EUR|GBP|JPY|CNY|CHF|INR|CAD|AUD|Rs))\ ?[-+−]?\d  # R$ 5, USD 5
    """,
    re.VERBOSE,
)


def holds_text(sheet: Sheet, name: str) -> bool:
    """Whether no cell of the column is a number. One number makes the other cells errors, not labels."""
    return not any(map(is_number, sheet.texts[sheet.positions[name]].unique()))


def find_labels(sheet: Sheet, name: str, declared: bool) -> set[str]:
    """A categorical column's labels. Unless it is `declared` so, what may be a slip is an error."""
    cells = sheet.cells(name)
    distinct = list(dict.fromkeys(cells))
    for cell in distinct:
        if not cell or (MISSING.fullmatch(cell) and not declared):
            raise sheet.missing_value(name, cell)
    if declared:
        return set(distinct)
    way_out = "If the labels are meant as written, list the column under `categorical`."
    spellings: dict[str, str] = {}
    for cell in distinct:
        first = spellings.setdefault(fold(cell).rstrip("."), cell)
        if first != cell:
            raise sheet.error(name, cell, f"{cell!r} is also spelled {first!r}. {way_out}")
    if not any(map(is_number, distinct)) and (quantities := _quantities(distinct)):
        problem = f"{quantities[0]!r} looks like a quantity or a date. Write plain numbers, without units."
        raise sheet.error(name, quantities[0], f"{problem} {way_out}")
    if len(distinct) > MAX_INFERRED_LABELS or len(distinct) == len(cells):
        problem = f"{len(distinct)} different texts in {len(cells)} rows, like {cells[0]!r}: identifiers?"
        raise sheet.error(name, cells[0], f"{problem} Leave the column out, or write plain numbers. {way_out}")
    return set(distinct)


def unseen_labels(rules: Sequence[Rule], seen: list[str]) -> set[str]:
    """Labels that only the symmetry produces, as when every recorded sample is left-handed.

    Such a label could be another spelling of a recorded one, unless the rules show that the two differ.
    """
    unseen = set()
    for rule in rules:
        for label in rule.named_labels:
            if matches(label, seen):
                continue
            # Labels differ from this one if a rule names both, or if they are in a rule apart from its own.
            distinct = [
                named
                for other in rules
                if label in other.named_labels or set(other.named_labels).isdisjoint(rule.named_labels)
                for named in other.named_labels
            ]
            if left_out := [recorded for recorded in seen if not matches(recorded, distinct)]:
                raise InputError(
                    f"{rule.where}: column {rule.sources[0]!r} has no label {label!r}. Did you mean "
                    f"{listing(left_out)}? If {label!r} is a label that no row has, add to the map the labels "
                    f"that stay as they are, as in `{left_out[0]}: {left_out[0]}`."
                )
            unseen.add(label)
    return unseen


def _quantities(texts: list[str]) -> list[str]:
    """The texts that are numbers with something around them, if most are."""
    if all(map(_STARTS_WITH_NUMBER.match, texts)):
        return texts
    quantities = list(filter(_QUANTITY.search, texts))
    return quantities if len(quantities) >= QUANTITY_SHARE * len(texts) else []
