"""Rows and cells that look like samples and labels but are not, and the ones that only look like slips."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from eqlayers.experiments.errors import InputError
from eqlayers.experiments.tasks import table

ROWS = 60


def samples(**columns):
    rng = np.random.default_rng(0)
    numbers = {"x": rng.normal(size=ROWS).round(3), "y": rng.uniform(1, 9, ROWS).round(2)}
    return pd.DataFrame(
        {"id": [f"r{i}" for i in range(ROWS)], "side": ["port", "starboard"] * 30, **numbers, **columns}
    )


def load(frame, extra=""):
    frame.to_csv("t.csv", index=False)
    inputs = "x, side" if "side" in frame else "x"
    Path("t.yaml").write_text(f"file: t.csv\ninputs: [{inputs}]\ntargets: [y]\n{extra}", encoding="utf-8")
    task = table("t.yaml", 0.2, 0.2, 0)
    return task.inputs[-1].labels, sum(len(split.x) for split in task.load())


def inserted(frame, index, **cells):
    row = pd.DataFrame([{**frame.iloc[0], "x": 0.5, "y": 2.5, **cells}])[frame.columns]
    return pd.concat([frame[:index], row, frame[index:]])


@pytest.mark.parametrize("index", [0, 30, ROWS])
@pytest.mark.parametrize(
    "cells",
    [
        *({"id": word} for word in ("Total", "MEAN:", "Sub-total", "Total (n=60)", "Run 2 average", "std", "Summe")),
        *({"side": word} for word in ("Grand Total", "port total", "Median")),
    ],
    ids=str,
)
def test_a_summary_word_is_refused_in_any_row(cells, index):
    with pytest.raises(InputError, match=f"row {index + 2}: .* marks a summary row"):
        load(inserted(samples(), index, **cells))


@pytest.mark.parametrize("cells", [{"id": "Mean"}, {"id": "Subtotal"}, {"note": "Total"}], ids=str)
@pytest.mark.parametrize("size", [3, 10])
def test_a_summary_after_each_block_is_refused(cells, size):
    blocks = [samples(note="")[start : start + size] for start in range(0, ROWS, size)]
    with pytest.raises(InputError, match=f"row {size + 2}: .* summary row"):
        load(pd.concat(inserted(block, size, **cells) for block in blocks))


SAMPLES = {
    "ratings": samples(side=["poor", "average", "good"] * 20),
    "poolings": samples(pooling=["mean", "max", "sum", "total"] * 15),
    "names": samples(id=["Max", *(a + b for a in "abcdefgh" for b in "abcdefgh")][:ROWS]),
    "remarks": samples(note=["total failure", "max speed", *[""] * (ROWS - 2)]),
    "durations": samples(wait=["5 min", *["30 s"] * (ROWS - 1)]),
}


@pytest.mark.parametrize("frame", SAMPLES.values(), ids=SAMPLES)
def test_samples_are_not_taken_for_summaries(frame):
    assert load(frame)[1] == ROWS


def test_a_rare_label_named_like_a_summary_can_be_declared():
    frame = inserted(inserted(samples(), 5, side="average"), 9, side="average")
    assert load(frame, "categorical: [side]") == (("average", "port", "starboard"), ROWS + 2)
    with pytest.raises(InputError, match="'Total' marks a summary row"):
        load(inserted(samples(), 5, side="Total"), "categorical: [side]")


@pytest.mark.parametrize(
    "form",
    ["USD {}.5", "USD {}", "tensor({}.5)", "tensor({})", "np.float64({}.5)", "[{}.5]", "{} kg", "R$ {}", "Rs {}00"],
)
def test_numbers_with_text_around_them_are_no_labels(form):
    cells = [form.format(i % 5 + 1) for i in range(ROWS - 1)]
    frame = samples(side=[*cells, "unknown"])
    with pytest.raises(InputError, match=r"row 2, column 'side': .* looks like a quantity"):
        load(frame)
    assert len(load(frame, "categorical: [side]")[0]) == 6


@pytest.mark.parametrize(
    "labels",
    [
        ["class 1", "class 2"],
        ["S235", "S355"],
        ["CO2", "H2O"],
        ["+", "-"],
        ["v1.5", "v2.0"],
        ["Room 101", "Room 205"],
        ["LAB 1", "LAB 2"],
        ["1st", "2nd", "3rd", "other"],
        [f"P{i:02}" for i in range(20)],
    ],
    ids=str,
)
def test_labels_may_hold_digits(labels):
    assert load(samples(side=(labels * ROWS)[:ROWS]))[0] == tuple(labels)


def renamings(*maps):
    return "symmetries:\n" + "".join(f"  g{index}: {{side: {{{text}}}}}\n" for index, text in enumerate(maps))


@pytest.mark.parametrize(
    "maps",
    [
        ["port: stbd, stbd: port"],
        ["port: right, right: port"],
        ["port: starboard, starboard: port", "port: stbd, stbd: port"],
    ],
)
def test_a_new_label_beside_an_unmentioned_one_is_refused(maps):
    with pytest.raises(InputError, match=r"has no label '(stbd|right)'. Did you mean 'starboard'"):
        load(samples(), renamings(*maps))


@pytest.mark.parametrize(
    ("recorded", "maps", "labels"),
    [
        ("L", ["L: R, R: L"], "LR"),
        ("CL", ["L: R, R: L, C: C"], "CLR"),
        ("EN", ["N: S, S: N", "E: W, W: E"], "ENSW"),
    ],
)
def test_labels_that_only_the_symmetry_produces(recorded, maps, labels):
    frame = samples(side=list(recorded * ROWS)[:ROWS])
    assert load(frame, renamings(*maps))[0] == tuple(labels)
