"""The fields that the tensor product of two fields falls into, in its own coordinates."""

from functools import lru_cache, partial

import numpy as np
from scipy import sparse

from . import actions
from .field import MAX_FIELD_SIZE, Field, FieldGroup, check_field_size
from .matrices import Array, components

_MAX_SHARED_SIZE = 256
"""Products up to this size are remembered, so that the kernels of a network decompose each of them once."""


def is_scalar(field: Field) -> bool:
    return field.size == 1 and field.is_permutation


def product_blocks(first: Field, second: Field) -> list[Array]:
    """The coordinates of each field in the tensor product of two fields."""
    if is_scalar(first) or is_scalar(second):
        return [np.arange(first.size * second.size)]
    if first.size * second.size <= _MAX_SHARED_SIZE:
        return _shared_product(first.symmetry, first, second)[0]
    return _blocks(first, second)


def _blocks(first: Field, second: Field) -> list[Array]:
    what = f"The product of {first} and {second}"
    count = len(first.symmetry.generators)
    pairs = [(np.abs(a) > 1e-13, np.abs(b) > 1e-13) for a, b in zip(first.images[:count], second.images[:count])]
    if max(int(a.sum()) * int(b.sum()) for a, b in pairs) > MAX_FIELD_SIZE**2:
        check_field_size(first.size * second.size, what)
    blocks = components(sum(sparse.kron(sparse.csr_array(a), sparse.csr_array(b)) for a, b in pairs))
    check_field_size(max(map(len, blocks)), what)
    return blocks


def product_fields(first: Field, second: Field, blocks: list[Array]) -> list[Field]:
    """The fields of a tensor product, which lie on its `product_blocks`."""
    for scalar, other in ((first, second), (second, first)):
        if is_scalar(scalar):
            return [other]
    if first.size * second.size <= _MAX_SHARED_SIZE:
        return _shared_product(first.symmetry, first, second)[1]
    return _fields_on(blocks, first, second)


@lru_cache(maxsize=64)
def _shared_product(symmetry: FieldGroup, first: Field, second: Field) -> tuple[list[Array], list[Field]]:
    """The group is an argument since fields with equal matrices are equal, whatever their groups."""
    blocks = _blocks(first, second)
    return blocks, _fields_on(blocks, first, second)


def _fields_on(blocks: list[Array], first: Field, second: Field) -> list[Field]:
    fields = []
    for i, j in (np.divmod(block, second.size) for block in blocks):
        images = first.images[:, i[:, None], i] * second.images[:, j[:, None], j]
        fields.append(first.symmetry.field(partial(actions.on_pairs, first, second, i, j), [first, second], images))
    return fields
