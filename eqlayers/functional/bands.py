"""The matrices of a block product's stacks, which lie one below the other in a single tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..plans.blocks import Band
from .grouping import cut, join
from .matmul import multiply, multiply_into


class Bands:
    """Reads and writes the bands of `(rows, batch)`, or of a vector. Lists go stack by stack.

    Args:
        spare_rows: How many more rows follow the bands.
    """

    def __init__(self, bands: Sequence[Band], spare_rows: int = 0) -> None:
        self._bands = list(bands)
        self._order = sorted(range(len(bands)), key=lambda number: bands[number].start)
        self._places = [self._order.index(number) for number in range(len(bands))]
        self._sizes = [bands[number].size for number in self._order] + [spare_rows] * bool(spare_rows)
        self._rows = sum(self._sizes)

    def matrices(self, x: Tensor, as_kernel: bool = True) -> list[Tensor]:
        """Views `(irreps, height, width * batch)`."""
        if as_kernel:
            return self._views(x, transposed=False)
        parts = cut(x, self._sizes, 0)
        return [parts[place].reshape(band.irreps, band.height, -1) for place, band in zip(self._places, self._bands)]

    def transposed_matrices(self, x: Tensor) -> list[Tensor]:
        """For kernels."""
        return self._views(x, transposed=True)

    def _views(self, x: Tensor, transposed: bool) -> list[Tensor]:
        """In one call each, since calls are most of a small layer's time."""
        x = x.contiguous()
        batch, offset = x.shape[1] if x.dim() == 2 else 1, x.storage_offset()
        views = []
        for start, irreps, height, width in self._bands:
            columns = width * batch
            shape = (irreps, columns, height) if transposed else (irreps, height, columns)
            strides = (height * columns, 1, columns) if transposed else (height * columns, columns, 1)
            views.append(x.as_strided(shape, strides, offset + start * batch))
        return views

    def of_products(self, lefts: list[Tensor], rights: list[Tensor], like: Tensor) -> Tensor:
        """For kernels: the tensor whose matrices are the products `left @ right`. It has the columns of `like`."""
        result = like.new_empty((self._rows, *like.shape[1:]))
        for matrix, left, right in zip(self._views(result, False), lefts, rights):
            multiply_into(matrix, left, right)
        return result


class BandsWithBias(Bands):
    """The out spectrum. The bias is added to the band of one stack, or else has the spare rows to itself."""

    def __init__(self, bands: Sequence[Band], scalar_stack: int | None, bias_size: int) -> None:
        super().__init__(bands, bias_size if scalar_stack is None else 0)
        self._scalar_stack, self._bias_size = scalar_stack, bias_size
        self._bias_start = self._rows - bias_size if scalar_stack is None else bands[scalar_stack].start

    def bias_rows(self, x: Tensor) -> Tensor:
        return x.narrow(0, self._bias_start, self._bias_size)

    def of_affine(
        self, lefts: list[Tensor], rights: list[Tensor], bias: Tensor | None, like: Tensor, as_kernel: bool
    ) -> Tensor:
        """`of_products`, with the bias."""
        has_own_rows = self._scalar_stack is None and self._bias_size > 0
        if bias is None and has_own_rows:
            bias = like.new_zeros(self._bias_size)
        column = None if bias is None or not self._bias_size else bias.unsqueeze(1)
        if as_kernel:
            result = self.of_products(lefts, rights, like)
            if column is not None:
                (Tensor.copy_ if has_own_rows else Tensor.add_)(self.bias_rows(result), column)
            return result
        parts = [multiply(left, right).reshape(band.size, -1) for left, right, band in zip(lefts, rights, self._bands)]
        if column is not None and self._scalar_stack is not None:
            parts[self._scalar_stack] = parts[self._scalar_stack] + column
        parts = [parts[number] for number in self._order]
        if column is not None and has_own_rows:
            parts.append(torch.broadcast_to(column, (self._bias_size, like.shape[1])))
        return join(parts or [like[:0]], 0)
