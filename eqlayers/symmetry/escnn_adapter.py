"""escnn's groups and representations in our terms. escnn is imported only to unpickle one of its groups."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from importlib import import_module
from itertools import product
from typing import Any

import numpy as np

from . import actions
from .decomposition import decompose, verify
from .field import Field
from .intertwiners import find_copies, independent_copies, refined
from .irreps import Irrep, IrrepId, Part, stacked
from .matrices import Array, as_operator, components, distance, orthogonality_defect, polar, support
from .representation import Group, Representation, concatenate

_TOLERANCE = 1e-5  # escnn finds some of its matrices numerically.

_GLOBAL_GENERATOR = threading.Lock()
"""escnn samples from NumPy's global generator only, so threads take turns to seed it."""


class EscnnGroup(Group):
    """An escnn group. Elements and irrep ids are escnn's."""

    def __init__(self, group: Any) -> None:
        self.name = f"escnn.{group.name}"
        self.is_finite = not group.continuous
        self._recipe = (type(group).__name__, group._keys)
        self.public = group

    @cached_property
    def public(self) -> Any:
        kind, keys = self._recipe
        return import_module("escnn.group").groups_dict[kind]._generator(**keys)

    @cached_property
    def _catalogue(self) -> Any:
        return _private_copy(self.public)

    @cached_property
    def _mixed(self) -> list[Any]:
        with _GLOBAL_GENERATOR:
            state = np.random.get_state()
            try:
                np.random.seed(0)
                return [self.public.sample() for _ in range(8 if self.is_finite else 16)]
            finally:
                np.random.set_state(state)

    @cached_property
    def generators(self) -> list[Any]:  # type: ignore[override]
        return (self.public.generators or [self.public.identity]) if self.is_finite else self._mixed

    @cached_property
    def probes(self) -> list[Any]:
        return self.generators + self._mixed if self.is_finite else self._mixed

    @property
    def finite_generators(self) -> list[Any]:
        return _finite_generators(self.public)

    def inclusion(self, subgroup: Any) -> tuple[Group, Callable[[Any], Any]]:
        try:
            smaller = EscnnGroup(self._catalogue.subgroup(subgroup)[0])
        except (AssertionError, TypeError, ValueError) as error:
            raise ValueError(
                f"{subgroup!r} is not the id of a subgroup of {self}. Give the id that escnn's `Group.subgroup` takes."
            ) from error
        include = partial(_included, self, subgroup)
        if self.base_space is not None:
            moves = [partial(actions.after, include, field) for field in self.base_space.fields]
            smaller.base_space = self.base_space.pulled_back(EscnnGroup(smaller.public), moves)
        return smaller, include

    def element(self, g: Any) -> Any:
        if getattr(g, "group", None) != self.public:
            raise ValueError(f"Expected an element of {self}, got {g!r}.")
        return g

    def has_order_at_most(self, limit: int) -> bool:
        return self.is_finite and self.public.order() <= limit

    @cached_property
    def trivial_representation(self) -> Representation:
        return self.irrep_representation(self.irrep(self.public.trivial_representation.id))

    @cached_property
    def regular_representation(self) -> Representation:
        if not self.is_finite:
            raise self._not_finite("a regular representation")
        return from_escnn(self._catalogue.regular_representation, self)

    @property
    def space(self) -> Representation | None:
        if self.base_space is not None or self.is_finite:
            return self.base_space
        kind = self._recipe[0]
        if kind in ("SO3", "O3"):
            return from_escnn(self.public.standard_representation(), self)
        return (
            self.irrep_representation(self.irrep((1,) if kind == "SO2" else (1, 1))) if kind in ("SO2", "O2") else None
        )

    def adopt(self, rep: Any) -> Representation:
        return from_escnn(rep) if is_escnn(rep) else super().adopt(rep)

    def irrep(self, irrep_id: IrrepId) -> Irrep:
        source = self._catalogue.irrep(*irrep_id)
        stride = source.size // source.sum_of_squares_constituents
        units = source.endomorphism_basis()[:, ::stride, ::stride]
        images = np.stack([source(g) for g in self.probes])
        return Irrep(source.id, partial(self._irrep_matrix, source.id), images, units)

    def _irrep_matrix(self, irrep_id: IrrepId, g: Any) -> Array:
        return self._catalogue.irrep(*irrep_id)(g)

    def field(self, action: actions.Action, made_of: Sequence[Field], images: Array | None = None) -> Field:
        return Field(self, action, images, partial(self._parts_in_catalogue, made_of))

    def _parts_in_catalogue(self, made_of: Sequence[Field], field: Field) -> list[Part]:
        """Decompose as for any group, then turn each irrep into the one of escnn's that it is."""
        frequency = max((_frequency(part.irrep.id) for source in made_of for part in source.parts), default=0)
        candidates = [self.irrep(irrep_id) for irrep_id in _irrep_ids(self._catalogue, 2 * frequency)]
        parts = []
        for found, copies in decompose(field.images, field):
            for irrep in (c for c in candidates if distance(_characters(c), _characters(found)) < _TOLERANCE):
                if (rotation := find_copies(list(found.images), irrep.images)).size:
                    parts.append(Part(irrep, copies @ rotation[:, 0]))
        verify(list(field.images), parts)
        return parts

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, EscnnGroup) and bool(self.public == other.public))

    def __hash__(self) -> int:
        return hash(self.is_finite)


def is_escnn(rep: Any) -> bool:
    return any(
        cls.__module__.startswith("escnn.") and cls.__name__ in ("Representation", "FieldType")
        for cls in type(rep).__mro__
    )


def from_escnn(rep: Any, symmetry: EscnnGroup | None = None) -> Representation:
    """An escnn `Representation` or `FieldType`, with the blocks of its big matrices recovered."""
    if hasattr(rep, "representations"):
        symmetry = EscnnGroup(rep.fibergroup)
        if rep.gspace.dimensionality:
            symmetry.base_space = from_escnn(rep.gspace.basespace_action)
        distinct = {id(summand): summand for summand in rep.representations}
        converted = {key: from_escnn(summand, symmetry) for key, summand in distinct.items()}
        return concatenate([converted[id(summand)] for summand in rep.representations])
    symmetry = symmetry or EscnnGroup(rep.group)
    irreps = {irrep_id: symmetry.irrep(irrep_id) for irrep_id in set(rep.irreps)}
    owner = np.repeat(np.arange(len(rep.irreps)), [irreps[irrep_id].size for irrep_id in rep.irreps])
    matrices = [np.asarray(rep(g)) for g in symmetry.generators]
    fields: dict[bytes, Field] = {}
    runs = []
    for index in components(support(matrices, 1e-10)):
        block = np.stack([matrix[index[:, None], index] for matrix in matrices])
        if (key := (np.round(block, 12) + 0.0).tobytes()) not in fields:
            rows = np.asarray(rep.change_of_basis)[index]
            touched = np.unique(owner[np.abs(rows).max(0) > _TOLERANCE])
            columns = [(irreps[rep.irreps[k]], rows[:, owner == k]) for k in touched]
            fields[key] = _field(symmetry, block, columns, rep.name)
        runs.append((fields[key], index[None]))
    return Representation(symmetry, runs)


def _field(symmetry: EscnnGroup, block: Array, columns: Sequence[tuple[Irrep, Array]], name: str) -> Field:
    """The field with these generator matrices, from the columns of escnn's change of basis that reach it."""
    if (defect := orthogonality_defect(block)) > _TOLERANCE:
        raise ValueError(
            f"The escnn representation {name[:60]!r} is not orthogonal: M @ M.T differs from the identity by "
            f"{defect:.2g}. Give it an orthogonal change of basis."
        )
    rho = [as_operator(matrix) for matrix in block]
    parts = []
    for irrep in dict.fromkeys(irrep for irrep, _ in columns):
        candidates = np.stack([matrix for source, matrix in columns if source is irrep], axis=1)
        if (copies := independent_copies(candidates / np.abs(candidates).max(), 1e-4)).size:
            parts.append(Part(irrep, refined(rho, copies, irrep.images)))
    verify(rho, parts, _TOLERANCE)
    change = polar(stacked(parts))  # The parts of a rounded change of basis are not quite orthogonal.
    pieces = np.split(change, np.cumsum([part.size for part in parts])[:-1], axis=1)
    parts = [Part(part.irrep, piece.reshape(part.basis.shape)) for part, piece in zip(parts, pieces)]
    irreps = [part.irrep.action for part in parts for _ in range(part.multiplicity)]
    return Field(symmetry, partial(actions.from_irreps, irreps, change), None, partial(_given, parts))


def _given(parts: Sequence[Part], field: Field) -> Sequence[Part]:
    return parts


def _included(symmetry: EscnnGroup, subgroup_id: Any, g: Any) -> Any:
    return symmetry.public.subgroup(subgroup_id)[1](g)


def _finite_generators(group: Any) -> list[Any]:
    if not group.continuous:
        return group.generators or [group.identity]
    if hasattr(group, "G1"):
        firsts, seconds = _finite_generators(group.G1), _finite_generators(group.G2)
        return [*map(group.inclusion1, firsts), *map(group.inclusion2, seconds)]
    return list(group.grid(type="cube") if type(group).__name__ in ("SO3", "O3") else group.grid(type="regular", N=4))


def _frequency(irrep_id: Any) -> int:
    """An upper bound on the frequency of an irrep: the largest number in its id."""
    return max(map(_frequency, irrep_id)) if isinstance(irrep_id, tuple) else int(irrep_id)


def _irrep_ids(group: Any, frequency: int) -> list[IrrepId]:
    """Every irrep of a finite group, and those of a continuous one up to a frequency."""
    if not group.continuous:
        return [irrep.id for irrep in group.irreps()]
    if not hasattr(group, "G1"):
        return list(group.bl_irreps(frequency))
    pairs = product(_irrep_ids(group.G1, frequency), _irrep_ids(group.G2, frequency))
    # A product of two irreps of complex type splits in two.
    return [
        (a, b, k)
        for a, b in pairs
        for k in range(2 if group.G1.irrep(*a).type == group.G2.irrep(*b).type == "C" else 1)
    ]


def _characters(irrep: Irrep) -> Array:
    return np.append(np.trace(irrep.images, axis1=1, axis2=2), irrep.size)


def _private_copy(group: Any) -> Any:
    """A copy that may instantiate irreps without adding them to the lists of the user's group."""
    twin = copy.copy(group)
    twin._irreps, twin._representations = dict(group._irreps), dict(group._representations)
    for factor in ("_G1", "_G2"):
        if hasattr(group, factor):
            setattr(twin, factor, _private_copy(getattr(group, factor)))
    return twin
