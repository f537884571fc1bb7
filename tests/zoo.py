"""Groups, representations and oracles that the tests share."""

import warnings
from functools import cache

import numpy as np
import pytest
import scipy.linalg
import torch

import eqlayers as eq
from eqlayers import groups
from eqlayers.nn import convolution
from eqlayers.plans.cost import Time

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


def e3nn(module="o3"):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip(f"e3nn.{module}")


def rotated(rep, rng):
    """An equivalent representation in random coordinates."""
    rotation = np.linalg.qr(rng.normal(size=(rep.size, rep.size)))[0]
    return rep.group.representation([rotation @ rep(g) @ rotation.T for g in rep.group.generators])


def determinant(G):
    """`pseudoscalar_representation`, which warns that Q8 could be a group of joint matrices."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return G.pseudoscalar_representation


def random_rep(G, rng, max_size=40):
    """A sum of random fields, sometimes with shuffled coordinates."""
    V = G.standard_representation
    pool = [G.trivial_representation, V, rotated(V, rng), determinant(G), V.tensor(V)]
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
    if name in ("mixed", "C8"):
        G = group("C3" if name == "mixed" else "C8")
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


def grid_for(rep, axes):
    """Some action of the representation's group on a grid of so many axes, which moves it if the group can."""
    G = rep.symmetry
    if not hasattr(G, "degree"):
        return axes * G.trivial_representation
    if G.degree == axes:
        return G.standard_representation
    sign = determinant(G)
    return G.standard_representation + sign if (G.degree, axes) == (2, 3) else axes * sign


def on_grid(name, axes, *arguments, sides=1, **fixed):
    """A layer on a grid. Only the identity of C3 would keep that, so C8 stands in."""

    def make(rep, **options):
        rep = layer_rep("C8") if rep is layer_rep("mixed") else rep
        reps = [rep, rep + rep][:sides]
        return getattr(eq, name)(*reps, *arguments, grid=grid_for(rep, axes), **fixed, **options)

    return make


def restriction(rep, **options):
    G = rep.group
    subgroup = groups.subgroup(G, G.generators[:1]) if hasattr(G, "degree") else G.subgroup_trivial_id
    return eq.EquivRestriction(rep, subgroup, **options)


class NormalOfTensors(eq.EquivNormal):
    """`export` and `vmap` return no distribution."""

    def forward(self, mean):
        distribution = super().forward(mean)
        return distribution.mean * distribution.stddev


class AddedParameter(eq.InvariantParameter):
    input_reps = eq.EquivModule.input_reps

    def forward(self, x):
        self.check_input(x)
        return x + super().forward()


class ConvolutionOnRings(eq.EquivGraphConv):
    """Each token gets a message from the one before it, and one from itself."""

    def __init__(self, rep, **options):
        space = rep.symmetry.space or grid_for(rep, 2)
        super().__init__(rep, rep, cutoff=4.0, max_degree=1, radial_hidden=[4], space=space, **options)

    @property
    def input_reps(self):
        return self.in_rep, self.space

    def forward(self, x, vectors):
        self.check_input(x)
        rows, vectors = x.reshape(-1, self.in_rep.size), vectors.reshape(-1, self.space.size)
        nodes = torch.ones_like(rows[:, 0], dtype=torch.int64).cumsum(0) - 1
        before = nodes.reshape(x.shape[:-1]).roll(1, -1).flatten()
        edge_index = torch.stack([torch.cat([before, nodes]), torch.cat([nodes, nodes])])
        return super().forward(rows, edge_index, torch.cat([vectors, -0.5 * vectors])).reshape(x.shape)


def tensor_product(rep, **options):
    other = rep if rep.size < 50 else 2 * rep.symmetry.trivial_representation
    return eq.EquivTensorProduct(rep, other, rep, **options)


def fourier_activation(rep, **options):
    """A fine enough grid is exact for a square. The groups that it cannot sample have a stand-in."""
    can_sample = rep.symmetry.has_order_at_most(512) or rep.symmetry.space
    return eq.EquivFourierActivation(rep if can_sample else layer_rep("O3"), torch.square, tolerance=1e-12, **options)


def normalizer(rep, **options):
    module = eq.EquivNormalizer(rep, **options)
    if not module.count.is_meta:
        module.update(1 + 2 * torch.randn(20, rep.size, generator=torch.Generator().manual_seed(0)))
    return module


SIDE = 4
"""Of the grids that the layers below are given."""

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
    "EquivGRU": lambda rep, **kw: eq.EquivGRU(rep, rep, 2, batch_first=True, dropout=0.2, **kw),
    "EquivLSTM": lambda rep, **kw: eq.EquivLSTM(rep, rep, batch_first=True, bidirectional=True, **kw),
    "EquivFiLM": lambda rep, **kw: eq.EquivFiLM(rep, rep + rep, **kw),
    "EquivTensorProduct": tensor_product,
    "EquivGraphConv": ConvolutionOnRings,
    "EquivConv1d": on_grid("EquivConv1d", 1, 3, sides=2, padding=2, dilation=2, padding_mode="circular"),
    "EquivConv2d": on_grid("EquivConv2d", 2, 3, sides=2, padding=1),
    "EquivConv3d": on_grid("EquivConv3d", 3, 2, sides=2, stride=2),
    "EquivConvTranspose1d": on_grid("EquivConvTranspose1d", 1, 3, sides=2),
    "EquivConvTranspose2d": on_grid("EquivConvTranspose2d", 2, 4, sides=2, stride=2, padding=1),
    "EquivConvTranspose3d": on_grid("EquivConvTranspose3d", 3, 2, sides=2, padding=1),
    "EquivPatchEmbedding": on_grid("EquivPatchEmbedding", 2, SIDE, 2, sides=2),
    "EquivGridPositions": on_grid("EquivGridPositions", 2, 2, leading_tokens=1),
}
WITHOUT_STORAGE = {
    "EquivActivation": lambda rep, **kw: eq.EquivActivation(rep, "silu", **kw),
    "EquivGate": eq.EquivGate,
    "EquivFourierActivation": fourier_activation,
    "EquivDropout": lambda rep, **kw: eq.EquivDropout(rep, 0.3, **kw),
    "EquivLayerNorm": eq.EquivLayerNorm,
    "EquivRMSNorm": eq.EquivRMSNorm,
    "EquivBatchNorm1d": eq.EquivBatchNorm1d,
    "InvariantPool": eq.InvariantPool,
    "EquivPositionalEmbedding": lambda rep, **kw: eq.EquivPositionalEmbedding(rep, 32, **kw),
    "EquivRotaryEmbedding": eq.EquivRotaryEmbedding,
    "EquivNormalizer": normalizer,
    "EquivNormal": NormalOfTensors,
    "InvariantParameter": AddedParameter,
    "EquivBatchNorm2d": eq.EquivBatchNorm2d,
    "EquivBatchNorm3d": eq.EquivBatchNorm3d,
    "EquivAvgPool1d": on_grid("EquivAvgPool1d", 1, 2),
    "EquivAvgPool2d": on_grid("EquivAvgPool2d", 2, 4, 2, 1),
    "EquivAvgPool3d": on_grid("EquivAvgPool3d", 3, 2),
    "EquivMaxPool1d": on_grid("EquivMaxPool1d", 1, 3, 1, 1),
    "EquivMaxPool2d": on_grid("EquivMaxPool2d", 2, 2),
    "EquivMaxPool3d": on_grid("EquivMaxPool3d", 3, 2),
    "EquivUpsample": on_grid("EquivUpsample", 2, scale_factor=2, mode="bilinear"),
    "InvariantMaxPool": lambda rep, **kw: eq.InvariantMaxPool(rep, dim=-2, **kw),
    "EquivRestriction": restriction,
}
# Layers that differ from another only in their number of axes hold their weights as that one does.
DENSE = [name for name in WITH_STORAGE if not name.endswith(("1d", "3d"))]
MODULES = [*WITH_STORAGE, *(f"{name}:dense" for name in DENSE), *WITHOUT_STORAGE]
WITH_TWO_PATHS = [*list(WITH_STORAGE)[:11], "EquivConv1d", "EquivConv2d"]


def build(case, rep, **options):
    name, _, storage = case.partition(":")
    return (WITH_STORAGE | WITHOUT_STORAGE)[name](rep, **options, **({"storage": storage} if storage else {}))


def force_path(monkeypatch, path):
    saving = 1e9 if path == "block" else -1e9
    monkeypatch.setattr(eq.GroupHomomorphismBasis, "block_saving", lambda self, *args, **kwargs: saving)
    for kind in (eq.EquivGRU, eq.EquivLSTM):
        monkeypatch.setattr(kind, "least_saving", 0)
    monkeypatch.setattr(convolution, "_MIN_MIRRORED_CHANNELS", 0)
    monkeypatch.setattr(convolution, "mirror_saving", lambda plan: Time(saving, 0))


@torch.no_grad()
def randomize(module):
    """Move every parameter off its default, which is often too symmetric to show a fault."""
    for parameter in module.parameters():
        parameter.add_(0.2 * torch.randn_like(parameter))
    return eq.project_(module)


def inputs_for(module, *leading, **options):
    """A layer on a grid takes the first of the leading sizes as its batch."""
    axis, _, patches = module.placements[0]
    before = leading if axis == -1 and patches is None else (leading[0], module.tokens) if patches else leading[:1]
    return tuple(torch.randn(*before, rep.size, *[SIDE] * (-1 - axis), **options) for rep in module.input_reps)


def is_on_rows(module):
    return all(placement == (-1, None, None) for placement in module.placements)


def first(output):
    return output[0] if isinstance(output, tuple) else output


def export_onnx(module, x, path):
    """With a dynamic batch, by this torch's default exporter."""
    if torch.__version__ >= "2.9":
        torch.onnx.export(module, (x,), path, dynamic_shapes=[{0: torch.export.Dim("batch")}])
    else:
        torch.onnx.export(module, (x,), path, input_names=["x"], dynamic_axes={"x": [0]})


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


def moved_image(x, rep, g, position=None):
    """`(batch, size, *grid)` moved by `flip` and `permute`. x runs along the last axis, and y and z against theirs."""
    position = np.round(g if position is None else position).astype(int)
    axes = len(position)
    upright = x.flip(list(range(2, axes + 1))).permute(0, 1, *range(axes + 1, 1, -1))  # (batch, size, x, y, z)
    upright = upright.permute(0, 1, *(2 + np.abs(position).argmax(1)))
    upright = upright.flip([2 + axis for axis in range(axes) if position[axis].sum() < 0])
    image = upright.permute(0, 1, *range(axes + 1, 1, -1)).flip(list(range(2, axes + 1)))
    return torch.einsum("oi,bi...->bo...", torch.tensor(rep(g), dtype=x.dtype), image)


def image_error(function, in_rep, out_rep, x, elements=None):
    """The worst error of a function from images to images, over the generators or these elements."""
    pairs = [
        (function(moved_image(x, in_rep, g)), moved_image(function(x), out_rep, g))
        for g in (in_rep.group.generators if elements is None else elements)
    ]
    return max(relative(*pair) for pair in pairs)


def mixed_fields(G, copies=1):
    vector = G.standard_representation
    return copies * (G.regular_representation + vector + G.trivial_representation + vector.tensor(vector))
