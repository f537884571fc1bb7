import numpy as np
import pytest
import torch
from torch.testing import assert_close
from zoo import CONTINUOUS, FINITE, group, layer_rep, null_space_basis, random_rep, relative

import eqlayers as eq
from eqlayers.functional import matmul
from eqlayers.functional.block_product import reference_matrix

MODES = ["isotypic_expansion", "memory_heavy"]


def random_basis(name, seed=0, mode=MODES[0], max_size=30):
    rng = np.random.default_rng([seed, *name.encode()])
    a, b = (random_rep(group(name), rng, max_size) for _ in range(2))
    return eq.GroupHomomorphismBasis(a, b, mode, dtype=torch.float64), a, b


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", [*FINITE, *CONTINUOUS])
def test_dimension_and_projection_match_the_oracles(name, seed):
    basis, a, b = random_basis(name, seed, MODES[seed])
    G, W = group(name), torch.randn(b.size, a.size, dtype=torch.float64)
    space = null_space_basis([(a(g), b(g)) for g in G.generators])
    projected = basis.orthogonal_projection(W)
    assert basis.dim == space.shape[1]
    np.testing.assert_allclose(projected.flatten(), space @ (space.T @ W.numpy().ravel()), atol=1e-10)
    if G.is_finite:
        average = np.mean([b(g).T @ W.numpy() @ a(g) for g in G.elements], axis=0)
        np.testing.assert_allclose(projected, average, atol=1e-12)
    assert_close(basis(basis.projection_coefficients(W)), projected)


def compare_paths(basis):
    x = torch.randn(3, 2, basis.in_rep.size, dtype=torch.float64, requires_grad=True)
    theta = torch.randn(basis.dim, dtype=torch.float64, requires_grad=True)
    bias = torch.randn(basis.out_rep.size, dtype=torch.float64, requires_grad=True)
    results = []
    for path in ("block", "dense"):
        y = basis.linear(x, theta, bias, path=path)
        results.append((y, *torch.autograd.grad(y.sin().sum(), (x, theta, bias))))
    assert_close(*results, rtol=1e-11, atol=1e-11)
    assert_close(results[0][0], x @ basis(theta).T + bias)
    np.testing.assert_allclose(
        basis(theta).detach(), reference_matrix(basis.layout, theta.detach().numpy()), atol=1e-11
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", [*FINITE, *CONTINUOUS])
def test_both_paths_agree_in_value_and_gradient(name, seed):
    compare_paths(random_basis(name, seed, max_size=90)[0])


def test_large_fields_go_through_their_transforms():
    G = eq.groups.symmetric(5)
    rep = 2 * G.regular_representation + G.standard_representation
    basis = eq.GroupHomomorphismBasis(rep, rep, dtype=torch.float64)
    W = torch.randn(rep.size, rep.size, dtype=torch.float64)
    average = np.mean([rep(g).T @ W.numpy() @ rep(g) for g in G.elements], axis=0)
    np.testing.assert_allclose(basis.orthogonal_projection(W), average, atol=1e-12)
    compare_paths(basis)


@pytest.mark.parametrize("library", ["torch's own", "oneDNN"])
def test_many_copies_of_narrow_fields_and_large_products(library, monkeypatch):
    calls, multiply = [], matmul.onednn_linear
    if library == "oneDNN" and not (matmul._ONEDNN_IS_FASTER and multiply):
        pytest.skip("products go through oneDNN only on AMD processors with AVX-512")
    monkeypatch.setattr(matmul, "_ONEDNN_IS_FASTER", library == "oneDNN")
    monkeypatch.setattr(matmul, "onednn_linear", lambda *operands: calls.append(1) or multiply(*operands))
    G = group("C3")
    a, b = 200 * G.regular_representation + 20 * G.standard_representation, 180 * G.regular_representation
    basis, W = eq.GroupHomomorphismBasis(a, b), torch.randn(b.size, a.size)
    average = np.mean([b(g).T @ W.numpy() @ a(g) for g in G.elements], axis=0)
    np.testing.assert_allclose(basis(basis.projection_coefficients(W)), average, atol=1e-5)
    x, theta = torch.randn(100, a.size, requires_grad=True), basis.initialize_params().requires_grad_()
    results = []
    for path in ("block", "dense"):
        loss = basis.linear(x, theta, path=path).sin().sum()
        slopes = torch.autograd.grad(loss, (x, theta), retain_graph=True)
        (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        results.append((*slopes, *torch.autograd.grad(slope.square().sum(), (x, theta))))
    assert max(map(relative, *results)) < 1e-4
    assert bool(calls) == (library == "oneDNN")


def test_fields_that_one_irrep_dominates():
    G = eq.groups.symmetric(40)
    V, one = G.standard_representation, G.trivial_representation
    shuffled = V[np.random.default_rng(0).permutation(40)]
    for a, b in [(2 * V + one, 3 * one + V), (V, one), (one, V), (V + shuffled, V)]:
        compare_paths(eq.GroupHomomorphismBasis(a, b, dtype=torch.float64))


@pytest.mark.parametrize("name", ["C8", "Q8xC3", "O"])
def test_metadata_gives_the_block_formula(name):
    basis, a, b = random_basis(name, max_size=60)
    theta, cache = torch.randn(basis.dim, dtype=torch.float64), basis.tensor_cache
    isotypic, stop = torch.zeros(b.size, a.size, dtype=torch.float64), 0
    assert list(basis.iso_blocks) == basis.common_irreps == sorted(set(a.irreps) & set(b.irreps))
    for irrep, block in basis.iso_blocks.items():
        d, S = block["irrep_dim"], block["dim_endo_basis"]
        psi = getattr(basis, f"endo_basis_flat_{irrep}")
        assert_close(psi @ psi.T, torch.diag(getattr(basis, f"endo_basis_norm_sq_{irrep}")))
        assert_close(psi[0].view(d, d), torch.eye(d).double())
        assert cache.endo_norm_sq[irrep].tolist() == [d] * S and cache.endo_basis_flat[irrep] is psi
        assert (block["mul_in"], block["mul_out"]) == (a.irreps.count(irrep), b.irreps.count(irrep))
        assert block["hom_basis_slice"] == slice(stop, stop := stop + block["dim_hom_basis"])
        coefficients = theta[block["hom_basis_slice"]].view(block["mul_out"], block["mul_in"], S)
        terms = [torch.kron(coefficients[..., s].contiguous(), psi[s].view(d, d)) for s in range(S)]
        isotypic[block["out_slice"], block["in_slice"]] = sum(terms)
    assert_close(basis(theta), cache.Q_out @ isotypic @ cache.Q_in_inv)
    heavy = eq.GroupHomomorphismBasis(a, b, "memory_heavy", dtype=torch.float64)
    assert_close(heavy(theta), basis(theta))
    flat = heavy.basis_elements.flatten(1)
    assert_close(flat @ flat.T, torch.diag(heavy.basis_norm_sq))


@pytest.mark.parametrize("mode", MODES)
def test_leading_dimensions_and_second_derivatives(mode):
    basis, a, b = random_basis("C3", mode=mode, max_size=6)
    for leading in [(), (0,), (2, 3)]:
        W = basis.initialize_params(return_dense=True, leading_shape=leading)
        assert W.shape == (*leading, b.size, a.size)
        assert basis.projection_coefficients(W).shape == (*leading, basis.dim)
        assert_close(basis.orthogonal_projection(W), W)
    theta = basis.initialize_params(leading_shape=2).requires_grad_()
    assert torch.autograd.gradgradcheck(lambda t: basis.projection_coefficients(basis(t).sin()), theta)


@pytest.mark.parametrize("mode", MODES)
def test_no_shared_irrep_gives_dimension_zero(mode):
    G = group("C3")
    basis = eq.GroupHomomorphismBasis(G.standard_representation, G.trivial_representation, mode)
    assert basis.dim == 0 and basis.common_irreps == []
    assert not basis.orthogonal_projection(torch.ones(4, 1, 2)).any()
    for path in ("block", "dense"):
        assert basis.linear(torch.ones(3, 2), basis.initialize_params(), path=path).tolist() == [[0]] * 3


def test_errors_name_their_cause():
    rep = group("D4").regular_representation
    with pytest.raises(ValueError, match="different groups") as caught:
        eq.GroupHomomorphismBasis(rep, group("C8").regular_representation)
    assert isinstance(caught.value, AssertionError)
    with pytest.raises(ValueError, match="Use basis_expansion='isotypic_expansion'"):
        eq.GroupHomomorphismBasis(128 * rep, 128 * rep, "memory_heavy")
    with pytest.raises(ValueError, match=r"\(\.\.\., 8\), got \(7,\)"):
        eq.GroupHomomorphismBasis(rep, rep)(torch.zeros(7))
    with pytest.raises(TypeError, match="Expected a representation"):
        eq.GroupHomomorphismBasis(8, rep)


def test_projection_keeps_full_precision_under_autocast_and_reduced_matmul():
    rep = layer_rep("mixed")
    basis, W = eq.GroupHomomorphismBasis(rep, rep), torch.randn(rep.size, rep.size)
    expected = basis.orthogonal_projection(W.double())
    with torch.autocast("cpu"):
        assert relative(basis.orthogonal_projection(W), expected) < 1e-6
    try:
        torch.set_float32_matmul_precision("medium")
        assert relative(basis.orthogonal_projection(W), expected) < 1e-6
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_very_wide_layer_holds_nothing_of_size_n_squared():
    rep = 2048 * group("D4").regular_representation
    layer = eq.EquivLinear(rep, rep)

    def held():
        return sum(c.master.numel() for module in layer.modules() for c in module.constant.members)

    assert layer.coefficients.numel() == rep.size**2 // 8 and held() < 20 * rep.size
    layer(torch.zeros(1, rep.size))  # Builds the row maps, which have a term for each coordinate of a field.
    assert held() < 50 * rep.size
    assert layer.basis.choose_path(torch.zeros(1, rep.size)) == "block"


def test_indices_that_are_too_large_to_store_give_the_same_matrix(monkeypatch):
    theta = torch.randn(random_basis("D4")[0].dim, dtype=torch.float64)
    stored = random_basis("D4")[0](theta)
    monkeypatch.setattr("eqlayers.functional.synthesis._MAX_STORED_INDEX", 0)
    monkeypatch.setattr("eqlayers.plans.synthesis._TERMS_PER_TILE", 0)
    assert_close(random_basis("D4")[0](theta), stored)
