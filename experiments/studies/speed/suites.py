"""Which contests are held. A suite yields the name of each case and how to set it up."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from torch import nn

import eqlayers as eq

from . import grid_contests, model_contests, peers, point_contests, policy_contests, setup_contests
from . import layer_contests as layers
from .timing import OURS, Contest, Setting

Cases = Iterator[tuple[str, Callable[[Setting], Contest]]]


def _linear(group: str, width: int, batch: int = 256, note: str = "", **options: Any) -> tuple[str, Callable]:
    shape = f"{width} to {options['out_width']}" if "out_width" in options else width
    name = f"linear {group} {options.get('layout', 'regular')} n={shape} batch={batch}{note}"
    return name, partial(layers.linear, group=group, width=width, batch=batch, **options)


def headline() -> Cases:
    for group, width, target in [
        ("C2", 512, 1.6),
        ("C2xC2", 512, 3),
        ("C8", 1024, 3.3),
        ("D4", 1024, 4),
        ("octahedral", 1024, 5.5),
    ]:
        yield _linear(group, width, target=target)
    yield "linear SO(3) 128 x (l=0,1,2)", partial(layers.spherical, copies=[128] * 3)
    yield "MLP D4 n=1024", partial(layers.mlp, width=1024, target=4)
    for name, whole in (("attention", False), ("encoder layer", True)):
        yield (
            f"{name} D4 n=512",
            partial(layers.attention, width=512, batch=16, tokens=64, whole_layer=whole, target=2.5),
        )


def _policy(mirrors: int, batch: int, mode: str, target: float | None = None) -> tuple[str, Callable]:
    ends = model_contests.quadruped(mirrors)
    contest = partial(model_contests.mlp, ends=ends, hidden=[512, 256, 128], batch=batch, mode=mode, target=target)
    return f"policy {'C2xC2' if mirrors == 2 else 'C2'} batch={batch} {mode}", contest


def _inertia(group: str, width: int, batch: int, mode: str = "train", **options: Any) -> tuple[str, Callable]:
    ends = model_contests.masses(group)
    contest = partial(model_contests.mlp, ends=ends, hidden=[width] * 3, batch=batch, mode=mode, **options)
    return f"inertia MLP {group} n={width} batch={batch} {mode}", contest


def _encoders(mode: str = "train", dropout: float = 0.0) -> Cases:
    reps = {"O(3)": model_contests.scalars_and_vectors(128, 64), "D4": layers.representation("D4", 192)}
    for (group, rep), target in zip(reps.items(), (2.5, 2.4)):
        aim = target if (mode, dropout) == ("train", 0) else None
        contest = partial(model_contests.encoder, rep=rep, dropout=dropout, mode=mode, target=aim)
        yield f"encoder layer {group} n={rep.size} dropout={dropout} {mode}", contest


def models() -> Cases:
    """At the sizes that people train."""
    yield from (_policy(2, batch, "train", target) for batch, target in ((64, 1.3), (256, 1.9), (8192, 2.5)))
    yield from (_policy(2, batch, "eval", target) for batch, target in ((1, 0.7), (64, 1.5), (4096, 2.3)))
    yield from (_policy(1, batch, "train", target) for batch, target in ((64, 1.0), (8192, 1.8)))
    yield _policy(2, 1, "load", 0.3)
    yield _inertia("octahedral", 256, 128, target=1.5, activation=nn.GELU)
    yield from (_inertia("O(3)", 384, batch, target=target) for batch, target in ((128, 0.6), (2048, 0.85)))
    yield from _encoders()
    yield from _encoders(dropout=0.1)
    yield "linear SO(3) 128 x l=0 + 64 x l=1", partial(layers.spherical, copies=[128, 64], target=1.3)


def _convolution(width: int, size: int, batch: int, **options: Any) -> tuple[str, Callable]:
    notes = "".join(f" {name}={value}" for name, value in options.items() if name != "target")
    name = f"convolution n={width} {batch}x{size}x{size}{notes}"
    return name, partial(grid_contests.convolution, width=width, size=size, batch=batch, **options)


def _cnn(group: str, widths: list[int], size: int, batch: int, mode: str = "train") -> tuple[str, Callable]:
    contest = partial(grid_contests.cnn, group=group, widths=widths, size=size, batch=batch, mode=mode)
    return f"CNN {group} {widths} {batch}x{size}x{size} {mode}", contest


def convolutions() -> Cases:
    """Unless a case says otherwise, 3 x 3 between regular fields of D4."""
    for width, target in ((16, 0.95), (32, 0.95), (64, 0.95), (128, 0.95), (256, 1.5), (512, 2.5), (1024, 2.5)):
        yield _convolution(width, 32 if width < 128 else 16, 32 if width < 128 else 8, target=target)
    yield _convolution(32, 8, 4)
    for options in ({"threads": 2}, {"layout": "mixed"}, {"group": "C4"}, {"group": "C8", "kernel_size": 5}):
        yield _convolution(256, 16, 8, **options)
    yield from (_convolution(256, 16, 8, mode=mode) for mode in ("channels last", "eval", "frozen"))
    for group, width, size in (("D4", 64, 3), ("D4", 256, 3), ("C8", 128, 5)):
        contest = partial(grid_contests.construction, group=group, width=width, kernel_size=size)
        yield f"construction of a convolution {group} n={width} kernel_size={size}", contest
    for layout, mode in (("regular", "train"), ("regular", "channels last"), ("mixed", "train")):
        contest = partial(grid_contests.batch_norm, width=64, size=32, batch=32, layout=layout, mode=mode)
        yield f"batch norm 2d {layout} n=64 32x32x32 {mode}", contest
    yield _cnn("C8", [32, 64, 128], 16, 32)
    yield from (_cnn("D4", [64, 128, 256, 512], 32, 32, mode) for mode in ("train", "channels last", "eval"))


def policies() -> Cases:
    for kind in (eq.EquivLSTM, eq.EquivGRU):
        for group, width, batch in (("C2", 512, 256), ("C2xC2", 512, 256), ("C2", 256, 256), ("C2", 128, 32)):
            sizes: dict[str, Any] = {"width": width, "batch": batch, "target": 1 if width == 512 else None}
            contest = partial(policy_contests.recurrent, kind=kind, group=group, **sizes)
            yield f"{kind.__name__} {group} n={width} batch={batch}", contest
    for part, cases in (
        (policy_contests.normalizer, ((48, 4096), (256, 256))),
        (policy_contests.normal, ((12, 4096), (28, 64))),
        (policy_contests.film, ((256, 64), (64, 16))),
        (policy_contests.time_convolution, ((256, 64), (64, 16))),
    ):
        for width, batch in cases:
            yield f"{part.__name__} C2 n={width} batch={batch}", partial(part, group="C2", width=width, batch=batch)
    yield "invariant parameter C2 n=256", partial(policy_contests.invariant_parameter, group="C2", width=256)
    for name in ("var_mean", "cov", "lstsq"):
        contest = partial(policy_contests.statistic, name=name, group="C2", width=256, samples=4096)
        yield f"{name} C2 n=256 samples=4096", contest


def molecules(file: str | None) -> Cases:
    """On the first frames of a file, or on made-up ones of 27 atoms. Without ASE it is left out, as a peer is."""
    if not peers.has("ase"):
        return
    sizes = [(32, 2, 16), (128, 2, 8), (32, 3, 8), (128, 3, 4), (32, 2, 4), (32, 2, 1)]
    for channels, degree, frames in sizes:
        options: dict[str, Any] = {"file": file, "channels": channels, "max_degree": degree, "frames": frames}
        shape = f"{channels} x l<={degree} frames={frames}"
        yield f"graph convolution {shape}", partial(point_contests.convolution, order=1, **options)
        yield f"graph convolution {shape} twice", partial(point_contests.convolution, order=2, **options)
        yield f"force step {shape}", partial(point_contests.force_step, **options)
    step = partial(point_contests.force_step, file=file, channels=32, max_degree=3, frames=8, threads=2)
    yield "force step 32 x l<=3 frames=8 two threads", step


def irreps() -> Cases:
    for degree, batch in ((2, 512), (3, 16384), (8, 16384)):
        yield f"harmonics l<={degree} batch={batch}", partial(point_contests.harmonics, max_degree=degree, batch=batch)
    for a, b, batch, per_sample in (
        (32, 1, 64, False),
        (32, 1, 4096, False),
        (16, 16, 256, False),
        (16, 1, 1024, True),
    ):
        contest = partial(
            point_contests.tensor_product, channels=a, other_channels=b, batch=batch, per_sample=per_sample
        )
        yield f"tensor product {a} x {b} batch={batch}{' per sample' * per_sample}", contest
    for channels, batch in ((32, 64), (128, 4096)):
        yield f"gate {channels} x l<=2 batch={batch}", partial(point_contests.gate, channels=channels, batch=batch)
    yield "Fourier activation 8 channels batch=256", partial(point_contests.fourier, channels=8, batch=256)


def setup() -> Cases:
    yield "import", setup_contests.importing
    yield "construction D4 n=1024", partial(setup_contests.construction, group="D4", width=1024)
    for direction in ("synthesis", "projection"):
        yield f"{direction} D4 n=1024", partial(setup_contests.basis_map, group="D4", width=1024, direction=direction)


def command() -> Cases:
    for task, ours, plain in (("inertia", "mlp", "plain_mlp"), ("images", "cnn", "plain_cnn")):
        rivals = {OURS: f"model={ours}", "torch": f"model={plain} augment=true"}
        contest = partial(setup_contests.command, shared=f"task={task}", rivals=rivals, is_like_for_like=ours == "cnn")
        yield f"task={task}, one epoch", contest


def widths() -> Cases:
    for width in (16, 64, 128, 256, 512, 2048, 4096):
        yield _linear("D4", width, with_peers=width <= 1024)
    for width, out_width in ((64, 2048), (2048, 16), (256, 1024)):
        yield _linear("D4", width, out_width=out_width)


def batches() -> Cases:
    for batch in (1, 16, 2048, 8192):
        yield _linear("D4", 512, batch)
    for group, width, batch in (
        ("C3", 300, 8),
        ("C3", 300, 64),
        ("C2", 480, 32),
        ("C8", 512, 16),
        ("C8", 640, 8),
        ("C32", 640, 64),
    ):
        yield _linear(group, width, batch, target=1)


def groups() -> Cases:
    for group in ("C2", "C3", "C8", "C32", "D6", "octahedral", "icosahedral"):
        yield from (_linear(group, width) for width in (64, 256))
    yield _linear("icosahedral", 1024)
    yield from (_linear("S100", width, layout="standard") for width in (400, 3200))


def layouts() -> Cases:
    for layout in ("mixed", "interleaved"):
        yield from (_linear("D4", width, layout=layout) for width in (32, 256, 1024))
        yield _linear("O(3)", 512, layout=layout)
    yield _linear("D4", 1024, note=" from escnn's directsum", from_escnn=True)


def small_layers() -> Cases:
    for kind in layers.SMALL_LAYERS:
        for layout in ("regular", "mixed"):
            rep = layers.representation("D4", 1024, layout)
            yield f"{kind} D4 {layout} n=1024", partial(layers.small_layer, kind=kind, rep=rep)
    rep = model_contests.scalars_and_vectors(128, 64)
    for kind, target in (("layer norm", 0.45), ("batch norm", 0.5), ("activation", 0.25)):
        yield (
            f"{kind} O(3) n=320 batch=4096",
            partial(layers.small_layer, kind=kind, rep=rep, batch=4096, target=target),
        )


def training() -> Cases:
    for group, storage, target in (("D4", "coefficients", None), ("D4", "dense", 1 / 1.3), ("C2", "dense", None)):
        step = partial(layers.adam_step, group=group, width=1024, storage=storage, target=target)
        yield f"Adam step {group} n=1024 {storage}", step
    yield "Lightning epoch MLP D4 n=512", partial(setup_contests.epoch, width=512, steps=20)


def inference() -> Cases:
    for batch in (1, 1024):
        yield _linear("D4", 1024, batch, note=" eval", train=False)
        for width in (64, 256, 1024, 2048):
            frozen = partial(layers.mlp, width=width, batch=batch, mode="frozen", target=1)
            yield f"frozen MLP D4 n={width} batch={batch}", frozen
        yield f"eval MLP D4 n=256 batch={batch}", partial(layers.mlp, width=256, batch=batch, mode="eval")


def threads() -> Cases:
    yield _linear("D4", 1024, note=" two threads", threads=2)
    yield "MLP D4 n=1024 two threads", partial(layers.mlp, width=1024, threads=2)


def compiled() -> Cases:
    yield _linear("D4", 1024, note=" compiled", compiled=True)
    yield "MLP D4 n=1024 compiled", partial(layers.mlp, width=1024, mode="compiled")
    yield from (_policy(2, batch, "compiled") for batch in (64, 8192))
    yield _inertia("O(3)", 384, 128, "compiled")
    yield from _encoders("compiled")
    yield _convolution(256, 16, 8, mode="compiled")
    yield _cnn("D4", [64, 128, 256, 512], 32, 32, "compiled")


def scaling() -> Cases:
    """Ten times the usual batch and width."""
    for width, batch in ((512, 256), (512, 2560), (5120, 256), (5120, 2560)):
        yield _linear("D4", width, batch, with_peers=False)


def large() -> Cases:
    """Sizes for a GPU."""
    for width, batch in ((256, 256), (1024, 256), (1024, 8192), (4096, 256), (4096, 8192), (8192, 8192)):
        yield _linear("D4", width, batch, with_peers=False, target=2 if (width, batch) == (4096, 8192) else None)
    yield from (_linear(group, 4096, 8192, with_peers=False) for group in ("C2", "C8", "octahedral"))
    yield _linear("D4", 4096, 8192, note=" compiled", with_peers=False, compiled=True, target=2)
    yield from (_policy(2, 24576, mode) for mode in ("train", "compiled"))
    yield "encoder layer D4 n=2048", partial(layers.attention, width=2048, batch=32, tokens=256, whole_layer=True)


def random_shapes(seed: int, count: int, max_width: int) -> Cases:
    """Shapes that nobody tuned for."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        group = str(rng.choice(list(peers.GROUPS)))
        choices = ["mixed", "interleaved", "regular" if peers.GROUPS[group][1] else "standard"]
        width, out_width, batch = (int(2 ** rng.uniform(low, np.log2(max_width))) for low in (4, 4, 0))
        yield _linear(group, width, batch, out_width=out_width, layout=str(rng.choice(choices)))


def random_models(seed: int, count: int, max_width: int) -> Cases:
    """MLPs that nobody tuned for."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        group = str(rng.choice([name for name in peers.GROUPS if name != "S100"]))
        in_rep, out_rep = (layers.representation(group, int(size), "standard") for size in rng.integers(6, 60, 2))
        ends = in_rep, out_rep
        hidden = [int(max_width / 2 ** rng.uniform(0, 3)) for _ in range(rng.integers(2, 5))]
        batch = int(2 ** rng.uniform(5, 13))
        yield f"MLP {group} {hidden} batch={batch}", partial(model_contests.mlp, ends=ends, hidden=hidden, batch=batch)


def random_convolutions(seed: int, count: int, max_width: int) -> Cases:
    rng = np.random.default_rng(seed)
    return (_convolution(**grid_contests.draw_convolution(rng, max_width)) for _ in range(count))


SUITES: dict[str, Callable[[], Cases]] = {
    suite.__name__: suite
    for suite in (
        *(
            headline,
            models,
            command,
            convolutions,
            policies,
            irreps,
            setup,
            widths,
            batches,
            groups,
            layouts,
            small_layers,
        ),
        *(training, inference, threads, compiled, scaling, large),
    )
}
