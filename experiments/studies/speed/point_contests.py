"""Contests between layers for points in space, and between whole force fields."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import eqlayers as eq

from ...networks import MessagePassing
from ...networks.force_field import ForceField, Graph, Labels
from ...networks.message_passing import irreps
from ...tasks import Split, Splits, Task
from ...tasks.task import Molecules
from . import peers
from .e3nn_networks import CueConvolution, E3nnConvolution, E3nnNetwork, e3nn_gate
from .timing import OURS, Contest, Job, Setting, training_step

CUTOFF = 5.0
_ATOMS, _SPREAD = 27, (2.8, 1.6, 1.0)
"""A made-up molecule is a cloud of this shape, in which an atom has about 17 neighbours, as in 3BPA."""


def _molecules(file: str | None, count: int) -> tuple[Task, list[Graph]]:
    """The first frames of a file, or made-up ones."""
    from ...molecules.files import Atoms, read_frames  # They need the extra.
    from ...molecules.graphs import graph_of

    clouds = np.random.default_rng(0).normal(size=(count, _ATOMS, 3)) * _SPREAD
    frames = [Atoms(f"C{_ATOMS}", cloud) for cloud in clouds] if file is None else read_frames(Path(file))[:count]
    elements = tuple(sorted({symbol for atoms in frames for symbol in atoms.symbols}))
    graphs = [graph_of(atoms, elements, CUTOFF, str(file)) for atoms in frames]
    split = Split(graphs, [Labels(0.0, np.zeros((len(atoms), 3))) for atoms in frames])
    scalar, description = eq.as_representation("0e"), Molecules(elements, CUTOFF, 16.0, 1.0)
    return Task(len(elements) * scalar, scalar, lambda: Splits(split, split, split), molecules=description), graphs


def convolution(setting: Setting, file: str | None, channels: int, max_degree: int, frames: int, order: int) -> Contest:
    """The gradients of the features, the vectors and the weights. With `order=2`, those of a loss on the first two."""
    task, graphs = _molecules(file, frames)
    joined, rep = ForceField(nn.Identity(), task).joined(graphs), irreps(channels, max_degree)
    x = setting.randn(len(joined.species), eq.as_representation(rep).size).requires_grad_()
    inputs = x, joined.edge_index.to(x.device), joined.vectors.to(x).requires_grad_()
    kinds: dict[str, Any] = {OURS: eq.EquivGraphConv, "e3nn": E3nnConvolution, "cuequivariance_torch": CueConvolution}
    layers = {
        name.removesuffix("_torch"): setting.place(kind(rep, rep, cutoff=CUTOFF, max_degree=max_degree))
        for name, kind in kinds.items()
        if peers.has(name)
    }
    eq.assert_equivariant(layers[OURS])

    def job(layer: nn.Module) -> None:
        loss = layer(*inputs).square().sum()
        if order == 2:
            loss = sum(slope.square().sum() for slope in torch.autograd.grad(loss, inputs[::2], create_graph=True))
        torch.autograd.grad(loss, [*inputs[::2], *layer.parameters()], allow_unused=True)

    targets = {"e3nn": 3.0, "cuequivariance": 3.0}
    return Contest({name: partial(job, layer) for name, layer in layers.items()}, targets=targets)


def force_step(
    setting: Setting, file: str | None, channels: int, max_degree: int, frames: int, threads: int = 1
) -> Contest:
    """A step of Adam on energies and forces, for three layers."""
    task, _ = _molecules(file, frames)

    def job(kind: Callable[..., nn.Module]) -> Job:
        model: Any = setting.place(ForceField(kind(task, channels, max_degree, 3), task))
        parameters, batch = list(model.parameters()), task.load().train
        optimizer = torch.optim.Adam(parameters, lr=1e-5)

        def step() -> None:
            optimizer.zero_grad()
            model.loss(batch).backward(inputs=parameters)
            optimizer.step()

        return step

    kinds = {OURS: MessagePassing, "e3nn": E3nnNetwork}
    jobs = {name: job(kind) for name, kind in kinds.items() if peers.has(name)}
    return Contest(jobs, targets={"e3nn": 2.5}, threads=threads)


def harmonics(setting: Setting, max_degree: int, batch: int) -> Contest:
    functions: dict[str, Any] = {OURS: partial(eq.spherical_harmonics, max_degree)}
    if peers.has("e3nn"):
        functions["e3nn"] = peers.load("e3nn.o3").SphericalHarmonics(list(range(max_degree + 1)), True, "component")
    x = setting.randn(batch, 3)
    return Contest({name: training_step(nn.Identity(), x, function) for name, function in functions.items()})


def tensor_product(
    setting: Setting, channels: int, other_channels: int, batch: int, per_sample: bool = False
) -> Contest:
    """Degrees up to 2 on all three sides."""
    reps = irreps(channels, 2), irreps(other_channels, 2), irreps(channels, 2)
    ours = eq.EquivTensorProduct(*reps, internal_weights=not per_sample)
    layers: dict[str, nn.Module] = {OURS: ours}
    if peers.has("e3nn"):
        options = {"internal_weights": not per_sample, "shared_weights": not per_sample}
        layers["e3nn"] = peers.load("e3nn.o3").FullyConnectedTensorProduct(*reps, **options)
    others = [setting.randn(batch, size) for size in (ours.b_rep.size, ours.weight_count)[: 1 + per_sample]]

    def job(layer: nn.Module) -> Job:
        inputs = [x.requires_grad_() for x in (setting.randn(batch, ours.a_rep.size), *others)]
        wanted = [*inputs, *(own for own in layer.parameters() if own.numel())]
        return lambda: torch.autograd.grad(layer(*inputs).square().sum(), wanted)

    return Contest({name: job(setting.place(layer)) for name, layer in layers.items()})


def gate(setting: Setting, channels: int, batch: int) -> Contest:
    layers: dict[str, Any] = {OURS: eq.EquivGate(irreps(channels, 2))}
    if peers.has("e3nn"):
        layers["e3nn"] = e3nn_gate(irreps(channels, 2))
    x = setting.randn(batch, layers[OURS].in_rep.size)
    return Contest({name: training_step(setting.place(layer), x) for name, layer in layers.items()})


def fourier(setting: Setting, channels: int, batch: int) -> Contest:
    """Functions on the rotations up to degree 2, beside escnn's on as many points."""
    group = peers.our_group("SO(3)")
    ours = eq.EquivFourierActivation(
        channels * sum((2 * degree + 1) * group.irrep(degree) for degree in range(3)), "elu"
    )
    x: Tensor = setting.randn(batch, ours.in_rep.size)
    jobs = {OURS: training_step(setting.place(ours), x)}
    if peers.has("escnn"):
        theirs = peers.load("escnn.group").so3_group()
        space = peers.load("escnn.gspaces").no_base_space(theirs)
        layer = peers.load("escnn.nn").FourierELU(space, channels, theirs.bl_irreps(2), type="rand", N=ours.points)
        jobs["escnn"] = training_step(setting.place(layer), x, lambda x: layer(layer.in_type(x)).tensor)
    return Contest(jobs)
