"""Apply an equivariant map without forming its matrix.

The map connects only copies of the same irrep. With `x[i]` the i-th copy of an irrep in the input, `psi[s]` the
irrep's endomorphisms and `theta` its block of coefficients, the o-th copy in the output is

    y[o] = sum over i and s of  theta[o, i, s] * (psi[s] @ x[i])

`psi` is (1), (1, J) or (1, I, J, K) for a real, complex or quaternionic irrep, so all arithmetic is real.
The sum takes three steps on packed features. `plans/blocks.py` says where each row lies.

    in spectrum  = to_spectrum @ x                          all the vectors psi[s] @ x[i]
    out spectrum = theta @ in spectrum, for each irrep      (o, i s) @ (i s, component batch)
    y            = from_spectrum @ (out spectrum with the bias)

With `g = from_spectrum.T @ (gradient of y)`, the gradient of `theta` is `g @ in spectrum.T`, that of `x` is
`to_spectrum.T @ theta.T @ g`, and that of the bias is its rows of `g`, summed over the batch.

`reference_matrix` is the same map, slow and obvious, and `block_kernel.py` runs these steps in the fewest calls.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from .._torch import has_static_size
from ..plans.blocks import Band, BlockPlan, Spectra
from ..plans.coefficients import CoefficientLayout
from ..plans.rows import RowPlan
from ..symmetry.matrices import Array
from .block_kernel import BlockKernel
from .by_hand import ByHand, Gradients, Shape
from .constants import MakeConstant
from .grouping import cut, join
from .packing import transposed
from .precision import as_autocast_would
from .row_map import RowMap

_MAX_KEPT_BATCH = 256
"""For a larger batch, the backward pass computes the spectrum again, so that a layer keeps no more than `nn.Linear`."""


def reference_matrix(layout: CoefficientLayout, coefficients: Array) -> Array:
    """The matrix `(out, in)` of a vector of coefficients, term by term."""
    matrix = np.zeros(layout.shape)
    for irrep_id, block in layout.blocks.items():
        theta = coefficients[block.span].reshape(block.shape)
        # The vectors that span each copy of the irrep, (size, multiplicity, component).
        outputs = layout.out_side.components_in(irrep_id, np.eye(layout.out_side.size))
        inputs = layout.in_side.components_in(irrep_id, np.eye(layout.in_side.size))
        for o, i, s in np.ndindex(block.shape):
            matrix += theta[o, i, s] * outputs[:, o] @ block.irrep.endomorphisms[s] @ inputs[:, i].T
    return matrix


class BlockProduct:
    """`scale * W @ x + b`, from the coefficients of `W` and of the invariant vector `b`."""

    def __init__(self, plan: BlockPlan, invariants: RowPlan, constant: MakeConstant, scale: float) -> None:
        maps = RowMap(plan.to_spectrum(), constant), RowMap(plan.from_spectrum(invariants), constant)
        spectra, choices = plan.spectra(bias_size=invariants.shape[1]), (False, True)
        self._steps = [[_Steps(*maps, spectra, scale, packs, unpacks) for unpacks in choices] for packs in choices]

    def __call__(
        self, coefficients: Tensor, bias: Tensor | None, x: Tensor, packs: bool = False, unpacks: bool = False
    ) -> Tensor:
        """From packed `(in, batch)` to packed `(out, batch)`.

        Args:
            bias: Its coefficients among the invariant vectors, as in `plans/rows.py`.
            packs: Take `(batch, in)` instead.
            unpacks: Give `(batch, out)` instead.
        """
        return self._steps[packs][unpacks](*as_autocast_would(x, coefficients, bias))[0]

    def per_sample(self, coefficients: Tensor, x: Tensor) -> Tensor:
        """From packed features to packed ones, with the coefficients `(batch, dim)` of a map for each sample."""
        return self._steps[False][False].steps(x, coefficients, None, _times_own_blocks)


def _times_shared_blocks(theta: Tensor, operand: Tensor, band: Band, components: int) -> Tensor:
    theta = theta.reshape(band.irreps, band.height, band.width)  # (irreps, o, i s)
    return theta.bmm(operand.reshape(band.irreps, band.width, -1))  # (irreps, o, component batch)


def _times_own_blocks(theta: Tensor, operand: Tensor, band: Band, components: int) -> Tensor:
    theta = theta.unflatten(-1, (band.irreps, band.height, band.width))  # (batch, irreps, o, i s)
    operand = transposed(operand).unflatten(-1, (band.irreps, band.width, components))
    return transposed((theta @ operand).flatten(1))  # (irreps o component, batch)


class _Steps(ByHand):
    """A function of `x`, the coefficients and the bias."""

    factors = 2

    def __init__(
        self, to_spectrum: RowMap, from_spectrum: RowMap, spectra: Spectra, scale: float, packs: bool, unpacks: bool
    ) -> None:
        super().__init__()
        self._to_spectrum, self._from_spectrum, self._spectra = to_spectrum, from_spectrum, spectra
        self._scale, self._packs, self._unpacks = scale, packs, unpacks
        self._latest: BlockKernel | None = None

    def formula(self, *inputs: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        x, coefficients, bias = inputs
        return (self.steps(x, coefficients, bias, _times_shared_blocks),), ()

    def steps(self, x: Tensor, coefficients: Tensor, bias: Tensor | None, multiply: Callable[..., Tensor]) -> Tensor:
        spectra = self._spectra
        in_spectrum = self._to_spectrum(transposed(x) if self._packs else x)
        scaled = coefficients if self._scale == 1 else coefficients * self._scale
        blocks = cut(scaled, [band.size for band in spectra.coefficients], -1)
        in_parts = dict(zip(spectra.in_order, cut(in_spectrum, spectra.in_sizes, 0)))
        out_parts = []
        for stack in spectra.out_order:
            part = multiply(blocks[stack], in_parts[stack], spectra.coefficients[stack], spectra.inputs[stack].width)
            part = part.reshape(spectra.outputs[stack].size, -1)  # (irreps o component, batch)
            out_parts.append(part + bias.unsqueeze(1) if bias is not None and stack == spectra.scalar_stack else part)
        if spectra.scalar_stack is None:
            column = coefficients.new_zeros(spectra.bias_size, 1) if bias is None else bias.unsqueeze(1)
            out_parts.append(column.type_as(in_spectrum).expand(spectra.bias_size, in_spectrum.shape[1]))
        y = self._from_spectrum(join(out_parts, 0))
        return transposed(y) if self._unpacks else y

    def kernel(self, *inputs: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        x, coefficients, bias = inputs
        kernel = self._kernel_for(x, x.shape[0 if self._packs else 1])
        in_spectrum = kernel.to_spectrum(x)
        y = kernel.outputs(in_spectrum, coefficients, bias)
        return (y,), (in_spectrum,) if kernel.batch <= _MAX_KEPT_BATCH else ()

    def gradients(self, of_results: Sequence[Tensor], inputs: Any, kept: Any, needs: Sequence[bool]) -> Gradients:
        (gradient,), (x, coefficients, _) = of_results, inputs
        kernel = self._kernel_for(gradient, gradient.shape[0 if self._unpacks else 1])
        in_spectrum = (kept[0] if kept else kernel.to_spectrum(x)) if needs[1] else None
        return kernel.gradients(gradient, in_spectrum, coefficients, needs)

    def _kernel_for(self, like: Tensor, batch: int) -> BlockKernel:
        kernel = self._latest
        if kernel is None or kernel.suits != (batch, like.dtype, like.device):
            product = self._to_spectrum, self._from_spectrum, self._spectra, self._scale
            self._latest = kernel = BlockKernel(*product, self._packs, self._unpacks, like, batch)
        return kernel

    def unread(self, needs: Sequence[bool]) -> Sequence[int]:
        return () if needs[1] else (0,)

    def shapes(self, x: Tensor, *others: Any) -> tuple[list[Shape], list[Shape]]:
        batch, size = x.shape[0 if self._packs else 1], self._from_spectrum.shape[0]
        is_kept = has_static_size(batch) and batch <= _MAX_KEPT_BATCH
        kept: list[Shape] = [(self._to_spectrum.shape[0], batch)] if is_kept else []
        return [(batch, size) if self._unpacks else (size, batch)], kept

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None}
