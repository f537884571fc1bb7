"""Fixed sparse matrices, and bases of a few vectors that are made of them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .._torch import bag_sums, is_eager
from ..plans.rows import RowPlan
from .constants import MakeConstant
from .lazy import Lazy

MakeMatrix = Callable[[], sparse.csr_array]

MAX_CPU_COLUMNS = 4096
"""On the CPU, the kernel generates code for each batch size that it meets, and never frees it. This bounds that."""


class _Bags:
    """A sparse matrix as `embedding_bag` takes it: row `i` is a bag of the columns that it reads."""

    def __init__(self, make: MakeMatrix, constant: MakeConstant) -> None:
        matrix = make()
        self.is_identity = matrix.shape == (matrix.nnz, matrix.nnz) and bool((matrix.diagonal() == 1).all())
        self.columns = constant(matrix.indices.astype(np.int32))
        self.starts = constant(matrix.indptr.astype(np.int32))
        self.values = constant(matrix.data)


class _Terms:
    """A sparse matrix as a list of its entries. Where no row has two, there is exactly one for each row."""

    def __init__(self, make: MakeMatrix, constant: MakeConstant) -> None:
        matrix = make()
        counts = np.diff(matrix.indptr)
        rows = np.repeat(np.arange(len(counts)), counts)
        columns, values = matrix.indices.astype(np.int64), matrix.data
        is_lookup = bool(matrix.nnz) and int(counts.max()) == 1
        if is_lookup:
            columns, values = np.zeros(len(counts), dtype=np.int64), np.zeros(len(counts))
            columns[rows], values[rows] = matrix.indices, matrix.data
        self.rows = None if is_lookup else constant(rows)
        self.columns = constant(columns)
        self.values = None if (values == 1).all() else constant(values)


class SparseMatrix:
    """A fixed matrix that multiplies the rows of `(rows, batch)`. Neither TF32 nor autocast rounds its products.

    The kernel is one call, whatever the matrix. It sums in a fixed order on every device, so ranks that project
    the same weight get the same bits.
    """

    def __init__(self, make: MakeMatrix, shape: tuple[int, int], constant: MakeConstant) -> None:
        self.shape = shape
        self._bags = Lazy(_Bags, make, constant, shape=shape)
        self._terms = Lazy(_Terms, make, constant, shape=shape)
        self.transposed = Lazy(_transposed, make, shape, constant, shape=shape)

    def __call__(self, x: Tensor) -> Tensor:
        return by_kernel(self, x) if is_eager(x) else self.formula(x)

    @property
    def is_identity(self) -> bool:
        """Then the kernel returns its input itself."""
        return self._bags.get().is_identity

    def kernel(self, x: Tensor) -> Tensor:
        """The product, hidden from autograd."""
        return self.kernel_for(x, x.shape[1])(x)

    def kernel_for(self, like: Tensor, batch: int) -> Callable[[Tensor], Tensor]:
        """`kernel` for tensors of this dtype and device, with so many columns."""
        bags = self._bags.get()
        if bags.is_identity:
            return _unchanged
        if not (batch and min(self.shape)):
            return lambda x: x.new_zeros(self.shape[0], batch)
        if batch > MAX_CPU_COLUMNS and like.is_cpu:
            return self.formula
        return bag_sums(bags.columns.like(like), bags.starts.like(like), bags.values.like(like))

    def formula(self, x: Tensor, dim: int = 0) -> Tensor:
        """The product in plain operations, along the first axis of a matrix or the last axis of any tensor."""
        terms = self._terms.get()
        products = x.index_select(dim, terms.columns.like(x))
        if terms.values is not None:
            values = terms.values.like(x)
            products = products * (values if dim == -1 else values.unsqueeze(1))
        if terms.rows is None:
            return products
        shape = x.shape[:-1] + self.shape[:1] if dim == -1 else self.shape[:1] + x.shape[1:]
        return x.new_zeros(shape).index_add(dim, terms.rows.like(x), products)


def _unchanged(x: Tensor) -> Tensor:
    return x


def _transposed(make: MakeMatrix, shape: tuple[int, int], constant: MakeConstant) -> SparseMatrix:
    return SparseMatrix(partial(_transpose, make), (shape[1], shape[0]), constant)


def _transpose(make: MakeMatrix) -> sparse.csr_array:
    return make().T.tocsr()


def _least_squares_inverse(make: MakeMatrix) -> sparse.csr_array:
    """For a matrix with orthogonal columns."""
    matrix = _transpose(make)
    squared_norms = matrix.multiply(matrix).sum(axis=1)
    matrix.data = matrix.data / np.repeat(squared_norms, np.diff(matrix.indptr))
    return matrix


def by_kernel(fixed_map: Any, x: Tensor) -> Tensor:
    """The `kernel` of a fixed linear map, with a derivative where one is wanted."""
    return _FixedMap.apply(x, fixed_map) if x.requires_grad and torch.is_grad_enabled() else fixed_map.kernel(x)


class _FixedMap(torch.autograd.Function):
    """The derivative is the `transposed` map, to any order."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, fixed_map: Any) -> Tensor:
        ctx.fixed_map = fixed_map
        return fixed_map.kernel(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.fixed_map.transposed.get()(gradient), None


class SparseBasis:
    """Orthogonal sparse vectors, the columns of a matrix `(size, dim)`. It works on the last axis of a tensor."""

    def __init__(self, make: MakeMatrix, shape: tuple[int, int], constant: MakeConstant) -> None:
        size, self.dim = shape
        self.matrix = SparseMatrix(make, shape, constant)
        self._inverse = SparseMatrix(partial(_least_squares_inverse, make), (self.dim, size), constant)

    @classmethod
    def of(cls, plan: RowPlan, constant: MakeConstant) -> "SparseBasis":
        return cls(plan.to_sparse, plan.shape, constant)

    def expand(self, coefficients: Tensor) -> Tensor:
        """`(..., dim)` to `(..., size)`."""
        return _on_last_axis(self.matrix, coefficients)

    def reduce(self, x: Tensor) -> Tensor:
        """The least-squares inverse of `expand`."""
        return _on_last_axis(self._inverse, x)

    def collect(self, x: Tensor) -> Tensor:
        """The transpose of `expand`."""
        return _on_last_axis(self.matrix.transposed.get(), x)

    def project(self, x: Tensor) -> Tensor:
        return self.expand(self.reduce(x))


def _on_last_axis(matrix: SparseMatrix, x: Tensor) -> Tensor:
    if not _kernel_suits_last_axis(x):
        return matrix.formula(x, -1)
    leading = x.shape[:-1]
    columns = x.reshape(leading.numel(), matrix.shape[1]).T
    products = matrix(columns) if not matrix.is_identity else columns.clone()  # The caller may write to the result.
    return products.T.reshape(*leading, matrix.shape[0])


def _kernel_suits_last_axis(x: Tensor) -> bool:
    """On the CPU, torch's own indexing has less overhead than a function of ours, and its sums have a fixed order."""
    return is_eager(x) and not x.is_cpu
