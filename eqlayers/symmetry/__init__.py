"""Groups and their representations, in NumPy and float64."""

from .convert import RepresentationLike, as_representation, direct_sum
from .group import Group
from .representation import GroupMismatchError, Representation

__all__ = [
    "Group",
    "GroupMismatchError",
    "Representation",
    "RepresentationLike",
    "as_representation",
    "direct_sum",
]
