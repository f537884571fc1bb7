"""Opening a table's file, by the library call that its extension names."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from pandas.io.common import get_handle

from ..errors import InputError, suggestion
from .cells import Cell, matches, tidy

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
# pandas takes these off. `.parquet.gzip` is its name for a Parquet file that is compressed inside.
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zip", ".zst", ".tar", ".gzip")
# Where two delimiters give the same header, the earlier one is taken.
DELIMITERS = ",;\t| "


@dataclass(frozen=True)
class Grid:
    """Rows of cells, in which a header may be found: a worksheet, a Parquet table, or text split by `delimiter`."""

    place: str
    content: str | list[list[Cell]]
    delimiter: str | None = None

    def rows(self) -> Iterator[list[Cell]]:
        """The rows from the top. Text is split only as far as it is read."""
        rows = self._split(self.content) if isinstance(self.content, str) else self.content
        for row in rows:
            yield [tidy(cell) if isinstance(cell, str) else cell for cell in row]

    def _split(self, text: str) -> Iterator[list[str]]:
        lines = io.StringIO(text.replace("\t", " ") if self.delimiter == " " else text)
        return csv.reader(lines, delimiter=self.delimiter or ",", skipinitialspace=True)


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
        text = _text(path, encoding)
        return [Grid(str(path), text, delimiter) for delimiter in DELIMITERS]
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"Cannot read {path}: {error} Or save the table as .csv or .xlsx.") from error
    # Each library, and each kind of compression, has exceptions of its own for a damaged file.
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        raise InputError(
            f"Cannot read {path} as the format that its extension names: {' '.join(str(error).split())} "
            "Save the table again, or correct the extension."
        ) from error


def _unpacked(path: Path) -> io.BytesIO:
    with get_handle(path, "rb", compression="infer", is_text=False) as opened:
        return io.BytesIO(opened.handle.read())


def _text(path: Path, encoding: str | None) -> str:
    content = _unpacked(path)
    try:
        return io.TextIOWrapper(content, encoding or "utf-8-sig").read()
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text ({error}). Save it as 'CSV UTF-8', or set `encoding` to the "
            "one it has, such as cp1252 or utf-16. Other formats need their extension: .xlsx, .parquet, .csv.gz."
        ) from error


def _worksheets(path: Path, chosen: str | None) -> list[Grid]:
    frames = pd.read_excel(_unpacked(path), sheet_name=None, header=None, dtype=object, keep_default_na=False)
    names = list(frames)
    if chosen is not None:
        if not (found := matches(chosen, names)):
            raise InputError(f"{path} has no sheet {chosen!r}. {suggestion(chosen, names)}")
        names = [names[found[0]]]
    return [Grid(f"{path}, sheet {name!r}", _cells(frames[name])) for name in names]


def _parquet(path: Path) -> Grid:
    # A partitioned table is a folder. Nullable types keep long integers whole beside a null.
    frame = pd.read_parquet(path if path.is_dir() else _unpacked(path), dtype_backend="numpy_nullable")
    # The index is data, unless it only numbers the rows or repeats a column.
    for level, name in reversed(list(enumerate(frame.index.names))):
        values = frame.index.get_level_values(level)
        numbers_rows = name is None and pd.api.types.is_integer_dtype(values)
        if not numbers_rows and name not in frame.columns:
            frame.insert(0, name or "", values, allow_duplicates=True)
    return Grid(str(path), [list(frame.columns), *_cells(frame)])


def _cells(frame: pd.DataFrame) -> list[list[Cell]]:
    return frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
