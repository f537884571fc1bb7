import copy
import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from zoo import MODULES, ReadsWeights, build, group, layer_rep, randomize

import eqlayers as eq


def test_it_judges_by_the_representations_that_it_is_given():
    rep, other = (group(name).regular_representation for name in ("D4", "C8"))
    layer = eq.EquivLinear(rep, rep)
    assert eq.equivariance_error(layer) < 1e-6 < 0.1 < eq.equivariance_error(layer, other, other)
    with pytest.raises(AssertionError, match="EquivLinear is not equivariant"):
        eq.assert_equivariant(layer, other, other)


def test_the_error_is_relative():
    flip = group("C2").standard_representation
    assert eq.equivariance_error(lambda x: 1e-9 * x.abs(), flip, flip) == pytest.approx(2)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_output_that_is_not_finite_fails(bad):
    rep = layer_rep("mixed")
    assert eq.equivariance_error(lambda x: x * bad, rep, rep) == math.inf
    with pytest.raises(AssertionError, match="not finite"):
        eq.assert_equivariant(lambda x: x * bad, rep, rep, tolerance=1e9)


@pytest.mark.parametrize("check", [eq.equivariance_error, eq.equivariance_report])
def test_the_module_and_the_random_state_are_left_alone(check):
    model = eq.EquivMLP(layer_rep("mixed"), layer_rep("mixed"), [12], norm="batch", dropout=0.5)
    state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    check(model)
    assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random)
    assert all(m.training and not m._forward_hooks for m in model.modules())
    assert all(p.grad is None for p in model.parameters())


def test_several_inputs_token_axes_and_tuple_outputs():
    V = group("O3").standard_representation
    inputs = (torch.randn(2, 5, 3), torch.randn(2, 5, 3), torch.rand(2, 5, 1))

    def function(a, b, weight):
        return weight * torch.linalg.cross(a, b), a @ b.mT

    assert eq.equivariance_error(function, (V, V, None), V.group.pseudovector_representation, inputs=inputs) < 1e-5
    assert eq.equivariance_error(function, (V, V, None), V, inputs=inputs) > 1
    assert eq.equivariance_error(lambda x: (x, x), V, V) > 0.5


def test_errors_name_their_cause():
    rep = layer_rep("mixed")
    with pytest.raises(ValueError, match="Pass in_rep and out_rep"):
        eq.equivariance_error(nn.ReLU())
    with pytest.raises(ValueError, match=r"tensor of shape \(16, 2\)"):
        eq.equivariance_error(lambda x: x[:, :2], rep, rep)


@pytest.mark.parametrize("case", MODULES)
def test_the_report_clears_every_module(case):
    report = eq.equivariance_report(build(case, layer_rep("O3")))
    assert report.first_broken is None and all(row.error < 1e-5 for row in report.rows)


def test_the_report_points_at_the_first_broken_layer():
    rep = layer_rep("mixed")
    encoder = eq.EquivTransformerEncoderLayer(rep, 2, 12)
    model = nn.Sequential(eq.EquivLinear(rep, rep), nn.Identity(), encoder, nn.Dropout(), eq.EquivLinear(rep, rep))
    assert eq.equivariance_report(model).first_broken == "3"
    encoder.norm1 = nn.LayerNorm(rep.size)
    report = eq.equivariance_report(model, inputs=torch.randn(2, 5, rep.size))
    assert report.first_broken == "2.norm1"
    assert [line.split()[0] for line in str(report).splitlines() if "<-" in line] == ["2.norm1"]
    in_place = nn.Sequential(eq.EquivLinear(rep, rep), nn.ReLU(inplace=True), eq.EquivLinear(rep, rep))
    assert eq.equivariance_report(in_place).first_broken == "1"
    mismatched = nn.Sequential(eq.EquivLinear(rep, rep), eq.EquivLinear(rep[::-1], rep))
    assert eq.equivariance_report(mismatched).first_broken == "1"


O3 = group("O3")
V, S = O3.standard_representation, O3.trivial_representation


@pytest.mark.parametrize("rows", [1, 16])
@pytest.mark.parametrize(
    "broken",
    [
        lambda x: torch.cat([x.relu(), 1e5 + x.norm(dim=1, keepdim=True)], 1),
        lambda x: torch.cat([x.relu(), 1e9 * x.norm(dim=1, keepdim=True)], 1),
        lambda x: torch.cat([1e-9 * x.relu(), x.norm(dim=1, keepdim=True)], 1),
        lambda x: torch.cat([x, 1e5 + x[:, :1]], 1),
    ],
)
def test_a_large_output_hides_no_fault(broken, rows):
    assert eq.equivariance_error(broken, V, V + S, inputs=torch.randn(rows, 3)) > 0.3


@pytest.mark.parametrize("rows", [1, 2, 16])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    "right",
    [
        lambda x: torch.cat([x, 1e5 + x.norm(dim=1, keepdim=True)], 1),
        lambda x: torch.cat([x, 1e5 + 0 * x[:, :1]], 1),
        lambda x: torch.cat([x, (x / x.norm(dim=1, keepdim=True)).square().sum(1, keepdim=True)], 1),
        lambda x: torch.cat([(1.7 * x + 0.3 * x) - 2 * x, x.norm(dim=1, keepdim=True)], 1),
    ],
)
def test_rounding_raises_no_false_alarm(right, dtype, rows):
    eq.assert_equivariant(right, V, V + S, inputs=torch.randn(rows, 3, dtype=dtype))


def test_outputs_that_are_nothing_but_rounding_raise_no_false_alarm():
    with pytest.warns(eq.DeadOutputWarning):
        model = eq.EquivMLP(V, 20 * S + 20 * O3.pseudovector_representation, [128, 128])
    assert model(torch.randn(4, 3))[:, 20:].any()
    assert eq.equivariance_error(randomize(model)) < 1e-5


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: 0 * x[:, :1], None),
        (lambda x: 1 + 0 * x[:, :1], None),
        (lambda x: x[:, :1], torch.zeros(4, 3)),
        (lambda x: x[:, :1], torch.zeros(0, 3)),
    ],
)
def test_a_constant_output_tests_nothing(function, inputs):
    assert eq.equivariance_error(function, V, S, inputs=inputs) == 0
    with pytest.raises(AssertionError, match="nothing was tested"):
        eq.assert_equivariant(function, V, S, inputs=inputs)


def test_integer_input_is_moved_exactly_or_refused():
    rep, x = group("S4").standard_representation, torch.arange(8).view(2, 4)
    assert eq.equivariance_error(lambda x: x.float(), rep, rep, inputs=x) == 0
    with pytest.raises(TypeError, match="floating-point"):
        eq.equivariance_error(lambda x: x.float(), V, V, inputs=x[:, :3])


@pytest.mark.parametrize("storage", ["coefficients", "dense"])
def test_the_report_clears_a_module_that_reads_weights(storage):
    report = eq.equivariance_report(ReadsWeights(layer_rep("mixed"), storage))
    assert report.first_broken is None and report.rows[-1].error < 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_special_inputs_raise_no_false_alarm(dtype):
    def with_volume(x):
        return torch.cat([x[:, :3], x.unflatten(1, (3, 3)).det()[:, None]], 1)

    planar = torch.randn(16, 3, 3, dtype=dtype) * torch.tensor([1, 1, 0])
    eq.assert_equivariant(with_volume, 3 * V, V + O3.pseudoscalar_representation, inputs=planar.flatten(1))
    model = eq.EquivMLP(3 * V, V + S + O3.pseudoscalar_representation, [64] * 3, dtype=dtype)
    for offset in (1e4, 1e6):
        eq.assert_equivariant(model, inputs=offset + torch.randn(16, 9, dtype=dtype))


def test_further_outputs_are_judged_column_by_column():
    assert eq.equivariance_error(lambda x: (x, torch.cat([x[:, :1], 1e5 + 0 * x[:, :1]], 1)), V, V) > 0.3


def test_autocast_raises_no_false_alarm_and_hides_no_fault():
    layer = eq.EquivTransformerEncoderLayer(layer_rep("O3"), 2, 16)
    with torch.autocast("cpu"):
        eq.assert_equivariant(layer)
        layer.norm1 = nn.LayerNorm(14)
        with pytest.raises(AssertionError, match="not equivariant"):
            eq.assert_equivariant(layer)
