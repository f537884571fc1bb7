"""A table's columns and the matrices by which its symmetries act on their coordinates."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ..errors import InputError, listing
from .cells import matches
from .columns import Column, blocks
from .labels import find_labels, holds_text, unseen_labels
from .sheet import Sheet
from .spec import Rule, Spec
from .trajectories import Trajectories

# Admits sines and cosines typed to four decimals, which the group then polishes.
ORTHOGONALITY_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Schema:
    """All that a model needs to know of a table. Generators act on (inputs, targets), side by side."""

    inputs: tuple[Column, ...]
    targets: tuple[Column, ...]
    generators: dict[str, np.ndarray]
    trajectories: Trajectories = field(default_factory=Trajectories)

    def to_plain(self) -> dict[str, Any]:
        """Lists, text and numbers only, for a checkpoint."""
        return {
            "inputs": {column.name: list(column.labels) for column in self.inputs},
            "targets": {column.name: list(column.labels) for column in self.targets},
            "generators": {name: matrix.tolist() for name, matrix in self.generators.items()},
            "trajectories": asdict(self.trajectories),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Schema":
        """The inverse of `to_plain`."""
        inputs, targets = (
            tuple(Column(name, tuple(labels)) for name, labels in plain[side].items()) for side in ("inputs", "targets")
        )
        generators = {name: np.array(rows) for name, rows in plain["generators"].items()}
        return cls(inputs, targets, generators, Trajectories(**plain.get("trajectories", {})))


def infer_schema(spec: Spec, sheet: Sheet) -> Schema:
    """Decide which columns are categorical, collect their labels, and turn each symmetry into a matrix."""
    for name, rules in spec.symmetries.items():
        _check_columns(name, rules, spec.inputs)
    labels = _labels(spec, sheet)
    inputs, targets = (
        tuple(Column(name, labels.get(name, ())) for name in names) for names in (spec.inputs, spec.targets)
    )
    generators = {name: _generator(rules, inputs + targets) for name, rules in spec.symmetries.items()}
    return Schema(inputs, targets, generators, spec.trajectories)


def _check_columns(symmetry: str, rules: list[Rule], inputs: list[str]) -> None:
    """Each changed column must get one new value, and give its old value to one column."""
    changed: list[str] = []
    for rule in rules:
        if len({name in inputs for name in rule.columns + rule.sources}) > 1:
            names = listing(dict.fromkeys(rule.columns + rule.sources))
            raise InputError(f"{rule.where}: {names} mix inputs with targets. Keep the two apart.")
        for name in rule.columns:
            if name in changed:
                raise InputError(f"{rule.where}: {symmetry!r} changes column {name!r} twice. Keep one.")
            changed.append(name)
    sources = [name for rule in rules for name in rule.sources]
    for rule in rules:
        for name in rule.columns:
            if name not in sources:
                raise InputError(
                    f"{rule.where}: {symmetry!r} is not invertible: column {name!r} is overwritten and no "
                    "column receives its old value. Write out both halves of a swap, as in `a: b` and `b: a`."
                )


def _labels(spec: Spec, sheet: Sheet) -> dict[str, tuple[str, ...]]:
    """The labels of each categorical column. Columns that move into one another share theirs."""
    rules = [rule for symmetry in spec.symmetries.values() for rule in symmetry]
    families = {name: {name} for name in spec.inputs + spec.targets}
    for rule in rules:
        merged = set().union(*(families[name] for name in rule.columns + rule.sources))
        families.update(dict.fromkeys(merged, merged))

    labels: dict[str, tuple[str, ...]] = {}
    for name, family in families.items():
        if name in labels:
            continue
        renamings = [rule for rule in rules if rule.labels and rule.columns[0] in family]
        declared = not family.isdisjoint(spec.categorical)
        if declared or renamings or all(holds_text(sheet, member) for member in family):
            seen = set().union(*(find_labels(sheet, member, declared) for member in sorted(family)))
            unseen = unseen_labels(renamings, sorted(seen))
            labels.update(dict.fromkeys(family, tuple(sorted(seen | unseen))))
    return labels


def _generator(rules: list[Rule], columns: tuple[Column, ...]) -> np.ndarray:
    labels = {column.name: column.labels for column in columns}
    coordinates = {column.name: np.arange(block.start, block.stop) for column, block in blocks(columns)}
    matrix = np.eye(sum(column.size for column in columns))
    for rule in rules:
        new, old = (np.concatenate([coordinates[n] for n in names]) for names in (rule.columns, rule.sources))
        shared = labels[rule.columns[0]]
        matrix[new] = 0.0
        matrix[np.ix_(new, old)] = _renaming(rule, shared) if shared else _orthogonal(rule)
    return matrix


def _orthogonal(rule: Rule) -> np.ndarray:
    gap = np.abs(rule.matrix @ rule.matrix.T - np.eye(len(rule.matrix))).max()
    if not gap <= ORTHOGONALITY_TOLERANCE:
        singular = np.isfinite(gap) and np.linalg.matrix_rank(rule.matrix) < len(rule.matrix)
        raise InputError(
            f"{rule.where}: the matrix for {listing(rule.columns)} is not "
            f"{'invertible' if singular else 'orthogonal'} (M Mᵀ differs from the identity by {gap:.2g}). "
            "Expected a rotation or reflection, with four decimals or more."
        )
    return rule.matrix


def _renaming(rule: Rule, labels: tuple[str, ...]) -> np.ndarray:
    """The permutation of one-hot coordinates that sends each old label to its new one."""
    if rule.matrix.tolist() != [[1.0]]:
        raise InputError(
            f"{rule.where}: a sign or a matrix cannot act on the labels in {listing(rule.sources)} "
            f"({listing(labels, 4)}). Rename labels with a map such as {{left: right, right: left}}."
        )
    images = np.arange(len(labels))
    for old, new in rule.labels.items():
        found = matches(old, labels) + matches(new, labels)
        if len(found) != 2:
            raise InputError(f"{rule.where}: `{old}: {new}` is ambiguous among {listing(labels)}.")
        images[found[0]] = found[1]
    if lost := [label for index, label in enumerate(labels) if index not in images]:
        raise InputError(
            f"{rule.where}: the label map of {rule.columns[0]!r} is not invertible: nothing becomes "
            f"{listing(lost)}. Write out both halves of a swap, as in {{left: right, right: left}}."
        )
    return np.eye(len(labels))[:, images]
