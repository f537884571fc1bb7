"""The shell examples of the manual. bash itself splits them into commands, which then run on small files."""

import re
import shlex
import shutil
import subprocess
from importlib.metadata import metadata
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

from eqlayers.experiments.cli import main

ROOT = Path(__file__).parents[2]
PROGRAMS = ("eqlayers", "srun", "make", "pip")
RECORDERS = "".join(f'{name}() {{ printf "%s\\t" {name} "$@"; echo; }}\n' for name in PROGRAMS)
BRIEF = ["trainer.max_steps=1", "logger=none", "trainer.enable_progress_bar=false"]
SMALLER = {"task=poker": "task.hands=200", "task=images": "task.count=60"}
ONLY_COMPOSED = ("study=", "trainer=gpu", "trainer=ddp", "hydra/launcher=")
"""These take minutes or other machines, and have tests of their own."""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if blocks(page, "bash")]
pytestmark = [pytest.mark.skipif(not shutil.which("bash"), reason="needs bash"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def files(robot):
    """Those that the examples name."""
    for name in ("FILE.yaml", "cart.yaml"):
        shutil.copy(robot, name)
    shutil.copy("robot.csv", "new.csv")
    for name in ("FILE.npz", "NEW.npz"):
        np.savez(name, images=np.random.rand(20, 8, 8), labels=np.arange(20) % 2)
    frames = [bulk("Cu", a=size) for size in np.linspace(3.5, 3.9, 6)]
    for atoms in frames:
        atoms.calc = EMT()
        atoms.get_forces()
    for name, own in (("TRAIN.xyz", frames[:4]), ("TEST.xyz", frames[4:]), ("NEW.xyz", frames)):
        ase.io.write(name, own)
    Path("my_configs/model").mkdir(parents=True)
    Path("my_configs/model/mine.yaml").write_text(blocks(ROOT / "docs/experiments.md", "yaml")[0])
    Path("my_code.py").write_text(
        "import eqlayers\nmake_model = lambda task, width: eqlayers.EquivMLP(task.in_rep, task.out_rep, [width])"
    )


def commands(script):
    output = subprocess.run(["bash", "-ec", RECORDERS + script], capture_output=True, text=True, check=True).stdout
    return [line.split("\t")[:-1] for line in output.splitlines()]


def run(command, runs):
    """`runs` lists the folders of the trainings so far."""
    program, *arguments = command
    if program == "srun":
        run(arguments, runs)
    elif program == "pip":
        extras = {extra for own in arguments for listed in re.findall(r"\[(.*)\]", own) for extra in listed.split(",")}
        assert extras <= set(metadata("eqlayers").get_all("Provides-Extra"))
    elif program == "make":
        recipe = subprocess.check_output(["make", "--dry-run", "-C", ROOT, *arguments], text=True)
        for line in re.findall(r"bin/(eqlayers.*)", recipe):
            run(shlex.split(line), runs)
    elif arguments[:1] in (["predict"], ["resume"], ["check"]):
        main([str(runs[-1]) if own in ("RUN", "outputs/DATE/TIME") else own for own in arguments])
    elif any(own.startswith(ONLY_COMPOSED) for own in arguments):
        if "--multirun" in arguments:  # Hydra shows the config of one job only.
            arguments = [own.partition(",")[0] for own in arguments if own != "--multirun"]
        main([*arguments, "--cfg", "job"])
    else:
        runs.append(Path(f"run{len(runs)}"))
        folder = f"hydra.{'sweep' if '--multirun' in arguments else 'run'}.dir={runs[-1]}"
        main([*arguments, *BRIEF, *(SMALLER[own] for own in arguments if own in SMALLER), folder])
        assert list(runs[-1].rglob("metrics.json"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    found, runs = commands("".join(blocks(page, "bash"))), []
    assert found
    for command in found:
        run(command, runs)


@pytest.mark.parametrize(
    "line", ["eqlayers task.size=3", "eqlayers study=init study.deep=3", "make trains", "pip install .[ase]"]
)
def test_a_wrong_example_fails(line):
    with pytest.raises((SystemExit, AssertionError, subprocess.CalledProcessError)):
        run(*commands(line), [])
