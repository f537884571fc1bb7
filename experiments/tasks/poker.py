"""Naming a five-card poker hand. Renaming the suits (S4) or reordering the cards does not change it.

Columns and classes are those of the UCI Poker Hand data (Cattral and Oppacher, CC BY 4.0).
"""

from pathlib import Path

import numpy as np

import eqlayers as eq

from ..options import require_count
from ..tables.columns import Column, encode
from ..tables.sheet import read_sheet
from .splitting import hold_out
from .task import Splits, Task

CARDS, SUITS, RANKS, CLASSES = 5, 4, 13, 10
INPUTS = tuple(
    Column(f"{letter}{card}", tuple(str(value) for value in range(1, count + 1)))
    for card in range(1, CARDS + 1)
    for letter, count in (("S", SUITS), ("C", RANKS))
)
TARGETS = (Column("label", tuple(str(value) for value in range(CLASSES))),)


def poker(file: str | None, hands: int, val_fraction: float, test_fraction: float, seed: int) -> Task:
    """Five tokens, each a one-hot suit and a one-hot rank → one of ten classes.

    The hands come from `file` (columns `S1, C1, ..., S5, C5, label`), or else `hands` of them are dealt.
    """
    require_count("task.hands", hands)
    require_count("task.seed", seed, least=0)
    group = eq.groups.symmetric(SUITS)
    card = group.standard_representation + RANKS * group.trivial_representation

    def load() -> Splits:
        if file is None:
            x, y = _deal(hands, np.random.default_rng(seed))
        else:
            sheet = read_sheet(Path(file), [column.name for column in INPUTS + TARGETS])
            x, y = encode(sheet, INPUTS, "."), encode(sheet, TARGETS, ".")
        return hold_out(x, y, val_fraction, test_fraction, seed)

    return Task(CARDS * card, CLASSES * group.trivial_representation, load, INPUTS, TARGETS, token_rep=card)


def classify(suits: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Classes 0 (nothing) to 9 (royal flush) of hands given as (hands, 5) integers; rank 0 is the ace."""
    pairs = ((ranks[:, :, None] == ranks[:, None, :]).sum(axis=(1, 2)) - CARDS) // 2
    flush = (suits == suits[:, :1]).all(axis=1)
    ace_high = (np.sort(ranks, axis=1) == [0, 9, 10, 11, 12]).all(axis=1)
    straight = ace_high | ((pairs == 0) & (np.ptp(ranks, axis=1) == CARDS - 1))
    # Up to three of a kind, the number of equal-rank pairs of cards is the class itself.
    return np.select(
        [flush & ace_high, flush & straight, pairs == 6, pairs == 4, flush, straight],
        [9, 8, 7, 6, 5, 4],
        default=pairs,
    )


def _deal(hands: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    cards = rng.permuted(np.tile(np.arange(SUITS * RANKS), (hands, 1)), axis=1)[:, :CARDS]
    # The same five cards in another order are the same sample, and must not land in two splits.
    _, first = np.unique(np.sort(cards, axis=1), axis=0, return_index=True)
    suits, ranks = np.divmod(cards[first], RANKS)
    tokens = np.concatenate([np.eye(SUITS)[suits], np.eye(RANKS)[ranks]], axis=-1)
    return tokens.reshape(len(first), -1), np.eye(CLASSES)[classify(suits, ranks)]
