"""Small matrix tools that groups and representations share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

Array = NDArray[Any]

EXACT = 1e-12
"""Matrices that differ by less than this are the same matrix."""

ROUNDING = 2e-3
"""Matrices that differ by less than this may be one matrix, rounded."""


def fixed_random(seed: int = 0) -> np.random.RandomState:
    """A private generator. NumPy freezes this stream for good, which checkpoints rely on."""
    return np.random.RandomState(seed)


def gaussian(*shape: int, seed: int = 0) -> Array:
    """A generic array that is the same in every process."""
    return fixed_random(seed).standard_normal(shape)


def distance(a: ArrayLike, b: ArrayLike) -> float:
    """The largest difference between entries."""
    return float(np.abs(np.subtract(a, b)).max(initial=0.0))


def polar(matrix: Array) -> Array:
    """The nearest matrix with orthonormal columns. Leading axes are a batch."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def orthogonality_defect(matrices: Array) -> float:
    return distance(matrices @ matrices.swapaxes(-1, -2), np.eye(matrices.shape[-1]))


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


def short_words(generators: Sequence[Array], count: int = 8, max_length: int = 48) -> list[Array]:
    """Fixed random products of the generators, short enough that rounding errors stay small."""
    random = fixed_random()
    lengths = random.randint(max_length // 4, max_length, size=count)
    letters = [random.randint(len(generators), size=length) for length in lengths]
    words = []
    for word in letters:
        words.append(generators[word[0]])
        for letter in word[1:]:
            words[-1] = words[-1] @ generators[letter]
    return words


def listed(coordinates: Array) -> str:
    """Coordinates for a message, sorted and cut short."""
    return np.array2string(np.sort(coordinates), separator=", ", threshold=16)


def read_matrix(value: ArrayLike, name: str) -> Array:
    """A user's orthogonal matrix or permutation as a float64 matrix, checked."""
    if np.iscomplexobj(value):
        raise ValueError(f"{name} is complex. Write A + iB as the real matrix [[A, -B], [B, A]].")
    try:
        matrix = np.asarray(value).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} is neither a matrix of numbers nor a permutation: {error}") from None
    if matrix.ndim == 1 and matrix.size:
        if not np.array_equal(np.sort(matrix), np.arange(len(matrix))):
            raise ValueError(
                f"{name} is one-dimensional but not a permutation of 0..{len(matrix) - 1}. "
                "Pass a list with one square matrix or permutation per generator: [M], not M."
            )
        return permutation_matrix(matrix.astype(int))
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"{name} has shape {matrix.shape}; expected a square matrix or a permutation.")
    if not np.isfinite(matrix).all():
        raise ValueError(f"{name} has entries that are not finite.")
    if (defect := orthogonality_defect(matrix)) > ROUNDING:
        raise ValueError(
            f"{name} is not orthogonal: M @ M.T differs from the identity by {defect:.2g}. Non-compact "
            "groups (scalings, shears, Lorentz boosts) are not supported. For a compact group, use "
            "orthonormal coordinates and give at least four decimals."
        )
    return matrix


def read_matrices(values: Iterable[ArrayLike], name: str) -> Array:
    """Orthogonal matrices or permutations of one size, stacked."""
    matrices = [read_matrix(value, f"{name} {position}") for position, value in enumerate(values)]
    if not matrices:
        raise ValueError(f"Expected at least one {name.lower()}, got none.")
    if len({len(matrix) for matrix in matrices}) > 1:
        raise ValueError(f"Every {name.lower()} must have one size, got sizes {[len(m) for m in matrices]}.")
    return np.stack(matrices)


def read_count(value: Any, name: str, minimum: int = 1) -> int:
    """A user's whole number, checked."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, got {value!r}.")
    return int(value)
