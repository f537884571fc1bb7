"""Split orthogonal matrices into irreps, without enumerating the group.

Take a fixed, generic symmetric element `A` of the group algebra. Within one irrep its top eigenvector is
unique up to an endomorphism, and no other irrep has that eigenvalue. So the top eigenvectors of `rho(A)`
lie in one isotypic component, and moving one of them along a fixed random walk on the group spans one
irreducible subspace. Everything after that is a function of the walk's inner products, so an irrep comes
out in the same basis and with the same id from whichever representation it is found in.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from . import actions
from .intertwiners import independent_copies, refined, residual
from .irreps import Irrep, IrrepId, Part, stacked
from .matrices import Array, as_operator, distance, fixed_random, gaussian, orthogonality_defect, polar, thin_svd


def decompose(images: Array, action: actions.Action) -> list[Part]:
    """The isotypic parts of the representation with these matrices at the group's probes."""
    size = images.shape[-1]
    rho = [as_operator(image) for image in images]
    values, vectors = np.linalg.eigh(_algebra_element(images, seed=1))
    eigenspaces = np.split(vectors, np.flatnonzero(np.diff(values) > 1e-9) + 1, axis=1)
    parts: list[Part] = []
    found = np.zeros((size, 0))
    while found.shape[1] < size:
        space = eigenspaces.pop()
        left, strengths, _ = thin_svd(space - found @ (found.T @ space))
        if strengths[0] > 0.5:
            parts.append(_part(rho, left[:, strengths > 0.5], action))
            found = np.concatenate([found, stacked(parts[-1:])], axis=1)
    verify(rho, parts)
    return parts


def verify(rho: Sequence[Any], parts: Sequence[Part], tolerance: float = 1e-9) -> None:
    """Raise unless the parts are a complete and exact decomposition of `rho`."""
    change = stacked(parts)
    errors = [orthogonality_defect(change), abs(change.shape[0] - change.shape[1])]
    errors.append(len(parts) - len({part.irrep.id for part in parts}))
    for irrep, copies in parts:
        errors.append(residual(rho, copies, irrep.images))
        errors += [distance(psi @ irrep.images, irrep.images @ psi) for psi in irrep.endomorphisms[1:]]
    if not np.max(errors) <= tolerance:
        raise ValueError(
            f"Could not split a representation of size {len(change)} into irreps (error {np.max(errors):.2g})."
            " Its matrices are probably close to a representation without being one; give them more digits."
        )


def _algebra_element(images: Array, seed: int) -> Array:
    a, b, c = np.tensordot(gaussian(3, len(images), seed=seed) / np.sqrt(len(images)), images, 1)
    element = a @ b + c
    return (element + element.T) / 2


def _part(rho: Sequence[Any], eigenspace: Array, action: actions.Action) -> Part:
    size, count = eigenspace.shape
    # LAPACK may return any basis of the eigenspace; projections of fixed vectors do not depend on it.
    mixing = eigenspace.T @ gaussian(size, count + 8)
    spun = np.einsum("nkd,kj->njd", _spin(rho, eigenspace, mixing[:, 0]), mixing, optimize=True)
    spun /= np.linalg.norm(mixing, axis=0)[:, None]
    first = spun[:, 0]
    rotation, units = _standard_form(np.tensordot(spun, first, (0, 0)).swapaxes(1, 2))
    basis = first @ rotation
    sigma = np.stack([basis.T @ (r @ basis) for r in rho])
    if sigma.shape[-1] == 1:
        sigma = np.sign(sigma)
    copies = refined(rho, independent_copies(spun @ rotation), sigma)
    irrep_action = partial(actions.on_subspace, action, copies[:, 0])
    return Part(Irrep(_identify(sigma, len(units)), irrep_action, sigma, units), copies)


def _spin(rho: Sequence[Any], vectors: Array, lead: Array) -> Array:
    """For each column of `vectors`, the canonical basis of the irreducible subspace that it spans."""
    size = len(vectors)
    random = fixed_random()
    walk = [vectors]
    while len(walk) < 64 * size + 64:
        for step in random.randint(len(rho), size=max(len(walk), 15)):
            walk.append(rho[step] @ walk[-1])
        visited = np.stack(walk, axis=-1)
        path = np.tensordot(visited, lead / np.linalg.norm(lead), (1, 0))
        left, strengths, right = thin_svd(path)
        dim = int((strengths > 1e-4 * strengths[0]).sum())
        span, right = left[:, :dim], right[:dim]
        if 2 * dim < len(walk) and all(distance(span @ (span.T @ (r @ span)), r @ span) < 1e-6 for r in rho):
            return visited @ (right.T / strengths[:dim] @ polar(right @ gaussian(len(walk), dim)))
    raise ValueError(f"Could not find an irreducible subspace of a representation of size {size}.")


def _standard_form(commuting: Array) -> tuple[Array, Array]:
    """From matrices that span an irrep's endomorphisms, a basis in which those are `kron(units, I)`."""
    dim = commuting.shape[-1]
    _, strengths, span = np.linalg.svd(commuting.reshape(len(commuting), -1), full_matrices=False)
    span = span[strengths > 1e-4 * strengths[0]]
    if len(span) == 1:
        return np.eye(dim), np.ones((1, 1, 1))
    seeds = np.concatenate([np.eye(dim)[None], gaussian(len(span) // 2, dim, dim)]).reshape(-1, dim * dim)
    psi = list(_gram_schmidt(span.T @ (span @ seeds.T)).T.reshape(-1, dim, dim) * np.sqrt(dim))
    if len(span) == 4:
        psi.append(psi[1] @ psi[2])
    count = len(psi)
    orbits = np.einsum("sab,bj->ajs", psi, polar(gaussian(dim, dim // count)))
    rotation = _gram_schmidt(orbits.reshape(dim, dim)).reshape(orbits.shape).swapaxes(1, 2).reshape(dim, dim)
    stride = dim // count
    return rotation, np.round(rotation.T @ psi @ rotation)[:, ::stride, ::stride] + 0.0


def _gram_schmidt(columns: Array) -> Array:
    orthonormal, triangle = np.linalg.qr(columns)
    return orthonormal * np.sign(np.diag(triangle))


def _identify(sigma: Array, endomorphisms: int) -> IrrepId:
    """`(dimension, endomorphisms, fingerprint)`. The fingerprint is 0 for the trivial irrep."""
    fingerprint = 0
    for seed in (2, 3):
        top, trivial = (
            np.linalg.eigvalsh(_algebra_element(images, seed))[-1] for images in (sigma, sigma[:, :1, :1] ** 0)
        )
        fingerprint = fingerprint * 10**7 + round(1e5 * float(top - trivial)) % 10**7
    return (sigma.shape[-1], endomorphisms, fingerprint)
