"""Two more things that a model of points should not notice: where they lie as a whole, and how they are numbered."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..symmetry import Representation
from ..symmetry.matrices import Array, fixed_random, gaussian
from .signals import Signal

Positions = bool | int | str | Sequence[int | str]


class Change(NamedTuple):
    """What happens to the arguments, and what should then happen to each output."""

    name: str
    arguments: list[Any]
    of_output: Callable[[Tensor, Signal], Tensor]


def translation(arguments: Sequence[Any], signals: Sequence[Signal], positions: Positions) -> Change:
    """All positions move by one vector, about as long as their spread. So do the output's parts of the same names."""
    chosen = [positions] if isinstance(positions, bool | int | str) else list(positions)
    found = [place for entry in chosen for place in _find(entry, signals)]
    vector = _vector_of(signals)
    first = arguments[found[0][0]].detach()[..., found[0][1].ravel()].double()
    shift = gaussian(vector.size) * (float(first.std(correction=0)) or 1.0)
    moved = list(arguments)
    for number, coordinates in found:
        moved[number] = _shifted(moved[number], coordinates, shift)

    def of_output(y: Tensor, signal: Signal) -> Tensor:
        for name, span in ({} if signal.rep is None else signal.rep.names).items():
            if signal.rep is not None and name in chosen:
                y = _shifted(y, _vectors_in(signal.rep, span, vector), shift)
        return y

    return Change("a translation", moved, of_output)


def _vector_of(signals: Sequence[Signal]) -> Representation:
    symmetry = next(signal.rep.symmetry for signal in signals if signal.rep is not None)
    vector = symmetry.space or getattr(symmetry, "standard_representation", None)
    if vector is None:
        raise ValueError(f"{symmetry} does not say how it moves a position, so `translate` cannot be tested.")
    return vector


def _find(entry: bool | int | str, signals: Sequence[Signal]) -> list[tuple[int, Array]]:
    """The arguments that hold these positions, each with their coordinates `(vectors, dimensions)`."""
    vector = _vector_of(signals)
    reps = {number: signal.rep for number, signal in enumerate(signals) if signal.rep is not None}
    if isinstance(entry, str):
        spans = {number: rep.names[entry] for number, rep in reps.items() if entry in rep.names}
    elif entry is not True:
        spans = {entry: slice(0, reps[entry].size)} if entry in reps else {}
    else:
        fields = [
            (number, index) for number, rep in reps.items() for field, index in rep.runs if [field] == vector.fields
        ]
        if len(fields) == 1 == len(fields[0][1]):
            return fields
        raise ValueError(
            f"translate=True needs exactly one vector among the inputs {list(reps.values())}. Say which are positions: "
            "give an argument's number, or a part's name."
        )
    if not spans:
        raise ValueError(f"translate={entry!r} is neither the number nor a named part of an input {reps}.")
    return [(number, _vectors_in(reps[number], span, vector)) for number, span in spans.items()]


def _vectors_in(rep: Representation, span: slice, vector: Representation) -> Array:
    part = rep[span]
    if part != part.size // vector.size * vector:
        raise ValueError(f"Positions are copies of {vector}, and `translate` names {part}. Name that part alone.")
    return np.r_[span].reshape(-1, vector.size)


def _shifted(x: Tensor, coordinates: Array, shift: Array) -> Tensor:
    offset = np.zeros(x.shape[-1])
    offset[coordinates] = shift
    return x + x.new_tensor(offset)


def permutation(arguments: Sequence[Any], signals: Sequence[Signal]) -> Change:
    """The points lie on the axis before the features, in the first input that has a representation.

    Any tensor with as many entries on that axis, counted from the front, is one of points, and with as many on the
    next one too, of pairs. Integers of shape `(2, edges)` beside unbatched points are their numbers.
    """
    first = next(x for x, signal in zip(arguments, signals) if signal.rep is not None)
    if first.dim() < 2 or first.shape[-2] < 2:
        raise ValueError(f"permute=True needs at least two points before the features, got shape {tuple(first.shape)}.")
    axis, count = first.dim() - 2, first.shape[-2]
    visits = fixed_random().permutation(count)
    order = np.empty(count, dtype=np.int64)
    order[visits] = np.roll(visits, 1)  # One cycle, so that no point stays.

    def permuted(x: Any, signal: Signal) -> Any:
        if not isinstance(x, Tensor):
            return x
        last = x.dim() - (signal.rep is not None)  # Features are no points.
        for own in range(axis, min(axis + 2, last)):
            if x.shape[own] != count:
                break
            x = x.index_select(own, torch.from_numpy(order).to(x.device))
        return x

    def renumbered(edge_index: Tensor) -> Tensor:
        if count in edge_index.shape:
            raise ValueError(
                f"With {count} points and edges of shape {tuple(edge_index.shape)}, permute=True cannot tell one from "
                "the other. Add a point."
            )
        return edge_index.new_tensor(np.argsort(order))[edge_index]

    moved = [
        renumbered(x) if axis == 0 and _is_edge_index(x) else permuted(x, own) for x, own in zip(arguments, signals)
    ]
    return Change("a permutation of the points", moved, permuted)


def _is_edge_index(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype in (torch.int32, torch.int64) and x.dim() == 2 and len(x) == 2
