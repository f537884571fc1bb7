"""Applies a `RowPlan` to packed features: changes of basis, reorderings, and sums within fields."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from .._torch import is_eager
from ..plans.rows import Piece, RowPlan
from ..symmetry.matrices import Array
from .constants import Constant, MakeConstant
from .grouping import cut, join
from .lazy import Lazy
from .sparse import MAX_CPU_COLUMNS, SparseMatrix, by_kernel

_MAX_TERMS_PER_ROW = 32
"""Beyond this, small dense products are as fast as the sparse one, and need far less memory."""


class RowMap:
    """A fixed linear map from `(input rows, batch)` to `(output rows, batch)`."""

    def __init__(self, plan: RowPlan, constant: MakeConstant) -> None:
        self.shape = plan.shape
        is_sparse = plan.terms <= _MAX_TERMS_PER_ROW * max(plan.shape)
        self._sparse = SparseMatrix(plan.to_sparse, plan.shape, constant) if is_sparse else None
        self._pieces = Lazy(_Pieces, plan, constant, shape=plan.shape)
        self.transposed = Lazy(_transposed, plan, constant, shape=plan.shape)

    def __call__(self, x: Tensor) -> Tensor:
        if self._sparse is None or not is_eager(x):
            return self._pieces.get()(x)
        return by_kernel(self, x)

    def kernel(self, x: Tensor) -> Tensor:
        """For plain tensors, where autograd is not recording."""
        return self.kernel_for(x, x.shape[1])(x)

    def kernel_for(self, like: Tensor, batch: int) -> Callable[[Tensor], Tensor]:
        """`kernel` for tensors of this dtype and device, with so many columns."""
        if self._sparse is None or (batch > MAX_CPU_COLUMNS and like.is_cpu):
            return self._pieces.get()
        return self._sparse.kernel_for(like, batch)


def _transposed(plan: RowPlan, constant: MakeConstant) -> RowMap:
    return RowMap(plan.transposed(), constant)


class _Pieces:
    """The map in plain operations: gather the inputs, multiply each piece, and put the results in place.

    Pieces of one shape share a batched product, so the number of calls does not grow with that of the runs.
    """

    def __init__(self, plan: RowPlan, constant: MakeConstant) -> None:
        by_shape: dict[tuple[int, ...], list[Piece]] = {}
        for piece in plan.pieces:
            if piece.matrix.size:
                by_shape.setdefault((*piece.matrix.shape, piece.inputs.shape[1]), []).append(piece)
        batches = [Piece(*map(np.stack, zip(*pieces))) for pieces in by_shape.values()]
        self._rows = plan.shape[0]
        self._matrices = [None if _is_identity(batch.matrix) else constant(batch.matrix) for batch in batches]
        self._shapes = [(*batch.inputs.shape[:2], batch.outputs.size) for batch in batches]
        self._sizes = [batch.inputs.size for batch in batches]
        if not batches:
            return
        inputs = np.concatenate([batch.inputs.ravel() for batch in batches])
        outputs = np.concatenate([batch.outputs.ravel() for batch in batches])
        self._inputs = _unless_in_order(inputs, plan.shape[1], constant)
        self._adds = len(np.unique(outputs)) < len(outputs)
        self._has_zeros = len(outputs) < self._rows
        sources = np.full(self._rows, len(outputs))  # A row that nothing writes reads one more row, of zeros.
        sources[outputs] = np.arange(len(outputs))
        self._outputs = constant(outputs) if self._adds else _unless_in_order(sources, len(outputs), constant)

    def __call__(self, x: Tensor) -> Tensor:
        if not self._sizes:
            return x.new_zeros((self._rows, x.shape[1]))
        gathered = x if self._inputs is None else x.index_select(0, self._inputs.like(x))
        results = []
        for rows, matrix, (pieces, width, size) in zip(cut(gathered, self._sizes, 0), self._matrices, self._shapes):
            if matrix is not None:
                operand = rows.reshape(pieces, width, -1)  # (pieces, width, copies * batch)
                product = matrix.like(x) * operand if width == 1 else matrix.like(x).bmm(operand)
                rows = product.reshape(size, -1)
            results.append(rows)
        y = join(results, 0)
        if self._outputs is None:
            return y
        if self._adds:
            return y.new_zeros((self._rows, y.shape[1])).index_add(0, self._outputs.like(y), y)
        y = join([y, y.new_zeros((1, y.shape[1]))], 0) if self._has_zeros else y
        return y.index_select(0, self._outputs.like(y))


def _is_identity(matrices: Array) -> bool:
    height, width = matrices.shape[1:]
    return height == width and bool((matrices == np.eye(width)).all())


def _unless_in_order(index: Array, size: int, constant: MakeConstant) -> Constant | None:
    return None if np.array_equal(index, np.arange(size)) else constant(index)
