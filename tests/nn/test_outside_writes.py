"""Weights that other code writes: the write takes effect as the nearest equivariant value, or is refused."""

import copy
import pickle
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.testing import assert_close
from zoo import ReadsWeights, layer_rep, randomize, relative, stored_error

import eqlayers as eq

REP = layer_rep("mixed")
MATRICES = [torch.tensor(REP(g), dtype=torch.float32) for g in REP.group.elements]
VALUES = torch.randn(12, 12, generator=torch.Generator().manual_seed(0))


def averaged(weight, bias):
    return sum(g.T @ weight @ g for g in MATRICES) / len(MATRICES), sum(MATRICES) @ bias / len(MATRICES)


@pytest.fixture(params=["coefficients", "dense"])
def layer(request):
    return randomize(eq.EquivLinear(REP, REP, storage=request.param))


def assign_data(layer):
    layer.weight.data = VALUES.clone()


@torch.no_grad()
def add_in_place(layer):
    layer.bias += 1
    layer.weight.data += VALUES


@torch.no_grad()
def write_a_slice(layer):
    layer.weight[:4, 2:] = 0.5


@torch.inference_mode()
def write_in_inference_mode(layer):
    layer.weight.copy_(VALUES)
    layer.bias.data.mul_(3)


@torch.no_grad()
def write_row_by_row(layer):
    for row, values in enumerate(VALUES):
        layer.weight[row] = values


def write_entry_by_entry(layer):
    for entry in range(12):
        nn.init.constant_(layer.bias[entry], 1.0)
    layer.weight.data[:2] = 0.5
    layer.weight.data[2:] = 0.25


def write_twice_through_one_view(layer):
    view = layer.weight.data
    view[0] = 1
    view[1] = -1


WRITES = [
    lambda layer: nn.init.ones_(layer.bias),
    lambda layer: nn.init.constant_(layer.bias[6:], 0.3),
    lambda layer: nn.init.orthogonal_(layer.weight),
    lambda layer: nn.init.kaiming_uniform_(layer.weight),
    lambda layer: nn.init.trunc_normal_(layer.weight),
    lambda layer: nn.init.zeros_(layer.weight[6:]),
    lambda layer: layer.weight.data.mul_(0.01),
    lambda layer: layer.weight.detach().T.diagonal().fill_(2),
    lambda layer: layer.weight.data.chunk(2)[1].zero_(),
    lambda layer: torch.mul(VALUES, 2, out=layer.weight.data),
    lambda layer: torch._foreach_mul_([layer.weight.data, layer.bias.data], 2),
    assign_data,
    add_in_place,
    write_a_slice,
    write_row_by_row,
    write_entry_by_entry,
    write_in_inference_mode,
    write_twice_through_one_view,
]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_gives_the_group_average_of_what_it_gives_a_plain_layer(layer, write):
    plain, x = eq.freeze(layer), torch.randn(5, 12)
    for target in (layer, plain):
        torch.manual_seed(1)
        write(target)
    weight, bias = averaged(plain.weight, plain.bias)
    fresh = eq.EquivLinear(REP, REP, storage=layer.storage)
    frozen, output = eq.freeze(layer), layer(x)
    fresh.load_state_dict(layer.state_dict())
    for y in (output, frozen(x), fresh(x), x @ layer.weight.T + layer.bias):
        assert_close(y, x @ weight.T + bias, rtol=1e-4, atol=1e-5)


def test_what_is_made_from_a_computed_weight_is_a_tensor_of_its_own():
    layer = eq.EquivLinear(REP, REP)
    before, weight = layer.coefficients.clone(), layer.weight.detach()
    copies = [
        weight.clone(),
        1 * weight,
        copy.deepcopy(weight),
        pickle.loads(pickle.dumps(weight)),
        nn.Parameter(weight),
    ]
    assert [type(tensor) for tensor in copies] == [torch.Tensor] * 4 + [nn.Parameter]
    for tensor in copies:
        tensor.data.zero_()
    np.array(weight).fill(0)
    assert torch.equal(layer.coefficients, before) and repr(weight).startswith("tensor(")


def test_writes_that_cannot_take_effect_are_refused_and_change_nothing():
    layer = eq.EquivLinear(REP, REP)
    stale = layer.weight.data
    layer.reset_parameters()
    before = layer.coefficients.clone()
    with pytest.raises(RuntimeError, match="would undo that change"):
        stale.mul_(2)
    with pytest.raises(ValueError, match="read-only"):
        layer.weight.detach().numpy()[0] = 1
    with pytest.raises(RuntimeError, match="no_grad"):
        layer.weight.mul_(2)
    with pytest.raises(RuntimeError, match="keeps its shape"):
        layer.weight.data = torch.zeros(3)
    with pytest.raises(RuntimeError, match="another storage"):
        layer.weight.data.set_(torch.zeros(12, 12))
    with pytest.raises(AttributeError, match="computed from coefficients"):
        layer.weight = torch.zeros(12, 12)
    assert torch.equal(layer.coefficients, before)


def test_a_computed_weight_serves_where_a_parameter_does():
    layer, x = eq.EquivLinear(REP, REP), torch.randn(5, 12)
    assert_close(nn.Parameter(layer.weight.detach()), layer.weight)
    assert f"{layer.weight[0, 0]:.2f}" == f"{layer.weight[0, 0].item():.2f}"
    torch.compiler.reset()
    is_whole = torch.__version__ >= "2.11"  # An older compiler breaks its graph at a subclass of Tensor.
    assert_close(torch.compile(lambda w: x @ w.T, fullgraph=is_whole, backend="eager")(layer.weight), layer(x))
    layer.weight.requires_grad = False
    assert not layer.coefficients.requires_grad and layer.bias_coefficients.requires_grad
    layer.weight.requires_grad_()
    assert layer.coefficients.requires_grad


def test_torchs_transformer_may_initialize_a_dense_encoder():
    rep = layer_rep("O3")
    encoder = nn.TransformerEncoder(eq.EquivTransformerEncoderLayer(rep, 2, 16, storage="dense"), 1, None, False)
    nn.Transformer(rep.size, 2, num_decoder_layers=1, dim_feedforward=4, custom_encoder=encoder)
    assert stored_error(encoder.layers[0].linear1) > 0.1
    eq.assert_equivariant(encoder)
    encoder.state_dict()
    assert stored_error(encoder.layers[0].linear1) < 1e-5


@torch.no_grad()
def test_code_that_reads_a_dense_weight_after_an_edit_gets_an_equivariant_one():
    layer = eq.constrain(nn.Linear(12, 12), REP, REP)
    nn.init.normal_(layer.weight)
    eq.assert_equivariant(lambda x: x @ layer.weight.T, REP, REP)
    layer.weight.data.normal_()
    layer.eval()
    assert stored_error(layer) < 1e-5


def test_a_state_dict_with_a_plain_weight_is_projected_with_a_warning():
    layer, plain = eq.EquivLinear(REP, REP, storage="dense"), nn.Linear(12, 12)
    with pytest.warns(UserWarning, match="is not equivariant") as caught:
        layer.load_state_dict(layer.state_dict() | plain.state_dict())
    assert [str(warning.message).split()[0] for warning in caught] == ["weight"]
    with pytest.warns(UserWarning, match="bias is not equivariant"):
        layer.load_state_dict(layer.state_dict() | {"bias": plain.bias})
    assert_close(tuple(layer.parameters()), averaged(plain.weight, plain.bias))


def test_a_state_dict_that_was_rounded_is_projected():
    layer = eq.EquivLinear(layer_rep("mixed"), layer_rep("mixed"), storage="dense")
    before = layer.weight.clone()
    layer.load_state_dict({key: value.bfloat16().float() for key, value in layer.state_dict().items()})
    assert stored_error(layer) < 1e-6 and relative(layer.weight, before) < 0.01


def test_an_optimizer_that_swaps_weights_outside_its_step_leaves_the_model_equivariant():
    """As the schedule-free optimizers do in `eval()`, with a second sequence of weights that nothing projects."""
    model = eq.EquivMLP(REP, REP, [48], storage="dense")
    for parameter in model.parameters():
        parameter.data.lerp_(torch.randn_like(parameter), 0.1)
    assert stored_error(model.layers[0]) > 0.1
    eq.assert_equivariant(model)


def test_adam_on_copies_of_the_parameters_learns_an_equivariant_function():
    model, x = eq.EquivMLP(REP, REP, [48], storage="dense"), torch.randn(32, 12)
    copies = {name: parameter.detach().clone().requires_grad_() for name, parameter in model.named_parameters()}
    optimizer, losses = torch.optim.Adam(copies.values(), lr=0.02), []
    for _ in range(30):
        optimizer.zero_grad()
        losses.append((functional_call(model, copies, x) - x).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.2 * losses[0]
    eq.assert_equivariant(lambda x: functional_call(model, copies, x), REP, REP)


def test_a_module_that_reads_a_dense_weight_gets_the_projection_of_a_stand_in():
    model = ReadsWeights(REP, "dense")
    others = {name: torch.randn_like(parameter) / 4 for name, parameter in model.named_parameters()}
    eq.assert_equivariant(lambda x: functional_call(model, others, x), REP, REP)


def test_an_optimizer_from_before_a_conversion_is_refused():
    model = eq.EquivMLP(REP, REP, [12], norm="layer")
    optimizer = torch.optim.SGD(model.parameters())
    eq.convert_storage(model, "coefficients")
    optimizer.step()
    eq.convert_storage(model, "dense")
    with pytest.raises(RuntimeError, match=r"convert_storage.* new optimizer"):
        optimizer.step()
    torch.optim.SGD(model.parameters()).step()


def test_the_replicas_of_data_parallel_compute_and_train(layer, monkeypatch):
    """torch's own `replicate`, with the copy to other GPUs replaced by a copy on the CPU."""
    module = sys.modules["torch.nn.parallel.replicate"]
    monkeypatch.setattr(module, "_get_device_index", lambda device, optional: device)
    monkeypatch.setattr(
        module, "_broadcast_coalesced_reshape", lambda tensors, *_, **__: [[t.clone() for t in tensors]]
    )
    model, x = nn.Sequential(layer, eq.EquivBatchNorm1d(REP)), torch.randn(5, 12)
    (replica,) = module.replicate(model, [0])
    slopes = [torch.autograd.grad(network(x).sin().sum(), list(model.parameters())) for network in (replica, model)]
    assert_close(*slopes)
    assert_close(replica[0].weight, layer.weight)
