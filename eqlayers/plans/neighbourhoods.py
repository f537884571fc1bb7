"""A graph's edges as a few tables of `(nodes, neighbours)`, in which a sum over neighbours is a matrix product."""

from typing import NamedTuple

import numpy as np

from ..symmetry.matrices import Array

_TABLE_ENTRIES = 2**15
"""Slots times channels. The few temporaries of a path then stay in a core's cache."""

_SPARE_ENTRIES = 2**13
"""Padding of so many slots times channels takes as long as the calls for one more table."""


class Neighbourhoods(NamedTuple):
    """Nodes of similar degree share a table. A shorter row repeats its last edge, in slots that do not count.

    A node without an edge has no row.
    """

    shapes: list[tuple[int, int]]
    """Of each table."""
    edges: Array
    """The edge in each slot, row after row."""
    is_counted: Array
    """Whether each slot counts."""


def neighbourhoods(targets: Array, channels: int) -> Neighbourhoods:
    """For the node that each edge leads to. The slots are at most the edges, and a fixed number for each table."""
    degrees = np.bincount(targets)
    nodes = np.argsort(-degrees, kind="stable")[: np.count_nonzero(degrees)]
    starts, degrees = (np.cumsum(degrees) - degrees)[nodes], degrees[nodes]
    shapes, first = [], 0
    while first < len(nodes):
        width = int(degrees[first])
        candidates = degrees[first : first + _TABLE_ENTRIES // (channels * width)]
        padding = np.cumsum(width - candidates)
        shapes.append((max(int(np.count_nonzero(padding * channels <= _SPARE_ENTRIES)), 1), width))
        first += shapes[-1][0]
    heights, widths = np.array(shapes).T
    widths = widths.repeat(heights)  # Of each row.
    rows = np.arange(len(nodes)).repeat(widths)
    columns = np.arange(len(rows)) - (np.cumsum(widths) - widths)[rows]
    in_order = starts[rows] + np.minimum(columns, degrees[rows] - 1)
    return Neighbourhoods(shapes, np.argsort(targets, kind="stable")[in_order], columns < degrees[rows])
