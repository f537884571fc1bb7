"""Groups and their representations, in NumPy and float64."""

from .convert import RepresentationLike, as_representation, direct_sum
from .representation import Group, GroupMismatchError, Representation

__all__ = [
    "Group",
    "GroupMismatchError",
    "Representation",
    "RepresentationLike",
    "as_representation",
    "direct_sum",
]
