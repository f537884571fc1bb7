"""Each file format gives the values of the clean CSV file."""

import datetime
import gzip
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch

from eqlayers.experiments.errors import InputError
from eqlayers.experiments.tasks import table

FRAME = pd.DataFrame(
    {
        "a": np.arange(10) / 8 + 1.125,
        "side": ["left", "right"] * 5,
        "on": [True, True, False, True, False] * 2,
        "kind": [0, 1, 2, 1, 0] * 2,
        "y": np.arange(10) * 1000 - 0.5,
    }
)
ROWS = [list(FRAME.columns), *FRAME.astype(object).to_numpy().tolist()]


def load(file, extra="", inputs="a, side, on, kind"):
    categorical = "categorical: [kind]\n" if "kind" in inputs else ""
    Path("t.yaml").write_text(f"file: {file}\ninputs: [{inputs}]\ntargets: [y]\n{categorical}{extra}")
    task = table("t.yaml", 0.2, 0.2, 0)
    return task.inputs, torch.cat([torch.cat(split, dim=1) for split in task.load()]).tolist()


@pytest.fixture
def clean(in_scratch_folder):
    FRAME.to_csv("clean.csv", index=False)
    columns, rows = load("clean.csv")
    assert [column.labels for column in columns] == [(), ("left", "right"), ("False", "True"), ("0", "1", "2")]
    assert [1.125, 1, 0, 0, 1, 1, 0, 0, -0.5] in rows
    return columns, rows


def workbook(name, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)


WRITERS = {
    **{
        f"t.csv.{packing}": lambda name: FRAME.to_csv(name, index=False)
        for packing in ("gz", "bz2", "xz", "zip", "tar.gz", "GZ")
    },
    "t.tsv.gz": lambda name: FRAME.to_csv(name, sep="\t"),
    "spaces.txt": lambda name: FRAME.to_csv(name, sep=" ", index=False),
    "aligned.dat": lambda name: Path(name).write_text(FRAME.to_string(index=False)),
    "t.xlsx.csv": lambda name: FRAME.to_csv(name),
    "T.XLSX": lambda name: workbook(name, data=ROWS),
    "index.xlsx": lambda name: FRAME.to_excel(name),
    "title.xlsx": lambda name: workbook(name, data=[["Trial 7"], [], *([None, *row] for row in ROWS)]),
    "aside.xlsx": lambda name: workbook(name, data=[ROWS[0], [*ROWS[1], None, "Mean", 3], *ROWS[2:]]),
    "sheets.xlsx": lambda name: workbook(name, notes=[["a", "means"]], empty=[], data=ROWS),
    "text.xlsx": lambda name: workbook(name, data=[*ROWS[:-1], [*ROWS[-1][:-1], "8999,5"]]),
    "T.PARQUET": lambda name: FRAME.to_parquet(name),
    "t.parquet.gzip": lambda name: FRAME.to_parquet(name, compression="gzip"),
    "index.parquet": lambda name: FRAME.set_index(["a", "side"]).to_parquet(name),
    "twice.parquet": lambda name: FRAME.set_index("a", drop=False).to_parquet(name),
    "types.parquet": lambda name: FRAME.astype({"a": "float32", "side": "category", "kind": float}).to_parquet(name),
    "nulls.parquet": lambda name: FRAME.assign(note=None, gap=np.nan, list=[[1, 2]] * 10, raw=b"\xff").to_parquet(name),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_clean_table(name, clean):
    WRITERS[name](name)
    assert load(name) == clean


@pytest.mark.parametrize(
    "options",
    [
        {"header": "a b y"},
        {"header": "a b y", "comments": "#", "footer": " end"},
        {"header": "a b y", "delimiter": "\t"},
        {"header": "a,b,y", "delimiter": ","},
        {"header": "y against a\na b y\nin metres", "fmt": "%12.5f"},
    ],
)
def test_the_header_of_savetxt_names_the_columns(options):
    values = np.arange(30).reshape(10, 3) / 4
    np.savetxt("t.txt", values, **options)
    assert sorted(load("t.txt", inputs="a")[1]) == values[:, [0, 2]].tolist()


def test_a_hash_in_the_data_is_no_comment():
    Path("t.csv").write_text("#,a,y\n" + "".join(f"# {i},{i},1\n" for i in range(10)))
    assert len(load("t.csv", inputs="a")[1]) == 10


def test_no_decimal_mark_applies_to_stored_numbers(clean):
    workbook("t.xlsx", data=ROWS)
    assert load("t.xlsx", "decimal: ','") == clean


def test_a_formula_gives_its_saved_value_or_is_refused(clean):
    workbook("unsaved.xlsx", data=[ROWS[0], ["=9/8", *ROWS[1][1:]], *ROWS[2:]])
    with pytest.raises(InputError, match=r"sheet 'data', row 2, column 'a': missing value.* formula"):
        load("unsaved.xlsx")
    with zipfile.ZipFile("unsaved.xlsx") as source, zipfile.ZipFile("saved.xlsx", "w") as saved:
        for name in source.namelist():
            content = source.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            saved.writestr(name, content.replace(b"<v></v>", b"<v>1.125</v>"))
    assert load("saved.xlsx") == clean


def test_one_of_two_fitting_sheets_must_be_named(clean):
    workbook("t.xlsx", old=ROWS[:8], new=ROWS)
    with pytest.raises(InputError, match=r"sheet 'old' and sheet 'new' each have.*`sheet: NAME`"):
        load("t.xlsx")
    assert load("t.xlsx", "sheet: New") == clean
    with pytest.raises(InputError, match="no sheet 'nwe'"):
        load("t.xlsx", "sheet: nwe")
    with pytest.raises(InputError, match="not a workbook"):
        load("clean.csv", "sheet: new")


DAYS = [datetime.datetime(2024, 1, day) for day in (1, 2)] * 5
REFUSED = {
    "dates.xlsx": (lambda name: FRAME.assign(a=DAYS).to_excel(name), "'2024-01-01' looks like a quantity or a date"),
    "dates.parquet": (lambda name: FRAME.assign(a=DAYS).to_parquet(name), "a quantity or a date"),
    "null.parquet": (lambda name: FRAME.replace({1.25: np.nan}).to_parquet(name), "row 3, column 'a': missing"),
    "label.parquet": (lambda name: FRAME.replace({"left": None}).to_parquet(name), "row 2, column 'side': missing"),
    "total.parquet": (lambda name: FRAME.set_axis([*"abcdefghi", "Total"]).to_parquet(name), "row 11: 'Total'"),
    "gap.txt": (lambda name: Path(name).write_text("a side on kind y\n1 left True 2 \n"), "row 2: 4 cell"),
    "cut.csv.gz": (lambda name: Path(name).write_bytes(gzip.compress(b"a,y")[:12]), "that its extension names"),
    **{
        name: (lambda name: Path(name).write_text("a,y\n1,2\n"), "that its extension names")
        for name in ("text.xlsx", "text.parquet", "text.csv.gz", "text.zip")
    },
    "packed.csv": (lambda name: FRAME.to_csv(name, compression="gzip"), "need their extension"),
    "absent.xlsx": (lambda name: None, "No such file"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_faults_of_each_format_are_named(name):
    write, message = REFUSED[name]
    write(name)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load(name)
