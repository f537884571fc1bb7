"""Small matrix tools that groups and representations share."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from .limits import check_generators, check_size

Array = NDArray[Any]

EXACT = 1e-12
"""Matrices that differ by less than this are the same matrix."""

ROUNDING = 2e-3
"""Matrices that differ by less than this may be one matrix, rounded."""

_WORDS, _LONGEST_WORD = 8, 48
"""Of `short_words`. Checkpoints depend on both."""


def fixed_random(seed: int = 0) -> np.random.RandomState:
    """A private generator. NumPy freezes this stream for good, which checkpoints rely on."""
    return np.random.RandomState(seed)


def gaussian(*shape: int, seed: int = 0) -> Array:
    """A generic array that is the same in every process."""
    return fixed_random(seed).standard_normal(shape)


def distance(a: ArrayLike, b: ArrayLike) -> float:
    """The largest difference between entries."""
    return float(np.abs(np.subtract(a, b)).max(initial=0.0))


def thin_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """The singular value decomposition of a matrix of low rank, on which LAPACK's fast routine now and then fails."""
    try:
        return np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:
        return linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")


def polar(matrix: Array) -> Array:
    """The nearest matrix with orthonormal columns. Leading axes are a batch."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def orthogonality_defect(matrices: Any) -> float:
    """The distance of `M @ M.T` from the identity, for dense matrices `(..., n, m)` or one sparse one."""
    if sparse.issparse(matrices):
        return float(abs(matrices @ matrices.T - sparse.identity(matrices.shape[0])).max())
    if matrices.ndim > 2:
        return max(map(orthogonality_defect, matrices), default=0.0)
    if is_mostly_zero(matrices):
        return orthogonality_defect(sparse.csr_array(matrices))
    return distance(matrices @ matrices.T, np.eye(matrices.shape[-1]))


def is_mostly_zero(matrix: Array) -> bool:
    """Whether a sparse product beats a dense one, which does about 64 times as many multiplications a second."""
    return matrix.shape[-1] > 256 and 64 * np.count_nonzero(matrix) < matrix.size


def permutation_matrix(permutation: Array) -> Array:
    """The matrix that sends basis vector `i` to basis vector `permutation[i]`."""
    return np.eye(len(permutation))[:, permutation]


def as_operator(matrix: Array) -> Any:
    """The matrix in the form that multiplies fastest."""
    is_sparse = len(matrix) > 64 and np.count_nonzero(matrix) <= 4 * len(matrix)
    return sparse.csr_array(matrix) if is_sparse else matrix


def components(graph: Any) -> list[Array]:
    """The sorted vertices of each connected component, in order of their first vertex."""
    _, labels = connected_components(sparse.csr_array(graph), directed=False)
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


def support(matrices: Iterable[Array], threshold: float = 1e-13) -> Array:
    """Where any of the matrices is nonzero."""
    return np.logical_or.reduce([np.abs(matrix) > threshold for matrix in matrices])


def sites_of(matrices: Iterable[Array]) -> list[Array]:
    """The smallest blocks of coordinates that the matrices permute."""
    moves = [sparse.csr_array(np.abs(matrix) > 1e-13).astype(float) for matrix in matrices]
    together, count = sparse.identity(moves[0].shape[0], format="csr"), 0
    while len(blocks := components(together)) != count:
        count = len(blocks)
        together = sum((g @ together @ g.T + g.T @ together @ g for g in moves), together).sign()
    return blocks


def short_words(generators: Sequence[Array]) -> list[Array]:
    """Fixed random products of the generators, short enough that rounding errors stay small."""
    random = fixed_random()
    lengths = random.randint(_LONGEST_WORD // 4, _LONGEST_WORD, size=_WORDS)
    words = [random.randint(len(generators), size=length) for length in lengths]
    return [reduce(np.matmul, (generators[letter] for letter in word)) for word in words]


def listed(coordinates: Array) -> str:
    """Coordinates for a message, sorted and cut short."""
    return np.array2string(np.sort(coordinates), separator=", ", threshold=16)


def read_operator(value: Any, name: str) -> Any:
    """A user's orthogonal matrix or permutation in float64, checked. It is sparse unless it was given dense."""
    if np.iscomplexobj(value):
        raise ValueError(f"{name} is complex. Write A + iB as the real matrix [[A, -B], [B, A]].")
    try:
        matrix: Any = sparse.coo_array(value).tocsr() if sparse.issparse(value) else np.asarray(value)
        matrix = matrix.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} is neither a matrix of numbers nor a permutation: {error}") from None
    if matrix.ndim == 1 and matrix.size:
        check_size(len(matrix), name)
        points = np.arange(len(matrix))
        if not np.array_equal(np.sort(matrix), points):
            raise ValueError(
                f"{name} is one-dimensional but not a permutation of 0..{len(matrix) - 1}. "
                "Pass a list with one square matrix or permutation per generator: [M], not M."
            )
        return sparse.csr_array((np.ones(len(points)), (matrix.astype(int), points)))
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ValueError(f"{name} has shape {matrix.shape}; expected a square matrix or a permutation.")
    if not np.isfinite(matrix.data if sparse.issparse(matrix) else matrix).all():
        raise ValueError(f"{name} has entries that are not finite.")
    if (defect := orthogonality_defect(matrix)) > ROUNDING:
        raise ValueError(
            f"{name} is not orthogonal: M @ M.T differs from the identity by {defect:.2g}. Non-compact "
            "groups (scalings, shears, Lorentz boosts) are not supported. For a compact group, use "
            "orthonormal coordinates and give at least four decimals."
        )
    return matrix


def read_operators(values: Iterable[ArrayLike], name: str) -> list[Any]:
    """Orthogonal matrices or permutations of one size."""
    operators = [read_operator(value, f"{name} {position}") for position, value in enumerate(values)]
    if not operators:
        raise ValueError(f"Expected at least one {name.lower()}, got none.")
    if len(set(sizes := [operator.shape[0] for operator in operators])) > 1:
        raise ValueError(f"Every {name.lower()} must have one size, got sizes {sizes}.")
    return operators


def read_matrix(value: ArrayLike, name: str) -> Array:
    """An element of a group, as a new dense matrix."""
    return _stacked([read_operator(value, name)])[0]


def read_matrices(values: Iterable[ArrayLike], name: str) -> Array:
    """Elements of a group, stacked."""
    return _stacked(read_operators(values, name))


def _stacked(operators: Sequence[Any]) -> Array:
    check_generators(len(operators), operators[0].shape[0])
    return np.stack([operator.toarray() if sparse.issparse(operator) else operator for operator in operators])


def read_positive(value: Any, name: str) -> float:
    """A user's positive number, checked."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.number) or not 0 < value < np.inf:
        raise ValueError(f"{name} must be a positive number, got {value!r}.")
    return float(value)


def read_count(value: Any, name: str, minimum: int = 1) -> int:
    """A user's whole number, checked."""
    is_whole = isinstance(value, (int, np.integer))  # A tuple, since the compiler of torch 2.7 cannot read a union.
    if isinstance(value, bool) or not is_whole or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, got {value!r}.")
    return int(value)
