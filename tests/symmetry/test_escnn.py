import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from zoo import escnn, null_space_basis

import eqlayers as eq
from eqlayers.symmetry.escnn_adapter import EscnnGroup

GROUPS = {
    "C1": lambda e: e.cyclic_group(1),
    "C6": lambda e: e.cyclic_group(6),
    "D4": lambda e: e.dihedral_group(4),
    "octa": lambda e: e.octa_group(),
    "ico": lambda e: e.ico_group(),
    "SO2": lambda e: e.so2_group(3),
    "O2": lambda e: e.o2_group(3),
    "SO3": lambda e: e.so3_group(2),
    "O3": lambda e: e.o3_group(2),
    "C3xC4": lambda e: e.direct_product(e.cyclic_group(3), e.cyclic_group(4)),
    "SO2xD3": lambda e: e.direct_product(e.so2_group(1), e.dihedral_group(3)),
    "SO2xSO2": lambda e: e.double_group(e.so2_group(1)),
}


def commutator(weight, in_rep, out_rep, g):
    weight = weight.detach().numpy()
    return np.abs(out_rep(g) @ weight - weight @ in_rep(g)).max()


@pytest.mark.parametrize("name", GROUPS)
def test_every_kind_of_group_matches_the_null_space(name):
    e, rng = escnn(), np.random.default_rng(0)
    G = GROUPS[name](e)
    small = [irrep for irrep in G.irreps() if irrep.size <= 6]
    plain = e.directsum([small[k] for k in rng.integers(len(small), size=4)])
    mixed = e.change_basis(plain + small[-1], np.linalg.qr(rng.normal(size=(plain.size + small[-1].size,) * 2))[0], "x")
    basis = eq.GroupHomomorphismBasis(plain, mixed, dtype=torch.float64)
    assert basis.G is G and set(basis.common_irreps) == set(plain.irreps)
    elements = [G.sample() for _ in range(12)]
    assert basis.dim == null_space_basis([(plain(g), mixed(g)) for g in elements]).shape[1]
    weight = basis.initialize_params(return_dense=True)
    assert max(commutator(weight, plain, mixed, g) for g in elements) < 1e-12
    square = eq.as_representation(small[-1]).tensor(small[-1])
    np.testing.assert_allclose(square(elements[0]), np.kron(*[small[-1](elements[0])] * 2), atol=1e-12)
    eq.assert_equivariant(eq.EquivLinear(square, square).double())


@pytest.mark.parametrize("name", ["SO3", "O3", "octa", "ico"])
def test_xyz_vectors_alone(name):
    G = GROUPS[name](escnn())
    V = G.standard_representation() if G.continuous else G.standard_representation
    layer = eq.EquivLinear(V + V, V).double()
    assert layer.weight.norm() > 0 and commutator(layer.weight, V + V, V, G.sample()) < 1e-12


def test_two_representations_with_one_name():
    e = escnn()
    G = e.dihedral_group(4)
    a, b = (
        e.directsum(irreps, name="same") for irreps in ([G.irrep(1, 1), G.irrep(0, 0)], [G.irrep(0, 0), G.irrep(1, 1)])
    )
    for rep in (a, b):
        weight = eq.EquivLinear(rep, rep).weight
        assert max(commutator(weight, rep, rep, g) for g in G.elements) < 1e-6


def test_a_directsum_and_a_field_type_become_runs_of_small_fields():
    e = escnn()
    G = e.dihedral_group(4)
    summands = [G.regular_representation, G.irrep(1, 1)] * 8
    field_type = escnn("nn").FieldType(escnn("gspaces").no_base_space(G), summands)
    for given in (e.directsum(summands), field_type):
        rep = eq.as_representation(given)
        assert rep == eq.direct_sum(summands) and [run.index.shape for run in rep.runs] == [(8, 8), (8, 2)]
    assert (rep + summands[0]).size == 88


def test_a_change_of_basis_that_is_not_orthogonal_is_refused():
    e = escnn()
    skewed = e.change_basis(e.cyclic_group(4).irrep(1), np.array([[1.0, 1], [0, 1]]), "skewed")
    with pytest.raises(ValueError, match="not orthogonal"):
        eq.GroupHomomorphismBasis(skewed, skewed)


def test_building_a_model_leaves_the_group_and_numpy_alone():
    G = escnn().so3_group()
    top = G.irreps()[-1]
    before, state = [irrep.id for irrep in G.irreps()], np.random.get_state()[1].copy()
    eq.EquivMLP(top, G.trivial_representation, [32])
    assert [irrep.id for irrep in G.irreps()] == before and np.array_equal(np.random.get_state()[1], state)


def test_coefficients_of_one_block_for_escnn_cyclic_group():
    G = escnn().CyclicGroup(4)
    x, y = (eq.direct_sum([G.regular_representation] * copies) for copies in (2, 3))
    basis = eq.GroupHomomorphismBasis(x, y, basis_expansion="isotypic_expansion")
    assert [i for i, block in basis.iso_blocks.items() if block["dim_endo_basis"] > 1] == [(1,)]
    coefficients = torch.zeros(basis.dim)
    coefficients[basis.iso_blocks[(1,)]["hom_basis_slice"]] = torch.randn(12)
    weight = basis(coefficients)
    assert torch.linalg.matrix_rank(weight) == 4 and max(commutator(weight, x, y, g) for g in G.elements) < 1e-6


def test_a_float32_change_of_basis_is_polished():
    e = escnn()
    Q = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0].astype(np.float32).astype(float)
    rep = eq.as_representation(e.change_basis(e.dihedral_group(3).regular_representation, Q, "rounded"))
    assert eq.equivariance_error(eq.EquivLinear(rep.tensor(rep), rep, dtype=torch.float64)) < 1e-12


def test_threads_get_the_same_probes(monkeypatch):
    G = escnn().so2_group(1)
    sample = G.sample

    def probes(_):
        return [g.value for g in EscnnGroup(G).probes]

    def slow_sample():
        time.sleep(0.001)  # Lets another thread run.
        return sample()

    expected = probes(None)
    monkeypatch.setattr(G, "sample", slow_sample)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(probes, range(4))) == 4 * [expected]
