"""Permutation groups as arrays: `p[i]` is where point `i` goes, so `p[q]` is `p` after `q`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from scipy import sparse

from .matrices import Array, distance, fixed_random, is_mostly_zero

MAX_POINTS = 4096
"""A group is held as permutations if it moves the basis vectors to at most this many new places."""


def nearest(points: Array, vectors: Array) -> tuple[Array, Array]:
    """For each unit vector, the index of the nearest point and the distance to it."""
    index = np.argmax(_times_transpose(vectors, points), axis=1)
    return index, np.linalg.norm(points[index] - vectors, axis=1)


def _times_transpose(vectors: Array, matrix: Array) -> Array:
    """`vectors @ matrix.T`, which for large permutations need not take cubic time."""
    if len(vectors) > 64 and is_mostly_zero(matrix):
        return (sparse.csr_array(vectors) @ sparse.csr_array(matrix).T).toarray()
    return vectors @ matrix.T


def signed_moves(matrices: Array) -> Array | None:
    """`(matrices, 2n)`: how signed permutations `(matrices, n, n)` permute e_0, e_1, ..., -e_0, -e_1, ..."""
    if not np.isin(matrices, (-1, 0, 1)).all():
        return None
    size = matrices.shape[-1]
    moves = np.abs(matrices).argmax(1) + size * (matrices.sum(1) < 0)
    return np.concatenate([moves, (moves + size) % (2 * size)], axis=1)


def orbit_of_basis(generators: Array, tolerance: float) -> tuple[Array, Array] | None:
    """The images of the basis vectors (those first) and how the generators permute them, if finite."""
    degree = generators.shape[-1]
    limit = MAX_POINTS + 2 * degree
    points = np.empty((2 * limit, degree))
    points[:degree] = np.eye(degree)
    targets: list[list[Array]] = [[] for _ in generators]
    done, count = 0, degree
    while done < count:
        frontier, done = points[done:count], count
        for g, found in zip(generators, targets):
            images = _times_transpose(frontier, g)
            index, gaps = nearest(points[:count], images)
            new = np.flatnonzero(gaps > tolerance)
            index[new] = count + np.arange(len(new))
            points[index[new]] = images[new]
            found.append(index)
            count += len(new)
            if count > limit:
                return None
    permutations = np.array([np.concatenate(found) for found in targets])
    return None if distance(np.sort(permutations), np.arange(count)) else (points[:count].copy(), permutations)


def random_elements(permutations: Sequence[Array] | Array, random: Any, burn_in: int = 50) -> Iterator[Array]:
    """Nearly uniform elements, by product replacement. `burn_in` counts steps per generator."""
    slots = [permutations[k % len(permutations)] for k in range(max(10, len(permutations) + 4))]
    product = np.arange(len(slots[0]))
    steps = burn_in * len(slots)
    while True:
        for i, offset, k in (random.random((steps, 3)) * [len(slots), len(slots) - 1, len(slots)]).astype(int):
            slots[i] = slots[i][slots[(i + 1 + offset) % len(slots)]]
            product = product[slots[k]]
        steps = len(slots)
        yield product


def fixed_elements(permutations: Sequence[Array] | Array, count: int) -> list[Array]:
    return list(islice(random_elements(permutations, fixed_random()), count))


@dataclass(frozen=True)
class Enumeration:
    """What a breadth-first search from the identity reached: elements, or cosets."""

    items: list[Array]
    moves: Array
    """`moves[s, k]` is the item that generator `s` sends item `k` to."""
    parents: list[tuple[int, int]]
    """For each item after the first, the (generator, earlier item) that reached it."""


def enumerate_from(start: Array, permutations: Array, limit: int, canonical: Any = None) -> Enumeration | None:
    """Everything that the generators reach from `start`, or None if that is more than `limit`."""
    canonical = canonical or np.asarray
    items, parents = [canonical(start)], []
    seen = {items[0].tobytes(): 0}
    moves: list[list[int]] = [[] for _ in permutations]
    for position, item in enumerate(items):
        for s, permutation in enumerate(permutations):
            moved = canonical(permutation[item])
            moves[s].append(seen.setdefault(moved.tobytes(), len(items)))
            if len(seen) > len(items):
                items.append(moved)
                parents.append((s, position))
        if len(items) > limit:
            return None
    return Enumeration(items, np.array(moves), parents)
