"""Directions and their harmonics, as polynomials, with the batch last."""

import operator
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from .._torch import constant_when_compiled
from ..symmetry.harmonics import raising, read_degree
from .constants import NotFloatingError
from .grouping import shape_with
from .packing import transposed
from .precision import at_full_precision

_SHORTEST = 0.4
"""A vector below this power of the least normal number counts as zero, or its second derivatives would overflow."""


def directions_of(vectors: Tensor) -> Tensor:
    """`(dimensions, batch)` vectors of any size to unit vectors. A zero vector stays zero."""
    dtype = vectors.dtype if isinstance(vectors, Tensor) else torch.float32
    # The direction does not depend on this factor, so neither do its derivatives. It keeps the squares in range.
    largest = vectors.detach().abs().amax(0, keepdim=True)
    scaled = vectors / largest.masked_fill(largest < torch.finfo(dtype).tiny ** _SHORTEST, 1.0)
    squares = (scaled * scaled).sum(0, keepdim=True)  # At least one, unless the vector counts as zero.
    return scaled * squares.clamp(min=0.5).rsqrt()


def harmonics_of(tables: Sequence[Tensor], directions: Tensor) -> Tensor:
    """`(dimensions, batch)` to `(components, batch)`: degree zero, and one more for each of the `raising` tables."""
    degrees = [1 + 0 * directions[:1]]  # Part of the graph, so that degree zero alone has a derivative too.
    for table in tables:
        pairs = (degrees[-1].unsqueeze(1) * directions).flatten(0, 1)  # (components * dimensions, batch)
        degrees.append(table @ pairs)
    return torch.cat(degrees)


def spherical_harmonics(max_degree: int, vectors: Tensor) -> Tensor:
    """The real harmonics of the vectors' directions, `(..., 3)` to `(..., (max_degree + 1) ** 2)`.

    Degrees 0 to `max_degree` lie side by side, and degree `l` transforms as `G.irrep(l)`. Each component has mean
    square one on the sphere: they are e3nn's with `normalize=True, normalization="component"`. A zero vector gives
    one and then zeros. Values, first and second derivatives are finite everywhere.

    Examples:
        >>> import torch, eqlayers as eq
        >>> eq.spherical_harmonics(1, torch.tensor([0.0, 0.0, 2.0]))
        tensor([1.0000, 0.0000, 0.0000, 1.7321])
    """
    max_degree = operator.index(read_degree(max_degree, "max_degree"))  # A number, also to the compiler.
    if not isinstance(vectors, torch.fx.Proxy):
        if not isinstance(vectors, Tensor) or vectors.shape[-1:] != (3,):
            got = f"shape {tuple(vectors.shape)}" if isinstance(vectors, Tensor) else type(vectors).__name__
            raise ValueError(f"spherical_harmonics(max_degree, vectors) expects a tensor (..., 3), got {got}.")
        if not vectors.is_floating_point():
            raise NotFloatingError("spherical_harmonics expects vectors", vectors.dtype)
    columns = at_full_precision(partial(_of_vectors, max_degree), vectors.reshape(-1, 3).t().contiguous())
    return transposed(columns).reshape(shape_with(vectors, (max_degree + 1) ** 2))


def _of_vectors(max_degree: int, vectors: Tensor) -> Tensor:
    tables = [table.type_as(vectors) for table in _tables(max_degree)]
    return harmonics_of(tables, directions_of(vectors))


@constant_when_compiled
def _tables(max_degree: int) -> tuple[Tensor, ...]:
    return tuple(torch.from_numpy(raising(3, degree)) for degree in range(1, max_degree + 1))
