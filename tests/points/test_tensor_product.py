"""The full bilinear map, against null spaces and against e3nn."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from zoo import e3nn, group, layer_rep, null_space_basis, random_rep

import eqlayers as eq

pytestmark = pytest.mark.filterwarnings("ignore:::e3nn", "ignore:::torch.jit", "ignore:The TorchScript type system")


def maps_of(product, sizes, count):
    """`(count, out * a * b)`: the map of each weight."""
    a, b = (torch.eye(size, dtype=torch.float64) for size in sizes)
    pairs = a.repeat_interleave(len(b), 0), b.repeat(len(a), 1)
    return np.stack([product(*pairs, w.expand(len(pairs[0]), -1)).T.flatten() for w in torch.eye(count).double()])


def assert_same_span(first, second, tolerance):
    assert np.linalg.matrix_rank(first) == len(first) == len(second)
    assert np.abs(second - second @ np.linalg.pinv(first) @ first).max() < tolerance


@pytest.mark.filterwarnings("ignore::eqlayers.DeadOutputWarning")
@pytest.mark.parametrize("name", ["C3", "D4", "Q8", "T", "SO2", "O2", "SO3", "O3", "S3xO2"])
def test_the_weights_span_all_equivariant_bilinear_maps(name):
    G, rng = group(name), np.random.default_rng(0)
    a, b, out = (random_rep(G, rng, 7) + G.trivial_representation for _ in range(3))
    product = eq.EquivTensorProduct(a, b, out, dtype=torch.float64)
    expected = null_space_basis([(np.kron(a(g), b(g)), out(g)) for g in G.probes]).T
    assert_same_span(maps_of(product, (a.size, b.size), product.weight_count), expected, 1e-9)
    assert sum(parameter.numel() for parameter in product.parameters()) == product.weight_count


def test_it_spans_the_maps_of_e3nn():
    irreps = "2x0e + 1o + 1e + 2e", "0o + 2x1o + 3o", "0e + 0o + 2x1o + 1e + 2e + 3o"
    theirs = e3nn().FullyConnectedTensorProduct(*irreps, shared_weights=False, internal_weights=False).double()
    ours = eq.EquivTensorProduct(*irreps, internal_weights=False, dtype=torch.float64)
    assert ours.weight_count == theirs.weight_numel and not list(ours.parameters())
    assert_same_span(*(maps_of(own, (13, 14), ours.weight_count) for own in (ours, theirs)), 1e-6)


@pytest.mark.parametrize("name", ["mixed", "O3"])
def test_own_weights_are_one_choice_of_the_given_ones(name, path):
    rep = layer_rep(name)
    product = eq.EquivTensorProduct(rep, rep[rep.runs[0].index[0]], rep, dtype=torch.float64)
    a, b = (torch.randn(60, own.size, dtype=torch.float64) for own in product.input_reps)
    basis = product(a, b, torch.eye(product.weight_count).double().unsqueeze(1)).flatten(1)
    weights = torch.linalg.lstsq(basis.T, product(a, b).flatten(), driver="gelsd").solution
    assert_close(product(a, b, weights), product(a, b))


def test_given_weights_are_per_sample_and_give_unit_variance():
    product = eq.EquivTensorProduct("8x0e + 8x1o", "0e + 1o + 2e", "4x0e + 4x1o + 4x2e")
    a, b, weights = torch.randn(2000, 32), torch.randn(2000, 9), torch.randn(2000, product.weight_count)
    y = product(a, b, weights)
    assert_close(y[7], product(a[7], b[7], weights[7]))
    assert ((y.var(0) - 1).abs() < 0.3).all() and 0.6 < product(a, b).var() < 1.5
    eq.assert_equivariant(product, inputs=(a[:9], b[:9], weights[:9]))


def test_given_weights_freeze_compile_and_differentiate_twice():
    product = eq.EquivTensorProduct("0e + 2x1o", "1o", "0e + 1e", internal_weights=False, dtype=torch.float64)
    inputs = [torch.randn(3, size, dtype=torch.float64, requires_grad=True) for size in (7, 3, product.weight_count)]
    assert torch.autograd.gradgradcheck(product, inputs)
    for twin in (eq.freeze(product), torch.compile(product, fullgraph=True, backend="eager")):
        assert_close(twin(*inputs), product(*inputs))


def test_a_hook_on_the_linear_layer_runs():
    product, seen = eq.EquivTensorProduct("1o", "1o", "1e"), []
    a, b = torch.randn(2, 5, 3)
    expected = product(a, b)
    product.out.register_forward_hook(lambda *call: seen.append(call[2]))
    assert_close([product(a, b), *seen], [expected] * 2)
    assert_close(torch.cosine_similarity(expected, torch.linalg.cross(a, b)).abs(), torch.ones(5))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="shares no irrep"):
        eq.EquivTensorProduct("1o", "1o", "1o")
    with pytest.warns(eq.DeadOutputWarning, match="check their parity"):
        eq.EquivTensorProduct("1o", "1o", "0e + 1o")
    with pytest.raises(ValueError, match="limit is"):
        eq.EquivTensorProduct("1000x1o", "1000x1o", "0e")
    product, x = eq.EquivTensorProduct("1o", "1o", "0e", internal_weights=False), torch.randn(4, 3)
    with pytest.raises(TypeError, match="needs weights"):
        product(x, x)
    with pytest.raises(ValueError, match=r"\(\.\.\., 1\), got \(4, 3\)"):
        product(x, x, x)
    with pytest.raises(TypeError, match="positional argument"):
        eq.freeze(eq.EquivTensorProduct("1o", "1o", "0e"))(x, x, x[:, :1])
