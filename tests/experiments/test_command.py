import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import torch
import yaml
from filelock import FileLock
from wandb.proto.wandb_internal_pb2 import MetricRecord

from eqlayers.experiments import configure, load_model
from eqlayers.experiments.cli import main
from eqlayers.experiments.options import bind, to_plain

OPTIONS = sorted(
    f"{group.name}={option.name.removesuffix('.yaml')}"
    for group in files("eqlayers.configs").iterdir()
    if group.is_dir()
    for option in group.iterdir()
    if option.name.endswith(".yaml")
)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def defines_step_axis(log):
    """Whether a wandb log has the record that plots every metric against Lightning's step."""
    record = MetricRecord(glob_name="*", step_metric="trainer/global_step")
    return record.SerializeToString() in log


@pytest.mark.parametrize("option", OPTIONS)
def test_every_shipped_config_composes_and_names_real_targets(option):
    config = to_plain(
        configure(option, *{"task=table": ["task.spec=t.yaml"], "task=molecules": ["task.file=t.xyz"]}.get(option, []))
    )
    sections = {name: node for name, node in config.items() if isinstance(node, dict) and "_target_" in node}
    assert {"task", "model", "optimizer", "trainer", "study"} <= set(sections)
    assert all(callable(bind(name, node).func) for name, node in sections.items())


def test_the_library_and_the_help_load_no_training_packages():
    code = "import sys, eqlayers; a = set(sys.modules); import eqlayers.experiments.cli; b = set(sys.modules);"
    code += "print(a & {'lightning', 'hydra', 'wandb', 'matplotlib'}, b & {'lightning', 'wandb'})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["set()", "set()"]


def test_a_run_writes_its_files_and_a_summary(tiny, capsys):
    main([*tiny, "logger=wandb"])
    (folder,) = Path("outputs").glob("*/*")
    metrics = json.loads((folder / "metrics.json").read_text())
    assert {"test/mse", "test/r2", "test/equivariance_error"} <= set(metrics)
    assert yaml.safe_load((folder / "config.yaml").read_text())["task"]["train_size"] == 64
    assert sum(p.numel() for p in load_model(folder).parameters()) == metrics["parameters"]
    (log,) = folder.glob("wandb/offline-run-*/*.wandb")
    assert all(word in log.read_bytes() for word in (b"val/loss", b"test/mse", b"train_size"))
    assert defines_step_axis(log.read_bytes())
    shown = capsys.readouterr()
    assert "6/6" in shown.err
    assert f"{metrics['test/mse']:.4g}" in shown.out


def test_a_sweep_has_one_wandb_run_per_job(tiny, refusal):
    arguments = [*tiny, "--multirun", "logger=wandb", "seed=0,1", "hydra.sweep.dir=sweep"]
    main(arguments)
    logs = sorted(Path("sweep").glob("*/wandb/offline-run-*/*.wandb"))
    assert [log.parts[1] for log in logs] == ["0", "1"]
    assert logs[0].name != logs[1].name
    assert Path("sweep/0/metrics.json").read_text() != Path("sweep/1/metrics.json").read_text()
    assert "already holds a sweep" in refusal(*arguments)


def test_no_run_touches_the_files_of_another(tiny, refusal):
    main([*tiny, "hydra.run.dir=run", "logger=csv"])
    before = contents("run")
    assert "already has a config.yaml" in refusal(*tiny, "seed=1", "hydra.run.dir=run")
    assert "other options for seed" in refusal(*tiny, "logger=csv", "seed=1", "resume=true", "hydra.run.dir=run")
    with FileLock("run/.lock"):
        assert "Another run is writing" in refusal("resume", "run")
    assert contents("run") == before


def test_a_refused_command_leaves_its_folder_free(tiny, refusal):
    refusal(*tiny, "model.storage=dens", "hydra.run.dir=run")
    main([*tiny, "model.storage=dense", "hydra.run.dir=run"])
    assert yaml.safe_load(Path("run/config.yaml").read_text())["model"]["storage"] == "dense"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("modle=mlp", "modle"),
        ("model=mpl", "plain_mlp"),
        ("model.storage=dens", "dens"),
        ("+model.widht=3", "widht"),
        ("model._target_=nowhere.Model", "PYTHONPATH"),
        ("optimizer.lr=fast", "lr=fast"),
        ("trainer.max_epochs=ten", "trainer.max_epochs=ten"),
        ("trainer.accelerator=cpuu", "cpuu"),
        ("+trainer.logger=false", "top-level `logger`"),
        ("batch_size=0", "batch_size=0"),
        ("task.train_size=-5", "task.train_size=-5"),
        ("task=table", "task.spec"),
        ("task=table task.spec=absent.yaml", "absent.yaml: No such file"),
        ("task=poker group=o3", "its own symmetry"),
        ("group=o5", "the group acts on 5"),
        ("model=transformer", "set of tokens"),
        ("resume=outputs", "eqlayers resume FOLDER"),
        ("--multirun trainer=ddp seed=0,1", "repeat the sweep"),
        ("trainer=ddp trainer.strategy=ddp_spawn", "Use auto or ddp"),
        ("trainer=ddp study._target_=builtins.print", "trainer.devices=1"),
        ("resume nowhere", "no config.yaml"),
        ("predict nowhere t.csv", "no nowhere"),
    ],
)
def test_mistakes_get_a_short_message(refusal, arguments, message):
    quiet = ["logger=none"] * ("=" in arguments)
    assert message in refusal(*arguments.split(), *quiet)


def test_a_diverged_run_fails_and_writes_valid_json(tiny, refusal):
    options = ["model=plain_mlp", "optimizer=sgd", "optimizer.lr=1e30", "trainer.gradient_clip_val=null"]
    assert "diverged" in refusal(*tiny, *options, "hydra.run.dir=run")
    assert json.loads(Path("run/metrics.json").read_text())["test/mse"] is None


def test_users_plug_in_their_own_models_and_studies(tiny):
    Path("own_code.py").write_text(
        "import torch\n"
        "def linear(task, hidden): return torch.nn.Linear(task.in_rep.size, task.out_rep.size)\n"
        "def study(cfg, run, factor): run.write_metrics({'answer': factor * cfg.batch_size})\n"
    )
    for name, text in (("model", "own_code.linear\nhidden: null"), ("study", "own_code.study\nfactor: 2")):
        Path("own", name).mkdir(parents=True)
        Path("own", name, "mine.yaml").write_text(f"_target_: {text}\n")
    main(["model=mine", "--config-dir", "own", *tiny, "hydra.run.dir=a"])
    assert isinstance(load_model("a").network, torch.nn.Linear)
    main(["study=mine", "--config-dir", "own", "logger=none", "batch_size=21", "hydra.run.dir=b"])
    assert json.loads(Path("b/metrics.json").read_text()) == {"answer": 42}
