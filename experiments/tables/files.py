"""Opening a table's file, by the pandas call that its extension names."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ..errors import InputError, suggestion
from .cells import Cell, matches, tidy

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zip", ".zst", ".tar", ".gzip")
# Where two delimiters give the same header, the earlier one is taken.
DELIMITERS = ",;\t| "


@dataclass(frozen=True)
class Grid:
    """Rows in which a header may be found: a worksheet, a Parquet table, or text split by `delimiter`."""

    place: str
    content: str | list[list[Cell]]
    delimiter: str | None = None

    def rows(self) -> Iterator[list[Cell]]:
        """The rows from the top, as far as they are asked for."""
        if not isinstance(self.content, str):
            return iter(self.content)
        lines = io.StringIO(self.content.replace("\t", " ") if self.delimiter == " " else self.content)
        rows = csv.reader(lines, delimiter=self.delimiter or ",", skipinitialspace=True)
        return (list(map(tidy, row)) for row in rows)


def extension(path: Path) -> str:
    """The extension that names the format, in lower case: `.csv` for `DATA.CSV.GZ`."""
    suffixes = [suffix.lower() for suffix in path.suffixes]
    return next((suffix for suffix in reversed(suffixes) if suffix not in COMPRESSIONS), "")


def open_grids(path: Path, encoding: str | None, worksheet: str | None) -> list[Grid]:
    """Each worksheet of a workbook, the table of a Parquet file, or a text under each delimiter."""
    if worksheet is not None and extension(path) not in WORKBOOKS:
        raise InputError(f"`sheet` is {worksheet!r}, but {path} is not a workbook. Leave `sheet` out.")
    try:
        if extension(path) in PARQUET:
            return [_parquet(path)]
        if extension(path) in WORKBOOKS:
            return _worksheets(path, worksheet)
        return _text(path, encoding)
    except InputError:
        raise
    # Each format, and each kind of compression, has exceptions of its own for a damaged file.
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        raise InputError(
            f"Cannot read {path} as the format that its extension names: {str(error).rstrip('.')}. "
            "Correct the extension, or save the table again as .csv or .xlsx."
        ) from error


def _text(path: Path, encoding: str | None) -> list[Grid]:
    # Each line is one field: the delimiter is not known yet, and rows above the header have any width.
    try:
        frame = pd.read_fwf(
            path,
            colspecs=[(0, None)],
            names=["line"],
            delimiter="\n",
            skip_blank_lines=False,
            na_filter=False,
            dtype=object,
            compression="infer",
            encoding=encoding or "utf-8-sig",
        )
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text ({error}). Save it as 'CSV UTF-8', or set `encoding` to the "
            "one it has, such as cp1252 or utf-16. Other formats need their extension: .xlsx, .parquet, .csv.gz."
        ) from error
    text = "\n".join(frame["line"])
    return [Grid(str(path), text, delimiter) for delimiter in DELIMITERS]


def _worksheets(path: Path, chosen: str | None) -> list[Grid]:
    frames = pd.read_excel(path, sheet_name=None, header=None, dtype=object, keep_default_na=False)
    names = list(frames)
    if chosen is not None:
        if not (found := matches(chosen, names)):
            raise InputError(f"{path} has no sheet {chosen!r}. {suggestion(chosen, names)}")
        names = [names[found[0]]]
    return [Grid(f"{path}, sheet {name!r}", _cells(frames[name])) for name in names]


def _parquet(path: Path) -> Grid:
    # Nullable types keep long integers whole beside a null.
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    # The index is data, unless it only numbers the rows or repeats a column.
    numbers_rows = frame.index.name is None and pd.api.types.is_integer_dtype(frame.index)
    frame = frame.reset_index(drop=numbers_rows or frame.index.name in frame.columns, allow_duplicates=True)
    return Grid(str(path), [list(frame.columns), *_cells(frame)])


def _cells(frame: pd.DataFrame) -> list[list[Cell]]:
    rows = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
    return [[tidy(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
