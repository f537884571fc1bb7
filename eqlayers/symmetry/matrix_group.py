"""Groups whose elements are orthogonal matrices."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import permutations, product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import block_diag

from . import actions
from .blocks import Relabellings, distinct_blocks
from .by_names import matrices_from_names
from .field import Field
from .matrices import EXACT, Array, distance, listed, read_matrix, read_operators
from .named_irreps import irrep_name, named_irrep
from .representation import Group, Representation
from .rounding import EXACT_TOLERANCE, FLOAT32_TOLERANCE, tolerance_of


class NoHomomorphismError(ValueError):
    """Matrices do not satisfy the relations of a group's generators."""


class MatrixGroup(Group):
    """A group of orthogonal matrices. Its elements are those matrices, as NumPy arrays.

    Examples:
        >>> import eqlayers as eq
        >>> G = eq.groups.symmetric(3)
        >>> sign = G.representation([[[-1]], [[1]]])
        >>> sum(sign(g).item() for g in G.elements)
        0.0
    """

    factors: tuple[MatrixGroup, ...] = ()
    precision = EXACT_TOLERANCE
    """How far an exact element may seem to be from the group."""
    blur = 0.0
    """How far the group may be from the one that was meant, because the user's generators were rounded."""

    def __init__(self, generators: Array, name: str) -> None:
        generators = np.where(np.abs(generators - np.round(generators)) < 1e-15, np.round(generators), generators)
        generators.flags.writeable = False
        self.generators = list(generators)
        self.degree: int = generators.shape[-1]
        self.name = name

    @abstractmethod
    def sample(self, rng: np.random.Generator | int | None = None) -> Array:
        """A random element. Without `rng`, it follows `numpy.random.seed`."""

    @abstractmethod
    def _field_action(self, images: Array) -> actions.Action:
        """The exact action whose generators have nearly these matrices."""

    @abstractmethod
    def _nearest(self, g: Array) -> Array | None:
        """The element next to a nearly orthogonal matrix. Where there is none: any other element, or None."""

    @abstractmethod
    def _evaluable(self, g: Array) -> Array | None:
        """What a representation is evaluated at in place of a user's matrix."""

    def order(self) -> int:
        """The number of elements."""
        raise self._not_finite("an order")

    @property
    def elements(self) -> list[Array]:
        """Every element, the identity first."""
        raise self._not_finite("a list of elements")

    def has_order_at_most(self, limit: int) -> bool:
        return False

    @cached_property
    def standard_representation(self) -> Representation:
        """The matrices that define the group."""
        return Representation.of_action(self, actions.standard)

    @property
    def space(self) -> Representation | None:
        return self.standard_representation if self.degree in (2, 3) else None

    @cached_property
    def pseudoscalar_representation(self) -> Representation:
        """One number that is multiplied by the determinant."""
        if self._may_be_of_joints():
            warnings.warn(
                f"{self} is given by {self.degree} x {self.degree} matrices, and their determinant does not say which "
                "elements mirror space. For a robot, define the group by its 3 x 3 matrices, as `robots.from_urdf` "
                "does, and give the joints' matrices to `G.representation`. For this determinant itself, use "
                "`G.representation([[[np.linalg.det(g)]] for g in G.generators])`.",
                stacklevel=3,
            )
        return Representation.of_action(self, partial(actions.determinant, actions.standard))

    def _may_be_of_joints(self) -> bool:
        """Whether the generators permute and flip more than three coordinates, or swap an even number of pairs."""
        if self.degree <= 3 or self.factors or not np.isin(self.generators, (-1, 0, 1)).all():
            return False
        return bool(np.min(self.generators) < 0 or np.linalg.det(self.generators).min() > 0)

    @cached_property
    def pseudovector_representation(self) -> Representation:
        """The standard representation times the determinant, as for an angular velocity."""
        return self.standard_representation.tensor(self.pseudoscalar_representation)

    def irrep(self, degree: int, parity: int | str | None = None) -> Representation:
        """An irrep of O(3) or SO(3) by its degree, or one of a group of the plane by its frequency.

        In space the basis is e3nn's, so degree 1 is x, y, z. In the plane it is the cosine and the sine.

        Args:
            parity: For a group with reflections: 1 or `"e"`, -1 or `"o"`. In space it is the sign under inversion, by
                default that of the harmonics, `(-1) ** degree`. In the plane it is that of the first coordinate under
                the mirror y → -y, by default 1.

        Examples:
            >>> import eqlayers as eq
            >>> G = eq.groups.orthogonal(3)
            >>> 16 * G.irrep(0) + 8 * G.irrep(1) + G.irrep(1, "e")
            O(3)[16 x 0e + 8 x 1o + 1e]
            >>> eq.groups.cyclic(8).irrep(2)
            C8[frequency 2]
        """
        return named_irrep(self, self.order() if self.is_finite else None, degree, parity)

    def name_of(self, field: Field) -> str | None:
        return irrep_name(field, self) if self.degree == 2 else None

    def kind_of(self, field: Field) -> str:
        if field.size != self.degree:
            return "field"
        standard = np.stack(self.probes)
        kinds = {"vector": standard, "pseudovector": np.linalg.det(standard)[:, None, None] * standard}
        return next((kind for kind, images in kinds.items() if distance(field.images, images) < 1e-9), "field")

    def natural_fields(self) -> list[Field]:
        return [field for field in self.standard_representation.fields if field.is_permutation]

    def representation(self, images: Iterable[ArrayLike]) -> Representation:
        """The representation that gives each of `generators`, in order, this matrix or permutation.

        Rounded matrices (float32, four decimals) are polished to an exact representation, which may be only as
        far from them as their own digits explain. Large signed permutations may be SciPy sparse matrices.
        """
        return self._representation(images, listed)

    def signed_permutation(self, names: Sequence[str], swap: Any = None, flip: Any = None) -> Representation:
        """The representation on coordinates with these names.

        In a pattern, `*` stands for any text and `?` for one letter. With several generators, `swap` and `flip` are
        lists with one entry for each.

        Args:
            swap: Pairs of patterns whose names change places, as a dictionary or a list. A longer tuple is a cycle.
            flip: Patterns of the names whose values change sign as they move.

        Examples:
            >>> import numpy as np, torch, eqlayers as eq
            >>> G = eq.groups.from_generators([np.diag([1, -1, 1])])
            >>> names = ["left_roll", "left_knee", "right_roll", "right_knee"]
            >>> joints = G.signed_permutation(names, swap={"left_*": "right_*"}, flip=["*_roll"])
            >>> joints.act(G.generators[0], torch.tensor([1, 2, 3, 4]))
            tensor([-3,  4, -1,  2])
        """
        matrices = matrices_from_names(names, swap, flip, len(self.generators))
        return self._representation(matrices, lambda index: str([names[k] for k in index]))

    def _representation(self, images: Iterable[ArrayLike], describe: Callable[[Array], str]) -> Representation:
        matrices = read_operators(images, "Matrix")
        if len(matrices) != len(self.generators):
            raise ValueError(
                f"Got {len(matrices)} matrices for the {len(self.generators)} generators of {self}. "
                "Give one for each of `generators`, in that order."
            )
        fields = Relabellings(lambda block: Field(self, self._field_action(block)))
        runs = []
        for block, index in distinct_blocks([sparse.csr_array(matrix) for matrix in matrices]):
            try:
                runs.append((fields.field(block), index))
            except NoHomomorphismError as error:
                raise NoHomomorphismError(f"{error} The fault is on coordinates {describe(index[0])}.") from None
        return Representation(self, runs)

    def lift(self, rep: Representation, factor: int | None = None) -> Representation:
        """A representation of one factor of a product, with the other factors acting trivially.

        `factor` is the factor's position, and is needed only where the same group occurs twice.
        """
        matches = [k for k, group in enumerate(self.factors) if group == self.adopt(rep).symmetry]
        matches = [k for k in matches if factor in (None, k)]
        if len(matches) != 1:
            raise ValueError(
                f"{rep} must belong to exactly one of the factors {list(self.factors)}, and factor={factor} "
                f"leaves {len(matches)}. Pass the position of its group as `factor`."
            )
        index = self._factor_coordinates()[matches[0]]
        return rep.pulled_back(self, [partial(actions.of_factor, field, index) for field in rep.fields])

    def _factor_coordinates(self) -> list[Array]:
        return np.split(np.arange(self.degree), np.cumsum([group.degree for group in self.factors])[:-1])

    def element(self, g: ArrayLike) -> Array:
        matrix = read_matrix(g, "The group element")
        if len(matrix) != self.degree:
            raise ValueError(f"Elements of {self} are {self.degree} x {self.degree}, got shape {matrix.shape}.")
        nearest = self._evaluable(matrix)
        if nearest is None or not self._is_close(nearest, matrix):
            raise self._not_an_element()
        return nearest

    def _is_close(self, element: Array, given: Array) -> bool:
        """Whether a user's matrix is this element, to the precision that it and the group have."""
        gap = distance(element, given)
        return gap <= max(self.precision, self.blur) or gap <= tolerance_of(given)

    def _not_an_element(self) -> ValueError:
        return ValueError(f"This matrix is not an element of {self}. Take one from `generators` or `sample()`.")

    def __contains__(self, g: ArrayLike) -> bool:
        matrix = read_matrix(g, "The group element")
        if len(matrix) != self.degree or (nearest := self._nearest(matrix)) is None:
            return False
        return self._is_close(nearest, matrix)

    @cached_property
    def finite_generators(self) -> list[Array]:
        if self.is_finite:
            return list(self.generators)
        if self.factors:
            return on_own_blocks(self.factors, [group.finite_generators for group in self.factors])
        if self.degree > 3:
            return []
        identity, signs = np.eye(self.degree), list(product([1, -1], repeat=self.degree))
        turns = [identity[list(order)] * sign for order in permutations(range(self.degree)) for sign in signs]
        return [turn for turn in turns if turn in self]

    def inclusion(self, subgroup: Group) -> tuple[Group, actions.Action]:
        self.check_subgroup(subgroup)
        return subgroup, actions.standard

    def check_subgroup(self, subgroup: Group) -> None:
        if not isinstance(subgroup, MatrixGroup):
            raise TypeError(f"Expected a group from eqlayers.groups, got {type(subgroup).__name__}.")
        for position, g in enumerate(subgroup.generators):
            nearest = self._nearest(g) if len(g) == self.degree else None
            if nearest is None or distance(nearest, g) > max(self.precision, subgroup.precision):
                raise ValueError(f"{subgroup} is no subgroup of {self}: its generator {position} is not in it.")

    def _no_homomorphism(self, error: float, tolerance: float, more: str = "") -> ValueError:
        if error <= FLOAT32_TOLERANCE:
            more = " If they were computed from float32 angles or matrices, give them as float32."
        return NoHomomorphismError(
            f"These matrices are no homomorphism from {self}: they break a relation between its generators "
            f"(error {error:.2g}, where their digits explain up to {tolerance:.1g}). Check their signs, and that "
            f"they come in the order of `generators`.{more}"
        )

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, MatrixGroup)
            and type(self) is type(other)
            and (self.degree, len(self.generators)) == (other.degree, len(other.generators))
            and distance(self.generators, other.generators) < EXACT
        )

    def __hash__(self) -> int:
        return hash((self.degree, len(self.generators)))


def on_own_blocks(factors: Sequence[MatrixGroup], elements: Sequence[Sequence[Array]]) -> list[Array]:
    """Some elements of each factor in turn, as elements of the product."""
    identities = [np.eye(group.degree) for group in factors]
    return [block_diag(*identities[:k], g, *identities[k + 1 :]) for k, own in enumerate(elements) for g in own]


def generator_for(rng: np.random.Generator | int | None) -> np.random.Generator:
    return np.random.default_rng(np.random.randint(2**31) if rng is None else rng)
