"""Attention with features of pairs, and the checker's translations and permutations."""

import pytest
import torch
from torch.testing import assert_close
from zoo import group, randomize

import eqlayers as eq

O3 = group("O3")
SCALAR, VECTOR = O3.irrep(0), O3.irrep(1)
TOKEN, PAIR = 4 * SCALAR + 2 * VECTOR, VECTOR + 2 * SCALAR


def test_pairs_bias_the_scores_and_join_the_values():
    attention = randomize(eq.EquivMultiheadAttention(TOKEN, 2, pair_rep=PAIR))
    x, memory, pairs = torch.randn(3, 4, 10), torch.randn(3, 6, 10), torch.randn(3, 4, 6, 5)
    padding = torch.arange(6) >= torch.tensor([[6], [3], [1]])
    q, k, v = (
        own.unflatten(-1, (2, 5)) for own in (attention.q_proj(x), attention.k_proj(memory), attention.v_proj(memory))
    )
    scores = torch.einsum("bihd,bjhd->bhij", q, k) / 5**0.5 + torch.einsum(
        "bijs,hs->bhij", pairs[..., 3:], attention.pair_bias
    )
    weights = scores.masked_fill(padding[:, None, None], -torch.inf).softmax(-1)
    mixed = torch.einsum("bhij,bjhd->bihd", weights, v), torch.einsum("bhij,bijd->bihd", weights, pairs)
    expected = attention.out_proj(torch.cat([own.flatten(2) for own in mixed], -1))
    assert_close(attention(x, memory, memory, padding, pairs=pairs), (expected, weights.mean(1)))
    assert_close(attention(x, memory, memory, padding, False, pairs=pairs)[0], expected)


@pytest.mark.parametrize("options", [{}, {"add_bias_kv": True, "add_zero_attn": True}, {"storage": "dense"}])
@pytest.mark.parametrize("pair", [PAIR, VECTOR])
def test_attention_with_pairs_is_equivariant_and_causal(pair, options):
    attention = randomize(eq.EquivMultiheadAttention(TOKEN, 2, pair_rep=pair, **options))
    x, pairs = torch.randn(2, 5, 10), torch.randn(2, 5, 5, pair.size)
    eq.assert_equivariant(attention, inputs=(x, x, x, None, False, None, True, True, pairs))
    later = pairs + torch.ones(5, 5).triu(1)[..., None]
    assert_close(*(attention(x, x, x, is_causal=True, pairs=own) for own in (pairs, later)))


class Cloud(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = randomize(eq.EquivTransformerEncoderLayer(TOKEN, 2, 16, 0.0, pair_rep=PAIR))

    def forward(self, x, positions):
        relative = positions.unsqueeze(-3) - positions.unsqueeze(-2)
        squares = relative.square().sum(-1, keepdim=True)
        return self.layer(x, pairs=torch.cat([relative, squares, (-squares).exp()], -1))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The TorchScript type system")
def test_a_transformer_of_pairs_ignores_translations_in_every_form():
    model, inputs = Cloud(), (torch.randn(2, 7, 10), torch.randn(2, 7, 3))
    options = {"inputs": inputs, "translate": 1, "permute": True}
    eq.assert_equivariant(model, (TOKEN, VECTOR), TOKEN, **options)
    assert eq.equivariance_report(model, (TOKEN, VECTOR), TOKEN, **options).first_broken is None
    for twin in (eq.freeze(model), torch.jit.script(model), torch.compile(model, fullgraph=True, backend="eager")):
        assert_close(twin(*inputs), model(*inputs), rtol=1e-4, atol=1e-4)


def test_pairs_that_do_not_fit_are_refused():
    x, pairs = torch.randn(2, 5, 10), torch.randn(2, 5, 5, 5)
    plain, paired = (eq.EquivMultiheadAttention(TOKEN, 2, pair_rep=own) for own in (None, PAIR))
    for attention in (plain, eq.freeze(plain)):
        with pytest.raises(TypeError, match="Build it with `pair_rep`"):
            attention(x, x, x, pairs=pairs)
    with pytest.raises(TypeError, match="each call needs `pairs`"):
        paired(x, x, x)
    with pytest.raises(ValueError, match=r"shape \[2, 5, 5, 5\]"):
        paired(x, x, x, pairs=pairs[0])


def centred(x):
    return x - x.mean(-2, keepdim=True)


def test_the_checker_tells_what_moves_with_a_translation():
    eq.assert_equivariant(centred, VECTOR, VECTOR, translate=True, permute=True)
    with pytest.raises(AssertionError, match="under a translation"):
        eq.assert_equivariant(lambda x: 2 * x, VECTOR, VECTOR, translate=True)
    state = eq.direct_sum({"mass": SCALAR, "position": VECTOR, "velocity": VECTOR})

    def step(x, drag=0.0):
        mass, position, velocity = state.split(x).values()
        return torch.cat([mass, position + velocity, velocity - centred(position) * mass - drag * position], -1)

    eq.assert_equivariant(step, state, state, translate="position")
    assert eq.equivariance_error(lambda x: step(x, 0.01), state, state, translate="position") > 1e-3
    for translate, message in (
        (True, "exactly one vector"),
        ("place", "neither"),
        (0, "Name that part"),
        (1, "neither"),
    ):
        with pytest.raises(ValueError, match=message):
            eq.equivariance_error(step, state, state, translate=translate)


def test_the_checker_renumbers_points_pairs_and_masks():
    x, kinds = torch.randn(2, 6, 3), torch.randint(3, (2, 6))

    def function(x, kinds):
        weighted = x * kinds[..., None]
        return weighted, weighted.sum(1), x @ weighted.mT

    eq.assert_equivariant(function, VECTOR, (VECTOR, VECTOR), inputs=(x, kinds), permute=True)
    for wrong in (lambda x: x.cumsum(1), lambda x: x[:, 0]):
        eq.assert_equivariant(wrong, VECTOR, VECTOR, inputs=x)
        with pytest.raises(AssertionError, match="under a permutation"):
            eq.assert_equivariant(wrong, VECTOR, VECTOR, inputs=x, permute=True)


@pytest.mark.parametrize("batch_first", [True, False])
def test_tokens_are_found_in_either_layout_with_a_shared_mask(batch_first):
    inputs = torch.randn((3, 7, 10) if batch_first else (7, 3, 10)), torch.randn(7, 7)
    plain, ordered = (
        eq.EquivTransformerEncoderLayer(TOKEN, 1, 16, 0.0, batch_first=batch_first, rotary=own) for own in (False, True)
    )
    eq.assert_equivariant(plain, inputs=inputs, permute=True, translate=None)
    assert eq.equivariance_error(ordered, inputs=inputs, permute=True) > 0.01


def test_edges_may_be_two_vectors():
    inputs = torch.randn(6, 3), *torch.randint(6, (2, 20))
    eq.assert_equivariant(lambda x, i, j: x.index_add(0, i, x[j]), VECTOR, VECTOR, inputs=inputs, permute=True)
