"""The hidden fields of a layer that has room for few regular ones."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from zoo import FINITE, escnn, fit, group, random_rep

import eqlayers as eq
from eqlayers.symmetry.cosets import Cosets


def coset_fields(rep):
    cosets = Cosets(rep.symmetry.regular_representation.fields[0])
    (part,) = rep.fields[0].parts
    return [cosets.field(subgroup) for subgroup in cosets.stabilizers(part.irrep.id)]


@pytest.mark.parametrize(
    ("name", "sizes"), [("Oh", [6, 8, 12]), ("I", [12, 20, 30]), ("T", [4, 6]), ("D4", [4, 4]), ("C8", [8])]
)
def test_the_smallest_fields_that_hold_a_vector_are_faces_corners_and_edges(name, sizes):
    G = group(name)
    fields = coset_fields(G.standard_representation)
    assert [field.size for field in fields] == sizes
    for field in fields:
        g, h = G.sample(1), G.sample(2)
        assert field.is_permutation and np.array_equal(field(g) @ field(h), field(g @ h))
        # By characters, it holds the vector and one invariant.
        traces = np.array([[np.trace(field(element)), np.trace(element)] for element in G.elements])
        assert traces.prod(1).mean() > 0.99 and traces[:, 0].mean() == pytest.approx(1)


@pytest.mark.filterwarnings("ignore::eqlayers.DeadOutputWarning")
@pytest.mark.parametrize("name", [name for name, (_, order) in FINITE.items() if order >= 6])
def test_random_narrow_models_are_exact_and_as_wide_as_whole_regular_fields(name):
    G, rng = group(name), np.random.default_rng(len(name))
    in_rep, out_rep, width = random_rep(G, rng), random_rep(G, rng), int(rng.integers(2, 9) * G.order() + 3)
    model = eq.EquivMLP(in_rep, out_rep, [width] * 3, dtype=torch.float64)
    assert eq.equivariance_error(model) < 1e-12
    assert model.layers[2].out_features == width - 3 + G.order()
    twin, x = eq.EquivMLP(in_rep, out_rep, [width] * 3, dtype=torch.float64), torch.randn(2, in_rep.size).double()
    twin.load_state_dict(model.state_dict())
    assert_close(twin(x), model(x), rtol=0, atol=0)


def test_a_group_of_escnn_gets_them_too():
    vector = escnn().octa_group().standard_representation
    model = eq.EquivMLP(eq.direct_sum([vector] * 3), vector, [96, 96])
    assert {field.size for field in model.layers[2].out_rep.fields} == {1, 6, 8, 24}
    eq.assert_equivariant(model)


def test_they_learn_sooner_than_regular_fields():
    G = group("Oh")
    in_rep, errors = 3 * G.standard_representation + 3 * G.trivial_representation, []
    for hidden in (96, 2 * G.regular_representation):
        model = eq.EquivMLP(in_rep, G.standard_representation, [hidden] * 2)
        errors.append(fit(model, lambda x: (x[:, :9].view(-1, 3, 3) * x[:, 9:, None]).sum(1), (12,), 200))
    assert errors[0] < errors[1] / 2


def test_a_model_of_the_rotations_can_tell_mirror_images_apart():
    G = group("O")
    model, x = eq.EquivMLP(3 * G.standard_representation, G.trivial_representation, [96, 96]), torch.randn(50, 9)
    assert (model(x) - model(-x)).abs().mean() > 1e-3
    faces = 16 * eq.Representation.of_fields(G, [(coset_fields(G.standard_representation)[0], 1)])
    control = eq.EquivMLP(3 * G.standard_representation, G.trivial_representation, [faces, faces])
    assert_close(control(x), control(-x))


@pytest.mark.parametrize("make", [lambda: eq.groups.cyclic(32), lambda: eq.groups.icosahedral(reflections=True)])
def test_fine_turns_get_gates_and_no_more_symmetry_than_they_have(make):
    G = make()
    vector = G.standard_representation
    model = eq.EquivMLP(2 * vector + G.trivial_representation, vector, [160] * 2, dtype=torch.float64)
    assert not model.layers[2].in_rep.is_permutation and eq.equivariance_error(model) < 1e-12
    turn = eq.groups.special_orthogonal(vector.size).standard_representation
    assert eq.equivariance_error(model, 2 * turn + turn.group.trivial_representation, turn) > 1e-4


@pytest.mark.parametrize(("name", "width"), [("D4", 512), ("C2xC2", 32), ("Oh", 40)])
def test_a_wide_layer_a_small_group_and_a_single_field_stay_regular(name, width):
    G = group(name)
    model = eq.EquivMLP(G.standard_representation + G.trivial_representation, G.standard_representation, [width] * 2)
    assert model.layers[2].out_rep.fields == G.regular_representation.fields
