"""The `eqlayers` command: a Hydra application, and the subcommands `resume`, `predict` and `check`.

Lightning takes seconds to import, so it is loaded only once there is work to do. Hydra names its job and
its log file after the module that holds `_job`, so the command lives here and not in a submodule.
"""

import argparse
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import CompactHydraException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from ..errors import InputError, UnfinishedRunWarning
from ..files import make_folder, print_bytes, print_text, write_whole

_OVERRIDE = re.compile(r"~|\+{0,2}[\w.@][\w./@-]*=")
_PATH_OVERRIDE = re.compile(
    r"(task\.spec|task\.file|task\.test_file|hydra\.run\.dir|hydra\.sweep\.dir)=(?!null$)([^'\",][^,]*)"
)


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
    """Goes ahead of Hydra's own writing, which would replace an earlier sweep's file or fail with a traceback.

    Hydra turns a callback's exceptions into warnings, so these methods exit.
    """

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        # A folder named by `${hydra:...}` is not known yet.
        folder = OmegaConf.select(config, "hydra.run.dir", throw_on_resolution_failure=False)
        if folder is not None:
            with _exiting_on_input_error():
                make_folder(Path(str(folder)))

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        folder = Path(str(config.hydra.sweep.dir))
        with _exiting_on_input_error():
            make_folder(folder)
            if (folder / "multirun.yaml").exists() and not config.resume:
                raise InputError(f"{folder} already holds a sweep. Choose another hydra.sweep.dir, or add resume=true.")
            write_whole(folder / "multirun.yaml", OmegaConf.to_yaml(config).encode())


@contextmanager
def _exiting_on_input_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        sys.exit(str(error))


def _resume(run: Path) -> None:
    from ..runs.checkpoint import FILE_NAME, read_checkpoint
    from ..runs.run import CONFIG, write_config

    if not (run / CONFIG).is_file():
        if not (run / FILE_NAME).is_file():
            raise InputError(f"{run} has no {CONFIG} and no {FILE_NAME}. Expected the folder of a run.")
        write_config(run, read_checkpoint(run / FILE_NAME)["eqlayers"]["config"])
    folder = _quoted(str(run.absolute()))
    hydra_settings = ["hydra.output_subdir=null", "hydra/job_logging=none", f"hydra.run.dir={folder}"]
    _launch([f"--config-path={run.absolute()}", "resume=true", *hydra_settings])


def _predict(
    run: Path, file: Path, output: Path | None, decimal: str | None, encoding: str | None, sheet: str | None
) -> None:
    from ..runs.checkpoint import load_model
    from .prediction import predictions_as_file

    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always", UnfinishedRunWarning)
        model = load_model(run)
    for notice in notices:
        print(f"Warning: {notice.message}", file=sys.stderr)
    content = predictions_as_file(model, file, decimal, encoding, sheet, output)
    if output is None:
        print_bytes(content)
    else:
        write_whole(output, content, replace=False)


def _check(spec: Path) -> None:
    from .symmetry_check import check_symmetries, report

    findings = check_symmetries(spec)
    print_text(report(findings))
    if any(finding.verdict == "contradicted" for finding in findings):
        sys.exit(1)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="eqlayers")
    commands = parser.add_subparsers()

    resume = commands.add_parser("resume", description="Continue a run from its last finished epoch.")
    resume.add_argument("run", type=Path, help="the run's folder")
    resume.set_defaults(command=_resume)

    predict = commands.add_parser(
        "predict", description="Predict a run's targets for the rows of a table, images or frames of atoms."
    )
    predict.add_argument("run", type=Path, help="the run's folder, or its checkpoint file")
    predict.add_argument(
        "file", type=Path, help="a table with the input columns: .csv, .xlsx, ...; images: .npz; atoms: .xyz"
    )
    predict.add_argument("-o", "--output", type=Path, help="a new file to write (default: standard output)")
    predict.add_argument("--decimal", help="the file's decimal mark, if its numbers leave that open")
    predict.add_argument("--encoding", help="the file's encoding (default: UTF-8)")
    predict.add_argument("--sheet", help="the workbook's sheet, if several have the input columns")
    predict.set_defaults(command=_predict)

    check = commands.add_parser("check", description="Test a table's declared symmetries against its data.")
    check.add_argument("spec", type=Path, help="the table's YAML file")
    check.set_defaults(command=_check)
    return parser
