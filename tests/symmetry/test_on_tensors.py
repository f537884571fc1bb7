"""Acting on tensors, and named parts."""

import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from zoo import LAYER_REPS, group, layer_rep

import eqlayers as eq

MIRRORS = eq.groups.from_generators([np.diag([1, -1, 1]), np.diag([-1, 1, 1])])
NAMES = [f"{leg}_{joint}" for joint in ("hip", "knee") for leg in ("FL", "FR", "RL", "RR")]


@pytest.mark.parametrize("name", LAYER_REPS)
def test_act_is_the_matrix(name):
    rep = layer_rep(name)
    g, x = rep.group.sample(), torch.randn(2, 3, rep.size, dtype=torch.float64, requires_grad=True)
    assert_close(rep.act(g, x), x @ torch.tensor(rep(g)).T)
    assert torch.autograd.gradcheck(lambda x: rep.act(g, x), x, fast_mode=True)
    with torch.autocast("cpu"):
        assert_close(rep.act(g, x.float()), rep.act(g, x).float())


def test_act_forms_no_matrix():
    G = group("C3")
    x = torch.randn(200_000)
    assert_close((100_000 * G.standard_representation).act(G.elements[1], x).norm(), x.norm(), rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", ["regular", "mixed"])
def test_the_orbit_has_the_elements_first(name):
    rep = layer_rep(name)
    x = torch.randn(5, rep.size, dtype=torch.float64)
    assert_close(rep.orbit(x), torch.stack([x @ torch.tensor(rep(g)).T for g in rep.group.elements]))
    assert_close(pickle.loads(pickle.dumps(rep)).orbit(x)[0], x)


@pytest.mark.parametrize("name", ["O3", "escnn-SO3"])
def test_an_infinite_group_has_no_orbit(name):
    with pytest.raises(ValueError, match="infinite"):
        layer_rep(name).orbit(torch.zeros(layer_rep(name).size))


@pytest.mark.parametrize("name", ["regular", "mixed", "O3", "escnn-O2"])
def test_isotypic_components_are_orthogonal_and_equivariant(name):
    rep = layer_rep(name)
    g, x = rep.group.sample(), torch.randn(rep.size, dtype=torch.float64)
    components = rep.isotypic_components(x)
    stacked = torch.stack(list(components.values()))
    assert set(components) == set(rep.irreps)
    assert_close(stacked.sum(0), x)
    assert_close(stacked @ stacked.T, stacked.square().sum(1).diag())
    assert_close(torch.stack(list(rep.isotypic_components(rep.act(g, x)).values())), rep.act(g, stacked))


def test_parts_keep_their_names():
    vector, scalar = MIRRORS.standard_representation, MIRRORS.trivial_representation
    rep = eq.direct_sum({"gravity": vector, "height": scalar}) + eq.direct_sum({"goal": vector})
    x = torch.arange(7.0)
    assert {name: part.tolist() for name, part in rep.split(x).items()} == {
        "gravity": [0, 1, 2],
        "height": [3],
        "goal": [4, 5, 6],
    }
    assert rep == vector + scalar + vector and rep["goal"] == vector and not (rep + rep).names
    assert list(pickle.loads(pickle.dumps(abs(rep))).names) == list(rep.names) and not vector.names
    with pytest.raises(ValueError, match=r"gravity\(3\) \+ height\(1\)"):
        eq.EquivLinear(rep, rep)(torch.zeros(8))
    with pytest.warns(eq.DeadOutputWarning, match="'gravity', 'goal'"):
        eq.EquivLinear(scalar, rep)
    with pytest.raises(ValueError, match="no named parts"):
        vector.split(x[:3])


def test_the_checker_names_the_part_at_fault():
    vector = MIRRORS.standard_representation
    rep = eq.direct_sum({"gravity": vector, "goal": vector})
    plain = torch.nn.Linear(6, 6)
    plain.weight.data, plain.bias.data = torch.eye(6), torch.eye(6)[4]
    model = torch.nn.Sequential(eq.EquivLinear(rep, rep), plain)
    with pytest.raises(AssertionError, match="in the output's 'goal'"):
        eq.assert_equivariant(model)
    assert eq.equivariance_report(model).rows[1].parts == ("goal",) and "in goal" in str(eq.equivariance_report(model))


def test_a_signed_permutation_from_names():
    joints = MIRRORS.signed_permutation(
        NAMES, swap=[{"?L_*": "?R_*"}, [("FL_*", "RL_*"), ("FR_*", "RR_*")]], flip=[["*_hip"], "*_knee"]
    )
    legs = MIRRORS.representation([[1, 0, 3, 2], [2, 3, 0, 1]])
    assert joints == MIRRORS.representation([np.diag([-1, 1]), np.diag([1, -1])]).tensor(legs)
    turn = group("C3").signed_permutation(["a1", "b1", "c1", "tail"], swap=("a*", "b*", "c*"))
    assert turn == group("C3").representation([[1, 2, 0, 3]])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"swap": {"fl_*": "FR_*"}}, "'fl_\\*' matches none"),
        ({"swap": {"FL_*": "FR_h*"}}, "has no partner"),
        ({"swap": {"FL_*": "FR_*"}, "flip": ["FL_hip"]}, r"\['FL_hip', 'FR_hip'\]"),
        ({"swap": [("FL_*", "FR_*"), ("FL_*", "RL_*")]}, "both to"),
        ({"flip": [["*_hip"], []]}, "1 generator"),
    ],
)
def test_a_slip_in_the_patterns_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        group("C2").signed_permutation(NAMES, **options)


def test_a_group_of_joint_matrices_warns_that_its_determinant_is_not_that_of_space():
    G = eq.groups.from_generators([np.kron([[0, 1], [1, 0]], np.diag([-1, 1]))])
    with pytest.warns(UserWarning, match="3 x 3 matrices"):
        assert G.pseudoscalar_representation == G.trivial_representation
