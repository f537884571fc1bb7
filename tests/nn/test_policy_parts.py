"""The normalizer, the Gaussian head, learned invariants and conditioning."""

import copy
import math
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from zoo import group, layer_rep, randomize

import eqlayers as eq


def matrix(rep, g, dtype=torch.float32):
    return torch.tensor(rep(g), dtype=dtype)


def joints():
    G = group("C2")
    return G.representation([[[0, -1, 0, 0], [-1, 0, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1]]]) + G.regular_representation


@pytest.mark.parametrize("sizes", [[300], [1] * 300, [0, 7, 1, 0, 292]])
@pytest.mark.parametrize("make", [joints, lambda: layer_rep("mixed")])
def test_the_normalizer_has_the_statistics_of_the_augmented_data(make, sizes):
    rep = make()
    x = 1000 + torch.randn(300, rep.size) * torch.rand(rep.size)
    normalizer = eq.EquivNormalizer(rep).bfloat16().float()
    for batch in x.split(sizes):
        with torch.inference_mode():
            normalizer.update(batch)
    augmented = torch.cat([x.double() @ matrix(rep, g, torch.float64).T for g in rep.group.elements])
    variance, mean = torch.var_mean(augmented, 0, correction=0)
    normalizer.double()
    assert_close(
        (normalizer.mean, normalizer.var, normalizer.count.item()), (mean, variance, 300), rtol=1e-9, atol=1e-9
    )
    assert_close(normalizer(augmented).var(0, correction=0), torch.ones_like(mean), rtol=1e-5, atol=0)
    assert_close(normalizer.inverse(normalizer(augmented)), augmented)


def test_only_an_update_in_training_with_finite_samples_changes_the_normalizer():
    normalizer, x = eq.EquivNormalizer(joints()), torch.randn(8, 6)
    normalizer.update(x)
    before = copy.deepcopy(normalizer.state_dict())
    normalizer(2 * x)
    with pytest.raises(ValueError, match="not all finite"):
        normalizer.update(x / 0)
    normalizer.eval().update(2 * x)
    assert_close(normalizer.state_dict(), before)
    frozen = eq.freeze(nn.ParameterDict({"own": normalizer}))["own"]
    assert_close((frozen.inverse(x), frozen.std), (normalizer.inverse(x), normalizer.std))


@pytest.mark.parametrize("by_state", [False, True])
@pytest.mark.parametrize("make", [joints, lambda: layer_rep("O3"), lambda: layer_rep("mixed")])
def test_the_density_moves_with_the_mean(make, by_state):
    rep = make()
    head, g = randomize(eq.EquivNormal(rep)), rep.group.generators[0]
    given = [torch.randn(5, own.size) for own in (rep, head.scale_rep)[: 1 + by_state]]
    moved = [x @ matrix(own, g).T for x, own in zip(given, (rep, head.scale_rep))]
    action = head(*given).rsample()
    assert action.requires_grad and head(*given).entropy().shape == (5,)
    assert_close(head(*moved).log_prob(action @ matrix(rep, g).T), head(*given).log_prob(action))
    assert not torch.allclose(head(*moved).log_prob(action), head(*given).log_prob(action))
    assert_close(pickle.loads(pickle.dumps(eq.freeze(head)))(*given).log_prob(action), head(*given).log_prob(action))
    eq.assert_equivariant(head, inputs=tuple(given))


def test_the_head_starts_as_a_plain_normal_and_may_spread_the_two_sides_differently():
    head, mean = eq.EquivNormal(joints(), init_std=0.3), torch.randn(4, 6)
    assert_close(head(mean).log_prob(0 * mean), torch.distributions.Normal(mean, 0.3).log_prob(0 * mean).sum(1))
    assert head.scale_rep == abs(joints()) and head.log_std.shape == (4,)
    assert_close(head(mean, torch.eye(6)[0]).stddev[0, :2], torch.tensor([0.3 * math.e, 0.3]))


def test_the_checker_finds_a_plain_parameter_as_the_spread():
    spread = torch.rand(6) + 0.5
    assert eq.equivariance_error(lambda mean: torch.distributions.Normal(mean, spread), joints(), joints()) > 0.01


@pytest.mark.parametrize("name", ["regular", "O3", "escnn-SO3"])
def test_a_learned_vector_stays_invariant(name):
    rep = layer_rep(name)
    parameter = eq.InvariantParameter(rep, init_std=1)
    (parameter() - torch.randn(rep.size)).square().sum().backward()
    torch.optim.Adam(parameter.parameters(), lr=0.5).step()
    assert parameter().any()
    assert_close(matrix(rep, rep.group.sample()) @ parameter(), parameter())
    assert_close(eq.freeze(parameter)(), parameter())
    with pytest.raises(ValueError, match="no invariant vector"):
        eq.InvariantParameter(group("O3").standard_representation)


@pytest.mark.parametrize(("dim", "shape"), [(-1, (4, 6)), (-1, (4, 4, 2, 6)), (1, (4, 6, 4)), (-3, (4, 6, 2, 3))])
def test_film_on_scalars_is_a_scale_and_a_shift_for_each_sample(dim, shape):
    scalar = group("C2").trivial_representation
    film, x, condition = randomize(eq.EquivFiLM(6 * scalar, 3 * scalar, dim=dim)), torch.randn(shape), torch.randn(4, 3)
    scale, shift = film.proj(condition).chunk(2, 1)
    expected = torch.stack([(own * (1 + a) + b) for own, a, b in zip(x.movedim(dim, -1), scale, shift)]).movedim(
        -1, dim
    )
    for each in (film, eq.freeze(film)):
        assert_close(each(x, condition), expected)
    with pytest.raises(ValueError, match="leading axes"):
        film(x, condition[:3])


def test_film_names_a_condition_that_it_cannot_use():
    G = group("O3")
    with pytest.warns(eq.DeadOutputWarning, match="'goal'"):
        eq.EquivFiLM(4 * G.trivial_representation, eq.direct_sum({"goal": G.standard_representation}))
