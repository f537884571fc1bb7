"""Groups that move points off the grid, and layers that come from escnn."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from zoo import escnn, group, image_error, randomize, relative

import eqlayers as eq

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:escnn", "ignore::DeprecationWarning:escnn")


def error_on_waves(kernel, in_matrix, out_matrix, position, blur):
    """The error on white noise blurred by so many pixels, turned exactly: wave by wave, with no interpolation."""
    axes, size = kernel.dim() - 2, kernel.shape[-1]
    points = (np.array(list(np.ndindex(*[size] * axes))) - (size - 1) / 2)[:, ::-1] * [1, -1, -1][:axes]
    waves = np.random.default_rng(0).normal(size=(500, axes)) / (blur * np.sqrt(2))
    responses = [
        np.einsum("oit,wt->woi", kernel.detach().flatten(2).double(), np.exp(1j * each @ points.T))
        for each in (waves, waves @ position.T)
    ]
    return np.linalg.norm(responses[1] @ in_matrix - out_matrix @ responses[0]) / np.linalg.norm(responses[0])


def smooth_fields(G):
    vector = G.standard_representation
    return 2 * (G.regular_representation if G.is_finite else vector + G.trivial_representation + vector.tensor(vector))


@pytest.mark.parametrize("size", [3, 4, 5])
@pytest.mark.parametrize("name", ["C8", "D16", "SO2", "O2", "SO3", "I"])
def test_exact_on_the_grid_and_close_off_it(name, size):
    G = eq.groups.dihedral(16) if name == "D16" else group(name)
    rep = smooth_fields(G) if name != "I" else 2 * G.standard_representation + G.trivial_representation
    kind = eq.EquivConv2d if G.degree == 2 else eq.EquivConv3d
    layer = randomize(kind(rep, rep, size, dtype=torch.float64))
    on_grid = [g for g in group("D4" if G.degree == 2 else "Oh").elements if g in G]
    assert len(on_grid) >= 4
    x = torch.randn(1, rep.size, *[size + 1] * G.degree, dtype=torch.float64)
    assert image_error(layer, rep, rep, x, on_grid[::3]) < 1e-12
    g = next(g for g in G.probes if np.abs(g - g.round()).max() > 0.1)
    coarse, fine = (error_on_waves(layer.weight, rep(g), rep(g), g, blur) for blur in (2, 4))
    assert fine < coarse / 3 < 0.005
    assert error_on_waves(torch.randn_like(layer.weight), rep(g), rep(g), g, 4) > 0.1


def test_a_plane_may_turn_finely_beside_an_axis_that_does_not():
    G = group("C8")
    rep, space = G.regular_representation, G.standard_representation + G.trivial_representation
    layer = randomize(eq.EquivConv3d(rep, rep, (2, 3, 3), grid=space))
    assert layer.basis.dim == 2 * eq.EquivConv2d(rep, rep, 3).basis.dim
    eq.assert_equivariant(layer)
    g = G.generators[0]
    assert error_on_waves(layer.weight[:, :, 0], rep(g), rep(g), g, 3) < 0.005


def test_dense_storage_has_the_true_gradient_and_stays_smooth():
    rep = smooth_fields(group("C8"))
    layer, x = eq.EquivConv2d(rep, rep, 3, storage="dense", dtype=torch.float64), torch.randn(2, 16, 5, 5).double()
    weight = layer.weight.detach().clone().requires_grad_()
    (expected,) = torch.autograd.grad(torch.func.functional_call(layer, {"weight": weight}, x).sin().sum(), weight)
    layer(x).sin().sum().backward()
    assert_close(layer.weight.grad, expected)
    torch.optim.Adam(layer.parameters(), lr=0.1).step()
    g = rep.group.generators[0]
    assert error_on_waves(layer.weight.data, rep(g), rep(g), g, 3) < 0.005


def field_types(name):
    spaces = escnn("gspaces")
    space = {
        "D4": lambda: spaces.flipRot2dOnR2(4),
        "D4 about x": lambda: spaces.flipRot2dOnR2(4, axis=0.0),
        "flip": spaces.flip2dOnR2,
        "C8": lambda: spaces.rot2dOnR2(8),
        "D8": lambda: spaces.flipRot2dOnR2(8),
        "SO2": lambda: spaces.rot2dOnR2(-1),
        "cube": spaces.octaOnR3,
        "C4 in space": lambda: spaces.rot2dOnR3(4),
    }[name]()
    kinds = [space.trivial_repr, space.irrep(1), space.irrep(2)] if name == "SO2" else [space.regular_repr]
    return space.type(space.trivial_repr, space.basespace_action, *kinds), space.type(*kinds * 2)


def transformed(x, field_type, g):
    """escnn's `transform`, whose own matrices for the channels are float32."""
    moved = field_type.gspace._interpolate_transform_basespace(x.detach().numpy(), g)
    return torch.from_numpy(np.einsum("oi,bi...->bo...", field_type.representation(g), moved).copy())


@pytest.mark.parametrize("name", ["D4", "D4 about x", "flip", "C8", "D8", "SO2", "cube", "C4 in space"])
def test_a_field_type_brings_its_base_space(name, path):
    in_type, out_type = field_types(name)
    axes, G = in_type.gspace.dimensionality, in_type.fibergroup
    layer = randomize((eq.EquivConv2d if axes == 2 else eq.EquivConv3d)(in_type, out_type, 3, padding=1))
    layer, x = pickle.loads(pickle.dumps(layer)), torch.randn(1, in_type.size, *[4] * axes)
    positions = {g: in_type.gspace.basespace_action(g) for g in (G.grid(4, "regular") if G.continuous else G.elements)}
    on_grid = [g for g, matrix in positions.items() if np.allclose(matrix, matrix.round(), atol=1e-6)]
    assert len(on_grid) > 1
    for g in on_grid:
        assert relative(layer(in_type.transform(x, g)), out_type.transform(layer(x), g)) < 1e-5
    eq.assert_equivariant(layer)
    layer, x = layer.double(), x.double()
    for g in on_grid:
        assert relative(layer(transformed(x, in_type, g)), transformed(layer(x), out_type, g)) < 1e-12


def test_without_a_base_space_the_action_must_be_named():
    in_type, out_type = field_types("D4")
    with pytest.raises(ValueError, match="does not say how"):
        eq.EquivConv2d(in_type.representation, out_type.representation, 3)
    with pytest.raises(ValueError, match="different base spaces"):
        eq.EquivConv2d(in_type, field_types("D4 about x")[1], 3)
    with pytest.raises(ValueError, match="Pass `grid=`"):
        eq.EquivConv1d(in_type, out_type, 3)
    with pytest.warns(UserWarning, match="use EquivGridPositions"):
        eq.EquivPositionalEmbedding(out_type, 16)


@pytest.mark.parametrize("size", [3, 5, 7])
@pytest.mark.parametrize("name", ["C8", "D8", "SO2"])
def test_off_the_grid_it_is_closer_than_escnn(name, size):
    in_type, out_type = field_types(name)
    theirs = escnn("nn").R2Conv(in_type, out_type, size)
    ours = eq.EquivConv2d(in_type, out_type, size)
    assert ours.basis.dim == theirs.weights.numel()
    g = in_type.fibergroup.element(0.7) if name == "SO2" else in_type.fibergroup.generators[0]
    matrices = in_type.representation(g), out_type.representation(g), in_type.gspace.basespace_action(g)
    for blur in (1.5, 3):
        errors = [error_on_waves(kernel, *matrices, blur) for kernel in (ours.weight, theirs.export().weight)]
        assert errors[0] < errors[1]


@pytest.mark.parametrize("storage", ["coefficients", "dense"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("D4", {"kernel_size": 5, "sigma": 0.9, "dilation": 2}),
        ("flip", {"kernel_size": 3, "stride": 2, "padding": 1}),
        ("C8", {"kernel_size": 5, "padding": 2}),
        ("D8", {"kernel_size": 3}),
        ("SO2", {"kernel_size": 7}),
    ],
)
def test_a_trained_r2conv_ports_to_the_same_function(name, settings, storage, path):
    in_type, out_type = field_types(name)
    theirs, x = randomize(escnn("nn").R2Conv(in_type, out_type, **settings)), torch.randn(2, in_type.size, 9, 9)
    expected = theirs(in_type(x)).tensor
    settings = {key: value for key, value in settings.items() if key != "sigma"}
    ours, reloaded = (eq.EquivConv2d(in_type, out_type, **settings, storage=storage) for _ in range(2))
    ours(x)
    ours.load_state_dict(theirs.export().state_dict(), strict=False)
    reloaded.load_state_dict(ours.state_dict())
    for twin in (ours, reloaded, copy.deepcopy(ours), eq.constrain(theirs.export(), in_type, out_type)):
        assert relative(twin(x), expected) < 1e-5
        assert relative(eq.freeze(twin)(x), expected) < 1e-5


def test_rings_of_escnns_that_are_not_its_default_need_the_grids_subgroup():
    in_type, out_type = field_types("C8")
    theirs, x = escnn("nn").R2Conv(in_type, out_type, 5, sigma=1.0, frequencies_cutoff=3.0), torch.randn(1, 11, 7, 7)
    with pytest.warns(UserWarning, match="changed it by"):
        eq.EquivConv2d(in_type, out_type, 5).load_state_dict(theirs.export().state_dict(), strict=False)
    ours = eq.EquivConv2d(in_type.restrict(4), out_type.restrict(4), 5)
    ours.load_state_dict(theirs.export().state_dict(), strict=False)
    assert relative(ours(x), theirs(in_type(x)).tensor) < 1e-5


def test_restriction_by_escnns_id_keeps_the_base_space():
    in_type, out_type = field_types("D8")
    restriction = eq.EquivRestriction(out_type, (0, 1), dim=1)
    smaller = out_type.restrict((0, 1))
    g = smaller.fibergroup.elements[1]
    np.testing.assert_allclose(restriction.out_rep(g), smaller.representation(g), atol=1e-9)
    last = eq.EquivConv2d(restriction.out_rep, smaller, 3)
    eq.assert_equivariant(torch.nn.Sequential(eq.EquivConv2d(in_type, out_type, 3), restriction, last))
    with pytest.raises(ValueError, match="id of a subgroup"):
        eq.EquivRestriction(out_type, "C4")
