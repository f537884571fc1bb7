"""What every group offers, and its representations.

A representation is copies of small fields laid out on coordinates, never an n x n matrix. A group
hands out representations and each of those asks its group for more, so the two share a module.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from . import actions
from .field import MAX_FIELD_SIZE, Field, FieldGroup, check_field_size
from .in_irreps import InIrreps
from .irreps import Irrep
from .limits import MAX_SIZE, check_field_entries, check_matrix_size, check_size, too_many_coordinates
from .matrices import Array, components, read_count, support
from .named_parts import names_of_sum
from .on_tensors import OnTensors
from .tensor_fields import is_scalar, product_blocks, product_fields

_FIELD_OVERHEAD = 64
"""The objects of a field, however small, take as much memory as this many entries in each of its matrices."""


class GroupMismatchError(ValueError, AssertionError):
    """Representations that must share a group do not."""


class Group(FieldGroup):
    """A compact group, as the layers need it. Build one with the functions in `eqlayers.groups`.

    Attributes:
        generators: Elements that generate the group, or a dense subgroup of it.
        is_finite: Whether the group is finite.
    """

    name: str
    is_finite = False
    base_space: Representation | None = None
    """How the group moves a position, where an escnn `FieldType` has said so. Equality ignores it."""

    @abstractmethod
    def element(self, g: Any) -> Any:
        """A user's group element, checked."""

    @abstractmethod
    def has_order_at_most(self, limit: int) -> bool:
        """Whether the group has at most `limit` elements, and is held in a form that can permute them."""

    @property
    @abstractmethod
    def finite_generators(self) -> list[Any]:
        """The generators of a finite group. For an infinite one, those of its known turns by right angles."""

    @property
    def public(self) -> Any:
        """The object that the user knows this group as."""
        return self

    @cached_property
    def trivial_representation(self) -> Representation:
        """One invariant number."""
        return Representation.of_action(self, actions.trivial)

    @property
    def regular_representation(self) -> Representation:
        """The group permuting its own elements."""
        raise self._not_finite("a regular representation")

    @property
    def space(self) -> Representation | None:
        """How it moves a vector, if it is a group of the plane or of space."""
        return None

    def irrep_representation(self, irrep: Irrep) -> Representation:
        return Representation.of_fields(self, [(Field.of_irrep(self, irrep), 1)])

    def adopt(self, rep: Any) -> Representation:
        """A user's representation that is to be combined with one of this group."""
        if not isinstance(rep, Representation):
            raise TypeError(f"Expected a representation of {self}, got {type(rep).__name__}.")
        return rep

    @abstractmethod
    def inclusion(self, subgroup: Any) -> tuple[Group, Callable[[Any], Any]]:
        """A user's subgroup, checked, and the function from its elements to those of this group."""

    def _not_finite(self, what: str) -> ValueError:
        return ValueError(
            f"Only a finite group has {what}, and {self} is infinite. Use its generators, `sample()` and tensor "
            "products."
        )

    def __getstate__(self) -> dict[str, Any]:
        cached = {name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)}
        return {name: value for name, value in vars(self).items() if name not in cached}

    def __deepcopy__(self, memo: dict[int, Any]) -> Group:
        return self

    def __repr__(self) -> str:
        return self.name


class Run(NamedTuple):
    """All copies of one field: `index[k]` holds the coordinates of the k-th."""

    field: Field
    index: Array  # type: ignore[assignment]

    @property
    def copies(self) -> int:
        return len(self.index)


class Representation(InIrreps, OnTensors):
    """An orthogonal action of a group on vectors of length `size`. Immutable; compared by content.

    Get one from a group, and combine them with `a + b`, `3 * a` and `a.tensor(b)`. `rep(g)` is the
    matrix of a group element, and `rep[2:5]` the representation on those coordinates. `names` has the slice of each
    named part, and `rep["name"]` its representation.

    Examples:
        >>> import eqlayers as eq
        >>> G = eq.groups.dihedral(4)
        >>> 3 * G.standard_representation + G.trivial_representation
        D4[3 x vector(2) + scalar]
    """

    def __init__(self, symmetry: Group, runs: Iterable[tuple[Field, Array]], isotypic: bool = False) -> None:
        merged: dict[Field, list[Array]] = {}
        for field, index in runs:
            if len(index):
                merged.setdefault(field, []).append(index)
        # Permutation fields that differ by a relabelling share a run, or shuffled coordinates would make many.
        alike: dict[object, tuple[Field, list[Array]]] = {}
        for field in sorted(merged, key=lambda field: min(index[:, 0].min() for index in merged[field])):
            key, order = field.labelling if len(merged) > 1 and field.is_permutation else (field, None)
            if order is not None and len(order) < field.size:  # A product with a field of size 2 may hold two orbits.
                key, order = field, None
            first, indices = alike.setdefault(key, (field, []))
            relabel = slice(None) if first is field or order is None else order[np.argsort(first.labelling[1])]
            indices.append(np.concatenate(merged[field])[:, relabel])
        joined = [(field, np.concatenate(indices)) for field, indices in alike.values()]
        self.symmetry = symmetry
        self.runs: tuple[Run, ...] = tuple(Run(field, index[np.argsort(index[:, 0])]) for field, index in joined)
        self.size: int = sum(run.index.size for run in self.runs)
        self._is_isotypic, self.names = isotypic, {}

    @classmethod
    def of_fields(cls, symmetry: Group, fields: Iterable[tuple[Field, int]]) -> Representation:
        """So many copies of each field, one after another."""
        runs, start = [], 0
        for field, copies in fields:
            check_size(start + int(copies) * field.size, "This sum of fields")
            runs.append((field, start + np.arange(copies * field.size).reshape(copies, field.size)))
            start += copies * field.size
        return cls(symmetry, runs)

    @classmethod
    def of_action(cls, symmetry: Group, action: actions.Action, made_of: Sequence[Field] = ()) -> Representation:
        """The representation with this action, split into fields."""
        images = np.stack([action(g) for g in symmetry.probes])
        runs = []
        for index in components(support(images)):
            block = partial(actions.on_coordinates, action, index)
            runs.append((symmetry.field(block, made_of, images[:, index[:, None], index]), index[None]))
        return cls(symmetry, runs)

    @property
    def group(self) -> Any:
        """The group; an escnn group if the representation came from escnn."""
        return self.symmetry.public

    @property
    def fields(self) -> list[Field]:
        return [run.field for run in self.runs]

    @property
    def is_permutation(self) -> bool:
        """Whether the group only permutes the coordinates."""
        return all(field.is_permutation for field in self.fields)

    def __call__(self, g: Any) -> Array:
        return self._matrix(self.symmetry.element(g))

    def _matrix(self, g: Any) -> Array:
        check_matrix_size(self.size)
        matrix = np.zeros((self.size, self.size))
        for field, index in self.runs:
            matrix[index[:, :, None], index[:, None, :]] = field(g)
        return matrix

    def transform(self, matrices: Sequence[Array], x: Array) -> Array:
        """Apply one matrix per run to the last axis of `x`."""
        result = np.empty(x.shape)
        for run, matrix in zip(self.runs, matrices):
            result[..., run.index] = x[..., run.index] @ matrix.T
        return result

    def slots(self, widths: Sequence[int]) -> list[Array]:
        """Numbers for `widths[r]` things of each field in run `r`, field by field in the order of coordinates."""
        counts = np.zeros(self.size, dtype=np.int64)
        for run, width in zip(self.runs, widths):
            counts[run.index[:, 0]] = width
        starts = np.cumsum(counts) - counts
        return [starts[run.index[:, :1]] + np.arange(width) for run, width in zip(self.runs, widths)]

    def invariant_part(self, x: Array) -> Array:
        """The group average of the vectors on the last axis of `x`."""
        return self.transform([f.invariants @ f.invariants.T / f.size for f in self.fields], np.asarray(x))

    def isotypic(self) -> Representation:
        """The same matrices, with equal irreps side by side in `irreps`, the trivial ones first."""
        return Representation(self.symmetry, self.runs, isotypic=True)

    def tensor(self, other: Any) -> Representation:
        """The tensor product, with coordinates ordered as by `numpy.kron`."""
        other = self._sibling(other)
        what = f"The tensor product of representations of sizes {self.size} and {other.size}"
        check_size(self.size * other.size, what)
        check_field_entries(_FIELD_OVERHEAD * len(self.runs) * len(other.runs), what)
        planned, entries = [], 0
        for first, second in product(self.runs, other.runs):
            blocks = product_blocks(first.field, second.field)
            if not (is_scalar(first.field) or is_scalar(second.field)):
                entries += sum(len(block) ** 2 + _FIELD_OVERHEAD for block in blocks)
            check_field_entries(entries, what)
            planned.append((first, second, blocks))
        runs = []
        for first, second, blocks in planned:
            for block, field in zip(blocks, product_fields(first.field, second.field, blocks)):
                i, j = np.divmod(block, second.field.size)
                index = first.index[:, None, i] * other.size + second.index[None, :, j]
                runs.append((field, index.reshape(-1, field.size)))
        return Representation(self.symmetry, runs)

    def tensor_power(self, power: int) -> Representation:
        """The tensor product of `power` copies."""
        power = read_count(power, "The power", minimum=0)
        if self.size <= 1 and power > 2:
            power = 2 - power % 2  # The powers of a sign repeat.
        # The exponent is capped where even 2 is past the limit, as the number itself may not fit in memory.
        if self.size ** min(power, MAX_SIZE.bit_length()) > MAX_SIZE:
            raise too_many_coordinates(f"Power {power} of a representation of size {self.size}")
        # A coordinate that one element spreads over k is spread over k ** power, which all lie in one field.
        spread = max((int((np.abs(field.images) > 1e-6).sum(1).max()) for field in self.fields), default=1)
        check_field_size(spread**power, f"Power {power} of {self}")
        return reduce(Representation.tensor, [self] * power, self.symmetry.trivial_representation)

    def symmetric_square(self) -> Representation:
        """Symmetric matrices: the upper triangle row by row, with off-diagonal entries times √2."""
        return self._square(+1)

    def antisymmetric_square(self) -> Representation:
        """Antisymmetric matrices: the entries above the diagonal, row by row."""
        return self._square(-1)

    def _square(self, sign: int) -> Representation:
        size = read_count(self.size * (self.size + sign) // 2, "The size of the square")
        if size > MAX_FIELD_SIZE:
            raise ValueError(f"The square of {self} has size {size}, and the limit is {MAX_FIELD_SIZE}. Use `tensor`.")
        return self.of_action(self.symmetry, partial(actions.on_square, self._matrix, sign), self.fields)

    def restrict(self, subgroup: Any) -> Representation:
        """The same action, as a representation of a subgroup. That of an escnn group is named by escnn's id."""
        smaller, include = self.symmetry.inclusion(subgroup)
        return self.pulled_back(smaller, [partial(actions.after, include, field) for field in self.fields])

    def pulled_back(self, symmetry: Group, field_actions: Sequence[actions.Action]) -> Representation:
        """The representation of another group that acts on each run by the given action."""
        runs = []
        for run, action in zip(self.runs, field_actions):
            for field, index in self.of_action(symmetry, action, [run.field]).runs:
                runs.append((field, run.index[:, index].reshape(-1, field.size)))
        return Representation(symmetry, runs).named(self.names)

    def __abs__(self) -> Representation:
        if not all(field.is_signed_permutation for field in self.fields):
            raise ValueError(f"abs drops the signs of a signed permutation, and {self} is not one.")
        return self.pulled_back(self.symmetry, [partial(actions.unsigned, field) for field in self.fields])

    def __getitem__(self, coordinates: Any) -> Representation:
        if isinstance(coordinates, str):
            if coordinates not in self.names:
                raise KeyError(f"{self} has no part {coordinates!r}.")
            coordinates = self.names[coordinates]
        chosen = np.atleast_1d(np.arange(self.size)[coordinates])
        if not 0 < len(chosen) == len(set(chosen)):
            raise ValueError(f"Expected one or more distinct coordinates, got {chosen.tolist()}.")
        position = np.full(self.size, -1)
        position[chosen] = np.arange(len(chosen))
        runs = []
        for field, index in self.runs:
            kept = position[index] >= 0
            if (partly := kept.any(1) & ~kept.all(1)).any():
                raise ValueError(f"Coordinates {index[partly][0].tolist()} mix; select all of them or none.")
            copies = position[index[kept.all(1)]]
            orders, which = np.unique(np.argsort(copies, axis=1), axis=0, return_inverse=True)
            for k, order in enumerate(orders):
                runs.append((field.on_coordinates(order), copies[which.ravel() == k][:, order]))
        return Representation(self.symmetry, runs)

    __iter__ = None  # `__getitem__` selects coordinates; it does not make a sequence.

    def _sibling(self, other: Any) -> Representation:
        other = self.symmetry.adopt(other)
        check_same_group(self, other)
        return other

    def __add__(self, other: Any) -> Representation:
        return concatenate([self, self._sibling(other)])

    def __radd__(self, other: Any) -> Representation:
        starts_sum = isinstance(other, int) and other == 0
        return self if starts_sum else self._sibling(other) + self

    def __mul__(self, copies: int) -> Representation:
        copies = read_count(copies, "The number of copies", minimum=0)
        check_size(copies * self.size, f"The sum of {copies} copies of a representation of size {self.size}")
        starts = self.size * np.arange(copies if self.size else 0)[:, None, None]
        runs = [(field, (starts + index).reshape(-1, field.size)) for field, index in self.runs]
        return Representation(self.symmetry, runs)

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Representation)
            and self.symmetry == other.symmetry
            and self.fields == other.fields
            and all(np.array_equal(a.index, b.index) for a, b in zip(self.runs, other.runs))
        )

    def __hash__(self) -> int:
        return hash((self.size, len(self.runs)))

    def __deepcopy__(self, memo: dict[int, Any]) -> Representation:
        return self

    def __repr__(self) -> str:
        terms = [f"{run.copies} x {run.field}" if run.copies > 1 else repr(run.field) for run in self.runs]
        if self.is_fully_named:
            terms = [f"{name}({span.stop - span.start})" for name, span in self.names.items()]
        return f"{self.symmetry}[{' + '.join(terms)}]"


def check_same_group(first: Representation, *others: Representation) -> None:
    for other in others:
        if other.symmetry != first.symmetry:
            raise GroupMismatchError(
                f"{first} and {other} are representations of different groups. Build both from one group object."
            )


def concatenate(reps: Sequence[Representation]) -> Representation:
    """The direct sum."""
    check_same_group(*reps)
    check_size(sum(rep.size for rep in reps), f"The sum of these {len(reps)} representations")
    starts = np.cumsum([0] + [rep.size for rep in reps])
    # Repeats of one object are laid out together, so that a long list costs no array for each entry.
    positions: dict[int, list[int]] = {}
    for position, rep in enumerate(reps):
        positions.setdefault(id(rep), []).append(position)
    runs = [
        (field, (starts[repeats, None, None] + index).reshape(-1, field.size))
        for repeats in positions.values()
        for field, index in reps[repeats[0]].runs
    ]
    return Representation(reps[0].symmetry, runs).named(names_of_sum(reps, starts))
