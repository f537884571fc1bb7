"""torch's usual rates and weight decays mean what they mean for a plain layer."""

import copy
import pickle
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close
from zoo import group, layer_rep

import eqlayers as eq

RATE = 1e-3
STORAGES = ["coefficients", "dense"]


def rms(x):
    return float(x.square().mean().sqrt())


def one_step(layer, optimizer):
    """How the weight and the bias move, for the same random gradient each time."""
    generator = torch.Generator().manual_seed(0)
    x, direction = (torch.randn(256, size, generator=generator) for size in (layer.in_features, layer.out_features))
    before = [value.detach().clone() for value in (layer.weight, layer.bias)]
    optimizer.zero_grad()
    (layer(x) * direction).mean().backward()
    optimizer.step()
    return [after.detach() - old for after, old in zip((layer.weight, layer.bias), before)]


def unscaled(layer):
    """The same function, with coefficients that are those of the basis."""
    twin = copy.deepcopy(layer)
    twin.restore({"scale": 1.0})
    twin.coefficients.data.mul_(layer.coefficient_scale)
    return twin


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("source", ["regular", "standard"])
@pytest.mark.parametrize("name", ["C1", "C2", "C3", "C8", "Q8", "D5", "S4", "Oh", "I"])
def test_a_step_of_adam_moves_the_entries_by_the_rate(name, source, storage, path):
    G = group(name)
    layer = eq.EquivLinear(4 * getattr(G, f"{source}_representation"), 4 * G.regular_representation, storage=storage)
    weight, bias = one_step(layer, torch.optim.Adam(layer.parameters(), RATE))
    assert 0.55 < rms(weight) / RATE < 1.05 and rms(bias) == pytest.approx(RATE, rel=0.01)
    if storage == "coefficients" and source == "regular" and G.order() > 4:
        control = unscaled(layer)
        assert rms(one_step(control, torch.optim.Adam(control.parameters(), RATE))[0]) < 0.6 * RATE


@pytest.mark.parametrize("name", ["O3", "escnn-SO3", "mixed", "interleaved"])
def test_both_storages_take_steps_of_about_one_length(name):
    layers = [eq.EquivLinear(layer_rep(name), layer_rep(name), storage=storage) for storage in STORAGES]
    first, second = (rms(one_step(layer, torch.optim.Adam(layer.parameters(), RATE))[0]) for layer in layers)
    assert 0.8 < first / second < 1.3


@pytest.mark.parametrize("storage", STORAGES)
def test_adamw_shrinks_the_matrix_as_it_does_a_plain_one(storage):
    rep = 2 * group("Oh").regular_representation
    layer = eq.EquivLinear(rep, rep, storage=storage)
    before, optimizer = layer.weight.detach().clone(), torch.optim.AdamW(layer.parameters(), 0.1, weight_decay=0.5)
    (0 * layer(torch.randn(2, rep.size))).sum().backward()
    optimizer.step()
    assert_close(layer.weight, 0.95 * before)


@pytest.mark.parametrize("copied", [lambda layer: layer, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_sgd_follows_the_group_average_of_a_plain_gradient(copied):
    G = group("C2xC2")
    rep, plain = 3 * G.regular_representation, nn.Linear(12, 12)
    layer = copied(eq.EquivLinear(rep, rep))
    plain.load_state_dict({"weight": layer.weight, "bias": layer.bias})
    step, plain_step = (one_step(each, torch.optim.SGD(each.parameters(), 1.0))[0] for each in (layer, plain))
    moves = [torch.tensor(rep(g), dtype=torch.float32) for g in G.elements]
    assert_close(step, torch.stack([g @ plain_step @ g.T for g in moves]).mean(0), rtol=1e-3, atol=1e-6)


class SubclassOfSGD(torch.optim.SGD):
    def step(self, closure=None):
        return super().step(closure)


@pytest.mark.parametrize("call", ["bare", "closure", "keyword"])
@pytest.mark.parametrize("make", [partial(torch.optim.SGD, momentum=0.9, weight_decay=0.1), SubclassOfSGD])
def test_the_scale_does_not_change_the_course_of_sgd_or_the_gradient_that_it_leaves(make, call):
    rep = 2 * group("S4").regular_representation
    layer, x = eq.EquivLinear(rep, rep), torch.randn(8, rep.size)
    twin = unscaled(layer)
    for each in (layer, twin):
        optimizer = make(each.parameters(), 0.5)

        def closure(each=each, optimizer=optimizer):
            optimizer.zero_grad()
            each(x).square().mean().backward()

        for _ in range(3):
            if call == "bare":
                closure()
            optimizer.step(*[closure] * (call == "closure"), **{"closure": closure} if call == "keyword" else {})
    assert_close(layer.weight, twin.weight)
    assert_close(layer.coefficients.grad, twin.coefficients.grad * layer.coefficient_scale)


def test_a_subclass_may_edit_the_gradients_and_a_hook_may_clear_them():
    class Clipping(torch.optim.SGD):
        def step(self):
            nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 1e-6)
            super().step()

    rep = group("S4").regular_representation
    layer = eq.EquivLinear(rep, rep)
    assert rms(one_step(layer, torch.optim.SGD(layer.parameters(), 1.0))[0]) > 1e-4
    optimizer = Clipping(layer.parameters(), 1.0)
    optimizer.register_step_post_hook(lambda optimizer, *_: optimizer.zero_grad())
    assert rms(one_step(layer, optimizer)[0]) < 1e-6 and layer.coefficients.grad is None


def test_an_interrupted_step_leaves_no_gradient_behind():
    def interrupt(*_):
        raise KeyboardInterrupt

    rep = group("S4").regular_representation
    layer = eq.EquivLinear(rep, rep)
    optimizer, before = torch.optim.SGD(layer.parameters(), 1.0), layer.weight.detach().clone()
    with optimizer.register_step_pre_hook(interrupt), pytest.raises(KeyboardInterrupt):
        one_step(layer, optimizer)
    optimizer.zero_grad()
    (0 * layer(torch.randn(2, rep.size))).sum().backward()
    optimizer.step()
    assert torch.equal(layer.weight, before)


@pytest.mark.parametrize(("make", "is_pruned"), [(torch.optim.RAdam, False), (torch.optim.SGD, True)])
def test_the_first_step_of_radam_and_pruned_coefficients_are_corrected_too(make, is_pruned):
    rep = group("S4").regular_representation
    layer, x = eq.EquivLinear(rep, rep), torch.randn(4, rep.size)
    twin = unscaled(layer)
    if is_pruned:
        prune.identity(layer, "coefficients")
    for each in (layer, twin):
        each(x).square().mean().backward()
        make(each.parameters(), 1.0).step()
    assert_close(layer(x), twin(x))


def test_a_penalty_in_the_gradient_leads_adam_to_the_optimum_of_dense_weights():
    rep = 2 * group("C2xC2").regular_representation
    x, weights = 2 * torch.eye(rep.size), []
    for storage in STORAGES:
        layer = eq.EquivLinear(rep, rep, bias=False, storage=storage)
        optimizer = torch.optim.Adam(layer.parameters(), 0.03, weight_decay=1.0)
        for _ in range(300):
            optimizer.zero_grad()
            ((layer(x) - x).square().sum() / 8).backward()
            optimizer.step()
        weights.append(layer.weight.detach())
    for weight in weights:  # The minimum of |W - 1|² / 2 + |W|² / 2.
        assert_close(weight, torch.eye(rep.size) / 2, rtol=0, atol=0.02)


@pytest.mark.parametrize("storage", STORAGES)
def test_a_checkpoint_brings_its_scale(storage, path):
    rep = 2 * group("D4").regular_representation
    layer, fresh = unscaled(eq.EquivLinear(rep, rep)), eq.EquivLinear(rep, rep, storage=storage)
    x = torch.randn(3, rep.size)
    assert fresh.coefficient_scale > 2 and not torch.allclose(fresh(x), layer(x))
    fresh.load_state_dict(layer.state_dict())
    assert fresh.coefficient_scale == 1
    assert_close(fresh(x), layer(x))


def test_the_basis_of_a_layer_has_no_scale():
    rep = 2 * group("D4").regular_representation
    layer, basis = eq.EquivLinear(rep, rep), eq.GroupHomomorphismBasis(rep, rep)
    assert_close(layer.basis(layer.coefficients), basis(layer.coefficients))
    assert_close(layer.weight, basis(layer.coefficient_scale * layer.coefficients))
