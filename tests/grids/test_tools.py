"""The checker, the report and export, on grids."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from zoo import escnn, export_onnx, force_path, group, image_error, randomize

import eqlayers as eq

D4 = group("D4")
R, V, S = D4.regular_representation, D4.standard_representation, D4.trivial_representation


def classifier(pool=None, last=None):
    return nn.Sequential(
        eq.EquivConv2d(S, 2 * R, 3, stride=2, padding=1),
        eq.EquivBatchNorm2d(2 * R),
        nn.ReLU(),
        pool or eq.EquivMaxPool2d(2 * R, 3, 2, 1),
        last or eq.EquivConv2d(2 * R, R + V, 3, padding=1),
        eq.EquivActivation(R + V, dim=1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        eq.EquivLinear(R + V, V),
    )


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.in_rep = self.out_rep = V
        self.down, self.pool = eq.EquivConv2d(V, R + V, 3, padding=1), eq.EquivMaxPool2d(R + V, 2)
        self.norm, self.dropout = eq.EquivLayerNorm(R + V, dim=1), eq.EquivDropout(R + V, 0.2, dim=1)
        self.up, self.spread = eq.EquivConvTranspose2d(R + V, R, 2, 2), eq.EquivUpsample(R + V, scale_factor=2)
        self.last = eq.EquivConv2d(R + R + V, V, 3, padding=1, padding_mode="circular")

    def forward(self, x):
        coarse = self.dropout(self.norm(self.pool(self.down(x))))
        return self.last(torch.cat([self.up(coarse), self.spread(coarse)], 1))


@pytest.mark.parametrize("make", [classifier, UNet])
def test_whole_models_need_no_example_and_get_a_clean_report(make):
    eq.assert_equivariant(make())
    assert all(row.error < 1e-5 for row in eq.equivariance_report(make()).rows)


@pytest.mark.parametrize(
    ("options", "culprit"), [({"pool": nn.MaxPool2d(2)}, "3"), ({"last": nn.Conv2d(16, 10, 3)}, "4")]
)
def test_the_report_finds_a_layer_that_breaks_the_grids_symmetry(options, culprit):
    assert eq.equivariance_report(classifier(**options), inputs=torch.randn(2, 1, 17, 17)).first_broken == culprit


@pytest.mark.parametrize("axes", ["image", "array"])
def test_the_checker_moves_the_grid_as_the_tests_do(axes):
    layer, x = eq.EquivConv2d(V, R, 3), torch.randn(2, 2, 5, 7)
    weight = layer.weight.detach()
    assert image_error(lambda x: F.conv2d(x, weight), V, R, x) < 1e-5
    error = eq.equivariance_error(lambda x: F.conv2d(x, weight), V, R, inputs=x, grid=V, axes=axes)
    assert (error < 1e-5) if axes == "image" else (error > 0.1)


def test_a_function_of_images_is_checked_with_grid():
    eq.assert_equivariant(lambda x: F.avg_pool2d(x, 2), V, V, grid=V)
    eq.assert_equivariant(lambda x: x.mean((2, 3)), V, V, grid=V)
    for function in (lambda x: x.roll(1, 2), lambda x: x[..., 1:]):
        assert eq.equivariance_error(function, V, V, grid=V) > 0.1


def test_a_field_type_brings_its_grid_to_the_checker():
    space = escnn("gspaces").rot2dOnR2(4)
    kind, x = space.type(space.regular_repr), torch.randn(2, 4, 6, 6)
    eq.assert_equivariant(nn.AvgPool2d(2), kind, kind, inputs=x)
    assert eq.equivariance_error(lambda x: x.roll(1, 2), kind, kind, inputs=x) > 0.1
    eq.assert_equivariant(eq.EquivLinear(kind, kind), inputs=torch.randn(2, 4, 3, 4))


def test_a_group_without_a_turn_of_the_grid_is_not_passed():
    rep = group("C3").regular_representation
    assert math.isnan(eq.equivariance_error(eq.EquivConv2d(rep, rep, 3)))
    with pytest.raises(AssertionError, match="nothing was tested"):
        eq.assert_equivariant(eq.EquivConv2d(rep, rep, 3))


def test_a_model_for_a_size_that_is_not_tried_asks_for_an_example():
    model = nn.Sequential(eq.EquivConv2d(S, S, 3, dilation=50))
    with pytest.raises(ValueError, match="Pass an example"):
        eq.equivariance_error(model)


def test_a_frozen_convolution_is_torchs_unless_it_has_more_to_do():
    frozen = eq.freeze(classifier())
    assert type(frozen[4]) is nn.Conv2d and not isinstance(frozen[0], nn.Conv2d)
    layer, x = eq.EquivConvTranspose2d(R, R, 3), torch.randn(1, 8, 3, 3)
    layer.register_forward_hook(lambda module, inputs, output: 2 * output)
    assert_close(eq.freeze(layer)(x), layer(x))


def volumes():
    rep = group("O").standard_representation + group("O").trivial_representation
    layers = eq.EquivConv3d(rep, rep, 2, 2), eq.EquivBatchNorm3d(rep), eq.EquivConvTranspose3d(rep, rep, 2, 2)
    return nn.Sequential(*layers, eq.EquivAvgPool3d(rep, 2), eq.EquivMaxPool3d(rep, 2), eq.InvariantMaxPool(rep, dim=1))


def tokens():
    embed = eq.EquivPatchEmbedding(S, 2 * R, 8, 4, class_token=True)
    return nn.Sequential(embed, eq.EquivTransformerEncoderLayer(2 * R, 2, 16), eq.EquivRestriction(2 * R, group("C2")))


def histories():
    layers = eq.EquivConv1d(V, R + V, 3), eq.EquivBatchNorm1d(R + V, dim=1), eq.EquivMaxPool1d(R + V, 2)
    return nn.Sequential(*layers, eq.EquivConvTranspose1d(R + V, V, 3, 2), eq.EquivAvgPool1d(V, 2))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "shape"),
    [(classifier, (1, 9, 9)), (UNet, (2, 6, 8)), (volumes, (4, 4, 4, 4)), (tokens, (1, 8, 8)), (histories, (2, 9))],
)
def test_onnx_runtime_gives_the_same_outputs(make, shape, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model = randomize(make()).eval()
    export_onnx(eq.freeze(model), torch.randn(3, *shape), tmp_path / "m.onnx")
    session, x = runtime.InferenceSession(tmp_path / "m.onnx"), torch.randn(5, *shape)
    (y,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    assert_close(torch.from_numpy(y), model(x), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_compiled_network_takes_the_mirrors_for_changing_sizes(memory_format, monkeypatch):
    force_path(monkeypatch, "block")
    torch.compiler.reset()
    model = randomize(classifier())
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for batch, side in ((2, 9), (3, 13)):
        x = torch.randn(batch, 1, side, side).contiguous(memory_format=memory_format)
        found, expected = (torch.autograd.grad(f(x).sin().sum(), list(model.parameters())) for f in (compiled, model))
        assert_close(found, expected, rtol=1e-3, atol=1e-4)


def test_torchs_own_layers_have_their_grid_moved():
    rep, x = group("D4").regular_representation, torch.randn(2, 8, 8, 8)
    assert eq.equivariance_error(eq.freeze(eq.EquivConv2d(rep, rep, 3, padding=1)), rep, rep, inputs=x) < 1e-5
    broken = nn.Sequential(nn.Conv2d(8, 8, 3), eq.EquivBatchNorm2d(8 * rep.group.trivial_representation))
    assert eq.equivariance_error(broken, inputs=x) > 0.1


def test_layers_that_disagree_on_the_axes_are_named():
    rep = group("D4").regular_representation
    with pytest.raises(ValueError, match="Give all the same"):
        eq.assert_equivariant(nn.Sequential(eq.EquivConv2d(rep, rep, 3, axes="array"), eq.EquivConv2d(rep, rep, 3)))


def test_the_checker_holds_a_model_to_the_axes_that_it_is_told():
    vector = eq.groups.dihedral(4).standard_representation
    with pytest.raises(ValueError, match="as EquivConv2d does, and others axes='array', as the check does"):
        eq.equivariance_error(eq.EquivConv2d(vector, vector, 3), axes="array")
    with pytest.raises(ValueError, match="To shift a grid"):
        eq.equivariance_error(eq.EquivConv2d(vector, vector, 3), translate=True)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_periodic_upsampling_is_the_middle_of_a_tiled_image(mode):
    vector, x = eq.groups.dihedral(4).standard_representation, torch.randn(2, 2, 4, 5)
    layer = eq.EquivUpsample(vector, scale_factor=3, mode=mode, periodic=True)
    expected = torch.nn.functional.interpolate(x.repeat(1, 1, 3, 3), scale_factor=3, mode=mode)[..., 12:24, 15:30]
    for twin in (layer, eq.freeze(layer)):
        torch.testing.assert_close(twin(x), expected)
    eq.assert_equivariant(layer)
