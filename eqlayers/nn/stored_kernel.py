"""A stored map whose inputs are some channels at each point of a window, and whose weight is torch's kernel."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..functional.weight_forms import KernelForm
from ..plans.taps import PROFILES, taps_of
from ..plans.windows import Window
from ..symmetry import Representation
from ..symmetry.grids import Grid
from ..symmetry.matrices import Array
from ..weights import records
from ..weights.checkpointed import State
from ..weights.guard import distance_moved
from ..weights.records import Record
from .stored_map import StoredMap, project_weight


class StoredKernel(StoredMap):
    """Holds an element of Hom(channels ⊗ taps, out_rep).

    Args:
        channels: How the input channels that the kernel reads transform.
        transposed_groups: As for `KernelForm`.
        options: The other arguments of `StoredMap`.
    """

    def __init__(
        self,
        in_rep: Representation,
        out_rep: Representation,
        channels: Representation,
        grid: Grid,
        window: Window,
        transposed_groups: int | None,
        **options: Any,
    ) -> None:
        taps = taps_of(grid, window.size, PROFILES[0])
        form = partial(KernelForm, (out_rep.size, channels.size), window.size, transposed_groups)
        matrix = channels.tensor(taps.rep), partial(form, taps.stencils)
        super().__init__(in_rep, out_rep, **options, matrix=matrix)
        self.grid, self.window, self._profile, self._make_form = grid, window, PROFILES[0], form

    @property
    def stencils(self) -> Array | None:
        return self._stencils(self._profile)

    def _stencils(self, profile: str) -> Array | None:
        return taps_of(self.grid, self.window.size, profile).stencils

    def fingerprint(self) -> list[float]:
        return super().fingerprint() + records.fingerprint(self.basis.in_rep)

    def architecture(self) -> Record:
        return super().architecture() | {"profile": PROFILES.index(self._profile)}

    def restore(self, record: Record) -> None:
        super().restore(record)
        self._profile = PROFILES[record["profile"]]
        self._form = self._make_form(self.stencils, self.constant)
        self._watch()

    def adapt(self, state: State, prefix: str, record: Record | None) -> None:
        if record is None and prefix + "weight" in state:
            self.suit(state[prefix + "weight"])
        super().adapt(state, prefix, record)

    @torch.no_grad()
    def suit(self, weight: Tensor) -> None:
        """Change to the profile of the stencils that holds this kernel, if any does."""
        if self.stencils is None or weight.shape != self._form.shape or weight.is_meta:
            return
        for profile in dict.fromkeys([self._profile, *PROFILES]):
            form = self._make_form(self._stencils(profile), self.constant)
            if not distance_moved(weight, project_weight(self.basis, form, weight)):
                self._restore(self.architecture() | {"profile": PROFILES.index(profile)})
                return
