import copy
import pickle
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from zoo import group, layer_rep, randomize

import eqlayers as eq


def scalars(count):
    return count * group("C1").trivial_representation


@torch.no_grad()
def copy_attention(ours, theirs):
    layers = (ours.q_proj, ours.k_proj, ours.v_proj)
    if theirs.in_proj_weight is None:
        for layer, name in zip(layers, "qkv"):
            getattr(theirs, f"{name}_proj_weight").copy_(layer.weight)
    else:
        theirs.in_proj_weight.copy_(torch.cat([layer.weight for layer in layers]))
    theirs.in_proj_bias.copy_(torch.cat([layer.bias for layer in layers]))
    theirs.out_proj.load_state_dict({"weight": ours.out_proj.weight, "bias": ours.out_proj.bias})
    if theirs.bias_k is not None:
        theirs.bias_k.copy_(ours.extra_tokens()[0])
        theirs.bias_v.copy_(ours.extra_tokens()[1])


PADDING = torch.tensor([[False] * 5, [False, False, False, True, True], [False, True, False, False, False]])
CAUSAL = torch.ones(5, 5, dtype=torch.bool).triu(1)
CALLS = [
    {},
    {"need_weights": False},
    {"average_attn_weights": False, "key_padding_mask": PADDING},
    {"attn_mask": torch.linspace(-2, 2, 150).view(6, 5, 5), "need_weights": False},
    {"attn_mask": CAUSAL, "is_causal": True, "key_padding_mask": PADDING, "need_weights": False},
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("options", [{}, {"batch_first": False}, {"add_bias_kv": True, "add_zero_attn": True}])
@pytest.mark.parametrize("storage", ["coefficients", "dense"])
def test_on_scalars_it_is_torchs_attention(call, options, storage, path):
    options = {"batch_first": True} | options
    ours = randomize(eq.EquivMultiheadAttention(scalars(8), 2, storage=storage, **options))
    theirs = nn.MultiheadAttention(8, 2, **options)
    copy_attention(ours, theirs)
    x, y = torch.randn(2, 3, 5, 8) if options["batch_first"] else torch.randn(2, 5, 3, 8)
    for inputs in ((x, x, x), (x, y, y)):
        assert_close(ours(*inputs, **call), theirs(*inputs, **call))
    assert_close(eq.freeze(ours)(x, y, y, **call), theirs(x, y, y, **call))


def test_unbatched_cross_attention_with_other_widths(path):
    ours = randomize(eq.EquivMultiheadAttention(scalars(8), 4, key_rep=scalars(3), value_rep=scalars(6)))
    theirs = nn.MultiheadAttention(8, 4, kdim=3, vdim=6)
    copy_attention(ours, theirs)
    inputs = torch.randn(2, 8), torch.randn(5, 3), torch.randn(5, 6)
    assert_close(ours(*inputs, PADDING[1]), theirs(*inputs, PADDING[1]))


@pytest.mark.parametrize("name", ["regular", "interleaved", "O3"])
@pytest.mark.parametrize("heads", [2, 3])
def test_fused_and_isotypic_shortcuts_change_nothing(name, heads, path):
    attention = randomize(eq.EquivMultiheadAttention(layer_rep(name), heads, dtype=torch.float64))
    x = torch.randn(3, 5, attention.in_rep.size, dtype=torch.float64)
    q, k, v = (
        nn.functional.linear(x, layer.weight, layer.bias).unflatten(-1, (heads, -1)).transpose(1, 2)
        for layer in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    weights = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(CAUSAL, -torch.inf).softmax(-1)
    expected = attention.out_proj((weights @ v).transpose(1, 2).flatten(2))
    assert_close(attention(x, x, x, is_causal=True), (expected, weights.mean(1)))
    assert_close(attention(x, x.clone(), x.clone(), is_causal=True, need_weights=False)[0], expected)
    assert eq.equivariance_error(attention, inputs=x) < 1e-12


def test_a_query_with_nothing_to_attend_to_gives_no_nan():
    attention, x = eq.EquivMultiheadAttention(layer_rep("regular"), 2), torch.randn(1, 3, 32)
    for need_weights in (True, False):
        assert not attention(x, x, x, torch.ones(1, 3, dtype=torch.bool), need_weights)[0].any()


def test_errors_name_their_cause():
    rep, x = layer_rep("regular"), torch.randn(3, 5, 32)
    with pytest.raises(ValueError, match="does not split into 3 heads"):
        eq.EquivMultiheadAttention(rep, 3, inner_rep=rep)
    with pytest.raises(ValueError, match=r"key_padding_mask of shape \[3, 5\], got \[5, 3\]"):
        eq.EquivMultiheadAttention(rep, 2)(x, x, x, PADDING.T)
    with pytest.raises(ValueError, match="at most 4 tokens"):
        eq.EquivPositionalEmbedding(rep, 4)(x)


def test_rotary_scores_depend_on_relative_position_alone():
    rotary = eq.EquivRotaryEmbedding(layer_rep("O3"))
    q, k = (rotary(vector.expand(6, -1)) for vector in torch.randn(2, 14))
    scores = q @ k.T
    assert_close(scores[1:, 1:], scores[:-1, :-1])
    assert scores[0].std() > 0.1


@pytest.mark.parametrize("norm_first", [False, True])
def test_on_scalars_the_layers_are_torchs(norm_first):
    options = {"dim_feedforward": 12, "batch_first": True, "norm_first": norm_first}
    x, memory = torch.randn(2, 3, 5, 8)
    for kind, arguments in (
        ("Encoder", (x, CAUSAL, PADDING)),
        ("Decoder", (x, memory, CAUSAL, None, PADDING, PADDING)),
    ):
        ours = randomize(getattr(eq, f"EquivTransformer{kind}Layer")(scalars(8), 2, **options)).eval()
        theirs = getattr(nn, f"Transformer{kind}Layer")(8, 2, **options).eval()
        for name, part in theirs.named_children():
            if isinstance(part, nn.MultiheadAttention):
                copy_attention(getattr(ours, name), part)
            else:
                part.load_state_dict({key: getattr(getattr(ours, name), key) for key in part.state_dict()})
        assert_close(ours(*arguments), theirs(*arguments))


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("storage", ["coefficients", "dense"])
def test_layers_stack_in_torchs_containers(training, storage):
    rep = layer_rep("O3")
    encoder = nn.TransformerEncoder(eq.EquivTransformerEncoderLayer(rep, 2, 16, storage=storage), 2)
    decoder = nn.TransformerDecoder(eq.EquivTransformerDecoderLayer(rep, 2, 16, storage=storage), 2)
    model = randomize(nn.ModuleList([encoder, decoder])).train(training)

    def function(x, parts=model):
        return parts[1](x, parts[0](x, src_key_padding_mask=PADDING), tgt_mask=CAUSAL)

    x = torch.randn(3, 5, rep.size)
    with torch.no_grad():
        assert eq.equivariance_error(function, rep, rep, inputs=x) < 1e-5
        assert_close(function(x, eq.freeze(model)), function(x, model.eval()), rtol=1e-4, atol=1e-4)


PROJECTIONS = ["q_proj", "k_proj", "v_proj", "out_proj"]


class Doubled(eq.EquivLinear):
    def forward(self, input):
        return 2 * super().forward(input)


def by_hook(attention, name):
    getattr(attention, name).register_forward_hook(lambda module, inputs, output: 2 * output)


def by_subclass(attention, name):
    getattr(attention, name).__class__ = Doubled


def by_wrapper(attention, name):
    layer = getattr(attention, name)
    doubling = eq.EquivLinear(layer.out_rep, layer.out_rep, init="identity", gain=2)
    setattr(attention, name, nn.Sequential(layer, doubling))


@pytest.mark.parametrize("name", PROJECTIONS)
@pytest.mark.parametrize("double", [by_hook, by_subclass, by_wrapper])
def test_whatever_stands_in_for_a_projection_runs(name, double, path):
    attention, x = randomize(eq.EquivMultiheadAttention(layer_rep("regular"), 2)), torch.randn(3, 5, 32)
    expected = copy.deepcopy(attention)
    for parameter in getattr(expected, name).parameters():
        parameter.data *= 2
    double(attention, name)
    assert_close(attention(x, x, x), expected(x, x, x), rtol=1e-4, atol=1e-4)


def test_hooks_see_the_users_coordinates_at_any_batch_size():
    attention = eq.EquivMultiheadAttention(32 * group("D4").regular_representation, 4)
    seen = []
    with nn.modules.module.register_module_forward_hook(lambda module, _, y: seen.append((module, y))):
        for batch in (1, 64):
            x = torch.randn(batch, 4, 256)
            attention(x, x, x)
            assert_close(dict(seen)[attention.q_proj], x @ attention.q_proj.weight.T, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("options", [{}, {"add_bias_kv": True}, {"rotary": True, "batch_first": False}])
def test_all_masks_apply_together_live_and_frozen(need_weights, options):
    attention = randomize(eq.EquivMultiheadAttention(layer_rep("O3"), 2, **options))
    x, bias = torch.randn(5, 5, 14), torch.randn(5, 5)
    padding = torch.cat([PADDING, torch.ones(1, 5, dtype=torch.bool), CAUSAL[1:2]])
    expected = attention(x, x, x, padding, need_weights, bias.masked_fill(CAUSAL, -torch.inf))
    assert expected[0].isfinite().all()
    assert not torch.allclose(attention(x, x, x, padding, need_weights, bias)[0], expected[0], atol=0.01)
    for module in (attention, eq.freeze(attention)):
        assert_close(module(x, x, x, padding, need_weights, bias, is_causal=True), expected, rtol=1e-4, atol=1e-4)


def test_a_frozen_encoder_layer_takes_all_that_the_live_one_does():
    layer, x = randomize(eq.EquivTransformerEncoderLayer(layer_rep("O3"), 2, 16)).eval(), torch.randn(2, 3, 5, 14)
    frozen = copy.deepcopy(pickle.loads(pickle.dumps(eq.freeze(layer))))
    assert_close(frozen(x, is_causal=True), layer(x, CAUSAL), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("make", [partial(eq.EquivPositionalEmbedding, max_len=5), eq.EquivRotaryEmbedding])
def test_positions_follow_the_tokens_of_sequence_first_input(make):
    first, second = make(layer_rep("O3")), make(layer_rep("O3"), batch_first=False)
    second.load_state_dict(first.state_dict())
    x = torch.randn(7, 5, 14)
    for module in (second, eq.freeze(second)):
        assert_close(module(x.transpose(0, 1)), first(x).transpose(0, 1))
