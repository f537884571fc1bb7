import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from zoo import ReadsWeights, export_onnx, group, layer_rep, random_rep, randomize, relative

import eqlayers as eq


def every_layer(rep):
    return nn.Sequential(
        eq.EquivPositionalEmbedding(rep, 8),
        eq.EquivTransformerEncoderLayer(rep, 2, 16, rotary=True),
        eq.EquivMLP(rep, rep, [16], norm="batch", storage="dense"),
        eq.EquivActivation(rep),
        eq.EquivRMSNorm(rep),
        eq.InvariantPool(rep),
    )


def wide_mlp(rep):
    wide = 256 * group("D4").regular_representation
    model = eq.EquivMLP(rep, rep, [wide, wide])
    assert model.layers[2].basis.block_beats_stored_matrix()
    return model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("make", "name"), [(every_layer, "O3"), (wide_mlp, "regular")])
def test_onnx_runtime_gives_the_same_outputs(make, name, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    rep = layer_rep(name)
    model = make(rep).eval()
    export_onnx(eq.freeze(model), torch.randn(3, 5, rep.size), tmp_path / "m.onnx")
    session, x = runtime.InferenceSession(tmp_path / "m.onnx"), torch.randn(7, 5, rep.size)
    (y,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    assert_close(torch.from_numpy(y), model(x), rtol=1e-3, atol=1e-4)


def test_it_loads_where_eqlayers_cannot_be_imported(tmp_path):
    model, x = randomize(every_layer(layer_rep("escnn-SO3"))), torch.randn(3, 5, 18)
    frozen = eq.freeze(model)
    assert model.training and all(p.requires_grad for p in model.parameters())
    torch.save((frozen, x, model.eval()(x)), tmp_path / "frozen.pt")
    script = (
        "import sys, torch; sys.modules.update(eqlayers=None, escnn=None)\n"
        "model, x, y = torch.load('frozen.pt', weights_only=False); print(torch.allclose(model(x), y, atol=1e-4))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"True"


@pytest.mark.parametrize("kind", [eq.EquivLinear, eq.EquivGRU])
def test_a_subclass_with_its_own_forward_is_refused(kind):
    class Residual(kind):
        def forward(self, input):
            return input + super().forward(input)

    with pytest.raises(TypeError, match=r"Residual\.forward"):
        eq.freeze(Residual(layer_rep("O3"), layer_rep("O3")))


def test_a_frozen_layer_does_not_drop_extra_columns():
    with pytest.raises(RuntimeError):
        eq.freeze(eq.EquivActivation(layer_rep("O3")))(torch.randn(2, 20))


@pytest.mark.parametrize("storage", ["coefficients", "dense"])
@pytest.mark.parametrize("name", ["regular", "O3", "S30"])
def test_a_module_may_read_weights_and_call_a_basis(name, storage):
    model = randomize(ReadsWeights(layer_rep(name), storage))
    saved = pickle.dumps(eq.freeze(model))
    assert b"eqlayers" not in saved
    x = torch.randn(3, 5, model.in_rep.size)
    assert relative(copy.deepcopy(pickle.loads(saved)).double()(x.double()), model(x)) < 1e-3


def test_a_wide_layer_that_is_read_has_its_weight():
    model, x = ReadsWeights(layer_rep("regular")), torch.randn(3, 32)
    model.mlp = wide_mlp(layer_rep("regular"))
    frozen = eq.freeze(model)
    assert (
        relative(frozen(x), model(x)) < 1e-5 and relative(frozen.mlp.layers[2].weight, model.mlp.layers[2].weight) == 0
    )


def test_hooks_are_kept():
    layer, x = eq.EquivLinear(layer_rep("O3"), layer_rep("O3")), torch.randn(3, 14)
    assert type(eq.freeze(layer)) is nn.Linear
    layer.register_forward_hook(lambda module, inputs, output: 2 * output)
    assert_close(eq.freeze(layer)(x), layer(x))


class Policy(nn.Module):
    def __init__(self, rep):
        super().__init__()
        self.body, self.head = eq.EquivMLP(rep, rep, [16, 16], norm="layer"), eq.EquivLinear(rep, rep)

    def forward(self, x):
        return self.head(self.body(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The TorchScript type system")
@pytest.mark.parametrize("name", ["regular", "O3"])
def test_a_users_frozen_module_goes_through_torchscript(name):
    model = randomize(Policy(layer_rep(name)))
    x = torch.randn(3, model.head.in_features)
    for compiled in (torch.jit.trace(eq.freeze(model), x), torch.jit.script(eq.freeze(model))):
        assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("norm", ["layer", "rms"])
def test_a_wide_frozen_model_that_is_cast_to_half_does_not_overflow(norm):
    rep = 128 * group("D4").regular_representation
    model, x = eq.EquivMLP(rep, rep, [1024], norm=norm), 300 * torch.randn(4, rep.size)
    assert all(layer.basis.block_beats_stored_matrix() for layer in model.layers[::3])
    assert relative(eq.freeze(model).half()(x.half()).float(), model(x)) < 0.01


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", ["C2xC2", "C8", "D4", "Q8xC3", "O", "O3", "S30"])
def test_the_frozen_block_product_is_the_matrix(name, seed, monkeypatch):
    monkeypatch.setattr(eq.GroupHomomorphismBasis, "block_beats_stored_matrix", lambda self: True)
    rng = np.random.default_rng(seed)
    reps = [layer_rep(name) if name == "S30" else random_rep(group(name), rng) for _ in range(2)]
    layer = randomize(eq.EquivLinear(2 * reps[0], 3 * reps[1], bool(seed), allow_dead_outputs=True).double())
    frozen = eq.freeze(layer)
    assert not isinstance(frozen, nn.Linear)
    for leading in [(), (0,), (2, 3)]:
        x = torch.randn(*leading, layer.in_features, dtype=torch.float64)
        assert_close(frozen(input=x), nn.functional.linear(x, layer.weight, layer.bias))
    with pytest.raises((AssertionError, RuntimeError)):
        frozen(torch.randn(4, layer.in_features // 2, dtype=torch.float64))


def test_a_frozen_mlp_is_a_plain_one():
    rep = layer_rep("regular")
    model, x = randomize(eq.EquivMLP(rep, rep, [64], activation="elu")), torch.randn(3, 32)
    plain = nn.Sequential(nn.Linear(32, 64), nn.ELU(), nn.Linear(64, 32))
    plain.load_state_dict(eq.freeze(model).state_dict())
    assert list(map(type, eq.freeze(model))) == list(map(type, plain))
    assert_close(plain(x), model(x))


class Translator(nn.Module):
    def __init__(self, rep):
        super().__init__()
        self.encoder = nn.TransformerEncoder(eq.EquivTransformerEncoderLayer(rep, 2, 16), 2, enable_nested_tensor=False)
        self.decoder = nn.TransformerDecoder(eq.EquivTransformerDecoderLayer(rep, 2, 16), 2, eq.EquivLayerNorm(rep))
        self.rnn, self.start = eq.EquivGRU(rep, rep, batch_first=True), eq.InvariantParameter(rep, 1.0)
        self.noise = eq.EquivNormal(rep)

    def forward(self, x, is_padding):
        memory = self.encoder(x, src_key_padding_mask=is_padding)
        y = self.decoder(x, memory, memory_key_padding_mask=is_padding, tgt_is_causal=True)
        return self.rnn(y, self.start().expand(1, x.shape[0], -1))[0]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The TorchScript type system", "ignore:'norm' was")
@pytest.mark.parametrize("name", ["regular", "O3"])
def test_scripting_leaves_the_live_model_as_it_is(name):
    model = randomize(Translator(layer_rep(name))).eval()
    inputs, parts = (torch.randn(3, 5, layer_rep(name).size), torch.arange(5) > torch.ones(3, 1)), list(model.modules())
    for source in (model, pickle.loads(pickle.dumps(copy.deepcopy(eq.freeze(model))))):
        assert_close(torch.jit.script(source)(*inputs), model(*inputs), rtol=1e-4, atol=1e-4)
    model.broken = ReadsWeights(layer_rep(name))
    parts += model.broken.modules()
    with pytest.raises(RuntimeError):
        torch.jit.script(model)
    assert list(model.modules()) == parts


def test_a_wide_layer_can_be_made_plain():
    assert [type(layer) for layer in eq.freeze(wide_mlp(layer_rep("regular")), plain=True)[::2]] == [nn.Linear] * 3


class Rescaled(nn.Module):
    def __init__(self, rep):
        super().__init__()
        self.normalizer, self.noise = eq.EquivNormalizer(rep), eq.EquivNormal(rep, 0.5)
        self.normalizer.update(3 + 2 * torch.randn(9, rep.size))

    def forward(self, x):
        return self.normalizer.inverse(x) * self.noise.std


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The TorchScript type system")
def test_a_script_may_invert_a_normalizer_and_read_a_deviation():
    model, x = Rescaled(layer_rep("O3")), torch.randn(3, 14)
    for source in (model, pickle.loads(pickle.dumps(eq.freeze(model)))):
        assert_close(torch.jit.script(source)(x), model(x))
