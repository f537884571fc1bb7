import pytest
import torch
from torch import nn
from torch.testing import assert_close
from zoo import group, layer_rep, randomize

import eqlayers as eq


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (eq.EquivLayerNorm, nn.LayerNorm, {}),
        (eq.EquivLayerNorm, nn.LayerNorm, {"elementwise_affine": False}),
        (eq.EquivRMSNorm, nn.RMSNorm, {}),
        (eq.EquivBatchNorm1d, nn.BatchNorm1d, {}),
        (eq.EquivBatchNorm1d, nn.BatchNorm1d, {"momentum": None, "affine": False}),
        (eq.EquivBatchNorm1d, nn.BatchNorm1d, {"track_running_stats": False}),
    ],
)
def test_on_scalars_they_are_torchs(ours, theirs, options):
    a, b = ours(4 * group("O3").trivial_representation, **options), randomize(theirs(4, **options))
    assert a.load_state_dict(b.state_dict(), strict=False).missing_keys == ["_extra_state"]
    for training in (True, True, False):
        x = torch.cat([torch.tensor([[0.1, 5, -3, 100]]), torch.randn(6, 4)]).requires_grad_()
        outputs = [module.train(training)(x) for module in (a, b)]
        assert_close(*outputs)
        assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in outputs))


def test_layer_norm_of_mixed_fields():
    G = group("O3")
    V, one = G.standard_representation, G.trivial_representation
    x = torch.randn(5, 128) + 3
    y = eq.EquivLayerNorm(40 * one + 16 * V + 40 * one)(x)
    is_scalar = (torch.arange(128) < 40) | (torch.arange(128) >= 88)
    assert_close(y[:, is_scalar], nn.functional.layer_norm(x[:, is_scalar], (80,)))
    assert_close(y[:, 40:88], nn.functional.rms_norm(x[:, 40:88], (48,), eps=1e-5))
    assert eq.EquivLayerNorm(one + V)(x[:, :4])[:, 0].std() > 0.01


def test_batch_norm_has_the_statistics_of_the_augmented_batch():
    rep = layer_rep("mixed")
    x = 5 + 10 * torch.randn(200, rep.size)
    augmented = torch.cat([x @ torch.tensor(rep(g)).float().T for g in rep.group.elements])
    assert_close(eq.EquivBatchNorm1d(rep)(x), nn.BatchNorm1d(rep.size)(augmented)[:200])


@pytest.mark.parametrize("norm", [eq.EquivRMSNorm, eq.EquivLayerNorm, eq.EquivBatchNorm1d])
def test_large_values_in_float16(norm):
    y = norm(layer_rep("O3"), dtype=torch.float16)(300 * torch.randn(64, 14).half())
    assert y.dtype == torch.float16 and abs(y.float().square().mean() - 1) < 0.05
