"""Split orthogonal matrices into irreps, without enumerating the group.

Take a fixed, generic symmetric element `A` of the group algebra. Within one irrep its top
eigenvector is unique up to an endomorphism, and no other irrep has that eigenvalue. So the top
eigenvectors of `rho(A)` lie in one isotypic component, and moving one of them along a fixed random
walk on the group spans one irreducible subspace. Everything after that is a function of the walk's
inner products, so an irrep comes out in the same basis and with the same id from whichever
representation it is found in.

`rho` lists a representation's matrices at the group's probes, and `sigma` an irrep's. In shapes,
`size` is the representation's, `dimension` the irrep's, and `endomorphisms` is 1, 2 or 4.

Saved coefficients refer to these bases and ids. A change to a constant, or to the shape or order of
a random draw, therefore needs a new checkpoint format.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from . import actions
from .intertwiners import independent_copies, refined, residual
from .irreps import Irrep, IrrepId, Part, stacked
from .matrices import Array, as_operator, distance, fixed_random, gaussian, orthogonality_defect, polar, thin_svd

_SPLITTING_SEED = 1
"""Draws the element `A`."""

_EIGENVALUE_GAP = 1e-9
"""Closer eigenvalues differ only by rounding, and share an eigenspace."""

_NEW_DIRECTION = 0.5
"""Outside the parts found so far, an eigenspace has singular values 0 and 1. This is midway."""

_SPARE_CANDIDATES = 8
"""Generic vectors beyond an eigenspace's dimension, so that they span it with a wide margin."""

_FIRST_STEPS = 15
"""A walk is first tested after so many steps, and then each time that its length has doubled."""

_MAX_STEPS_PER_COORDINATE = 64
"""A walk needs a few steps per dimension of its irrep. One that needs this many has failed."""

_RANK_CUTOFF = 1e-4
"""Singular values below this share of the largest come from errors in the eigenvectors."""

_INVARIANCE_TOLERANCE = 1e-6
"""How far the group may move a walk's span. It is loose, as the copies are refined afterwards."""

_FINGERPRINT_SEEDS = (2, 3)
"""Two elements, since two irreps may agree by chance in the rounded eigenvalue of one."""

_FINGERPRINT_SCALE = 1e5
"""Five decimals of an eigenvalue count: enough to tell irreps apart, and far above rounding."""

_FINGERPRINT_BASE = 10**7
"""Each eigenvalue gets seven digits of the fingerprint: its decimals and two before the point."""


def decompose(images: Array, action: actions.Action) -> list[Part]:
    """The isotypic parts of a representation.

    For each part and each `k`, `rho(g) @ copies[:, k] == copies[:, k] @ sigma(g)`.

    Args:
        images: `(probes, size, size)`, its matrices at the group's probes.
        action: Gives its matrix at any element.

    Examples:
        Permuting three points leaves their mean and the plane of their differences:

        >>> import eqlayers as eq
        >>> field = eq.groups.symmetric(3).standard_representation.fields[0]
        >>> sorted(part.basis.shape for part in decompose(field.images, field))
        [(3, 1, 1), (3, 1, 2)]
    """
    size = images.shape[-1]
    rho = [as_operator(image) for image in images]
    eigenspaces = _eigenspaces(_algebra_element(images, _SPLITTING_SEED))

    parts: list[Part] = []
    found = np.zeros((size, 0))  # Orthonormal columns that span the parts so far.
    while found.shape[1] < size:
        # Going down the spectrum meets each irrep first at its top eigenvalue.
        eigenspace = eigenspaces.pop()
        outside_found = eigenspace - found @ (found.T @ eigenspace)
        directions, singular_values, _ = thin_svd(outside_found)
        is_new = singular_values > _NEW_DIRECTION
        if is_new.any():
            part = _isotypic_part(rho, directions[:, is_new], action)
            parts.append(part)
            found = np.concatenate([found, stacked([part])], axis=1)
    verify(rho, parts)
    return parts


def verify(rho: Sequence[Any], parts: Sequence[Part], tolerance: float = 1e-9) -> None:
    """Raise unless the parts are a complete and exact decomposition of `rho`."""
    change_of_basis = stacked(parts)
    size, columns = change_of_basis.shape
    repeated_ids = len(parts) - len({part.irrep.id for part in parts})
    errors = [orthogonality_defect(change_of_basis), abs(size - columns), repeated_ids]
    for irrep, copies in parts:
        errors.append(residual(rho, copies, irrep.images))
        for endomorphism in irrep.endomorphisms[1:]:  # The first is the identity.
            errors.append(distance(endomorphism @ irrep.images, irrep.images @ endomorphism))

    worst = np.max(errors)
    if not worst <= tolerance:  # Written so that NaN fails too.
        raise ValueError(
            f"Could not split a representation of size {size} into irreps (error {worst:.2g}). "
            "Its matrices are probably close to a representation without being one; "
            "give them more digits."
        )


def _algebra_element(images: Array, seed: int) -> Array:
    """`(size, size)`: the symmetric part of `a @ b + c`, for three random sums of the images.

    The weights depend only on the seed and the number of probes, so this is the same element of
    the group algebra in every representation. The product reaches elements beyond the probes.
    """
    probes = len(images)
    weights = gaussian(3, probes, seed=seed) / np.sqrt(probes)
    a, b, c = np.tensordot(weights, images, 1)
    element = a @ b + c
    return (element + element.T) / 2


def _eigenspaces(symmetric: Array) -> list[Array]:
    """Orthonormal columns for each distinct eigenvalue, from the lowest to the highest."""
    values, vectors = np.linalg.eigh(symmetric)
    starts = np.flatnonzero(np.diff(values) > _EIGENVALUE_GAP) + 1
    return np.split(vectors, starts, axis=1)


def _isotypic_part(rho: Sequence[Any], eigenspace: Array, action: actions.Action) -> Part:
    """An irrep and all of its copies, from its top eigenvectors, `(size, eigenvectors)`."""
    size, eigenvectors = eigenspace.shape

    # LAPACK may return any basis of the eigenspace. Projections of fixed vectors do not depend on
    # it, and each of them generates a candidate for a copy.
    fixed_vectors = gaussian(size, eigenvectors + _SPARE_CANDIDATES)
    mixing = eigenspace.T @ fixed_vectors  # (eigenvectors, candidates)
    bases = _generated_bases(rho, eigenspace, mixing[:, 0])  # (size, eigenvectors, dimension)
    candidates = np.einsum("nkd,kj->njd", bases, mixing, optimize=True)
    candidates /= np.linalg.norm(mixing, axis=0)[:, None]  # (size, candidates, dimension)

    # The overlap of two copies, `first.T @ other`, commutes with the irrep.
    first = candidates[:, 0]  # (size, dimension)
    overlaps = np.tensordot(candidates, first, (0, 0)).swapaxes(1, 2)
    rotation, compact_endomorphisms = _standard_form(overlaps)

    basis = first @ rotation
    sigma = np.stack([basis.T @ (image @ basis) for image in rho])  # (probes, dimension, dimension)
    if sigma.shape[-1] == 1:
        sigma = np.sign(sigma)  # Exactly 1 or -1.

    copies = independent_copies(candidates @ rotation)  # (size, multiplicity, dimension)
    copies = refined(rho, copies, sigma)
    irrep_id = _identify(sigma, len(compact_endomorphisms))
    irrep_action = partial(actions.on_subspace, action, copies[:, 0])
    return Part(Irrep(irrep_id, irrep_action, sigma, compact_endomorphisms), copies)


def _generated_bases(rho: Sequence[Any], eigenspace: Array, leader: Array) -> Array:
    """For each eigenvector, the canonical basis of the irreducible subspace that it generates.

    All eigenvectors take the same walk, and each basis is the same combination of the points on
    the way. So the group acts on all of the bases by the same matrices.

    Args:
        eigenspace: `(size, eigenvectors)`.
        leader: `(eigenvectors,)`. The path of `eigenspace @ leader` decides the combination.

    Returns:
        `(size, eigenvectors, dimension)`.
    """
    size = len(eigenspace)
    unit_leader = leader / np.linalg.norm(leader)
    random = fixed_random()
    walk = [eigenspace]
    while len(walk) < _MAX_STEPS_PER_COORDINATE * (size + 1):
        for probe in random.randint(len(rho), size=max(len(walk), _FIRST_STEPS)):
            walk.append(rho[probe] @ walk[-1])
        visited = np.stack(walk, axis=-1)  # (size, eigenvectors, points)
        path = np.tensordot(visited, unit_leader, (1, 0))  # (size, points)

        left, singular_values, right = thin_svd(path)
        dimension = int(_is_significant(singular_values).sum())
        span = left[:, :dimension]  # (size, dimension)
        right = right[:dimension]  # (dimension, points)

        # With barely more points than dimensions, the combination would magnify rounding errors.
        if len(walk) > 2 * dimension and _is_invariant(rho, span):
            to_span = right.T / singular_values[:dimension]  # `path @ to_span` is `span`.
            # Singular vectors are free to turn within the span. This rotation cancels that.
            to_canonical = polar(right @ gaussian(len(walk), dimension))
            return visited @ (to_span @ to_canonical)
    raise ValueError(f"Could not find an irreducible subspace of a representation of size {size}.")


def _is_significant(singular_values: Array) -> Array:
    return singular_values > _RANK_CUTOFF * singular_values[0]


def _is_invariant(rho: Sequence[Any], span: Array) -> bool:
    """Whether the group keeps these orthonormal columns within their span."""
    moved_spans = (image @ span for image in rho)
    errors = (distance(span @ (span.T @ moved), moved) for moved in moved_spans)
    return all(error < _INVARIANCE_TOLERANCE for error in errors)


def _standard_form(commuting: Array) -> tuple[Array, Array]:
    """A basis of an irrep in which its endomorphisms are `kron(compact[s], identity)`.

    Args:
        commuting: `(any, dimension, dimension)`, matrices that span the endomorphisms.

    Returns:
        The basis, `(dimension, dimension)`, and `compact`, `(endomorphisms,) * 3`: the matrices
        of multiplication by 1, by 1 and i, or by 1, i, j and k.
    """
    dimension = commuting.shape[-1]
    flat = commuting.reshape(len(commuting), -1)
    _, singular_values, span = np.linalg.svd(flat, full_matrices=False)
    span = span[_is_significant(singular_values)]  # (endomorphisms, dimension ** 2)
    if len(span) == 1:
        return np.eye(dimension), np.ones((1, 1, 1))

    endomorphisms = _canonical_endomorphisms(span, dimension)
    orbit_count = dimension // len(endomorphisms)

    # The endomorphisms map the orbit of a vector to itself, and so its orthogonal complement too.
    # Orthogonalizing orbit after orbit thus gives orbits again.
    starts = polar(gaussian(dimension, orbit_count))
    orbits = np.einsum("sab,bj->ajs", endomorphisms, starts)  # (dimension, orbit, endomorphism)
    orbits = _gram_schmidt(orbits.reshape(dimension, dimension)).reshape(orbits.shape)
    basis = orbits.swapaxes(1, 2).reshape(dimension, dimension)  # Columns: (endomorphism, orbit).

    in_basis = np.round(basis.T @ endomorphisms @ basis)
    compact = in_basis[:, ::orbit_count, ::orbit_count]
    return basis, compact + 0.0  # The sum turns -0.0 into 0.0.


def _canonical_endomorphisms(span: Array, dimension: int) -> list[Array]:
    """The orthogonal matrices 1 and i, or 1, i, j and k, whichever basis of them is given.

    Args:
        span: `(endomorphisms, dimension ** 2)`, two or four orthonormal rows.
    """
    # One generic matrix gives i, and a second j.
    generic = gaussian(len(span) // 2, dimension, dimension)
    fixed = np.concatenate([np.eye(dimension)[None], generic]).reshape(-1, dimension**2)
    projected = span.T @ (span @ fixed.T)  # (dimension ** 2, 2 or 3)
    of_unit_norm = _gram_schmidt(projected).T.reshape(-1, dimension, dimension)
    endomorphisms = list(of_unit_norm * np.sqrt(dimension))
    if len(span) == 4:
        _, i, j = endomorphisms
        endomorphisms.append(i @ j)  # Another generic matrix would give k or -k.
    return endomorphisms


def _gram_schmidt(columns: Array) -> Array:
    """The `Q` of `columns = Q @ R`, made unique by a positive diagonal in `R`."""
    orthonormal, triangle = np.linalg.qr(columns)
    return orthonormal * np.sign(np.diag(triangle))


def _identify(sigma: Array, endomorphism_count: int) -> IrrepId:
    """`(dimension, number of endomorphisms, fingerprint)`, which no change of basis alters.

    The fingerprint strings together the digits of `top(sigma(B)) - top(trivial(B))` for two fixed
    elements `B` of the group algebra, where `top` is the largest eigenvalue. So it is 0 for the
    trivial irrep.
    """
    trivial = np.ones((len(sigma), 1, 1))
    fingerprint = 0
    for seed in _FINGERPRINT_SEEDS:
        difference = _top_eigenvalue(sigma, seed) - _top_eigenvalue(trivial, seed)
        digits = round(_FINGERPRINT_SCALE * difference) % _FINGERPRINT_BASE
        fingerprint = fingerprint * _FINGERPRINT_BASE + digits
    return (sigma.shape[-1], endomorphism_count, fingerprint)


def _top_eigenvalue(images: Array, seed: int) -> float:
    return float(np.linalg.eigvalsh(_algebra_element(images, seed))[-1])
