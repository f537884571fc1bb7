"""A convolution of stride one through the mirrors of `plans/mirrors.py`, on the CPU.

    columns[p] = for each pixel, tap t of the channels of parity p ^ parity(t)      (pixels, taps * in)
    y[p]       = columns[p] @ blocks[p]                                             (taps * in, out)

The gradient of `x` is such a convolution too, of the gradient of `y`. Its columns also give the gradient of the
blocks, so each pass builds columns once. They are `taps` times as large as the image, which is why it goes through in
slices.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..plans.coefficients import CoefficientLayout
from ..plans.mirrors import MirrorPlan, SortedChannels
from ..plans.synthesis import choose_way
from ..plans.windows import Window
from ..symmetry.matrices import Array
from .by_hand import ByHand, Gradients, Shape
from .constants import MakeConstant
from .convolution import CHANNELS_LAST, CONVOLUTIONS, flat_padding, is_channels_last
from .matmul import product
from .packing import transposed, transposed_kernel
from .row_map import RowMap
from .sparse import MAX_CPU_COLUMNS, SparseMatrix
from .synthesis import build_synthesis

Padding = Sequence[tuple[int, int]]

_SLICE_ENTRIES = 2**21
"""Columns of this size stay in the cache between being written and being multiplied."""

_MIN_SLICE_PIXELS = 256
"""With fewer, the products would be bound by reading the blocks."""


class _Slice(NamedTuple):
    """Some whole images, or some rows of one. A row is one index of the grid's first axis."""

    images: slice
    rows: slice

    def of(self, x: Tensor) -> Tensor:
        return x[self.images, :, self.rows]


class _Sorting:
    """Takes the channels of one side to their parities, and back."""

    def __init__(self, channels: SortedChannels, constant: MakeConstant) -> None:
        self.size, self.width = channels.rep.size, channels.width
        self.analysis = RowMap(channels.analysis(), constant)

    def packed(self, x: Tensor) -> Tensor:
        """`(images, size, *grid)` to `(parity * width, pixels)`."""
        if is_channels_last(x):
            return self.analysis.kernel(transposed_kernel(x.movedim(1, -1).reshape(-1, self.size)))
        return self.analysis.kernel(x.transpose(0, 1).reshape(self.size, -1))

    def write(self, target: Tensor, parts: list[Tensor], bias: Tensor | None) -> None:
        """From one `(pixels, width)` for each parity into `(images, size, *grid)`."""
        packed = self.analysis.transposed.get().kernel(transposed_kernel(torch.cat(parts, 1)))
        if bias is not None:
            packed += bias.unsqueeze(1)
        if is_channels_last(target):
            target.movedim(1, -1).copy_(transposed_kernel(packed).view(len(target), *target.shape[2:], self.size))
        else:
            target.transpose(0, 1).copy_(packed.view(self.size, len(target), *target.shape[2:]))


class MirrorConvolution(ByHand):
    """A function of `x`, `(images, in, *grid)`, the `blocks` of some coefficients, and the bias, `(out,)`.

    Args:
        layout: That of the kernel's coefficients, which `scale` multiplies.
        stencils: Those of `plans/taps.py`.
        window: Its padding is with zeros, and at most its reach.
    """

    def __init__(
        self,
        plan: MirrorPlan,
        layout: CoefficientLayout,
        scale: float,
        stencils: Array | None,
        window: Window,
        constant: MakeConstant,
    ) -> None:
        super().__init__()
        self._window, self._parities, self._taps = window, plan.parities, plan.taps
        self._axis_parities = plan.axis_parities
        self._inputs, self._outputs = _Sorting(plan.inputs, constant), _Sorting(plan.outputs, constant)
        self._back_padding = [(reach - low, reach - high) for reach, (low, high) in zip(window.reach, window.padding)]
        folded = plan.folded_layout(layout)
        self._synthesis = build_synthesis(folded, choose_way(folded, is_cpu=True), constant, scale)
        sortings = plan.sorting_channels(layout), plan.sorting_taps(stencils)
        self._sortings = [SparseMatrix(partial(_given, matrix), matrix.shape, constant) for matrix in sortings]
        partners = np.arange(plan.parities)[:, None] ^ plan.tap_parities  # (parity, tap)
        self._partners = constant((partners * plan.taps + np.arange(plan.taps)).ravel())
        self._is_partner = constant((partners[:, :, None] == np.arange(plan.parities)).astype(float))
        self._signs = constant(plan.tap_signs[:, None, None])
        self._butterflies = constant(plan.butterflies())

    def blocks(self, coefficients: Tensor) -> Tensor:
        """`(parity, taps * in, out)`, without forming the whole kernel."""
        rows = transposed(self._synthesis.synthesize(coefficients))
        for sorting in self._sortings:
            rows = sorting(rows)
        return rows.view(self._parities, -1, self._outputs.width)

    def formula(self, *inputs: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        x, blocks, bias = inputs
        by_tap = blocks.unflatten(1, (self._taps, -1))
        kernel = torch.einsum("ptio,ptq->poqit", by_tap, self._is_partner.like(x)).flatten(0, 1).flatten(1, 2)
        kernel = torch.tensordot(kernel, self._butterflies.like(x), 1)  # (sorted out, sorted in, *size)
        for sorting in (self._outputs, self._inputs):
            rows = sorting.analysis.transposed.get()(kernel.reshape(kernel.shape[0], -1))
            kernel = rows.reshape(sorting.size, *kernel.shape[1:]).transpose(0, 1)
        padded = F.pad(x, flat_padding(self._window.padding))
        return (CONVOLUTIONS[x.dim() - 2](padded, kernel, bias, dilation=self._window.dilation),), ()

    def kernel(self, *inputs: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        x, blocks, bias = inputs
        y = _empty_like(x, self.shapes(x)[0][0])
        for part in self._slices(y, self._inputs):
            columns = self._columns(x, self._inputs, self._window.padding, part)
            products = [product(columns(parity), block) for parity, block in enumerate(blocks.unbind())]
            self._outputs.write(part.of(y), products, bias)
        return (y,), ()

    def gradients(self, of_results: Sequence[Tensor], inputs: Any, kept: Any, needs: Sequence[bool]) -> Gradients:
        (of_y,), (x, blocks, _) = of_results, inputs
        of_bias = of_y.sum((0, *range(2, of_y.dim()))) if needs[2] else None
        if not (needs[0] or needs[1]):
            return None, None, of_bias
        back_blocks = self._reversed(blocks)  # (parity, taps * out, in)
        of_x = _empty_like(x, x.shape) if needs[0] else None
        of_back_blocks = torch.zeros_like(back_blocks.mT, memory_format=torch.contiguous_format) if needs[1] else None
        for part in self._slices(x, self._outputs):
            columns = self._columns(of_y, self._outputs, self._back_padding, part)
            sorted_x = self._inputs.packed(part.of(x)).chunk(self._parities) if needs[1] else ()
            products = []
            for parity in range(self._parities):
                own = columns(parity)
                if of_x is not None:
                    products.append(product(own, back_blocks[parity]))
                if of_back_blocks is not None:
                    of_back_blocks[parity].add_(product(sorted_x[parity], own))
                del own  # So that the next take its place in the cache.
            if of_x is not None:
                self._inputs.write(part.of(of_x), products, None)
        return of_x, None if of_back_blocks is None else self._reversed(of_back_blocks.mT), of_bias

    def shapes(self, x: Tensor, *others: Any) -> tuple[list[Shape], list[Shape]]:
        sizes = [size + 1 - smallest for size, smallest in zip(x.shape[2:], self._window.smallest)]
        return [(x.shape[0], self._outputs.size, *sizes)], []

    def _reversed(self, blocks: Tensor) -> Tensor:
        """Those of the transposed convolution, `(parity, taps * out, in)`. Doing it twice gives the blocks back."""
        by_tap = blocks.unflatten(1, (self._taps, -1)).mT.contiguous()  # (parity, tap, out, in)
        partners = by_tap.flatten(0, 1).index_select(0, self._partners.like(blocks)).view(by_tap.shape)
        return partners.mul_(self._signs.like(blocks)).flatten(1, 2)

    def _slices(self, target: Tensor, source: _Sorting) -> Iterator[_Slice]:
        images, _, rows, *rest = target.shape
        in_cache = _SLICE_ENTRIES * torch.get_num_threads() // (self._taps * self._parities * source.width)
        half = math.ceil(images / 2) * rows * math.prod(rest)  # More would double the memory of torch's convolution.
        pixels = max(min(in_cache, half), _MIN_SLICE_PIXELS * torch.get_num_threads())
        length = max(min(pixels, MAX_CPU_COLUMNS // 2) // math.prod(rest), 1)
        if length >= rows:
            return (_Slice(own, slice(0, rows)) for own in _even_parts(images, length // rows))
        return (_Slice(slice(image, image + 1), own) for image in range(images) for own in _even_parts(rows, length))

    def _columns(self, x: Tensor, sorting: _Sorting, padding: Padding, part: _Slice) -> Callable[[int], Tensor]:
        """For a slice of the result, what builds one parity's columns. They are best used before the next are built."""
        start, stop = part.rows.start - padding[0][0], part.rows.stop - padding[0][0] + self._window.reach[0]
        source = _Slice(part.images, slice(max(start, 0), stop)).of(x)
        padding = [(max(-start, 0), max(stop - x.shape[2], 0)), *padding[1:]]
        pixels = transposed_kernel(sorting.packed(source))
        pixels = pixels.view(len(source), *source.shape[2:], self._parities, sorting.width)
        by_parity = F.pad(pixels, (0, 0, 0, 0, *flat_padding(padding))).unbind(-2)  # Each (images, *grid, width).
        for axis in range(len(padding) - 1, 0, -1):
            by_parity = tuple(self._taps_along(axis, by_parity, parity) for parity in range(self._parities))
        return lambda parity: self._taps_along(0, by_parity, parity).flatten(0, -2)

    def _taps_along(self, axis: int, by_parity: Sequence[Tensor], parity: int) -> Tensor:
        """From `(images, *grid, width)` to the same with `size * width`, and the axis shorter by the reach."""
        even, odd = by_parity[parity], by_parity[parity ^ self._axis_parities[axis]]
        size, step = self._window.size[axis], self._window.dilation[axis]
        if size == 1:
            return even
        length = even.shape[1 + axis] - self._window.reach[axis]

        def point(x: Tensor, number: int) -> Tensor:
            return x.narrow(1 + axis, step * number, length)

        middle = point(even, size // 2)
        result = even.new_empty(*middle.shape[:-1], size, even.shape[-1])
        taps = iter(result.unbind(-2))
        if size % 2:
            next(taps).copy_(middle)
        for number in range(size // 2):
            torch.add(point(even, size - 1 - number), point(even, number), out=next(taps))
            torch.sub(point(odd, size - 1 - number), point(odd, number), out=next(taps))
        return result.flatten(-2)


def _given(matrix: Any) -> Any:
    return matrix


def _empty_like(x: Tensor, shape: Shape) -> Tensor:
    """In the memory format of `x`, as torch's convolutions have it."""
    if not is_channels_last(x):
        return x.new_empty(shape)
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=CHANNELS_LAST[x.dim() - 2])


def _even_parts(total: int, longest: int) -> list[slice]:
    count = math.ceil(total / longest)
    return [slice(total * number // count, total * (number + 1) // count) for number in range(count)]
