from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from eqlayers.experiments.errors import InputError
from eqlayers.experiments.tasks import hold_out, table

HEAD = "file: t.csv\ninputs: [x, y, no, p, q]\ntargets: [u, dir]\n"


def task_of(text):
    rows = ["x,y,no,p,q,u,dir"] + [f"{i},1,2,{'ab'[i % 2]},{'bc'[i % 2]},3,{'ENW'[i % 3]}" for i in range(10)]
    Path("t.csv").write_text("\n".join(rows))
    Path("t.yaml").write_text(text, encoding="utf-8")
    return table("t.yaml", 0.2, 0.2, 0)


def symmetry(*rules):
    return HEAD + "symmetries:\n  g:\n" + "".join(f"    {rule}\n" for rule in rules)


def moved(task, side, row):
    """The row of named values after the first generator, through the task's own representation."""
    columns, rep = (task.inputs, task.in_rep) if side == "inputs" else (task.targets, task.out_rep)
    parts = [np.array(c.labels) == row[c.name] if c.labels else [row[c.name]] for c in columns]
    image = rep(rep.group.generators[0]) @ np.concatenate(parts)
    pieces = np.split(image, np.cumsum([c.size for c in columns])[:-1])
    return {c.name: c.labels[v.argmax()] if c.labels else round(v[0], 3) for c, v in zip(columns, pieces)}


ROW = {"x": 1, "y": 2, "no": 3, "p": "a", "q": "c"}


@pytest.mark.parametrize(
    ("rules", "changes"),
    [
        (["x: y", "y: no", "no: -x"], {"x": 2, "y": 3, "no": -1}),
        (["X: − x"], {"x": -1}),
        (["[x, y]: [[0, -1], [1, 0]]"], {"x": -2, "y": 1}),
        (["y, x: [[-0.5, -0.8660], [0.8660, -0.5]]"], {"y": -1.866, "x": 1.232}),
        (["[x, y]: [[0.6, -0.8], [0.8, 0.6]]"], {"x": -1, "y": 2}),
        (["p: q", "q: p"], {"p": "c", "q": "a"}),
        (["p: {a: b, b: z, z: a}"], {"p": "b"}),
        (["p: {q: {c: b, b: c}}", "q: {p: {c: b, b: c}}"], {"p": "b", "q": "a"}),
    ],
)
def test_a_rule_gives_each_column_its_new_value(rules, changes):
    assert moved(task_of(symmetry(*rules)), "inputs", ROW) == ROW | changes


def test_two_generators_make_the_whole_group_with_labels_that_no_row_has():
    turn = symmetry("[x, y]: [[0, -1], [1, 0]]", "dir: {E: N, N: W, W: S, S: E}")
    task = task_of(turn + "  flip: {y: -y, u: -u, dir: {N: S, S: N}}\n")
    assert task.in_rep.group.order() == 8
    assert moved(task, "targets", {"u": 1, "dir": "W"}) == {"u": 1, "dir": "S"}


def test_a_table_without_symmetries_has_the_trivial_group():
    assert task_of("\ufeff" + HEAD.replace("\n", "\r\n")).in_rep.group.order() == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (symmetry("x: y"), "line 6: 'g' is not invertible: column 'x'"),
        (symmetry("x: y", "y: x", "no: x"), "line 8: 'g' is not invertible: column 'no'"),
        (symmetry("p: {a: b}"), "line 6: the label map of 'p' is not invertible"),
        (symmetry("[x, y]: [[1, 1], [1, 1]]"), "line 6: the matrix .* is not invertible"),
        (symmetry("[x, y]: [[2, 0], [0, 1]]"), "line 6: the matrix .* is not orthogonal"),
        (symmetry("[x, y]: [[1, 0]]"), "line 6: .* 2 × 2 matrix"),
        (symmetry("[x, y]: [[cos, 0], [0, 1]]"), "line 6: .*'cos'"),
        (symmetry("x: -xx"), "line 6: unknown column 'xx'.* Did you mean 'x'"),
        (symmetry("x:"), "line 6: found nothing"),
        (symmetry("x: -x", "x: x"), "line 7: 'x' is given twice"),
        (symmetry("x: -x", "[x, y]: [[0, 1], [1, 0]]"), "line 7: 'g' changes column 'x' twice"),
        (symmetry("x: u", "u: x"), "line 6: .* mix inputs with targets"),
        (symmetry("p: -p"), "line 6: a sign or a matrix cannot act on the labels"),
        (symmetry("p: {c: d, d: c}"), "line 6: column 'p' has no label 'c'"),
        (HEAD + "symetries: {}", "line 4: unknown key 'symetries'. Did you mean 'symmetries'"),
        (HEAD.replace("[u,", "[x,"), "line 3: column 'x' is listed twice"),
        (HEAD + "symmetries:\n\tg: {}", "not valid YAML.*line 5"),
        ("file: t.csv", "nothing is given for 'inputs', 'targets'"),
        ("", "is empty"),
    ],
)
def test_faults_in_the_spec_are_named_with_their_line(text, message):
    with pytest.raises(InputError, match=f"t.yaml.*{message}"):
        task_of(text)


def two_turns(first, second):
    """A task whose one generator turns (x, y) and (u, v) by these degrees, typed to four decimals."""
    pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)), columns=list("xyuv")).to_csv("t.csv")
    rules = ""
    for columns, angle in (("x, y", np.radians(first)), ("u, v", np.radians(second))):
        matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        rules += f"    [{columns}]: {matrix.round(4).tolist()}\n"
    Path("t.yaml").write_text(f"file: t.csv\ninputs: [x, y]\ntargets: [u, v]\nsymmetries:\n  g:\n{rules}")
    return table("t.yaml", 0.2, 0.2, 0)


@pytest.mark.parametrize("degrees", [1, 2])
def test_rounded_turns_keep_their_frequencies_and_are_saved_exactly(degrees):
    with pytest.warns(UserWarning, match="turns by every angle"):
        task = two_turns(degrees, 2 * degrees)
    turn = task.in_rep.group.sample()
    np.testing.assert_allclose(task.out_rep(turn), task.in_rep(turn) @ task.in_rep(turn), atol=1e-8)
    saved = task.inferred["schema"]
    np.testing.assert_array_equal(saved["generators"]["g"], task.in_rep.group.generators[0])
    rebuilt = table("absent.yaml", 0.2, 0.2, 0, schema=saved)
    assert rebuilt.inferred == task.inferred
    assert (rebuilt.in_rep, rebuilt.out_rep) == (task.in_rep, task.out_rep)


def test_turns_whose_relation_is_open_are_refused_for_their_digits():
    with pytest.raises(InputError, match=r"^t.yaml: The generators of `symmetries` have too few digits"):
        two_turns(57.2958, 40.1234)


def test_copies_of_a_row_never_straddle_two_splits():
    x = np.repeat(np.arange(200.0), 3)[:, None]
    train, val, test = (set(split.x.flatten().tolist()) for split in hold_out(x, 2 * x, 0.1, 0.2, seed=0))
    assert (len(train), len(val), len(test)) == (140, 20, 40)
    assert len(train | val | test) == 200


def test_a_small_domain_is_split_by_row():
    x = np.tile(np.arange(4.0), 50)[:, None]
    splits = hold_out(x, 2 * x, 0.1, 0.2, seed=0)
    assert [len(split.x) for split in splits] == [140, 20, 40]
    assert all(torch.equal(split.y, 2 * split.x) for split in splits)


def turned_copies(count, turns, degrees):
    """A table of points and their copies turned by multiples of `degrees`. The target tells the point."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=count) + 1j * rng.normal(size=count)
    copies = np.concatenate([points * np.exp(1j * np.radians(degrees * turn)) for turn in turns])
    pd.DataFrame({"x": copies.real, "y": copies.imag, "u": np.tile(np.arange(count), len(turns))}).to_csv("t.csv")
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    rule = f"[x, y]: [[{cosine}, {-sine}], [{sine}, {cosine}]]"
    Path("t.yaml").write_text(f"file: t.csv\ninputs: [x, y]\ntargets: [u]\nsymmetries:\n  g:\n    {rule}\n")
    return table("t.yaml", 0.1, 0.2, 0)


@pytest.mark.parametrize(
    ("count", "turns", "degrees"),
    [(200, [0, 1], 180), (40, [0, 1], 180), (200, [0, 0, 3], 60), (200, [0, 1, 2], 57.29578)],
)
def test_images_of_a_row_never_straddle_two_splits(count, turns, degrees):
    task = turned_copies(count, turns, degrees)
    sizes = [len(split.y.unique()) for split in task.load()]
    assert sizes == [count * 7 // 10, count // 10, count // 5]
    assert sum(len(split.y.unique()) for split in task.load_by_row()) > count


@pytest.mark.parametrize(("count", "turns"), [(50, [0]), (200, [0, 0]), (200, [0, 1.000001])])
def test_a_table_without_images_is_split_as_if_it_had_no_symmetry(count, turns):
    task = turned_copies(count, turns, 180)
    for split, by_row in zip(task.load(), task.load_by_row()):
        assert torch.equal(split.x, by_row.x)
