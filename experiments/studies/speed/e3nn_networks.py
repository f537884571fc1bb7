"""`EquivGraphConv` and `model=message_passing` from the parts of the peers, with the same paths and widths."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...networks import MessagePassing
from . import peers


class EdgeFeatures(NamedTuple):
    """Computed once for all layers, as e3nn's users do."""

    harmonics: Tensor
    cosines: Tensor


class E3nnConvolution(nn.Module):
    def __init__(
        self,
        in_irreps: Any,
        out_irreps: Any,
        *,
        cutoff: float,
        max_degree: int,
        neighbors: float = 10.0,
        radial_size: int = 8,
        radial_hidden: Sequence[int] = (16,),
        storage: str = "coefficients",
    ) -> None:
        super().__init__()
        o3 = peers.load("e3nn.o3")
        self.cutoff, self.neighbors, self.radial_size = cutoff, neighbors, radial_size
        inputs, outputs = o3.Irreps(in_irreps), o3.Irreps(out_irreps)
        harmonics = o3.Irreps.spherical_harmonics(max_degree)
        self.harmonics = o3.SphericalHarmonics(harmonics, normalize=True, normalization="component")
        weight_count = self.add_product(inputs, harmonics, outputs)
        widths, self.radial = [radial_size, *radial_hidden], nn.Sequential()
        for shape in pairwise(widths):
            self.radial.extend([nn.Linear(*shape), nn.SiLU()])
        self.radial.append(nn.Linear(widths[-1], weight_count, bias=False))
        for layer in self.radial:
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_uniform_(layer.weight)

    def add_product(self, inputs: Any, harmonics: Any, outputs: Any) -> int:
        """The product and the linear layers around it. It returns the number of weights for an edge."""
        o3 = peers.load("e3nn.o3")
        paths = [
            (result, i, j)
            for i, (_, first) in enumerate(inputs)
            for j, (_, second) in enumerate(harmonics)
            for result in first * second
            if result in outputs
        ]
        paths.sort()
        messages = o3.Irreps([(inputs[i].mul, result) for result, i, _ in paths])
        instructions = [(i, j, number, "uvu", True) for number, (_, i, j) in enumerate(paths)]
        self.product = o3.TensorProduct(
            inputs, harmonics, messages, instructions, shared_weights=False, internal_weights=False
        )
        self.source, self.own = o3.Linear(inputs, inputs), o3.Linear(inputs, outputs)
        self.out = o3.Linear(messages.simplify(), outputs, biases=True)
        return self.product.weight_numel

    def edge_features(self, vectors: Tensor) -> EdgeFeatures:
        lengths = (vectors.norm(dim=1, keepdim=True) / self.cutoff).clamp(max=1.0)
        frequencies = math.pi * torch.arange(self.radial_size, device=vectors.device)
        envelope = (1 - lengths**4) ** 3 / math.sqrt(self.neighbors)
        return EdgeFeatures(self.harmonics(vectors) * envelope, (lengths * frequencies).cos())

    def forward(self, x: Tensor, edge_index: Tensor, edges: EdgeFeatures | Tensor) -> Tensor:
        harmonics, cosines = self.edge_features(edges) if isinstance(edges, Tensor) else edges
        return self.out(self.summed(self.source(x), edge_index, harmonics, self.radial(cosines))) + self.own(x)

    def summed(self, sent: Tensor, edge_index: Tensor, harmonics: Tensor, weights: Tensor) -> Tensor:
        messages = self.product(sent.index_select(0, edge_index[0]), harmonics, weights)
        return messages.new_zeros(len(sent), messages.shape[1]).index_add_(0, edge_index[1], messages)


class CueConvolution(E3nnConvolution):
    """With cuEquivariance's product and linear layers, in its own layout. On a CPU it has only its plain method."""

    def add_product(self, inputs: Any, harmonics: Any, outputs: Any) -> int:
        cue, layers = peers.load("cuequivariance"), peers.load("cuequivariance_torch")
        inputs, harmonics, outputs = (cue.Irreps("O3", str(own)) for own in (inputs, harmonics, outputs))
        options = {"layout": cue.ir_mul, "method": "naive"}
        self.product = layers.ChannelWiseTensorProduct(
            inputs, harmonics, [own.ir for own in outputs], shared_weights=False, internal_weights=False, **options
        )
        ends = (inputs, inputs), (inputs, outputs), (self.product.irreps_out, outputs)
        self.source, self.own, self.out = (layers.Linear(*pair, **options) for pair in ends)
        return self.product.weight_numel

    def summed(self, sent: Tensor, edge_index: Tensor, harmonics: Tensor, weights: Tensor) -> Tensor:
        senders, receivers = edge_index
        return self.product(sent, harmonics, weights, indices_1=senders, indices_out=receivers, size_out=len(sent))


class E3nnNetwork(MessagePassing):
    def add_layers(self, reps: Sequence[str], **options: Any) -> None:
        gates = [e3nn_gate(rep) for rep in reps[1:]]
        self.convolutions = nn.ModuleList(
            E3nnConvolution(rep, gate.irreps_in, **options) for rep, gate in zip(reps, gates)
        )
        self.gates = nn.ModuleList(gates)

    def forward(self, species: Tensor, edge_index: Tensor, vectors: Tensor) -> Tensor:
        first: Any = self.convolutions[0]
        return super().forward(species, edge_index, first.edge_features(vectors))


def e3nn_gate(rep: str) -> Any:
    irreps = peers.load("e3nn.o3").Irreps(rep)
    scalars, fields = irreps[:1], irreps[1:]
    gates, sigmoids = (f"{fields.num_irreps}x0e", [torch.sigmoid]) if fields else ("", [])
    return peers.load("e3nn.nn").Gate(scalars, [nn.functional.silu], gates, sigmoids, fields)
