"""The arguments that the checker calls a model with, and how it does so without leaving a trace."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..nn.graph_convolution import EquivGraphConv
from ..nn.module import EquivModule
from ..nn.normalizer import EquivNormalizer
from ..nn.patches import EquivGridPositions, EquivPatchEmbedding
from ..nn.positions import EquivPositionalEmbedding
from ..plans.placement import ROWS, Placement
from ..symmetry import Representation, RepresentationLike
from ..symmetry.grids import Grid
from ..symmetry.matrices import fixed_random
from .declarations import Known, Reps, Scene, as_known, declared, declared_arguments, declared_placement, modules_of
from .points import Change, Positions, permutation, translation
from .signals import Signal

_SAMPLES, _IMAGES, _EDGES = 16, 2, 64
_SIDES = {1: range(16, 130), 2: range(16, 66), 3: range(8, 34)}
"""The sizes that are tried in turn for a grid of so many axes, until the model takes one."""

_PLAIN_GRID_LAYERS = {
    2: (nn.Conv2d, nn.ConvTranspose2d, nn.MaxPool2d, nn.AvgPool2d),
    3: (nn.Conv3d, nn.ConvTranspose3d, nn.MaxPool3d, nn.AvgPool3d),
}


class Trial(NamedTuple):
    """A call to test."""

    arguments: Sequence[Any]
    ins: Sequence[Signal]
    """One for each argument."""
    outs: Known
    out_placement: Placement | None
    scene: Scene
    changes: Sequence[Change] = ()
    """To test beside the group."""


def plan_trial(
    module: Any,
    in_rep: Reps,
    out_rep: Reps,
    inputs: Any,
    grid: RepresentationLike | None,
    axes: str,
    translate: Positions,
    permute: bool,
) -> Trial:
    """From the arguments of `equivariance_error`."""
    own_in, own_out = declared(module)
    if (in_rep is None and own_in is None) or (out_rep is None and own_out is None):
        raise ValueError(f"{type(module).__name__} does not say how it transforms. Pass in_rep and out_rep.")
    ins = as_known(own_in if in_rep is None else in_rep)
    outs = as_known(own_out if out_rep is None else out_rep)
    if own_out is not None and outs == as_known(own_out)[: len(outs)]:  # Such as a recurrent layer's state.
        outs = as_known(own_out)
    if isinstance(inputs, Mapping):
        raise TypeError(
            "inputs is a tensor or a tuple of arguments. For a dictionary, check a function that builds it."
        )
    if len(ins) == 1 and own_in is not None:  # One representation serves query, key and value alike.
        own = as_known(own_in)
        ins = tuple(ins[0] if rep == own[0] else rep for rep in own)
    inputs = (inputs,) * len(ins) if isinstance(inputs, Tensor) else inputs
    if inputs is not None and in_rep is None:
        ins = declared_arguments(module)
    said = declared_placement(module, 0)
    has_grid_layers = bool(Scene(module, None).placements)
    if grid is None and said is None and inputs and not has_grid_layers:
        grid = _base_space(ins[0], inputs[0])
    action = None if grid is None else Grid.of([rep for rep in ins if rep is not None], None, grid, axes)
    if action is None and not has_grid_layers and (dimensions := _plain_grid(module, ins[0], inputs)):
        action = Grid.of([rep for rep in ins if rep is not None], dimensions, None, axes)
    scene = Scene(module, action, None if axes == "image" else axes)
    if inputs is None:
        inputs = _random_inputs(module, ins, said or _first_placement(module, action), scene)
    signals = [scene.locate(x, rep, said) for x, rep in zip(inputs, (*ins, *[None] * len(inputs)))]
    changes = [translation(inputs, signals, translate)] if translate or type(translate) is int else []
    if permute:
        is_batch_first = all(getattr(own, "batch_first", True) for own in modules_of(module))
        changes.append(permutation(inputs, signals, -2 if is_batch_first else 0))
    return Trial(tuple(inputs), signals, outs, declared_placement(module, 1), scene, changes)


def _base_space(rep: Representation | None, x: Any) -> Representation | None:
    """That of an escnn `FieldType`, if the tensor has the shape that escnn would give it."""
    space = None if rep is None else rep.symmetry.base_space
    is_on_space = rep and space and isinstance(x, Tensor) and x.dim() == space.size + 2 and x.shape[1] == rep.size
    return space if is_on_space else None


def _plain_grid(module: Any, rep: Representation | None, inputs: Any) -> int | None:
    """The axes of the images that torch's own convolutions or pools take here, if the group can move those."""
    for dimensions, kinds in _PLAIN_GRID_LAYERS.items():
        is_image = not inputs or (isinstance(inputs[0], Tensor) and inputs[0].dim() == dimensions + 2)
        if rep is not None and is_image and any(isinstance(part, kinds) for part in modules_of(module)):
            return dimensions if getattr(rep.symmetry, "degree", None) == dimensions else None
    return None


def _first_placement(module: Any, grid: Grid | None) -> Placement:
    """For a module that does not say: that of a given grid, or of its first layer if that is on one."""
    if grid is not None:
        return Placement.channels_first(grid)
    layers = (part.placements[0] for part in modules_of(module)[1:] if isinstance(part, EquivModule))
    return next((placement for placement in layers if placement.grid is not None), ROWS)


def _random_inputs(module: Any, reps: Known, placement: Placement, scene: Scene) -> tuple[Tensor, ...]:
    if None in reps and not isinstance(module, EquivGraphConv):
        raise ValueError("An input that has no representation cannot be made up. Pass all of them as `inputs`.")
    modules = modules_of(module)
    # A normalizer's statistics are wider than its features.
    held = [t for m in modules for t in (*m.parameters(False), *m.buffers(False)) if not isinstance(m, EquivNormalizer)]
    held += [getattr(m, "_template", None) for m in modules]  # type: ignore[misc]
    like = next((t for t in held if t is not None and t.is_floating_point()), torch.empty(0))

    def drawn(before: Sequence[int], after: Sequence[int]) -> tuple[Tensor, ...]:
        random = torch.Generator().manual_seed(0)
        shapes = [(*before, rep.size, *after) for rep in reps if rep]
        return tuple(torch.randn(shape, generator=random, device="cpu").to(like) for shape in shapes)

    if isinstance(module, EquivGraphConv) and None in reps:
        x, vectors = drawn([_SAMPLES], [])[0], drawn([_EDGES], [])[1]
        edge_index = torch.from_numpy(fixed_random().randint(_SAMPLES, size=(2, _EDGES)))
        return x, edge_index.to(x.device), vectors * (module.cutoff / 3)
    if placement.patches is not None:
        return drawn([_IMAGES, next(m.tokens for m in modules if isinstance(m, EquivGridPositions))], [])
    if placement.axis == -1:
        return drawn([min([_SAMPLES] + [m.max_len for m in modules if isinstance(m, EquivPositionalEmbedding)])], [])
    if sizes := [m.image_size for m in modules if isinstance(m, EquivPatchEmbedding)]:
        return drawn([_IMAGES], sizes[0])
    if (grid := placement.grid or next((own.grid for own in scene.placements), None)) is None:
        before, after = (placement.axis, 1) if placement.axis >= 0 else (1, -1 - placement.axis)
        return drawn([4] * before, [3] * after)
    refusals = []
    for side in _SIDES[grid.dimensions]:
        inputs = drawn([_IMAGES], [side] * grid.dimensions)
        try:
            with undisturbed(module, inputs):
                module(*map(torch.clone, inputs))
            return inputs
        except (ValueError, RuntimeError) as error:
            refusals.append(str(error))
    raise ValueError(
        f"{type(module).__name__} took no grid of any size in {_SIDES[grid.dimensions]}. Pass an example as `inputs`. "
        f"The first refusal was: {refusals[0]}"
    )


@contextmanager
def undisturbed(function: Any, arguments: Sequence[Any]) -> Iterator[None]:
    """Afterwards, the random state and the module's buffers are what they were."""
    saved = [(m, name, buffer) for m in modules_of(function) for name, buffer in m.named_buffers(recurse=False)]
    devices = {x.device for x in arguments if isinstance(x, Tensor) and x.device.type != "cpu"}
    try:
        for module, name, buffer in saved:
            module._buffers[name] = buffer.clone()
        with torch.random.fork_rng(devices, device_type=next((d.type for d in devices), "cuda")):
            yield
    finally:
        for module, name, buffer in saved:
            module._buffers[name] = buffer


def fresh(x: Any) -> Any:
    """A copy of a tensor that is cut off from its graph, yet may be differentiated by and written to."""
    return x.detach().requires_grad_(x.requires_grad).clone() if isinstance(x, Tensor) else x
