import numpy as np
import pytest
from scipy.linalg import block_diag
from zoo import CONTINUOUS, FINITE, group, random_rep, rotated

import eqlayers as eq
from eqlayers import groups


@pytest.mark.parametrize("name", [*FINITE, *CONTINUOUS])
def test_random_representations_are_homomorphisms_and_decompose(name):
    G, rng = group(name), np.random.default_rng(1)
    rep = random_rep(G, rng)
    g, h = G.sample(rng), G.sample(rng)
    np.testing.assert_allclose(rep(g) @ rep(h), rep(g @ h), atol=1e-12)
    Q, blocks = rep.change_of_basis, {}
    np.testing.assert_allclose(Q @ rep.change_of_basis_inv, np.eye(rep.size), atol=1e-13)
    diagonal, start = Q.T @ rep(g) @ Q, 0
    for irrep in rep.irreps:
        blocks.setdefault(irrep, diagonal[start : start + irrep[0], start : start + irrep[0]])
        start += irrep[0]
    np.testing.assert_allclose(diagonal, block_diag(*(blocks[irrep] for irrep in rep.irreps)), atol=1e-12)


@pytest.mark.parametrize(("name", "irreps"), [("C3", [(1, 1), (2, 2)]), ("Q8", [(1, 1)] * 4 + [(4, 4)])])
def test_complex_and_quaternionic_types(name, irreps):
    assert [irrep[:2] for irrep in group(name).regular_representation.irreps] == irreps


def test_sums_and_products_have_numpy_coordinates():
    G = group("D5")
    a, b, g = G.standard_representation + G.trivial_representation, G.regular_representation, G.elements[7]
    np.testing.assert_allclose((a + 2 * b + a)(g), block_diag(a(g), b(g), b(g), a(g)))
    np.testing.assert_allclose(a.tensor(b + a)(g), np.kron(a(g), (b + a)(g)), atol=1e-14)
    assert sum([a, b]) == eq.direct_sum([a, b]) != b + a
    np.testing.assert_allclose((a + b)[[2, 1, 0]](g), a(g)[::-1, ::-1])
    with pytest.raises(ValueError, match="mix"):
        a[:1]


def test_squares_and_pseudo_representations_follow_their_formulas():
    G, rng = group("O3"), np.random.default_rng(0)
    V, R = G.standard_representation, -group("SO3").sample(rng)
    x, y = rng.normal(size=(2, 3))
    np.testing.assert_allclose(G.pseudovector_representation(R) @ np.cross(x, y), np.cross(R @ x, R @ y))
    assert G.pseudoscalar_representation(R).item() == -1
    for rep, sign, offset in ((V.symmetric_square(), 1, 0), (V.antisymmetric_square(), -1, 1)):
        matrix = np.outer(x, y) + sign * np.outer(y, x)
        weight = np.where(np.eye(3), 1, np.sqrt(2))
        before, after = ((m * weight)[np.triu_indices(3, offset)] for m in (matrix, R @ matrix @ R.T))
        np.testing.assert_allclose(rep(R) @ before, after)


@pytest.mark.parametrize(
    ("make", "dimensions"),
    [
        (lambda: group("SO2"), [0, 2, 0, 6, 0, 20]),
        (lambda: group("SO3"), [0, 1, 1, 3, 6, 15]),
        (lambda: group("O3"), [0, 1, 0, 3, 0, 15]),
        (lambda: groups.symmetric(6), [1, 2, 5, 15, 52, 203]),
        (lambda: groups.from_generators([[1, 2, 3, 4, 0]]), [1, 5, 25, 125]),
    ],
)
def test_known_dimensions_of_invariant_tensors(make, dimensions):
    V = make().standard_representation
    pairs = [(V.tensor_power(k // 2), V.tensor_power(k - k // 2)) for k in range(1, len(dimensions) + 1)]
    assert [eq.GroupHomomorphismBasis(a, b).dim for a, b in pairs] == dimensions


@pytest.mark.parametrize("name", ["C8", "Q8", "I", "SO2", "O3"])
@pytest.mark.parametrize("rounding", [lambda m: m.round(4), lambda m: m.astype(np.float32)])
def test_rounded_matrices_are_polished(name, rounding):
    G, rng = group(name), np.random.default_rng(2)
    exact = rotated(G.standard_representation.tensor_power(2) + G.standard_representation, rng)
    rep = G.representation([rounding(exact(g)) for g in G.generators])
    g, h = G.sample(rng), G.sample(rng)
    np.testing.assert_allclose(rep(g) @ rep(h), rep(g @ h), atol=1e-12)
    np.testing.assert_allclose(rep(g), exact(g), atol=1e-3)


@pytest.mark.parametrize(
    ("make", "images", "message"),
    [
        (lambda: group("C3"), [[[-1]]], "no homomorphism"),
        (lambda: group("D4"), group("D5").generators, "no homomorphism"),
        (lambda: group("C2xC2"), [[[0, 1], [1, 0]], [[1, 0], [0, -1]]], "no homomorphism"),
        (lambda: groups.symmetric(20), [[[-1]], [[1]]], "no homomorphism"),
        (lambda: group("SO3"), group("SO3").generators[::-1], "no homomorphism"),
        (lambda: group("C2"), [[[1, 1], [0, -1]]], "not orthogonal"),
        (lambda: group("D4"), [np.eye(2)], "1 matrices for the 2 generators"),
    ],
)
def test_bad_matrices_are_refused(make, images, message):
    with pytest.raises(ValueError, match=message):
        make().representation(images)


def test_a_given_representation_of_a_huge_group_takes_any_element():
    G = groups.symmetric(30)
    sign = G.representation([[[-1]], [[-1]]])
    assert all(sign(g).item() == round(np.linalg.det(g)) for g in map(G.sample, range(5)))


def test_cosets_give_small_permutation_fields():
    G = groups.symmetric(9)
    pairs = G.coset_representation(groups.subgroup(G, [np.r_[1, 0, 2:9], np.r_[0, 1, 3, 2, 4:9], np.r_[0, 1, 3:9, 2]]))
    assert pairs.size == 36 and pairs.is_permutation
    assert sorted(irrep[0] for irrep in pairs.irreps) == [1, 8, 27]


def test_lifting_and_restriction():
    G = group("S3xO2")
    points, plane = (G.lift(factor.standard_representation) for factor in G.factors)
    g = G.sample(0)
    np.testing.assert_allclose(points.tensor(plane)(g), np.kron(g[:3, :3], g[3:, 3:]))
    with pytest.raises(ValueError, match="position"):
        group("C2xC2").lift(group("C2").standard_representation)
    tensor = group("O3").standard_representation.tensor_power(2)
    restricted, h = tensor.restrict(group("O")), group("O").elements[9]
    np.testing.assert_allclose(restricted(h), tensor(h))
    assert (len(tensor.irreps), len(restricted.irreps)) == (3, 4)
    with pytest.raises(ValueError, match="no subgroup"):
        group("SO3").standard_representation.restrict(group("Oh"))


def test_oversized_fields_are_refused():
    with pytest.raises(ValueError, match="the limit is 2048"):
        groups.symmetric(100).standard_representation.tensor_power(2)


def test_shuffled_regular_fields_stay_one_run():
    G = group("D4")
    rep, order = 40 * G.regular_representation, np.random.default_rng(0).permutation(320)
    assert len(rep[order].runs) == 1
    assert rep[order] == G.representation([rep(g)[np.ix_(order, order)] for g in G.generators])
    np.testing.assert_array_equal(rep[order](G.elements[5]), rep(G.elements[5])[np.ix_(order, order)])
