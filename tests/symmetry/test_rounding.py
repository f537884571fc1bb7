"""Matrices get the tolerance that their digits explain, and rounding never changes a group silently."""

import numpy as np
import pytest
from scipy.linalg import block_diag, polar
from zoo import group, null_space_basis

import eqlayers as eq
from eqlayers import groups
from eqlayers.symmetry.closure import format_1_generators

MIRROR = np.diag([1.0, -1.0])
INFINITE = "no finite group clearly fits"


def turns(*angles):
    return block_diag(*([[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]] for a in angles))


def rounded(matrix, digits):
    if digits == "float32":
        return matrix.astype(np.float32)
    return matrix if digits == "exact" else matrix.round(digits)


def images(name, angle):
    return [turns(angle), *group(name).generators[1:]]


@pytest.mark.parametrize("digits", ["exact", "float32", 6, 4, 3])
@pytest.mark.parametrize("name", ["SO2", "O2"])
def test_a_turn_near_a_high_frequency_is_no_representation(name, digits):
    for degrees in (10, 74, 125):
        with pytest.raises(ValueError, match="no homomorphism"):
            group(name).representation([rounded(g, digits) for g in images(name, np.radians(degrees))])


@pytest.mark.parametrize(("frequency", "digits"), [(45, "exact"), (45, "float32"), (45, 4), (8, 3)])
@pytest.mark.parametrize("name", ["SO2", "O2"])
def test_true_frequencies_are_recognized(name, frequency, digits):
    step = np.arctan2(*group(name).generators[0][::-1, 0])
    rep = group(name).representation([rounded(g, digits) for g in images(name, frequency * step)])
    np.testing.assert_allclose(rep(turns(0.7)), turns(frequency * 0.7), atol=1e-10)


@pytest.mark.parametrize("name", ["C8", "D5", "SO3", "I"])
def test_exact_matrices_get_an_exact_tolerance(name):
    G = group(name)
    nudged = block_diag(turns(1e-5), np.eye(G.degree - 2)) @ G.generators[0]
    with pytest.raises(ValueError, match="no homomorphism"):
        G.representation([nudged, *G.generators[1:]])
    assert G.representation([nudged.round(4), *G.generators[1:]]).size == G.degree
    assert (nudged in G) == (name == "SO3") and nudged.round(4) in G


@pytest.mark.parametrize(
    ("degrees", "frequencies", "digits"),
    [
        (2, (1, 2), 4),
        (1, (1, 2), 4),
        (7, (1, 2, 3), 4),
        (41, (2, 3), 4),
        (41.3, (1, 7), 5),
        (57.2958, (3, 5), "float32"),
    ],
)
@pytest.mark.parametrize("has_mirror", [False, True])
def test_rounded_turns_keep_their_frequencies(degrees, frequencies, digits, has_mirror):
    frequencies = np.array(frequencies)
    mirrors = [block_diag(*[MIRROR] * len(frequencies))] * has_mirror
    with pytest.warns(UserWarning, match=INFINITE):
        G = groups.from_generators([rounded(turns(*np.radians(degrees) * frequencies), digits), *mirrors])
    assert turns(*0.3 * frequencies) in G and turns(*0.3 * frequencies + 0.01) not in G
    V, meant = G.standard_representation, [turns(*frequencies), *mirrors]
    expected = null_space_basis([(np.kron(g, g), g) for g in meant]).shape[1]
    assert eq.GroupHomomorphismBasis(V.tensor(V), V).dim == expected


def undetermined():
    square = group("SO3").standard_representation.symmetric_square()
    axes = group("SO3").sample(0)
    return {
        "a high frequency": [turns(0.7, 0.7 * 37)],
        "a fraction beside a fine turn": [turns(*np.radians([2, 60]))],
        "a quarter turn beside whole degrees": [turns(*np.radians([27, 270]))],
        "two relations": [turns(*np.radians([50, 500]))],
        "vectors and tensors": [block_diag(g, square(g)) for g in group("SO3").generators],
        "a tilted O(2)": [axes @ block_diag(g, 1) @ axes.T for g in (turns(1), MIRROR)],
    }


@pytest.mark.parametrize("name", undetermined())
def test_rounding_that_leaves_the_group_open_is_refused(name):
    generators = undetermined()[name]
    with pytest.raises(ValueError, match="too few digits"):
        groups.from_generators(np.round(generators, 4))
    assert groups.from_generators(generators).degree == len(generators[0])


@pytest.mark.parametrize(
    "generators",
    [
        [turns(1, 1, -1, 0).round(4)],
        [turns(1, 0).round(4), turns(0, 0.7).round(4)],
        [turns(1, 2**0.5).astype(np.float32)],
        [block_diag(g, g).round(4) for g in group("SO3").generators],
    ],
)
def test_rounded_generators_that_determine_their_group_are_only_made_orthogonal(generators):
    with pytest.warns(UserWarning, match=INFINITE):
        G = groups.from_generators(generators)
    np.testing.assert_allclose(G.generators, [polar(g.astype(float))[0] for g in generators], rtol=0, atol=1e-14)


def test_a_rounded_finite_subgroup_of_a_continuous_group_stays_finite():
    assert groups.subgroup(group("SO3"), np.round(group("I").generators, 4)).order() == 60


def test_the_groups_of_format_1_can_be_rebuilt():
    saved = turns(*np.radians([2, 4])).round(4)
    G = groups.from_generators(format_1_generators(saved[None]))
    np.testing.assert_allclose(G.generators[0], polar(saved)[0], rtol=0, atol=1e-14)
    assert groups.from_generators(format_1_generators(turns(2 * np.pi / 5).round(4)[None])).order() == 5


def tilted(matrix, seed=0):
    axes = groups.special_orthogonal(len(matrix)).sample(seed)
    return axes @ matrix @ axes.T


@pytest.mark.parametrize("degrees", [51, 74, 148])
def test_a_turn_near_a_high_frequency_is_no_representation_in_other_coordinates(degrees):
    with pytest.raises(ValueError, match="no homomorphism"):
        group("SO2").representation([tilted(block_diag(turns(np.radians(degrees)), 1)).round(4)])


def test_a_true_high_frequency_is_recognized_in_other_coordinates():
    step = np.arctan2(*group("SO2").generators[0][::-1, 0])
    rep = group("SO2").representation([tilted(turns(45 * step, step)).round(4)])
    np.testing.assert_allclose(rep(turns(0.7)), tilted(turns(45 * 0.7, 0.7)), atol=1e-3)


@pytest.mark.parametrize("digits", ["float32", 4])
def test_a_group_from_rounded_generators_takes_the_exact_matrices_that_were_meant(digits):
    def about_axis(angle):
        return tilted(block_diag(turns(angle), 1))

    with pytest.warns(UserWarning, match=INFINITE):
        G = groups.from_generators([rounded(about_axis(1), digits)])
    assert about_axis(0.5) in G and -about_axis(0.5) not in G
    assert block_diag(about_axis(0.5), MIRROR) in groups.product(G, group("O2"))
    np.testing.assert_allclose(G.representation([turns(2)])(about_axis(0.5)), turns(1), atol=1e-3)
    assert groups.subgroup(G, [about_axis(np.pi / 2)]).order() == 4

    finite = groups.from_generators([rounded(tilted(g), digits) for g in group("I").generators])
    element = tilted(group("I").sample(0))
    np.testing.assert_allclose(finite.standard_representation(element), element, atol=1e-3)


def test_products_of_rounded_elements_are_elements():
    G = group("D5")
    assert all(a.round(4) @ b.round(4) in G for a in G.elements for b in G.elements)


def test_float32_turns_whose_axes_differ_by_rounding_are_refused():
    with pytest.raises(ValueError, match="too few digits"):
        groups.from_generators([tilted(block_diag(turns(angle), 1)).astype(np.float32) for angle in (1, 0.3)])


def test_an_exact_matrix_of_a_float32_angle_is_refused_with_the_way_out():
    matrices = np.stack([turns(float(np.float32(2 * np.pi / 5))), MIRROR])
    with pytest.raises(ValueError, match="give them as float32"):
        group("D5").representation(matrices)
    assert group("D5").representation(matrices.astype(np.float32)).size == 2
