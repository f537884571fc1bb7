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
    if any(signal.placement.grid is not None for signal in signals):
        raise ValueError("`translate` moves positions among the features. To shift a grid, compare with `torch.roll`.")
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


def permutation(arguments: Sequence[Any], signals: Sequence[Signal], axis: int) -> Change:
    """The points lie on this axis of the first input that has a representation.

    Every axis of that size is one of points, in any tensor, unless it holds features. Edges are renumbered.
    """
    first = next(x for x, signal in zip(arguments, signals) if signal.rep is not None)
    if first.dim() < 2 or (count := first.shape[axis]) < 2:
        raise ValueError(f"permute=True needs at least two points before the features, got shape {tuple(first.shape)}.")
    visits = fixed_random().permutation(count)
    order = np.empty(count, dtype=np.int64)
    order[visits] = np.roll(visits, 1)  # One cycle, so that no point stays.

    def permuted(x: Any, signal: Signal) -> Any:
        if isinstance(x, Tensor):
            for own in range(x.dim() - (signal.rep is not None)):
                x = x.index_select(own, torch.from_numpy(order).to(x.device)) if x.shape[own] == count else x
        return x

    edges = _edges(arguments, count) if first.dim() == 2 else []
    moved = [
        x.new_tensor(np.argsort(order))[x] if number in edges else permuted(x, signal)
        for number, (x, signal) in enumerate(zip(arguments, signals))
    ]
    return Change("a permutation of the points", moved, permuted)


def _edges(arguments: Sequence[Any], count: int) -> list[int]:
    """The arguments that hold numbers of points: integers `(2, edges)` or, failing those, two vectors of them."""
    integers = (torch.int32, torch.int64)
    shapes = {number: x.shape for number, x in enumerate(arguments) if isinstance(x, Tensor) and x.dtype in integers}
    joined = [number for number, shape in shapes.items() if len(shape) == 2 == shape[0]]
    if any(count in shapes[number] for number in joined):
        raise ValueError(
            f"permute=True cannot tell {count} points from as many edges, or from their ends. Add a point."
        )
    apart = [number for number, shape in shapes.items() if len(shape) == 1 and shape[0] != count]
    return joined or (apart if len(apart) == 2 and shapes[apart[0]] == shapes[apart[1]] else [])
