"""Membership, order and samples of groups from exact generators, against the formulas that define them."""

import math

import numpy as np
import pytest
from scipy.linalg import block_diag, expm
from scipy.stats import kstest, special_ortho_group

import eqlayers as eq
from eqlayers import groups

MIRROR, ONE, CIRCLE = np.diag([1.0, -1.0]), np.eye(2), 2 * np.pi


def turns(*angles):
    return block_diag(*([[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]] for a in angles))


def rotation(seed, size=3):
    return special_ortho_group.rvs(size, random_state=seed)


def unitary(seed, phase=0.0):
    """An element of SU(3) times a phase, as a real matrix."""
    real, imaginary = np.random.default_rng(seed).normal(size=(2, 3, 3))
    velocity = real - real.T + 1j * (imaginary + imaginary.T)
    z = expm(velocity + (1j * phase - np.trace(velocity) / 3) * np.eye(3))
    return np.block([[z.real, -z.imag], [z.imag, z.real]])


def with_square(g):
    return block_diag(g, np.kron(g, g))


def cloud(permutation, g):
    return np.kron(np.eye(len(permutation))[:, permutation], g)


# Generators, members and near misses.
CASES = {
    "SO2": ([turns(1)], [turns(0.3), -ONE], [MIRROR]),
    "O2 from mirrors": ([MIRROR, turns(1) @ MIRROR], [turns(2), turns(0.3) @ MIRROR], []),
    "frequencies 1, 2": ([turns(1, 2)], [turns(0.3, 0.6)], [turns(0.3, 0.600001), turns(0.3, -0.6), turns(0, np.pi)]),
    "frequencies 1, 500": ([turns(1, 500)], [turns(0.001, 0.5)], [turns(0.001, 0.501)]),
    "O2 at 2, 3": (
        [turns(2, 3), block_diag(MIRROR, MIRROR)],
        [turns(0, np.pi), turns(0.6, 0.9) @ block_diag(MIRROR, MIRROR)],
        [block_diag(MIRROR, ONE)],
    ),
    "torus": ([turns(1, 2**0.5, 3 - 2 * 2**0.5)], [turns(0.5, 0.1, 1.3)], [turns(0.5, 0.1, 1.4)]),
    "SO2 x C3": ([turns(1, CIRCLE / 3)], [turns(0.2, 0), turns(0, CIRCLE / 3)], [turns(0.2, CIRCLE / 6)]),
    "SO2 x C5003": ([turns(1, 1), turns(0, CIRCLE / 5003)], [turns(0.2, 0.2 + CIRCLE * 99 / 5003)], [turns(0.2, 0.3)]),
    "SO3 from finite turns": (
        [block_diag(turns(CIRCLE / 4), 1), block_diag(1, turns(CIRCLE / 5))],
        [rotation(0), np.diag([1.0, -1, -1])],
        [-rotation(0)],
    ),
    "SO3 on tensors": (
        [with_square(rotation(0)), with_square(rotation(1))],
        [with_square(rotation(2))],
        [with_square(-rotation(2)), block_diag(rotation(2), np.kron(rotation(3), rotation(3)))],
    ),
    "SU3": ([unitary(0), unitary(1)], [unitary(2), unitary(2, CIRCLE / 3)], [unitary(2, 0.1), rotation(0, 6)]),
    "SO4": ([rotation(0, 4), rotation(1, 4)], [rotation(2, 4), -np.eye(4)], [block_diag(MIRROR, ONE)]),
    "A4 x SO3": (
        [cloud([1, 2, 0, 3], rotation(0)), cloud([0, 2, 3, 1], rotation(1))],
        [cloud([1, 0, 3, 2], rotation(2))],
        [cloud([1, 0, 2, 3], rotation(2)), block_diag(rotation(2), np.eye(9))],
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("is_tilted", [False, True])
def test_membership(name, is_tilted):
    size = len(CASES[name][0][0])
    axes = rotation(9, size) if is_tilted else np.eye(size)
    generators, members, others = ([axes @ g @ axes.T for g in matrices] for matrices in CASES[name])
    G = groups.from_generators(generators)
    assert not G.is_finite and G.sample(0) in G
    for g in members:
        assert g in G and g.round(4) in G and g.astype(np.float32) in G
        np.testing.assert_allclose(G.standard_representation(g), g, atol=1e-12)
    for g in others:
        assert g not in G
        with pytest.raises(ValueError, match="not an element"):
            groups.subgroup(G, [g])


def test_membership_with_more_components_than_can_be_listed():
    even = [cloud(np.r_[1, 2, 0, 3:11], rotation(0)), cloud(np.roll(range(11), -1), rotation(1))]
    G = groups.from_generators(even)
    assert cloud(np.r_[1, 0, 3, 2, 4:11], rotation(2)) in G
    assert cloud(np.r_[1, 0, 2:11], rotation(2)) not in G and -np.eye(33) not in G


def test_membership_that_cannot_be_decided_is_refused():
    generator = turns(*np.random.default_rng(0).uniform(0, 3, 14))
    G = groups.from_generators([generator])
    with pytest.raises(ValueError, match=r"more than 12 independent angles.*the limit"):
        _ = generator in G
    g = G.sample(0)
    np.testing.assert_allclose(G.standard_representation(g), g, atol=1e-12)


def test_restriction_needs_a_subgroup():
    V = groups.from_generators([turns(1)]).standard_representation
    assert V.restrict(groups.cyclic(4)) == groups.cyclic(4).standard_representation
    for other in (groups.dihedral(4), groups.orthogonal(2)):
        with pytest.raises(ValueError, match="no subgroup"):
            V.restrict(other)
    fine = groups.from_generators([turns(CIRCLE / 5003)])
    assert V.restrict(fine).size == 2
    with pytest.raises(ValueError, match="no subgroup"):
        fine.standard_representation.restrict(V.group)


@pytest.mark.parametrize(
    ("generators", "order"),
    [
        ([turns(CIRCLE / 5003)], 5003),
        ([turns(CIRCLE * 1777 / 20011)], 20011),
        ([turns(CIRCLE / 1000003)], 1000003),
        ([MIRROR, turns(CIRCLE / 5003) @ MIRROR], 2 * 5003),
        ([turns(CIRCLE / 5003), turns(CIRCLE / 5009)], 5003 * 5009),
        ([turns(CIRCLE / 5003, 0), turns(0, CIRCLE / 5009)], 5003 * 5009),
        ([turns(CIRCLE / 5003, 0), cloud([1, 0], ONE)], 2 * 5003**2),
    ],
)
def test_huge_finite_groups_have_their_order_and_uniform_samples(generators, order):
    G, rng = groups.from_generators(generators), np.random.default_rng(0)
    assert G.is_finite and G.order() == order
    samples = [G.sample(rng) for _ in range(100)]
    angles = np.array([np.angle((g[0::2, 0] + 1j * g[1::2, 0]).sum()) / CIRCLE % 1 for g in samples])
    assert kstest(angles, "uniform").pvalue > 1e-3
    np.testing.assert_allclose(angles * order, np.round(angles * order), rtol=0, atol=1e-4)
    assert turns(*[1] * (G.degree // 2)) not in G


def test_a_huge_cyclic_group_lists_its_elements_and_multiplies():
    G = groups.from_generators([turns(CIRCLE / 5003)])
    steps = [round(math.atan2(g[1, 0], g[0, 0]) / CIRCLE * 5003) % 5003 for g in G.elements]
    assert steps[0] == 0 and sorted(steps) == list(range(5003))
    assert groups.product(G, groups.dihedral(3)).order() == 5003 * 6
    doubled = G.representation([turns(2 * CIRCLE / 5003)])
    np.testing.assert_allclose(doubled(turns(CIRCLE * 1000 / 5003)), turns(CIRCLE * 2000 / 5003), atol=1e-9)


def test_samples_of_a_tiny_irrational_turn_cover_the_circle_and_keep_their_frequencies():
    G, rng = groups.from_generators([turns(1e-4, 3e-4)]), np.random.default_rng(0)
    samples = [G.sample(rng) for _ in range(100)]
    angles = np.array([math.atan2(g[1, 0], g[0, 0]) for g in samples])
    assert kstest(angles / CIRCLE % 1, "uniform").pvalue > 1e-3
    np.testing.assert_allclose(samples, [turns(a, 3 * a) for a in angles], atol=1e-11)


@pytest.mark.parametrize(("order", "mirrors", "maps"), [(1000003, [], 2), (100003, [MIRROR], 1)])
def test_very_fine_turns_keep_their_frequencies_apart(order, mirrors, maps):
    V = groups.from_generators([turns(CIRCLE / order), *mirrors]).standard_representation
    assert eq.GroupHomomorphismBasis(V, V + V.tensor(V)).dim == maps


@pytest.mark.parametrize(
    ("generators", "outsider"),
    [
        ([turns(CIRCLE / 4)], MIRROR),
        (groups.octahedral().generators, -np.eye(3)),
        ([[1, 2, 3, 0]], [1, 0, 2, 3]),
        ([[1, 2, 3, 0], [2, 1, 0, 3]], [1, 0, 2, 3]),
        ([[1, 0, 2, 3], [0, 1, 3, 2]], [2, 3, 0, 1]),
    ],
)
def test_a_matrix_that_only_keeps_the_orbit_of_the_basis_has_no_image(generators, outsider):
    G = groups.from_generators(generators)
    assert outsider not in G
    with pytest.raises(ValueError, match="not an element"):
        G.pseudoscalar_representation(outsider)
