"""Refusing rows that are titled as the total or the mean of other rows, and so are no samples."""

from collections.abc import Collection

from ..errors import InputError
from .sheet import Sheet

_WORD = (
    "(?:(?:sub)?totals?|sum|mean|average|avg|median|std|stdev|overall|summe|zwischensumme|gesamt|gesamtergebnis"
    "|mittelwert|durchschnitt|somme|moyenne|totale|totaal|suma|promedio|итого|合计|合計|总计|平均)"
)
_IS_WORD = rf"^(?:grand |sub-)?{_WORD}[:.]?$"
_HAS_WORD = rf"(?:^|[ (-]){_WORD}(?:$|[ :.,()])"
# A word that fills more of a column of words than this is one of its labels, as `average` is beside `good`.
LABEL_SHARE = 0.1


def refuse_summary_rows(sheet: Sheet, labels: Collection[str] = (), categorical: Collection[str] = ()) -> None:
    """Refuse a cell that is a word like `Total`, or that has one and is in the first column or one in use.

    The known `labels` are exempt, and so is a cell that repeats in a `categorical` column.
    """
    title_positions = {0, *sheet.positions.values()}
    declared = {sheet.positions[name] for name in categorical}
    known = [label.lower() for label in labels]
    for position, column in sheet.texts.items():
        texts = column.str.lower()
        pattern = _HAS_WORD if position in title_positions else _IS_WORD
        titles = texts[texts.str.contains(pattern) & ~texts.isin(known)]
        if titles.empty:
            continue
        holds_words = not texts.str.contains(r"\d|^$").any()
        is_frequent = holds_words and len(titles) > max(1, LABEL_SHARE * len(texts))
        if position in declared:
            titles = titles.drop_duplicates(keep=False)
        if not (titles.empty or is_frequent):
            row = titles.index[0]
            raise InputError(
                f"{sheet.place}, row {row}: {column[row]!r} marks a summary row, not a sample. Delete it. "
                "If it is a sample, reword that cell, or list a column in which it is a label under `categorical`."
            )
