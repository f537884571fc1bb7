"""A network of atomic energies, between the units of a file and its own, with forces as the gradient."""

import hashlib
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

import eqlayers as eq

from ..tasks import Split, Task
from .float64 import KeepsFloat64

EVALUATION_EDGES = 2**13
CHECKED_FRAMES = 8
_RANK_CUTOFF = 1e-9
LENGTHS_PER_CUTOFF = 5
"""The network's unit of energy is a typical force times a fifth of the cutoff, which is 1 Å by default."""


class Graph(NamedTuple):
    """One frame."""

    species: np.ndarray
    """`(atoms,)`: positions in the model's `elements`."""
    edge_index: np.ndarray
    """`(2, edges)`: senders and receivers."""
    vectors: np.ndarray
    """`(edges, 3)`: from the receiver to the sender, or to its periodic image."""


class Labels(NamedTuple):
    energy: float
    forces: np.ndarray


class Frames(NamedTuple):
    """Several frames as one graph in pieces, in the file's units and in float64."""

    species: Tensor
    edge_index: Tensor
    vectors: Tensor
    sizes: Tensor
    """`(frames,)`: the atoms of each."""


class Prediction(NamedTuple):
    energies: Tensor
    """`(frames,)`."""
    forces: Tensor
    """`(atoms, 3)`."""
    atom_energies: Tensor
    slopes: Tensor
    """`(edges, 3)`: the energy's gradient by each edge's vector."""


class EnergyScaling(KeepsFloat64):
    """An atom's energy is its element's offset plus the network's output times the scale.

    The offsets are thousands of times as large as what is learned, so they never pass through the network's dtype.

    Attributes:
        known: The projection on the compositions that sums of the training frames' have. Of others, the energies of
            the training frames say nothing.
    """

    offsets: Tensor
    scale: Tensor
    known: Tensor

    def __init__(self, elements: int) -> None:
        super().__init__()
        self.register_buffer("offsets", torch.zeros(elements, dtype=torch.float64))
        self.register_buffer("known", torch.eye(elements, dtype=torch.float64))
        self.register_buffer("scale", torch.ones((), dtype=torch.float64))


class ForceField(nn.Module):
    """Energies and forces of frames. `network(species, edge_index, vectors)` gives one number for each atom."""

    def __init__(self, network: nn.Module, task: Task) -> None:
        super().__init__()
        assert task.molecules is not None
        self.elements, self.cutoff, _, self.energy_weight = task.molecules
        self.network, self.scaling = network, EnergyScaling(len(self.elements))

    @property
    def network_dtype(self) -> torch.dtype:
        return next(self.network.parameters()).dtype

    def fit_scaling(self, train: Split) -> None:
        """The offsets explain what they can of the energies, by least squares."""
        counts = self._compositions(train.x)
        inverse = np.linalg.pinv(counts, rcond=_RANK_CUTOFF)
        offsets = inverse @ [labels.energy for labels in train.y]
        self.scaling.known.copy_(torch.from_numpy(inverse @ counts))
        force = np.sqrt(np.square(np.concatenate([labels.forces for labels in train.y])).mean())
        self.scaling.offsets.copy_(torch.from_numpy(offsets))
        self.scaling.scale.fill_((force or 1.0) * self.cutoff / LENGTHS_PER_CUTOFF)

    def _compositions(self, graphs: Sequence[Graph]) -> np.ndarray:
        return np.stack([np.bincount(graph.species, minlength=len(self.elements)) for graph in graphs])

    def joined(self, graphs: Sequence[Graph]) -> Frames:
        sizes = np.array([len(graph.species) for graph in graphs])
        starts = np.cumsum(sizes) - sizes
        species = np.concatenate([graph.species for graph in graphs])
        edge_index = np.concatenate([graph.edge_index + start for graph, start in zip(graphs, starts)], axis=1)
        vectors = np.concatenate([graph.vectors for graph in graphs])
        return Frames(*map(self._tensor, (species, edge_index, vectors, sizes)))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.scaling.scale.device)

    def forward(self, frames: Frames) -> Prediction:
        """If autograd is recording, the forces can be differentiated again, as training needs."""
        is_recording, like = torch.is_grad_enabled(), next(self.network.parameters())
        with torch.enable_grad():
            vectors = frames.vectors.to(torch.promote_types(like.dtype, torch.float32)).to(like.device)
            vectors = vectors if vectors.requires_grad else vectors.detach().requires_grad_()
            outputs = self.network(frames.species.to(like.device), frames.edge_index.to(like.device), vectors)
            (slopes,) = torch.autograd.grad(outputs.sum(), vectors, create_graph=is_recording)
        offsets, scale = self.scaling.offsets, self.scaling.scale
        outputs, slopes = (scale * values.to(scale.device).double() for values in (outputs, slopes))
        atom_energies = offsets[frames.species] + outputs
        senders, receivers = frames.edge_index
        forces = slopes.new_zeros(len(outputs), 3).index_add(0, receivers, slopes).index_add(0, senders, -slopes)
        owners = torch.repeat_interleave(frames.sizes, output_size=len(outputs))
        energies = outputs.new_zeros(len(frames.sizes)).index_add(0, owners, atom_energies)
        return Prediction(energies, forces, atom_energies, slopes)

    def predict(self, graphs: Sequence[Graph]) -> Prediction:
        """On the CPU, whatever mode autograd is in."""
        counts = self._compositions(graphs)
        if not np.allclose(counts @ self.scaling.known.cpu().numpy(), counts, atol=1e-3):
            warnings.warn(
                "The training frames do not tell the energy of each element, and this composition is no mix of theirs. "
                "So its energy is off by a constant, while its forces are not. Add lone atoms to the training file.",
                stacklevel=2,
            )
        with torch.inference_mode(False), torch.no_grad():
            return Prediction(*(values.cpu() for values in self(self.joined(graphs))))

    def predict_each(self, graphs: Sequence[Graph]) -> list[Labels]:
        results = []
        for batch in _batches(graphs):
            energies, forces, *_ = self.predict(batch)
            parts = forces.split([len(graph.species) for graph in batch])
            results += [Labels(energy, own.numpy()) for energy, own in zip(energies.tolist(), parts)]
        return results

    # What training asks of a model; `ScaledModel` has the same.

    def as_batch(self, graphs: np.ndarray, labels: np.ndarray) -> Split:
        return Split(graphs, labels)

    def loss(self, batch: Split) -> Tensor:
        frames = self.joined(batch.x)
        prediction, (energies, forces) = self(frames), map(self._tensor, _stacked(batch.y))
        return self._loss(prediction.energies - energies, prediction.forces - forces, frames.sizes)

    def _loss(self, energy_errors: Tensor, force_errors: Tensor, sizes: Tensor) -> Tensor:
        """In the network's units. The squared error of an energy grows as the number of atoms, so it is per atom."""
        of_forces = (force_errors * (self.cutoff / LENGTHS_PER_CUTOFF)).square().mean()
        of_energies = (energy_errors.square() / sizes).mean()
        return (of_forces + self.energy_weight * of_energies) / self.scaling.scale.square()

    def figures(self, split: Split) -> dict[str, float]:
        """The loss, and the errors of a frame's energy and of a force's component, in the file's units."""
        pairs = zip(_stacked(self.predict_each(split.x)), _stacked(split.y))
        energy, force = (self._tensor(predicted - given) for predicted, given in pairs)
        sizes = self._tensor(np.array([len(graph.species) for graph in split.x]))
        figures = {"loss": self._loss(energy, force, sizes)}
        for name, errors in (("energy", energy), ("force", force)):
            figures |= {f"{name}_rmse": errors.square().mean().sqrt(), f"{name}_mae": errors.abs().mean()}
        return {name: value.item() for name, value in figures.items()}

    def equivariance_error(self, split: Split) -> float:
        """Of the forces and the energies, under rotations and reflections."""
        frames, vector = self.joined(split.x[:CHECKED_FRAMES]), eq.groups.orthogonal(3).standard_representation

        def predicted(vectors: Tensor) -> tuple[Tensor, Tensor]:
            with torch.no_grad():
                prediction = self(frames._replace(vectors=vectors))
            return prediction.forces, prediction.energies.unsqueeze(1)

        return eq.equivariance_error(predicted, vector, vector, inputs=frames.vectors.to(self.network_dtype))


def digest(split: Split) -> str:
    """Tells these frames from others, whatever order a search finds their neighbours in."""
    species = np.concatenate([graph.species for graph in split.x])
    squares = np.array([np.sort(np.square(graph.vectors).sum(1)).sum() for graph in split.x], dtype=np.float32)
    return hashlib.sha256(b"".join(values.tobytes() for values in (species, squares, *_stacked(split.y)))).hexdigest()


def _stacked(labels: Sequence[Labels]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([own.energy for own in labels]), np.concatenate([own.forces for own in labels])


def _batches(graphs: Sequence[Graph]) -> Iterator[list[Graph]]:
    batch: list[Graph] = []
    size = 0
    for graph in graphs:
        batch.append(graph)
        size += len(graph.vectors) + len(graph.species)
        if size >= EVALUATION_EDGES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
