"""The messages along a graph's edges, summed at the nodes that they reach.

For one path, with its Clebsch-Gordan `table`, and an edge `e` from node `j` to node `i`:

    weights[e, c]     = sum over h of  radial[e, h] * mixing[c, h]
    matrix[e, o, s]   = sum over m of  table[o, s, m] * harmonics[m, e]
    result[i, o, c]  += sum over s of  matrix[e, o, s] * weights[e, c] * x[j, s, c]

`c` is the channel, and `s` and `o` are components of the source and of the output. `summed_messages` is that, as it
stands. `message_kernel.py` gives the same on the CPU, and never holds a message.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ..plans.messages import Source
from .grouping import cut, join


class Edges(NamedTuple):
    senders: Tensor
    receivers: Tensor


def summed_messages(
    sources: Sequence[Source],
    tables: Tensor,
    edges: Edges,
    x: Tensor,
    harmonics: Tensor,
    radial: Tensor,
    mixing: Tensor,
) -> Tensor:
    """From `(nodes, size of the sources)` to `(nodes, size of the messages)`. `plans/messages.py` has both layouts.

    Args:
        harmonics: `(harmonics, edges)`.
        radial: `(edges, hidden features)`.
        mixing: `(channels of all paths, hidden features)`.
    """
    each_x = cut(x, [source.features for source in sources], 1)
    each_tables = cut(tables, [sum(source.matrix_sizes) for source in sources], 0)
    each_mixing = cut(mixing, [source.weight_count for source in sources], 0)
    sums = []
    for source, own_x, own_tables, own_mixing in zip(sources, each_x, each_tables, each_mixing):
        sent = own_x.index_select(0, edges.senders).unflatten(-1, (source.size, source.channels))  # (edges, s, c)
        mixings = cut(own_mixing, [source.channels] * len(source.out_sizes), 0)
        for out_size, table, path_mixing in zip(source.out_sizes, cut(own_tables, source.matrix_sizes, 0), mixings):
            matrix = (harmonics.t() @ table.t()).unflatten(-1, (out_size, source.size))  # (edges, o, s)
            weights = radial @ path_mixing.t()  # (edges, c)
            messages = (matrix.bmm(sent) * weights.unsqueeze(1)).flatten(1)  # (edges, o c)
            zeros = messages.new_zeros((x.shape[0], out_size * source.channels))
            sums.append(zeros.scatter_add(0, edges.receivers.unsqueeze(1).expand_as(messages), messages))
    return join(sums, 1)
