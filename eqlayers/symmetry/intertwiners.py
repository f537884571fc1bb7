"""Copies of a known irrep inside a representation.

A copy is an `(n, d)` matrix `X` with orthonormal columns and `rho(g) @ X == X @ sigma(g)`. Several
copies are stacked as `(n, count, d)`. `rho` and `sigma` list the matrices of the same group elements.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .matrices import Array, distance, gaussian, polar

_MAX_SWEEPS = 300


def moved(rho_g: Any, copies: Array, sigma_g: Array) -> Array:
    """`rho(g) @ X @ sigma(g).T` for each copy, which leaves a true copy as it is."""
    left = rho_g @ copies.reshape(len(copies), -1)
    return (left.reshape(-1, len(sigma_g)) @ sigma_g.T).reshape(copies.shape)


def residual(rho: Sequence[Any], copies: Array, sigma: Sequence[Array] | Array) -> float:
    return max(distance(moved(r, copies, s), copies) for r, s in zip(rho, sigma))


def average(rho: Sequence[Any], copies: Array, sigma: Sequence[Array] | Array) -> Array:
    """The group average of each matrix, by repeated `X <- (X + g.X) / 2`."""
    previous = np.inf
    for _ in range(_MAX_SWEEPS):
        before = copies
        for r, s in zip(rho, sigma):
            copies = (copies + moved(r, copies, s)) / 2
        change = float(np.linalg.norm(copies - before)) / max(float(np.linalg.norm(copies)), 1.0)
        if change < 1e-15 or 0.99 * previous < change < 1e-3:  # Converged, or down at the input's noise.
            break
        previous = change
    return copies


def independent_copies(candidates: Array, threshold: float = 1e-2) -> Array:
    """Mutually orthogonal copies that span what the candidates span, earlier candidates first."""
    size, _, dim = candidates.shape
    chosen: list[Array] = []
    while len(chosen) < size // dim:
        norms = np.sqrt(np.square(candidates).sum((0, 2)) / dim)
        if norms.max(initial=0.0) < threshold:
            break
        first = int(np.argmax(norms > 0.61 * norms.max()))  # A ratio that exact matrices do not tie on.
        copy = candidates[:, first] / norms[first]
        chosen.append(copy)
        candidates = candidates - np.tensordot(copy, np.tensordot(copy.T, candidates, 1), 1)
    return np.stack(chosen, axis=1) if chosen else np.zeros((size, 0, dim))


def refined(rho: Sequence[Any], copies: Array, sigma: Sequence[Array] | Array) -> Array:
    """Nearly right copies, made right to machine precision."""
    if residual(rho, copies, sigma) > 1e-14:
        copies = average(rho, copies, sigma)
    return polar(copies.reshape(len(copies), -1)).reshape(copies.shape)


def solve_for_copies(rho: Sequence[Array], sigma: Sequence[Array], tolerance: float) -> Array:
    """All copies of `sigma` in `rho`, from the linear equations. Slow, but right where averaging hardly moves."""
    size, dim = len(rho[0]), len(sigma[0])
    equations = np.concatenate([np.kron(r, s) - np.eye(size * dim) for r, s in zip(rho, sigma)])
    _, strengths, solutions = np.linalg.svd(equations, full_matrices=False)
    return independent_copies(solutions[strengths <= tolerance].reshape(-1, size, dim).swapaxes(0, 1))


def find_copies(rho: Sequence[Any], sigma: Sequence[Array] | Array) -> Array:
    """All copies of the irrep `sigma` in `rho`; there may be none."""
    size, dim = rho[0].shape[0], len(sigma[0])
    copies = independent_copies(average(rho, gaussian(size, size // dim + 8, dim), sigma), threshold=0.05)
    return refined(rho, copies, sigma) if copies.size else copies
