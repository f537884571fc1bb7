"""The steps of `block_product.py` for one batch size, dtype and device.

Calls and Python are most of a small layer's time. So all that the shapes decide is worked out once, each matrix is
viewed in one call, and each product is written in place.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ..plans.blocks import Band, Spectra
from .matmul import multiply_into
from .packing import Step, transposed_kernel
from .row_map import RowMap


class _View(NamedTuple):
    """The arguments of `as_strided`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, band: Band, batch: int) -> "_View":
        columns = band.width * batch
        return cls((band.irreps, band.height, columns), (band.height * columns, columns, 1), band.start * batch)

    def transposed(self) -> "_View":
        shape, strides = ((first, third, second) for first, second, third in (self.shape, self.strides))
        return _View(shape, strides, self.offset)


class BlockKernel:
    """Autograd sees none of it. `scale`, `packs` and `unpacks` are those of `BlockProduct`."""

    def __init__(
        self,
        to_spectrum: RowMap,
        from_spectrum: RowMap,
        spectra: Spectra,
        scale: float,
        packs: bool,
        unpacks: bool,
        like: Tensor,
        batch: int,
    ) -> None:
        self.batch, self.suits = batch, (batch, like.dtype, like.device)
        self._maps, self._packs, self._unpacks = (to_spectrum, from_spectrum), packs, unpacks
        self._scale, self._like = scale, like.new_empty(0)
        self._into, self._out_of = (row_map.kernel_for(like, batch) for row_map in self._maps)
        self._in_shape, self._out_shape = (to_spectrum.shape[0], batch), (from_spectrum.shape[1], batch)
        self._stacks = [
            (_View.of(block, 1), _View.of(inputs, batch), _View.of(outputs, batch))
            for block, inputs, outputs in zip(spectra.coefficients, spectra.inputs, spectra.outputs)
        ]
        self._bias_rows = _View((batch, spectra.bias_size), (1, batch), spectra.bias_start * batch)  # Transposed.
        self._adds_bias = spectra.scalar_stack is not None

    def to_spectrum(self, x: Tensor) -> Tensor:
        return _viewable(self._into(transposed_kernel(x) if self._packs else x))

    def outputs(self, in_spectrum: Tensor, coefficients: Tensor, bias: Tensor | None) -> Tensor:
        coefficients, out_spectrum = _viewable(coefficients), in_spectrum.new_empty(self._out_shape)
        for theta, inputs, outputs in self._stacks:
            result = out_spectrum.as_strided(*outputs)
            multiply_into(result, coefficients.as_strided(*theta), in_spectrum.as_strided(*inputs), self._scale)
        if not self._adds_bias:
            bias_rows = out_spectrum.as_strided(*self._bias_rows)
            bias_rows.zero_() if bias is None else bias_rows.copy_(bias)
        elif bias is not None:
            out_spectrum.as_strided(*self._bias_rows).add_(bias)
        y = self._out_of(out_spectrum)
        return transposed_kernel(y) if self._unpacks else y

    def gradients(
        self, of_y: Tensor, in_spectrum: Tensor | None, coefficients: Tensor, needs: Sequence[bool]
    ) -> tuple[Tensor | None, ...]:
        """Of `x`, the coefficients and the bias, where they are needed. The coefficients need `in_spectrum`."""
        back_from_y, back_to_x, transposes = self._reverse
        of_x = of_coefficients = None
        of_out_spectrum = _viewable(back_from_y(transposed_kernel(of_y) if self._unpacks else of_y))
        of_outputs = [of_out_spectrum.as_strided(*outputs) for _, _, outputs in self._stacks]
        if needs[0]:
            coefficients, of_in_spectrum = _viewable(coefficients), of_y.new_empty(self._in_shape)
            for (_, inputs, _), (theta, _), of_output in zip(self._stacks, transposes, of_outputs):
                result = of_in_spectrum.as_strided(*inputs)
                multiply_into(result, coefficients.as_strided(*theta), of_output, self._scale)
            of_x = transposed_kernel(back_to_x(of_in_spectrum)) if self._packs else back_to_x(of_in_spectrum)
        if in_spectrum is not None:
            in_spectrum, of_coefficients = _viewable(in_spectrum), of_y.new_empty(coefficients.shape)
            for (theta, _, _), (_, inputs), of_output in zip(self._stacks, transposes, of_outputs):
                result = of_coefficients.as_strided(*theta)
                multiply_into(result, of_output, in_spectrum.as_strided(*inputs), self._scale)
        return of_x, of_coefficients, of_out_spectrum.as_strided(*self._bias_rows).sum(0) if needs[2] else None

    @cached_property
    def _reverse(self) -> tuple[Step, Step, list[tuple[_View, _View]]]:
        """The transposes of the two row maps, and for each stack those of its coefficients and of its input."""
        back_to_x, back_from_y = (row_map.transposed.get().kernel_for(self._like, self.batch) for row_map in self._maps)
        return back_from_y, back_to_x, [(theta.transposed(), inputs.transposed()) for theta, inputs, _ in self._stacks]


def _viewable(x: Tensor) -> Tensor:
    """The views count from the start of a tensor's storage."""
    return x if x.is_contiguous() and not x.storage_offset() else x.clone(memory_format=torch.contiguous_format)
