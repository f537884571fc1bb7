"""Contests between layers. Each checks our output before anything is timed."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import eqlayers as eq

from . import peers
from .timing import OURS, Contest, Job, Setting, inference, training_step

EAGER = "eqlayers, not compiled"
PATHS = FORMED, DENSE, BLOCK, MIRRORS = "synthesize + F.linear", "dense path", "block path", "mirror path"


def fields(group: Any, width: int, layout: str) -> list[Any]:
    """About `width` features of our group or escnn's: `regular`, `standard`, `mixed` or `interleaved`."""
    if layout in ("regular", "standard"):
        field = getattr(group, f"{layout}_representation")
        return [field] * max(1, round(width / field.size))
    if hasattr(group, "has_order_at_most"):
        large = group.regular_representation if group.has_order_at_most(120) else group.standard_representation
        kinds = [large, group.standard_representation, group.trivial_representation]
    else:
        vector = getattr(group, "standard_representation", None) or max(group.irreps(), key=lambda irrep: irrep.size)
        kinds = [group.regular_representation, vector, group.trivial_representation]
    count = max(1, round(width / sum(kind.size for kind in kinds)))
    return kinds * count if layout == "interleaved" else [kind for kind in kinds for _ in range(count)]


def representation(group: str, width: int, layout: str = "regular") -> eq.Representation:
    return eq.direct_sum(fields(peers.our_group(group), width, layout))


def checked(module: nn.Module, x: Tensor, call: Callable[[nn.Module, Tensor], Tensor] | None = None) -> nn.Module:
    """The module, if it is equivariant and agrees with its own dense float64 form."""
    call = call or (lambda module, x: module(x))
    reference = copy.deepcopy(module).double().eval()
    for layer in reference.modules():
        if isinstance(layer, eq.EquivLinear):
            layer.forward = partial(_formed, layer)  # type: ignore[method-assign]
        elif isinstance(layer, eq.EquivConv2d):
            layer.forward = partial(layer.apply_kernel, path="dense")  # type: ignore[method-assign]
    with torch.no_grad():
        actual, expected = call(module.eval(), x)[:4], call(reference, x[:4].double())
        error = float((actual - expected).norm() / expected.norm())
        if not error < max(1e-4, 8 * torch.finfo(x.dtype).eps):
            raise RuntimeError(f"{type(module).__name__} differs from its dense form by {error:.2g}.")
        eq.assert_equivariant(module, inputs=x[:2])
    return module.train()


def flop_bound(module: nn.Module, shared: int = 0) -> float:
    """`shared` counts the multiplications per sample that a plain network does too."""
    layers = [layer for layer in module.modules() if isinstance(layer, eq.EquivLinear | eq.EquivConv2d)]
    blocks = [block for layer in layers for block in layer.basis.iso_blocks.values()]
    ours = sum(block["dim_hom_basis"] * block["irrep_dim"] for block in blocks)
    return (sum(layer.weight.numel() for layer in layers) + shared) / (ours + shared)


def linear(
    setting: Setting,
    group: str,
    width: int,
    batch: int = 256,
    *,
    out_width: int | None = None,
    layout: str = "regular",
    with_peers: bool = True,
    from_escnn: bool = False,
    train: bool = True,
    compiled: bool = False,
    target: float | None = None,
    threads: int = 1,
) -> Contest:
    widths, theirs = (width, out_width or width), peers.escnn_group(group) if with_peers else None
    sides = [fields(theirs, n, layout) for n in widths] if theirs else []
    if from_escnn and theirs:
        in_rep, out_rep = map(peers.load("escnn.group").directsum, sides)
    else:
        in_rep, out_rep = (representation(group, n, layout) for n in widths)
    x, layer = setting.randn(batch, in_rep.size), eq.EquivLinear(in_rep, out_rep).to(setting.device, setting.dtype)
    rivals: dict[str, peers.Rival] = {
        OURS: (checked(layer, x), None),
        "torch": (setting.place(nn.Linear(in_rep.size, out_rep.size)), None),
        FORMED: (layer, partial(_formed, layer)),
        DENSE: (layer, partial(layer.apply_map, path="dense")),
        BLOCK: (layer, partial(layer.apply_map, path="block")),
    }
    if compiled:
        torch.compiler.reset()
        rivals = {name: (m, torch.compile(call or m, fullgraph=True)) for name, (m, call) in rivals.items()}
    elif sides and sum(field.size for field in sides[0]) == in_rep.size:
        rivals |= {name: build(*sides) for name, build in peers.linear_builders().items()}
    job = training_step if train else inference
    peer_target = 2.0 if min(widths) >= 256 else 1.0
    targets = dict.fromkeys(PATHS, 1 / 1.15) | ({"torch": target} if target else {})
    targets |= dict.fromkeys(("escnn", "symm_learning"), peer_target) if train else {}
    jobs = {name: job(setting.place(module), x, call) for name, (module, call) in rivals.items()}
    return Contest(jobs, flop_bound(layer), targets, threads)


def _formed(layer: Any, x: Tensor) -> Tensor:
    return F.linear(x, layer.weight, layer.bias)


def spherical(setting: Setting, copies: Sequence[int], batch: int = 256, target: float = 1.25) -> Contest:
    """SO(3), with so many copies of l = 0, 1, 2, and no bias, which is e3nn's default."""
    group = peers.our_group("SO(3)")
    parts = [part for field in group.standard_representation.tensor_power(2).fields for part in field.parts]
    rep = eq.direct_sum(count * group.irrep_representation(part.irrep) for count, part in zip(copies, parts))
    x, layer = setting.randn(batch, rep.size), setting.place(eq.EquivLinear(rep, rep, bias=False))
    rivals = {OURS: checked(layer, x), "torch": nn.Linear(rep.size, rep.size, bias=False)}
    rivals |= {"e3nn": peers.e3nn_linear(copies)} if peers.has("e3nn") else {}
    jobs = {name: training_step(setting.place(module), x) for name, module in rivals.items()}
    return Contest(jobs, flop_bound(layer), {"e3nn": target})


def plain_mlp(model: nn.Module) -> nn.Sequential:
    """`nn.Linear`s of the same widths, with ReLU between them."""
    shapes = [(m.in_features, m.out_features) for m in model.modules() if isinstance(m, eq.EquivLinear)]
    return plain_layers(shapes)


def plain_layers(shapes: Iterable[tuple[int, int]], activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    return nn.Sequential(*[layer for shape in shapes for layer in (nn.Linear(*shape), activation())][:-1])


def mlp(
    setting: Setting,
    width: int,
    batch: int = 256,
    *,
    mode: str = "train",
    target: float | None = None,
    threads: int = 1,
) -> Contest:
    """Four D4 layers. `mode` is `train`, `compiled`, `eval` or `frozen`."""
    rep = representation("D4", width)
    x, model = setting.randn(batch, rep.size), setting.place(eq.EquivMLP(rep, rep, [width] * 3))
    rivals: dict[str, Any] = {OURS: checked(model, x), "torch": setting.place(plain_mlp(model))}
    if mode == "frozen":
        rivals[OURS] = eq.freeze(model)
    elif mode == "compiled":
        torch.compiler.reset()
        rivals = {name: torch.compile(module, fullgraph=True) for name, module in rivals.items()} | {EAGER: model}
    elif mode == "train" and peers.has("symm_learning") and width <= 1024:
        theirs = peers.symm_sum(fields(peers.escnn_group("D4"), width, "regular"))
        rivals["symm_learning"] = setting.place(peers.load("symm_learning.models").eMLP(theirs, theirs, [width] * 3))
    job = inference if mode in ("eval", "frozen") else training_step
    return Contest({n: job(m, x) for n, m in rivals.items()}, flop_bound(model), against_torch(target), threads)


def against_torch(target: float | None) -> Mapping[str, float]:
    return {"torch": target} if target else {}


def _attend(module: nn.Module, x: Tensor) -> Tensor:
    return module(x, x, x, need_weights=False)[0]


def attention(
    setting: Setting, width: int, batch: int, tokens: int, *, whole_layer: bool = False, target: float | None = None
) -> Contest:
    """D4 self-attention with 8 heads or, with `whole_layer`, the encoder layer at torch's defaults."""
    rep = representation("D4", width)
    x, call = setting.randn(batch, tokens, width), None if whole_layer else _attend
    rivals: dict[str, nn.Module]
    if whole_layer:
        rivals = {
            OURS: eq.EquivTransformerEncoderLayer(rep, 8, 4 * width),
            "torch": nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True),
        }
    else:
        rivals = {OURS: eq.EquivMultiheadAttention(rep, 8), "torch": nn.MultiheadAttention(width, 8, batch_first=True)}
        if peers.has("symm_learning") and width <= 1024:
            theirs = peers.symm_sum(fields(peers.escnn_group("D4"), width, "regular"))
            rivals["symm_learning"] = peers.load("symm_learning.nn").eMultiheadAttention(theirs, 8)
    checked(setting.place(rivals[OURS]), x, call)
    jobs = {name: training_step(setting.place(m), x, call and partial(call, m)) for name, m in rivals.items()}
    return Contest(jobs, flop_bound(rivals[OURS], shared=2 * tokens * width), against_torch(target))


SMALL_LAYERS: dict[str, tuple[Callable[..., nn.Module], Callable[[int], nn.Module]]] = {
    "layer norm": (eq.EquivLayerNorm, nn.LayerNorm),
    "RMS norm": (eq.EquivRMSNorm, nn.RMSNorm),
    "batch norm": (eq.EquivBatchNorm1d, nn.BatchNorm1d),
    "activation": (eq.EquivActivation, lambda size: nn.ReLU()),
    "dropout": (eq.EquivDropout, lambda size: nn.Dropout()),
}


def small_layer(
    setting: Setting, kind: str, rep: eq.Representation, batch: int = 256, target: float | None = None
) -> Contest:
    x, (ours, plain) = setting.randn(batch, rep.size), SMALL_LAYERS[kind]
    rivals = {OURS: checked(setting.place(ours(rep)), x), "torch": setting.place(plain(rep.size))}
    return Contest({name: training_step(module, x) for name, module in rivals.items()}, targets=against_torch(target))


def adam_step(setting: Setting, group: str, width: int, storage: str, target: float | None = None) -> Contest:
    """Forward, backward and an Adam step, with both projections where the storage is dense."""
    rep = representation(group, width)
    x = setting.randn(256, rep.size).requires_grad_()

    def job(module: nn.Module) -> Job:
        optimizer = torch.optim.Adam(module.parameters())

        def step() -> None:
            optimizer.zero_grad()
            F.mse_loss(module(x), x.detach()).backward()
            optimizer.step()

        return step

    layer = checked(setting.place(eq.EquivLinear(rep, rep, storage=storage)), x)
    jobs = {OURS: job(layer), "torch": job(setting.place(nn.Linear(rep.size, rep.size)))}
    return Contest(jobs, 1.0 if storage == "dense" else flop_bound(layer), against_torch(target))
