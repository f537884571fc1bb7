import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close
from zoo import build, group, layer_rep, randomize, relative

import eqlayers as eq
from eqlayers.nn.stored_map import StoredMap
from eqlayers.symmetry.irreps import Part
from eqlayers.symmetry.matrices import polar

FIXTURE = Path(__file__).parent.parent / "fixtures" / "format_1.pt"


def test_the_bias_spans_the_invariant_vectors():
    G = group("O")
    rep = G.standard_representation.tensor_power(2) + G.regular_representation + G.standard_representation
    layer = randomize(eq.EquivLinear(rep, rep, dtype=torch.float64))
    average = np.mean([rep(g) for g in G.elements], axis=0)
    assert layer.bias_coefficients.numel() == np.linalg.matrix_rank(average) == 2
    np.testing.assert_allclose(average @ layer.bias.detach().numpy(), layer.bias.detach(), atol=1e-14)
    assert eq.EquivLinear(G.standard_representation, G.standard_representation).bias is None


def test_dead_outputs_are_named():
    G = group("O3")
    with pytest.warns(eq.DeadOutputWarning, match=r"Outputs \[3\]"):
        layer = eq.EquivLinear(G.standard_representation, G.standard_representation + G.trivial_representation)
    assert not layer.weight[3].any() and layer.weight[:3].any()


def test_a_computed_weight_cannot_be_assigned():
    with pytest.raises(AttributeError, match="computed from coefficients"):
        build("EquivLinear", layer_rep("mixed")).weight = nn.Parameter(torch.zeros(24, 12))


def test_a_checkpoint_is_about_the_size_of_the_parameters():
    rep = 64 * group("D4").regular_representation
    layer = eq.EquivLinear(rep, rep)
    assert sum(t.nbytes for t in layer.state_dict().values()) < 1.03 * sum(p.nbytes for p in layer.parameters())


def rep_with_another_change_of_basis(seed):
    """A fresh group whose repeated irreps have come out mixed, as they might on another LAPACK."""
    G, rng = eq.groups.octahedral(), np.random.default_rng(seed)
    rep = 2 * G.regular_representation + G.standard_representation.tensor_power(2)
    for field in rep.fields:
        mixes = [polar(rng.normal(size=(part.multiplicity,) * 2)) for part in field.parts]
        field.parts = tuple(Part(p.irrep, np.einsum("fmd,mn->fnd", p.basis, m)) for p, m in zip(field.parts, mixes))
    return rep


@pytest.mark.parametrize("case", ["EquivLinear", "EquivMLP", "EquivTransformerEncoderLayer", "InvariantPool"])
def test_a_checkpoint_keeps_its_function_in_another_change_of_basis(case):
    saved, loaded = (randomize(build(case, rep_with_another_change_of_basis(seed))).eval() for seed in (0, 1))
    x = torch.randn(5, saved.in_rep.size)
    if case != "InvariantPool":
        loaded.load_state_dict(dict(saved.named_parameters()), strict=False)
        assert not torch.allclose(loaded(x), saved(x), atol=1e-2)
    loaded.load_state_dict(saved.state_dict())
    assert_close(loaded(x), saved(x), rtol=1e-4, atol=1e-4)


def test_averaged_state_dicts_load_and_newer_formats_are_refused(monkeypatch):
    a, b = (randomize(build("EquivLinear", layer_rep("mixed"))) for _ in range(2))
    expected = 0.005 * a.weight + 0.995 * b.weight
    b.load_state_dict({key: 0.005 * value + 0.995 * b.state_dict()[key] for key, value in a.state_dict().items()})
    assert_close(b.weight, expected)
    with monkeypatch.context() as patch:
        patch.setattr("eqlayers.weights.records.FORMAT_VERSION", 99)
        future = build("EquivLinear", layer_rep("mixed")).state_dict()
    with pytest.raises(RuntimeError, match="format 99"):
        a.load_state_dict(future)


def test_checkpoints_of_format_1_give_the_outputs_that_they_gave():
    for (case, name), (state, inputs, expected) in torch.load(FIXTURE, weights_only=True).items():
        module = build(case, layer_rep(name)).eval()
        module.load_state_dict(state)
        assert_close(module(*inputs), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("case", ["EquivMLP", "EquivTransformerEncoderLayer"])
def test_storages_convert_and_load_into_each_other(case):
    rep = layer_rep("interleaved")
    model, x = randomize(build(case, rep)).eval(), torch.randn(5, rep.size)
    dense = eq.convert_storage(copy.deepcopy(model), "dense")
    fresh_dense, fresh = build(f"{case}:dense", rep).eval(), build(case, rep).eval()
    fresh_dense.load_state_dict(model.state_dict())
    fresh.load_state_dict(dense.state_dict())
    assert list(dense.state_dict()) == list(fresh_dense.state_dict())
    for twin in (dense, fresh_dense, fresh, eq.convert_storage(copy.deepcopy(dense), "coefficients")):
        assert_close(twin(x), model(x), rtol=1e-4, atol=1e-4)


def test_constrain_keeps_the_parameters_and_starts_from_the_group_average():
    G = group("C3")
    rep = layer_rep("mixed")
    linear = nn.Linear(rep.size, rep.size)
    weight, plain = linear.weight, copy.deepcopy(linear)
    average = np.mean([rep(g).T @ weight.detach().numpy() @ rep(g) for g in G.elements], axis=0)
    optimizer = torch.optim.Adam(linear.parameters(), lr=0.1)
    assert eq.constrain(linear, rep, rep) is linear and linear.weight is weight and isinstance(linear, nn.Linear)
    np.testing.assert_allclose(weight.detach(), average, atol=1e-6)
    linear(torch.randn(9, rep.size)).sin().sum().backward()
    optimizer.step()
    assert eq.equivariance_error(copy.deepcopy(linear)) < 1e-5
    with pytest.warns(UserWarning, match="weight is not equivariant"):
        linear.load_state_dict(plain.state_dict(), strict=False)
    np.testing.assert_allclose(weight.detach(), average, atol=1e-6)
    with pytest.raises(ValueError, match="maps 3 to 4"):
        eq.constrain(nn.Linear(3, 4), rep, rep)


def test_tied_weights_stay_tied_or_are_refused():
    G = group("C3")
    rep = 2 * G.regular_representation
    model = nn.Sequential(eq.EquivLinear(rep, rep), eq.EquivLinear(rep, rep))
    model[1].coefficients = model[0].coefficients
    eq.convert_storage(model, "dense")
    assert model[0].weight is model[1].weight and model[0].bias is not model[1].bias
    optimizer = torch.optim.SGD(model.parameters())
    optimizer.step()
    other = eq.EquivLinear(3 * G.standard_representation, 3 * G.standard_representation, storage="dense")
    other.weight = model[0].weight
    with pytest.raises(RuntimeError, match="share a dense weight"):
        optimizer.step()


@pytest.mark.parametrize("change", [lambda m: prune.l1_unstructured(m, "weight", 0.5), parametrizations.spectral_norm])
def test_reparametrizing_the_weight_is_refused(change):
    layer = build("EquivLinear:dense", layer_rep("mixed"))
    with pytest.raises(TypeError, match="could break its symmetry"):
        change(layer)


def test_the_path_follows_the_batch_when_compiled_and_one_path_serves_an_export():
    rep = 16 * group("D4").regular_representation
    layer, large = eq.EquivLinear(rep, rep), torch.randn(4096, rep.size)
    torch.compiler.reset()
    choose = torch.compile(lambda x: (x + 1, layer.basis.choose_path(x)), backend="eager", fullgraph=True)
    assert [choose(x)[1] for x in (large[:2], large)] == ["dense", "block"]
    exported = torch.export.export(layer, (large[:2],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    assert_close(exported.module()(large), layer(large), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("bias", [False, True])
def test_a_large_output_may_be_written_to(bias, path):
    rep = 32 * group("D4").regular_representation
    layer, x = eq.EquivLinear(rep, rep, bias), torch.randn(4, 128, rep.size)
    slopes = [torch.autograd.grad(y.relu_().sum(), layer.coefficients) for y in (layer(x), x @ layer.weight.T)]
    assert relative(slopes[0][0], slopes[1][0]) < 1e-2


def test_converting_keeps_parameters_that_the_user_added():
    layer = build("EquivLinear", layer_rep("mixed"))
    layer.scale = scale = nn.Parameter(torch.ones(()))
    parameters = dict(eq.convert_storage(layer, "dense").named_parameters())
    assert parameters.keys() == {"weight", "bias", "scale"} and parameters["scale"] is scale


def test_a_layer_that_does_not_train_leaves_its_input_free(path):
    rep = 32 * group("D4").regular_representation
    layer, x = eq.EquivLinear(rep, rep).requires_grad_(False), torch.randn(64, rep.size, requires_grad=True)
    hidden = x.clone()
    hidden += layer(hidden)
    for create_graph in (True, False):
        (slope,) = torch.autograd.grad(hidden.sum(), x, create_graph=create_graph)
        assert_close(slope, (1 + layer.weight.sum(0)).expand_as(x), rtol=1e-4, atol=1e-4)


class OverTime(StoredMap):
    """A convolution of two taps along the axis before the features."""

    def __init__(self, rep, storage):
        super().__init__(2 * rep, rep, True, storage, "kaiming_uniform", 1.0, None, None)

    @property
    def input_reps(self):
        return (self.out_rep,)

    def forward(self, x):
        return self.apply_map(torch.cat([x, x.roll(1, -2)], -1))


@pytest.mark.parametrize(("storage", "other"), [("coefficients", "dense"), ("dense", "coefficients")])
def test_another_kind_of_layer_gets_storage_checkpoints_and_tools_for_free(storage, other):
    layer, loaded = (OverTime(layer_rep("mixed"), name) for name in (storage, other))
    x = torch.randn(3, 5, layer.out_rep.size)
    assert 1 < layer(x).var() < 4
    expected = randomize(layer)(x)
    eq.assert_equivariant(layer)
    assert_close(layer.weight, layer.basis.orthogonal_projection(layer.weight))
    loaded.load_state_dict(layer.state_dict())
    frozen = eq.freeze(nn.ParameterDict({"layer": layer}))["layer"]
    assert_close(frozen.weight, layer.weight)
    for twin in (loaded, frozen, eq.convert_storage(layer, other)):
        assert_close(twin(x), expected)
    assert layer.storage == other
