"""Rows that sum up other rows, and so are no samples. Their words or their numbers give them away."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from .cells import Cell, fold, text_of

SUBTOTALS = {"subtotal", "subtotals", "zwischensumme", "teilergebnis", "gesamtergebnis"}
SUMMARIES = SUBTOTALS | {"total", "totals", "sum", "mean", "average", "avg", "median", "summary", "overall"}
SUMMARIES |= {"summe", "gesamt", "mittelwert", "durchschnitt", "somme", "moyenne", "totale", "totaal", "suma"}
SUMMARIES |= {"promedio", "итого", "合计", "合計", "总计", "平均"}
# These are also names and units, as in `Max` and `5 min`, so they count only where they fill the cell.
STATISTICS = {"min", "max", "minimum", "maximum", "count", "std", "stdev", "stddev", "sd", "variance", "deviation"}
STATISTICS |= {"all", "σ", "∑"}
QUALIFIERS = {"grand", "sub", "of", "n", "column", "row", "rows", "value", "values", "standard", "dev"}

# A word that fills more of its column than this is one of its labels, as `average` is beside `good`.
RARE_SHARE = 0.02
# A longer text is a remark, not a row's title.
MAX_TITLE_WORDS = 4
# Fewer rows than this sum to another one by chance.
MIN_SUMMED_ROWS = 3
# A sum of rounded numbers may be off by this share of itself, and a mean by this share of the rows' spread.
TOLERANCE = 0.01
# A mean that was computed in float32 is off by about this share, however many digits it is written with.
SINGLE_PRECISION = 1e-6
# A row that is this many times larger than every other one is no ordinary sample.
DWARFING_FACTOR = 2
# A table may have many subtotals, but few rows that sum up all of it.
MAX_GRAND_TOTALS = 3

_WORD = re.compile(r"[^\W\d_]+|∑")
_NUMERIC = re.compile(r"[-+−.,\deE]*")
_DIGITS = re.compile(r"[-+−.,]*\d[-+−.,\deE]*")


def find_summary_word(column: Sequence[Cell], labels: Collection[str], is_categorical: bool) -> int | None:
    """The index of the first cell that titles its row as a summary.

    The known `labels` never do. In a column of text that is declared categorical, only a total does.
    """
    counts = Counter(cell for cell in column if isinstance(cell, str) and not _NUMERIC.fullmatch(cell))
    known = set(map(fold, labels))
    suspects = [cell for cell in counts if _has_summary_word(cell) and fold(cell) not in known]
    if not suspects:
        return None
    others = [fold(text_of(cell)) for cell in column if not (isinstance(cell, str) and _has_summary_word(cell))]
    distinct = set(others)
    holds_identifiers = sum(bool(_DIGITS.search(cell)) for cell in others) > len(column) / 2
    holds_names = not holds_identifiers and len(distinct) > len(others) / 2

    for cell in suspects:
        words = _WORD.findall(fold(cell))
        subject = " ".join(word for word in words if word not in SUMMARIES | STATISTICS | QUALIFIERS)
        is_rare = counts[cell] <= max(1, RARE_SHARE * len(column))
        if is_categorical and not holds_identifiers and "total" not in fold(cell):
            continue
        if SUMMARIES.isdisjoint(words):
            is_title = counts[cell] == 1 and not (subject or holds_names or _DIGITS.search(cell))
        elif holds_identifiers or not SUBTOTALS.isdisjoint(words):
            is_title = len(words) <= MAX_TITLE_WORDS
        else:
            # `Total`, or `port total` in a column that has `port`.
            is_title = is_rare and (not subject or subject in distinct)
        if is_title:
            return column.index(cell)
    return None


def find_summary_numbers(numbers: np.ndarray, other_columns: Sequence[Sequence[Cell]]) -> tuple[int, str] | None:
    """The index of a row of `numbers` (rows, columns) that is the `sum` or the `mean` of others, and that word.

    A sample may lie at the mean, as the centre of a grid does. So a row counts only if one of its other cells
    sets it apart, or if it is a sum that dwarfs the other rows.
    """
    numbers = numbers[:, np.ptp(numbers, axis=0) > 0]
    if not numbers.size:
        return None
    groups = [rows for column in other_columns for rows in _set_apart(column)]
    for rows in groups:
        for statistic in ("sum", "mean"):
            if found := _summaries_among(rows, numbers, statistic):
                return found[0], statistic
    sizes = np.abs(numbers)
    dwarfs = (sizes > DWARFING_FACTOR * np.sort(sizes, axis=0)[-2]).any(axis=1)
    for row in np.flatnonzero(dwarfs).tolist():
        if _summaries_among([row], numbers, "sum"):
            return row, "sum"
    return None


def _has_summary_word(cell: str) -> bool:
    return any(word in SUMMARIES or word in STATISTICS for word in _WORD.findall(cell.casefold()))


def _set_apart(column: Sequence[Cell]) -> list[list[int]]:
    """Groups of rows whose cells are alike, digits aside, and unlike most of the column."""
    texts = list(map(text_of, column))
    shapes = {text: "total" if _has_summary_word(text) else _DIGITS.sub("0", text) for text in set(texts)}
    groups = defaultdict(list)
    for index, text in enumerate(texts):
        groups[shapes[text]].append(index)
    # Among names or remarks, which all differ, being different means nothing.
    if len(groups) > max(MIN_SUMMED_ROWS, len(column) ** 0.5):
        return [groups[shape] for shape in ("total", "") if shape in groups]
    return [rows for rows in groups.values() if len(rows) * MIN_SUMMED_ROWS < len(column)]


def _summaries_among(rows: list[int], numbers: np.ndarray, statistic: str) -> list[int]:
    """Those of `rows` that sum up the rows above, below or around them. None, unless about half of them do."""
    edges = [-1, *rows, len(numbers)]
    found = []
    for count, (previous, row, following) in enumerate(zip(edges, edges[1:], edges[2:]), start=1):
        blocks = [numbers[previous + 1 : row], numbers[row + 1 : following]]
        if len(rows) <= MAX_GRAND_TOTALS:
            blocks.append(np.delete(numbers, rows, axis=0))
        if any(len(block) >= MIN_SUMMED_ROWS and _sums_up(numbers[row], block, statistic) for block in blocks):
            found.append(row)
        misses = count - len(found)
        if misses > min(len(rows) / 2, len(found) + MAX_GRAND_TOTALS):
            return []
    return found


def _sums_up(row: np.ndarray, block: np.ndarray, statistic: str) -> bool:
    spread = block.std(axis=0)
    # One column, or several in step, agree by chance far more often than independent ones.
    is_one_line = np.linalg.matrix_rank(block - block[0], tol=SINGLE_PRECISION * spread.max()) < 2
    tolerance = TOLERANCE / 10 if is_one_line else TOLERANCE
    if statistic == "sum":
        agrees = np.abs(block.sum(axis=0) - row) <= tolerance * np.maximum(np.abs(row), spread)
        # In 0, 1, 2, 3 the last row is a sum too, so a sum must also be larger than a sample would be.
        largest_sample = np.abs(block).max(axis=0) * (DWARFING_FACTOR if is_one_line else 1)
        return bool(agrees.all() and (np.abs(row) > largest_sample).any())
    # A mean agrees in every digit that is written. A row of whole numbers is too easily one by chance.
    digits = np.array([len(np.format_float_positional(value).partition(".")[2]) for value in row])
    allowed = np.clip(10.0**-digits, SINGLE_PRECISION * spread, tolerance * spread) + np.spacing(np.abs(row))
    agrees = np.abs(block.mean(axis=0) - row) <= allowed
    is_sample = (block == row).all(axis=1).any()
    return bool(agrees.all() and (digits > 0).any() and not is_sample)
