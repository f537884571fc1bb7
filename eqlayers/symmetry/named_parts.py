"""Names for stretches of a representation's coordinates. Equality ignores them."""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from .matrices import Array, listed

Named = TypeVar("Named", bound="NamedParts")


class NamedParts:
    size: int
    names: dict[str, slice]
    """The coordinates of each named part."""

    def named(self: Named, names: dict[str, slice]) -> Named:
        """The same with these names."""
        result = copy.copy(self)
        result.names = names
        return result

    @property
    def is_fully_named(self) -> bool:
        return bool(self.names) and sum(span.stop - span.start for span in self.names.values()) == self.size

    def describe(self, coordinates: Array) -> str:
        """Some coordinates for a message, with the names of the parts that hold them."""
        parts = [name for name, span in self.names.items() if np.isin(coordinates, np.r_[span]).any()]
        return listed(coordinates) + (f" (in {', '.join(map(repr, parts))})" if parts else "")


def names_of_sum(summands: Sequence[NamedParts], starts: Iterable[int]) -> dict[str, slice]:
    """A name that occurs twice is dropped."""
    names = [
        (name, slice(int(start + span.start), int(start + span.stop)))
        for start, summand in zip(starts, summands)
        for name, span in summand.names.items()
    ]
    counts = Counter(name for name, _ in names)
    return {name: span for name, span in names if counts[name] == 1}
