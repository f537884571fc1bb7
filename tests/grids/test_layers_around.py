"""What a network on a grid needs besides convolutions."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from zoo import build, group, image_error, layer_rep, mixed_fields, moved_image, randomize, relative

import eqlayers as eq

D4 = group("D4")
R, V, S = D4.regular_representation, D4.standard_representation, D4.trivial_representation
MIXED = mixed_fields(D4, 2)


@pytest.mark.parametrize("dim", [1, -3, 0])
@pytest.mark.parametrize(
    "case", ["EquivActivation", "EquivLayerNorm", "EquivRMSNorm", "EquivBatchNorm1d", "InvariantPool"]
)
@pytest.mark.parametrize("name", ["regular", "O3"])
def test_dim_is_the_layer_with_its_features_on_that_axis(name, case, dim):
    rows, layer = randomize(build(case, layer_rep(name))), build(case, layer_rep(name), dim=dim)
    layer.load_state_dict(rows.state_dict())
    x = torch.randn(3, 4, 5, rows.in_rep.size, requires_grad=True)
    for image in (x.movedim(-1, dim), x.movedim(-1, dim).contiguous()):
        y, expected = layer(image), rows(x).movedim(-1, dim)
        assert y.is_contiguous() == image.is_contiguous()
        assert_close(y, expected)
        assert_close(*(torch.autograd.grad(each.sin().sum(), x, retain_graph=True) for each in (y, expected)))
    assert_close(eq.freeze(layer)(image), rows.eval()(x).movedim(-1, dim))
    eq.assert_equivariant(layer)


def test_a_forgotten_dim_is_named():
    with pytest.raises(ValueError, match="dim=1"):
        eq.EquivActivation(R)(torch.randn(2, 8, 5, 5))


def test_dropout_on_a_grid_drops_whole_maps_and_so_is_exact():
    layer, x = eq.EquivDropout(4 * MIXED, 0.5, dim=1), torch.randn(3, 4 * MIXED.size, 4, 4)

    def seeded(x):
        torch.manual_seed(1)
        return layer(x)

    assert image_error(seeded, 4 * MIXED, 4 * MIXED, x) < 1e-6
    assert set((layer(x) / x).round().unique().tolist()) == {0, 2}


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("momentum", [0.3, None])
@pytest.mark.parametrize("rep", [3 * R, 5 * S, R + 2 * S, (2 * R)[torch.randperm(16).tolist()]], ids=str)
def test_batch_norm_is_torchs_on_the_batch_with_all_its_transforms(rep, momentum, memory_format):
    ours, theirs = eq.EquivBatchNorm2d(rep, momentum=momentum), nn.BatchNorm2d(rep.size, momentum=momentum)
    for _ in range(2):
        x = (2 * torch.randn(16, rep.size, 6, 6) + torch.randn(rep.size, 1, 1)).contiguous(memory_format=memory_format)
        x.requires_grad_()
        y, every = ours(x), theirs(torch.cat([moved_image(x, rep, g) for g in D4.elements]))
        assert_close(y, every[: len(x)])
        assert y.is_contiguous(memory_format=memory_format)
        assert_close(*(torch.autograd.grad(each.sin().sum(), x) for each in (y, every[: len(x)])), rtol=1e-4, atol=1e-4)
    assert_close(ours.eval()(x), theirs.eval()(x), rtol=2e-3, atol=2e-3)
    assert ours.num_batches_tracked == 2


def test_batch_norm_in_3d_and_torchs_tools():
    G = group("O")
    layer, x = eq.EquivBatchNorm3d(mixed_fields(G)), 3 + torch.randn(4, 37, 3, 3, 3)
    torch.optim.swa_utils.update_bn([x], layer)
    assert layer.running_mean.abs().max() > 2
    assert nn.SyncBatchNorm.convert_sync_batchnorm(layer) is layer
    assert image_error(layer, layer.in_rep, layer.in_rep, x) < 1e-5


@pytest.mark.parametrize(
    "layer",
    [
        eq.EquivMaxPool2d(MIXED, 2),
        eq.EquivMaxPool2d(MIXED, 4, 2, 1),
        eq.EquivAvgPool2d(MIXED, 3, 1, 1),
        eq.EquivUpsample(MIXED, scale_factor=3),
        eq.EquivUpsample(MIXED, scale_factor=2, mode="bicubic"),
        eq.EquivUpsample(MIXED, scale_factor=2, mode="bilinear", align_corners=True),
        eq.InvariantMaxPool(MIXED, dim=1),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_resampling_is_right_for_any_field_even_where_norms_tie(layer):
    x = torch.randn(2, MIXED.size, 6, 4, dtype=torch.float64)
    for image in (x, x.sign()):
        assert image_error(layer, MIXED, layer.out_rep, image) < 1e-12


def test_on_permutations_the_pools_are_torchs_which_fails_on_vectors():
    x = torch.randn(2, 10, 6, 6)
    assert torch.equal(eq.EquivMaxPool2d(R + V, 2)(x)[:, :8], F.max_pool2d(x, 2)[:, :8])
    assert torch.equal(eq.EquivAvgPool2d(R + V, 2)(x), F.avg_pool2d(x, 2))
    assert torch.equal(eq.InvariantMaxPool(R + V, dim=1)(x)[:, 0], x[:, :8].amax(1))
    assert image_error(nn.MaxPool2d(2), R + V, R + V, x) > 0.1


def test_upsampling_by_a_fraction_is_refused():
    with pytest.raises(ValueError, match="whole number"):
        eq.EquivUpsample(R, scale_factor=1.5)
    assert image_error(nn.Upsample(scale_factor=1.5), R, R, torch.randn(1, 8, 4, 4)) > 0.1


def test_restriction_keeps_the_subgroup_and_only_that():
    C4 = eq.groups.cyclic(4)
    restriction = eq.EquivRestriction(2 * R, C4, dim=1)
    last = eq.EquivConv2d(restriction.out_rep, C4.standard_representation, 3)
    model, x = nn.Sequential(eq.EquivConv2d(S, 2 * R, 3), nn.ReLU(), restriction, last), torch.randn(2, 1, 7, 7)
    assert image_error(model, S, V, x, D4.generators[:1]) < 1e-5 < 0.1 < image_error(model, S, V, x, D4.generators[1:])
    eq.assert_equivariant(model)
    assert all(row.error < 1e-5 for row in eq.equivariance_report(model).rows)


def vision_transformer(*between, **options):
    embed = eq.EquivPatchEmbedding(S + V, 2 * R + 2 * V, 12, 4, class_token=True, **options)
    layer = eq.EquivTransformerEncoderLayer(embed.out_rep, 2, 32, dropout=0.0)
    return randomize(nn.Sequential(embed, *between, layer))


def test_a_vision_transformer_moves_its_patches_and_keeps_its_class_token():
    model, x = vision_transformer().double(), torch.randn(2, 3, 12, 12, dtype=torch.float64)
    rep = model[0].out_rep
    assert image_error(lambda x: model(x)[:, 1:].mT.unflatten(2, (3, 3)), S + V, rep, x) < 1e-12
    assert image_error(lambda x: model(x)[:, 0, :, None, None], S + V, rep, x) < 1e-12
    eq.assert_equivariant(model)
    assert_close(eq.freeze(model)(x), model(x))


def test_only_positions_tell_where_a_patch_is():
    x = torch.randn(2, 3, 12, 12)
    for positions in (True, False):
        model = vision_transformer(positions=positions)
        assert (relative(model(x.roll(4, 3))[:, 0], model(x)[:, 0]) > 1e-3) == positions


@pytest.mark.parametrize("make", [lambda rep: eq.EquivPositionalEmbedding(rep, 10), eq.EquivRotaryEmbedding])
def test_the_positions_of_a_sequence_are_blamed_on_an_image(make):
    assert eq.equivariance_report(vision_transformer(make(2 * R + 2 * V))).first_broken == "1"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: eq.EquivPatchEmbedding(S, R, 28, 5), r"one of \[1, 2, 4, 7, 14, 28\]"),
        (lambda: eq.EquivPatchEmbedding(S, R, (8, 12), 4), "same image_size"),
        (lambda: eq.EquivPatchEmbedding(S, V, 8, 4, class_token=True), "no invariant vector"),
        (lambda: eq.EquivPatchEmbedding(S, R, 8, 4)(torch.randn(1, 1, 12, 12)), r"images of \(8, 8\)"),
        (lambda: eq.EquivGridPositions(R, 3)(torch.randn(2, 10, 8)), "0 leading tokens"),
    ],
)
def test_refusals_name_the_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("patch", [2, 4, 7, 8])
def test_a_smooth_patch_embedding_sees_every_pixel(patch):
    C8 = group("C8")
    embed = eq.EquivPatchEmbedding(C8.trivial_representation, 32 * C8.regular_representation, 3 * patch, patch)
    eq.assert_equivariant(embed)
    responses = embed.proj(torch.eye(9 * patch**2).view(-1, 1, 3 * patch, 3 * patch)).flatten(1).norm(dim=1)
    assert responses.min() > 0.15 * responses.max()


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_maximum_of_vectors_does_not_depend_on_their_unit(scale):
    pool, x = eq.EquivMaxPool2d(group("D4").standard_representation, 2), torch.randn(3, 2, 6, 6)
    assert_close(pool(scale * x) / scale, pool(x))


def test_upsampling_takes_any_whole_factor_and_no_time_series():
    scalar, x = group("D4").trivial_representation, torch.randn(1, 1, 4, 4)
    for factor in (2.0, 41):
        expected = x.repeat_interleave(int(factor), 2).repeat_interleave(int(factor), 3)
        assert torch.equal(eq.EquivUpsample(scalar, scale_factor=factor)(x), expected)
    with pytest.raises(ValueError, match="For time series"):
        eq.EquivUpsample(scalar, scale_factor=2)(x[:, :, 0])


def test_frozen_positions_count_their_tokens():
    with pytest.raises(AssertionError, match="16 tokens"):
        eq.freeze(eq.EquivGridPositions(group("D4").regular_representation, 4))(torch.randn(1, 1, 8))
