"""Irreps by degree and frequency, e3nn's `Irreps`, and spherical harmonics."""

import pickle

import numpy as np
import pytest
import scipy.special
import torch
from torch.testing import assert_close
from zoo import e3nn, group

import eqlayers as eq

pytestmark = pytest.mark.filterwarnings("ignore:::e3nn", "ignore:::torch.jit", "ignore:The TorchScript type system")
O3 = group("O3")
SPECIAL = [[0, 0, 0], [0, 1, 0], [0, -2, 0], [1, 0, 0], [0, 0, -1], [1e-12, 0, 0], [1e-30, 1e-30, 0], [1e30, 0, 1e30]]


@pytest.mark.parametrize("degree", range(9))
@pytest.mark.parametrize("parity", [1, -1])
def test_an_irrep_of_space_moves_the_harmonics(degree, parity):
    rep, vectors = O3.irrep(degree, parity), torch.randn(20, 3, dtype=torch.float64)
    assert len(rep.irreps) == 1 and repr(rep) == f"O(3)[{degree}{'e' if parity == 1 else 'o'}]"
    assert np.allclose(rep(-np.eye(3)), parity * np.eye(rep.size))
    g = group("SO3").sample()
    before, after = (eq.spherical_harmonics(degree, v)[:, degree**2 :] for v in (vectors, vectors @ torch.tensor(g).T))
    assert_close(after, before @ torch.tensor(rep(g)).T, rtol=0, atol=1e-12)
    assert np.allclose(group("SO3").irrep(degree)(g), rep(g)) and pickle.loads(pickle.dumps(rep)) == rep


def test_the_low_degrees_are_the_familiar_representations():
    assert O3.irrep(0) == O3.trivial_representation and O3.irrep(0, "o") == O3.pseudoscalar_representation
    assert O3.irrep(1) == O3.standard_representation and O3.irrep(1, "e") == O3.pseudovector_representation
    assert repr(3 * group("SO3").irrep(2)) == "SO(3)[3 x degree 2]"
    assert "2e" in repr(eq.EquivMLP(O3.irrep(1), O3.irrep(2), [32]).layers[-1].in_rep)


@pytest.mark.parametrize("name", ["SO2", "O2", "C8", "D5"])
def test_a_frequency_multiplies_the_angle(name):
    G = group(name)
    turn = G.generators[0]
    assert np.allclose(G.irrep(2)(turn), turn @ turn) and G.irrep(1) == G.standard_representation
    assert repr(G.irrep(2)) == f"{G}[frequency 2]" and G.irrep(0) == G.trivial_representation


@pytest.mark.parametrize("name", ["C2", "C3", "C8", "D4", "D5"])
def test_frequencies_and_parities_list_every_irrep_of_a_polygon(name):
    G = group(name)
    parities, corners = ([1, -1], G.order() // 2) if name[0] == "D" else ([None], G.order())
    found = {G.irrep(frequency, parity).irreps[0] for frequency in range(corners // 2 + 1) for parity in parities}
    assert found == set(G.regular_representation.irreps)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("O3", (-1,), "whole number"),
        ("O3", (1.5,), "whole number"),
        ("O3", (65,), "at most 64"),
        ("O3", (1, 0), "parity is 1 or 'e'"),
        ("SO3", (1, -1), "no reflections"),
        ("C8", (5,), "from 0 to 4"),
        ("O", (2,), "split into several irreps"),
        ("S4", (1,), "acts on 4 coordinates"),
    ],
)
def test_an_irrep_that_does_not_exist_is_refused(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        group(name).irrep(*arguments)


def test_harmonics_are_those_of_e3nn():
    vectors = torch.cat([torch.randn(500, 3), torch.eye(3), -torch.eye(3), torch.zeros(1, 3)]).double()
    expected = e3nn().spherical_harmonics(list(range(11)), vectors, normalize=True, normalization="component")
    assert_close(eq.spherical_harmonics(10, vectors), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 2e-6)])
def test_harmonics_obey_the_addition_theorem(dtype, tolerance):
    a, b = torch.randn(2, 4, 50, 3).to(dtype)
    products = (eq.spherical_harmonics(12, a) * eq.spherical_harmonics(12, b)).double()
    cosines = torch.cosine_similarity(a.double(), b.double(), -1)
    for degree in range(13):
        mean = products[..., degree**2 : (degree + 1) ** 2].mean(-1)
        assert_close(mean, scipy.special.eval_legendre(degree, cosines), rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("degree", [0, 8])
def test_two_derivatives_are_finite_everywhere(dtype, degree):
    vectors = torch.tensor(SPECIAL, dtype=dtype, requires_grad=True)
    y = eq.spherical_harmonics(degree, vectors)
    (slope,) = torch.autograd.grad((y * torch.randn_like(y)).sin().sum(), vectors, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), vectors)
    assert all(values.isfinite().all() for values in (y, slope, curvature))
    assert y[0].tolist() == [1] + [0] * (y.shape[1] - 1)
    assert_close(y[-1], eq.spherical_harmonics(degree, torch.tensor([1, 0, 1], dtype=dtype)))


def test_derivatives_are_right_at_the_poles_and_at_ties():
    vectors = torch.tensor([*SPECIAL[1:5], [1, 1, -1], [0.3, 0.5, 2]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda v: eq.spherical_harmonics(4, v), vectors, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda v: eq.spherical_harmonics(4, v), vectors, fast_mode=True)


def test_harmonics_compile_and_keep_their_precision_under_autocast():
    vectors = torch.randn(7, 3)
    expected = eq.spherical_harmonics(3, vectors)
    compiled = torch.compile(eq.spherical_harmonics, fullgraph=True, backend="eager")
    assert_close([compiled(degree, vectors) for degree in (2, 3)], [expected[:, :9], expected])
    assert_close(torch.func.vmap(lambda v: eq.spherical_harmonics(3, v))(vectors), expected)
    with torch.autocast("cpu"):
        assert_close(eq.spherical_harmonics(3, vectors), expected)
    assert eq.spherical_harmonics(3, torch.zeros(0, 3)).shape == (0, 16)


def test_bad_vectors_are_refused():
    with pytest.raises(ValueError, match=r"\(\.\.\., 3\), got shape \(3, 5\)"):
        eq.spherical_harmonics(2, torch.zeros(3, 5))
    with pytest.raises(TypeError, match="floating-point"):
        eq.spherical_harmonics(2, torch.ones(3, dtype=torch.int64))
    with pytest.raises(ValueError, match="max_degree"):
        eq.spherical_harmonics(-1, torch.ones(3))


def test_irreps_have_the_matrices_and_the_layout_of_e3nn():
    irreps = e3nn().Irreps("2x0e + 1o + 0x1e + 2x2o + 0o + 2x1o + 4e")
    rep, g = eq.as_representation(irreps), O3.generators[0] @ O3.generators[2]
    assert np.allclose(rep(g), irreps.D_from_matrix(torch.tensor(g)), atol=1e-5)  # e3nn's generators are float32.
    assert rep == eq.as_representation(str(irreps)) == eq.direct_sum(irreps) == eq.direct_sum(list(irreps))
    assert O3.irrep(2) + irreps == eq.direct_sum([e3nn().Irrep("2e"), irreps])


def test_layers_of_both_libraries_mix():
    o3 = e3nn()
    first, second = o3.Irreps("4x0e + 3x1o + 2x2e"), o3.Irreps("2x2e + 2x1o + 3x0e")
    layers = [o3.Linear(first, second), eq.EquivMLP(second, first, [first, 32]), o3.Linear(first, second)]
    eq.assert_equivariant(torch.nn.Sequential(*layers))
    eq.assert_equivariant(layers[0], first, second)
    report = eq.equivariance_report(torch.nn.Sequential(layers[0], o3.Linear(second, first), torch.nn.ReLU()))
    assert report.first_broken == "2"
    with pytest.raises(AssertionError, match="not equivariant"):
        eq.assert_equivariant(torch.nn.Sequential(*layers, torch.nn.ReLU()))
    with pytest.raises(TypeError, match="list of widths"):
        eq.EquivMLP(first, second, first)
