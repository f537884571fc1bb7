"""What `predict` writes, and that it can be read again."""

import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from torch import nn

from eqlayers.experiments.cli.prediction import predict, predictions_as_file
from eqlayers.experiments.errors import InputError
from eqlayers.experiments.networks.scaling import ScaledModel
from eqlayers.experiments.tasks import table

FRAME = pd.DataFrame(
    {
        "id": [f"00{i}" for i in range(10)],
        "x": np.arange(10) - 4.125,
        "@pole": ["=1+1", "-ve"] * 5,
        "turn": np.arange(10) * 1.5,
        "sign": ["-"] * 5 + ["+"] * 5,
    }
)


def task_on(file):
    Path("t.yaml").write_text(f"file: {file}\ninputs: [x, '@pole']\ntargets: [turn, sign]\n")
    return table("t.yaml", 0.2, 0.2, 0)


@pytest.fixture
def model(in_scratch_folder):
    """Predicts turn = 2 x, and the sign of x."""
    FRAME.to_csv("t.csv", index=False)
    network = nn.Linear(3, 3, bias=False)
    network.weight.data = torch.tensor([[2.0, 0, 0], [1, 0, 0], [-1, 0, 0]])
    return ScaledModel(network, task_on("t.csv"))


def write(model, source, name):
    Path(name).write_bytes(predictions_as_file(model, Path(source), None, None, output=Path(name)))


def printed(model, source):
    return predictions_as_file(model, Path(source), None, None).decode()


READERS = {
    **dict.fromkeys(["o.csv", "o.csv.gz", "O.CSV.BZ2", "o.csv.zip", "o.csv.tar.gz"], pd.read_csv),
    "o.tsv": pd.read_table,
    "O.XLSX": pd.read_excel,
    "o.parquet": pd.read_parquet,
}


@pytest.mark.parametrize("name", READERS)
def test_the_output_has_the_format_that_its_name_says_and_reads_back(model, name):
    write(model, "t.csv", name)
    written = READERS[name](name)
    assert list(written)[3:] == ["turn_given", "sign_given", "turn", "sign", "sign_probability"]
    assert written["turn"].tolist() == (2 * FRAME["x"]).tolist()
    assert written["turn_given"].tolist() == FRAME["turn"].tolist()
    assert written["sign"].tolist() == FRAME["sign"].tolist()
    pd.testing.assert_frame_equal(predict(model, name), predict(model, "t.csv"))
    task = task_on(name)
    assert (task.inputs, task.targets) == (model.inputs, model.targets)
    assert sum(len(split.x) for split in task.load()) == 10


@pytest.mark.parametrize("name", ["o.csv", "o.xlsx", "o.parquet"])
def test_predicting_on_an_earlier_output_gives_distinct_names(model, name):
    write(model, "t.csv", name)
    write(model, name, f"again.{name}")
    header, first, *_ = printed(model, f"again.{name}").splitlines()
    names = header.split(",")
    assert len(set(names)) == len(names) == 14
    row = dict(zip(names, first.split(",")))
    assert [float(row[name]) for name in ("turn_given", "turn_given_2", "turn_given_3", "turn")] == [0, *[-8.25] * 3]
    assert (row["id"], row["'@pole"], row["sign"]) == ("000", "'=1+1", "-")


def test_text_in_a_workbook_is_no_formula(model):
    FRAME.assign(**{"=note": "#N/A"}).to_csv("new.csv", index=False)
    write(model, "new.csv", "o.xlsx")
    header, first, *_ = openpyxl.load_workbook("o.xlsx").active.iter_rows()
    cells = [header[5], first[0], first[2], first[5]]
    assert [(cell.value, cell.data_type) for cell in cells] == [
        (text, "s") for text in ("=note", "000", "=1+1", "#N/A")
    ]


def test_numbers_in_text_are_stored_as_numbers_and_gaps_stay_empty(model):
    Path("new.csv").write_text("x;@pole;count;size;code\n1,5;-ve;7;1e30;12e345\n2;-ve;;0,5;1\n")
    write(model, "new.csv", "o.xlsx")
    write(model, "new.csv", "o.parquet")
    _, first, second = openpyxl.load_workbook("o.xlsx").active.iter_rows(min_col=3, max_col=5, values_only=True)
    assert (first, second) == ((7, 1e30, "12e345"), (None, 0.5, "1"))
    stored = pd.read_parquet("o.parquet", dtype_backend="numpy_nullable")
    assert (stored["count"].tolist(), stored["size"].tolist()) == ([7, pd.NA], [1e30, 0.5])


def test_stored_values_keep_their_types(model):
    extra = {"day": pd.Timestamp("2024-01-31"), "ok": True, "key": pd.array([2**60 + 1, None] * 5, dtype="Int64")}
    FRAME.assign(**extra).set_index("id").to_parquet("t.parquet")
    write(model, "t.parquet", "o.parquet")
    write(model, "t.parquet", "o.xlsx")
    row = pd.read_parquet("o.parquet", dtype_backend="numpy_nullable").iloc[0]
    assert row[["id", "day", "ok", "key"]].tolist() == ["000", extra["day"], True, 2**60 + 1]
    row = pd.read_excel("o.xlsx", dtype=object).iloc[0]
    assert row[["id", "day", "ok", "key"]].tolist() == ["000", extra["day"], True, str(2**60 + 1)]
    assert f",2024-01-31,True,{2**60 + 1}," in printed(model, "t.parquet")


def test_space_separated_rows_stay_so_unless_a_csv_file_is_asked_for(model):
    Path("new.txt").write_text('# note x @pole\n"" 1.5 -ve\n"a b" -2 -ve\n')
    text = printed(model, "new.txt")
    assert pd.read_csv(io.StringIO(text), sep=" ")["turn"].tolist() == [3, -4]
    Path("o.txt").write_text(text)
    write(model, "o.txt", "o.csv")
    assert pd.read_csv("o.csv")["turn"].tolist() == [3, -4]


def test_a_written_number_never_looks_like_a_thousand(model):
    pd.DataFrame({"x": [1.125], "@pole": "-ve"}).to_parquet("new.parquet")
    write(model, "new.parquet", "o.tsv")
    assert predict(model, "o.tsv")["turn"].tolist() == [2.25]


def test_what_cannot_be_written_is_refused(model):
    with pytest.raises(InputError, match=r"o.xls: .* only .xlsx"):
        write(model, "t.csv", "o.xls")
    Path("far.csv").write_text("x,@pole\n1,-ve\n1e300,-ve\n")
    with pytest.raises(InputError, match="row 3: the prediction is not finite"):
        predict(model, "far.csv")
