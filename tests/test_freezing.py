import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from zoo import group, layer_rep, randomize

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
    shapes = [{0: torch.export.Dim("batch")}]
    torch.onnx.export(eq.freeze(model), (torch.randn(3, 5, rep.size),), tmp_path / "m.onnx", dynamic_shapes=shapes)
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


def test_a_subclass_with_its_own_forward_is_refused():
    class Residual(eq.EquivLinear):
        def forward(self, input):
            return input + super().forward(input)

    with pytest.raises(TypeError, match=r"Residual\.forward"):
        eq.freeze(Residual(layer_rep("O3"), layer_rep("O3")))


def test_a_frozen_layer_does_not_drop_extra_columns():
    with pytest.raises(RuntimeError):
        eq.freeze(eq.EquivActivation(layer_rep("O3")))(torch.randn(2, 20))
