"""The YAML file that names a table's inputs, targets and symmetries.

It is read as a tree of text nodes: errors get line numbers, a repeated key is noticed, and columns or
labels such as `no`, `on` and `01` stay as they were written.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from ..errors import InputError, listing, suggestion
from .cells import fold, matches, tidy
from .trajectories import Trajectories

REQUIRED = ("file", "inputs", "targets")
OPTIONAL = ("symmetries", "categorical", "decimal", "encoding", "sheet", "episode", "history")
MAX_HISTORY = 1000


@dataclass(frozen=True)
class Rule:
    """One entry of a symmetry: new `columns` = `matrix` @ old `sources`, and labels renamed by `labels`."""

    where: str
    columns: tuple[str, ...]
    sources: tuple[str, ...]
    matrix: np.ndarray
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def named_labels(self) -> list[str]:
        """The labels on either side of the renaming."""
        return [*self.labels, *self.labels.values()]


@dataclass(frozen=True)
class Spec:
    """A table's description. Every column in it is spelled as in `inputs` or `targets`."""

    path: Path
    file: Path
    inputs: list[str]
    targets: list[str]
    categorical: list[str]
    symmetries: dict[str, list[Rule]]
    decimal: str | None
    encoding: str | None
    sheet: str | None
    trajectories: Trajectories


def read_spec(path: Path) -> Spec:
    """Parse and check the YAML file. The table's file is not opened."""
    entries: dict[str, Node] = {}
    for key, value in _pairs(_compose(path), f"the keys {listing(REQUIRED)}"):
        name = fold(_text(key))
        if name not in REQUIRED + OPTIONAL:
            raise _error(key, f"unknown key {name!r}. {suggestion(name, REQUIRED + OPTIONAL)}")
        if name in entries:
            raise _error(key, f"{name!r} is given twice. Keep one.")
        entries[name] = value
    entries = {name: node for name, node in entries.items() if node.value}
    if absent := [name for name in REQUIRED if name not in entries]:
        raise InputError(f"{path}: nothing is given for {listing(absent)}. Expected {listing(REQUIRED)}.")

    inputs, targets = _names(entries["inputs"]), _names(entries["targets"])
    columns = inputs + targets
    for index, name in enumerate(columns):
        if name in columns[:index]:
            node = entries["inputs" if index < len(inputs) else "targets"]
            raise _error(node, f"column {name!r} is listed twice. A column is one input or one target.")
    categorical = []
    if listed := entries.get("categorical"):
        categorical = [_column(listed, name, columns) for name in _names(listed)]
    symmetries = {}
    if generators := entries.get("symmetries"):
        for key, value in _pairs(generators, "named symmetries, such as `mirror: {x: -x}`"):
            rules = _pairs(value, f"the columns that {_text(key)!r} changes, such as `x: -x`")
            symmetries[_text(key)] = [_rule(column, image, columns) for column, image in rules]
    options = {key: _text(entries[key]) if key in entries else None for key in ("decimal", "encoding", "sheet")}
    trajectories = _trajectories(entries, columns)
    file = path.parent / Path(_text(entries["file"])).expanduser()
    return Spec(path, file, inputs, targets, categorical, symmetries, **options, trajectories=trajectories)


def _trajectories(entries: dict[str, Node], columns: list[str]) -> Trajectories:
    episode = _text(entries["episode"]) if "episode" in entries else None
    if episode is not None and matches(episode, columns):
        episode = _column(entries["episode"], episode, columns)
    history = _text(entries["history"]) if "history" in entries else "1"
    if not (history.isdecimal() and 0 < int(history) <= MAX_HISTORY):
        raise _error(entries["history"], f"found {history!r}. Expected a number of rows from 1 to {MAX_HISTORY}.")
    return Trajectories(episode, int(history))


def _compose(path: Path) -> Node:
    try:
        with path.open("rb") as stream:
            root = yaml.compose(stream, Loader=yaml.BaseLoader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise InputError(
            f"{path} is not valid YAML in UTF-8: {' '.join(str(error).split())}. "
            "Tabs and no-break spaces are common causes: use plain spaces."
        ) from error
    if root is None:
        raise InputError(f"{path} is empty. Expected the keys {listing(REQUIRED)}.")
    return root


def _where(node: Node) -> str:
    return f"{node.start_mark.name}, line {node.start_mark.line + 1}"


def _error(node: Node, problem: str) -> InputError:
    return InputError(f"{_where(node)}: {problem}")


def _found(node: Node) -> str:
    if isinstance(node, ScalarNode):
        return repr(node.value[:60]) if node.value else "nothing"
    return "a list" if isinstance(node, SequenceNode) else "`key: value` entries"


def _text(node: Node) -> str:
    if not isinstance(node, ScalarNode) or not node.value.strip():
        raise _error(node, f"found {_found(node)}. Expected a name.")
    return tidy(node.value)


def _names(node: Node) -> list[str]:
    return [_text(item) for item in node.value] if isinstance(node, SequenceNode) else [_text(node)]


def _pairs(node: Node, expected: str) -> list[tuple[Node, Node]]:
    if not isinstance(node, MappingNode):
        raise _error(node, f"found {_found(node)}. Expected {expected}, with a plain space after each colon.")
    seen = set()
    for key, _ in node.value:
        names = tuple(_names(key))
        if names in seen:
            raise _error(key, f"{listing(names)} is given twice. Keep one.")
        seen.add(names)
    return node.value


def _column(node: Node, name: str, columns: list[str]) -> str:
    found = matches(name, columns)
    if len(found) != 1:
        raise _error(node, f"unknown column {name!r}: not in inputs or targets. {suggestion(name, columns)}")
    return columns[found[0]]


def _rule(key: Node, value: Node, columns: list[str]) -> Rule:
    names = _names(key)
    if len(names) == 1 and not matches(names[0], columns):
        names = [tidy(name) for name in names[0].split(",")]
    changed = tuple(_column(key, name, columns) for name in names)
    if len(changed) > 1 or isinstance(value, SequenceNode):
        return Rule(_where(key), changed, changed, _matrix(value, len(changed)))
    if isinstance(value, MappingNode):
        source, renaming = changed[0], value
        if len(value.value) == 1 and isinstance(value.value[0][1], MappingNode):
            name, renaming = value.value[0]
            source = _column(name, _text(name), columns)
        labels = {_text(old): _text(new) for old, new in _pairs(renaming, "`old label: new label`")}
        return Rule(_where(key), changed, (source,), np.eye(1), labels)
    source, sign = _text(value), 1.0
    if source[0] in "+-−–" and not matches(source, columns):
        source, sign = source[1:].strip(), 1.0 if source[0] == "+" else -1.0
    return Rule(_where(key), changed, (_column(value, source, columns),), sign * np.eye(1))


def _matrix(node: Node, size: int) -> np.ndarray:
    expected = f"Expected a {size} × {size} matrix of plain numbers, row by row: [[0, -1], [1, 0]] for two."
    if not isinstance(node, SequenceNode):
        raise _error(node, f"found {_found(node)}. {expected}")
    rows = [_names(row) for row in node.value]
    if [len(row) for row in rows] != [size] * size:
        raise _error(node, f"found rows of {[len(row) for row in rows]} entries. {expected}")
    try:
        return np.array([[float(entry.replace("−", "-")) for entry in row] for row in rows])
    except ValueError as error:
        raise _error(node, f"{error}. {expected}") from error
