"""The `eqlayers` command: a Hydra application, and the subcommands `resume`, `predict` and `check`.

Lightning takes seconds to import, so it is loaded only once there is work to do.
"""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import CompactHydraException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from .errors import InputError

_OVERRIDE = re.compile(r"~|\+{0,2}[\w.@][\w./@-]*=")
_PATH_OVERRIDE = re.compile(r"(task\.spec|task\.file|hydra\.run\.dir|hydra\.sweep\.dir)=(?!null$)([^'\",][^,]*)")


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command. A mistake of the user's ends it with a message and a non-zero status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    # A `_target_` may name a module in the current folder, as it could under `python -m`.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        if arguments[:1] in (["resume"], ["predict"], ["check"]):
            options = vars(_parser().parse_args(arguments))
            options.pop("command")(**options)
        elif arguments and not arguments[0].startswith("-") and not _OVERRIDE.match(arguments[0]):
            raise InputError(
                f"{arguments[0]!r} is neither KEY=VALUE nor one of resume, predict and check. To train on a table: "
                "eqlayers task=table task.spec=FILE.yaml"
            )
        else:
            _launch(arguments)
    except InputError as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        sys.exit(str(error))


def _launch(arguments: list[str]) -> None:
    """Hand over to Hydra, which reads `sys.argv`; so does Lightning, to start the other DDP processes."""
    # Hydra wants its overrides in one stretch, and Lightning appends some: so they all go last.
    flags = [argument for argument in arguments if not _OVERRIDE.match(argument) and argument != "--"]
    overrides = [_quote_path(argument) for argument in arguments if _OVERRIDE.match(argument)]
    sys.argv[1:] = [*flags, "--", *overrides] if overrides else flags
    hydra.main("pkg://eqlayers.configs", "config", version_base="1.3")(_job)()


def _quote_path(override: str) -> str:
    """Hydra's grammar takes accents and brackets only in quotes. A value with commas may be a sweep."""
    match = _PATH_OVERRIDE.fullmatch(override)
    return f"{match[1]}={_quoted(match[2])}" if match else override


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _job(cfg: DictConfig) -> Any:
    from .job import run_job

    try:
        return run_job(cfg)
    except InputError as error:
        # The kind of exception that Hydra prints without a traceback, wherever the job ran.
        raise CompactHydraException(str(error)) from error


class ProtectSweep(Callback):
    """Stops a sweep before Hydra replaces the `multirun.yaml` of an earlier one."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        folder = Path(config.hydra.sweep.dir)
        if (folder / "multirun.yaml").exists() and not config.resume:
            sys.exit(f"{folder} already holds a sweep. Choose another hydra.sweep.dir, or add resume=true.")


def _resume(run: Path) -> None:
    if not (run / "config.yaml").is_file():
        raise InputError(f"{run} has no config.yaml. Expected the folder of a run.")
    folder = _quoted(str(run.absolute()))
    hydra_settings = ["hydra.output_subdir=null", "hydra/job_logging=none", f"hydra.run.dir={folder}"]
    _launch([f"--config-path={run.absolute()}", "resume=true", *hydra_settings])


def _predict(run: Path, file: Path, output: Path | None, decimal: str | None, encoding: str | None) -> None:
    from .checkpoint import load_model
    from .prediction import predictions_as_csv

    content = predictions_as_csv(load_model(run), file, decimal, encoding).encode("utf-8")
    if output is None:
        sys.stdout.buffer.write(content)
        return
    try:
        with output.open("xb") as stream:
            stream.write(content)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}. Choose another --output.") from error


def _check(spec: Path) -> None:
    from .symmetry_check import check_symmetries, report

    findings = check_symmetries(spec)
    print(report(findings))
    if any(finding.verdict == "contradicted" for finding in findings):
        sys.exit(1)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="eqlayers")
    commands = parser.add_subparsers()

    resume = commands.add_parser("resume", description="Continue a run from its last finished epoch.")
    resume.add_argument("run", type=Path, help="the run's folder")
    resume.set_defaults(command=_resume)

    predict = commands.add_parser("predict", description="Predict a run's targets for the rows of a CSV file.")
    predict.add_argument("run", type=Path, help="the run's folder, or its checkpoint file")
    predict.add_argument("file", type=Path, help="a CSV file with the input columns")
    predict.add_argument("-o", "--output", type=Path, help="a new file to write (default: standard output)")
    predict.add_argument("--decimal", help="the file's decimal mark, if its numbers leave that open")
    predict.add_argument("--encoding", help="the file's encoding (default: UTF-8)")
    predict.set_defaults(command=_predict)

    check = commands.add_parser("check", description="Test a table's declared symmetries against its data.")
    check.add_argument("spec", type=Path, help="the table's YAML file")
    check.set_defaults(command=_check)
    return parser
