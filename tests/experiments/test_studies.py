import json
import math
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from torch import nn

import eqlayers as eq
from eqlayers.experiments import configure, fit
from eqlayers.experiments.cli import main
from eqlayers.experiments.options import to_plain
from eqlayers.experiments.runs.run import open_run
from eqlayers.experiments.studies import results
from eqlayers.experiments.studies.init.references import ideal_twin, plain_twin
from eqlayers.experiments.studies.init.study import judge, second_moments
from eqlayers.experiments.studies.sample_efficiency import task_of_size
from eqlayers.experiments.studies.stepping import Stepper
from eqlayers.experiments.studies.storage.cost import STEPS_PER_ROUND, interleaved
from eqlayers.experiments.studies.storage.study import weight_distance
from eqlayers.experiments.studies.time_to_error.race import Runner, race
from eqlayers.experiments.tasks import Task
from eqlayers.experiments.training import make_task

SMALL = ["group=cyclic", "trainer.enable_progress_bar=false"]
ONE_CHECK = ["study.groups=null", "study.storages=[dense]", "study.dtypes=[float32]", "study.seeds=1"]


@pytest.fixture
def study(tiny, monkeypatch):
    """Runs a study at a tiny size in the folder `run`, and returns its tables by name."""
    monkeypatch.setattr(results, "DPI", 20)

    def run(name, *overrides, figures):
        main([f"study={name}", *tiny, *SMALL, *overrides, "hydra.run.dir=run"])
        assert len(list(Path("run").glob("*.png"))) == figures
        return {path.stem: pd.read_csv(path) for path in Path("run").glob("*.csv")}

    return run


def metrics():
    return json.loads(Path("run/metrics.json").read_text())


def test_results_reach_the_terminal_the_folder_and_wandb(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path / "staging"))
    table = pd.DataFrame({"name": ["=1+1", "b"], "value": [-0.5, math.nan]})
    with open_run(tmp_path / "run", to_plain(configure())) as run:
        numbers = results.flatten(table, ["name"])
        results.publish(
            run, summaries={"s": table}, measurements={"m": table}, figures={"f": Figure()}, metrics=numbers
        )
    assert "-0.5" in capsys.readouterr().out
    assert Path("run/m.csv").read_text() == "name,value\n'=1+1,-0.5\nb,\n"
    assert metrics() == {"=1+1/value": -0.5, "b/value": None}
    (media,) = Path("run").glob("wandb/offline-run-*/files/media")
    assert [json.loads(path.read_text())["data"][0] for path in media.rglob("*.json")] == 2 * [["=1+1", -0.5]]
    assert [path.read_bytes() for path in media.rglob("*.png")] == [Path("run/f.png").read_bytes()]


def test_init_tells_a_vanishing_scheme_from_a_stable_one(study):
    options = ["study.schemes=[kaiming_normal,orthogonal]", "study.depth=6", "study.draws=6", "study.seeds=1"]
    tables = study("init", *options, "model.hidden=[128]", "model.activation=relu", figures=3)
    stable, vanishing = tables["verdicts"]["verdict"]
    assert stable.startswith("stable, as predicted") and vanishing.startswith("vanishes, as predicted")
    # ReLU halves the moment, and Kaiming's scheme doubles it.
    moments = tables["moments"].query("irrep == 'all' and direction == 'forward' and depth <= 6")
    predicted = moments.query("source == 'predicted'").groupby(["scheme", "depth"])["second_moment"].mean()
    np.testing.assert_allclose(predicted["kaiming_normal"], 2, rtol=0.15)
    np.testing.assert_allclose(predicted["orthogonal"], 20 / 128 / 2 ** np.arange(6), rtol=0.15)
    assert metrics()["orthogonal/forward_gain"] == pytest.approx(2**-5, rel=0.6)

    # The controls: weights that are too large, and a run that diverged.
    wrong = tables["moments"].copy()
    is_measured = wrong["source"] == "measured"
    wrong.loc[is_measured, "second_moment"] *= 3.0 ** wrong["depth"].where(wrong["direction"] == "forward", 0)
    diverged = tables["training"].assign(**{"val/loss": math.nan})
    assert judge(wrong, diverged, 10, 1.4)["verdict"][0] == "explodes, not as predicted, training diverged"


def test_the_prediction_follows_each_irrep_of_a_partly_reached_field():
    G = eq.groups.dihedral(3)
    task = Task(40 * G.standard_representation + 40 * G.trivial_representation, 40 * G.regular_representation, None)
    layer = eq.EquivLinear(task.in_rep, task.out_rep, init="kaiming_normal")
    # Five of a field's six dimensions are reached, and carry its whole variance of 2.
    for network, reached, unreached in ((layer, 2.4, 0), (ideal_twin(layer), 2.4, 0), (plain_twin(layer), 2, 2)):
        found = second_moments(network, task).query("direction == 'forward'").set_index("irrep")["second_moment"]
        expected = {"all": 2, "trivial": reached, "1d": unreached, "2d": reached}
        assert found.to_dict() == pytest.approx(expected, rel=0.1, abs=1e-9)


def test_the_prediction_knows_that_copies_of_one_vector_are_parallel():
    vector = eq.groups.orthogonal(3).standard_representation
    x = torch.randn(5, 3)
    y = ideal_twin(eq.EquivLinear(vector, 4 * vector))(x).view(5, 4, 3)
    assert torch.linalg.cross(y, x[:, None].expand_as(y)).abs().max() < 1e-4 < y.abs().mean()


def test_equivariance_holds_except_for_the_controls(study):
    options = ["study.groups=[so3]", "study.depths=[1,3]", "study.seeds=1", "study.every_n_steps=4"]
    tables = study("equivariance", *options, figures=2)
    for check in ("layers", "depth", "training"):
        errors = tables[check]
        assert errors.query("model == 'plain'")["error"].min() > 0.1
        worst = errors.query("model != 'plain'").groupby("dtype")["error"].max()
        assert worst["float64"] < 1e-12 < worst["float32"] < 1e-5
        assert metrics()[f"{check}/plain/float32/within_tolerance"] == 0
    assert set(tables["layers"]["group"]) == {"C4", "SO(3)"}
    assert set(tables["training"]["step"]) == {0, 4, 6}


def test_equivariance_fails_for_a_broken_model(tiny, refusal):
    options = [*tiny, *SMALL, *ONE_CHECK, "study.depths=null", "hydra.run.dir=run"]
    assert "The first is training (dense, float32)" in refusal("study=equivariance", "model=plain_mlp", *options)
    assert metrics()["training/dense/float32/worst_error"] > 0.1


def test_storage(study):
    # Under Adam the two storages take different steps. With no step to speak of, they must agree.
    options = ["study.seeds=1", "study.rounds=2", "model.hidden=[22]", "optimizer.lr=1e-9"]
    tables = study("storage", *options, figures=2)
    summary = tables["summary"].set_index("model")
    assert summary["test_loss"]["dense"] == pytest.approx(summary["test_loss"]["coefficients"], rel=1e-4)
    assert list(summary["weight_distance"] < 1e-6) == list(summary["equivariance_error"] < 1e-5) == [1, 1, 0, 0]
    # The width is rounded up to whole fields for all of them.
    total = (20 + 1) * 24 + (24 + 1) * 9
    assert list(summary["parameters"])[1:] == 3 * [total] and summary["parameters"]["coefficients"] < total / 2
    memory = tables["memory"].query("model == 'plain'").set_index("part")["memory_mib"] * 2**20
    assert memory[["parameters", "gradients"]].tolist() == pytest.approx([4 * total, 4 * total])
    assert memory["optimizer state"] == pytest.approx(8 * total, abs=32)
    assert memory["saved for backward"] >= 4 * 64 * (20 + 24 + 24)


def test_weight_distance_is_that_to_the_group_average():
    G = eq.groups.cyclic(4)
    rep, layer = G.regular_representation, nn.Linear(4, 4)
    bases, weight = [eq.GroupHomomorphismBasis(rep, rep)], layer.weight.detach().double().numpy()
    average = np.mean([rep(g) @ weight @ rep(g).T for g in G.elements], axis=0)
    assert weight_distance(layer, bases) == pytest.approx(np.linalg.norm(weight - average) / np.linalg.norm(weight))
    assert math.isnan(weight_distance(nn.Linear(4, 5), bases))


def test_time_ratios_survive_a_machine_that_slows_down():
    costs = []

    def step(cost):
        return lambda: costs.append(cost * (1 + len(costs) // (2 * STEPS_PER_ROUND)))

    timing = interleaved({"slow": step(3), "plain": step(1)}, "plain", 4, clock=lambda: sum(costs))
    assert list(timing.query("model == 'slow'")["time_ratio"]) == [3] * 4
    assert list(timing.query("model == 'plain'")["step_ms"]) == [2000, 3000, 4000, 5000]


def test_sample_efficiency_reports_what_single_runs_give(study, tiny):
    options = ["study.sizes=[8,32]", "study.seeds=2", "seed=5", "study.lr_factors=[0.5,2]"]
    runs = study("sample_efficiency", *options, figures=1)["runs"]
    runs = runs.set_index(["model", "train_size", "seed", "lr"]).sort_index()
    assert len(runs) == 24 and (runs["train_seconds"] > 0).all()
    singles = {"equivariant": [], "plain": ["model=plain_mlp"], "augmented": ["model=plain_mlp", "augment=true"]}
    rate = runs.index[-1][-1]
    assert rate == 2 * configure().optimizer.lr
    for name, overrides in singles.items():
        single = fit(configure(*tiny, *SMALL, *overrides, "task.train_size=8", "seed=6", f"optimizer.lr={rate}"))
        assert runs["test_mse"][name, 8, 6, rate] == pytest.approx(single.metrics["test/mse"], rel=1e-9)
    by_seed = [runs.loc["plain", 32, seed] for seed in (5, 6)]
    validated = [table["test_mse"][table["val_loss"].idxmin()] for table in by_seed]
    assert metrics()["plain/32/test_mse"] == pytest.approx(np.mean(validated))


def test_sample_efficiency_on_a_table_with_another_baseline(robot, refusal):
    table = ["study=sample_efficiency", "task=table", f"task.spec={robot}", "logger=none", "trainer.max_steps=2"]
    baseline = ["+model@baseline=plain_mlp", "baseline.hidden=[]", "study.models=[plain]"]
    main([*table, *baseline, "study.sizes=[20]", "study.seeds=1", "hydra.run.dir=run"])
    assert metrics()["plain/20/parameters"] == (6 + 1) * 4 and 0 < metrics()["plain/20/test_error_rate"] < 1
    assert "has 420 training rows" in refusal(*table, "study.sizes=[20,421]")
    few, many = (task_of_size(configure(*table), size).load() for size in (20, 420))
    assert torch.equal(few.train.x, many.train.x[:20]) and torch.equal(few.test.x, many.test.x)


def test_time_to_error_gives_each_baseline_the_time_of_the_equivariant_model(study):
    options = ["task=coulomb", "study.rates=[0,0.01,1e30]", "study.seeds=2", "study.points=3", "trainer.max_epochs=10"]
    tables = study("time_to_error", *options, figures=1)
    curves = tables["curves"].set_index(["model", "lr", "seed", "point"]).sort_index()
    assert list(curves["steps"]["equivariant", 0.01, 1]) == [10, 20, 30]
    for baseline in ("augmented", "plain"):
        assert (curves["cpu_seconds"][baseline] >= curves["cpu_seconds"]["equivariant"]).all()
    losses = curves["test_loss"]["equivariant"].unstack()
    assert (losses.loc[0].nunique(axis=1) == 1).all() and (losses.loc[0.01].nunique(axis=1) == 3).all()
    summary = tables["summary"].query("model == 'equivariant'").set_index("lr")
    assert summary["test_loss"][0.01] == pytest.approx(losses.loc[0.01][3].mean())
    assert summary["is_best"].sum() == 1 and math.isnan(summary["test_loss"][1e30])


def test_a_race_counts_the_updates_and_not_the_batches():
    cfg, now = configure("task.train_size=8", "task.val_size=8", "task.test_size=8"), [0]
    task = make_task(cfg)
    data = task.load()

    def runner(cost):
        def spend(seconds):
            now[0] += seconds

        stepper = Stepper(cfg, task, data.train, nn.Linear(20, 9), torch.device("cpu"))
        stepper.batches, stepper.update = (spend(100) for _ in count()), lambda batch: spend(cost)
        return Runner(stepper, data, clock=lambda: now[0])

    rows = list(race({"first": runner(4), "fast": runner(1), "slow": runner(7)}, [2, 5]))
    assert [(row["steps"], row["cpu_seconds"]) for row in rows] == [(2, 8), (8, 8), (2, 14), (5, 20), (20, 20), (3, 21)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["study=init", "study.schemes=[kaiming_norml]"], "Did you mean 'kaiming_normal'"),
        (["study=init", "model=plain_mlp"], "needs a model with EquivLinear"),
        (["study=init", "study.max_drift=big"], "study.max_drift=big"),
        (["study=equivariance", "study.dtypes=float32"], "expected a list"),
        (["study=equivariance", "study.depths=[0]"], "study.depths=0"),
        (["study=equivariance", "study.groups=[nope]"], "Could not find 'group/nope'"),
        (["study=storage", "study.seeds=0"], "study.seeds=0"),
        (["study=sample_efficiency", "study.sizes=[8,8]"], "without repeats"),
        (["study=time_to_error", "study.rates=[fast]"], "study.rates=fast"),
        (["study=time_to_error", "study.baselines=[plane]"], "Did you mean 'plain'"),
        (["study=time_to_error", "trainer.precision=bf16-mixed"], "times float32 on the CPU"),
        (["study=time_to_error", "model=plain_mlp"], "needs a model with EquivLinear"),
        (["study=time_to_error", "optimizer=adamw", "optimizer.weight_decay=Auto"], "a number or auto"),
    ],
)
def test_bad_options(arguments, message, tiny, refusal):
    assert message in refusal(*arguments, *tiny, *SMALL)
