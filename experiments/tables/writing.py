"""Writing a table in the format that a file's extension names. Text stays text in each."""

import csv
import io
import re
from collections.abc import Sequence
from datetime import date, time, timedelta
from pathlib import Path

import pandas as pd
from openpyxl.utils.exceptions import IllegalCharacterError
from pandas.io.common import get_handle, infer_compression

from ..errors import InputError
from .cells import READS_BOTH_WAYS, Cell, as_text, is_stored_number, text_of
from .files import PARQUET, WORKBOOKS, extension

# A spreadsheet keeps 15 digits of a number, so a longer identifier goes in as text.
LONGEST_WHOLE_NUMBER = 10**15
# Numbers that lose nothing by being stored as numbers, unlike `007` and `+49`.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?")


def as_csv(header: Sequence[str], rows: Sequence[Sequence[Cell]], delimiter: str, mark: str) -> str:
    """The table as text, with the decimal mark `mark` in its stored numbers."""
    lines = [[_written(cell, delimiter, mark) for cell in row] for row in (header, *rows)]
    # Between spaces, only quotes can show that a cell is empty.
    has_gaps = delimiter == " " and not all(map(all, lines))
    text = io.StringIO()
    writer = csv.writer(
        text, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL if has_gaps else csv.QUOTE_MINIMAL
    )
    writer.writerows(lines)
    return text.getvalue()


def as_file(path: Path, header: Sequence[str], rows: Sequence[Sequence[Cell]], delimiter: str, mark: str) -> bytes:
    """The contents of a file named `path`. `delimiter` and `mark` apply if that name means text."""
    try:
        if extension(path) in PARQUET:
            content = _parquet(header, rows)
        elif extension(path) == ".xlsx":
            content = _workbook(header, rows)
        elif extension(path) in WORKBOOKS:
            raise ValueError("of the workbook formats, only .xlsx can be written")
        else:
            content = as_csv(header, rows, _delimiter(path, delimiter), mark).encode("utf-8")
        return _packed(path, content)
    except (ValueError, ImportError, IllegalCharacterError) as error:
        raise InputError(
            f"Cannot write {path}: {str(error).rstrip('.')}. Choose another format, such as .csv."
        ) from error


def stores_types(path: Path) -> bool:
    """Whether a file of this name tells numbers from text."""
    return extension(path) in PARQUET + WORKBOOKS


def with_numbers(column: Sequence[Cell], mark: str) -> Sequence[Cell]:
    """A column of text as numbers if all of it is plain numbers, and otherwise as it is."""
    if not all(isinstance(cell, str) for cell in column):
        return column
    texts = [cell.translate(str.maketrans(f"{mark}.", f".{mark}")) for cell in column]
    if not all(_PLAIN_NUMBER.fullmatch(text) for text in texts if text):
        return column
    return [text and (int(text) if text.lstrip("-").isdigit() else float(text)) for text in texts]


def _written(cell: Cell, delimiter: str, mark: str) -> str:
    text = text_of(cell)
    if not is_stored_number(cell):
        return as_text(text)
    # Nobody can take 1.2340 for a thousand, and between commas nobody takes 1.234 for one.
    is_doubtful = READS_BOTH_WAYS.fullmatch(text) and (delimiter, mark) != (",", ".")
    unambiguous = f"{text}0" if is_doubtful else text
    return unambiguous.replace(".", mark)


def _delimiter(path: Path, preferred: str) -> str:
    if extension(path) == ".tsv":
        return "\t"
    return "," if extension(path) == ".csv" and preferred == " " else preferred


def _packed(path: Path, content: bytes) -> bytes:
    method = infer_compression(path, "infer")
    if method is None:
        return content
    options = {"method": method}
    if method == "zip":
        options["archive_name"] = path.stem
    elif method == "tar":
        options["name"] = path.name.lower()  # From which pandas takes the member's name, and any compression.
    packed = io.BytesIO()
    with get_handle(packed, "wb", compression=options, is_text=False) as opened:
        opened.handle.write(content)
    return packed.getvalue()


def _parquet(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> bytes:
    columns = []
    for name, column in zip(header, zip(*rows)):
        cells = [None if isinstance(cell, str) and not cell else cell for cell in column]
        kinds = {float if is_stored_number(cell) else type(cell) for cell in cells if cell is not None}
        # A Parquet column has one type.
        if len(kinds) > 1:
            cells = [None if cell is None else text_of(cell) for cell in cells]
        columns.append(pd.Series(cells, name=name, dtype=object))
    return pd.concat(columns, axis=1).to_parquet(index=False)


def _workbook(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> bytes:
    frame = pd.DataFrame([list(map(_workbook_cell, row)) for row in rows], columns=list(header), dtype=object)
    content = io.BytesIO()
    writer = pd.ExcelWriter(content, engine="openpyxl")
    frame.to_excel(writer, sheet_name="predictions", index=False)
    for row in writer.sheets["predictions"].iter_rows():
        for cell in row:
            # openpyxl takes `=1+1` for a formula, and `#N/A` for an error.
            if cell.data_type in ("f", "e"):
                cell.data_type, cell.quotePrefix = "s", True
    writer.close()
    return content.getvalue()


def _workbook_cell(cell: Cell) -> Cell:
    """The cell, or its text if a workbook has no type for it."""
    if isinstance(cell, int):
        return cell if abs(cell) < LONGEST_WHOLE_NUMBER else str(cell)
    is_local_time = isinstance(cell, date | time | timedelta) and getattr(cell, "tzinfo", None) is None
    return cell if is_stored_number(cell) or is_local_time else text_of(cell)
