"""Signed permutations of named coordinates, from patterns with wildcards."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .matrices import Array


def matrices_from_names(names: Sequence[str], swap: Any, flip: Any, generators: int) -> list[Array]:
    """One matrix for each generator. The arguments are those of `MatrixGroup.signed_permutation`."""
    if isinstance(names, str) or not (len(names) and all(isinstance(name, str) for name in names)):
        raise TypeError(f"names is a list of one or more strings, got {names!r}.")
    names = list(names)
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"The names {repeated} occur more than once.")
    cycles = _per_generator("swap", swap, generators, depth=2)
    flips = _per_generator("flip", flip, generators, depth=1)
    return [np.eye(len(names))[:, _targets(names, own)] * _signs(names, flipped) for own, flipped in zip(cycles, flips)]


def _depth(value: Any) -> int:
    """How many lists lie around the strings. A dictionary is a list of pairs."""
    if isinstance(value, str):
        return 0
    if isinstance(value, Mapping):
        return 2
    if not isinstance(value, Sequence):
        raise TypeError(f"Expected names or lists of them, got {value!r}.")
    return 1 + max((_depth(each) for each in value if each is not None), default=0)


def _per_generator(option: str, value: Any, generators: int, depth: int) -> list[Any]:
    """For each generator, a value of that depth."""
    if not value:
        return [()] * generators
    entries = list(value) if _depth(value) > depth else [value]
    if len(entries) != generators:
        raise ValueError(
            f"The group has {generators} generator(s), and `{option}` is given for {len(entries)}. Give a list with "
            "one entry for each, in their order, such as swap=[{'FL_*': 'FR_*'}, {}] and flip=[['*_hip'], []]."
        )
    entries = [list(entry.items()) if isinstance(entry, Mapping) else entry or () for entry in entries]
    return [[entry] if entry and _depth(entry) < depth else entry for entry in entries]


def _matches(names: list[str], pattern: str) -> dict[tuple[str, ...], int]:
    """The positions of the names that fit a pattern, by what its wildcards stand for."""
    expression = re.escape(pattern).replace(r"\*", "(.*)").replace(r"\?", "(.)")
    found = {match.groups(): k for k, name in enumerate(names) if (match := re.fullmatch(expression, name))}
    if not found:
        raise ValueError(f"{pattern!r} matches none of the names {names}. `*` stands for any text.")
    return found


def _targets(names: list[str], cycles: Sequence[Sequence[str]]) -> list[int]:
    targets: dict[int, int] = {}
    for cycle in cycles:
        if isinstance(cycle, str) or len(cycle) < 2:
            raise ValueError(f"swap takes pairs of patterns, such as ('left_*', 'right_*'); got {cycle!r}.")
        for pattern, following in zip(cycle, [*cycle[1:], cycle[0]]):
            partners = _matches(names, following)
            for wildcards, position in _matches(names, pattern).items():
                if wildcards not in partners:
                    raise ValueError(f"{names[position]!r} matches {pattern!r}, but has no partner in {following!r}.")
                if targets.setdefault(position, partners[wildcards]) != partners[wildcards]:
                    raise ValueError(
                        f"swap sends {names[position]!r} both to {names[targets[position]]!r} and to "
                        f"{names[partners[wildcards]]!r}. Give a longer cycle as one tuple."
                    )
    return [targets.get(position, position) for position in range(len(names))]


def _signs(names: list[str], patterns: Sequence[str]) -> Array:
    signs = np.ones(len(names))
    for pattern in patterns:
        signs[list(_matches(names, pattern).values())] = -1
    return signs
