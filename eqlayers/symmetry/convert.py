"""The door: whatever users pass as a representation becomes our one type here."""

import reprlib
from collections.abc import Iterable
from typing import Any

from .escnn_adapter import from_escnn, is_escnn
from .representation import Representation, concatenate

RepresentationLike = Any
"""A `Representation`, or an escnn `Representation` or `FieldType`."""


def as_representation(rep: RepresentationLike) -> Representation:
    """Our form of a representation, or of an escnn `Representation` or `FieldType`."""
    if isinstance(rep, Representation):
        return rep
    if is_escnn(rep):
        return from_escnn(rep)
    hint = ""
    if isinstance(rep, list | tuple):
        hint = " To add representations up, use direct_sum."
    elif isinstance(rep, int):
        hint = f" For {rep} numbers that the group leaves alone, use {rep} * G.trivial_representation."
    raise TypeError(
        "Expected a representation, such as G.standard_representation or an escnn Representation or FieldType; "
        f"got the {type(rep).__name__} {reprlib.repr(rep)}.{hint}"
    )


def direct_sum(reps: Iterable[RepresentationLike]) -> Representation:
    """The representations laid out one after another.

    Examples:
        >>> import eqlayers as eq
        >>> eq.direct_sum([eq.groups.cyclic(4).regular_representation] * 8).size
        32
    """
    reps = list(reps)
    if not reps:
        raise ValueError("Expected at least one representation to sum, got none.")
    converted = {key: as_representation(rep) for key, rep in {id(rep): rep for rep in reps}.items()}
    return concatenate([converted[id(rep)] for rep in reps])
