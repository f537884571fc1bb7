"""Groups, representations and oracles that the tests share."""

import warnings
from functools import cache

import numpy as np
import pytest
import scipy.linalg
import torch

import eqlayers as eq
from eqlayers import groups

QUATERNION_I = [[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 0, -1], [0, 0, 1, 0]]
QUATERNION_J = [[0, 0, -1, 0], [0, 0, 0, 1], [1, 0, 0, 0], [0, -1, 0, 0]]

FINITE = {
    "C1": (lambda: groups.cyclic(1), 1),
    "C2": (lambda: groups.cyclic(2), 2),
    "C3": (lambda: groups.cyclic(3), 3),
    "C8": (lambda: groups.cyclic(8), 8),
    "D4": (lambda: groups.dihedral(4), 8),
    "D5": (lambda: groups.dihedral(5), 10),
    "Q8": (lambda: groups.from_generators([QUATERNION_I, QUATERNION_J]), 8),
    "Q8xC3": (lambda: groups.product(group("Q8"), group("C3")), 24),
    "C2xC2": (lambda: groups.product(group("C2"), group("C2")), 4),
    "S4": (lambda: groups.symmetric(4), 24),
    "T": (groups.tetrahedral, 12),
    "Td": (lambda: groups.tetrahedral(reflections=True), 24),
    "O": (groups.octahedral, 24),
    "Oh": (lambda: groups.octahedral(reflections=True), 48),
    "I": (groups.icosahedral, 60),
}
CONTINUOUS = {
    "SO2": lambda: groups.special_orthogonal(2),
    "O2": lambda: groups.orthogonal(2),
    "SO3": lambda: groups.special_orthogonal(3),
    "O3": lambda: groups.orthogonal(3),
    "S3xO2": lambda: groups.product(groups.symmetric(3), group("O2")),
}


@cache
def group(name):
    return FINITE[name][0]() if name in FINITE else CONTINUOUS[name]()


def escnn(module="group"):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip(f"escnn.{module}")


def rotated(rep, rng):
    """An equivalent representation in random coordinates."""
    rotation = np.linalg.qr(rng.normal(size=(rep.size, rep.size)))[0]
    return rep.group.representation([rotation @ rep(g) @ rotation.T for g in rep.group.generators])


def random_rep(G, rng, max_size=40):
    """A sum of random fields, sometimes with shuffled coordinates."""
    V = G.standard_representation
    pool = [G.trivial_representation, V, rotated(V, rng), G.pseudoscalar_representation, V.tensor(V)]
    pool += [G.regular_representation] if G.is_finite else []
    pool = [rep for rep in pool if rep.size <= max_size]
    rep = V
    for k in rng.integers(len(pool), size=4):
        rep = pool[k] + rep if rep.size + pool[k].size <= max_size else rep
    return rep[rng.permutation(rep.size)] if rng.random() < 0.4 else rep


def null_space_basis(pairs):
    """Orthonormal columns that span the flattened W with `out @ W == W @ in` for each (in, out) pair."""
    rows = [np.kron(b, np.eye(len(a))) - np.kron(np.eye(len(b)), a.T) for a, b in pairs]
    values, vectors = scipy.linalg.eigh(sum(row.T @ row for row in rows))
    return vectors[:, values < 1e-8]


@cache
def layer_rep(name):
    """Regular, mixed, interleaved, shuffled and continuous cases, each with an even number of every field."""
    if name == "regular":
        return 4 * group("D4").regular_representation
    if name == "mixed":
        G = group("C3")
        return 2 * G.regular_representation + 2 * G.standard_representation + 2 * G.trivial_representation
    if name == "interleaved":
        G = group("Q8")
        return 2 * (G.standard_representation + G.trivial_representation + G.regular_representation)
    if name == "O3":
        G = group("O3")
        return (4 * G.standard_representation + 2 * G.trivial_representation)[np.random.default_rng(0).permutation(14)]
    if name == "cloud":
        G = group("S3xO2")
        points, plane = (G.lift(factor.standard_representation) for factor in G.factors)
        return 2 * points.tensor(plane + G.trivial_representation)
    if name == "S30":
        return 2 * groups.symmetric(30).standard_representation
    if name == "escnn-SO3":
        G = escnn().so3_group()
        return eq.direct_sum([G.standard_representation(), G.irrep(0), G.irrep(2)] * 2)
    G = escnn().o2_group()
    return eq.direct_sum([G.irrep(1, 1), G.irrep(0, 0), G.irrep(1, 2), G.irrep(1, 0)] * 2)


LAYER_REPS = ["regular", "mixed", "interleaved", "O3", "cloud", "S30", "escnn-SO3", "escnn-O2"]

# Every public module. A new layer joins the equivariance and conformance suites with one line here.
WITH_STORAGE = {
    "EquivLinear": lambda rep, **kw: eq.EquivLinear(rep, rep + rep, **kw),
    "EquivMLP": lambda rep, **kw: eq.EquivMLP(rep, rep, [16], activation="gelu", norm="layer", dropout=0.2, **kw),
    "EquivBilinear": lambda rep, **kw: eq.EquivBilinear(rep, rep + rep, rep, channels=2, **kw),
    "EquivMultiheadAttention": lambda rep, **kw: eq.EquivMultiheadAttention(rep, 2, 0.2, rotary=True, **kw),
    "EquivTransformerEncoderLayer": lambda rep, **kw: eq.EquivTransformerEncoderLayer(rep, 2, 16, 0.2, "gelu", **kw),
    "EquivTransformerDecoderLayer": lambda rep, **kw: eq.EquivTransformerDecoderLayer(
        rep, 2, 16, 0.2, "silu", norm_first=True, memory_rep=rep + rep, **kw
    ),
}
WITHOUT_STORAGE = {
    "EquivActivation": lambda rep, **kw: eq.EquivActivation(rep, "silu", **kw),
    "EquivDropout": lambda rep, **kw: eq.EquivDropout(rep, 0.3, **kw),
    "EquivLayerNorm": eq.EquivLayerNorm,
    "EquivRMSNorm": eq.EquivRMSNorm,
    "EquivBatchNorm1d": eq.EquivBatchNorm1d,
    "InvariantPool": eq.InvariantPool,
    "EquivPositionalEmbedding": lambda rep, **kw: eq.EquivPositionalEmbedding(rep, 32, **kw),
    "EquivRotaryEmbedding": eq.EquivRotaryEmbedding,
}
MODULES = [*WITH_STORAGE, *(f"{name}:dense" for name in WITH_STORAGE), *WITHOUT_STORAGE]


def build(case, rep, **options):
    name, _, storage = case.partition(":")
    return (WITH_STORAGE | WITHOUT_STORAGE)[name](rep, **options, **({"storage": storage} if storage else {}))


def force_path(monkeypatch, path):
    saving = 1e9 if path == "block" else -1e9
    monkeypatch.setattr(eq.GroupHomomorphismBasis, "block_saving", lambda self, *args, **kwargs: saving)


@torch.no_grad()
def randomize(module):
    """Move every parameter off its default, which is often too symmetric to show a fault."""
    for parameter in module.parameters():
        parameter.add_(0.2 * torch.randn_like(parameter))
    return eq.project_(module)


def inputs_for(module, *leading, **options):
    return tuple(torch.randn(*leading, rep.size, **options) for rep in module.input_reps)


def first(output):
    return output[0] if isinstance(output, tuple) else output


def relative(actual, expected):
    return float(((actual - expected).norm() / expected.norm()).detach())


def fit(model, target, sizes, steps, owner=None):
    """The fraction of the target's variance that is left unexplained on new samples."""
    optimizer = torch.optim.Adam((owner or model).parameters(), lr=0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        inputs = [torch.randn(256, size) for size in sizes]
        loss = (model(*inputs) - target(*inputs)).square().mean() / target(*inputs).var()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return loss.item()


def stored_error(layer):
    """The equivariance error of a dense layer's parameters as they are stored."""
    parameters = [parameter.detach().clone() for parameter in layer.parameters()]
    x = torch.randn(16, layer.in_features).to(parameters[0])
    return eq.equivariance_error(
        lambda x: torch.nn.functional.linear(x, *parameters), layer.in_rep, layer.out_rep, inputs=x
    )


class ReadsWeights(torch.nn.Module):
    """A user's module that uses its layers in every way but calling them."""

    def __init__(self, rep, storage="coefficients"):
        super().__init__()
        self.in_rep = self.out_rep = rep
        self.layer = eq.EquivLinear(rep, rep, storage=storage)
        self.mlp = eq.EquivMLP(rep, rep, [16], storage=storage)
        self.basis = eq.GroupHomomorphismBasis(rep, rep)
        self.theta = torch.nn.Parameter(self.basis.initialize_params())

    def forward(self, x):
        x = (
            torch.nn.functional.linear(x, self.layer.weight, self.layer.bias)
            / (self.layer.in_features * self.mlp.out_rep.size) ** 0.25
        )
        x = x + self.mlp(x) + self.mlp.layers[:2](x) @ self.mlp.layers[-1].weight.T
        matrices = self.basis(x.square().mean(-1, keepdim=True).tanh() * self.theta)  # One for each sample.
        x = (matrices @ x.unsqueeze(-1)).squeeze(-1) + self.basis.linear(x, self.theta)
        return x @ self.layer.basis.orthogonal_projection(self.layer.weight.square())
