"""A user's table, described by a YAML file, as a task."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import eqlayers as eq

from ..errors import InputError
from ..options import require_count
from ..tables.columns import encode, numeric_names
from ..tables.numbers import decimal_mark
from ..tables.schema import Schema, infer_schema
from ..tables.sheet import Sheet, read_sheet
from ..tables.spec import Spec, read_spec
from ..tables.summaries import refuse_summary_rows
from ..tables.trajectories import Trajectories
from .splitting import hold_out, split_episodes, split_in_time, splits_of
from .task import Splits, Task


def table(
    spec: str, val_fraction: float, test_fraction: float, seed: int, schema: dict[str, Any] | None = None
) -> Task:
    """The table that the YAML file `spec` describes.

    With the `schema` that a run saved, no file is read until `load`. That then takes the rows as the run did, and
    does not judge them again.
    """
    require_count("task.seed", seed, least=0)

    @cache
    def read() -> tuple[Spec, Sheet]:
        described = read_spec(Path(spec))
        trajectories = described.trajectories if schema is None else Schema.from_plain(schema).trajectories
        names = trajectories.names(described.inputs + described.targets)
        return described, read_sheet(described.file, names, described.encoding, described.sheet)

    layout = _new_schema(*read()) if schema is None else Schema.from_plain(schema)
    columns, trajectories = layout.inputs + layout.targets, layout.trajectories
    width = sum(column.size for column in layout.inputs)

    def load(rep: eq.Representation | None) -> Splits:
        described, sheet = read()
        mark = decimal_mark(sheet, numeric_names(columns), described.decimal, strict=schema is None)
        x, y = np.hsplit(encode(sheet, columns, mark), [width])
        if trajectories == Trajectories():
            return hold_out(x, y, val_fraction, test_fraction, seed, rep)
        episodes = trajectories.episodes(sheet)
        if trajectories.episode is None:
            parts = split_in_time(len(x), trajectories.history - 1, val_fraction, test_fraction)
        else:
            parts = split_episodes(np.hstack([x, y]), episodes, val_fraction, test_fraction, seed, rep)
        return splits_of(trajectories.windows(x, episodes), y, parts)

    identity = np.eye(sum(column.size for column in columns))
    rep = eq.groups.from_generators(list(layout.generators.values()) or [identity]).standard_representation
    return Task(
        trajectories.history * rep[:width],
        rep[width:],
        partial(load, rep),
        trajectories.past_columns(layout.inputs) + layout.inputs,
        layout.targets,
        inferred={"schema": layout.to_plain()},
        load_by_row=partial(load, None),
        trajectories=trajectories,
    )


def _new_schema(spec: Spec, sheet: Sheet) -> Schema:
    """The table's schema, with the exact generators that rounded ones stand for. A run saves these."""
    labels = [label for rules in spec.symmetries.values() for rule in rules for label in rule.named_labels]
    refuse_summary_rows(sheet, labels, spec.categorical)
    schema = infer_schema(spec, sheet)
    if not schema.generators:
        return schema
    try:
        group = eq.groups.from_generators(schema.generators.values(), name="`symmetries`")
    except ValueError as error:
        raise InputError(f"{spec.path}: {error}") from error
    return replace(schema, generators=dict(zip(schema.generators, group.generators, strict=True)))
