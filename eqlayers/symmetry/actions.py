"""Functions from a group element to a matrix.

A representation's action is a `functools.partial` of these, never a closure, so that it pickles.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from .matrices import Array

Action = Callable[[Any], Array]


def standard(g: Array) -> Array:
    return g


def trivial(g: Any) -> Array:
    return np.ones((1, 1))


def after(include: Callable[[Any], Any], action: Action, g: Any) -> Array:
    """The action of a subgroup's element, which `include` takes to the group's."""
    return action(include(g))


def determinant(action: Action, g: Any) -> Array:
    return np.sign(np.linalg.det(action(g))).reshape(1, 1)


def unsigned(action: Action, g: Any) -> Array:
    return np.abs(action(g))


def on_coordinates(action: Action, index: Array, g: Any) -> Array:
    return action(g)[np.ix_(index, index)]


def relabelled(action: Action, index: Array, signs: Array, g: Any) -> Array:
    return on_coordinates(action, index, g) * np.outer(signs, signs)


def on_subspace(action: Action, basis: Array, g: Any) -> Array:
    return basis.T @ action(g) @ basis


def on_blocks(action: Action, block_size: int, g: Any) -> Array:
    """The permutation of consecutive blocks of coordinates that the action makes."""
    matrix = action(g)
    blocks = len(matrix) // block_size
    return np.square(matrix).reshape(blocks, block_size, blocks, block_size).sum((1, 3)) / block_size


def of_factor(action: Action, index: Array, g: Array) -> Array:
    """The action of one diagonal block of `g`."""
    return action(g[np.ix_(index, index)])


def from_irreps(irreps: Sequence[Action], change_of_basis: Array, g: Any) -> Array:
    return change_of_basis @ block_diag(*(irrep(g) for irrep in irreps)) @ change_of_basis.T


def on_pairs(first: Action, second: Action, i: Array, j: Array, g: Any) -> Array:
    """The rows and columns `(i, j)` of a Kronecker product, without forming the rest."""
    return first(g)[np.ix_(i, i)] * second(g)[np.ix_(j, j)]


def on_square(action: Action, sign: int, g: Any) -> Array:
    """The action on the orthonormal basis `e_i e_j + sign * e_j e_i`, `i <= j`."""
    matrix = action(g)
    i, j = np.triu_indices(len(matrix), k=0 if sign > 0 else 1)
    both = matrix[np.ix_(i, i)] * matrix[np.ix_(j, j)] + sign * matrix[np.ix_(i, j)] * matrix[np.ix_(j, i)]
    weight = np.where(i == j, np.sqrt(0.5), 1.0)
    return weight[:, None] * both * weight
