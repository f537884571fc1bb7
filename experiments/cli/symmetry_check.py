"""Does the data contradict a declared symmetry?

An unconstrained network f is fitted to the table. If g is a symmetry, then on held-out rows f(g·x) predicts
g·y as well as g·f(x) does; a target column in which it does clearly worse, measured against the
network's own error, is contradicted. That comparison is fair only where g·x could itself be a row of the table,
since elsewhere f is guessing. So a second network learns to tell real inputs from moved ones, and the rows whose
image it finds foreign are left out.
"""

import os
from dataclasses import dataclass, replace
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from ..networks.metrics import outputs
from ..networks.scaling import ScaledModel
from ..options import configure
from ..tables.columns import Column, blocks
from ..tables.schema import Schema
from ..tasks import Split, Splits, Task, table
from ..training import fit

Verdict = Literal["consistent", "contradicted", "untested"]

TRAINING = (
    "model=plain_mlp",
    "model.hidden=[128,128,128]",
    "trainer.max_epochs=-1",
    "min_steps_per_epoch=25",
)
MIN_ROWS = 20
# Moved inputs count where real ones are at least 1/e as dense as moved ones.
MIN_LOG_DENSITY_RATIO = -1.0
# A rise counts if it is this many standard errors.
STANDARD_ERRORS = 3.0
# The network is also a little worse on some moved rows, where it has seen few like them. Under true symmetries
# that raised the mean error up to 20 times, but the error of the bulk of the rows less than twice. So a
# contradiction doubles the error of the bulk, or raises the mean error a hundredfold. Half of the one, or a tenth
# of the other, leaves doubt.
BULK_SHARE = 0.8
BULK_RISE, MEAN_RISE = 1.0, 100.0
DOUBTFUL_BULK_RISE, DOUBTFUL_MEAN_RISE = 0.5, 10.0
# Noise can be too large to be doubled. It is then enough to add this share of the variance and this of the error.
VARIANCE_MARGIN, ERROR_MARGIN = 0.05, 0.25
# About the error, as a share of the variance, that the network leaves on the simplest noise-free data.
RESOLUTION = 1e-5
# With an error above this share of the variance, the inputs say too little about the column.
UNPREDICTABLE = 0.9


@dataclass(frozen=True)
class Finding:
    """The verdict on one target column under one symmetry.

    `error` and `moved_error` are mean squared errors as shares of the column's variance, on `rows` held-out
    rows as recorded and as moved by the symmetry.
    """

    symmetry: str
    column: str
    verdict: Verdict
    error: float
    moved_error: float
    rows: int


def check_symmetries(spec: str | os.PathLike[str], steps: int = 2000) -> list[Finding]:
    """Test each symmetry in the YAML file `spec` against each target column, training for `steps` steps."""
    task = table(str(spec), val_fraction=0.1, test_fraction=0.3, seed=0)
    generators = Schema.from_plain(task.inferred["schema"]).generators
    if not generators:
        raise InputError(f"{spec} declares no symmetry to check. Add one under `symmetries`.")
    data, width = task.load(), task.in_rep.size
    moves = [torch.from_numpy(matrix).T for matrix in generators.values()]
    model = _fit(replace(task, load=lambda: data), steps)
    critic = _fit(_real_or_moved(task, data, [move[:width, :width] for move in moves]), steps // 4)

    findings = []
    for index, (name, move) in enumerate(zip(generators, moves), start=1):
        moved_x, on_targets = data.test.x @ move[:width, :width], move[width:, width:]
        logits = outputs(critic, moved_x)
        familiar = logits[:, 0] - logits[:, index] > MIN_LOG_DENSITY_RATIO
        moved_y = data.test.y @ on_targets
        before = (_expected(model, data.test.x) @ on_targets - moved_y).square()
        after = (_expected(model, moved_x) - moved_y).square()
        for column, block in blocks(task.targets):
            variance = max(moved_y[:, block].var(dim=0).sum().item(), 1e-4 * _scale(model, block) ** 2)
            errors = (squares[familiar, block].sum(dim=1) / variance for squares in (before, after))
            findings.append(_judge(name, column.name, *errors))
    return findings


def report(findings: list[Finding]) -> str:
    """The findings as a table, and a conclusion that names the contradicted columns."""
    rows = [("symmetry", "column", "error", "moved", "rows", "verdict")] + [
        (f.symmetry, f.column, f"{f.error:#.3g}", f"{f.moved_error:#.3g}", str(f.rows), f.verdict) for f in findings
    ]
    widths = [max(map(len, cells)) for cells in zip(*rows)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows] + [""]
    explanations = {
        "contradicted": "The data contradicts what {symmetry!r} declares for: {columns}. Check their "
        "signs and partners, and those of the inputs.",
        "untested": "The data cannot test {symmetry!r} on: {columns}. Too few moved rows resemble recorded "
        "ones, or the error rises but not clearly (check the inputs' signs and partners), or the inputs do not "
        "predict the column.",
    }
    for verdict, text in explanations.items():
        for symmetry in dict.fromkeys(f.symmetry for f in findings):
            if names := [f.column for f in findings if (f.symmetry, f.verdict) == (symmetry, verdict)]:
                lines.append(text.format(symmetry=symmetry, columns=", ".join(names)))
    if all(f.verdict == "consistent" for f in findings):
        lines.append("The data agrees with every declared symmetry.")
    return "\n".join(lines)


def _fit(task: Task, steps: int) -> ScaledModel:
    return fit(configure(*TRAINING, f"trainer.max_steps={steps}"), task=task).model


def _real_or_moved(task: Task, data: Splits, moves: list[Tensor]) -> Task:
    """The task of naming which generator has moved an input; class 0 is none."""
    classes = len(moves) + 1

    def labelled(x: Tensor) -> Split:
        labels = F.one_hot(torch.arange(classes).repeat_interleave(len(x))).double()
        return Split(torch.cat([x, *(x @ move for move in moves)]), labels)

    return replace(
        task,
        out_rep=classes * task.in_rep.group.trivial_representation,
        targets=(Column("moved by", tuple(map(str, range(classes)))),),
        load=lambda: Splits(*(labelled(split.x) for split in data)),
    )


def _expected(model: ScaledModel, x: Tensor) -> Tensor:
    """The predicted mean of the encoded target: numbers, and probabilities for labels."""
    output = outputs(model, x)
    parts = [output[:, b].softmax(dim=1) if c.labels else output[:, b] for c, b in blocks(model.targets)]
    return torch.cat(parts, dim=1)


def _scale(model: ScaledModel, block: slice) -> float:
    return model.target_scaling.scale[block.start].item()


def _judge(symmetry: str, column: str, before: Tensor, after: Tensor) -> Finding:
    """`before` and `after` are the squared errors of each row, as shares of the column's variance."""
    verdict = _verdict(before, after) if len(before) >= MIN_ROWS else "untested"
    return Finding(symmetry, column, verdict, before.mean().item(), after.mean().item(), len(before))


def _verdict(before: Tensor, after: Tensor) -> Verdict:
    error = before.mean().item()
    rise = (after - before).mean().item()
    is_significant = rise > STANDARD_ERRORS * (after - before).std().item() / len(before) ** 0.5
    is_large = rise > VARIANCE_MARGIN + ERROR_MARGIN * error
    mean_rise = _relative_rise(before, after)
    bulk_rise = min(mean_rise, _relative_rise(_bulk(before), _bulk(after)))

    if is_significant and (is_large or bulk_rise > BULK_RISE or mean_rise > MEAN_RISE):
        return "contradicted"
    is_doubtful = is_significant and (bulk_rise > DOUBTFUL_BULK_RISE or mean_rise > DOUBTFUL_MEAN_RISE)
    if is_doubtful or is_large or mean_rise > MEAN_RISE or not error < UNPREDICTABLE:
        return "untested"
    return "consistent"


def _relative_rise(before: Tensor, after: Tensor) -> float:
    """The rise of the mean error beyond what the network can resolve, in units of the error."""
    return ((after.mean() - before.mean() - RESOLUTION) / before.mean()).item()


def _bulk(errors: Tensor) -> Tensor:
    """The errors, with the worst ones cut down to the size of the others."""
    return errors.clamp(max=errors.quantile(BULK_SHARE))
