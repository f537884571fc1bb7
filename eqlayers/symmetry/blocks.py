"""Split a user's generator matrices into fields, in time proportional to their nonzero entries."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from . import actions
from .field import Field, check_field_size
from .limits import check_field_entries
from .matrices import EXACT, Array, components, orthogonality_defect
from .permutations import enumerate_from, signed_moves


def distinct_blocks(matrices: Sequence[Any]) -> Iterator[tuple[Array, Array]]:
    """Each distinct diagonal block of sparse matrices, `(matrices, size, size)`, and where it is, `(copies, size)`."""
    noise = 1e-13 if max(map(orthogonality_defect, matrices)) < EXACT else 1e-6
    blocks = components(sum(abs(matrix) > noise for matrix in matrices))
    sizes = np.array([len(block) for block in blocks])
    check_field_size(sizes.max(), "This representation")
    coordinates = np.concatenate(blocks)
    owner, place = np.empty_like(coordinates), np.empty_like(coordinates)
    owner[coordinates] = np.repeat(np.arange(len(blocks)), sizes)
    place[coordinates] = np.arange(len(coordinates)) - np.repeat(np.cumsum(sizes) - sizes, sizes)

    # One row for each entry: its block, its matrix, its row and column within the block, and its value.
    tables = []
    for number, matrix in enumerate(matrix.tocoo() for matrix in matrices):
        numbers = np.full(matrix.nnz, number)
        table = np.column_stack([owner[matrix.row], numbers, place[matrix.row], place[matrix.col], matrix.data])
        tables.append(table[owner[matrix.row] == owner[matrix.col]])
    entries = np.concatenate(tables)
    entries = entries[np.argsort(entries[:, 0], kind="stable")]
    stops = np.searchsorted(entries[:, 0], np.arange(1, len(blocks)))

    copies: dict[bytes, list[Array]] = {}
    for block, table in zip(blocks, np.split(entries[:, 1:], stops)):
        copies.setdefault(table.tobytes(), []).append(block)
    check_field_entries(sum(len(found[0]) ** 2 for found in copies.values()), "This representation")
    for key, found in copies.items():
        table = np.frombuffer(key).reshape(-1, 4)
        images = np.zeros((len(matrices), len(found[0]), len(found[0])))
        images[tuple(table[:, :3].T.astype(int))] = table[:, 3]
        yield images, np.stack(found)


class Relabellings:
    """Builds fields from generator matrices. A signed permutation that only relabels an earlier one reuses it.

    Args:
        build: Checks the matrices against the group's relations, which is slow, and gives their field.
    """

    def __init__(self, build: Callable[[Array], Field]) -> None:
        self._build = build
        self._known: dict[bytes, tuple[Field, Array]] = {}

    def field(self, images: Array) -> Field:
        if (moves := signed_moves(images)) is None:
            return self._build(images)
        size = images.shape[-1]
        listing = enumerate_from(np.zeros(1, dtype=moves.dtype), moves, 2 * size)
        assert listing is not None
        visited = np.concatenate(listing.items)  # Among the vectors e_0, e_1, ..., -e_0, -e_1, ...
        if (key := listing.moves.tobytes()) not in self._known:
            self._known[key] = self._build(images), visited
            return self._known[key][0]
        first, first_visited = self._known[key]
        index, signs = np.empty(size, dtype=np.int64), np.empty(size)
        index[visited % size] = first_visited % size
        signs[visited % size] = np.where(visited // size == first_visited // size, 1, -1)
        relabelled = first.images[:, index[:, None], index] * np.outer(signs, signs) if first.size == size else None
        if relabelled is None or not np.array_equal(relabelled[: len(images)], images):
            return self._build(images)
        return Field(first.symmetry, partial(actions.relabelled, first, index, signs), relabelled)
