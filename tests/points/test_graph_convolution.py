"""Message passing: its kernel against its formula, and both against the symmetry and against e3nn."""

import shutil
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from zoo import e3nn, escnn, group, mixed_fields, randomize, relative

import eqlayers as eq
from eqlayers.nn import graph_convolution
from eqlayers.plans import neighbourhoods

NODES = 12
GRAPHS = {
    "random": lambda: torch.randint(NODES - 2, (2, 70)),  # With loops, repeated edges and isolated nodes.
    "star": lambda: torch.stack([torch.arange(200) % NODES, (torch.arange(200) - 195).clamp(min=0)]),
    "one edge": lambda: torch.tensor([[3], [5]]),
    "no edge": lambda: torch.zeros(2, 0, dtype=torch.int64),
}


def layer(**options):
    reps = "3x0e + 2x1o + 2e", "2x0e + 2x1o + 1e + 2x2e"
    return randomize(eq.EquivGraphConv(*reps, cutoff=2.5, dtype=torch.float64, **options))


def inputs(name="random"):
    edge_index = GRAPHS[name]()
    x, vectors = (torch.randn(*shape, dtype=torch.float64) for shape in ((NODES, 14), (edge_index.shape[1], 3)))
    return x.requires_grad_(), edge_index, vectors.requires_grad_()


def derivatives(module, x, edge_index, vectors, of=(0, 1), orders=3):
    """The output, and several orders of gradients by `x`, the vectors, or with 2 the last radial weight."""
    everything, values = [x, vectors, *module.parameters()], [module(x, edge_index, vectors)]
    results = list(values)
    for _ in range(orders):
        total = sum(value.sin().sum() for value in values)
        results += torch.autograd.grad(total, everything, retain_graph=True, materialize_grads=True)
        values = torch.autograd.grad(total, [everything[k] for k in of], create_graph=True, materialize_grads=True)
    return results


@pytest.mark.parametrize("entries", [16, 2**15])
@pytest.mark.parametrize("of", [(0, 1), (1,), (0,), (0, 1, 2)])
@pytest.mark.parametrize("name", GRAPHS)
def test_the_kernel_is_the_formula_to_the_third_derivative(name, of, entries, monkeypatch, path):
    monkeypatch.setattr(neighbourhoods, "_TABLE_ENTRIES", entries)
    module, given = layer(), inputs(name)
    actual = derivatives(module, *given, of)
    monkeypatch.setattr(graph_convolution, "is_eager", lambda *_: False)
    assert_close(
        actual,
        derivatives(module, *given, of),
        rtol=1e-7,
        atol=1e-7 * max(x.abs().max().item() for x in actual if x.numel()),
    )


def test_gradients_are_finite_differences_and_take_a_batch():
    module, (x, edge_index, vectors) = layer(), inputs()
    options = {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(lambda x, v: module(x, edge_index, v), (x, vectors), **options)
    assert torch.autograd.gradgradcheck(lambda x, v: module(x, edge_index, v), (x, vectors), **options)


@pytest.mark.parametrize("name", ["O3", "SO3", "O", "O2", "C3", "D4", "escnn"])
def test_it_is_equivariant_and_ignores_translations_and_the_order_of_nodes(name):
    G = eq.as_representation(escnn().so3_group().irrep(0)).symmetry if name == "escnn" else group(name)
    rep = mixed_fields(G) if G.is_finite else G.trivial_representation + G.space + G.space.tensor(G.space)
    module, edge_index = randomize(eq.EquivGraphConv(rep, rep, cutoff=3.0, dtype=torch.float64)), GRAPHS["random"]()
    given = torch.randn(NODES, rep.size).double(), torch.randn(NODES, G.space.size).double(), edge_index

    def function(x, positions, edge_index):
        return module(x, edge_index, positions[edge_index[0]] - positions[edge_index[1]])

    assert eq.equivariance_error(function, (rep, G.space), rep, inputs=given, translate=1, permute=True) < 1e-11
    assert eq.equivariance_report(module).first_broken is None
    assert not torch.allclose(function(*given), function(given[0], 0.5 * given[1], edge_index))


def test_messages_go_from_the_first_row_to_the_second_and_add_up():
    module, (x, edge_index, vectors) = layer(), inputs()
    alone = module(x, edge_index[:, :0], vectors[:0])
    each = [module(x, edge_index[:, [k]], vectors[[k]] / 2) - alone for k in range(len(vectors))]
    assert_close(module(x, edge_index, vectors / 2), alone + sum(each))
    assert each[0].abs().sum(1).gt(1e-12).nonzero().flatten().tolist() == [edge_index[1, 0]]
    both = module(x.repeat(2, 1), torch.cat([edge_index, edge_index + NODES], 1).int(), vectors.repeat(2, 1))
    assert_close(both, module(x, edge_index, vectors).repeat(2, 1))


def test_a_node_that_is_not_finite_spoils_only_its_neighbours():
    module, (x, edge_index, vectors) = layer(), inputs()
    x = x.detach().index_fill(0, torch.tensor([0]), torch.nan)
    spoiled = module(x, edge_index, vectors).isnan().any(1).nonzero().flatten().tolist()
    assert set(spoiled) == {0, *edge_index[1, edge_index[0] == 0].tolist()}


def test_an_edge_fades_out_with_two_derivatives():
    module, (x, edge_index, _) = layer(), inputs("one edge")
    alone = module(x, edge_index[:, :0], x.new_zeros(0, 3))

    def effect(gap):
        return (module(x, edge_index, x.new_tensor([[0, 2.5 - gap, 0]])) - alone).abs().max()

    assert effect(0) < 1e-14 > effect(-10) and 900 < effect(1e-2) / effect(1e-3) < 1100
    vectors = x.new_tensor([[0, 0, 0], [0, 2.5, 0], [1e200, 0, 0]]).requires_grad_()
    assert all(value.isfinite().all() for value in derivatives(module, x, edge_index.expand(2, 3), vectors, orders=2))


@pytest.mark.filterwarnings("ignore")
def test_its_paths_are_those_of_e3nn():
    irreps = e3nn().Irreps("16x0e + 16x1o + 16x2e")
    paths = [result for _, own in irreps for other in ("0e", "1o", "2e") for result in own * e3nn().Irrep(other)]
    module = eq.EquivGraphConv(irreps, irreps, cutoff=3.0)
    assert len(module.radial_weight) == 16 * sum(result in irreps for result in paths) == 16 * 11


def test_one_scalar_gives_outputs_that_differ_and_keep_their_size():
    module, edge_index = eq.EquivGraphConv("0e", "8x1o", cutoff=4.0), torch.randint(100, (2, 1000))
    y = module(torch.ones(100, 1), edge_index, torch.randn(1000, 3)).detach()
    assert torch.linalg.matrix_rank(y.view(100, 8, 3).transpose(1, 2).reshape(-1, 8), rtol=1e-4) >= 6
    assert 0.1 < y.std() < 3


@pytest.mark.parametrize("seed", range(5))
def test_tables_hold_each_edge_once_and_little_else(seed):
    rng = np.random.default_rng(seed)
    targets = (rng.pareto(0.5 + seed, 20_000) * 50).clip(max=5000).astype(int)
    layout = neighbourhoods.neighbourhoods(targets, channels=32)
    assert np.array_equal(np.sort(layout.edges[layout.is_counted]), np.arange(len(targets)))
    assert len(layout.edges) < 1.5 * len(targets)
    rows = np.split(targets[layout.edges], np.cumsum([k for n, k in layout.shapes for _ in range(n)])[:-1])
    assert all(len(set(row)) == 1 for row in rows)


def test_what_is_kept_for_each_edge_does_not_grow_with_the_channels():
    def kept(channels, edges):
        rep, sizes = channels * eq.as_representation("0e + 1o"), []
        module = eq.EquivGraphConv(rep, rep, cutoff=3.0)
        edge_index = torch.stack([torch.randint(10, (edges,)), torch.arange(edges) % 10])
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), lambda _: None):
            module(torch.randn(10, rep.size), edge_index, torch.randn(edges, 3, requires_grad=True))
        return sum(sizes)

    assert kept(64, 400) - kept(64, 200) == kept(16, 400) - kept(16, 200) == kept(16, 600) - kept(16, 400)


class Energy(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = eq.EquivGate("2x0e + 2x1o")
        self.first = eq.EquivGraphConv("0e", self.gate.in_rep, cutoff=3.0, max_degree=1)
        self.second = eq.EquivGraphConv(self.gate.out_rep, "0e", cutoff=3.0, max_degree=1)

    def forward(self, positions, edge_index):
        graph = edge_index, positions[edge_index[0]] - positions[edge_index[1]]
        return self.second(self.gate(self.first(torch.ones_like(positions[:, :1]), *graph)), *graph).sum()


def by_autograd(energy, positions, edge_index):
    positions = positions.detach().requires_grad_()
    return -torch.autograd.grad(energy(positions, edge_index), positions, create_graph=True)[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", ["eager", "aot_eager", "make_fx", "inductor"])
def test_it_trains_on_forces_when_compiled(way):
    if way == "inductor" and not shutil.which("g++"):
        pytest.skip("Inductor needs a C++ compiler")
    torch.compiler.reset()
    energy, graphs = Energy(), [(torch.randn(nodes, 3), torch.randint(nodes, (2, 4 * nodes))) for nodes in (6, 9, 11)]
    if way == "eager":
        forces = partial(by_autograd, torch.compile(energy, fullgraph=True, backend=way))
    elif way == "make_fx":
        forces, graphs = make_fx(lambda *graph: by_autograd(energy, *graph))(*graphs[0]), graphs[:1]
    else:
        dynamic = (
            None if torch.__version__ >= "2.8" else False
        )  # torch 2.7 fails on such a gradient with symbolic sizes.
        forces = torch.compile(
            lambda *graph: -torch.func.grad(energy)(*graph), fullgraph=True, backend=way, dynamic=dynamic
        )
    for graph in graphs[: 1 if way == "inductor" else 3]:
        actual, expected = (
            torch.autograd.grad(own.square().sum(), list(energy.parameters()), materialize_grads=True)
            for own in (forces(*graph), by_autograd(energy, *graph))
        )
        assert relative(*map(nn.utils.parameters_to_vector, (actual, expected))) < 1e-3


TETRIS = [
    [(0, 0, 0), (0, 0, 1), (1, 0, 0), (1, 1, 0)],
    [(0, 0, 0), (0, 0, 1), (1, 0, 0), (1, -1, 0)],  # The mirror image of the first.
    [(0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 0)],
    [(0, 0, 0), (0, 0, 1), (0, 0, 2), (0, 0, 3)],
    [(0, 0, 0), (0, 0, 1), (0, 1, 0), (1, 0, 0)],
    [(0, 0, 0), (0, 0, 1), (0, 0, 2), (0, 1, 0)],
    [(0, 0, 0), (0, 0, 1), (0, 0, 2), (0, 1, 1)],
    [(0, 0, 0), (1, 0, 0), (1, 1, 0), (2, 1, 0)],
]


def test_tetris_with_its_chiral_pair():
    positions = torch.tensor(TETRIS, dtype=torch.float32).flatten(0, 1)
    edge_index = (torch.block_diag(*[torch.ones(4, 4)] * 8) - torch.eye(32)).nonzero().T
    gates = [eq.EquivGate("8x0e + 4x1o + 4x2e"), eq.EquivGate("8x0e + 4x1o + 4x1e + 4x2o")]
    ends = zip(["0e", *(gate.out_rep for gate in gates)], [*(gate.in_rep for gate in gates), "0o + 7x0e"])
    layers = nn.ModuleList(eq.EquivGraphConv(*pair, cutoff=3.5, neighbors=3) for pair in ends)

    def logits(positions):
        x, vectors = torch.ones(32, 1), positions[edge_index[0]] - positions[edge_index[1]]
        for convolution, gate in zip(layers, [*gates, nn.Identity()]):
            x = gate(convolution(x, edge_index, vectors))
        odd, chiral, others = x.view(8, 4, 8).sum(1).split([1, 1, 6], 1)
        return torch.cat([chiral + odd, chiral - odd, others], 1)

    optimizer = torch.optim.Adam(layers.parameters(), lr=3e-3)
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits(positions), torch.arange(8)).backward()
        optimizer.step()
    turned = positions @ torch.tensor(group("SO3").sample()).float() + 5
    assert logits(turned).argmax(1).tolist() == list(range(8))
    assert logits(-turned).argmax(1).tolist() == [1, 0, *range(2, 8)]


def test_a_checkpoint_brings_its_neighbours_and_needs_its_cutoff():
    saved, other, given = layer(neighbors=3), layer(neighbors=20), inputs()
    other.load_state_dict(saved.state_dict())
    assert torch.equal(other(*given), saved(*given))
    with pytest.raises(RuntimeError, match=r"other settings.*cutoff=2.6"):
        eq.EquivGraphConv(saved.in_rep, saved.out_rep, cutoff=2.6).load_state_dict(saved.state_dict())


def test_a_backward_pass_under_autocast_leaves_the_kernel_alone():
    module, (x, edge_index, vectors) = layer().float(), inputs()
    total = module(x.float(), edge_index, vectors.float()).sin().sum()
    (expected,) = torch.autograd.grad(total, vectors, retain_graph=True)
    with torch.autocast("cpu"):
        assert relative(torch.autograd.grad(total, vectors)[0], expected) < 0.05


def test_the_dipole_of_a_square_tests_nothing_and_raises_no_false_alarm():
    module, edge_index = eq.EquivGraphConv("0e", "1o", cutoff=4.0), (1 - torch.eye(4)).nonzero().T
    square = (
        torch.tensor([[1.0, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]]) @ torch.tensor(group("SO3").sample()).float()
    )

    def dipole(x):
        return module(torch.tensor([[1.0], [2], [1], [2]]), edge_index, x[edge_index[0]] - x[edge_index[1]]).sum(0)

    def turning(x):
        return dipole(x) + x[0].abs() - square[0].abs()

    with pytest.raises(AssertionError, match="nothing was tested"):
        eq.assert_equivariant(dipole, "1o", "1o", inputs=square)
    assert eq.equivariance_error(turning, "1o", "1o", inputs=square) > 0.1


def test_mistakes_are_named():
    module, (x, edge_index, vectors) = layer(), inputs()
    for arguments, kind, message in [
        ((x, edge_index.T, vectors), ValueError, r"edge_index \(2, edges\)"),
        ((x[None], edge_index, vectors), ValueError, "join the graphs"),
        ((x, edge_index, vectors[:NODES]), ValueError, "edge_vectors"),
        ((x, edge_index.double(), vectors), TypeError, "integers"),
        ((x, edge_index - 1, vectors), IndexError, "from -1"),
        ((x[:5], edge_index, vectors), IndexError, "5 nodes"),
    ]:
        with pytest.raises(kind, match=message):
            module(*arguments)
    with pytest.raises(ValueError, match="cutoff must be a positive"):
        eq.EquivGraphConv("0e", "0e", cutoff=0)
    with pytest.raises(ValueError, match="edges could not matter"):
        eq.EquivGraphConv("0e", "0o", cutoff=1)
    with pytest.raises(ValueError, match="Pass `space=`"):
        eq.EquivGraphConv(*[group("S4").standard_representation] * 2, cutoff=1)
    with pytest.warns(eq.DeadOutputWarning, match="up to degree 1"):
        eq.EquivGraphConv("0e", "0e + 2e", cutoff=1, max_degree=1)
