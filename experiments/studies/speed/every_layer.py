"""Each public layer beside what it replaces, in each way of calling it, on shapes that are drawn at random."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

import eqlayers as eq

from ...networks.message_passing import irreps
from . import peers
from .e3nn_networks import E3nnConvolution, e3nn_gate
from .layer_contests import plain_layers, representation
from .timing import OURS, Contest, Job, Setting

_STEPS, _NEIGHBOURS = 16, 16
"""Of a sequence or a set of tokens; of a node."""


class Way(NamedTuple):
    is_large: bool
    mode: str = "train"
    threads: int = 1
    layout: str = "regular"


WAYS = {
    "Small": Way(False),
    "Large": Way(True),
    "Two threads": Way(True, threads=2),
    "Mixed fields": Way(True, layout="mixed"),
    "Frozen, small": Way(False, "frozen"),
    "Frozen, large": Way(True, "frozen"),
    "Compiled": Way(True, "compiled"),
}


class _Function(nn.Module):
    """A few plain operations, where torch has no layer."""

    def __init__(self, function: Callable[..., Any], *parts: Any) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ParameterList(parts)

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*self.parts, *inputs)


class Entry(NamedTuple):
    """Both sides are built from a representation. `axes` are those of a grid; None is rows, and 0 is tokens."""

    ours: Callable[[Any], nn.Module]
    plain: Callable[[int], nn.Module]
    axes: int | None = None
    inputs: int = 1


def _on_grids(name: str, *arguments: Any, sides: int = 1, axes: tuple[int, ...] = (1, 2, 3)) -> dict[str, Entry]:
    def entry(count: int) -> Entry:
        ours, plain = getattr(eq, f"Equiv{name}{count}d"), getattr(nn, f"{name}{count}d")
        widths = 0 if name.endswith("Pool") else sides
        return Entry(lambda rep: ours(*[rep] * sides, *arguments), lambda n: plain(*[n] * widths, *arguments), count)

    return {f"Equiv{name}{count}d": entry(count) for count in axes}


def _film(linear: nn.Module, x: Tensor, condition: Tensor) -> Tensor:
    scale, shift = linear(condition).chunk(2, -1)
    return x * (1 + scale) + shift


def _rotary(turns: Tensor, x: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * turns.cos() - second * turns.sin(), first * turns.sin() + second * turns.cos()], -1)


def _added(*shape: int) -> nn.Module:
    return _Function(torch.add, torch.zeros(shape))


def _transformer(kind: Any, width: int, first: Any) -> nn.Module:
    return kind(first, 2, 4 * width, batch_first=True)


ON_FIELDS: dict[str, Entry] = {
    "EquivLinear": Entry(lambda rep: eq.EquivLinear(rep, rep), lambda n: nn.Linear(n, n)),
    "EquivMLP": Entry(lambda rep: eq.EquivMLP(rep, rep, [rep.size] * 2), lambda n: plain_layers([(n, n)] * 3)),
    "EquivBilinear": Entry(
        lambda rep: eq.EquivBilinear(rep, rep, rep),
        lambda n: _Function(lambda f, g, h, a, b: h(f(a) * g(b)), *(nn.Linear(n, n) for _ in range(3))),
        inputs=2,
    ),
    "EquivFiLM": Entry(lambda rep: eq.EquivFiLM(rep, rep), lambda n: _Function(_film, nn.Linear(n, 2 * n)), inputs=2),
    "EquivActivation": Entry(eq.EquivActivation, lambda n: nn.ReLU()),
    "EquivDropout": Entry(eq.EquivDropout, lambda n: nn.Dropout()),
    "EquivLayerNorm": Entry(eq.EquivLayerNorm, nn.LayerNorm),
    "EquivRMSNorm": Entry(eq.EquivRMSNorm, nn.RMSNorm),
    "EquivBatchNorm1d": Entry(eq.EquivBatchNorm1d, nn.BatchNorm1d),
    "EquivNormalizer": Entry(eq.EquivNormalizer, lambda n: _Function(lambda x: (x - x.new_ones(n)) / x.new_ones(n))),
    "InvariantPool": Entry(eq.InvariantPool, lambda n: _Function(lambda x: x.unflatten(1, (-1, 2)).norm(dim=2))),
    "InvariantMaxPool": Entry(eq.InvariantMaxPool, lambda n: nn.MaxPool1d(8)),
    "EquivMultiheadAttention": Entry(
        lambda rep: eq.EquivMultiheadAttention(rep, 2), lambda n: nn.MultiheadAttention(n, 2, batch_first=True), 0, 3
    ),
    "EquivTransformerEncoderLayer": Entry(
        lambda rep: _transformer(eq.EquivTransformerEncoderLayer, rep.size, rep),
        lambda n: _transformer(nn.TransformerEncoderLayer, n, n),
        axes=0,
    ),
    "EquivTransformerDecoderLayer": Entry(
        lambda rep: _transformer(eq.EquivTransformerDecoderLayer, rep.size, rep),
        lambda n: _transformer(nn.TransformerDecoderLayer, n, n),
        axes=0,
        inputs=2,
    ),
    "EquivPositionalEmbedding": Entry(lambda rep: eq.EquivPositionalEmbedding(rep, _STEPS), partial(_added, _STEPS), 0),
    "EquivRotaryEmbedding": Entry(eq.EquivRotaryEmbedding, lambda n: _Function(_rotary, torch.ones(_STEPS, n // 2)), 0),
    "EquivGRU": Entry(lambda rep: eq.EquivGRU(rep, rep, batch_first=True), lambda n: nn.GRU(n, n, batch_first=True), 0),
    "EquivLSTM": Entry(
        lambda rep: eq.EquivLSTM(rep, rep, batch_first=True), lambda n: nn.LSTM(n, n, batch_first=True), 0
    ),
    "EquivGridPositions": Entry(lambda rep: eq.EquivGridPositions(rep, 4), partial(_added, _STEPS), 0),
    "EquivPatchEmbedding": Entry(
        lambda rep: eq.EquivPatchEmbedding(rep, rep, 8, 2), lambda n: nn.Conv2d(n, n, 2, 2), 2
    ),
    **_on_grids("Conv", 3, 1, 1, sides=2),
    **_on_grids("ConvTranspose", 2, 2, sides=2),
    **_on_grids("BatchNorm", axes=(2, 3)),
    **_on_grids("AvgPool", 2),
    **_on_grids("MaxPool", 2),
    "EquivUpsample": Entry(partial(eq.EquivUpsample, scale_factor=2), lambda n: nn.Upsample(scale_factor=2), 2),
}
"""`EquivNormal` and `InvariantParameter` return no features, and are in the suite `policies`."""

ON_IRREPS = ("EquivGraphConv", "EquivTensorProduct", "EquivGate", "EquivFourierActivation")

Sides = tuple[nn.Module, dict[str, nn.Module], list[Tensor]]
"""Ours, the rival by its name, and the inputs."""


def _on_fields(setting: Setting, entry: Entry, layout: str, width: int, samples: int) -> Sides:
    rep = 2 * representation("octahedral" if entry.axes == 3 else "D4", width // 2, layout)
    shapes = {None: (), 0: (_STEPS,), 1: (_STEPS,), 2: (8, 8), 3: (4, 4, 4)}
    batch = max(samples // int(np.prod(shapes[entry.axes])), 1)
    x = setting.randn(batch, *shapes[entry.axes], rep.size)
    return (
        entry.ours(rep),
        {"torch": entry.plain(rep.size)},
        [x.movedim(-1, 1).contiguous() if entry.axes else x] * entry.inputs,
    )


def _on_irreps(setting: Setting, name: str, width: int, samples: int) -> Sides:
    """Degrees up to two. Of a graph, the samples are the edges."""
    channels, o3 = max(width // 9, 1), peers.load("e3nn.o3")
    rep, harmonics = irreps(channels, 2), irreps(1, 2)
    x = setting.randn(samples, 9 * channels)
    if name == "EquivGraphConv":
        nodes = max(samples // _NEIGHBOURS, 2)
        edge_index = torch.randint(nodes, (2, samples), device=x.device)
        rival = E3nnConvolution(rep, rep, cutoff=5.0, max_degree=2)
        return (
            eq.EquivGraphConv(rep, rep, cutoff=5.0),
            {"e3nn": rival},
            [x[:nodes], edge_index, setting.randn(samples, 3)],
        )
    if name == "EquivTensorProduct":
        rival = o3.FullyConnectedTensorProduct(rep, harmonics, rep)
        return eq.EquivTensorProduct(rep, harmonics, rep), {"e3nn": rival}, [x, setting.randn(samples, 9)]
    if name == "EquivGate":
        return eq.EquivGate(rep), {"e3nn": e3nn_gate(rep)}, [setting.randn(samples, 11 * channels)]
    ours = eq.EquivFourierActivation(channels * eq.as_representation(harmonics))
    sphere = peers.load("e3nn.nn").S2Activation(harmonics, nn.functional.silu, 2 * round((ours.points / 4) ** 0.5))
    return ours, {"e3nn": _Function(lambda own, x: own(x.unflatten(1, (channels, 9))), sphere)}, [x]


def _job(module: nn.Module, inputs: list[Tensor], is_training: bool) -> Job:
    """The inputs that are one tensor stay one, as in self-attention."""
    if not is_training:
        return torch.no_grad()(partial(module.eval(), *inputs))
    leaves = {id(x): x.clone().requires_grad_(x.is_floating_point()) for x in inputs}
    inputs = [leaves[id(x)] for x in inputs]
    wanted = [x for x in (*leaves.values(), *module.parameters()) if x.requires_grad and x.numel()]

    def output() -> Tensor:
        result = module(*inputs)
        return result[0] if isinstance(result, tuple) else result

    upstream = torch.randn_like(output())
    return lambda: torch.autograd.grad(output(), wanted, upstream, allow_unused=True)


def contest(setting: Setting, name: str, way: Way, width: int, samples: int) -> Contest:
    """The rival is never compiled."""
    if name in ON_FIELDS:
        ours, rivals, inputs = _on_fields(setting, ON_FIELDS[name], way.layout, width, samples)
    else:
        ours, rivals, inputs = _on_irreps(setting, name, width, samples)
    eq.assert_equivariant(setting.place(ours))
    timed: Any = eq.freeze(ours) if way.mode == "frozen" else ours
    if way.mode == "compiled":
        torch.compiler.reset()
        timed = torch.compile(ours)
    modules = {OURS: timed} | {rival: setting.place(module) for rival, module in rivals.items()}
    jobs = {side: _job(module, inputs, way.mode != "frozen") for side, module in modules.items()}
    return Contest(jobs, threads=way.threads, is_like_for_like=True)


def every_layer(seed: int, ways: list[str]) -> Iterator[tuple[str, Callable[[Setting], Contest]]]:
    """A small layer has 32 to 96 features and 32 to 256 samples, and a large one 256 to 512 and 1,024 to 2,048."""
    rng = np.random.default_rng(seed)
    for name in [*ON_FIELDS, *(ON_IRREPS if peers.has("e3nn") else ())]:
        small, large = rng.integers([32, 32], [97, 257]).tolist(), rng.integers([256, 1024], [513, 2049]).tolist()
        for label, way in WAYS.items():
            if label in ways and (name in ON_FIELDS or way.layout == "regular"):
                width, samples = large if way.is_large else small
                yield f"{name}: {label}", partial(contest, name=name, way=way, width=width, samples=samples)
