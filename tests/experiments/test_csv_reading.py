from pathlib import Path

import numpy as np
import pytest
import torch

from eqlayers.experiments.errors import InputError
from eqlayers.experiments.tables.columns import Column, encode
from eqlayers.experiments.tables.numbers import decimal_mark
from eqlayers.experiments.tables.sheet import read_sheet
from eqlayers.experiments.tables.summaries import refuse_summary_rows
from eqlayers.experiments.tasks import table

CLEAN = "a,side,b\n1.5,left,-2\n-0.25,right,1000\n3,left,0.125\n"
COLUMNS = (Column("a"), Column("side", ("left", "right")), Column("b"))
VALUES = [[1.5, 1, 0, -2], [-0.25, 0, 1, 1000], [3, 1, 0, 0.125]]


def read(text, decimal=None, columns=COLUMNS):
    path = Path("data.csv")
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    sheet = read_sheet(path, [column.name for column in columns])
    refuse_summary_rows(sheet)
    return encode(sheet, columns, decimal_mark(sheet, [c.name for c in columns if not c.labels], decimal))


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'a,side,b\n"1,5",left,-2\n"-0,25",right,1000\n3,left,"0,125"\n',
    "German thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1000", "1.000,0"),
    "English thousands": CLEAN.replace("1000", '"1,000"'),
    "title rows": "Trial 7, a report\n\nsep=,\n" + CLEAN,
    "empty rows": CLEAN.replace("-2\n", "-2\n\n , ,\n") + ",,\n\n",
    "spaces and case": CLEAN.replace("a,side,b", " A ,Side\u00a0,B").replace(",", ", "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "typographic minus": CLEAN.replace("-", "−"),
    "exponents": CLEAN.replace("1000", "1.0E+03"),
    "repeated header": CLEAN.replace("3,left", "a,side,b\n3,left"),
    "other columns, other order": ",b,note,side,a\n0,-2,,left,1.5\n1,1000,x,right,-.25\n2,.125,,left,3\n",
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_files_as_people_save_them_give_the_clean_values(text):
    np.testing.assert_array_equal(read(text), VALUES)


REFUSED = {
    "empty cell": (CLEAN.replace("1000", ""), "row 3, column 'b': missing value"),
    "NaN": (CLEAN.replace("1000", "NaN"), "row 3, column 'b': missing value"),
    "spreadsheet error": (CLEAN.replace("1000", "#DIV/0!"), "row 3, column 'b': missing value"),
    "overflow": (CLEAN.replace("1000", "1e999"), "row 3, column 'b': '1e999' is not a finite"),
    "rows count from the top": ("Title\n\n" + CLEAN.replace("1000", "7 kg"), "row 5, column 'b': '7 kg'"),
    "unknown label": (CLEAN.replace("right", "rigth"), "row 3, column 'side': .* Did you mean 'right'"),
    "unknown column": (CLEAN.replace("side", "sides"), "no column 'side'. Did you mean 'sides'"),
    "repeated column": ("a,side,b,a\n1,left,2,3\n", "columns 1 and 4 are both 'a'"),
    "unquoted decimal comma": (CLEAN.replace("1.5", "1,5"), "row 2: 4 cell"),
    "short row": (CLEAN.replace("right,", ""), "row 3: 2 cell"),
    "mixed marks": (CLEAN.replace(",", ";").replace("1.5", "1,5"), "row 2, column 'a': .* decimal mark"),
    "conflicting marks": ("a;side;b\n1.234;left;2.500\n5.500;left;6,25\n", "row 2, .*'1.234' and '6,25' conflict"),
    "a lone thousand": ("a;side;b\n0,5;left;1.000\n", "row 2, column 'b': .*'1.000' and '0,5' conflict"),
    "one stray comma": ("a;side;b\n0.5;left;2.25\n1,234;left;6.5\n", "row 3, .*'1,234' and '0.5' conflict"),
    "ambiguous mark": ("a;side;b\n1,234;left;2\n", "'1,234' could hold a decimal mark or a thousands"),
    "totals": ("id,a,side,b\n1,1,left,2\nTotal,1,left,2\n", "row 3: 'Total' marks a summary row"),
    "unclosed quote": ('a,side,b,n\n1,left,2,"x\n3,left,4,y\n', "row 2.*unclosed quote"),
    "no header": ("1,left,2\n", "no header row"),
    "no rows": ("a,side,b\n", "no data rows"),
    "empty file": ("", "is empty"),
    "another encoding": (CLEAN.replace("left", "à").encode("cp1252"), "not UTF-8"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_faults_are_named_with_file_row_and_column(text, message):
    with pytest.raises(InputError, match=f"data.csv.*{message}"):
        read(text)


def test_a_declared_mark_settles_an_ambiguous_file():
    text = "a;side;b\n1,234;left;2\n"
    assert read(text, decimal=",")[0, 0] == 1.234
    assert read(text, decimal=".")[0, 0] == 1234


def test_a_lone_thousands_separator_needs_another_number_or_the_spec_to_confirm_it():
    text = "a;side;b\n1.234;left;6,25\n"
    assert read(text, decimal=",")[0, 0] == 1234
    assert read(text.replace("6,25", "1.006,25")).tolist() == [[1234, 1, 0, 1006.25]]


def test_a_whole_number_label_matches_with_or_without_its_decimal():
    assert read("c\n1.0\n2\n", columns=(Column("c", ("1", "2.0")),)).tolist() == [[1, 0], [0, 1]]
    with pytest.raises(InputError, match=r"unknown label '1.10'"):
        read("c\n1.10\n", columns=(Column("c", ("1.1", "2")),))


def test_columns_that_differ_only_in_case_stay_apart():
    columns = (Column("x"), Column("X"))
    assert read("X,x\n1,2\n", columns=columns).tolist() == [[2, 1]]
    with pytest.raises(InputError, match="no column 'X'"):
        read("x,y\n1,2\n", columns=columns)


def task_with(cells, extra="", encoding="utf-8"):
    Path("t.csv").write_text("c,y\n" + "".join(f"{c},{i}\n" for i, c in enumerate(cells)), encoding=encoding)
    Path("t.yaml").write_text(f"file: t.csv\ninputs: [c]\ntargets: [y]\n{extra}")
    task = table("t.yaml", 0.2, 0.2, 0)
    return task, torch.cat([split.x for split in task.load()])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["up", "down", "Up"] * 3, "row 4, column 'c': 'Up' is also spelled 'up'"),
        (["EU", "NA"] * 3, "row 3, column 'c': missing value"),
        (["5%", "7%"] * 3, "looks like a quantity"),
        (["1", "2", "many"] * 3, "row 4, column 'c': 'many' is not a finite number"),
        (["ann", "bob", "cy", "di", "ed"], "identifiers"),
    ],
)
def test_doubtful_text_columns_need_to_be_declared(cells, message):
    with pytest.raises(InputError, match=message):
        task_with(cells)
    task, x = task_with(cells, "categorical: [c]")
    assert task.inputs[0].labels == tuple(sorted(set(cells)))
    assert x.sum(dim=0).tolist() == [cells.count(label) for label in task.inputs[0].labels]


def test_the_spec_can_name_the_encoding():
    task, _ = task_with(["é", "ü"] * 3, "encoding: cp1252", encoding="cp1252")
    assert task.inputs[0].labels == ("é", "ü")
