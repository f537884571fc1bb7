"""The network for molecules: NequIP's design, from graph convolutions and gates."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

import eqlayers as eq

from ..errors import InputError
from ..options import require_count
from ..tasks import Task


def irreps(channels: int, max_degree: int) -> str:
    """So many copies of each degree, with the parity of its harmonics."""
    return "+".join(f"{channels}x{degree}{'eo'[degree % 2]}" for degree in range(max_degree + 1))


class MessagePassing(nn.Module):
    """An embedding of the elements, convolutions with a gate after each, and a readout of each atom's energy.

    Hidden features are `irreps(channels, max_degree)`, and the last convolution gives scalars only.
    `options` go to the convolutions.
    """

    def __init__(self, task: Task, channels: int, max_degree: int, num_layers: int, **options: Any) -> None:
        super().__init__()
        if task.molecules is None:
            raise InputError("model=message_passing is for task=molecules. Leave `model` out for this task.")
        require_count("model.channels", channels)
        require_count("model.max_degree", max_degree, least=0)
        require_count("model.num_layers", num_layers)
        elements, cutoff, neighbors, _ = task.molecules
        scalars, hidden = irreps(channels, 0), irreps(channels, max_degree)
        reps = [scalars, *[hidden] * (num_layers - 1), scalars]
        self.embed = nn.Embedding(len(elements), channels)
        self.add_layers(reps, cutoff=cutoff, max_degree=max_degree, neighbors=neighbors, **options)
        self.readout = nn.Linear(channels, 1)

    def add_layers(self, reps: Sequence[str], **options: Any) -> None:
        """One convolution and one gate between each two of the representations."""
        gates = [eq.EquivGate(rep) for rep in reps[1:]]
        self.convolutions = nn.ModuleList(
            eq.EquivGraphConv(rep, gate.in_rep, **options) for rep, gate in zip(reps, gates)
        )
        self.gates = nn.ModuleList(gates)

    def forward(self, species: Tensor, edge_index: Tensor, vectors: Tensor) -> Tensor:
        """`(atoms,)`, `(2, edges)` and `(edges, 3)` to `(atoms,)`."""
        x = self.embed(species)
        for convolution, gate in zip(self.convolutions, self.gates):
            x = gate(convolution(x, edge_index, vectors))
        # A call of the readout would give its one row a gradient whose strides DDP warns of.
        return x @ self.readout.weight[0] + self.readout.bias
