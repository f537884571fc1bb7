"""Build a group: a named one, a product, a subgroup, or any compact group from its generators.

Examples:
    >>> import eqlayers as eq
    >>> eq.groups.product(eq.groups.dihedral(3), eq.groups.cyclic(2)).order()
    12
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from .symmetry.closure import closure
from .symmetry.continuous import OrthogonalGroup, ProductGroup, product_generators
from .symmetry.field import check_field_size
from .symmetry.finite import FiniteGroup
from .symmetry.matrices import Array, distance, read_count, read_matrices
from .symmetry.matrix_group import MatrixGroup
from .symmetry.permutations import MAX_POINTS
from .symmetry.rounding import rounding_of

__all__ = [
    "cyclic",
    "dihedral",
    "from_generators",
    "icosahedral",
    "octahedral",
    "orthogonal",
    "product",
    "special_orthogonal",
    "subgroup",
    "symmetric",
    "tetrahedral",
]

_CYCLE_AXES = [[0, 0, 1], [1, 0, 0], [0, 1, 0]]


def from_generators(generators: Iterable[ArrayLike], name: str | None = None) -> MatrixGroup:
    """The smallest compact group that holds these orthogonal matrices or permutations.

    In a permutation `p`, point `i` goes to `p[i]`. Rounded matrices (float32, four decimals) are polished
    to exact ones, or refused if their digits leave open which group they generate. It may be huge or infinite.

    Examples:
        >>> import eqlayers as eq
        >>> eq.groups.from_generators([[[-0.5, -0.866], [0.866, -0.5]]]).order()
        3
    """
    matrices = read_matrices(generators, "Generator")
    return closure(matrices, name or f"Group({matrices.shape[-1]}x{matrices.shape[-1]})")


def _rotation(n: int) -> Array:
    if read_count(n, "n") > MAX_POINTS // 2:
        raise ValueError(f"n must be at most {MAX_POINTS // 2}, got {n}. Use special_orthogonal(2) instead.")
    cos, sin = np.cos(2 * np.pi / n), np.sin(2 * np.pi / n)
    return np.array([[cos, -sin], [sin, cos]])


def cyclic(n: int) -> MatrixGroup:
    """The rotations of the plane by multiples of 2π/n. One generator: the rotation by 2π/n."""
    return from_generators([_rotation(n)], f"C{n}")


def dihedral(n: int) -> MatrixGroup:
    """The 2n symmetries of a regular n-gon. Generators: the rotation by 2π/n, then the mirror y → -y."""
    return from_generators([_rotation(n), np.diag([1, -1])], f"D{n}")


def symmetric(n: int) -> MatrixGroup:
    """All permutations of n points. Generators: the swap of points 0 and 1, then the cycle i → i + 1."""
    check_field_size(read_count(n, "n"), f"S{n}")
    points = np.arange(n)
    return from_generators([np.r_[points[:2][::-1], points[2:]], np.roll(points, -1)], f"S{n}")


def tetrahedral(reflections: bool = False) -> MatrixGroup:
    """The 12 rotations of a tetrahedron, or all 24 of its symmetries."""
    mirrors = [[1, 0, 2]] if reflections else []
    return from_generators([_CYCLE_AXES, np.diag([-1, -1, 1]), *mirrors], "Td" if reflections else "T")


def octahedral(reflections: bool = False) -> MatrixGroup:
    """The 24 rotations of a cube with faces along the axes, or all 48 of its symmetries."""
    quarter_turn = [[0, -1, 0], [1, 0, 0], [0, 0, 1]]
    mirrors = [-np.eye(3)] if reflections else []
    return from_generators([_CYCLE_AXES, quarter_turn, *mirrors], "Oh" if reflections else "O")


def icosahedral(reflections: bool = False) -> MatrixGroup:
    """The 60 rotations of an icosahedron with a vertex at (1, 0, φ), or all 120 of its symmetries."""
    phi = (1 + np.sqrt(5)) / 2
    fifth_turn = np.array([[1, -phi, 1 / phi], [phi, 1 / phi, -1], [1 / phi, 1, phi]]) / 2
    mirrors = [-np.eye(3)] if reflections else []
    return from_generators([_CYCLE_AXES, fifth_turn, *mirrors], "Ih" if reflections else "I")


def special_orthogonal(n: int) -> MatrixGroup:
    """All rotations of n-dimensional space."""
    check_field_size(read_count(n, "n"), f"SO({n})")
    return OrthogonalGroup(n, reflections=False) if n > 1 else from_generators([[[1]]], "SO(1)")


def orthogonal(n: int) -> MatrixGroup:
    """All rotations and reflections of n-dimensional space."""
    check_field_size(read_count(n, "n"), f"O({n})")
    return OrthogonalGroup(n, reflections=True) if n > 1 else from_generators([[[-1]]], "O(1)")


def product(*factors: MatrixGroup) -> MatrixGroup:
    """The direct product. Its elements are block diagonal, and its generators are the factors' in turn.

    Examples:
        >>> import eqlayers as eq
        >>> S5, O3 = eq.groups.symmetric(5), eq.groups.orthogonal(3)
        >>> G = eq.groups.product(S5, O3)
        >>> G.lift(S5.standard_representation).tensor(G.lift(O3.standard_representation)).size
        15
    """
    if not factors or not all(isinstance(group, MatrixGroup) for group in factors):
        raise TypeError(
            f"Expected groups from eqlayers.groups, got {list(factors)}. For escnn groups, use "
            "escnn.group.direct_product."
        )
    build = from_generators if all(isinstance(group, FiniteGroup) for group in factors) else ProductGroup
    group = build(product_generators(factors), "x".join(group.name for group in factors))
    group.factors = factors
    group.precision = max(part.precision for part in (group, *factors))
    group.blur = max(part.blur for part in factors)
    return group


def subgroup(group: MatrixGroup, generators: Iterable[ArrayLike], name: str | None = None) -> MatrixGroup:
    """The subgroup that these elements generate, for `rep.restrict` and `coset_representation`."""
    given = read_matrices(generators, "Generator")
    try:
        elements = np.stack([group.element(g) for g in given])
    except ValueError as error:
        raise ValueError(f"These generators give no subgroup of {group}. {error}") from None
    # In a continuous group, the element next to a matrix is as far from the one that was meant as the matrix's
    # rounding explains, or else the group's.
    rounding = 0.0
    if not isinstance(group, FiniteGroup):
        rounding = rounding_of(given)
        if distance(elements, given) > max(rounding, group.precision):
            rounding = max(rounding, group.blur)
    result = closure(elements, name or f"Subgroup({group})", rounding)
    group.check_subgroup(result)
    result.blur = max(result.blur, group.blur)
    return result
