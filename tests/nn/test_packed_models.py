"""A model that keeps its features packed gives what calling its layers gives, and hides from nobody who watches."""

import copy
import gc
import shutil
import weakref

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from zoo import force_path, group, layer_rep, randomize, relative

import eqlayers as eq
from eqlayers.experiments.studies.speed import model_contests


@pytest.fixture
def packed(monkeypatch):
    force_path(monkeypatch, "block")


def count_calls(monkeypatch, cls):
    calls, forward = [], cls.forward
    monkeypatch.setattr(cls, "forward", lambda self, x: calls.append(self) or forward(self, x))
    return calls


def results(function, model, x):
    torch.manual_seed(1)
    y = function(x := x.clone().requires_grad_())
    return y, torch.autograd.grad(y.sin().sum(), [x, *model.parameters()]), [b.clone() for b in model.buffers()]


@pytest.mark.parametrize("leading", [(), (7,), (3, 1500)])
@pytest.mark.parametrize("norm", [None, "layer", "rms", "batch"])
@pytest.mark.parametrize("name", ["regular", "mixed", "O3", "cloud"])
def test_packed_and_sliced_equals_layer_by_layer(name, norm, leading, packed, monkeypatch):
    rep = layer_rep(name)
    storage = "dense" if norm == "rms" else "coefficients"
    model = eq.EquivMLP(rep, rep, [24, 24], activation="gelu", norm=norm, dropout=0.25, storage=storage)
    model = randomize(model.double()).train(bool(leading))
    twin, x = copy.deepcopy(model), torch.randn(*leading, rep.size, dtype=torch.float64)
    calls = count_calls(monkeypatch, eq.EquivLinear)
    actual = results(model, model, x)
    assert not calls
    assert_close(actual, results(twin.layers, twin, x))
    assert len(calls) == 3


@pytest.mark.parametrize("batch", [1, 5000])
@pytest.mark.parametrize("name", ["regular", "O3"])
def test_whoever_watches_any_part_sees_the_users_coordinates(name, batch, packed):
    rep = layer_rep(name)
    model, x = eq.EquivMLP(rep, rep, [24, 24], norm="layer"), torch.randn(batch, rep.size)
    expected = [x]
    for layer in model.layers:
        expected.append(layer(expected[-1]))
    watched = [*zip(model.layers, expected[1:]), (model.layers, expected[-1])]
    watched += [(model.layers[2].activation, expected[3])] if name == "regular" else []
    for module, output in watched:
        seen = []
        with module.register_forward_hook(lambda module, inputs, output, seen=seen: seen.append(output)):
            model(x)
        assert_close(seen, [output])
    seen = []
    with nn.modules.module.register_module_forward_hook(lambda module, inputs, output: seen.append(module)):
        model(x)
    assert set(model.layers) <= set(seen)


def test_subclasses_and_foreign_layers_are_called(packed):
    class Doubled(eq.EquivActivation):
        def forward(self, input):
            return 2 * super().forward(input)

    rep = layer_rep("regular")
    model, x = eq.EquivMLP(rep, rep, [rep]), torch.randn(5, rep.size)
    expected = model(x)
    model.layers[1] = Doubled(rep)
    assert_close(model(x), 2 * expected)
    model.layers[1] = nn.Softmax(-1)
    assert_close(model(x), model.layers[2](model.layers[0](x).softmax(-1)))
    model.layers[1] = eq.EquivActivation(2 * rep)
    with pytest.raises(ValueError, match="expects input of width 64"):
        model(x)


def test_a_gated_activation_of_the_users_joins_the_chain(packed):
    rep = layer_rep("O3")
    model, x = eq.EquivMLP(rep, rep, []), torch.randn(16, rep.size)
    model.layers.extend([randomize(eq.EquivActivation(rep)), eq.EquivLinear(rep, rep)])
    assert_close(results(model, model, x), results(model.layers, model, x))


class Operations(TorchDispatchMode):
    """Those that are not views, with their arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not function.is_view and function is not torch.ops.aten._unsafe_view.default:
            self.calls.append((function, args))
        return function(*args, **(kwargs or {}))


MODELS = {
    "policy": lambda: eq.EquivMLP(*model_contests.quadruped(2), [512, 256, 128]),
    "O(3) MLP": lambda: eq.EquivMLP(*model_contests.masses("O(3)"), [384] * 3),
    "encoder": lambda: eq.EquivTransformerEncoderLayer(model_contests.scalars_and_vectors(128, 64), 8, 1280, 0.0),
}


def second_step(model, x):
    for _ in range(2):
        y = model(x)
        upstream = torch.ones_like(y)
        with Operations() as operations:
            torch.autograd.grad(model(x), [x, *model.parameters()], upstream)
    return operations.calls


@pytest.mark.parametrize(("name", "most"), [("policy", 45), ("O(3) MLP", 221), ("encoder", 160)])
def test_the_route_of_a_gpu_takes_few_operations(name, most):
    """The meta device is priced as a GPU."""
    model = MODELS[name]().to("meta")
    x = torch.empty(4, 64, model.in_rep.size, device="meta", requires_grad=True)
    assert len(second_step(model, x)) <= most


@pytest.mark.parametrize("storage", ["coefficients", "dense"])
@pytest.mark.parametrize("mode", ["autocast", "reduced products", "bfloat16"])
@pytest.mark.parametrize("name", ["mixed", "O3"])
def test_no_constant_is_cast_again_on_a_later_step(name, mode, storage, path, request):
    rep = layer_rep(name)
    model = nn.Sequential(
        eq.EquivMLP(rep, rep, [16, 16], norm="batch", dropout=0.1, storage=storage),
        eq.EquivTransformerEncoderLayer(rep, 2, 16, rotary=True, storage=storage),
        eq.EquivActivation(rep),
    ).to(dtype := torch.bfloat16 if mode == "bfloat16" else torch.float32)
    if mode == "reduced products":
        torch.set_float32_matmul_precision("medium")
        request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    with torch.autocast("cpu", enabled=mode == "autocast"):
        calls = second_step(model, torch.randn(4, 3, rep.size, dtype=dtype, requires_grad=True))
    pools = [module.constant for module in model.modules() if hasattr(module, "constant")]
    masters = {id(constant.master) for pool in pools for constant in pool.members}
    assert masters and not [call for call, args in calls if "_to_copy" in str(call) and id(args[0]) in masters]


def test_a_layer_builds_only_the_path_that_it_takes():
    rep = 64 * group("D4").regular_representation
    layer = eq.EquivLinear(rep, rep)

    def held():
        return sum(constant.master.numel() for constant in layer.basis.constant.members)

    assert held() < 100
    layer(torch.randn(256, rep.size))
    assert 100 < held() < layer.basis.dim
    assert layer.weight.shape == (rep.size, rep.size) and held() > layer.basis.dim


def test_a_model_that_has_run_is_freed_without_the_garbage_collector(path):
    model = eq.EquivMLP(layer_rep("O3"), layer_rep("O3"), [16], norm="layer")
    model(torch.randn(3, 14)).sum().backward()
    gc.collect()
    gc.disable()
    try:
        weight = weakref.ref(model.layers[0].coefficients)
        del model
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.skipif(torch.__version__ < "2.11", reason="An older compiler makes a graph for each model")
def test_equal_models_that_never_ran_share_one_compiled_graph(packed):
    torch.compiler.reset()
    counter, x = CompileCounter(), torch.randn(5, 14)
    models = [eq.EquivMLP(layer_rep("O3"), layer_rep("O3"), [16], init="identity") for _ in range(2)]
    for model in [*models, copy.deepcopy(models[0])]:
        y = torch.compile(randomize(model), backend=counter, fullgraph=True)(x)
        assert_close(y, model(x))
    assert counter.frame_count == 1


@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_inductor_gives_the_eager_results_for_sliced_and_changing_batches(packed):
    torch.compiler.reset()
    rep = model_contests.scalars_and_vectors(8, 8)
    model = nn.Sequential(
        eq.EquivMLP(rep, rep, [256], norm="layer", activation="silu"),
        eq.EquivActivation(rep),
        eq.EquivBatchNorm1d(rep, track_running_stats=False),
    )
    compiled = torch.compile(randomize(model), fullgraph=True)
    for batch in (1000, 33, 300):
        x = torch.randn(batch, rep.size)
        (actual, gradients, _), (expected, wanted, _) = (results(f, model, x) for f in (compiled, model))
        assert relative(actual, expected) < 1e-4
        assert relative(*(torch.cat([g.flatten() for g in found]) for found in (gradients, wanted))) < 1e-4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_training_step_is_captured_as_a_cuda_graph(name, autocast, path):
    model = MODELS[name]().cuda()
    example, x = torch.randn(2, 4, 64, model.in_rep.size, device="cuda")
    with torch.autocast("cuda", torch.bfloat16, enabled=autocast, cache_enabled=False):
        graphed = torch.cuda.make_graphed_callables(copy.deepcopy(model), (example,))
        assert relative(graphed(x).float(), model(x).float()) < 1e-2
