"""`task=molecules`, on copper and gold whose energies come from ASE's effective medium theory."""

import gzip
import json
from pathlib import Path

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.build import bulk, fcc111
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.verlet import VelocityVerlet
from ase.neighborlist import neighbor_list

from eqlayers.experiments import configure, fit, load_model, predict
from eqlayers.experiments.cli import main
from eqlayers.experiments.errors import InputError
from eqlayers.experiments.molecules.graphs import graph_of
from eqlayers.experiments.training import make_task

OFFSETS = {"Cu": -4000.123456, "Au": -9000.654321}
SMALL = [
    *("task=molecules", "task.cutoff=3.6", "model.channels=8", "model.max_degree=1", "model.num_layers=2"),
    *("logger=none", "trainer.enable_progress_bar=false"),
]
BRIEF = [*SMALL, "trainer.max_epochs=2", "min_steps_per_epoch=3"]


def frames(count, seed=0):
    """Clusters of two to four atoms, and periodic cells."""
    rng, made = np.random.default_rng(seed), []
    for number in range(count):
        atoms = bulk("Cu", a=3.8, cubic=True)
        if number % 4:
            atoms = Atoms("Cu4", atoms.positions)[: 1 + number % 4]
        atoms.symbols[rng.random(len(atoms)) < 0.4] = "Au"
        atoms.rattle(0.1, rng=rng)
        atoms.calc = EMT()
        energy = atoms.get_potential_energy() + sum(OFFSETS[symbol] for symbol in atoms.symbols)
        atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=atoms.get_forces())
        made.append(atoms)
    return made


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("molecules")
    ase.io.write(folder / "train.xyz", frames(120))
    ase.io.write(folder / "test.xyz", frames(24, seed=1))
    files = [f"task.file={folder}/train.xyz", f"task.test_file={folder}/test.xyz"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", ["eqlayers"])
        main([*SMALL, *files, "trainer.max_epochs=6", f"hydra.run.dir={folder}/run"])
    return folder


@pytest.fixture
def text():
    ase.io.write("frames.xyz", frames(12))
    return Path("frames.xyz").read_text()


def load(file="frames.xyz", *overrides):
    return make_task(configure(*SMALL, f"task.file={file}", *overrides)).load()


def test_the_run_learns_and_reports_in_the_units_of_the_file(trained):
    metrics, calculator = json.loads((trained / "run/metrics.json").read_text()), load_model(trained / "run")
    assert isinstance(calculator, Calculator)
    tested = ase.io.read(trained / "test.xyz", ":")
    energies = [calculator.get_potential_energy(atoms) - atoms.get_potential_energy() for atoms in tested]
    forces = np.concatenate([calculator.get_forces(atoms) - atoms.get_forces() for atoms in tested])
    assert metrics["test/energy_rmse"] == pytest.approx(np.sqrt(np.square(energies).mean()), rel=1e-3)
    assert metrics["test/force_rmse"] == pytest.approx(np.sqrt(np.square(forces).mean()), rel=1e-3)
    assert metrics["test/force_rmse"] < 0.2 * np.concatenate([atoms.get_forces() for atoms in tested]).std()
    assert metrics["test/energy_rmse"] < 0.2 and metrics["test/equivariance_error"] < 1e-4


def test_forces_and_stress_are_derivatives_of_the_energy(trained):
    atoms = frames(1)[0]
    atoms.set_cell(atoms.cell[:] + 0.2 * np.tri(3), scale_atoms=True)
    atoms.calc = load_model(trained / "run")
    # In float32, an energy of this size would be rounded to a millielectronvolt.
    assert np.allclose(atoms.get_forces(), calculate_numerical_forces(atoms, 1e-3), atol=3e-3)
    atoms.calc.model.double()
    assert np.allclose(atoms.get_stress(), calculate_numerical_stress(atoms, 1e-5), atol=1e-5)
    larger = atoms.repeat((2, 1, 3))
    larger.translate([1000, 0, 0])
    assert atoms.calc.get_potential_energy(larger) == pytest.approx(6 * atoms.get_potential_energy(), abs=1e-4)
    assert not atoms.calc.get_forces(Atoms("Au")).any()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The TorchScript type system")
def test_the_network_scripts_and_gives_the_energy_as_the_manual_says(trained):
    atoms, calculator = frames(1)[0], load_model(trained / "run")
    model = calculator.model
    species, edge_index, vectors = map(torch.from_numpy, graph_of(atoms, model.elements, model.cutoff, ""))
    outputs = torch.jit.script(model.network)(species, edge_index, vectors.float())
    energy = (outputs * model.scaling.scale + model.scaling.offsets[species]).sum().item()
    assert energy == pytest.approx(calculator.get_potential_energy(atoms), abs=1e-4)


def test_dynamics_conserve_energy(trained):
    atoms = frames(1)[0]
    atoms.calc = load_model(trained / "run")
    dynamics, totals, kinetic = VelocityVerlet(atoms, 2 * units.fs), [], []
    dynamics.attach(lambda: (totals.append(atoms.get_total_energy()), kinetic.append(atoms.get_kinetic_energy())))
    dynamics.run(100)
    assert np.ptp(totals) < 0.01 * np.ptp(kinetic)


def test_the_example_of_the_manual_runs(trained):
    page = (Path(__file__).parents[2] / "docs/molecules.md").read_text("utf-8")
    code = page.split("```python")[1].split("```")[0]
    scope = {}
    exec(code.replace("TEST.xyz", f"{trained}/test.xyz").replace("outputs/DATE/TIME", f"{trained}/run"), scope)
    assert scope["atoms"].get_kinetic_energy() > 0


def test_predictions_are_written_beside_what_was_given(trained):
    main(["predict", str(trained / "run"), str(trained / "test.xyz"), "-o", "first.xyz"])
    main(["predict", str(trained / "run"), "first.xyz", "-o", "second.xyz"])
    table = predict(load_model(trained / "run"), trained / "test.xyz")
    given, written = ase.io.read(trained / "test.xyz", 5), ase.io.read("second.xyz", 5)
    assert written.get_potential_energy() == pytest.approx(table.energy[5], abs=1e-5)
    assert np.allclose(written.get_forces(), table.forces[5], atol=1e-4)
    assert written.info["energy_given"] == given.get_potential_energy()
    assert np.allclose(written.arrays["forces_given"], given.get_forces())
    with pytest.raises(SystemExit, match="extended XYZ"):
        main(["predict", str(trained / "run"), "first.xyz", "-o", "out.csv"])


def test_an_unseen_element_is_named(trained, text):
    with pytest.raises(ValueError, match="element 'Ag', which the training data lacks"):
        load_model(trained / "run").get_forces(Atoms("CuAg", [[0, 0, 0], [0, 0, 2]]))
    Path("silver.xyz").write_text(text.replace("Au", "Ag"))
    with pytest.raises(InputError, match=r"silver.xyz, frame \d+ has the element 'Ag'"):
        load("frames.xyz", "task.test_file=silver.xyz")


@pytest.mark.parametrize("pbc", [False, True, [True, True, False], [False, True, False]])
def test_neighbours_are_those_in_the_given_cell(pbc):
    atoms = fcc111("Cu", (2, 1, 3), vacuum=4)
    atoms.pbc = pbc
    atoms.rattle(0.1)
    atoms.rotate(40, (1, 2, 3), rotate_cell=True)
    atoms.translate([-30, 7, 50])
    graph, (receivers, senders, vectors) = graph_of(atoms, ["Cu"], 4.5, ""), neighbor_list("ijD", atoms, 4.5)
    found, expected = np.c_[graph.edge_index.T, graph.vectors], np.c_[senders, receivers, vectors]
    assert np.allclose(*(np.unique(own.round(6), axis=0) for own in (found, expected))) and len(found) == len(expected)


SAVED_OTHERWISE = {
    "empty lines": lambda text: "\n" + text.replace("\n3\n", "\n\n \n3\n") + "\n\n",
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "capitals": lambda text: text.replace("energy=", "Energy=").replace("forces:", "FORCES:"),
    "tabs": lambda text: text.replace("      ", "\t").rstrip(),
}


@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_a_file_as_users_save_it_gives_the_same(way, text):
    Path("other.XYZ.gz").write_bytes(gzip.compress(SAVED_OTHERWISE[way](text).encode()))
    for actual, expected in zip(load("other.XYZ.gz"), load()):
        assert [labels.energy for labels in actual.y] == [labels.energy for labels in expected.y]
        assert np.array_equal(actual.y[0].forces, expected.y[0].forces)


def test_other_names_and_formats_are_read(text):
    Path("mace.xyz").write_text(text.replace("energy=", "REF_energy=").replace("forces:", "REF_forces:"))
    ase.io.write("frames.traj", frames(12))
    others = load("mace.xyz", "task.energy_key=REF_energy", "task.forces_key=REF_forces"), load("frames.traj")
    assert {splits.test.y[0].energy for splits in others} == {load().test.y[0].energy}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("energy=", "E="), "frame 1 has no column 'energy'.*'E'.*task.energy_key"),
        (lambda text: text.replace("forces:", "F:"), "no column 'forces'.*'F'.*task.forces_key"),
        (lambda text: text.replace("energy=", "energy=nan x=", 1), "expected finite numbers"),
        (lambda text: text[: text.rindex("\n", 0, -1)], "fewer than its 4 atoms"),
        (lambda text: "Copper and gold\n" + text, "line 1: expected the number of atoms"),
        (lambda text: text.replace("Cu ", "Qq ", 1), "Cannot read"),
        (lambda text: text.replace('pbc="F F F"', 'pbc="T T T"'), "frame 2 is periodic"),
        (lambda text: "", "holds no frame"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(change, message, text):
    Path("faulty.xyz").write_text(change(text))
    with pytest.raises(InputError, match=message):
        load("faulty.xyz")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["task.cutoff=0.36"], "No two atoms"),
        (["task.cutoff=36"], "limit is 1000"),
        (["task.file=missing.xyz"], "No such file"),
        (["model=mlp"], "takes no molecules"),
        (["augment=true"], "would change nothing"),
        (["study=init"], "for tables and images"),
    ],
)
def test_options_that_cannot_work_are_refused(overrides, message, text, refusal):
    options = [own for own in BRIEF if not (own.startswith("model.") and "model=mlp" in overrides)]
    assert message in refusal(*options, "task.file=frames.xyz", *overrides)


def test_copies_stay_in_one_split_and_each_element_is_trained_on():
    made = frames(20) * 2
    made[3].symbols[0] = "Ag"
    made[3].calc = SinglePointCalculator(made[3], **made[3].calc.results)
    ase.io.write("frames.xyz", made)
    for seed in range(8):
        splits = load("frames.xyz", f"task.seed={seed}", "task.test_fraction=0.5", "task.val_fraction=0.2")
        assert sum(len({labels.energy for labels in split.y}) for split in splits) == 20
        assert any(0 in graph.species for graph in splits.train.x)


def test_tested_frames_are_not_trained_on(text):
    ase.io.write("some.xyz", frames(12)[:4])
    train, val, test = (
        {labels.energy for labels in split.y} for split in load("frames.xyz", "task.test_file=some.xyz")
    )
    assert len(train | val) == 8 and not (train | val) & test
    with pytest.raises(InputError, match="All frames"):
        load("frames.xyz", "task.test_file=frames.xyz")


def test_a_composition_whose_energy_is_unknown_draws_a_warning_until_lone_atoms_settle_it():
    pairs = [atoms for atoms in frames(200) if sorted(atoms.symbols) == ["Au", "Cu"]]
    ase.io.write("frames.xyz", pairs)
    copper = graph_of(Atoms("Cu2", pairs[0].positions), ["Au", "Cu"], 3.6, "")
    config = configure(*BRIEF, "task.file=frames.xyz", "task.test_fraction=0.4", "task.val_fraction=0.3")
    with pytest.warns(UserWarning, match="no mix of theirs"):
        fit(config).model.predict([copper])
    with Path("frames.xyz").open("a") as file:
        file.writelines(f"1\nenergy={energy + 3.6}\n{symbol} 0 0 0\n" for symbol, energy in OFFSETS.items())
    assert abs(fit(config).model.predict([copper]).energies - 2 * OFFSETS["Cu"]) < 10


def test_a_file_in_another_unit_is_refused_and_vacuum_costs_nothing():
    clusters = [atoms for atoms in frames(12) if not atoms.pbc.any()]
    ase.io.write("frames.xyz", clusters)
    with pytest.raises(InputError, match="file's own unit"):
        load("frames.xyz", "task.cutoff=60")
    boxed = Atoms(clusters[2], cell=[1e4] * 3, pbc=True)
    assert len(graph_of(boxed, ["Au", "Cu"], 3.6, "").vectors) == 12


def test_a_resumed_run_ends_as_a_whole_one(text, interrupted, refusal, metrics):
    main([*BRIEF, "task.file=frames.xyz", "hydra.run.dir=whole"])
    interrupted(5, *BRIEF, "task.file=frames.xyz")
    Path("frames.xyz").write_text(text.replace("energy=-", "energy=-1"))
    assert "data has changed" in refusal("resume", "run")
    Path("frames.xyz").write_text(text)
    main(["resume", "run"])
    assert metrics("run") == metrics("whole")


@pytest.mark.parametrize(
    "override",
    [
        "trainer.precision=64-true",
        "trainer.precision=bf16-mixed",
        "trainer.precision=bf16-true",
        "model.storage=dense",
        "+callbacks.a._target_=eqlayers.experiments.callbacks.EquivarianceMonitor",
        "+callbacks.a._target_=eqlayers.experiments.callbacks.SignalMonitor",
        "+callbacks.a._target_=lightning.pytorch.callbacks.EMAWeightAveraging",
    ],
)
def test_the_trainer_options_work_and_keep_the_offsets(override, text):
    result = fit(configure(*BRIEF, "task.file=frames.xyz", override))
    assert result.model.scaling.offsets.dtype == torch.float64 and result.metrics["test/energy_rmse"] < 3
