"""Contests between convolutions, and between networks of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import eqlayers as eq

from . import peers
from .layer_contests import DENSE, EAGER, MIRRORS, against_torch, checked, flop_bound, representation
from .timing import OURS, Contest, Job, Setting, inference, training_step


def draw_convolution(rng: np.random.Generator, max_width: int) -> dict[str, Any]:
    """Arguments of `convolution` that nobody tuned for, with a step of at most about a second."""
    width = int(2 ** rng.uniform(4, np.log2(max_width)))
    size = int(2 ** rng.uniform(2, 6))
    kernel_size = int(rng.choice([1, 3, 3, 3, 5]))
    largest_batch = np.clip(1e10 / (width * size * kernel_size) ** 2, 1, 64)
    return {
        "group": str(rng.choice(peers.PLANE_GROUPS)),
        "layout": str(rng.choice(["regular", "regular", "mixed"])),
        "width": width,
        "out_width": int(width * rng.choice([0.5, 1, 1, 2])),
        "kernel_size": kernel_size,
        "size": size,
        "batch": int(largest_batch ** rng.uniform()),
    }


def layer_and_input(
    setting: Setting, group: str, layout: str, width: int, out_width: int, kernel_size: int, size: int, batch: int
) -> tuple[eq.EquivConv2d, Tensor]:
    in_rep, out_rep = (representation(group, each, layout) for each in (width, out_width))
    layer = eq.EquivConv2d(in_rep, out_rep, kernel_size, padding="same", device=setting.device, dtype=setting.dtype)
    return layer, setting.randn(batch, in_rep.size, size, size)


def convolution(
    setting: Setting,
    width: int,
    size: int,
    batch: int,
    *,
    group: str = "D4",
    layout: str = "regular",
    out_width: int | None = None,
    kernel_size: int = 3,
    mode: str = "train",
    target: float | None = None,
    threads: int = 1,
) -> Contest:
    """`mode` is `train`, `channels last`, `compiled`, `eval` or `frozen`."""
    layer, x = layer_and_input(setting, group, layout, width, out_width or width, kernel_size, size, batch)
    plain = nn.Conv2d(layer.in_channels, layer.out_channels, kernel_size, padding=kernel_size // 2)
    rivals: dict[str, peers.Rival] = {OURS: (checked(layer, x), None), "torch": (plain, None)}
    if mode == "train":
        rivals[DENSE] = layer, partial(layer.apply_kernel, path="dense")
        if x.is_cpu and layer.mirrors is not None:
            rivals[MIRRORS] = layer, partial(layer.apply_kernel, path="mirrors")
    if layout == "regular" and mode in ("train", "eval") and peers.has("escnn"):
        rivals["escnn"] = peers.escnn_convolution(group, layer.in_channels, layer.out_channels, kernel_size)
    targets = dict.fromkeys((DENSE, MIRRORS), 1 / 1.15) | ({"torch": target, "escnn": target} if target else {})
    return Contest(_jobs(setting, rivals, x, mode), flop_bound(layer), targets, threads, is_like_for_like=True)


def construction(setting: Setting, group: str, width: int, kernel_size: int) -> Contest:
    """With whatever each library caches on the group already there."""

    def ours() -> nn.Module:
        rep = representation(group, width)
        return eq.EquivConv2d(rep, rep, kernel_size)

    jobs: dict[str, Job] = {OURS: ours, "torch": partial(nn.Conv2d, width, width, kernel_size)}
    if peers.has("escnn"):
        jobs["escnn"] = partial(peers.escnn_convolution, group, width, width, kernel_size)
    return Contest(jobs, targets={"escnn": 10}, is_like_for_like=True)


def batch_norm(setting: Setting, width: int, size: int, batch: int, layout: str, mode: str = "train") -> Contest:
    rep = representation("D4", width, layout)
    x, layer = setting.randn(batch, rep.size, size, size), setting.place(eq.EquivBatchNorm2d(rep))
    rivals: dict[str, peers.Rival] = {OURS: (checked(layer, x), None), "torch": (nn.BatchNorm2d(rep.size), None)}
    targets = against_torch(1 / 1.3 if layout == "regular" else None)
    return Contest(_jobs(setting, rivals, x, mode), targets=targets, is_like_for_like=True)


def cnn(setting: Setting, group: str, widths: Sequence[int], size: int, batch: int, mode: str = "train") -> Contest:
    """For each width, two blocks of a 3 x 3 convolution, batch norm and ReLU. Pooling halves the image between."""
    symmetry = peers.our_group(group)
    reps = [3 * symmetry.trivial_representation, *(representation(group, width) for width in widths)]
    model = _stack(reps, eq.EquivConv2d, eq.EquivBatchNorm2d, eq.EquivMaxPool2d, lambda rep: nn.ReLU(True))
    plain = _stack([3, *widths], nn.Conv2d, nn.BatchNorm2d, lambda _, size: nn.MaxPool2d(size), lambda _: nn.ReLU(True))
    x = setting.randn(batch, 3, size, size)
    rivals: dict[str, peers.Rival] = {OURS: (checked(setting.place(model), x), None), "torch": (plain, None)}
    if mode in ("train", "eval") and peers.has("escnn"):
        layers, space = peers.load("escnn.nn"), peers.escnn_plane(group)
        kinds = [space.type(*[space.trivial_repr] * 3), *(peers.escnn_regular(space, width) for width in widths)]
        parts = layers.R2Conv, layers.InnerBatchNorm, layers.PointwiseMaxPool, partial(layers.ReLU, inplace=True)
        theirs = _stack(kinds, *parts)
        rivals["escnn"] = theirs, lambda x: theirs(kinds[0](x)).tensor
    return Contest(_jobs(setting, rivals, x, mode), is_like_for_like=True)


def _stack(kinds: Sequence[Any], convolution: Callable, norm: Callable, pool: Callable, relu: Callable) -> nn.Module:
    layers, before = nn.Sequential(), kinds[0]
    for number, kind in enumerate(kinds[1:]):
        if number:
            layers.append(pool(before, 2))
        for source in (before, kind):
            layers.extend([convolution(source, kind, 3, padding=1, bias=False), norm(kind), relu(kind)])
        before = kind
    return layers


def _jobs(setting: Setting, rivals: dict[str, peers.Rival], x: Tensor, mode: str) -> dict[str, Job]:
    rivals = {name: (setting.place(module), call) for name, (module, call) in rivals.items()}
    ours = rivals[OURS][0]
    if mode == "frozen":
        rivals[OURS] = eq.freeze(ours), None
    elif mode == "compiled":
        torch.compiler.reset()
        rivals = {name: (module, torch.compile(module, fullgraph=True)) for name, (module, _) in rivals.items()}
        rivals[EAGER] = ours, None
    elif mode == "channels last":
        last: dict[str, Any] = {"memory_format": torch.channels_last}
        x, rivals = x.to(**last), {name: (module.to(**last), call) for name, (module, call) in rivals.items()}
    job = inference if mode in ("eval", "frozen") else training_step
    return {name: job(module, x, call) for name, (module, call) in rivals.items()}
