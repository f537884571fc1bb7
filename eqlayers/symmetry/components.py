"""The connected components of a compact matrix group, which decide its membership and its order.

Each component holds matrices that keep a maximal torus, so the generators are first aligned with one. They then
permute some planes. The elements that only turn each of those planes are a closed subgroup of a torus, which a
lattice describes however large it is. Only the cosets of that subgroup are listed.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from scipy.linalg import expm, qr
from scipy.spatial import KDTree

from .cycles import Planes, UndecidedError, products
from .lattices import Lattice
from .lie_algebra import NEW_DIRECTION, LieAlgebra, invariant_span
from .limits import listing_limit
from .matrices import Array, distance, gaussian
from .relations import as_fraction

_POWERS = (1, 2, 6, 12, 60)
"""One of these powers of an element usually leaves each plane in its place."""

_KEY_SIZE = 8
"""Numbers that identify a coset: enough that 50,000 cosets lie much further apart than rounding moves one."""


class TorusSubgroup:
    """A closed group of turns `(..., planes)`: all multiples of some `speeds`, and what `add` brings."""

    def __init__(self, speeds: Array, slack: float, orders: set[int]) -> None:
        self._slack, self._orders = slack, orders
        rank, count = speeds.shape
        pivots = qr(speeds, mode="r", pivoting=True)[1] if rank else np.arange(count)
        self._free, self._tied = pivots[:rank], pivots[rank:]
        slopes = [self._fractions(row) for row in np.linalg.solve(speeds[:, self._free], speeds[:, self._tied])]
        self._slopes = np.array(slopes, dtype=float).reshape(rank, count - rank)
        self.lattice = Lattice(count - rank)
        """What the tied turns may be while the free ones are whole."""
        for row in slopes:
            self.lattice.add(row)

    def add(self, turns: Array) -> None:
        offsets = self._offsets(turns)
        while len(offsets := offsets[self._is_outside(offsets)]):
            self.lattice.add(self._fractions(offsets[0]))
            offsets = offsets[1:]

    def nearest(self, turns: Array) -> Array:
        offsets, result = self._offsets(turns), turns.copy()
        result[..., self._tied] += self.lattice.nearest(offsets) - offsets
        return result

    def _offsets(self, turns: Array) -> Array:
        return turns[..., self._tied] - turns[..., self._free] @ self._slopes

    def _is_outside(self, offsets: Array) -> Array:
        return (np.abs(self.lattice.nearest(offsets) - offsets) > self._slack).any(-1)

    def _fractions(self, numbers: Array) -> list[Fraction]:
        fractions = [as_fraction(number, self._slack, self._orders) for number in numbers.tolist()]
        if None in fractions:
            raise UndecidedError("float64 is too coarse to tell how its angles are related")
        return [fraction for fraction in fractions if fraction is not None]


class Components:
    """The components of the group that `algebra` and `generators` generate.

    Args:
        slack: How far angles that are equal may seem to be apart, in turns.
        orders: Large orders of elements, as far as they are known.
    """

    def __init__(self, algebra: LieAlgebra, generators: Sequence[Array], slack: float, orders: set[int]) -> None:
        self._algebra = algebra
        aligned = [algebra.aligner(g) @ g for g in generators]
        velocity = _mixed(algebra.torus, seed=0)
        if not all(_commute(g @ velocity @ g.T, velocity) for g in aligned):
            raise UndecidedError("float64 is too coarse to tell how its generators move its axes")
        self._planes = planes = _permuted_planes(algebra.torus, aligned, slack)
        # Only turns of the planes commute with the first, and only the identity on the rest fixes the second.
        size = len(generators[0])
        together = (planes.labels[:, None] == planes.labels) & (planes.signs[:, None] * planes.signs > 0)
        inverse = planes.vectors.conj().T
        self._commuting = (planes.vectors @ (inverse @ gaussian(size, size) @ planes.vectors * together) @ inverse).real
        self._fixed = (planes.vectors @ (inverse @ gaussian(size, seed=1) * (planes.signs == 0))).real
        self._probe, self._readout = gaussian(size, seed=2), gaussian(size, _KEY_SIZE, seed=3)
        self._turns = TorusSubgroup(planes.eigenvalues(algebra.torus).imag, slack, orders)
        self._cosets, self._tree = self._list_cosets(aligned)

    def _keys(self, matrices: Array) -> Array:
        """`(..., n, n)` to `(..., _KEY_SIZE)`, equal for matrices that differ by turns of the planes."""
        vectors = self._probe @ matrices @ self._commuting.T + self._fixed
        return (matrices @ vectors[..., None])[..., 0] @ self._readout

    def _turns_of(self, matrices: Array) -> Array:
        return np.angle(self._planes.eigenvalues(matrices)) / (2 * np.pi)

    def _rotation(self, turns: Array) -> Array:
        all_turns = np.zeros((*turns.shape[:-1], len(self._planes.turns)))
        all_turns[..., self._planes.is_turned] = turns
        return self._planes.rotation(all_turns)

    def _list_cosets(self, generators: Sequence[Array]) -> tuple[Array, KDTree]:
        """One element of each coset. Wherever two paths meet, their quotient joins the turns (Schreier's lemma)."""
        cosets = np.eye(len(generators[0]))[None]
        tree, done, limit = KDTree(self._keys(cosets)), 0, listing_limit(cosets.shape[-1])
        while done < len(cosets):
            frontier, done = cosets[done:], len(cosets)
            for g in generators:
                moved = g @ frontier
                keys = self._keys(moved)
                gaps, index = tree.query(keys, distance_upper_bound=NEW_DIRECTION * len(g))
                is_new = np.isinf(gaps)
                self._turns.add(self._turns_of(cosets[index[~is_new]].swapaxes(1, 2) @ moved[~is_new]))
                if is_new.any():
                    cosets = np.concatenate([cosets, moved[is_new]])
                    tree = KDTree(np.concatenate([tree.data, keys[is_new]]))
                if len(cosets) > limit:
                    raise UndecidedError(f"it has more than {limit} parts that neither turn planes nor permute axes")
        return cosets, tree

    def nearest(self, g: Array) -> Array | None:
        """An element of the group, which is next to `g` if any is."""
        aligner = self._algebra.aligner(g)
        aligned = aligner @ g
        coset = self._cosets[self._tree.query(self._keys(aligned))[1]]
        turns = self._turns.nearest(self._turns_of(coset.T @ aligned))
        return self._algebra.slide(aligner.T @ coset @ self._rotation(turns), g)

    def order(self) -> int:
        """Of a finite group."""
        return len(self._cosets) * self._turns.lattice.order()

    def elements(self) -> Array:
        """Of a finite group: `(order, n, n)`, the identity first."""
        rotations = self._rotation(self._turns.lattice.points())
        return (self._cosets[:, None] @ rotations).reshape(-1, *self._cosets.shape[1:])


def _permuted_planes(torus: Array, generators: Sequence[Array], slack: float) -> Planes:
    """Planes that the generators permute: those of the torus, and as many more as their products suggest."""
    span, size = torus, torus.shape[-1]
    for matrix, _ in products(generators):
        for power in _POWERS:
            planes = Planes(np.linalg.matrix_power(matrix, power), power * slack)
            if not planes.is_turned.any():
                break
            velocity = planes.velocity(gaussian(len(planes.turns), seed=2))  # Unrelated to the mixtures below.
            if not _commute(velocity, _mixed(span, seed=0)):
                continue
            wider = invariant_span(np.concatenate([span, velocity[None]]), generators, limit=size // 2)
            if wider is not None and _commute(_mixed(wider, seed=0), _mixed(wider, seed=1)):
                span = wider
                break
    generic = _mixed(span, seed=0)
    return Planes(expm(generic / (np.linalg.norm(generic, 2) or 1)), NEW_DIRECTION / 10)


def _mixed(span: Array, seed: int) -> Array:
    return np.tensordot(gaussian(len(span), seed=seed), span, 1)


def _commute(a: Array, b: Array) -> bool:
    return distance(a @ b, b @ a) < NEW_DIRECTION
