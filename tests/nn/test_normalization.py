import lightning
import pytest
import torch
from lightning.pytorch.callbacks import StochasticWeightAveraging
from torch import nn
from torch.optim.swa_utils import update_bn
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
    centred = x - is_scalar * x[:, is_scalar].mean(1, keepdim=True)
    assert_close(y, nn.functional.rms_norm(centred, (128,), eps=1e-5))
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


def test_update_bn_measures_the_statistics_anew():
    rep = layer_rep("mixed")
    model, batches = nn.Sequential(eq.EquivBatchNorm1d(rep)), 5 + 10 * torch.randn(4, 500, rep.size)
    model(-100 * batches[0])
    update_bn(batches, model)
    assert model[0].momentum == 0.1 and model[0].num_batches_tracked == 4
    assert_close(model.eval()(batches), eq.EquivBatchNorm1d(rep)(batches), rtol=0.01, atol=0.01)
    eq.assert_equivariant(model)


@pytest.mark.filterwarnings("ignore")
def test_lightnings_swa_measures_the_statistics_anew():
    class Learner(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.norm = eq.EquivBatchNorm1d(layer_rep("mixed"), momentum=1e-6)

        def training_step(self, x):
            return self.norm(x).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    learner, swa = Learner(), StochasticWeightAveraging(0.01, swa_epoch_start=1, annealing_epochs=1)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    batches = torch.utils.data.DataLoader(5 + torch.randn(400, 12), 100)
    lightning.Trainer(max_epochs=2, callbacks=[swa], **quiet).fit(learner, batches)
    assert_close(learner.norm.running_mean, torch.full((4,), 5.0), rtol=0, atol=0.2)


def test_converting_to_sync_batch_norm_keeps_the_layer_and_its_checkpoint():
    model = randomize(eq.EquivMLP(layer_rep("mixed"), layer_rep("mixed"), [12], norm="batch"))
    keys, x = list(model.state_dict()), torch.randn(8, 12)
    expected = model(x)
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    assert converted.layers[1].is_synchronized and list(converted.state_dict()) == keys
    assert_close(converted(x), expected)


def test_code_that_puts_torchs_batch_norms_in_eval_mode_reaches_it():
    norm = eq.EquivBatchNorm1d(layer_rep("mixed"))
    norm.apply(lambda module: module.eval() if isinstance(module, nn.modules.batchnorm._BatchNorm) else None)
    norm(torch.randn(8, 12))
    assert norm.num_batches_tracked == 0
