"""The gate, and the activation on functions on the group."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from zoo import escnn, fit, group, relative

import eqlayers as eq

SO2, O2, SO3, O3 = map(group, ("SO2", "O2", "SO3", "O3"))
REPS = {
    "sphere": lambda: 3 * sum(O3.irrep(degree) for degree in range(4)),
    "rotations": lambda: 2 * (SO3.irrep(0) + 3 * SO3.irrep(1) + 5 * SO3.irrep(2)),
    "both parities": lambda: eq.as_representation("4x0e + 2x0o + 4x1o + 3x1e + 2x2e"),
    "matrices": lambda: O3.standard_representation.tensor_power(2) + O3.standard_representation,
    "circle": lambda: 2 * sum(SO2.irrep(frequency) for frequency in range(5)),
    "mirrored circle": lambda: O2.irrep(0) + O2.irrep(0, -1) + 2 * O2.irrep(1) + 2 * O2.irrep(3),
    "escnn": lambda: eq.direct_sum([escnn().o3_group().bl_regular_representation(1)] * 2),
}


def test_the_gate_is_its_formula():
    gate, x = eq.EquivGate("1o + 2x0e + 0o + 1o"), torch.randn(5, 12)
    first, scalars, sign, second, gates = x.split([3, 2, 1, 3, 3], 1)
    factors = (2 * gates.sigmoid()).split(1, 1)
    assert_close(gate(x), torch.cat([first * factors[0], F.silu(scalars), sign * factors[1], second * factors[2]], 1))
    assert_close(eq.EquivGate("1o + 2x0e + 0o + 1o", dim=1)(x[:, :, None])[..., 0], gate(x))
    assert_close(eq.EquivGate("12x0e")(x), F.silu(x))
    assert_close(eq.EquivGate("3x1o")(x), x[:, :9] * 2 * x[:, 9:].sigmoid().repeat_interleave(3, 1))


@pytest.mark.parametrize("activation", ["silu", "elu"])
@pytest.mark.parametrize("name", REPS)
def test_the_stated_error_holds_for_inputs_of_any_size(name, activation):
    layer = eq.EquivFourierActivation(REPS[name](), activation)
    errors = [eq.equivariance_error(layer, inputs=size * torch.randn(32, layer.in_rep.size)) for size in (0.1, 1, 1e3)]
    assert 1e-6 < max(errors) < layer.error <= 1e-3


@pytest.mark.parametrize("name", REPS)
def test_sampling_loses_nothing(name):
    layer = eq.EquivFourierActivation(REPS[name](), torch.nn.Identity(), dtype=torch.float64)
    x = torch.randn(4, layer.in_rep.size, dtype=torch.float64)
    assert_close(layer(x), x)


def test_on_the_sphere_it_is_the_integral():
    layer, x = eq.EquivFourierActivation("0e + 1o + 2e", "relu"), torch.randn(9)
    harmonics = eq.spherical_harmonics(2, torch.randn(400_000, 3))
    assert relative(layer(x), (harmonics @ x).relu() @ harmonics / len(harmonics)) < 0.02


def test_on_regular_fields_it_is_the_pointwise_activation():
    x = torch.randn(5, 24)
    assert_close(eq.EquivFourierActivation(3 * group("D4").regular_representation, "elu")(x), F.elu(x))


def test_a_checkpoint_brings_its_grid():
    fine, coarse = (eq.EquivFourierActivation(REPS["sphere"](), tolerance=own) for own in (1e-5, 1e-2))
    assert fine.error < 1e-5 < coarse.error and fine.points > coarse.points
    coarse.load_state_dict(fine.state_dict())
    x = torch.randn(3, fine.in_rep.size)
    assert torch.equal(coarse(x), fine(x)) and coarse.error == fine.error


def test_an_mlp_in_the_style_of_escnn_takes_a_vector_to_its_harmonics():
    G = escnn().so3_group()
    hidden = eq.direct_sum([G.bl_regular_representation(1)] * 4), eq.direct_sum([G.bl_sphere_representation(2)] * 4)
    with pytest.warns(eq.DeadOutputWarning):
        first, second = eq.EquivLinear(G.standard_representation(), hidden[0]), eq.EquivLinear(*hidden)
    activations = [eq.EquivFourierActivation(rep, "elu") for rep in hidden]
    model = torch.nn.Sequential(first, activations[0], second, activations[1], eq.EquivLinear(hidden[1], G.irrep(2)))
    product = eq.EquivTensorProduct(G.standard_representation(), G.standard_representation(), G.irrep(2))
    product.requires_grad_(False)
    assert fit(model, lambda x: product(x, x) / (1 + x.norm(dim=1, keepdim=True)), [3], 150) < 0.02
    eq.assert_equivariant(model, tolerance=5e-3)


def test_an_activation_that_would_be_linear_says_so():
    for rep in ("4x1o", 4 * eq.groups.cyclic(4).irrep(1)):
        with pytest.warns(UserWarning, match="only a linear map"):
            eq.EquivFourierActivation(rep)
        eq.assert_equivariant(eq.EquivFourierActivation(rep, "tanh"))


def test_the_checker_allows_for_the_stated_error_and_no_more():
    layer = eq.EquivFourierActivation("0e + 1o + 2e + 3o", "elu")
    inputs = eq.spherical_harmonics(3, torch.randn(64, 3))
    eq.assert_equivariant(layer, inputs=inputs)
    with pytest.raises(AssertionError, match="not equivariant"):
        eq.assert_equivariant(torch.nn.Sequential(layer, torch.nn.LeakyReLU(0.99)), inputs=inputs)


def test_a_checkpoint_with_other_channels_is_refused():
    few, many = (eq.EquivFourierActivation("4x0e + 12x1o", channels=channels) for channels in (4, 12))
    with pytest.raises(RuntimeError, match="setting"):
        many.load_state_dict(few.state_dict())


def test_what_cannot_be_sampled_is_refused():
    with pytest.raises(ValueError, match="Cannot sample"):
        eq.EquivFourierActivation(eq.groups.orthogonal(4).standard_representation)
    with pytest.raises(ValueError, match="It needs 2"):
        eq.EquivFourierActivation("2x0e + 1o", channels=1)
    with pytest.raises(ValueError, match="more than 65536 points"):
        eq.EquivFourierActivation("0e + 3x1e", "relu", tolerance=1e-6)
