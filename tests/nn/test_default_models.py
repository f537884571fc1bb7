"""What `EquivMLP` gives with default settings: growth, rank, reach and initial variance."""

import warnings

import numpy as np
import pytest
import torch
from released_models import S, V, swappable
from torch.testing import assert_close
from zoo import fit, group, random_rep

import eqlayers as eq

SCALES = [1e-3, 1e-1, 1.0, 1e1, 1e2, 1e3]


def size(y):
    """In units of the spread that outputs start with."""
    return float(y.detach().double().square().mean().sqrt()) / 0.1


def random_group(rng):
    """A named group, a random permutation group, or a product of two."""

    def one(names):
        if rng.random() < 0.2:
            return eq.groups.from_generators([rng.permutation(5), rng.permutation(5)])
        return group(rng.choice(names))

    if rng.random() < 0.35:
        return eq.groups.product(one(["C2", "C3", "D4"]), group(rng.choice(["SO2", "O2", "SO3", "O3"])))
    return one(["C2", "C8", "D5", "Q8", "S4", "Oh", "I", "SO2", "O2", "SO3", "O3"])


def random_problem(seed):
    """The input holds enough vectors that no element leaves it in place, so the symmetry allows any output."""
    rng = np.random.default_rng(seed)
    G = random_group(rng)
    vector = G.standard_representation
    if G.factors and G.factors[0].standard_representation.is_permutation:
        points, space = (G.lift(factor.standard_representation) for factor in G.factors)
        vector = points.tensor(space)
    in_rep = 3 * vector + int(rng.integers(3)) * G.trivial_representation
    out_rep = random_rep(G, rng, max_size=12) if vector is G.standard_representation else vector
    out_rep += int(rng.integers(1, 6)) * G.trivial_representation
    options = {"hidden": [int(rng.choice([48, 96, 200]))] * int(rng.integers(3, 7))}
    return in_rep, out_rep, options | {"activation": str(rng.choice(["relu", "gelu", "silu"]))}


@pytest.mark.parametrize("seed", range(24))
def test_default_models_of_random_groups_behave_at_every_scale(seed):
    in_rep, out_rep, options = random_problem(seed)
    model = eq.EquivMLP(in_rep, out_rep, **options, dtype=torch.float64)
    x = torch.randn(8 * out_rep.size + 64, in_rep.size, dtype=torch.float64)
    assert 0.1 < size(model(x)) ** 2 < 10
    for scale in SCALES:
        scaled = (scale * x).requires_grad_()
        y = model(scaled)
        (slope,) = torch.autograd.grad(y, scaled, torch.randn_like(y))
        assert y.isfinite().all() and slope.isfinite().all()
        # An invariant of vectors is quadratic near zero, so only large input has a lower bound.
        assert (0.1 if scale >= 1 else 0) < size(y) / scale < 20
        assert slope.abs().amax(0).min() > 1e-9 * slope.abs().max() and size(slope) < 100
        assert torch.linalg.matrix_rank(y / y.norm(dim=0), rtol=1e-9) == out_rep.size


def test_too_few_copies_in_a_given_last_layer_are_named():
    G = group("D4")
    arguments = 2 * G.standard_representation, 6 * G.trivial_representation
    with pytest.warns(eq.DeadOutputWarning, match="span at most 2 of the 6"):
        narrow = eq.EquivMLP(*arguments, [2 * G.regular_representation])
    x = torch.randn(100, 4)
    assert [int(torch.linalg.matrix_rank(model(x))) for model in (narrow, eq.EquivMLP(*arguments, [16]))] == [2, 6]


def test_too_few_different_products_are_named():
    arguments = 2 * V, 3 * V.group.pseudovector_representation
    with pytest.warns(eq.DeadOutputWarning, match="span only 3 of the 9"):
        shallow = eq.EquivMLP(*arguments, [64])
    x = torch.randn(100, 6)
    ranks = [int(torch.linalg.matrix_rank(model(x))) for model in (shallow, eq.EquivMLP(*arguments, [64, 64]))]
    assert ranks == [3, 9]


@pytest.mark.parametrize("seed", range(10))
def test_no_layer_of_one_large_field_starts_dead(seed):
    torch.manual_seed(seed)
    vector = group("Oh").standard_representation
    model = eq.EquivMLP(2 * vector, vector, [48] * 8)
    assert 0.1 < size(model(torch.randn(100, 6))) ** 2 < 10


@pytest.mark.parametrize("depth", [1, 4, 20])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_growth_is_linear_at_any_depth(depth, dtype):
    model, x = eq.EquivMLP(2 * V, V, [128] * depth, dtype=dtype), torch.randn(200, 6, dtype=dtype)
    assert all(0.25 < size(model(scale * x)) / scale < 4 for scale in (1, 10, 100, 1000))


def test_it_trains_on_coordinates_of_size_five():
    model = eq.EquivMLP(2 * V, V, [64] * 4)
    assert (
        fit(lambda x: model(5 * x), lambda x: 5 * x[:, :3] * x[:, 3:].norm(dim=1, keepdim=True), (6,), 200, model)
        < 0.02
    )


def test_layer_norm_keeps_the_length_of_a_vector():
    model = eq.EquivMLP(2 * V, S, [64, 64], norm="layer")
    assert fit(model, lambda x: x.view(-1, 2, 3).norm(dim=-1).sum(1, keepdim=True), (6,), 200) < 0.05


def test_layer_norm_keeps_a_scalar_in_a_single_regular_field():
    G = group("Oh")
    model = eq.EquivMLP(
        G.trivial_representation + G.standard_representation, G.standard_representation, [32], norm="layer"
    )
    x = torch.randn(50, 4, requires_grad=True)
    assert torch.autograd.grad(model(x).square().sum(), x)[0][:, 0].abs().mean() > 0.01


@pytest.mark.parametrize("width", [16, 256])
def test_cross_products_of_swappable_triples_span_all_outputs(width):
    points, vectors, pseudoscalar = swappable(2)
    sign = vectors.group.lift(vectors.group.factors[0].pseudoscalar_representation)
    cross = sign.tensor(vectors.group.lift(V)).tensor(pseudoscalar)
    model = eq.EquivMLP(points.tensor(3 * vectors.group.lift(V)), 3 * cross, [width])
    assert torch.linalg.matrix_rank(model(torch.randn(200, 18)), rtol=1e-4) == 9
    eq.assert_equivariant(model)
    if width == 256:
        assert fit(model, lambda x: torch.linalg.cross(*x.view(-1, 2, 3, 3).unbind(1)).flatten(1), (18,), 300) < 0.02


@pytest.mark.parametrize(("depth", "centred"), [(3, True), (3, False), (8, True)])
def test_a_chiral_piece_is_told_from_its_mirror_image(depth, centred):
    _, cloud, pseudoscalar = swappable(4)
    model = eq.EquivMLP(cloud, pseudoscalar, [64] * depth)
    eq.assert_equivariant(model)
    piece = torch.tensor([[0.0, 0, 0], [0, 0, 1], [1, 0, 0], [1, 1, 0]])
    piece = piece - centred * piece.mean(0)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(150):
        optimizer.zero_grad()
        if (loss := (model(piece.flatten()) - 1).square().sum()) < 0.1:
            break
        loss.backward()
        optimizer.step()
    mirrored = (piece * torch.tensor([-1, 1, 1]))[[2, 0, 3, 1]]
    assert model(piece.flatten()) > 0.5 and model(mirrored.flatten()) < -0.5


def test_an_input_that_cannot_matter_is_named():
    with pytest.warns(eq.DeadOutputWarning, match=r"Inputs \[0, 1, 2\] .* are ignored"):
        eq.EquivMLP(V + S, S, [16 * S, 16 * S])
    with pytest.warns(eq.DeadOutputWarning, match="ignored, in 8 dimensions"):
        eq.EquivMLP(V.tensor(V), S, [16 * S])
    eq.EquivMLP(V + S, S, [16 * S + V, 16 * S])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["O3", "Oh"])
def test_outputs_start_at_one_size_however_many_products_they_take(name, dtype):
    G = group(name)
    model = eq.EquivMLP(4 * G.standard_representation, 16 * G.pseudoscalar_representation, [192] * 3, dtype=dtype)
    x = torch.randn(1000, 12, dtype=dtype)
    assert 0.2 < size(model(x)) ** 2 < 5
    model.reset_parameters()
    assert 0.2 < size(model(x)) ** 2 < 5


def test_building_under_autocast_does_not_magnify_the_rounding_of_a_dead_output():
    with torch.autocast("cpu"), pytest.warns(eq.DeadOutputWarning, match=r"Outputs \[1, 2, 3\]"):
        model = eq.EquivMLP(V, S + V.group.pseudovector_representation, [32, 32])
    assert size(model(torch.randn(100, 3))[:, 1:]) < 1e-4
    eq.assert_equivariant(model)


def test_an_odd_activation_raises_no_false_alarm_about_an_even_output():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        G = group("D4")
        model = eq.EquivMLP(G.standard_representation, G.trivial_representation, [64], activation="tanh")
    assert not caught and fit(model, lambda x: x.norm(dim=1, keepdim=True), (2,), 200) < 0.1


def test_a_block_keeps_its_function_in_a_network_of_another_depth():
    shallow, deep = (eq.EquivMLP(2 * V, V, [32] * depth).layers[:2] for depth in (2, 6))
    x = torch.randn(5, 6)
    deep[0].load_state_dict(shallow[0].state_dict())
    assert not torch.allclose(deep(x), shallow(x), atol=0.01)
    deep.load_state_dict(shallow.state_dict())
    assert_close(deep(x), shallow(x), rtol=0, atol=0)


@pytest.mark.parametrize("options", [{}, {"init": "kaiming_normal"}, {"storage": "dense"}, {"hidden": []}])
@pytest.mark.parametrize("name", ["O3", "D4"])
def test_out_gain_scales_the_initial_outputs_and_nothing_else(name, options):
    rep = 2 * group(name).standard_representation + group(name).trivial_representation
    x, outputs = torch.randn(8, rep.size), []
    for out_gain in (1, 0.01, 0):
        torch.manual_seed(0)
        model = eq.EquivMLP(rep, rep, **{"hidden": [32, 32]} | options, out_gain=out_gain)
        first = model(x)
        model.reset_parameters()
        outputs.append(torch.cat([first, model(x)]))
    assert_close(100 * outputs[1], outputs[0])
    assert outputs[0].all() and not outputs[2].any()
    assert fit(model, lambda x: x, (rep.size,), 100) < 0.1


@pytest.mark.parametrize("norm", ["layer", "rms", "batch"])
def test_a_norm_leaves_the_initial_size_as_it_is(norm):
    rep = 3 * group("D4").standard_representation
    model = eq.EquivMLP(rep, rep, [64] * 6, activation="tanh", norm=norm)
    assert all(count == 0 for name, count in model.named_buffers() if name.endswith("num_batches_tracked"))
    assert 0.4 < size(model(torch.randn(200, rep.size))) < 2.5


@pytest.mark.parametrize("norm", [None, "layer"])
def test_a_model_without_biases_has_none(norm):
    model = eq.EquivMLP(V + S, V + S, [32, 32], bias=False, norm=norm)
    assert not [name for name, _ in model.named_parameters() if "bias" in name]
    assert [name for name, _ in eq.EquivMLP(V + S, V + S, [32, 32], norm=norm).named_parameters() if "bias" in name]
    eq.assert_equivariant(model)


@pytest.mark.parametrize("options", [{"out_gain": -1}, {"out_gain": float("nan")}, {"out_gain": "1"}, {"bias": 0.5}])
def test_a_bad_gain_or_bias_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        eq.EquivMLP(V, V, [8], **options)


@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize("name", ["C2", "Oh", "O3"])
def test_twenty_layers_train_at_the_usual_rate(name, activation):
    vector = group(name).standard_representation
    model = eq.EquivMLP(2 * vector, vector, [64] * 20, activation=activation)
    optimizer, losses = torch.optim.Adam(model.parameters()), []
    for _ in range(120):
        a, b = (x := torch.randn(64, 2 * vector.size)).chunk(2, 1)
        losses.append((model(x) - a * b.norm(dim=1, keepdim=True)).square().mean() / vector.size)
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert torch.stack(losses[-10:]).mean() < 0.15
