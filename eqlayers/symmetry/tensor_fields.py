"""The fields that the tensor product of two fields falls into, in its own coordinates."""

from functools import partial

import numpy as np
from scipy import sparse

from . import actions
from .field import MAX_FIELD_SIZE, Field, check_field_size
from .matrices import Array, components


def is_scalar(field: Field) -> bool:
    return field.size == 1 and field.is_permutation


def product_blocks(first: Field, second: Field) -> list[Array]:
    """The coordinates of each field in the tensor product of two fields."""
    if is_scalar(first) or is_scalar(second):
        return [np.arange(first.size * second.size)]
    what = f"The product of {first} and {second}"
    count = len(first.symmetry.generators)
    pairs = [(np.abs(a) > 1e-13, np.abs(b) > 1e-13) for a, b in zip(first.images[:count], second.images[:count])]
    if max(int(a.sum()) * int(b.sum()) for a, b in pairs) > MAX_FIELD_SIZE**2:
        check_field_size(first.size * second.size, what)
    blocks = components(sum(sparse.kron(sparse.csr_array(a), sparse.csr_array(b)) for a, b in pairs))
    check_field_size(max(map(len, blocks)), what)
    return blocks


def product_field(first: Field, second: Field, i: Array, j: Array) -> Field:
    """The field of a tensor product that occupies the pairs of coordinates `(i, j)`."""
    for scalar, other in ((first, second), (second, first)):
        if is_scalar(scalar):
            return other
    images = first.images[:, i[:, None], i] * second.images[:, j[:, None], j]
    return first.symmetry.field(partial(actions.on_pairs, first, second, i, j), [first, second], images)
