"""A trained force field as ASE knows one."""

from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator, all_changes
from ase.stress import full_3x3_to_voigt_6_stress

from ..errors import InputError
from ..networks.force_field import ForceField, Labels
from .files import XYZ, read_frames, with_places, with_predictions
from .graphs import graph_of


class ForceFieldCalculator(Calculator):
    """`atoms.calc = load_model(run)`. It gives energies, forces and, in a cell with a volume, the stress.

    They are in the units of the training file, which ASE's dynamics take for eV and Å.

    Attributes:
        model: The `ForceField`, a torch module. Move it to a device, or make it `double()`.
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress"]  # noqa: RUF012

    def __init__(self, model: ForceField) -> None:
        super().__init__()
        self.model = model

    def calculate(self, atoms: Atoms | None = None, properties: Any = None, system_changes: Any = all_changes) -> None:
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        graph = graph_of(self.atoms, self.model.elements, self.model.cutoff, "This structure")
        prediction = self.model.predict([graph])
        energy = float(prediction.energies)
        self.results = {"energy": energy, "free_energy": energy, "forces": prediction.forces.numpy()}
        self.results["energies"] = prediction.atom_energies.numpy()
        if self.atoms.cell.rank == 3:
            virial = graph.vectors.T @ prediction.slopes.numpy()
            self.results["stress"] = full_3x3_to_voigt_6_stress(virial) / self.atoms.get_volume()

    def predictions_for(self, file: Path) -> tuple[list[Atoms], list[Labels]]:
        """The frames of a file, and the energy and the forces of each."""
        frames = read_frames(file)
        model, placed = self.model, with_places(frames, file)
        graphs = [graph_of(atoms, model.elements, model.cutoff, place) for atoms, place in placed]
        results = model.predict_each(graphs)
        for (_, place), (energy, forces) in zip(placed, results):
            if not (np.isfinite(energy) and np.isfinite(forces).all()):
                raise InputError(f"{place}: the prediction is not finite. It lies far outside the training data.")
        return frames, results

    def predictions_as_file(self, file: Path, output: Path | None) -> bytes:
        if output is not None and output.suffix.lower() not in XYZ:
            raise InputError(f"Predictions for atoms are written as extended XYZ. Name the output .xyz, not {output}.")
        return with_predictions(*self.predictions_for(file))
