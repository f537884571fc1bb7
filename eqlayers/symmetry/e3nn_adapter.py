"""e3nn's `Irreps` as a representation of O(3), read from their text, so that e3nn is no dependency."""

import re
from typing import Any

from .matrix_group import MatrixGroup
from .representation import Representation

_TERM = re.compile(r"\s*(?:(\d+)\s*x\s*)?(\d+)([eoy])\s*")


def is_e3nn(rep: Any) -> bool:
    """Whether it is an `Irreps`, an `Irrep` or an entry of the first, or text such as `"16x0e + 8x1o"`."""
    if isinstance(rep, str):
        return all(map(_TERM.fullmatch, rep.split("+")))
    names = ("Irreps", "Irrep", "_MulIr")
    return any(kind.__module__.startswith("e3nn.") and kind.__name__ in names for kind in type(rep).__mro__)


def from_e3nn(rep: Any, group: MatrixGroup) -> Representation:
    """In e3nn's layout: term after term, and within a term copy after copy."""
    fields = []
    for copies, degree, parity in _TERM.findall(str(rep)):
        irrep = group.irrep(int(degree), None if parity == "y" else parity)
        fields.append((irrep.fields[0], int(copies or 1)))
    return Representation.of_fields(group, fields)
