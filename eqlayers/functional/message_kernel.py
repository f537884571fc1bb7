"""The sums of `messages.py` on the CPU, for edges that lie in the tables of `plans/neighbourhoods.py`.

In a table of `n` nodes with `k` neighbours each, the sums over `s` and `k` are one matrix product for each node and
path: `(o, s k) @ (s k, c)`. Nothing is kept for the backward pass, which forms the weights again, table by table. So
an edge costs the memory of its harmonics and its hidden radial features, whatever the channels.

Forces need the gradients' own gradients. Their terms pair the cotangent of one factor with the other factors, which is
the first derivative for a graph in which each edge has a twin:

    edge   harmonics                 the cotangent of radial
    twin   cotangent of harmonics    radial

The cotangent of `x` adds one term to the edge, with the twin's weights. In shapes, `t` counts an edge and any twin.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..plans.messages import Source
from .by_hand import ByHand, Gradients
from .grouping import cut, join
from .matmul import product
from .messages import Edges, summed_messages

_EDGE, _TWIN = slice(0, 1), slice(1, 2)


class _Needs(NamedTuple):
    result: bool
    x: bool
    harmonics: bool
    radial: bool
    mixing: bool


class _Table(NamedTuple):
    shape: tuple[int, int]
    nodes: Tensor
    rows: list[Tensor]
    """For each source, where `(n, s, k)` lies in its features, taken as `(all nodes s, c)`."""


class _SourceOperands(NamedTuple):
    """One source's part of the operands that all tables share, and of their gradients."""

    x: Tensor
    """`(all nodes s, c)`, as are the next two."""
    x_cotangent: Tensor | None
    of_x: Any
    mixing: Tensor
    """`(paths c, hidden)`, as is the next."""
    of_mixing: Any


class MessageKernel(ByHand):
    """`summed_messages` as a function of its last four arguments.

    Args:
        edges: One for each slot. In a slot that does not count, the harmonics must be zero.
        shapes: Of the tables.
    """

    factors = 4

    def __init__(self, sources: Sequence[Source], tables: Tensor, edges: Edges, shapes: list[tuple[int, int]]) -> None:
        super().__init__()
        self._sources, self._coupling, self._edges = sources, tables, edges
        self._matrix_sizes = [size for source in sources for size in source.matrix_sizes]
        self._sum_sizes = [out_size * source.channels for source in sources for out_size in source.out_sizes]
        self._slots = [nodes * neighbours for nodes, neighbours in shapes]
        self._tables = []
        for (n, k), senders, receivers in zip(shapes, *(nodes.split(self._slots) for nodes in edges)):
            rows = [torch.arange(own.size)[:, None].add(senders.view(n, 1, k), alpha=own.size) for own in sources]
            self._tables.append(_Table((n, k), receivers[::k], [own.view(-1) for own in rows]))

    def formula(self, *inputs: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        return (summed_messages(self._sources, self._coupling, self._edges, *inputs),), ()

    def kernel(self, *inputs: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        return self._run(inputs, None, None, _Needs(True, False, False, False, False))[:1], ()

    def gradients(self, of_results: Sequence[Tensor], inputs: Any, kept: Any, needs: Sequence[bool]) -> Gradients:
        return self._run(inputs, of_results[0], None, _Needs(False, *needs))[1:]

    def second_gradients(
        self, of_result: Tensor, inputs: Any, cotangents: Sequence[Tensor | None], needs: Sequence[bool]
    ) -> Gradients:
        if cotangents[1] is None or cotangents[2] is None or cotangents[3] is not None:  # Not those of a force.
            return super().second_gradients(of_result, inputs, cotangents, needs)
        return self._run(inputs, of_result, cotangents, _Needs(*needs))

    def _run(self, *arguments: Any) -> list[Any]:
        with torch.autocast("cpu", enabled=False):  # The operands are cast already, whatever a backward pass is under.
            return self._by_tables(*arguments)

    def _by_tables(self, inputs: Any, of_result: Any, cotangents: Any, needs: _Needs) -> list[Any]:
        """The result and the four gradients, where they are needed."""
        x, harmonics, radial, mixing = inputs
        result = x.new_zeros(len(x), sum(self._sum_sizes)) if needs.result else None
        operands = self._source_operands(x, None if cotangents is None else cotangents[0], mixing, needs)
        harmonics = [harmonics] if cotangents is None else [harmonics, cotangents[1]]
        radial = [radial] if cotangents is None else [cotangents[2], radial]
        each_harmonics = zip(*(own.split(self._slots, 1) for own in harmonics))
        each_radial = zip(*(own.split(self._slots) for own in radial))
        of_harmonics, of_radial = [], []
        for table, own_harmonics, own_radial in zip(self._tables, each_harmonics, each_radial):
            work = _TableWork(table.shape, self._matrices(table, own_harmonics), own_radial, needs)
            if of_result is not None:
                work.of_sums = of_result.index_select(0, table.nodes).split(self._sum_sizes, 1)
            for source, rows, own in zip(self._sources, table.rows, operands):
                work.add(source, rows, own)
            if result is not None:
                result.index_copy_(0, table.nodes, torch.cat(work.sums, 1))
            if needs.harmonics:
                of_harmonics.append(self._coupling.t() @ torch.cat(work.of_matrices).flatten(1))
            of_radial.append(work.of_radial)
        return [
            result,
            join([own.of_x.view(len(x), -1) for own in operands], 1) if needs.x else None,
            join(of_harmonics, 1) if needs.harmonics else None,
            join(of_radial, 0) if needs.radial else None,
            join([own.of_mixing for own in operands], 0) if needs.mixing else None,
        ]

    def _source_operands(
        self, x: Tensor, x_cotangent: Tensor | None, mixing: Tensor, needs: _Needs
    ) -> list[_SourceOperands]:
        def by_source(features: Tensor) -> list[Any]:
            parts = cut(features, [source.features for source in self._sources], 1)
            return [part.reshape(-1, source.channels) for source, part in zip(self._sources, parts)]

        cotangents = [None] * len(self._sources) if x_cotangent is None else by_source(x_cotangent)
        mixings = cut(mixing, [source.weight_count for source in self._sources], 0)
        return [
            _SourceOperands(own_x, cotangent, _zeros(own_x, needs.x), own_mixing, _zeros(own_mixing, needs.mixing))
            for own_x, cotangent, own_mixing in zip(by_source(x), cotangents, mixings)
        ]

    def _matrices(self, table: _Table, harmonics: Sequence[Tensor]) -> Sequence[Tensor]:
        """For each path, `(n, o s, t k)`."""
        n, k = table.shape
        columns = join([own.unflatten(1, (n, k)) for own in harmonics], 2).flatten(1)  # (harmonics, n t k)
        matrices = (self._coupling @ columns).view(len(self._coupling), n, -1).transpose(0, 1)
        return matrices.contiguous().split(self._matrix_sizes, 1)


def _zeros(like: Tensor, is_needed: bool) -> Tensor | None:
    return like.new_zeros(like.shape) if is_needed else None


class _TableWork:
    """One pass over one table, source by source.

    Attributes:
        of_sums: For each path, the gradient of its sums, `(n, o c)`. The caller sets it.
        sums: For each path so far, `(n, o c)`.
        of_matrices: For each path so far, `(o s, n, k)`.
        of_radial: `(n k, hidden)`, summed over the sources so far.
    """

    of_sums: Sequence[Tensor] = ()

    def __init__(self, shape: tuple[int, int], matrices: Any, radial: Sequence[Tensor], needs: _Needs) -> None:
        self._shape, self._matrices, self._needs = (shape[0], len(radial), shape[1]), matrices, needs
        self._radial = join([own.unflatten(0, shape) for own in radial], 1).flatten(0, 1)  # (n t k, hidden)
        self._paths_done = 0
        self.sums: list[Tensor] = []
        self.of_matrices: list[Tensor] = []
        self.of_radial: Any = None

    def add(self, source: Source, rows: Tensor, operands: _SourceOperands) -> None:
        (n, t, k), s, c, needs = self._shape, source.size, source.channels, self._needs
        paths = slice(self._paths_done, self._paths_done + len(source.out_sizes))
        self._paths_done = paths.stop
        matrices = [own.view(n, -1, s * t * k) for own in self._matrices[paths]]
        of_sums = [own.view(n, -1, c) for own in self.of_sums[paths]]
        sent, cotangent = operands.x.index_select(0, rows).view(n, s, 1, k, c), operands.x_cotangent
        if cotangent is not None:
            cotangent = cotangent.index_select(0, rows).view_as(sent)
        weights: Any = None
        if needs.result or needs.harmonics or needs.x:
            weights = product(self._radial, operands.mixing.t()).view(n, 1, t, k, -1, c)
            weights = weights.movedim(4, 0).contiguous()  # (paths, n, 1, t, k, c)
        weighted = operands.x.new_empty(len(matrices), n, s, t, k, c)
        each = weighted.view(-1, n, s * t * k, c).unbind()
        if needs.result or needs.harmonics:
            torch.mul(weights, sent, out=weighted)
            if cotangent is not None:
                weighted[:, :, :, _EDGE].addcmul_(weights[:, :, :, _TWIN], cotangent)
            if needs.result:
                self.sums += [matrix.bmm(own).view(n, -1) for matrix, own in zip(matrices, each)]
            if needs.harmonics:
                for of_sum, own in zip(of_sums, each):
                    self.of_matrices.append(of_sum.bmm(own.mT).view(n, -1, t * k)[:, :, :k].transpose(0, 1))
        if needs.x or needs.radial or needs.mixing:
            for matrix, of_sum, own in zip(matrices, of_sums, each):
                torch.bmm(matrix.mT, of_sum, out=own)  # From here on, it holds the gradient of `weighted`.
            if needs.x:
                operands.of_x.index_add_(0, rows, _of_sent(weighted, weights))
            if needs.radial or needs.mixing:
                self._add_radial_gradients(_of_weights(weighted, sent, cotangent), operands)

    def _add_radial_gradients(self, of_weights: Tensor, operands: _SourceOperands) -> None:
        """From that of the weights, `(n, t, k, paths c)`."""
        if self._needs.mixing:
            operands.of_mixing.add_(product(self._radial.t(), of_weights.flatten(0, 2)).t())
        if self._needs.radial:
            term = product(of_weights[:, -1].flatten(0, 1), operands.mixing)
            self.of_radial = term if self.of_radial is None else self.of_radial.add_(term)


def _of_sent(of_weighted: Tensor, weights: Tensor) -> Tensor:
    """`(paths, n, s, t, k, c)` times the weights, summed to `(n s k, c)`."""
    pairs = [pair for twins in zip(of_weighted.unbind(3), weights.unbind(3)) for pair in zip(*twins)]
    total = torch.mul(*pairs[0])
    for pair in pairs[1:]:
        total.addcmul_(*pair)
    return total.flatten(0, 2)


def _of_weights(of_weighted: Tensor, sent: Tensor, cotangent: Tensor | None) -> Tensor:
    """`(paths, n, s, t, k, c)`, which it overwrites, times the sent features, summed to `(n, t, k, paths c)`."""
    if cotangent is None:
        of_weighted.mul_(sent)
    else:
        of_edge, of_twin = of_weighted.split(1, 3)
        of_twin.mul_(sent).addcmul_(of_edge, cotangent)
        of_edge.mul_(sent)
    summed = of_weighted.sum(2) if of_weighted.shape[2] > 1 else of_weighted.squeeze(2)
    return summed.movedim(0, 3).flatten(3)
