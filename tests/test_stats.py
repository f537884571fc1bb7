"""Each statistic equals that of the data with all its transforms."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from zoo import group, layer_rep, random_rep

import eqlayers as eq


def augmented(x, rep):
    return torch.cat([x @ torch.tensor(rep(g)).T for g in rep.group.elements])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", ["C2", "C3", "D4", "Q8", "T"])
def test_statistics_of_a_finite_group(name, seed):
    rng = np.random.default_rng(seed)
    x_rep, y_rep = (random_rep(group(name), rng, 20) for _ in range(2))
    x = torch.tensor(3 + rng.normal(size=(50, x_rep.size)) @ rng.normal(size=(x_rep.size,) * 2))
    y = (x @ torch.tensor(rng.normal(size=(x_rep.size, y_rep.size)))).tanh() + 1
    all_x, all_y = augmented(x, x_rep), augmented(y, y_rep)
    assert_close(eq.stats.var_mean(x.view(5, 10, -1), x_rep), torch.var_mean(all_x, 0, correction=0))
    assert_close(eq.stats.mean(y, y_rep), all_y.mean(0))
    joint = torch.cov(torch.cat([all_x, all_y], 1).T, correction=0)
    assert_close(eq.stats.cov(x, y, x_rep, y_rep), joint[x_rep.size :, : x_rep.size])
    assert_close(eq.stats.lstsq(x, y, x_rep, y_rep), torch.linalg.lstsq(all_x, all_y).solution.T, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["O3", "escnn-SO3"])
def test_few_samples_recover_an_equivariant_map(name):
    rep = layer_rep(name)
    weight, x = eq.EquivLinear(rep, rep).weight.detach(), torch.randn(4, rep.size, requires_grad=True)
    assert_close(eq.stats.lstsq(x, x @ weight.T, rep, rep), weight, rtol=1e-3, atol=1e-3)
    assert torch.autograd.gradcheck(lambda x: eq.stats.var_mean(x, rep), x.double(), fast_mode=True)


def test_repeated_columns_give_the_smallest_solution():
    vector, x = group("O3").standard_representation, torch.randn(30, 3)
    assert_close(eq.stats.lstsq(x.repeat(1, 2), x, 2 * vector, vector), torch.eye(3).repeat(1, 2) / 2)


def test_a_small_column_counts_beside_a_large_one():
    scalar, x = group("C2").trivial_representation, torch.randn(300, 48)
    x[:, 0], x[:, 1] = 5000 + 1000 * x[:, 0], x[:, 1] / 1000
    assert eq.stats.lstsq(x, 1000 * x[:, 1:2], 48 * scalar, scalar)[0, 1].item() == pytest.approx(1000, rel=1e-4)


def test_bad_samples_are_named():
    vector = group("O3").standard_representation
    for x, cause in [
        (torch.zeros(0, 3), "one or more"),
        (torch.zeros(5, 4), "3 values"),
        (torch.zeros(4, 3), "as many"),
    ]:
        with pytest.raises(ValueError, match=cause):
            eq.stats.cov(x, torch.zeros(5, 3), vector, vector)
