"""Naming the outputs that cannot depend on a model's input, and the inputs that cannot matter."""

import warnings
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import nn

from ..plans.coefficients import CoefficientLayout, DecomposedRun, Side
from ..symmetry import Representation
from ..symmetry.matrices import Array, gaussian
from ..symmetry.products import MAX_TABLE_ROWS
from .gated import GatedProducts
from .stored_map import StoredMap

_TRIAL_SAMPLES, _COPIES_CHECKED = 32, 4
_NOISE = 1e-5
"""An output below this share of the size that its layer gives is rounding, in float32."""


class DeadOutputWarning(UserWarning):
    """Some outputs of a model cannot depend on its input, or some of its inputs cannot matter."""


def _warn(message: str) -> None:
    warnings.warn(message, DeadOutputWarning, stacklevel=4)  # The line that builds the model.


def _coordinates(rep: Representation, runs: Sequence[DecomposedRun]) -> str:
    return rep.describe(np.concatenate([run.coordinates.ravel() for run in runs]))


def _unshared(layout: CoefficientLayout, side: Side) -> tuple[list[DecomposedRun], int]:
    """The runs of one side that hold an irrep which the other lacks, and how many dimensions those irreps fill."""
    runs = [run for run in side.runs if layout.reached(run) < run.field_size]
    return runs, sum(run.copies * (run.field_size - layout.reached(run)) for run in runs)


def _unreached(layout: CoefficientLayout, side: Side) -> list[DecomposedRun]:
    """The runs of one side that share no irrep with the other."""
    return [run for run in side.runs if not layout.reached(run)]


def warn_of_unreached_outputs(layer: StoredMap, name: str) -> None:
    """Output fields that share no irrep with the layer's input."""
    layout = layer.basis.layout
    if dead := _unreached(layout, layout.out_side):
        _warn(
            f"Outputs {_coordinates(layer.out_rep, dead)} of {name} share no irrep with the input, so no equivariant "
            "linear map reaches them and they are dead. EquivMLP and EquivBilinear reach more."
        )


def warn_of_unreached_by_products(layout: CoefficientLayout, out_rep: Representation, products: str) -> None:
    """For the map from all the products that a layer forms to its output."""
    if dead := _unreached(layout, layout.out_side):
        _warn(
            f"Outputs {_coordinates(out_rep, dead)} of {out_rep} are dead: {products} holds none of their irreps. "
            "Leave them out of this layer, or check their parity."
        )


def warn_of_ignored_condition(layer: StoredMap) -> None:
    layout = layer.basis.layout
    if ignored := _unreached(layout, layout.in_side):
        _warn(
            f"Coordinates {_coordinates(layer.in_rep, ignored)} of the condition {layer.in_rep} share no irrep with "
            "the features, and are ignored. Pass the condition through an EquivMLP first."
        )


def warn_of_unremembered_inputs(layer: StoredMap) -> None:
    """For the map from a recurrent layer's input to its gates."""
    partly, ignored = _unshared(layer.basis.layout, layer.basis.layout.in_side)
    if ignored:
        _warn(
            f"Inputs {_coordinates(layer.in_rep, partly)} of {layer.in_rep} are ignored, in {ignored} dimensions: the "
            "state lacks their irreps. Add those to hidden_rep, or pass the input through an EquivMLP first."
        )


def warn_of_missing_irreps(last: StoredMap) -> None:
    """For the last layer of a model, which should reach all of each output field."""
    layout = last.basis.layout
    partly, missing = _unshared(layout, layout.out_side)
    if missing:
        _warn(
            f"Outputs {_coordinates(last.out_rep, partly)} lack irreps, so {missing} of the {last.out_rep.size} "
            f"dimensions of the output {last.out_rep} are dead. Either the symmetry forces that, or they take more "
            f"products of fields, which are formed once per hidden layer and only up to {MAX_TABLE_ROWS} entries. Add "
            "layers, or feed a larger product in as an input."
        )


def warn_of_missing_copies(last: StoredMap) -> None:
    """For a last hidden layer that is wide enough for the output, but has too few copies of some irrep."""
    blocks = last.basis.layout.blocks.values()
    lost = sum(max(block.shape[0] - block.shape[1], 0) * block.irrep.size for block in blocks)
    if lost:
        _warn(
            f"The outputs span at most {last.out_rep.size - lost} of the {last.out_rep.size} dimensions of "
            f"{last.out_rep}, and the others are dead: the last hidden layer, {last.in_rep}, has fewer copies of some "
            "irrep than the output. Give it more, or give a width in its place."
        )


def warn_of_ignored_inputs(first: StoredMap) -> None:
    """For the first layer of a model, which should see all of each input field."""
    layout = first.basis.layout
    partly, ignored = _unshared(layout, layout.in_side)
    if ignored:
        _warn(
            f"Inputs {_coordinates(first.in_rep, partly)} of {first.in_rep} are ignored, in {ignored} dimensions: the "
            "first hidden layer lacks their irreps, so they cannot matter. Add those fields to it, or give a width in "
            "its place."
        )


@torch.no_grad()
def warn_of_vanishing_outputs(hidden: nn.Sequential, last: StoredMap, gain: float, has_biases: bool) -> None:
    """Outputs that the symmetry forces to zero, or that need more products, show only in a trial run."""
    outputs = _trial(hidden, last, gain, with_biases=False)
    vanishes = np.square(outputs).mean(0) < 1
    if has_biases and vanishes.any():  # Biases start at zero, and without them an odd activation gives nothing even.
        outputs = _trial(hidden, last, gain, with_biases=True)
        vanishes &= np.square(outputs).mean(0) < 1
    is_gated = any(isinstance(layer, GatedProducts) for layer in hidden)
    layout = last.basis.layout
    fields = [run.coordinates for run in layout.out_side.runs if layout.reached(run)]
    if dead := [i for index in fields for i in index[vanishes[index].all(1)].ravel()]:
        _warn(
            f"Outputs {last.out_rep.describe(np.array(dead))} of {last.out_rep} are dead: they are zero for every "
            "input. Either the symmetry forces that, as for a torque from a single vector, or they need more or wider "
            "hidden layers."
        )
    elif is_gated and (lost := _lost_dimensions(cast(StoredMap, hidden[0]), last, outputs)):
        _warn(
            f"The outputs span only {last.out_rep.size - lost} of the {last.out_rep.size} dimensions of "
            f"{last.out_rep}, and the others are dead: the layers form too few different products. Add a hidden layer."
        )


def _lost_dimensions(first: StoredMap, last: StoredMap, outputs: Array) -> int:
    """How many copies of the irreps that only products give are missing from the outputs, in dimensions."""
    layout, lost = last.basis.layout, 0
    for irrep_id, block in layout.blocks.items():
        if irrep_id not in first.basis.layout.in_side.irreps and not block.irrep.is_trivial:
            copies = layout.out_side.components_in(irrep_id, outputs)  # (samples, multiplicity, irrep size)
            strengths = np.linalg.svd(copies.swapaxes(1, 2).reshape(-1, block.shape[0]), compute_uv=False)
            # Gates make any number of copies, each fainter than the last, so only a few are asked for.
            wanted = min(block.shape[0], last.basis.layout.in_side.multiplicity(irrep_id), _COPIES_CHECKED)
            found = int((strengths > max(_NOISE * strengths[0], (len(copies) * block.irrep.size) ** 0.5)).sum())
            lost += (block.shape[0] - found) * block.irrep.size if found < wanted else 0
    return lost


def _trial(hidden: nn.Sequential, last: StoredMap, gain: float, with_biases: bool) -> Array:
    """The outputs `(samples, size)` on white noise, in units of their rounding."""
    like = last.stored()[0]
    features = like.new_tensor(gaussian(_TRIAL_SAMPLES, cast(StoredMap, hidden[0]).in_rep.size))
    for layer in hidden.eval():
        features = layer(features)
        if with_biases and isinstance(layer, StoredMap):
            features += like.new_tensor(layer.out_rep.invariant_part(gaussian(layer.out_rep.size)))
    hidden.train()
    noise = _NOISE * features.square().mean().sqrt() * gain * min(1, last.in_rep.size / last.out_rep.size) ** 0.5
    return last(features).cpu().double().numpy() / max(float(noise), 1e-300)
