"""Does the data contradict a declared symmetry?

An unconstrained network f is fitted to the table. If g is a symmetry, then on held-out rows f(g·x) predicts
g·y as well as g·f(x) does; a target column in which it does clearly worse, measured against the
network's own error, is contradicted. That comparison is fair only where g·x could itself be a row of the table,
since elsewhere f is guessing. So a second network learns to tell real inputs from moved ones, and the rows whose
image it finds foreign are left out.
"""

import os
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import eqlayers as eq
from eqlayers.symmetry import RepresentationLike
from eqlayers.symmetry.representation import check_same_group

from ..errors import InputError
from ..networks.metrics import outputs
from ..networks.scaling import ScaledModel
from ..options import configure
from ..tables.columns import Column, blocks
from ..tables.schema import Schema
from ..tasks import Split, Splits, Task, table
from ..tasks.splitting import hold_out, split_episodes, splits_of
from ..training import fit
from .suspects import foreign_parts, parts_of, repairing_parts

Verdict = Literal["consistent", "contradicted", "untested"]

TRAINING = (
    "model=plain_mlp",
    "model.hidden=[128,128,128]",
    "trainer.max_epochs=-1",
    "min_steps_per_epoch=25",
)
VAL_FRACTION, TEST_FRACTION = 0.1, 0.3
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
    suspects: tuple[str, ...] = ()
    """From `check_data`: the inputs or targets whose representation is likely to be wrong, the likeliest first."""


class Findings(list[Finding]):
    """Print them for a table and a conclusion."""

    def __str__(self) -> str:
        return report(self)


def check_symmetries(spec: str | os.PathLike[str], steps: int = 2000) -> Findings:
    """Test each symmetry in the YAML file `spec` against each target column, training for `steps` steps."""
    task = table(str(spec), VAL_FRACTION, TEST_FRACTION, seed=0)
    generators = Schema.from_plain(task.inferred["schema"]).generators
    if not generators:
        raise InputError(f"{spec} declares no symmetry to check. Add one under `symmetries`.")
    targets = {column.name: block for column, block in blocks(task.targets)}
    return _check(task, list(generators), targets, None, steps)


def check_data(
    x: Any, y: Any, in_rep: RepresentationLike, out_rep: RepresentationLike, *, episodes: Any = None, steps: int = 2000
) -> Findings:
    """Test each generator of the group against each named part of `y`, and name the parts that are at fault.

    Args:
        x: Recorded inputs `(..., in_rep.size)`, as a tensor or an array.
        y: What they determine, such as the next state, `(..., out_rep.size)`.
        episodes: A label for each sample. Those with the same stay in one split, as neighbours in time should.
    """
    in_rep, out_rep = eq.as_representation(in_rep), eq.as_representation(out_rep)
    check_same_group(in_rep, out_rep)
    x, y = (rep.checked(torch.as_tensor(own)).detach().cpu().double() for rep, own in ((in_rep, x), (out_rep, y)))
    if x.shape[:-1] != y.shape[:-1] or not (x.numel() and x.isfinite().all() and y.isfinite().all()):
        raise InputError(f"Expected finite x and y with the same samples; got {tuple(x.shape)} and {tuple(y.shape)}.")
    inputs, targets = x.reshape(-1, in_rep.size).numpy(), y.reshape(-1, out_rep.size).numpy()
    if episodes is None:
        data = hold_out(inputs, targets, VAL_FRACTION, TEST_FRACTION, seed=0)
    else:
        labels = np.asarray(episodes.cpu() if isinstance(episodes, Tensor) else episodes)
        try:
            numbers = np.unique(np.broadcast_to(labels, x.shape[:-1]).ravel(), return_inverse=True)[1]
        except ValueError as error:
            raise InputError(
                f"episodes has the shape {labels.shape}, which does not broadcast to {tuple(x.shape[:-1])}."
            ) from error
        rows = np.hstack([inputs, targets])
        data = splits_of(inputs, targets, split_episodes(rows, numbers, VAL_FRACTION, TEST_FRACTION, 0, None))
    names = [f"generator {number}" for number in range(len(in_rep.symmetry.generators))]
    return _check(Task(in_rep, out_rep, lambda: data), names, parts_of(out_rep, "y"), parts_of(in_rep, "x"), steps)


def _check(
    task: Task, names: list[str], targets: dict[str, slice], inputs: dict[str, slice] | None, steps: int
) -> Findings:
    """`names` are those of the group's generators. With `inputs`, it looks for suspects too."""
    data, reps = task.load(), (task.in_rep, task.out_rep)
    moves = [tuple(torch.from_numpy(rep(g)).T for rep in reps) for g in task.in_rep.symmetry.generators]
    model = _fit(replace(task, load=lambda: data), steps)
    critic = _fit(_real_or_moved(task, data, [on_inputs for on_inputs, _ in moves]), steps // 4)

    findings = Findings()
    for index, (name, (on_inputs, on_targets)) in enumerate(zip(names, moves, strict=True), start=1):
        moved_x, moved_y = data.test.x @ on_inputs, data.test.y @ on_targets
        logits = outputs(critic, moved_x)
        familiar = logits[:, 0] - logits[:, index] > MIN_LOG_DENSITY_RATIO
        before = (_expected(model, data.test.x) @ on_targets - moved_y).square()
        after = (_expected(model, moved_x) - moved_y).square()
        own = []
        for target, block in targets.items():
            variance = max(moved_y[:, block].var(dim=0).sum().item(), 1e-4 * _scale(model, block) ** 2)
            errors = (squares[familiar, block].sum(dim=1) / variance for squares in (before, after))
            own.append(_judge(name, target, *errors))
        if inputs is not None:
            suspects = foreign_parts(data.test.x, on_inputs, inputs) if familiar.float().mean() < 0.5 else []
            if wrong := {found.column: targets[found.column] for found in own if found.verdict == "contradicted"}:
                suspects += repairing_parts(model, data.test.x[familiar], (on_inputs, on_targets), inputs, wrong)
            own = [f if f.verdict == "consistent" else replace(f, suspects=tuple(dict.fromkeys(suspects))) for f in own]
        findings += own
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
    for symmetry, suspects in {f.symmetry: f.suspects for f in findings if f.suspects}.items():
        lines.append(f"Under {symmetry!r}, the fault is likely in the {' or the '.join(suspects)}.")
    if all(f.verdict == "consistent" for f in findings):
        lines.append("The data agrees with every declared symmetry.")
    return "\n".join(lines)


def _fit(task: Task, steps: int) -> Any:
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
