"""Finding the row that names a table's columns, whatever stands above it."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice, takewhile
from pathlib import Path

from ..errors import InputError, listing, suggestion
from .cells import Cell, fold, matches, text_of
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
    """The first row that holds the most of `names`. In a workbook, only one sheet may have them all."""
    wanted = {fold(name) for name in names}
    headers = [header for grid in grids for header in _candidates(grid, wanted)]
    if not headers:
        raise InputError(f"{path} is empty. Expected a header row with {listing(names)}, then the data.")
    best = max(headers, key=lambda header: (header.found, not header.is_comment))
    if not best.found:
        start = (best.grid.delimiter or ",").join(best.cells)[:80]
        raise InputError(
            f"{path}: no header row with any of the columns {listing(names)}. Row {best.number} starts with {start!r}."
        )
    complete = {header.grid.place: None for header in headers if header.found == len(wanted)}
    if len(complete) > 1:
        sheets = " and ".join(place.removeprefix(f"{path}, ") for place in complete)
        raise InputError(
            f"{path}: {sheets} each have the columns {listing(names)}. "
            "Name one: `sheet: NAME` in the YAML file, or --sheet for `predict`."
        )
    # A comment may mention the columns before the one that lists them.
    comments = takewhile(lambda header: header.is_comment, headers[headers.index(best) :])
    return max(reversed([best, *comments]), key=lambda header: header.found)


def is_comment(row: Sequence[Cell], delimiter: str | None) -> bool:
    """Whether a line of text starts with `#` and a space. A first cell such as `#1` is data."""
    return delimiter is not None and f"{delimiter.join(row)} ".startswith("# ")


def _candidates(grid: Grid, wanted: set[str]) -> Iterator[Header]:
    # Under the wrong delimiter, a quote may never close.
    with suppress(csv.Error):
        for number, row in enumerate(islice(grid.rows(), HEADER_SEARCH_ROWS), start=1):
            cells = [text_of(cell) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if not cells:
                continue
            bare = cells[0].removeprefix("#").strip()
            commented = fold(cells[0]) not in wanted and (is_comment(cells, grid.delimiter) or fold(bare) in wanted)
            if commented:
                cells = [bare, *cells[1:]] if bare else cells[1:]
            yield Header(grid, number, cells, len(wanted & set(map(fold, cells))), commented)
