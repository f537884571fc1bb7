"""Each kernel against its plain formula, and each formula against a dense or a term-by-term oracle."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from zoo import group, layer_rep, random_rep, randomize, relative

import eqlayers as eq
from eqlayers.functional import packing
from eqlayers.functional.block_product import reference_matrix
from eqlayers.functional.constants import Constant
from eqlayers.functional.row_map import RowMap
from eqlayers.functional.sparse import MAX_CPU_COLUMNS
from eqlayers.plans.rows import Piece, RowPlan

DOUBLE = {"dtype": torch.float64}


def random_plan(rng, kind):
    if kind == "large":
        return RowPlan(
            [Piece(rng.normal(size=(40, 40)), *(rng.permutation(80).reshape(40, 2) for _ in "ab"))], (80, 80)
        )
    outputs = rng.integers(20, size=14) if kind == "overlapping" else rng.permutation(20)[:14]
    pieces = [
        Piece(rng.normal(size=(2, 3)), rows, rng.integers(9, size=(3, 3))) for rows in outputs[:12].reshape(2, 2, 3)
    ]
    return RowPlan([*pieces, Piece.copying(outputs[12:], np.array([4, 4]), 0.5)], (20, 9))


@pytest.mark.parametrize("batch", [0, 1, 5, MAX_CPU_COLUMNS + 1])
@pytest.mark.parametrize("kind", ["with gaps", "overlapping", "large"])
def test_a_row_map_is_the_sum_of_its_pieces(kind, batch):
    plan = random_plan(np.random.default_rng(0), kind)
    matrix = torch.zeros(plan.shape, **DOUBLE)
    for piece in plan.pieces:
        for a, b, copy in np.ndindex(*piece.matrix.shape, piece.inputs.shape[1]):
            matrix[piece.outputs[a, copy], piece.inputs[b, copy]] += piece.matrix[a, b]
    row_map, x = RowMap(plan, Constant), torch.randn(plan.shape[1], batch, requires_grad=True, **DOUBLE)
    upstream = torch.randn(plan.shape[0], batch, **DOUBLE)
    for y in (row_map(x), torch.func.vmap(row_map)(x[None])[0]):
        assert_close(y, matrix @ x)
        assert_close(torch.autograd.grad(y, x, upstream)[0], matrix.T @ upstream)


@pytest.mark.parametrize("shape", [(3, 5), (1, 9000), (130, 70), (0, 4)])
def test_a_transposition_is_contiguous_both_ways_and_may_be_written_to(shape):
    x = torch.randn(shape, requires_grad=True)
    y, upstream = packing.transposed(x), torch.randn(shape[::-1])
    (gradient,) = torch.autograd.grad(y.mul_(2), x, upstream)
    assert torch.equal(y, 2 * x.T) and torch.equal(gradient, 2 * upstream.T)
    assert y.is_contiguous() and gradient.is_contiguous()


@pytest.mark.parametrize("batch", [1, 2, 9, 300, 1000])
@pytest.mark.parametrize("name", ["C2xC2", "C8", "D4", "Q8", "O3"])
def test_the_block_product_is_the_reference_matrix_at_every_size(name, batch):
    """Batch and width choose among several ways to multiply, to transpose and to keep the spectrum."""
    rng = np.random.default_rng(0)
    in_rep, out_rep = 12 * random_rep(group(name), rng), 14 * random_rep(group(name), rng)
    layer = randomize(eq.EquivLinear(in_rep, out_rep, allow_dead_outputs=True))
    x, upstream = torch.randn(batch, in_rep.size, requires_grad=True), torch.randn(batch, out_rep.size)
    weight = layer.weight.clone()
    results = [layer.apply_map(x, "block"), torch.nn.functional.linear(x, weight, layer.bias)]
    assert relative(*results) < 1e-5
    gradients = [torch.autograd.grad(y, [x, *layer.parameters()], upstream) for y in results]
    assert max(map(relative, *gradients)) < 1e-5
    if batch == 1:
        small = eq.GroupHomomorphismBasis(in_rep[: in_rep.size // 12], out_rep[: out_rep.size // 14], **DOUBLE)
        theta = small.initialize_params()
        assert_close(
            small.linear(torch.eye(small.in_rep.size, **DOUBLE), theta, path="block").T.numpy(),
            reference_matrix(small.layout, theta.numpy()),
        )


def test_second_derivatives_of_a_layer_that_is_applied_twice(path):
    layer = randomize(eq.EquivLinear(layer_rep("mixed"), layer_rep("mixed"), **DOUBLE))
    x = torch.randn(3, layer.in_features, requires_grad=True, **DOUBLE)
    results = []
    for apply in (layer, lambda x: x @ layer.weight.T + layer.bias):
        slopes = torch.autograd.grad(apply(apply(x).sin()).sin().sum(), [x, layer.coefficients], create_graph=True)
        results.append((*slopes, *torch.autograd.grad(sum(s.square().sum() for s in slopes), [x, *layer.parameters()])))
    assert_close(*results)


def gate_term_by_term(gate, x):
    """The formula in the docstring of `functional/gate.py`, for one sample and fields without sites."""
    layer, gains = gate.layer, gate.gains
    x = gains.input * x
    slots = iter(x[rows] for rows in gate._slots[0].rows)
    counts = [len(layer.plain), *3 * [len(layer.gated)], *2 * [len(layer.products)]]
    plain, fields, partners, scalars, left, right = ([next(slots) for _ in range(count)] for count in counts)
    excess = np.mean(x**2) / gains.bound**2
    knee = (excess + 1 / (1 + excess)) ** -0.5
    d = gains.tail * knee + (1 - gains.tail) * knee**3
    z = [s + dots * d * (v * w).sum(0) for s, dots, v, w in zip(scalars, gains.dots, fields, partners)]
    outputs = [np.maximum(value, 0) for value in plain + z]
    outputs += [gain * v / (1 + np.exp(-gains.slope * d * own)) for gain, v, own in zip(gains.fields, fields, z)]
    for (product, _), a, b in zip(layer.products, left, right):
        whole = a * b if product.table is None else product.table[0] @ (a[:, None] * b).reshape(-1, a.shape[1])
        outputs += np.split(gains.products * d * whole, np.cumsum([field.size for field in product.outputs])[:-1])
    y = np.empty(gate.out_rep.size)
    for rows, values in zip(gate._slots[1].rows, outputs, strict=True):
        y[rows] = values
    return y


@pytest.mark.parametrize("scale", [0.1, 30])
def test_the_gate_is_its_formula(scale):
    V = group("O3").standard_representation
    gate = eq.EquivMLP(3 * V, V.tensor(V), [48, 48], **DOUBLE).layers[3]
    x = scale * torch.randn(2, gate.in_rep.size, **DOUBLE)
    assert_close(gate(x).numpy(), np.stack([gate_term_by_term(gate, sample) for sample in x.numpy()]))


BY_HAND = {
    "gate": lambda rep: eq.EquivMLP(rep, rep, [24, 24], activation="silu").layers[3],
    "products": lambda rep: eq.EquivBilinear(rep, rep, rep, channels=2),
    "norm gate": eq.EquivActivation,
    "layer norm": eq.EquivLayerNorm,
    "bare layer norm": lambda rep: eq.EquivLayerNorm(rep, elementwise_affine=False),
    "batch norm": lambda rep: eq.EquivBatchNorm1d(rep, track_running_stats=False),
}


@pytest.mark.parametrize("name", ["O3", "cloud"])
@pytest.mark.parametrize("kind", BY_HAND)
def test_derivatives_by_hand_are_those_of_the_formula(kind, name):
    module = randomize(BY_HAND[kind](layer_rep(name)).double())
    inputs = [3 * torch.randn(16, rep.size, **DOUBLE) + 1 for rep in module.input_reps]
    parameters = dict(module.named_parameters())

    def loss(inputs, parameters):
        return torch.func.functional_call(module, parameters, tuple(inputs)).sin().sum()

    of_inputs, of_parameters = torch.func.grad(loss, (0, 1))(inputs, parameters)
    wanted = [*(x.requires_grad_() for x in inputs), *parameters.values()]
    assert_close(torch.autograd.grad(loss(inputs, parameters), wanted), (*of_inputs, *of_parameters.values()))


@pytest.mark.parametrize("name", ["mixed", "O3", "S30"])
@pytest.mark.parametrize("storage", ["coefficients", "dense"])
def test_the_kernels_that_a_gpu_takes_for_weights_give_the_same(name, storage, monkeypatch):
    def run():
        torch.manual_seed(0)
        rep = 3 * layer_rep(name)
        model = randomize(eq.EquivMLP(rep, rep, [rep], norm="batch", storage=storage, init="orthogonal", **DOUBLE))
        y = model(torch.randn(4, rep.size, **DOUBLE))
        basis = model.layers[0].basis
        return (
            y,
            torch.autograd.grad(y.sin().sum(), list(model.parameters())),
            basis(basis.initialize_params(leading_shape=(2, 3))),
        )

    expected = run()
    monkeypatch.setattr("eqlayers.functional.sparse._kernel_suits_last_axis", lambda x: True)
    monkeypatch.setattr("eqlayers.basis.homomorphism.choose_way", lambda layout, is_cpu: "sparse")
    assert_close(run(), expected)


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_a_basis_of_scalars_gives_tensors_of_their_own(as_on_a_gpu, monkeypatch):
    monkeypatch.setattr("eqlayers.functional.sparse._kernel_suits_last_axis", lambda x: as_on_a_gpu)
    rep = 3 * group("O3").trivial_representation
    basis, matrix = eq.GroupHomomorphismBasis(rep, rep), torch.ones(3, 3)
    for result in (basis(matrix.view(-1)), basis.orthogonal_projection(matrix), basis.projection_coefficients(matrix)):
        assert result.zero_().numel() == 9 and matrix.all()
