"""The plan of a convolution through the group's mirrors, which divides its multiplications by up to eight.

A *mirror* here is an element of order two that at most reverses some axes of the grid. With `m` of them that commute,
every vector is a sum of `2 ** m` parts, each even or odd under each mirror. The number of a part, its *parity*, has one
bit per mirror. Channels are sorted by parity with a change of basis, and a window's points by sums and differences
of opposite ones. An equivariant kernel then connects

    the output channels of parity p    with    tap t of the input channels of parity p ^ parity(t)

and nothing else. The whole group would save a little more, but in blocks that are too small to multiply quickly.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from scipy import linalg, sparse

from ..symmetry import Representation
from ..symmetry.grids import Grid, keeps_grid
from ..symmetry.irreps import Part
from ..symmetry.matrices import EXACT, Array, distance
from .coefficients import CoefficientLayout, DecomposedRun, Side
from .rows import Piece, RowPlan, consecutive, sparse_matrix

_MAX_MIRRORS = 3
"""More would make the blocks too small."""

_MAX_PAIRED_GENERATORS = 6


class SortedChannels:
    """The channels of one side by parity: `(parity, run, copy, number within the field)`.

    So that all parities have one shape, a field that has fewer vectors of some parity has zeros in their place.

    Attributes:
        width: The rows of one parity.
    """

    def __init__(self, rep: Representation, mirrors: Sequence[Any]) -> None:
        self.rep, self._parities = rep, 2 ** len(mirrors)
        self._bases = [_by_parity(np.stack([field(g) for g in mirrors])) for field in rep.fields]
        counts = [(run.copies, basis.shape[1]) for run, basis in zip(rep.runs, self._bases)]
        self._rows = consecutive(counts)
        self.width = sum(rows.size for rows in self._rows)

    def analysis(self) -> RowPlan:
        """From the user's channels to the sorted ones. Its transpose is the way back."""
        pieces = []
        for run, basis, rows in zip(self.rep.runs, self._bases, self._rows):
            outputs = self.width * np.arange(self._parities)[:, None, None] + rows.T  # (parity, number, copies)
            pieces.append(Piece(basis.reshape(-1, run.field.size), outputs.reshape(-1, run.copies), run.index.T))
        return RowPlan(pieces, (self._parities * self.width, self.rep.size))

    def folded(self) -> Side:
        """The side whose coordinates are the sums over the parities. A kernel keeps those apart, so none is lost."""
        runs = []
        for field, basis, rows in zip(self.rep.fields, self._bases, self._rows):
            parts = [Part(irrep, np.tensordot(basis.sum(0), vectors, 1)) for irrep, vectors in field.parts]
            runs.append(DecomposedRun(rows, parts))
        return Side(runs)


class MirrorPlan:
    """For kernels of one shape from `inputs` to `outputs`.

    Attributes:
        axis_parities: For each axis, the parity of a difference along it.
        tap_parities: That of each tap. Along an axis, the taps are the middle point if there is one, then the sum and
            the difference of each pair of opposite points, from the outermost.
        tap_signs: How each tap changes when the window is reversed.
    """

    def __init__(
        self, grid: Grid, mirrors: Sequence[Any], in_rep: Representation, out_rep: Representation, shape: Sequence[int]
    ) -> None:
        self.shape, self.parities = tuple(shape), 2 ** len(mirrors)
        self.inputs, self.outputs = SortedChannels(in_rep, mirrors), SortedChannels(out_rep, mirrors)
        is_reversed = np.array([np.diag(grid.matrix(g)) < 0 for g in mirrors])  # (mirrors, axes)
        self.axis_parities: list[int] = (2 ** np.arange(len(mirrors)) @ is_reversed).tolist()
        is_odd = np.array(list(product(*(_butterflies(size).sum(1) == 0 for size in shape))))  # (taps, axes)
        self.tap_parities = np.bitwise_xor.reduce(is_odd * self.axis_parities, axis=1)
        self.tap_signs = (-1.0) ** is_odd.sum(1)

    @property
    def taps(self) -> int:
        return math.prod(self.shape)

    def folded_layout(self, layout: CoefficientLayout) -> CoefficientLayout:
        """The same coefficients for a matrix with the `folded` outputs, and with the inputs run by run."""
        columns = consecutive([run.coordinates.shape for run in layout.in_side.runs])
        runs = [DecomposedRun(own, run.parts) for own, run in zip(columns, layout.in_side.runs)]
        return CoefficientLayout(Side(runs), self.outputs.folded())

    def sorting_channels(self, layout: CoefficientLayout) -> sparse.csr_array:
        """From the inputs of the `folded_layout` to `(parity, channel, the kernel's own tap)`."""
        order = np.concatenate([run.coordinates.ravel() for run in layout.in_side.runs])
        own_taps = sparse.identity(layout.in_side.size // self.inputs.rep.size)
        return sparse.csr_array(sparse.kron(self.inputs.analysis().to_sparse(), own_taps, format="csc")[:, order])

    def sorting_taps(self, stencils: Array | None) -> sparse.csr_array:
        """From there to `(output parity, tap, channel)`. `stencils` are those of `plans/taps.py`."""
        weights = reduce(np.kron, [np.linalg.inv(_butterflies(size)).T for size in self.shape])
        weights = weights if stencils is None else weights @ stencils.T  # (tap, own tap)
        width, own_taps = self.inputs.width, weights.shape[1]
        tap, own = (index[:, None] for index in np.nonzero(np.abs(weights) > EXACT))
        parity, channel = np.arange(self.parities)[:, None, None], np.arange(width)
        rows = (parity * self.taps + tap) * width + channel
        columns = ((parity ^ self.tap_parities[tap]) * width + channel) * own_taps + own
        shape = (self.parities * self.taps * width, self.parities * width * own_taps)
        return sparse_matrix([(rows, columns, weights[tap, own])], shape)

    def butterflies(self) -> Array:
        """`(tap, *shape)`: each tap as a sum of the window's points."""
        return reduce(np.kron, map(_butterflies, self.shape)).reshape(-1, *self.shape)


def find_mirrors(grid: Grid, *reps: Representation) -> list[Any]:
    """Independent elements that commute, have order two on these representations, and only reverse axes."""
    generators = grid.symmetry.finite_generators[:_MAX_PAIRED_GENERATORS]
    fields = list(dict.fromkeys(field for rep in reps for field in rep.fields))
    mirrors: list[Any] = []
    generated = [[np.eye(grid.dimensions), *(np.eye(field.size) for field in fields)]]
    for g in [*grid.exact_elements, *(first @ second for first, second in product(generators, repeat=2))]:
        matrix = grid.matrix(g)
        if len(mirrors) == _MAX_MIRRORS or not (keeps_grid(matrix) and np.diag(matrix).all()):
            continue
        images = [matrix, *(field(g) for field in fields)]
        products = [[a @ b for a, b in zip(images, other)] for other in generated]
        # An orthogonal matrix has order two if it is symmetric, and two such commute if their product is.
        is_abelian = all(distance(each, each.T) < EXACT for images in products for each in images)
        is_new = all(max(map(distance, images[1:], other[1:])) > EXACT for other in generated)
        if is_abelian and is_new:
            mirrors.append(g)
            generated += products
    return mirrors


def _by_parity(mirrors: Array) -> Array:
    """A field's matrices `(mirrors, size, size)` to orthonormal rows `(parity, number, size)`, padded with zeros."""
    identity = np.eye(mirrors.shape[1])
    bases = []
    for parity in range(2 ** len(mirrors)):
        halves = [(identity + (-1) ** (parity >> bit & 1) * mirror) / 2 for bit, mirror in enumerate(mirrors)]
        projector = reduce(np.matmul, halves)
        # Pivoting picks columns of the projector, which are sparse.
        basis = linalg.qr(projector, pivoting=True)[0][:, : round(np.trace(projector))].T
        bases.append(np.where(np.abs(basis) < 1e-14, 0.0, basis))
    height = max(map(len, bases))
    return np.stack([np.pad(basis, ((0, height - len(basis)), (0, 0))) for basis in bases])


def _butterflies(size: int) -> Array:
    """`(tap, point)` along one axis."""
    points = np.eye(size)
    pairs = [[points[-1 - k] + points[k], points[-1 - k] - points[k]] for k in range(size // 2)]
    return np.array([points[size // 2]] * (size % 2) + [tap for pair in pairs for tap in pair])
