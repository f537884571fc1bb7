"""Layers between many distinct fields: the same maps, at a cost that grows with their number and not its square."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from zoo import group, null_space_basis, random_rep, rotated

import eqlayers as eq


@pytest.mark.parametrize("name", ["C3", "Q8", "D5", "O3"])
def test_the_isotypic_synthesis_gives_coefficients_the_same_meaning(name, monkeypatch):
    G, rng = group(name), np.random.default_rng(0)
    in_rep, out_rep = 2 * random_rep(G, rng, 12), random_rep(G, rng, 20) + 3 * G.pseudoscalar_representation
    tiled = eq.GroupHomomorphismBasis(in_rep, out_rep, dtype=torch.float64)
    monkeypatch.setattr("eqlayers.basis.homomorphism.choose_way", lambda layout, is_cpu: "isotypic")
    basis = eq.GroupHomomorphismBasis(in_rep, out_rep, dtype=torch.float64)
    coefficients = torch.randn(2, 3, basis.dim, dtype=torch.float64)
    torch.testing.assert_close(basis(coefficients), tiled(coefficients), rtol=0, atol=1e-12)
    torch.testing.assert_close(basis.projection_coefficients(basis(coefficients)), coefficients)
    space = null_space_basis([(in_rep(g), out_rep(g)) for g in G.generators])
    matrix = torch.randn(out_rep.size, in_rep.size, dtype=torch.float64)
    expected = space @ space.T @ matrix.numpy().ravel()
    np.testing.assert_allclose(basis.orthogonal_projection(matrix).ravel(), expected, atol=1e-9)


def test_sides_without_a_common_irrep(monkeypatch):
    monkeypatch.setattr("eqlayers.basis.homomorphism.choose_way", lambda layout, is_cpu: "isotypic")
    basis = eq.GroupHomomorphismBasis(group("D4").standard_representation, group("D4").trivial_representation)
    assert basis(torch.zeros(3, 0)).shape == (3, 1, 2) and not basis.orthogonal_projection(torch.ones(1, 2)).any()


class Calls(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += 1
        return function(*args, **(kwargs or {}))


def distinct_fields(kind, count):
    if kind == "one irrep":
        rng = np.random.default_rng(0)
        return eq.direct_sum([rotated(group("D5").standard_representation, rng) for _ in range(count)])
    G = eq.groups.product(*[group("C2")] * 7)
    return G.representation([np.diag(1 - 2 * (np.arange(count) >> bit & 1)) for bit in range(7)])


@pytest.mark.parametrize("kind", ["one irrep", "many irreps"])
def test_work_is_linear_in_the_number_of_distinct_fields(kind, path):
    calls = []
    for count in (20, 80):
        rep = distinct_fields(kind, count)
        assert len(rep.runs) == count
        with Calls() as counter:
            layer = eq.EquivLinear(rep, rep)
            layer(torch.randn(4, rep.size)).square().sum().backward()
        calls.append(counter.count)
    assert calls[1] < 5 * calls[0]
    eq.assert_equivariant(layer)
