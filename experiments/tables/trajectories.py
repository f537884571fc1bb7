"""Rows that follow one another in time: their episodes, and windows of past rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..errors import InputError
from .cells import MISSING, fold
from .columns import ZERO_DECIMALS, Column
from .sheet import Sheet

MAX_WINDOW_VALUES = 2**29
"""Of all windows together, which then take 4 GB."""


@dataclass(frozen=True)
class Trajectories:
    """How a table's rows belong together. An episode's rows are in the order of time, but others may lie between.

    Attributes:
        episode: The column that names each row's episode.
        history: The rows of one input: the row itself and those before it, from old to new.
    """

    episode: str | None = None
    history: int = 1

    def names(self, columns: Sequence[str]) -> list[str]:
        """The columns that a file needs."""
        return list(dict.fromkeys([*columns, *([self.episode] if self.episode else [])]))

    def past_columns(self, inputs: Sequence[Column]) -> tuple[Column, ...]:
        """Those of a window before its own row, named as in `angle[-2]`."""
        ages = range(self.history - 1, 0, -1)
        return tuple(replace(column, name=f"{column.name}[-{age}]") for age in ages for column in inputs)

    def episodes(self, sheet: Sheet) -> np.ndarray:
        """A number for each row's episode. Without the column, the whole table is one."""
        if self.episode is None:
            return np.zeros(len(sheet.frame), dtype=int)
        numbers, cells = pd.factorize(np.array(sheet.cells(self.episode), dtype=object))
        for cell in filter(MISSING.fullmatch, cells):
            raise sheet.error(self.episode, cell, "the episode is missing. Fill it in for every row.")
        same = np.array([fold(ZERO_DECIMALS.sub(r"\1", cell)) for cell in cells], dtype=object)
        return pd.factorize(same)[0][numbers]

    def windows(self, x: np.ndarray, episodes: np.ndarray) -> np.ndarray:
        """`(rows, width)` to `(rows, history * width)`. Before its start, an episode repeats its first row."""
        if x.size * self.history > MAX_WINDOW_VALUES:
            raise InputError(
                f"history: {self.history} makes {x.size * self.history:,} input values of this table, and the limit is "
                f"{MAX_WINDOW_VALUES:,}. Use a shorter history, or fewer rows."
            )
        order = np.argsort(episodes, kind="stable")
        starts = np.searchsorted(episodes[order], episodes[order])
        past = np.maximum(np.arange(len(x))[:, None] - np.arange(self.history)[::-1], starts[:, None])
        return x[order[past][np.argsort(order)]].reshape(len(x), -1)
