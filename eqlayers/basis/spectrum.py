"""The change of basis of a run of fields, applied to a batch.

A run's *spectrum* has shape `(field size, batch, copies)`. Its rows go irrep by irrep, and within an
irrep (component, endomorphism axis, copy), so that an irrep's rows are a matrix ready to multiply.
"""

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from ..symmetry.irreps import stacked
from ..symmetry.matrices import Array, distance
from .constants import MakeConstant
from .coordinates import cut, join
from .layout import Frame, Side
from .matmul import WIDE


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
        # Going back transposes it on the spot: with a stored transpose, MKL's backward pass is up to ten times slower.
        self._matrix = constant(rows)

    def analyze(self, x: Tensor, rotate: bool = True) -> list[Tensor]:
        """Pieces `(rows, batch, copies)`. Without `rotate`, `x` is in the isotypic basis already."""
        f, c = self.field_size, self.copies
        if self._is_identity or not rotate:
            return cut(components_first(x, c, f), self._sizes, 0)
        if self.redundant:
            x = components_first(x, c, f).view(f, -1)
            small = self._matrix.like(x) @ x
            rest = x.addmm(self._matrix.like(x).T, small, alpha=-1).view(f, -1, c)
            return [*cut(small.view(sum(self._sizes), -1, c), self._sizes, 0), rest]
        if f >= WIDE:
            spectrum = self._matrix.like(x) @ x.reshape(-1, f).T
        else:  # Unlike mm, bmm leaves the transposition of the gradient to a copy.
            spectrum = self._matrix.like(x)[None].bmm(x.reshape(-1, c, f).permute(2, 0, 1).reshape(1, f, -1))
        return cut(spectrum.view(f, -1, c), self._sizes, 0)

    def assemble(self, pieces: list[Tensor], rotate: bool = True) -> Tensor:
        f, c = self.field_size, self.copies
        x = join(pieces[:-1] if self.redundant else pieces, 0)
        if self.redundant:
            x = pieces[-1].reshape(f, -1).addmm(self._matrix.like(x).T, x.reshape(sum(self._sizes), -1))
        elif rotate and not self._is_identity:
            if f >= WIDE:
                return (x.reshape(f, -1).T @ self._matrix.like(x)).view(-1, c * f)
            x = self._matrix.like(x).T @ x.reshape(f, -1)
        return components_last(x, c, f)


class ChangeOfBasis:
    """Takes the rows of a matrix between a side's isotypic coordinates and the user's.

    Runs of one shape share a batched product, so the number of calls does not grow with the number of runs.
    """

    def __init__(self, side: Side, constant: MakeConstant) -> None:
        by_shape: dict[tuple[int, int], list[int]] = {}
        for run, frame in enumerate(side.frames):
            by_shape.setdefault((frame.copies, frame.field_size), []).append(run)
        self.size = side.size
        self.shapes = [(len(runs), *shape) for shape, runs in by_shape.items()]
        """`(runs, copies, field size)` of each batch."""
        self.multiplications = sum(runs * copies * size**2 for runs, copies, size in self.shapes)
        self._matrices = [
            constant(np.stack([stacked(side.frames[run].parts) for run in runs])) for runs in by_shape.values()
        ]
        order = [run for runs in by_shape.values() for run in runs]
        isotypic_positions = _isotypic_positions(side)
        isotypic = np.concatenate([isotypic_positions[run].ravel() for run in order])
        user = np.concatenate([side.frames[run].coordinates.ravel() for run in order])
        self._from_isotypic, self._to_isotypic = constant(isotypic), constant(np.argsort(isotypic))
        self._from_user, self._to_user = constant(user), constant(np.argsort(user))

    def to_user(self, matrix: Tensor) -> Tensor:
        """`Q @ matrix`, for `(..., size, columns)`."""
        batched = matrix.index_select(-2, self._from_isotypic.like(matrix))
        turned = self._multiply(batched, "rui,...rcin->...rcun")
        return turned.index_select(-2, self._to_user.like(matrix))

    def to_isotypic(self, matrix: Tensor) -> Tensor:
        """`Q.T @ matrix`, for `(..., size, columns)`."""
        batched = matrix.index_select(-2, self._from_user.like(matrix))
        turned = self._multiply(batched, "rui,...rcun->...rcin")
        return turned.index_select(-2, self._to_isotypic.like(matrix))

    def _multiply(self, matrix: Tensor, equation: str) -> Tensor:
        """The axes are `r` run, `c` copy, `u` and `i` a field's user and isotypic coordinates, and `n` column."""
        bands = cut(matrix, [runs * copies * size for runs, copies, size in self.shapes], -2)
        products = [
            torch.einsum(equation, change.like(band), band.unflatten(-2, shape))
            for change, band, shape in zip(self._matrices, bands, self.shapes)
        ]
        return join([product.flatten(-4, -2) for product in products], -2)


def _isotypic_positions(side: Side) -> list[Array]:
    """For each run, `(copies, field size)`: the isotypic coordinate of each column of each field's basis."""
    slices = side.isotypic_slices()
    positions = []
    for run, frame in enumerate(side.frames):
        columns = []
        for part in frame.parts:
            start = slices[part.irrep.id].start + side.offsets[part.irrep.id, run] * part.irrep.size
            span = start + np.arange(frame.copies * part.size)
            columns.append(rearrange(span, "(m copies d) -> copies (m d)", copies=frame.copies, d=part.irrep.size))
        positions.append(np.concatenate(columns, axis=1))
    return positions
