"""Message passing between points in space or in the plane."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._torch import is_eager
from ..functional.constants import Device
from ..functional.harmonics import directions_of, harmonics_of
from ..functional.message_kernel import MessageKernel
from ..functional.messages import Edges, summed_messages
from ..functional.packing import transposed
from ..functional.precision import as_autocast_would, at_full_precision
from ..plans.messages import MessagePlan
from ..plans.neighbourhoods import neighbourhoods
from ..plans.products import fingerprint
from ..symmetry import Representation, RepresentationLike, as_representation
from ..symmetry.harmonics import raising, read_degree
from ..symmetry.matrices import read_count, read_positive
from ..symmetry.representation import check_same_group
from ..weights.records import Record
from .dead import warn_of_unreached_by_products
from .linear import EquivLinear
from .module import EquivModule


class EquivGraphConv(EquivModule):
    """The convolution of tensor field networks and NequIP: each node sums messages from its neighbours.

        y[i] = out(x[i], sum over edges j → i of  radial(|r|) * envelope(|r|) * source(x[j]) ⊗ harmonics(r))

    The product goes channel by channel, along every path from an irrep of the input to one of the output, and
    `radial` gives each path and channel its own weight. The envelope `(1 - (|r| / cutoff) ** 4) ** 3` makes an edge
    fade out with two continuous derivatives, so longer edges change nothing.

    It is called as `layer(x, edge_index, edge_vectors)`. `x` is `(nodes, in_rep.size)`. `edge_index` is `(2, edges)`,
    with the senders in its first row, as in PyTorch Geometric; several graphs are one graph in pieces. `edge_vectors`
    is `(edges, 3)`, or `(edges, 2)` in the plane: the sender's position less the receiver's.

    Args:
        in_rep: How the features of a node transform.
        out_rep: How its output does.
        cutoff: The length at which an edge stops counting. A checkpoint with another is refused.
        max_degree: Of the harmonics.
        neighbors: About how many a node has. The sum is divided by its root. A checkpoint restores it.
        radial_size: The cosines of the length that the radial network takes.
        radial_hidden: The widths of its hidden layers.
        space: How a vector transforms, if not as the group's `standard_representation`.

    Attributes:
        source: The `EquivLinear` before the product; `out` is the one after it.
        radial: The hidden layers of the radial network; `radial_weight` is the matrix of its last layer.

    Examples:
        >>> import torch, eqlayers as eq
        >>> layer = eq.EquivGraphConv("4x0e", "8x0e + 4x1o + 2x2e", cutoff=3.0)
        >>> positions, edge_index = torch.randn(3, 3), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
        >>> layer(torch.randn(3, 4), edge_index, positions[edge_index[0]] - positions[edge_index[1]]).shape
        torch.Size([3, 30])
    """

    def __init__(
        self,
        in_rep: RepresentationLike,
        out_rep: RepresentationLike,
        *,
        cutoff: float,
        max_degree: int = 2,
        neighbors: float = 10.0,
        radial_size: int = 8,
        radial_hidden: Sequence[int] = (16,),
        bias: bool = True,
        space: RepresentationLike | None = None,
        storage: str = "coefficients",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_rep, out_rep, device, dtype)
        self.cutoff, self.neighbors = read_positive(cutoff, "cutoff"), read_positive(neighbors, "neighbors")
        self.max_degree = read_degree(max_degree, "max_degree")
        self.space = _read_space(self.in_rep, space)
        plan = MessagePlan(self.in_rep, self.space, self.max_degree, self.out_rep)
        self._sources, self._tables = plan.sources, self.constant(plan.tables)
        self._channels = max(source.channels for source in plan.sources)
        self._fingerprint = [*fingerprint([plan.tables]), math.log(self.cutoff)]
        self._raising = [self.constant(raising(self.space.size, degree)) for degree in range(1, self.max_degree + 1)]

        widths = [read_count(radial_size, "radial_size"), *(read_count(own, "A radial width") for own in radial_hidden)]
        self._frequencies = self.constant(np.pi * np.arange(widths[0]))
        where: dict[str, Any] = {"device": device, "dtype": dtype}
        options: dict[str, Any] = where | {"storage": storage, "gain": 0.5**0.5, "allow_dead_outputs": True}
        self.source = EquivLinear(self.in_rep, plan.source_rep, bias=False, **options)
        self.radial = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            self.radial.extend([nn.Linear(inputs, outputs, **where), nn.SiLU()])
        self.radial_weight = self.new_parameter(plan.weight_count, widths[-1])
        self.out = EquivLinear(plan.message_rep + self.in_rep, self.out_rep, bias, **options)
        self.reset_parameters()
        products = f"{self.in_rep}, times harmonics up to degree {self.max_degree},"
        warn_of_unreached_by_products(self.out.basis.layout, self.out_rep, products)

    def reset_parameters(self) -> None:
        """Each layer of the radial network keeps the size of its input."""
        for weight in (*self.radial.parameters(), self.radial_weight):
            if weight.dim() == 2:
                nn.init.kaiming_uniform_(weight)

    @property
    def input_reps(self) -> tuple[Representation | None, ...]:
        return self.in_rep, None, self.space

    def forward(self, x: Tensor, edge_index: Tensor, edge_vectors: Tensor) -> Tensor:
        self.check_input(x, name="x")
        self.check_input(edge_vectors, self.space, "edge_vectors")
        if isinstance(x, Tensor):
            _check_graph(x, edge_index, edge_vectors)
        sent, edges = self.source(x), Edges(edge_index[0].long(), edge_index[1].long())
        if is_eager(x, edge_index, edge_vectors) and x.is_cpu and len(edge_vectors):
            messages = self._by_kernel(sent, edges, edge_vectors)
        else:
            harmonics, radial = self._edge_features(edge_vectors, x)
            tables = self._tables.like(x)
            messages = summed_messages(self._sources, tables, edges, sent, harmonics, radial, self.radial_weight)
        return self.out(torch.cat([messages, x.type_as(messages)], 1))

    def _by_kernel(self, sent: Tensor, edges: Edges, vectors: Tensor) -> Tensor:
        layout = neighbourhoods(edges.receivers.numpy(), self._channels)
        slots = torch.from_numpy(layout.edges)
        harmonics, radial = self._edge_features(vectors.index_select(0, slots), self.radial_weight)
        operands = as_autocast_would(sent, harmonics * torch.from_numpy(layout.is_counted), radial, self.radial_weight)
        in_slots = Edges(*(nodes.index_select(0, slots) for nodes in edges))
        return MessageKernel(self._sources, self._tables.like(operands[0]), in_slots, layout.shapes)(*operands)[0]

    def _edge_features(self, vectors: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
        """The harmonics times the envelope, `(harmonics, edges)`, and the radial network's `(edges, hidden)`."""
        vectors = transposed(self.widened(vectors))  # (dimensions, edges)
        directions = directions_of(vectors)
        lengths = ((vectors * directions).sum(0) / self.cutoff).clamp(max=1.0)
        envelope = (1 - lengths**4) ** 3 / math.sqrt(self.neighbors)
        harmonics = at_full_precision(self._harmonics, directions) * envelope
        cosines = (lengths.unsqueeze(1) * self._frequencies.like(lengths)).cos()
        return harmonics.type_as(like), self.radial(cosines.type_as(like))

    def _harmonics(self, directions: Tensor) -> Tensor:
        return harmonics_of([table.like(directions) for table in self._raising], directions)

    def architecture(self) -> Record:
        return {"neighbors": self.neighbors}

    def restore(self, record: Record) -> None:
        self.neighbors = record["neighbors"]

    def extra_repr(self) -> str:
        settings = f"cutoff={self.cutoff}, max_degree={self.max_degree}, neighbors={self.neighbors:.3g}"
        return f"{self._symmetry_name()}, {settings}"


def _read_space(in_rep: Representation, given: RepresentationLike | None) -> Representation:
    space = in_rep.symmetry.space if given is None else as_representation(given)
    if space is None or space.size not in (2, 3):
        got = f"{in_rep.symmetry} does not say how it moves one" if space is None else f"{space} has size {space.size}"
        raise ValueError(f"An edge is a vector in the plane or in space, and {got}. Pass `space=`, of size 2 or 3.")
    check_same_group(in_rep, space)
    return space


def _check_graph(x: Tensor, edge_index: Tensor, vectors: Tensor) -> None:
    if not isinstance(edge_index, Tensor) or edge_index.dtype not in (torch.int64, torch.int32):
        got = edge_index.dtype if isinstance(edge_index, Tensor) else type(edge_index).__name__
        raise TypeError(f"EquivGraphConv expects (x, edge_index, edge_vectors), with an index of integers; got {got}.")
    if x.dim() != 2 or vectors.dim() != 2 or edge_index.shape != (2, vectors.shape[0]):
        raise ValueError(
            "EquivGraphConv expects x of shape (nodes, size), edge_index (2, edges) and edge_vectors (edges, size); "
            f"got {tuple(x.shape)}, {tuple(edge_index.shape)} and {tuple(vectors.shape)}. For a batch, join the "
            "graphs' nodes, and shift each one's indices."
        )
    if is_eager(edge_index) and edge_index.is_cpu and edge_index.numel():
        lowest, highest = map(int, edge_index.aminmax())
        if lowest < 0 or highest >= len(x):
            raise IndexError(f"edge_index has entries from {lowest} to {highest}, but x has {len(x)} nodes.")
