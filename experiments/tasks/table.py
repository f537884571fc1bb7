"""A user's table, described by a YAML file, as a task."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import eqlayers as eq

from ..errors import InputError
from ..options import require_count
from ..tables.columns import encode_samples, numeric_names
from ..tables.numbers import decimal_mark
from ..tables.schema import Schema, infer_schema
from ..tables.sheet import Sheet, read_sheet
from ..tables.spec import Spec, read_spec
from .task import Splits, Task, hold_out


def table(
    spec: str, val_fraction: float, test_fraction: float, seed: int, schema: dict[str, Any] | None = None
) -> Task:
    """The table that the YAML file `spec` describes. With a saved `schema`, no file is read until `load`."""
    require_count("task.seed", seed, least=0)

    @cache
    def read() -> tuple[Spec, Sheet]:
        described = read_spec(Path(spec))
        names = described.inputs + described.targets
        labels = [label for rules in described.symmetries.values() for rule in rules for label in rule.named_labels]
        sheet = read_sheet(described.file, names, described.encoding, described.sheet, described.categorical, labels)
        return described, sheet

    layout = infer_schema(*read()) if schema is None else Schema.from_plain(schema)
    columns = layout.inputs + layout.targets
    width = sum(column.size for column in layout.inputs)

    def load(rep: eq.Representation | None) -> Splits:
        described, sheet = read()
        mark = decimal_mark(sheet, numeric_names(columns), described.decimal)
        x, y = np.hsplit(encode_samples(sheet, columns, mark), [width])
        return hold_out(x, y, val_fraction, test_fraction, seed, rep)

    identity = np.eye(sum(column.size for column in columns))
    try:
        both = eq.groups.from_generators(list(layout.generators.values()) or [identity])
    except ValueError as error:
        raise InputError(f"{spec}: the symmetries do not make a group. {error}") from error
    rep = both.standard_representation
    return Task(
        rep[:width],
        rep[width:],
        partial(load, rep),
        layout.inputs,
        layout.targets,
        inferred={"schema": layout.to_plain()},
        load_by_row=partial(load, None),
    )
