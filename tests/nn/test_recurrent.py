import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map
from zoo import group, layer_rep, randomize

import eqlayers as eq

KINDS = pytest.mark.parametrize("kind", [eq.EquivGRU, eq.EquivLSTM])
SETTINGS = [{}, {"num_layers": 2, "bidirectional": True}, {"num_layers": 3, "batch_first": True, "bias": False}]


def state_for(layer, *batch):
    states = [torch.randn(layer.num_layers * (1 + layer.bidirectional), *batch, layer.hidden_size) for _ in range(2)]
    return tuple(states) if isinstance(layer, eq.EquivLSTM) else states[0]


@KINDS
@pytest.mark.parametrize("settings", SETTINGS)
def test_on_trivial_fields_it_is_torchs(kind, settings, path):
    scalar, plain = group("D4").trivial_representation, kind.counterpart(3, 5, **settings)
    layer = kind(3 * scalar, 5 * scalar, **settings)
    assert not layer.load_state_dict(plain.state_dict(), strict=False).unexpected_keys
    assert_close(layer.weight_hh_l0, plain.weight_hh_l0)
    x = torch.randn(4, 4, 3, requires_grad=True)
    packed = pack_sequence([torch.randn(length, 3) for length in (2, 5, 1, 5)], enforce_sorted=False)
    for arguments in [(x,), (x, state_for(layer, 4)), (x[0], state_for(layer)), (packed, state_for(layer, 4))]:
        assert_close(layer(*arguments), plain(*arguments))
    slopes = [torch.autograd.grad(sum(y.sin().sum() for y in tree_leaves(f(x))), x) for f in (layer, plain)]
    assert_close(*slopes)


@KINDS
@pytest.mark.parametrize("name", ["regular", "mixed", "O3"])
def test_the_state_moves_with_the_input(kind, name, path):
    rep = layer_rep(name)
    layer = randomize(kind(rep, 2 * rep, 2, bidirectional=True))
    g, x, state = rep.group.sample(), torch.randn(6, 3, rep.size), state_for(layer, 3)

    def moved(tensor):
        return tensor @ torch.tensor((tensor.shape[-1] // rep.size * rep)(g), dtype=torch.float32).T

    assert_close(layer(*tree_map(moved, (x, state))), tree_map(moved, layer(x, state)), rtol=1e-4, atol=1e-5)
    eq.assert_equivariant(layer, inputs=(x, state))
    assert not torch.allclose(layer(moved(x), state)[0], moved(layer(x, state)[0]), atol=0.01)


@KINDS
@pytest.mark.parametrize("name", ["regular", "O3"])
def test_steps_add_up_to_the_sequence_also_when_frozen(kind, name):
    rep = layer_rep(name)
    layer, x = randomize(kind(rep, rep, 2)), torch.randn(5, 3, rep.size)
    frozen = eq.freeze(layer)
    assert (type(frozen) is kind.counterpart) == (name == "regular")
    for each in (layer, frozen):
        state, outputs = None, []
        for step in x.split(1):
            output, state = each(step, state)
            outputs.append(output)
        assert_close((torch.cat(outputs), state), layer(x))


@KINDS
def test_weights_are_formed_once_for_a_sequence(kind, monkeypatch):
    calls, form = [], eq.GroupHomomorphismBasis.scaled_matrix
    monkeypatch.setattr(eq.GroupHomomorphismBasis, "scaled_matrix", lambda *given: calls.append(1) or form(*given))
    for rep in map(layer_rep, ("regular", "O3")):
        kind(rep, rep)(torch.randn(20, 2, rep.size))
    assert len(calls) == 4


@KINDS
def test_it_starts_at_the_size_of_torchs(kind):
    regular = group("D4").regular_representation
    layer, plain = kind(4 * regular, 16 * regular), kind.counterpart(32, 128)
    for name in ("weight_ih_l0", "weight_hh_l0"):
        assert getattr(layer, name).std().item() == pytest.approx(getattr(plain, name).std().item(), rel=0.1)


@KINDS
def test_a_state_of_vectors_learns_to_remember(kind):
    G = group("O3")
    vector = G.standard_representation
    hidden = 4 * G.trivial_representation + 4 * vector
    layer, readout = kind(G.trivial_representation + vector, hidden), eq.EquivLinear(hidden, vector)
    optimizer = torch.optim.Adam(nn.ModuleList([layer, readout]).parameters(), lr=0.05)
    for _ in range(120):
        x = torch.randn(4, 64, 4)
        x[..., 0] = torch.tensor([1.0, 0, 0, 0])[:, None]
        loss = (readout(layer(x)[0][-1]) - x[0, :, 1:]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.1


def test_bad_input_is_named():
    rep = layer_rep("regular")
    layer, x = eq.EquivLSTM(rep, rep), torch.randn(5, 3, 32)
    for arguments, cause in [
        ((x, torch.zeros(1, 3, 32)), "2 state"),
        ((x, (torch.zeros(1, 5, 32),) * 2), r"\(1, 3, 32\)"),
        ((x[None],), "time, batch"),
        ((x[:0],), "some steps"),
    ]:
        with pytest.raises(ValueError, match=cause):
            layer(*arguments)
    with pytest.warns(eq.DeadOutputWarning, match="the state lacks"):
        eq.EquivGRU(rep, 8 * rep.group.trivial_representation)


def test_the_checker_takes_states_as_users_declare_them():
    rep = eq.groups.dihedral(4).regular_representation
    lstm, x, state = eq.EquivLSTM(rep, 2 * rep), torch.randn(3, 2, 8), torch.randn(1, 2, 16)
    eq.assert_equivariant(lstm, rep, 2 * rep)
    nested = 2 * rep, 2 * rep
    eq.assert_equivariant(lambda *own: lstm(*own), (rep, nested), (2 * rep, nested), inputs=(x, (state, state)))
    with pytest.raises(AssertionError, match="which has no representation"):
        eq.assert_equivariant(lambda x: lstm(x), rep, 2 * rep)
    with pytest.raises(ValueError, match="time axis stays"):
        lstm(x[0], (state, state))
