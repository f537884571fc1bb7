"""Convolutions under groups that map the grid to itself."""

import copy
import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from zoo import force_path, group, image_error, mixed_fields, moved_image, null_space_basis, randomize, relative

import eqlayers as eq
from eqlayers.functional import mirror_convolution
from eqlayers.nn.convolution_base import settings_of

D4 = group("D4")
R, V, S = D4.regular_representation, D4.standard_representation, D4.trivial_representation
PRECISIONS = [(torch.float32, 1e-5), (torch.float64, 1e-12)]
SETTINGS = [
    (eq.EquivConv2d, {"kernel_size": 3, "padding": 1}),
    (eq.EquivConv2d, {"kernel_size": 1}),
    (eq.EquivConv2d, {"kernel_size": 2, "padding": 3}),
    (eq.EquivConv2d, {"kernel_size": 5, "padding": "same", "padding_mode": "reflect"}),
    (eq.EquivConv2d, {"kernel_size": 3, "padding": 2, "dilation": 2, "padding_mode": "circular"}),
    (eq.EquivConv2d, {"kernel_size": 2, "padding": "same", "dilation": 2, "bias": False}),
    (eq.EquivConv2d, {"kernel_size": 4, "padding": 1, "stride": 2, "padding_mode": "replicate"}),
    (eq.EquivConv2d, {"kernel_size": 3, "groups": 2}),
    (eq.EquivConvTranspose2d, {"kernel_size": 4, "stride": 2, "padding": 1}),
    (eq.EquivConvTranspose2d, {"kernel_size": 3, "stride": 3, "dilation": 2, "groups": 2}),
]


def as_torch(layer):
    twin = layer.counterpart(layer.in_channels, layer.out_channels, bias=layer.bias is not None, **settings_of(layer))
    state = {name: getattr(layer, name).detach() for name in twin.state_dict()}
    twin.to(layer.weight.dtype).load_state_dict(state)
    return twin


def test_the_tests_own_moves_are_rot90_and_flip():
    x, (turn, mirror) = torch.randn(1, 1, 3, 4), D4.generators
    assert torch.equal(moved_image(x, S, turn), x.rot90(1, (2, 3)))
    assert torch.equal(moved_image(x, S, mirror), x.flip(2))


@pytest.mark.parametrize(("name", "size"), [("D4", 3), ("D4", 4), ("C2", 3), ("Oh", 2), ("T", 3)])
def test_the_kernels_are_the_null_space_of_the_constraint(name, size):
    G = group(name)
    in_rep = G.standard_representation + G.pseudoscalar_representation
    out_rep = G.regular_representation if G.degree == 2 else G.standard_representation + G.trivial_representation
    layer = (eq.EquivConv2d if G.degree == 2 else eq.EquivConv3d)(in_rep, out_rep, size, dtype=torch.float64)
    patches = torch.eye(in_rep.size * size**G.degree, dtype=torch.float64).view(-1, in_rep.size, *[size] * G.degree)
    pairs = [(moved_image(patches, in_rep, g).flatten(1).T.numpy(), out_rep(g)) for g in G.generators]
    kernels = null_space_basis(pairs)
    assert layer.basis.dim == layer.coefficients.numel() == kernels.shape[1]
    weight = layer.weight.detach().flatten().numpy()
    np.testing.assert_allclose(kernels @ (kernels.T @ weight), weight, atol=1e-12)


@pytest.mark.parametrize("storage", ["coefficients", "dense"])
@pytest.mark.parametrize(("kind", "settings"), SETTINGS)
def test_every_setting_is_exact_and_is_torchs_convolution(kind, settings, storage, path):
    in_rep, out_rep = mixed_fields(D4, 2), 2 * (V + R)
    layer = randomize(kind(in_rep, out_rep, **settings, storage=storage))
    for dtype, tolerance in PRECISIONS:
        x = torch.randn(2, in_rep.size, 6, 8, dtype=dtype)
        assert image_error(layer.to(dtype), in_rep, out_rep, x) < tolerance
        assert relative(layer(x), as_torch(layer)(x)) < tolerance
    plain = as_torch(layer)
    plain.reset_parameters()
    assert image_error(plain, in_rep, out_rep, x) > 0.1


@pytest.mark.parametrize("kind", [eq.EquivConv3d, eq.EquivConvTranspose3d])
def test_all_symmetries_of_the_cube(kind, path):
    G = group("Oh")
    in_rep, out_rep = G.standard_representation + G.pseudoscalar_representation, mixed_fields(G)
    layer = randomize(kind(in_rep, out_rep, 3, padding=1, dtype=torch.float64))
    x = torch.randn(1, in_rep.size, 3, 4, 5, dtype=torch.float64)
    assert image_error(layer, in_rep, out_rep, x, G.elements) < 1e-12


@pytest.mark.parametrize("kind", [eq.EquivConv2d, eq.EquivConvTranspose2d])
@pytest.mark.parametrize(
    ("out_rep", "groups"), [(3 * R, 3), (6 * R, 3), (3 * R, 24), ((3 * R).tensor(2 * S), 24)], ids=str
)
def test_depthwise_by_field_and_by_channel(kind, out_rep, groups):
    layer = randomize(kind(3 * R, out_rep, 3, groups=groups))
    assert layer.weight.shape == as_torch(layer).weight.shape
    assert image_error(layer, 3 * R, out_rep, torch.randn(2, 24, 5, 5)) < 1e-5


@pytest.mark.parametrize(("rep", "groups"), [(2 * R, 4), (V + 2 * S, 2), (2 * V, 4), (3 * R, 5)], ids=str)
def test_groups_that_would_break_the_symmetry_are_refused(rep, groups):
    with pytest.raises(ValueError, match=f"groups={groups}"):
        eq.EquivConv2d(rep, rep, 3, groups=groups)


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.parametrize(
    "settings", [{"stride": 2}, {"padding": "same"}, {"padding": "same", "padding_mode": "circular"}]
)
def test_time_is_left_alone_so_any_stride_and_padding_go(settings, path):
    G = group("O3")
    rep = 2 * G.standard_representation + G.trivial_representation
    layer, x, g = randomize(eq.EquivConv1d(rep, rep, 4, **settings)), torch.randn(2, rep.size, 11), G.sample()
    matrix = torch.tensor(rep(g), dtype=torch.float32)
    assert layer.basis.dim == 4 * eq.GroupHomomorphismBasis(rep, rep).dim
    assert relative(layer(matrix @ x), matrix @ layer(x)) < 1e-5
    assert relative(layer(x), as_torch(layer)(x)) < 1e-5


def test_a_keyword_names_another_action():
    sign = D4.pseudoscalar_representation
    layer, x = randomize(eq.EquivConv1d(R, R, 3, grid=sign)), torch.randn(2, 8, 7)
    mirror = torch.tensor(R(D4.generators[1]), dtype=torch.float32)
    assert relative(layer(mirror @ x.flip(2)), mirror @ layer(x).flip(2)) < 1e-5
    assert relative(layer(mirror @ x), mirror @ layer(x)) > 0.1


@pytest.mark.parametrize(("axes", "components"), [("image", [(3, 1), (2, -1)]), ("array", [(2, 1), (3, 1)])])
def test_the_gradient_of_a_scalar_is_a_kernel_in_each_order_of_components(axes, components):
    x = torch.randn(1, 1, 6, 6)
    slopes = torch.cat([sign * torch.gradient(x, dim=axis)[0] for axis, sign in components], 1)[..., 1:-1, 1:-1]
    layer = eq.EquivConv2d(S, V, 3, axes=axes)
    responses = [layer.basis(coefficients).view(2, 1, 3, 3) for coefficients in torch.eye(layer.basis.dim)]
    columns = torch.stack([torch.conv2d(x, kernel).flatten() for kernel in responses], 1)
    assert relative(columns @ torch.linalg.lstsq(columns, slopes.flatten()).solution, slopes.flatten()) < 1e-5


@pytest.mark.parametrize(
    "make",
    [
        lambda size: eq.EquivConv2d(R, R, size, stride=2, padding=1),
        lambda size: eq.EquivConv2d(R, R, size, stride=3, padding_mode="circular"),
        lambda size: eq.EquivMaxPool2d(R, size, 2),
        lambda size: eq.EquivAvgPool2d(R, size, 2, 1),
    ],
)
def test_a_size_that_would_break_the_symmetry_is_refused_with_some_that_work(make):
    with pytest.raises(ValueError, match="breaks the symmetry") as caught:
        make(3)(torch.randn(1, 8, 10, 10))
    smaller, larger, other = map(int, re.search(r"are (\d+) and (\d+).*size=(\d+)\.$", str(caught.value)).groups())
    for layer, size in ((make(3), smaller), (make(3), larger), (make(other), 10)):
        assert image_error(layer, R, R, torch.randn(1, 8, size, size)) < 1e-5
    with pytest.raises(AssertionError, match="breaks the symmetry"):
        eq.freeze(make(3))(torch.randn(1, 8, 10, 10))


def test_that_size_does_break_it():
    plain = as_torch(eq.EquivConv2d(R, R, 3, stride=2, padding=1))
    assert image_error(plain, R, R, torch.randn(1, 8, 10, 10)) > 0.1


def test_an_axis_that_is_not_turned_takes_any_size():
    G = eq.groups.from_generators([np.diag([-1, 1])])  # Left and right.
    rep = G.regular_representation
    layer = randomize(eq.EquivConv2d(rep, rep, (2, 3), stride=(3, 2), padding=(0, 1)))
    assert image_error(layer, rep, rep, torch.randn(1, 2, 10, 7)) < 1e-5
    with pytest.raises(ValueError, match="axis 1"):
        layer(torch.randn(1, 2, 11, 8))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: eq.EquivConv2d(R, R, 4, padding="same"), "kernel_size=3 or 5"),
        (lambda: eq.EquivConv2d(R, R, (3, 5)), "same kernel_size"),
        (lambda: eq.EquivConv2d(R, R, 3, (1, 2)), "same stride"),
        (lambda: eq.EquivConv2d(R, R, 3, padding=(0, 1)), "same padding"),
        (lambda: eq.EquivConv2d(R, R, 3, 2, "same"), "stride of 1"),
        (lambda: eq.EquivConv2d(R, R, 0), "kernel_size must be"),
        (lambda: eq.EquivConv2d(R, R, (3, 3, 3)), "one for each axis"),
        (lambda: eq.EquivConv2d(R, R, 3, padding_mode="wrap"), "padding_mode"),
        (lambda: eq.EquivConv2d(R, R, 3, axes="xy"), "'image' or 'array'"),
        (lambda: eq.EquivConv3d(R, R, 3), "Pass `grid=`"),
        (lambda: eq.EquivConv2d(R, R, 3, grid=group("C8").standard_representation), "different groups"),
        (lambda: eq.EquivConvTranspose2d(R, R, 3, 2, 1, 1), "use kernel_size=4"),
        (lambda: eq.EquivConvTranspose2d(R, R, 3, 2, 1)(torch.randn(1, 8, 4, 4), [8, 8]), r"\[7, 7\] would work"),
        (lambda: eq.EquivConv2d(R, R, 5)(torch.randn(1, 8, 4, 9)), "at least 5 points"),
        (lambda: eq.EquivConv2d(R, R, 3)(torch.randn(1, 1, 8, 4, 4)), "2 axes of the grid"),
    ],
)
def test_refusals_name_the_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_settings_cannot_be_changed_behind_the_checks():
    with pytest.raises(AttributeError):
        eq.EquivConv2d(R, R, 3).stride = (1, 2)


def test_output_size_on_an_axis_that_is_left_alone():
    layer, x = eq.EquivConvTranspose1d(R, R, 3, 2), torch.randn(2, 8, 5)
    assert_close(layer(x, [12]), as_torch(layer)(x, [12]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: eq.EquivConv2d(8 * R, 8 * R, 3),
        lambda: eq.EquivConv2d(8 * S, 16 * V + 8 * R, 5, storage="dense"),
        lambda: eq.EquivConv2d(16 * R, 16 * R, 3, groups=4),
        lambda: eq.EquivConvTranspose2d(8 * R, 8 * R, 4, 2, 3),
        lambda: eq.EquivConv2d(*[8 * group("C8").regular_representation] * 2, 5),
    ],
)
def test_kaiming_gives_the_variance_that_it_gives_torch(make):
    layer = make()
    assert 1.7 < layer(torch.randn(4, layer.in_channels, 12, 12)).var() < 2.3


@pytest.mark.parametrize("is_channels_last", [False, True])
@pytest.mark.parametrize("pixels", [1, 30, 200])
@pytest.mark.parametrize(
    ("name", "shape", "settings"),
    [
        ("D4", (7, 9), {"kernel_size": 3, "padding": 1}),
        ("C8", (9, 8), {"kernel_size": 3, "padding": 3, "dilation": 2}),
        ("C2", (6, 5), {"kernel_size": (4, 1)}),
        ("O", (4, 5, 3), {"kernel_size": 3, "padding": 2}),
    ],
)
def test_mirrors_give_torchs_values_and_gradients(name, shape, settings, pixels, is_channels_last, monkeypatch):
    force_path(monkeypatch, "block")
    monkeypatch.setattr(mirror_convolution, "_SLICE_ENTRIES", 0)
    monkeypatch.setattr(mirror_convolution, "_MIN_SLICE_PIXELS", pixels)
    G = group(name)
    kind = eq.EquivConv2d if G.degree == 2 else eq.EquivConv3d
    layer = randomize(kind(mixed_fields(G), 2 * G.regular_representation, **settings, dtype=torch.float64))
    x = torch.randn(3, layer.in_channels, *shape, dtype=torch.float64)
    x = (x.movedim(1, -1).contiguous().movedim(-1, 1) if is_channels_last else x).requires_grad_()
    assert layer.path_for(x) == "mirrors"
    options = {"padding": layer.padding, "dilation": layer.dilation}
    expected = (torch.conv2d if G.degree == 2 else torch.conv3d)(x, layer.weight, layer.bias, **options)
    assert_close(layer(x), expected)
    assert layer(x).movedim(1, -1).is_contiguous() == is_channels_last
    for wanted in ([x, *layer.parameters()], [x], [layer.coefficients], [layer.bias_coefficients]):
        for tensor in (x, *layer.parameters()):
            tensor.requires_grad_(any(tensor is each for each in wanted))
        found = torch.autograd.grad(layer(x).sin().sum(), wanted)
        for tensor in (x, *layer.parameters()):
            tensor.requires_grad_()
        assert_close(found, torch.autograd.grad(expected.sin().sum(), wanted, retain_graph=True))


@pytest.mark.parametrize("storage", ["coefficients", "dense"])
@pytest.mark.parametrize("kind", [eq.EquivConv2d, eq.EquivConvTranspose2d])
def test_a_layer_takes_a_memory_format_as_torchs_does(kind, storage, path):
    layer, x = randomize(kind(R, 2 * R, 3, storage=storage)), torch.randn(2, 8, 5, 5, dtype=torch.float64)
    plain = as_torch(layer)
    for memory_format in (torch.channels_last, torch.contiguous_format):
        actual, expected = (each.to(memory_format=memory_format).double()(x) for each in (layer, plain))
        assert actual.stride() == expected.stride() and relative(actual, expected) < 1e-6


def test_wide_layers_take_the_mirrors_and_narrow_ones_do_not():
    for copies, is_mirrored in ((4, False), (32, True)):
        layer, x = eq.EquivConv2d(copies * R, copies * R, 3, padding=1), torch.randn(4, 8 * copies, 16, 16)
        assert (layer.path_for(x) == "mirrors") == is_mirrored
        assert relative(layer(x), as_torch(layer)(x)) < 1e-5


@pytest.mark.parametrize(("kind", "settings"), SETTINGS[::3])
def test_constrain_keeps_an_equivariant_kernel_and_its_optimizer(kind, settings):
    layer = randomize(kind(2 * (R + V), 2 * R, **settings))
    plain, x = as_torch(layer), torch.randn(2, 20, 6, 6)
    optimizer = torch.optim.Adam(plain.parameters(), lr=0.1)
    assert eq.constrain(plain, 2 * (R + V), 2 * R) is plain
    assert isinstance(plain, kind) and isinstance(plain, kind.counterpart)
    assert_close(plain(x), layer(x), rtol=1e-4, atol=1e-4)
    plain(x).square().mean().backward()
    optimizer.step()
    assert relative(plain(x), layer(x)) > 0.1
    assert image_error(as_torch(copy.deepcopy(plain)), 2 * (R + V), 2 * R, x) < 1e-5


def test_constrain_refuses_what_the_layer_would():
    with pytest.raises(ValueError, match="maps 8 to 4 channels"):
        eq.constrain(nn.Conv2d(8, 4, 3), R, R)
    plain = nn.Conv2d(8, 8, (1, 3))
    with pytest.raises(ValueError, match="same kernel_size"):
        eq.constrain(plain, R, R)
    assert type(plain) is nn.Conv2d


@pytest.mark.parametrize("name", ["D4", "C8"])
@pytest.mark.parametrize("kind", [eq.EquivConv2d, eq.EquivConvTranspose2d])
def test_storages_convert_load_and_take_writes(kind, name, path):
    rep = mixed_fields(group(name))
    layer, x = randomize(kind(rep, 2 * rep, 3)), torch.randn(2, rep.size, 5, 5)
    expected, dense, written = layer(x), kind(rep, 2 * rep, 3, storage="dense"), kind(rep, 2 * rep, 3)
    dense.load_state_dict(layer.state_dict())
    written.weight.data.copy_(dense.weight)
    written.bias.data.copy_(dense.bias)
    for twin in (dense, written, eq.convert_storage(layer, "dense")):
        assert relative(twin(x), expected) < 1e-5
    assert relative(eq.convert_storage(dense, "coefficients")(x), expected) < 1e-5


def test_a_checkpoint_for_another_action_on_the_grid_is_refused():
    with pytest.raises(RuntimeError, match="another symmetry"):
        eq.EquivConv2d(R, R, 3, axes="array").load_state_dict(eq.EquivConv2d(R, R, 3).state_dict())
