"""Features as the Fourier coefficients of a few functions on the group, which are called channels."""

import math

import numpy as np

from ..symmetry import Representation
from ..symmetry.irreps import Irrep
from ..symmetry.matrices import read_count
from .coefficients import Side
from .irrep_rows import to_irreps


class FourierPlan:
    """Each channel takes the next copies of each irrep. A function has as many of those as the irrep has columns.

    Attributes:
        columns: Each irrep, with its copies in one channel. Where they do not come out even, some are zero.
        size: The coefficients of one channel.
        to_coefficients: From the user's coordinates to the rows `(coefficient, channel)`.
    """

    def __init__(self, rep: Representation, channels: int | None) -> None:
        side = Side.of(rep)
        counts = {side.irreps[irrep_id]: side.multiplicity(irrep_id) for irrep_id in sorted(side.irreps)}
        least = max(math.ceil(count * len(irrep.units) / irrep.size) for irrep, count in counts.items())
        self.channels = max(least, math.gcd(*counts.values())) if channels is None else read_count(channels, "channels")
        if self.channels < least:
            raise ValueError(f"{rep} has too many copies of an irrep for {channels} channels. It needs {least}.")
        self.columns: list[tuple[Irrep, int]] = []
        self.size, rows = 0, {}
        for irrep, count in counts.items():
            per_channel = math.ceil(count / self.channels)
            channel, column = np.divmod(np.arange(count), per_channel)
            coefficients = self.size + column * irrep.size + np.arange(irrep.size)[:, None]  # (component, copy)
            rows[irrep.id] = coefficients * self.channels + channel
            self.columns.append((irrep, per_channel))
            self.size += per_channel * irrep.size
        self.to_coefficients = to_irreps(rep, rows, self.size * self.channels)
