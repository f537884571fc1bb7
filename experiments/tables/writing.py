"""Writing a table in the format that a file's extension names. Text stays text in each."""

import csv
import io
from datetime import date, time, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from openpyxl.utils.exceptions import IllegalCharacterError

from ..errors import InputError
from .cells import FORMULA_STARTS, Cell, is_stored_number, text_of
from .files import PARQUET, WORKBOOKS, extension
from .numbers import READS_BOTH_WAYS, is_number

# A spreadsheet keeps 15 digits of a number, so a longer identifier goes in as text.
LONGEST_WHOLE_NUMBER = 10**15


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe keeps it text."""
    # Labels such as `+` and `--` hold nothing to compute.
    is_harmless = not cell.startswith(FORMULA_STARTS) or is_number(cell) or not cell.strip("+-")
    return cell if is_harmless else f"'{cell}"


def as_printed(frame: pd.DataFrame, delimiter: str, mark: str) -> bytes:
    """The table as UTF-8 text, with the decimal mark `mark` in its stored numbers."""
    content = io.BytesIO()
    _write_text(frame, content, delimiter, mark)
    return content.getvalue()


def as_file(frame: pd.DataFrame, output: Path, delimiter: str, mark: str) -> bytes:
    """The contents of a file named `output`. `delimiter` and `mark` apply if that name means text."""
    try:
        with TemporaryDirectory() as folder:
            # pandas takes the compression, and the name inside an archive, from the file's name.
            path = Path(folder, output.name.lower())
            if extension(path) in PARQUET:
                frame.apply(_with_one_type).to_parquet(path, index=False)
            elif path.suffix == ".xlsx":
                _write_workbook(frame, path)
            elif extension(path) in WORKBOOKS:
                raise ValueError("of the workbook formats, only .xlsx can be written")
            else:
                _write_text(frame, path, _delimiter(path, delimiter), mark)
            return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot write {output} by way of the temporary folder: {error}. Free some space.") from error
    except (ValueError, ImportError, IllegalCharacterError) as error:
        raise InputError(f"Cannot write {output}: {str(error).rstrip('.')}.") from error


def _delimiter(path: Path, preferred: str) -> str:
    if extension(path) == ".tsv":
        return "\t"
    return "," if extension(path) == ".csv" and preferred == " " else preferred


def _write_text(frame: pd.DataFrame, destination: Path | io.BytesIO, delimiter: str, mark: str) -> None:
    texts = frame.map(_text_cell, delimiter=delimiter, mark=mark).rename(columns=as_text)
    # Between spaces, only quotes can show that a cell is empty.
    has_gaps = delimiter == " " and (texts == "").any(axis=None)
    quoting = csv.QUOTE_ALL if has_gaps else csv.QUOTE_MINIMAL
    texts.to_csv(destination, sep=delimiter, index=False, lineterminator="\n", quoting=quoting)


def _text_cell(cell: Cell, delimiter: str, mark: str) -> str:
    text = text_of(cell)
    if not is_stored_number(cell):
        return as_text(text)
    # Nobody can take 1.2340 for a thousand, and between commas nobody takes 1.234 for one.
    if READS_BOTH_WAYS.fullmatch(text) and (delimiter, mark) != (",", "."):
        text += "0"
    return text.replace(".", mark)


def _with_one_type(column: pd.Series) -> pd.Series:
    """A Parquet column has one type, and nulls for its empty cells."""
    is_filled = column != ""
    if pd.api.types.infer_dtype(column[is_filled]) in ("mixed", "mixed-integer"):
        column = column.map(text_of)
    return column.where(is_filled, None)


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    with path.open("wb") as stream:
        writer = pd.ExcelWriter(stream, engine="openpyxl")
        frame.map(_workbook_cell).to_excel(writer, sheet_name="predictions", index=False)
        for row in writer.sheets["predictions"].iter_rows():
            for cell in row:
                # openpyxl takes `=1+1` for a formula, and `#N/A` for an error.
                if cell.data_type in ("f", "e"):
                    cell.data_type, cell.quotePrefix = "s", True
        writer.close()


def _workbook_cell(cell: Cell) -> Cell:
    """The cell, or its text if a workbook has no type for it."""
    if isinstance(cell, int):
        return cell if abs(cell) < LONGEST_WHOLE_NUMBER else str(cell)
    is_local_time = isinstance(cell, date | time | timedelta) and getattr(cell, "tzinfo", None) is None
    return cell if is_stored_number(cell) or is_local_time else text_of(cell)
