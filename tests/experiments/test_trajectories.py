"""Tables whose rows follow one another in time, and the data check on tensors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import eqlayers as eq
from eqlayers.experiments import check_data, check_symmetries, load_model, predict
from eqlayers.experiments.cli import main
from eqlayers.experiments.errors import InputError
from eqlayers.experiments.tasks import table

SPEC = "file: walk.csv\ninputs: [x]\ntargets: [v]\nsymmetries: {mirror: {x: -x, v: -v}}\n"


def walks(episodes=20, steps=30):
    """The velocity shows only in two rows together. Episodes take turns, as those of parallel simulators do."""
    x = np.random.default_rng(0).normal(size=(steps, episodes)).cumsum(0) / 3
    v = np.diff(x, axis=0, prepend=x[:1])
    return pd.DataFrame({"run": np.tile(np.arange(episodes), steps), "x": x.ravel(), "v": v.ravel()})


def loaded(frame, options):
    frame.to_csv("walk.csv", index=False)
    Path("walk.yaml").write_text(SPEC + options)
    return table("walk.yaml", 0.1, 0.2, 0).load()


def test_an_episode_and_its_mirror_image_stay_in_one_split_with_their_own_past():
    frame = walks()
    both = pd.concat([frame, frame.assign(run=frame.run + 100, x=-frame.x, v=-frame.v)])
    splits = loaded(both, "episode: Run\nhistory: 3")
    owner = dict(zip(frame.x.abs().round(9), frame.run))
    runs = [{owner[value] for value in split.x.abs().numpy().round(9).ravel()} for split in splits]
    assert list(map(len, runs)) == [14, 2, 4] and len(set().union(*runs)) == 20
    for x, y in splits:
        torch.testing.assert_close(x[:, 2] - x[:, 1], y[:, 0])


def test_a_history_without_episodes_splits_in_time():
    splits = loaded(walks(1, 200), "history: 4")
    seen = [set(split.x.flatten().tolist()) for split in splits]
    assert [len(split.x) for split in splits] == [140, 17, 37] and len(set().union(*seen)) == sum(map(len, seen))


def test_a_run_with_a_history_learns_predicts_and_is_checked(capsysbinary):
    frame = walks()
    loaded(frame, "episode: run\nhistory: 2")
    main(
        [
            "task=table",
            "task.spec=walk.yaml",
            "trainer.max_epochs=6",
            "model.hidden=[32]",
            "logger=none",
            "hydra.run.dir=run",
        ]
    )
    model = load_model("run")
    assert [column.name for column in model.inputs] == ["x[-1]", "x"]
    eq.assert_equivariant(model)
    frame = frame.sort_values("run", kind="stable").assign(run=lambda rows: "take " + rows.run.astype(str))
    frame.drop(columns="v").to_csv("new.csv", index=False, sep=";")
    assert np.square(predict(model, "new.csv").v - frame.v.to_numpy()).mean() < 0.1 * frame.v.var()
    main(["predict", "run", "new.csv", "-o", "out.xlsx"])
    assert list(pd.read_excel("out.xlsx")) == ["run", "x", "v"]
    assert [finding.verdict for finding in check_symmetries("walk.yaml", steps=300)] != ["contradicted"]


@pytest.mark.parametrize(
    ("frame", "options", "cause"),
    [
        (walks(2), "episode: run", "2 distinct episodes are too few"),
        (walks(), "episode: trial", "no column 'trial'"),
        (walks().assign(run=lambda rows: rows.run.mask(rows.index == 5)), "episode: run", "row 7.*episode is missing"),
        (walks(), "history: 2.5", "number of rows"),
        (walks(1), "history: 10", "too few for a history of 10"),
    ],
)
def test_a_slip_is_named(frame, options, cause):
    with pytest.raises(InputError, match=cause):
        loaded(frame, options)


@pytest.mark.parametrize(
    ("wrong", "suspect"),
    [(None, None), ("spin", "input 'spin'"), ("torque", "target 'torque'"), ("joints", "input 'joints'")],
)
def test_the_check_of_tensors_names_the_part_at_fault(wrong, suspect):
    G = eq.groups.from_generators([np.diag([1, -1, 1])])
    vector, axial, joints = G.standard_representation, G.pseudovector_representation, G.representation([[1, 0, 3, 2]])
    velocity, spin, angles = (torch.randn(3000, size) for size in (3, 3, 4))
    angles += torch.tensor([1.0, 1, -2, -2])
    force = torch.linalg.cross(spin, velocity) + angles.sum(1, keepdim=True).tanh() * velocity
    torque = spin * (1 + velocity.norm(dim=1, keepdim=True))
    torque[:, 0] += angles[:, 0] - angles[:, 1]
    slips = {"spin": vector, "torque": vector, "joints": G.representation([[2, 3, 0, 1]])}
    in_rep, out_rep = (
        eq.direct_sum({name: slips[name] if name == wrong else rep for name, rep in parts.items()})
        for parts in ({"velocity": vector, "spin": axial, "joints": joints}, {"force": vector, "torque": axial})
    )
    x, y = torch.cat([velocity, spin, angles], 1), torch.cat([force, torque], 1)
    findings = check_data(x.numpy(), y, in_rep, out_rep, steps=600)
    assert [finding.column for finding in findings] == ["force", "torque"]
    assert (findings[1].verdict == "consistent") == (wrong is None)
    assert findings[1].suspects == ((suspect,) if wrong else ())
    assert (suspect or "agrees") in str(findings)
