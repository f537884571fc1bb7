"""Finding the row that names a table's columns, whatever stands above it."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from ..errors import InputError, listing, suggestion
from .cells import Cell, fold, matches, text_of, tidy
from .files import Grid

HEADER_SEARCH_ROWS = 100


@dataclass(frozen=True)
class Header:
    """A row of `grid` that holds `found` of the wanted names. `numpy.savetxt` writes it as a comment."""

    grid: Grid
    number: int
    cells: list[str]
    found: int
    is_comment: bool

    def position(self, name: str, names: Sequence[str]) -> int:
        """Where the column `name`, one of `names`, stands."""
        where = f"{self.grid.place}, row {self.number}"
        found = matches(name, self.cells, taken=names)
        if not found:
            unclaimed = [cell for cell in self.cells if cell and not matches(cell, names)]
            is_close = get_close_matches(name, unclaimed)
            hint = suggestion(name, unclaimed) if is_close else f"It has {listing(self.cells)}."
            raise InputError(f"{where}: the header has no column {name!r}. {hint}")
        if len(found) > 1:
            raise InputError(f"{where}: columns {found[0] + 1} and {found[1] + 1} are both {name!r}. Rename one.")
        return found[0]


def find_header(path: Path, grids: Sequence[Grid], names: Sequence[str]) -> Header:
    """The row that holds the most of `names`. In a workbook, only one sheet may have them all."""
    wanted = {fold(name) for name in names}
    headers = [header for grid in grids if (header := _best_row(grid, wanted))]
    if not headers:
        raise InputError(f"{path} is empty. Expected a header row with {listing(names)}, then the data.")
    best = max(headers, key=lambda header: header.found)
    if not best.found:
        start = (best.grid.delimiter or ",").join(best.cells)[:80]
        raise InputError(
            f"{path}: no header row with any of the columns {listing(names)}. Row {best.number} starts with {start!r}."
        )
    complete = [header.grid.place.removeprefix(f"{path}, ") for header in headers if header.found == len(wanted)]
    if best.grid.delimiter is None and len(complete) > 1:
        raise InputError(
            f"{path}: {' and '.join(complete)} each have the columns {listing(names)}. "
            "Name one: `sheet: NAME` in the YAML file, or --sheet for `predict`."
        )
    return best


def is_comment(row: Sequence[Cell], delimiter: str | None) -> bool:
    """Whether a line of text starts with `#` and a space. A first cell such as `#1` is data."""
    if delimiter is None or not row:
        return False
    return row[0].startswith("# ") or (row[0] == "#" and (delimiter == " " or len(row) == 1))


def _best_row(grid: Grid, wanted: set[str]) -> Header | None:
    best = None
    only_comments_since = False
    for candidate in _candidates(grid, wanted):
        # A comment may mention the columns before the line that lists them.
        replaces_comment = best is not None and only_comments_since and candidate.found == best.found
        if best is None or candidate.found > best.found or replaces_comment:
            best, only_comments_since = candidate, True
        only_comments_since &= candidate.is_comment
    return best


def _candidates(grid: Grid, wanted: set[str]) -> Iterator[Header]:
    # Under the wrong delimiter, a quote may never close.
    with suppress(csv.Error):
        for number, row in enumerate(islice(grid.rows(), HEADER_SEARCH_ROWS), start=1):
            cells = [text_of(cell) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if not cells:
                continue
            bare = tidy(cells[0].removeprefix("#"))
            marked = is_comment(cells, grid.delimiter) or (cells[0].startswith("#") and fold(bare) in wanted)
            commented = marked and fold(cells[0]) not in wanted
            if commented:
                cells = [bare, *cells[1:]] if bare else cells[1:]
            yield Header(grid, number, cells, len(wanted & set(map(fold, cells))), commented)
