"""The benchmark runs and checks what it times. No test depends on a time."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from zoo import MODULES

import eqlayers as eq
from eqlayers.experiments.cli import main
from eqlayers.experiments.studies.speed import (
    every_layer,
    grid_contests,
    model_contests,
    point_contests,
    policy_contests,
    prices,
    setup_contests,
)
from eqlayers.experiments.studies.speed import layer_contests as layers
from eqlayers.experiments.studies.speed.suites import SUITES
from eqlayers.experiments.studies.speed.timing import OURS, Setting, peak_megabytes
from eqlayers.plans.cost import Work

CPU = Setting(torch.device("cpu"), torch.float32)


def test_the_study_writes_its_results(tmp_path):
    options = "study.suites=[random] study.random_cases=2 study.random_max_width=32 study.seconds=0 study.device=cpu"
    main(["study=speed", *options.split(), "logger=none", f"hydra.run.dir={tmp_path}"])
    table = pd.read_csv(tmp_path / "timings.csv")
    assert table.case.nunique() == 2 and {OURS, "torch"} <= set(table.rival)
    assert len(json.loads((tmp_path / "metrics.json").read_text())) == len(table)
    assert (tmp_path / "speed.png").stat().st_size > 0


@pytest.mark.filterwarnings("ignore")
def test_every_kind_of_contest_runs():
    contests = [
        layers.linear(CPU, "D4", 32, 4, from_escnn=True, train=False),
        layers.spherical(CPU, [2, 2, 2], 4),
        *(layers.mlp(CPU, 16, 4, mode=mode) for mode in ("train", "frozen")),
        *(layers.attention(CPU, 64, 2, 3, whole_layer=whole) for whole in (False, True)),
        *(layers.small_layer(CPU, kind, layers.representation("D4", 22, "mixed")) for kind in layers.SMALL_LAYERS),
        *(model_contests.mlp(CPU, model_contests.quadruped(2), [16], 4, mode) for mode in ("train", "eval", "load")),
        model_contests.encoder(CPU, model_contests.scalars_and_vectors(8, 8), 2, 3),
        layers.adam_step(CPU, "C2", 8, "dense"),
        setup_contests.construction(CPU, "D4", 16),
        *(setup_contests.basis_map(CPU, "D4", 16, direction) for direction in ("synthesis", "projection")),
        setup_contests.epoch(CPU, 8, 2),
        *(grid_contests.convolution(CPU, 8, 4, 2, mode=mode) for mode in ("train", "channels last", "frozen")),
        policy_contests.recurrent(CPU, eq.EquivGRU, "C2", 8, 2, 3),
        *(
            getattr(policy_contests, name)(CPU, "C2", 8, 4)
            for name in ("normalizer", "normal", "film", "time_convolution")
        ),
        policy_contests.invariant_parameter(CPU, "C2", 8),
        *(policy_contests.statistic(CPU, name, "C2", 8, 20) for name in ("var_mean", "cov", "lstsq")),
        grid_contests.construction(CPU, "C4", 8, 3),
        grid_contests.batch_norm(CPU, 8, 4, 2, "mixed"),
        grid_contests.cnn(CPU, "C4", [4, 8], 4, 2),
    ]
    for contest in contests:
        assert {OURS, "torch"} <= contest.jobs.keys()
        for job in contest.jobs.values():
            job()
    assert contests[0].flop_bound == pytest.approx(64 / 12)
    assert all(list(suite()) for suite in SUITES.values())


@pytest.mark.filterwarnings("ignore")
def test_every_contest_of_points_runs_beside_its_peer():
    contests = [
        point_contests.convolution(CPU, None, 2, 1, 1, order=2),
        point_contests.force_step(CPU, None, 2, 1, 1),
        point_contests.harmonics(CPU, 2, 4),
        *(point_contests.tensor_product(CPU, 1, 1, 4, per_sample) for per_sample in (False, True)),
        point_contests.gate(CPU, 2, 4),
        point_contests.fourier(CPU, 1, 2),
    ]
    for contest in contests:
        assert OURS in contest.jobs
        for job in contest.jobs.values():
            job()


@pytest.mark.filterwarnings("ignore")
def test_the_rival_force_field_has_the_same_design():
    pytest.importorskip("e3nn")
    task, _ = point_contests._molecules(None, 1)
    ours, theirs = (kind(task, 16, 2, 3) for kind in (point_contests.MessagePassing, point_contests.E3nnNetwork))
    assert len({sum(parameter.numel() for parameter in network.parameters()) for network in (ours, theirs)}) == 1


@pytest.mark.filterwarnings("ignore")
def test_every_public_layer_is_timed_in_every_way():
    timed = {*every_layer.ON_FIELDS, *every_layer.ON_IRREPS}
    elsewhere = {"EquivNormal", "InvariantParameter", "EquivRestriction"}  # The last does nothing.
    assert timed | elsewhere == {case.partition(":")[0] for case in MODULES}
    for number, name in enumerate(sorted(timed)):
        way = every_layer.WAYS[("Small", "Mixed fields", "Frozen, small")[number % 3]]
        for job in every_layer.contest(CPU, name, way, 18, 4).jobs.values():
            job()


def test_the_study_replaces_the_tables_of_a_page(tmp_path):
    page = tmp_path / "page.md"
    kept = "Text.\n<!-- suite: models -->\nold\n<!-- end -->\n"
    page.write_text(f"{kept}<!-- suite: random -->\nstale\n<!-- end -->\nMore.\n")
    options = "study.suites=[random] study.random_cases=1 study.random_max_width=32 study.seconds=0 study.device=cpu"
    main(["study=speed", *options.split(), "logger=none", f"study.page={page}", f"hydra.run.dir={tmp_path}/run"])
    text, (row,) = page.read_text(), pd.read_csv(tmp_path / "run/speedups.csv").itertuples()
    assert text.startswith(kept) and text.endswith("<!-- end -->\nMore.\n") and "stale" not in text
    (cells,) = (line.split(" | ") for line in text.splitlines() if row.case in line)
    assert [float(cell) for cell in cells[1:3]] == pytest.approx([row.ms, row.torch], rel=0.06)


def test_a_wrong_layer_is_not_timed():
    rep = layers.representation("D4", 16)
    layer = eq.EquivLinear(rep, rep)
    layer.forward = lambda x: 1.1 * x @ layer.weight.T
    with pytest.raises(RuntimeError, match="differs from its dense form"):
        layers.checked(layer, torch.randn(4, 16))


def test_peak_memory_counts_what_is_held_at_once():
    assert peak_megabytes(lambda: [torch.ones(2**18).sum() for _ in range(3)], CPU) == pytest.approx(1, abs=0.01)


def test_the_prices_of_convolutions_are_fitted(capsys):
    prices.main(["--convolutions", "--cases=2", "--max-width=17", "--seconds=0"])
    assert "fitted: Work(" in capsys.readouterr().out


def test_the_fit_recovers_known_prices_and_beats_wrong_ones():
    work = prices.measure(CPU, cases=12, max_width=128, seconds=0, seed=0).work
    true = Work(4.0, 2e-3, 5e-3, 1e-3, 3e-5)
    measured = prices.Measurements(work, work @ np.array(true))
    assert prices.fit(measured) == pytest.approx(true)
    assert prices.regrets(measured, true).max() == 1 < prices.regrets(measured, Work(weights=1)).max()
