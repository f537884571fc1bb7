"""The constructor calls behind fixtures/format_1_models.pt, which 750ae70 wrote. Never change or regenerate it.

For each name, the fixture holds a `state_dict` after a few steps of Adam, inputs, the outputs in eval mode, Adam's
state, and the outputs after one further `step`.
"""

import torch
from torch import nn

import eqlayers as eq

O3 = eq.groups.orthogonal(3)
S, V, P = O3.trivial_representation, O3.standard_representation, O3.pseudoscalar_representation


def swappable(count):
    """The points, and a vector at each point, of S_count x O(3); and its pseudoscalar."""
    Sn = eq.groups.symmetric(count)
    G = eq.groups.product(Sn, O3)
    points = G.lift(Sn.standard_representation)
    return points, points.tensor(G.lift(V)), G.lift(P)


def cross_products():
    _, vectors, pseudoscalar = swappable(2)
    return eq.EquivMLP(3 * vectors, vectors.tensor(pseudoscalar), [48, 48])


def tetris():
    _, vectors, pseudoscalar = swappable(4)
    return eq.EquivMLP(vectors, pseudoscalar + vectors, [40, 40, 40])


def on_vectors(G, width, **options):
    vector = G.standard_representation
    return eq.EquivMLP(2 * vector + G.trivial_representation, vector, [width, width], **options)


def encoder_stack():
    layer = eq.EquivTransformerEncoderLayer(4 * S + 2 * V, 2, 16, 0.0, "gelu", norm_first=True)
    return nn.Sequential(
        eq.EquivPositionalEmbedding(layer.in_rep, 8), nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    )


MODELS = {
    "O(3)": lambda: eq.EquivMLP(2 * V, V, [24] * 4),
    "O(3), layer norm": lambda: eq.EquivMLP(2 * V, S, [24, 24], norm="layer"),
    "O(3), RMS norm": lambda: eq.EquivMLP(2 * V + S, V, [24, 24], activation="gelu", norm="rms"),
    "O(3), batch norm": lambda: eq.EquivMLP(2 * V, V, [24, 24], norm="batch"),
    "O(3), dense": lambda: eq.EquivMLP(2 * V, V, [12, 12], storage="dense"),
    "O(3), learned activation": lambda: eq.EquivMLP(2 * V, V, [24], activation=nn.PReLU()),
    "O(3), chosen fields": lambda: eq.EquivMLP(2 * V, S, [8 * S + 4 * V, 6 * S], norm="layer"),
    "O(3), volumes": lambda: eq.EquivMLP(4 * V, 4 * P, [32] * 3),
    "O(3), inertia": lambda: eq.EquivMLP(5 * S + 5 * V, V.tensor(V), [32, 32], activation="gelu"),
    "O(5)": lambda: on_vectors(eq.groups.orthogonal(5), 24),
    "SO(2)": lambda: on_vectors(eq.groups.special_orthogonal(2), 16),
    "S2 x O(3)": cross_products,
    "S4 x O(3)": tetris,
    "Oh, narrow": lambda: on_vectors(eq.groups.octahedral(reflections=True), 32),
    "Ih, narrow": lambda: on_vectors(eq.groups.icosahedral(reflections=True), 32),
    "D100, narrow": lambda: on_vectors(eq.groups.dihedral(100), 16),
    "S6, layer norm": lambda: on_vectors(eq.groups.symmetric(6), 24, norm="layer"),
    "layer norm": lambda: eq.EquivLayerNorm(3 * S + 2 * V + 2 * S),
    "encoder layer, O(3)": lambda: eq.EquivTransformerEncoderLayer(4 * S + 2 * V, 2, 16, 0.0),
    "encoder layer, D4": lambda: eq.EquivTransformerEncoderLayer(
        2 * eq.groups.dihedral(4).regular_representation, 2, 16, 0.0
    ),
    "decoder layer, O(3)": lambda: eq.EquivTransformerDecoderLayer(4 * S + 2 * V, 2, 16, 0.0, memory_rep=S + V),
    "encoder stack": encoder_stack,
}


def step(model, optimizer, inputs):
    optimizer.zero_grad()
    (model.train()(*inputs) - 1).square().mean().backward()
    optimizer.step()


def adam(model):
    return torch.optim.Adam(model.parameters(), lr=0.01, eps=1e-3)
