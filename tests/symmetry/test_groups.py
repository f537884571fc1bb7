import math
import os
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from scipy.linalg import block_diag
from zoo import CONTINUOUS, FINITE, group

from eqlayers import groups


@pytest.mark.parametrize("name", FINITE)
def test_elements_are_distinct_and_closed(name):
    G = group(name)
    keys = {(np.round(g, 6) + 0.0).tobytes() for g in G.elements}
    assert G.order() == len(G.elements) == len(keys) == FINITE[name][1]
    assert all((np.round(s @ g, 6) + 0.0).tobytes() in keys for s in G.generators for g in G.elements)


def test_orders_of_groups_too_large_to_list():
    assert groups.icosahedral(reflections=True).order() == 120
    assert groups.symmetric(100).order() == math.factorial(100)
    mathieu = [np.roll(range(11), -1), [0, 1, 6, 9, 5, 3, 10, 2, 8, 4, 7]]
    assert groups.from_generators(mathieu).order() == 7920
    alternating = [np.r_[1, 2, 0, 3:15], np.roll(range(15), -1)]
    assert groups.from_generators(alternating).order() == math.factorial(15) // 2


@pytest.mark.parametrize("seed", range(10))
def test_order_matches_enumeration_for_random_permutation_groups(seed):
    rng = np.random.default_rng(seed)
    G = groups.from_generators([np.r_[rng.permutation(4), 4 + rng.permutation(5)] for _ in range(2)])
    assert G.order() == len(G.elements)


def test_samples_are_uniform_and_repeatable():
    G, rng = groups.symmetric(3), np.random.default_rng(0)
    counts = Counter(G.sample(rng).tobytes() for _ in range(1200))
    assert len(counts) == 6 and max(abs(count - 200) for count in counts.values()) < 50
    for name in CONTINUOUS:
        assert np.array_equal(group(name).sample(3), group(name).sample(3))
        assert group(name).sample() in group(name)


@pytest.mark.parametrize("name", ["C3", "C8", "D5", "I"])
@pytest.mark.parametrize("rounding", [lambda g: g.round(4), lambda g: g.astype(np.float32)])
def test_rounded_generators_are_polished(name, rounding):
    exact = group(name)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=exact.generators[0].shape))[0]
    given = [rounding(rotation @ g @ rotation.T) for g in exact.generators]
    G = groups.from_generators(given)
    assert G.order() == exact.order()
    np.testing.assert_allclose(G.generators, given, atol=2e-4)
    for g in G.generators:
        np.testing.assert_allclose(np.linalg.matrix_power(g, G.order()), np.eye(len(g)), atol=1e-12)


def test_an_irrational_rotation_generates_an_infinite_group():
    G = groups.from_generators([[[0.6, -0.8], [0.8, 0.6]]])
    assert not G.is_finite
    with pytest.raises(ValueError, match="Only a finite group"):
        G.order()


@pytest.mark.parametrize(
    ("generators", "message"),
    [
        ([[[np.cosh(1), np.sinh(1)], [np.sinh(1), np.cosh(1)]]], "Non-compact"),
        ([2 * np.eye(2)], "not orthogonal"),
        ([np.eye(2), np.eye(3)], "one size"),
        ([np.ones((2, 3))], "square"),
        ([[0, 0, 1]], "not a permutation"),
        ([[[np.nan]]], "not finite"),
        ([1j * np.eye(2)], "complex"),
        ([], "at least one"),
    ],
)
def test_bad_generators_are_refused(generators, message):
    with pytest.raises(ValueError, match=message):
        groups.from_generators(generators)


def test_huge_groups_refuse_to_be_listed():
    G = groups.symmetric(100)
    for attribute in ("elements", "regular_representation"):
        with pytest.raises(ValueError, match="the limit"):
            getattr(G, attribute)


def test_membership_and_subgroups():
    mirror = np.diag([-1.0, 1, 1])
    assert mirror in group("O3") and mirror not in group("SO3") and mirror not in group("O")
    assert groups.subgroup(group("O"), group("T").generators).order() == 12
    with pytest.raises(ValueError, match="no subgroup"):
        groups.subgroup(group("T"), [np.diag([-1.0, -1, -1])])
    with pytest.raises(ValueError, match="not an element"):
        group("SO3").standard_representation(mirror)


def test_identity_is_by_content():
    assert groups.cyclic(4) == groups.from_generators([[[0, -1], [1, 0]]], "other name")
    assert groups.from_generators([[1, 0]], "G") != groups.from_generators([[[-1, 0], [0, 1]]], "G")
    assert pickle.loads(pickle.dumps(group("S3xO2"))) == group("S3xO2")


def test_results_do_not_depend_on_the_process_or_on_earlier_work():
    script = (
        "import sys, hashlib, eqlayers as eq\n"
        "G = eq.groups.orthogonal(3); V = G.standard_representation\n"
        "if sys.argv[1] == '1': V.tensor_power(3).irreps\n"
        "rep = V.tensor(V); print(rep.irreps, hashlib.md5(rep.change_of_basis.tobytes()).hexdigest())\n"
        "print(sorted({'lightning', 'hydra', 'wandb', 'matplotlib', 'escnn'} & set(sys.modules)))"
    )
    runs = [
        subprocess.check_output([sys.executable, "-c", script, seed], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    ]
    assert runs[0] == runs[1] and runs[0].endswith(b"[]\n")


def rotation(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


@pytest.mark.parametrize("n", [2, 4, 7, 64, 360])
def test_rotations_computed_in_float32_keep_their_order(n):
    assert groups.from_generators([rotation(np.float32(2 * np.pi / n))]).order() == n


@pytest.mark.parametrize(
    "generator",
    [*(rotation(angle).astype(np.float32) for angle in (1.0, 1.3, 2.9)), rotation(2 * np.pi / 360).round(4)],
)
def test_a_rounded_rotation_is_not_mistaken_for_a_finite_group_nearby(generator):
    with pytest.warns(UserWarning, match="no finite group clearly fits"):
        assert not groups.from_generators([generator]).is_finite


@pytest.mark.parametrize("n", [5, 12, 36, 64])
def test_rotations_typed_to_four_decimals_keep_their_order(n):
    assert groups.from_generators([rotation(2 * np.pi / n).round(4)]).order() == n


def test_rounded_generators_of_a_group_too_large_to_polish_are_refused():
    exact = groups.product(groups.symmetric(9), groups.cyclic(3))
    with pytest.raises(ValueError, match="polished only in groups of up to"):
        groups.from_generators(np.round(exact.generators, 4))


def test_near_misses_are_no_members():
    about_z = groups.from_generators([block_diag(rotation(1.0), 1)])
    assert block_diag(rotation(0.3), 1) in about_z and block_diag(1, rotation(0.3)) not in about_z
    with pytest.raises(ValueError, match="no subgroup"):
        groups.cyclic(2000).standard_representation.restrict(groups.cyclic(7))
    factors = groups.symmetric(3), groups.cyclic(2), group("O2")
    nested = groups.product(groups.product(*factors[:2]), factors[2])
    assert groups.product(*factors) == groups.product(*factors) != nested
