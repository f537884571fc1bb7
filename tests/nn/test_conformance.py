"""Every public module, in both storages, behaves as any torch module does."""

import copy
import io
import pickle
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.func import functional_call, grad, jacfwd, jacrev, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from zoo import MODULES, build, first, force_path, group, inputs_for, is_on_rows, layer_rep, randomize, relative

import eqlayers as eq
from eqlayers.nn.chain import is_stock


@pytest.fixture(params=MODULES)
def case(request):
    return request.param


@pytest.fixture(params=["mixed", "escnn-SO3"])
def rep(request):
    return layer_rep(request.param)


@pytest.fixture
def module(case, rep):
    return randomize(build(case, rep)).eval()


def output(module, inputs):
    return first(module(*inputs))


def gradients(module, inputs, function=None):
    inputs = [x.clone().requires_grad_() for x in inputs]
    return torch.autograd.grad(
        output(module if function is None else function, inputs).sin().sum(), [*inputs, *module.parameters()]
    )


def test_copies_keep_the_function_and_share_nothing(module):
    inputs = inputs_for(module, 3, 5, requires_grad=True)
    expected = output(module, inputs)
    expected.sum().backward()
    saved = io.BytesIO()
    torch.save(module, saved)
    saved.seek(0)
    averaged = AveragedModel(module, use_buffers=True)
    for _ in range(2 if list(module.parameters()) else 0):
        averaged.update_parameters(module)
    copies = [
        copy.deepcopy(module),
        pickle.loads(pickle.dumps(module)),
        torch.load(saved, weights_only=False),
        averaged,
    ]
    randomize(module)
    for twin in copies:
        assert_close(output(twin, inputs), expected)


@pytest.mark.parametrize("name", ["mixed", "escnn-SO3"])
def test_pickles_open_in_a_new_process(name, tmp_path):
    modules = [randomize(build(case, layer_rep(name))).eval() for case in MODULES]
    examples = [(module, inputs := inputs_for(module, 3, 5), module(*inputs)) for module in modules]
    (tmp_path / "modules.pkl").write_bytes(pickle.dumps(examples))
    script = (
        "import pickle, torch, eqlayers as eq\n"
        "for module, inputs, expected in pickle.load(open('modules.pkl', 'rb')):\n"
        "    torch.testing.assert_close(module(*inputs), expected); eq.assert_equivariant(module); print('ok')"
    )
    script = f"import sys; sys.path.append({str(Path(__file__).parent.parent)!r})\n{script}"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).count(b"ok") == len(MODULES)


def test_state_dict_round_trip(module, case, rep):
    assert list(module.train().state_dict()) == list(module.eval().state_dict())
    saved = io.BytesIO()
    torch.save(module.state_dict(), saved)
    saved.seek(0)
    fresh, inputs = build(case, rep).eval(), inputs_for(module, 3, 5)
    fresh.load_state_dict(torch.load(saved, weights_only=True))
    assert torch.equal(output(fresh, inputs), output(module, inputs))


def test_a_checkpoint_of_another_symmetry_is_refused_and_changes_nothing(case):
    ours, theirs = (build(case, 2 * group(name).regular_representation) for name in ("C8", "D4"))
    before = copy.deepcopy(ours.state_dict())
    with pytest.raises(RuntimeError, match="another symmetry"):
        ours.load_state_dict(randomize(theirs).state_dict())
    assert_close(ours.state_dict(), before)


def test_compiles_as_one_graph_for_changing_batch_sizes(case, path):
    torch.compiler.reset()
    module = randomize(build(case, layer_rep("mixed"))).eval()
    compiled = torch.compile(module, fullgraph=True, backend="eager")
    for batch in (2, 3, 7):
        inputs = inputs_for(module, batch, 5)
        assert_close(gradients(module, inputs, compiled), gradients(module, inputs), rtol=1e-3, atol=1e-4)


@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
@pytest.mark.parametrize(("case", "name"), [("EquivMLP", "O3"), ("EquivTransformerEncoderLayer:dense", "regular")])
def test_inductor_gives_the_eager_gradients_and_keeps_the_symmetry(case, name, monkeypatch):
    force_path(monkeypatch, "block")
    torch.compiler.reset()
    module = randomize(build(case, layer_rep(name))).eval()
    compiled, inputs = torch.compile(module, fullgraph=True), inputs_for(module, 3, 5)
    assert_close(gradients(module, inputs, compiled), gradients(module, inputs), rtol=1e-3, atol=1e-4)
    eq.assert_equivariant(compiled, inputs=inputs[0].requires_grad_())


def test_exports_with_a_dynamic_batch(case, path):
    module = randomize(build(case, layer_rep("O3"))).eval()
    # torch 2.11 cannot prove that min(10 * batch, 30 * batch) is 10 * batch, which a named Dim demands.
    batch = torch.export.Dim("batch") if torch.__version__ >= "2.13" else torch.export.Dim.DYNAMIC
    example = inputs_for(module, 3, 5)
    exported = torch.export.export(module, example, dynamic_shapes=[{0: batch}] * len(example)).module()
    inputs = inputs_for(module, 8, 5)
    assert_close(output(exported, inputs), output(module, inputs))


def test_torch_func(module, path):
    module.double()
    inputs = inputs_for(module, 3, 2, dtype=torch.float64)
    assert_close(vmap(lambda *x: output(module, x))(*inputs), output(module, inputs))

    def of_first(x):
        return output(module, (x, *(other[0] for other in inputs[1:])))

    jacobian = torch.autograd.functional.jacobian(of_first, inputs[0][0])
    assert_close(jacrev(of_first)(inputs[0][0]), jacobian)
    assert_close(jacfwd(of_first)(inputs[0][0]), jacobian)
    other = randomize(copy.deepcopy(module))
    if parameters := {name: p.detach() for name, p in other.named_parameters()}:
        assert_close(first(functional_call(module, parameters, inputs)), output(other, inputs))
        functional = grad(lambda p: first(functional_call(module, p, inputs)).sin().sum())(parameters)
        assert_close(tuple(functional.values()), gradients(other, inputs)[len(inputs) :])


def test_double_backward(module, path):
    module.double()
    inputs = inputs_for(module, 2, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda *x: output(module, x).sin(), inputs, fast_mode=True)


@pytest.mark.parametrize("value", [0.0, 3.0])
@pytest.mark.parametrize("training", [True, False])
def test_constant_input_has_finite_derivatives(case, rep, value, training):
    module = build(case, rep).train(training)
    inputs = [torch.full_like(x, value).requires_grad_() for x in inputs_for(module, 2, 3)]
    y = output(module, inputs)
    (slope,) = torch.autograd.grad(y.sin().sum(), inputs[0], create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), inputs[0])
    assert all(t.isfinite().all() for t in (y, slope, curvature))


def test_autocast(module, path):
    inputs = inputs_for(module, 4, 5, requires_grad=True)
    with torch.autocast("cpu"):
        y = output(module, inputs)
    y.float().sum().backward()
    assert relative(y.float(), output(module, inputs)) < 0.1
    assert all(p.grad.dtype == torch.float32 and p.grad.isfinite().all() for p in module.parameters())


def test_training_after_inference_mode(module):
    inputs = inputs_for(module, 3, 5)
    expected = gradients(copy.deepcopy(module), inputs)
    for mode in (torch.inference_mode, torch.no_grad):
        with mode():
            module(*inputs)
    assert_close(gradients(module, inputs), expected)


def test_dtype_argument_and_casts_keep_full_precision(case, rep):
    assert eq.equivariance_error(randomize(build(case, rep, dtype=torch.float64))) < 1e-12
    module = build(case, rep).bfloat16()
    assert output(module, inputs_for(module, 2, 3, dtype=torch.bfloat16)).dtype == torch.bfloat16
    assert eq.equivariance_error(module.float()) < 2e-6
    assert eq.equivariance_error(module.double()) < 1e-12


@pytest.mark.parametrize("assign", [False, True])
def test_meta_device(module, case, rep, assign):
    if assign:
        with torch.device("meta"):
            empty = build(case, rep)
    else:
        empty = build(case, rep, device="meta")
        assert all(p.is_meta for p in empty.parameters())
        assert output(empty, inputs_for(module, 3, 5, device="meta")).is_meta
        empty.to_empty(device="cpu")
        for part in empty.modules():
            getattr(part, "reset_parameters", lambda: None)()
        eq.assert_equivariant(empty)
    empty.load_state_dict(module.state_dict(), assign=assign)
    inputs = inputs_for(module, 3, 5)
    assert_close(gradients(empty.eval(), inputs), gradients(module, inputs))


def test_any_leading_dimensions_and_strides(module, path):
    is_recurrent = hasattr(module, "hidden_rep")  # Those have torch's shapes and strides.
    inputs = inputs_for(module, *(2, 3, 4)[is_recurrent:])
    expected, one = output(module, inputs), (1, 2) if is_on_rows(module) and not is_recurrent else 1
    assert expected.is_contiguous() or is_recurrent
    assert_close(output(module, [x[one] for x in inputs]), expected[one], rtol=1e-4, atol=1e-4)
    assert_close(output(module, [x.mT.contiguous().mT for x in inputs]), expected, rtol=1e-4, atol=1e-4)
    for training in (False, True):
        empty = output(module.train(training), [x[:0].requires_grad_() for x in inputs])
        assert empty.shape == (0, *expected.shape[1:])
        empty.sum().backward()


def test_edited_weights_are_never_stale(module, case, rep):
    inputs, other = inputs_for(module, 3, 5), randomize(build(case, rep)).eval()
    with torch.no_grad():
        module(*inputs)
        for ours, theirs in zip(module.parameters(), other.parameters()):
            ours.data.copy_(theirs)
        assert_close(module(*inputs), other(*inputs))


def test_a_wrong_width_names_both_widths_and_the_representation(module):
    with pytest.raises(ValueError) as caught:
        module(*[torch.zeros(2, 101, 101, 101, 101, device="meta")] * len(module.input_reps))
    assert all(str(part) in str(caught.value) for part in (101, module.in_rep.size, module.in_rep))


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool, torch.complex64])
def test_input_that_is_not_real_floating_point_is_refused(module, dtype):
    inputs = [x.to(dtype) for x in inputs_for(module, 3, 5)]
    with pytest.raises(TypeError, match=f"floating-point dtype, got {dtype}"):
        module(*inputs)
    with pytest.raises((AssertionError, RuntimeError), match=r"type|not implemented"):
        eq.freeze(module)(*inputs)


def test_frozen_copy_is_plain_torch(module, path):
    saved = io.BytesIO()
    torch.save(eq.freeze(module), saved)
    assert b"eqlayers" not in saved.getvalue() and b"escnn" not in saved.getvalue()
    saved.seek(0)
    frozen = torch.load(saved, weights_only=False)
    for leading in [(5,), (3, 5)]:
        inputs = inputs_for(module, *leading)
        assert_close(frozen(*inputs), module(*inputs), rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The TorchScript type system")
@pytest.mark.parametrize("name", ["regular", "O3"])
def test_torchscript_gives_the_function_in_eval_mode(case, name):
    module, saved = randomize(build(case, layer_rep(name))), io.BytesIO()
    if case == "EquivNormal":
        module.__class__ = eq.EquivNormal
    whole = torch.nn.Sequential(module) if len(module.input_reps) == 1 else module
    before = list(whole.modules())
    torch.jit.save(torch.jit.script(whole), saved)
    assert list(whole.modules()) == before and module.training
    saved.seek(0)
    inputs = inputs_for(module, 3, 5)
    expected = module.eval()(*inputs)
    expected = (expected.mean, expected.stddev) if case == "EquivNormal" else expected
    assert_close(torch.jit.load(saved)(*inputs), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["regular", "O3"])
def test_cuda_matches_the_cpu(case, name, path):
    module = randomize(build(case, layer_rep(name))).eval()
    inputs = inputs_for(module, 3, 5)
    expected = gradients(module, inputs)
    built = build(case, layer_rep(name), device="cuda").eval()
    built.load_state_dict(module.state_dict())
    on_gpu = [x.cuda() for x in inputs]
    for twin in (built, module.cuda()):
        assert_close(gradients(twin, on_gpu), expected, check_device=False, rtol=1e-3, atol=1e-3)
        assert eq.equivariance_error(twin.train()) < 1e-5
        assert_close(eq.freeze(twin)(*on_gpu), twin.eval()(*on_gpu), rtol=1e-3, atol=1e-3)
    with torch.autocast("cuda", torch.bfloat16):
        assert all(g.isfinite().all() for g in gradients(module.train(), on_gpu))


@pytest.mark.parametrize("training", [True, False])
def test_a_packed_step_is_the_forward_pass(module, training):
    if "packed_step" not in vars(type(module)):
        assert not is_stock(module)
        return
    x = torch.randn(40, module.train(training).in_rep.size)
    results = []
    for function in (module, lambda x: module.packed_step(x)(x.T.contiguous()).T):
        torch.manual_seed(0)
        results.append(function(x))
    assert_close(*results)
    if not (module.needs_whole_batch or isinstance(module, eq.EquivDropout)):
        assert_close(module(x[:9]), results[0][:9])


def test_selective_checkpointing_and_make_fx(module, path):
    inputs = inputs_for(module, 4, 8)
    expected = gradients(module, inputs)
    products = [torch.ops.aten.mm.default, torch.ops.aten.bmm.default, torch.ops.aten.addmm.default]
    contexts = partial(create_selective_checkpoint_contexts, products)
    for function in (
        partial(checkpoint, module, use_reentrant=False, context_fn=contexts),
        make_fx(lambda *x: output(module, x))(*inputs),
    ):
        assert_close(gradients(module, inputs, function), expected, rtol=1e-3, atol=1e-4)


def test_frozen_in_half_precision(module):
    inputs = inputs_for(module, 3, 5)
    expected = output(module, inputs)
    for frozen in (eq.freeze(module).half(), eq.freeze(module.half())):
        assert relative(output(frozen, [x.half() for x in inputs]).float(), expected) < 0.02
