import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from eqlayers.experiments import check_symmetries, load_model, predict
from eqlayers.experiments.cli import main
from eqlayers.experiments.cli.symmetry_check import report
from eqlayers.experiments.errors import InputError

FIXTURES = Path(__file__).parent / "fixtures"
QUICK = ["task=table", "model.hidden=[32]", "optimizer.lr=0.02", "logger=none", "hydra.run.dir=run"]


def test_a_table_trains_and_predicts_in_raw_units_without_its_data(robot, capsys):
    main([*QUICK, "task.spec=robot.yaml", "trainer.max_epochs=6"])
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["test/r2"] > 0.98
    assert metrics["test/accuracy"] > 0.9
    assert metrics["test/equivariance_error"] < 1e-5
    robot.unlink()
    robot.with_suffix(".csv").unlink()

    # The second row is the mirror image of the first.
    Path("new.csv").write_text(
        "Y;X;side;right;left;id\n0,001;1000000001;port;480;510;a\n-0,001;1000000001;starboard;510;480;b\n"
    )
    main(["predict", "run", "new.csv", "-o", "out.csv"])
    written = pd.read_csv("out.csv", sep=";", decimal=",")
    assert written["id"].tolist() == ["a", "b"]
    assert written["heavier"].tolist() == ["L", "R"]
    np.testing.assert_allclose(written["turn"], [40, -40], atol=4)
    np.testing.assert_allclose(written["speed"], 1050.5, atol=0.4)
    assert written["turn"][0] == pytest.approx(-written["turn"][1], rel=1e-5)
    np.testing.assert_allclose(predict(load_model("run"), "new.csv")["turn"], written["turn"])


def test_predictions_keep_text_as_text_and_replace_no_file(refusal, capsys):
    Path("t.csv").write_text("x,y\n" + "".join(f"{i - 10},{'=1+1' if i < 10 else '${y}'}\n" for i in range(20)))
    Path("t.yaml").write_text("file: t.csv\ninputs: [x]\ntargets: [y]\n")
    main([*QUICK, "task.spec=t.yaml", "trainer.max_epochs=1"])
    Path("new.csv").write_text("x,@note,y\n-9,-cmd,\n9,+1,\n")
    capsys.readouterr()
    main(["predict", "run", "new.csv"])
    rows = [row[:-1] for row in csv.reader(io.StringIO(capsys.readouterr().out))]
    assert rows == [["x", "'@note", "y_given", "y"], ["-9", "'-cmd", "", "'=1+1"], ["9", "+1", "", "${y}"]]
    assert "File exists" in refusal("predict", "run", "new.csv", "-o", "new.csv")
    assert Path("new.csv").read_text().startswith("x,@note,y\n")


def test_a_checkpoint_of_format_1_still_gives_its_predictions():
    expected = pd.read_csv(FIXTURES / "format_1_predictions.csv")
    found = predict(load_model(FIXTURES / "format_1.ckpt"), FIXTURES / "format_1_predictions.csv")
    pd.testing.assert_frame_equal(found, expected[found.columns], rtol=1e-4)


def test_other_files_are_not_taken_for_checkpoints():
    checkpoint = torch.load(FIXTURES / "format_1.ckpt", weights_only=True)
    checkpoint["eqlayers"]["format"] = 99
    torch.save(checkpoint, "future.ckpt")
    with pytest.raises(InputError, match="has format 99"):
        load_model("future.ckpt")
    Path("cut.ckpt").write_bytes((FIXTURES / "format_1.ckpt").read_bytes()[:500])
    with pytest.raises(InputError, match="damaged"):
        load_model("cut.ckpt")


def test_the_check_names_exactly_the_wrongly_declared_columns(robot):
    right = robot.read_text()
    wrong = right[right.index("  mirror") :].replace("mirror", "wrong").replace("turn: -turn", "speed: speed")
    robot.write_text(right + wrong.replace("{L: R, R: L}", "heavier"))
    findings = check_symmetries(robot, steps=200)
    failed = [(f.symmetry, f.column, f.verdict) for f in findings if f.verdict != "consistent"]
    assert failed == [("wrong", "turn", "contradicted"), ("wrong", "heavier", "contradicted")]
    assert "'wrong' declares for: turn, heavier." in report(findings)


def test_the_check_does_not_blame_a_symmetry_that_the_data_never_visits():
    x = np.random.default_rng(0).uniform(1, 3, 400)
    pd.DataFrame({"x": x, "y": x**2}).to_csv("t.csv")
    Path("t.yaml").write_text("file: t.csv\ninputs: [x]\ntargets: [y]\nsymmetries:\n  flip: {x: -x}\n")
    assert [finding.verdict for finding in check_symmetries("t.yaml", steps=100)] == ["untested"]


@pytest.mark.parametrize("noise", [0.0, 0.03])
def test_the_check_finds_a_violation_that_is_small_beside_the_variance(noise):
    rng = np.random.default_rng(0)
    q, v, u = rng.uniform(-3, 3, 1500), rng.normal(0.5, 3, 1500), rng.uniform(-1, 1, 1500)
    following = v + 0.02 * (5 * u - 10 * np.sin(q)) + rng.normal(0, noise, 1500)
    pd.DataFrame({"q": q, "v": v, "u": u, "next": following}).to_csv("t.csv")
    Path("t.yaml").write_text(
        "file: t.csv\ninputs: [q, v, u]\ntargets: [next]\nsymmetries:\n"
        "  right: {q: -q, v: -v, u: -u, next: -next}\n  forgetful: {q: -q, v: -v, next: -next}\n"
    )
    right, forgetful = check_symmetries("t.yaml", steps=800)
    assert (right.verdict, forgetful.verdict) == ("consistent", "contradicted")
    assert forgetful.moved_error < 0.01


def test_the_check_raises_no_alarm_on_lopsided_data_without_noise():
    rng = np.random.default_rng(0)
    a = rng.uniform(0, 1, 5000)
    b = a + rng.uniform(-0.2, 1, 5000)
    pd.DataFrame({"a": a, "b": b, "gap": abs(a - b), "product": a * b, "one": 1}).to_csv("t.csv")
    Path("t.yaml").write_text(
        "file: t.csv\ninputs: [a, b]\ntargets: [gap, product, one]\nsymmetries: {g: {a: b, b: a}}"
    )
    assert {finding.verdict for finding in check_symmetries("t.yaml", steps=800)} == {"consistent"}


def test_the_command_writes_the_format_that_the_output_names():
    rows = pd.read_csv(FIXTURES / "format_1_predictions.csv")
    with pd.ExcelWriter("in.xlsx") as writer:
        rows[:1].to_excel(writer, sheet_name="first", index=False)
        rows.to_excel(writer, sheet_name="all", index=False)
    main(["predict", str(FIXTURES / "format_1.ckpt"), "in.xlsx", "--sheet", "all", "-o", "out.parquet"])
    np.testing.assert_allclose(pd.read_parquet("out.parquet")["turn"], rows["turn"], rtol=1e-4)


def test_a_run_that_began_with_mirrored_rows_split_apart_resumes_on_that_split(monkeypatch):
    x = np.random.default_rng(0).normal(size=100)
    pd.DataFrame({"x": [*x, *-x], "y": [*x, *-x]}).to_csv("t.csv", index=False)
    Path("t.yaml").write_text("file: t.csv\ninputs: [x]\ntargets: [y]\nsymmetries: {g: {x: -x, y: -y}}")
    with monkeypatch.context() as patch:
        patch.setattr("eqlayers.experiments.tasks.splitting.orbit_numbers", lambda rows, rep: np.arange(len(rows)))
        main([*QUICK, "task.spec=t.yaml", "trainer.max_epochs=1"])
    before = json.loads(Path("run/metrics.json").read_text())
    Path("run/metrics.json").unlink()
    main(["resume", "run"])
    assert json.loads(Path("run/metrics.json").read_text())["test/mse"] == before["test/mse"]
