"""The door: whatever users pass as a representation becomes our one type here."""

import reprlib
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

from .continuous import OrthogonalGroup
from .e3nn_adapter import from_e3nn, is_e3nn
from .escnn_adapter import from_escnn, is_escnn
from .limits import check_size
from .representation import Representation, concatenate

RepresentationLike = Any
"""A `Representation`, an escnn `Representation` or `FieldType`, or e3nn's `Irreps` or their text."""


@cache
def _orthogonal_group() -> OrthogonalGroup:
    return OrthogonalGroup(3, reflections=True)


def as_representation(rep: RepresentationLike) -> Representation:
    """Our form of a representation, of an escnn `Representation` or `FieldType`, or of e3nn's `Irreps`.

    Examples:
        >>> import eqlayers as eq
        >>> eq.as_representation("16x0e + 8x1o")
        O(3)[16 x 0e + 8 x 1o]
    """
    if isinstance(rep, Representation):
        return rep
    if is_escnn(rep):
        return from_escnn(rep)
    if is_e3nn(rep):
        return from_e3nn(rep, _orthogonal_group())
    hint = ""
    if isinstance(rep, list | tuple):
        hint = " To add representations up, use direct_sum."
    elif isinstance(rep, int):
        hint = f" For {rep} numbers that the group leaves alone, use {rep} * G.trivial_representation."
        hint += " For hidden features, use copies of G.regular_representation."
    elif isinstance(rep, str):
        hint = " As text, each irrep has a degree and a parity, as in '8x0e + 4x1o'."
    raise TypeError(
        "Expected a representation, such as G.standard_representation, an escnn Representation or FieldType, or e3nn's "
        f"Irreps; got the {type(rep).__name__} {reprlib.repr(rep)}.{hint}"
    )


def direct_sum(reps: Iterable[RepresentationLike] | Mapping[str, RepresentationLike]) -> Representation:
    """The representations laid out one after another. With a dictionary, the parts keep their names.

    Examples:
        >>> import eqlayers as eq
        >>> eq.direct_sum([eq.groups.cyclic(4).regular_representation] * 8).size
        32
        >>> G = eq.groups.orthogonal(3)
        >>> eq.direct_sum({"mass": G.trivial_representation, "velocity": G.standard_representation})
        O(3)[mass(1) + velocity(3)]
    """
    if is_e3nn(reps):
        return as_representation(reps)
    if isinstance(reps, Mapping):
        if not all(isinstance(name, str) for name in reps):
            raise TypeError(f"The names of parts are strings, got {list(reps)}.")
        parts = [as_representation(rep) for rep in reps.values()]
        bounds = pairwise(accumulate((part.size for part in parts), initial=0))
        return direct_sum(parts).named({name: slice(*own) for name, own in zip(reps, bounds)})
    converted: dict[int, tuple[RepresentationLike, Representation]] = {}  # Holds each object, so no id is reused.
    summands, size = [], 0
    for rep in reps:
        if id(rep) not in converted:
            converted[id(rep)] = rep, as_representation(rep)
        summands.append(converted[id(rep)][1])
        size += summands[-1].size
        check_size(size, "This direct sum")
    if not summands:
        raise ValueError("Expected at least one representation to sum, got none.")
    return concatenate(summands)
