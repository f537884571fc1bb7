import pytest
import torch
from torch.testing import assert_close
from zoo import group, layer_rep

import eqlayers as eq

SCHEMES = ["kaiming_uniform", "kaiming_normal", "xavier_uniform", "xavier_normal", "orthogonal"]


def pairs():
    C16, Q8 = eq.groups.cyclic(16), group("Q8")
    yield 2 * C16.standard_representation, 2 * C16.regular_representation
    yield 3 * Q8.regular_representation, Q8.standard_representation + 2 * Q8.trivial_representation
    yield layer_rep("mixed"), 2 * layer_rep("mixed")


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_field_gets_the_variance_of_torchs_scheme(scheme):
    for a, b in pairs():
        weights = eq.GroupHomomorphismBasis(a, b).initialize_params(scheme, True, 2000)
        dense = torch.stack([getattr(torch.nn.init, f"{scheme}_")(torch.empty(b.size, a.size)) for _ in range(300)])
        variances = weights.square().sum(-1).mean(0)
        for run in b.runs:
            expected = dense.square().sum(-1).mean().expand(run.copies)
            assert_close(variances[run.index].mean(1), expected, rtol=0.1, atol=0)


@pytest.mark.parametrize("name", ["mixed", "interleaved", "O3"])
def test_orthogonal_and_identity_on_equal_sides(name):
    rep = layer_rep(name)
    basis = eq.GroupHomomorphismBasis(rep, rep)
    W = basis.initialize_params("orthogonal", return_dense=True)
    assert_close(W @ W.T, torch.eye(rep.size))
    assert (W - torch.eye(rep.size)).norm() > 1
    assert_close(basis.initialize_params("identity", return_dense=True), torch.eye(rep.size))


def test_identity_between_unequal_sides_is_torchs_eye():
    rep = group("D4").regular_representation
    assert_close(eq.GroupHomomorphismBasis(2 * rep, 3 * rep).initialize_params("identity", True), torch.eye(24, 16))


def test_an_unknown_scheme_lists_the_known_ones():
    with pytest.raises(ValueError, match="kaiming_uniform"):
        eq.EquivLinear(layer_rep("mixed"), layer_rep("mixed"), init="he")
