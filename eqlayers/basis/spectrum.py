"""The change of basis of a run of fields, applied to a batch.

A run's *spectrum* has shape `(field size, batch * copies)`. Its rows go irrep by irrep, and within an
irrep (component, endomorphism axis, copy), so that an irrep's rows are a matrix ready to multiply.
"""

import numpy as np
from einops import rearrange
from torch import Tensor

from ..symmetry.matrices import distance
from .constants import MakeConstant
from .coordinates import cut, join
from .layout import Frame


def components_first(x: Tensor, copies: int, field_size: int) -> Tensor:
    """`(batch, copies * field_size)` to a contiguous `(field_size, batch, copies)`."""
    return x.reshape(-1, copies, field_size).permute(2, 0, 1).contiguous()


def components_last(x: Tensor, copies: int, field_size: int) -> Tensor:
    """The inverse of `components_first`."""
    return x.reshape(field_size, -1, copies).permute(1, 2, 0).contiguous().view(-1, copies * field_size)


def is_dominated(frame: Frame) -> bool:
    """Whether the field is large and its last irrep, a real one, nearly fills it on its own."""
    irrep = frame.parts[-1].irrep
    return len(irrep.units) == 1 and max(16, 0.75 * frame.field_size) <= irrep.size < frame.field_size


class Transform:
    """Takes `(batch, copies * field size)` to the run's spectrum, cut into pieces, and back.

    Args:
        sizes: The number of rows in each piece.
        redundant: Leave the last irrep in the field's own coordinates, as what remains once the others are
            taken out. Its piece then has `field size` rows, and a dominated field costs almost nothing.
    """

    def __init__(self, frame: Frame, sizes: list[int], redundant: bool, constant: MakeConstant) -> None:
        self.copies, self.field_size, self.redundant = frame.copies, frame.field_size, redundant
        parts, self._sizes = (frame.parts[:-1], sizes[:-1]) if redundant else (frame.parts, sizes)
        rows = np.concatenate([rearrange(p.copies, "f m (s e) -> (e s m) f", s=len(p.irrep.units)) for p in parts])
        self._is_identity = not redundant and distance(rows, np.eye(self.field_size)) < 1e-15
        self.flops = 0 if self._is_identity else rows.size * self.copies
        self._forward, self._inverse = constant(rows), constant(rows.T)

    def analyze(self, x: Tensor, rotate: bool = True) -> list[Tensor]:
        """Pieces of shape `(rows, batch * copies)`. Without `rotate`, `x` is in the isotypic basis already."""
        # Transposing by a copy beats letting the product do it, whose backward pass would be very skinny.
        x = components_first(x, self.copies, self.field_size).view(self.field_size, -1)
        spectrum = x if self._is_identity or not rotate else self._forward.like(x) @ x
        pieces = cut(spectrum, self._sizes, 0)
        return [*pieces, x.addmm(self._inverse.like(x), spectrum, alpha=-1)] if self.redundant else pieces

    def assemble(self, pieces: list[Tensor], rotate: bool = True) -> Tensor:
        x = join(pieces[: len(self._sizes)], 0)
        if self.redundant:
            x = pieces[-1].addmm(self._inverse.like(x), x)
        elif rotate and not self._is_identity:
            x = self._inverse.like(x) @ x
        return components_last(x, self.copies, self.field_size)
