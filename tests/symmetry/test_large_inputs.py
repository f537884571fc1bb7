"""Large permutations take little work, and what cannot fit in memory is refused before it is built."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from zoo import group

import eqlayers as eq
from eqlayers import groups
from eqlayers.symmetry import finite
from eqlayers.symmetry.finite import FiniteGroup


def grid_moves(side):
    """For a quarter turn and a flip of an image, where each pixel goes."""
    pixels = np.arange(side * side).reshape(side, side)
    return [np.argsort(moved.ravel()) for moved in (np.rot90(pixels), pixels[::-1])]


def act(rep, g, x):
    return rep.transform([field(g) for field in rep.fields], x)


def test_a_grid_whose_dense_matrices_would_not_fit():
    G, image = group("D4"), np.random.default_rng(0).normal(size=(401, 401))
    rep = G.representation(grid_moves(401))
    turn, flip = G.generators
    np.testing.assert_array_equal(act(rep, flip @ turn, image.ravel()), np.rot90(image)[::-1].ravel())
    with pytest.raises(ValueError, match="no homomorphism"):
        G.representation(grid_moves(401)[::-1])


def test_shuffled_signed_permutations_are_checked_once_for_each_kind_of_field(monkeypatch):
    G, rng = group("D4"), np.random.default_rng(0)
    order, signs = rng.permutation(2 * 21**2), rng.choice([-1.0, 1.0], 2 * 21**2)
    change = sparse.csr_array((signs, (order, np.arange(len(order)))))
    pixels = [sparse.csr_array((np.ones(len(move)), (move, np.arange(len(move))))) for move in grid_moves(21)]
    turn, flip = (change @ sparse.kron(moves, g) @ change.T for moves, g in zip(pixels, G.generators))
    checked, check = [], FiniteGroup._field_action
    monkeypatch.setattr(FiniteGroup, "_field_action", lambda *arguments: checked.append(1) or check(*arguments))
    rep = G.representation([turn, flip])
    assert len(checked) < 20 < 100 < len(rep.runs)
    np.testing.assert_array_equal(rep(G.generators[0] @ G.generators[1]), (turn @ flip).toarray())
    assert rep == G.representation([turn.toarray(), flip.toarray()])


def test_one_wrong_sign_in_a_large_signed_permutation_is_found():
    signs = np.where(np.arange(50**2) == 1234, -1.0, 1.0)
    turn, flip = grid_moves(50)
    with pytest.raises(ValueError, match=r"no homomorphism.*1234"):
        group("D4").representation([sparse.csr_array((signs, (turn, np.arange(50**2)))), flip])


@pytest.mark.parametrize(
    "build",
    [
        lambda V: V.tensor_power(30),
        lambda V: V.tensor_power(10**12),
        lambda V: 10**12 * V,
        lambda V: np.int64(2**62) * V,
        lambda V: (10**5 * V).tensor(10**5 * V),
        lambda V: eq.direct_sum([10**5 * V] * 10**5),
        lambda V: eq.direct_sum(itertools.repeat(10**4 * V)),
        lambda V: (10**5 * V)(np.eye(2)),
        lambda V: (10**5 * V).change_of_basis,
        lambda V: groups.cyclic(400).regular_representation.tensor_power(2),
        lambda V: groups.from_generators([np.roll(range(10**6), 1)]),
        lambda V: groups.product(*[V.group] * 2000),
        lambda V: groups.cyclic(2).representation([np.roll(range(10**6), 1)]),
    ],
)
def test_what_would_exhaust_memory_is_refused(build):
    with pytest.raises(ValueError, match="the limit"):
        build(group("D4").standard_representation)


def test_large_requests_with_small_results_are_served():
    G = group("D4")
    sign = G.pseudoscalar_representation
    assert sign.tensor_power(10**12 + 1) == sign and sign.tensor_power(10**12) == G.trivial_representation
    assert (10**12 * (0 * sign)).size == 0 and G.standard_representation.tensor_power(12).size == 4096


def test_the_robot_recipe_agrees_with_permutations():
    manual = (Path(__file__).parents[2] / "docs" / "symmetry.md").read_text("utf-8")
    recipe = re.search(r"its matrix is `(.*?)`", manual)[1]
    G, targets = group("C3"), [1, 2, 0]
    plain, signed = (
        eval(recipe, {"np": np, "n": 3, "targets": targets, "signs": signs}) for signs in ([1, 1, 1], [-1, -1, 1])
    )
    assert G.representation([plain]) == G.representation([targets]) != G.representation([np.argsort(targets)])
    assert (signed @ [10, 20, 30]).tolist() == [30, -10, -20]


def test_a_power_whose_field_is_too_large_is_refused_before_any_product():
    with pytest.raises(ValueError, match=r"Power 20 of .* mixes 1048576 coordinates"):
        group("D5").standard_representation.tensor_power(20)


def test_a_symmetric_group_needs_no_chain_for_membership(monkeypatch):
    monkeypatch.delattr(finite, "StabilizerChain")
    G = groups.symmetric(600)
    assert G.sample(0) in G and -G.sample(0) not in G


def test_elements_have_their_matrices_where_membership_takes_long(monkeypatch):
    monkeypatch.setattr(finite, "_QUICK_CHAIN_ENTRIES", 0)
    G = groups.dihedral(4)
    np.testing.assert_allclose(G.standard_representation(G.sample(0)), G.sample(0), atol=1e-12)
    assert G.order() == 8
