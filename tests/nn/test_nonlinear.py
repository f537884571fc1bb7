import pytest
import torch
from torch import nn
from torch.testing import assert_close
from zoo import LAYER_REPS, fit, group, layer_rep

import eqlayers as eq


def test_activation_is_pointwise_on_permutations_and_a_gate_elsewhere():
    x = torch.randn(7, 12)
    y = eq.EquivActivation(layer_rep("mixed"))(x)
    assert_close(y[:, :6], x[:, :6].relu())
    assert_close(y[:, 6:8], x[:, 6:8] * torch.sigmoid(x[:, 6:8].square().mean(1, keepdim=True) - 0.5))


@pytest.mark.parametrize("activation", [nn.Softmax(-1), nn.PReLU(12), nn.Dropout(), nn.RReLU().eval(), "swish"])
def test_activations_that_are_not_pointwise_are_refused(activation):
    with pytest.raises(ValueError, match="activation"):
        eq.EquivActivation(layer_rep("mixed"), activation)


def test_dropout_drops_whole_fields_and_keeps_the_mean():
    y = eq.EquivDropout(layer_rep("regular"), 0.25)(torch.ones(4000, 32)).view(-1, 8)
    assert (y == y[:, :1]).all() and abs(y.mean() - 1) < 0.02 and abs((y == 0).float().mean() - 0.25) < 0.02


def test_pool_of_a_permutation_field_is_its_mean_and_spread():
    x = torch.randn(5, 4)
    expected = torch.stack([x.mean(1), (x - x.mean(1, keepdim=True)).norm(dim=1)], 1)
    assert_close(eq.InvariantPool(group("S4").standard_representation)(x), expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("name", ["O", "SO3"])
def test_bilinear_learns_the_cross_product_and_is_linear_in_each_input(name):
    V = group(name).standard_representation
    layer = eq.EquivBilinear(V, V, V)
    assert fit(layer, torch.linalg.cross, (3, 3), 150) < 1e-3
    a, b, c = torch.randn(3, 4, 3)
    assert_close(layer(a + 2 * b, c[0]), layer(a, c[0]) + 2 * layer(b, c[:1]), rtol=1e-4, atol=1e-4)


def test_bilinear_with_nothing_to_learn_is_refused():
    V = group("O3").standard_representation
    with pytest.raises(ValueError, match="No product"):
        eq.EquivBilinear(V, V, V)


@pytest.mark.parametrize("name", ["O", "O3"])
def test_invariant_outputs_are_expressive(name):
    G = group(name)
    model = eq.EquivMLP(2 * G.standard_representation, G.trivial_representation, [192, 192], activation="gelu")
    assert fit(model, lambda x: ((x[:, :3] * x[:, 3:]).sum(1).tanh() + x[:, :3].norm(dim=1))[:, None], (6,), 200) < 0.1


def test_a_pseudoscalar_is_reached_through_a_pseudovector():
    G = group("O3")
    model = eq.EquivMLP(3 * G.standard_representation, G.pseudoscalar_representation, [64, 64])
    assert fit(model, lambda x: x.view(-1, 3, 3).det()[:, None], (9,), 200) < 0.02


def test_points_in_space_get_a_nonlinearity_for_each_point():
    G = group("S3xO2")
    points, plane = (G.lift(factor.standard_representation) for factor in G.factors)
    model = eq.EquivMLP(points.tensor(plane), points, [96, 96], activation="gelu")
    assert fit(model, lambda x: x.view(-1, 3, 2).norm(dim=-1), (6,), 200) < 0.02


@pytest.mark.parametrize("name", LAYER_REPS)
@pytest.mark.parametrize("activation", ["relu", "gelu", "tanh"])
def test_the_signal_lives_through_twenty_layers(name, activation):
    rep = layer_rep(name)
    model = eq.EquivMLP(rep, rep, [256] * 20, activation=activation)
    x = torch.randn(64, rep.size, requires_grad=True)
    y = model(x)
    (slope,) = torch.autograd.grad(y, x, torch.randn_like(y))
    assert 1e-4 < y.square().mean() < 1 and y.var(0).mean() > 1e-5 and 1e-4 < slope.square().mean() < 10


def test_hidden_takes_widths_and_representations():
    G = group("D5")
    V = G.standard_representation
    model = eq.EquivMLP(V, V, [25, 4 * G.regular_representation, 3 * V], norm="batch")
    assert [model.layers[k].out_features for k in (0, 3)] == [30, 40]
    eq.assert_equivariant(model)
    for hidden, error in ((64, TypeError), ([0], ValueError), ([group("C3").regular_representation], ValueError)):
        with pytest.raises(error):
            eq.EquivMLP(V, V, hidden)


def test_an_output_that_is_reached_only_in_part_is_named():
    V = eq.groups.orthogonal(26).standard_representation
    with pytest.warns(eq.DeadOutputWarning, match="350 of the 351 dimensions"):
        eq.EquivMLP(V, V.symmetric_square(), [64], activation="gelu")


def test_an_activation_with_parameters_follows_the_dtype():
    rep = layer_rep("O3")
    eq.assert_equivariant(eq.EquivMLP(rep, rep, [12], activation=nn.PReLU(), dtype=torch.float64))


def test_outputs_that_the_symmetry_forces_to_zero_are_named():
    G, mirror = group("O3"), group("C2")
    V, one = G.standard_representation, G.trivial_representation
    with pytest.warns(eq.DeadOutputWarning, match=r"Outputs \[1, 2, 3\]"):
        eq.EquivMLP(one + V, one + G.pseudovector_representation, [32, 32])
    with pytest.warns(eq.DeadOutputWarning, match=r"Outputs \[0, 1\]"):
        eq.EquivMLP(mirror.trivial_representation, mirror.standard_representation, [32])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("init", ["auto", "xavier_normal", "identity"])
def test_outputs_that_are_merely_small_raise_no_warning(init):
    G = group("O3")
    assert eq.EquivMLP(3 * G.standard_representation, G.pseudoscalar_representation, [32] * 12, init=init).training


def test_an_odd_activation_is_pointwise_on_signed_permutations():
    rep, x = group("D4").standard_representation, torch.tensor([50.0, -0.3])
    bounded = eq.EquivActivation(rep, "tanh")
    assert_close(bounded(x), x.tanh())
    for module in (
        bounded,
        eq.EquivActivation(rep, "elu"),
        eq.EquivActivation(group("C3").standard_representation, "tanh"),
    ):
        eq.assert_equivariant(module)
    assert all((abs(rep)(g) == abs(rep(g))).all() for g in rep.group.elements)
