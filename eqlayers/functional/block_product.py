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

`reference_matrix` is the same map, slow and obvious.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from .._torch import has_static_size, is_unobserved
from ..plans.blocks import BlockPlan
from ..plans.coefficients import CoefficientLayout
from ..plans.rows import RowPlan
from ..symmetry.matrices import Array
from .bands import Bands, BandsWithBias
from .by_hand import ByHand, Gradients, Shape
from .constants import MakeConstant
from .heap import let_heap_grow
from .packing import transposed, transposed_kernel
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
    """`W @ x + b`, from the coefficients of `W` and of the invariant vector `b`."""

    def __init__(self, plan: BlockPlan, invariants: RowPlan, constant: MakeConstant) -> None:
        let_heap_grow()
        parts = _Parts(
            to_spectrum=RowMap(plan.to_spectrum(), constant),
            from_spectrum=RowMap(plan.from_spectrum(invariants), constant),
            blocks=Bands(plan.coefficient_bands),
            inputs=Bands(plan.in_bands),
            outputs=BandsWithBias(plan.out_bands, plan.scalar_stack, invariants.shape[1]),
        )
        self._steps = [[_Steps(parts, packs, unpacks) for unpacks in (False, True)] for packs in (False, True)]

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


class _Parts(NamedTuple):
    to_spectrum: RowMap
    from_spectrum: RowMap
    blocks: Bands
    inputs: Bands
    outputs: BandsWithBias


class _Steps(ByHand):
    """The three steps, and for the gradients the same three in reverse, each transposed.

    Where nothing observes them they run `as_kernel`: in fewer calls, and writing in place.
    """

    def __init__(self, parts: _Parts, packs: bool, unpacks: bool) -> None:
        super().__init__()
        self._parts, self._packs, self._unpacks = parts, packs, unpacks

    def formula(self, *operands: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        (x, coefficients, bias), parts, as_kernel = operands, self._parts, is_unobserved(*operands)
        in_spectrum = _enter(parts.to_spectrum, x, self._packs, as_kernel)
        thetas = parts.blocks.matrices(coefficients, as_kernel)  # Each is (irreps, o, i s).
        inputs = parts.inputs.matrices(in_spectrum, as_kernel)  # Each is (irreps, i s, component batch).
        out_spectrum = parts.outputs.of_affine(thetas, inputs, bias, in_spectrum, as_kernel)
        y = _leave(parts.from_spectrum, out_spectrum, self._unpacks, as_kernel)
        is_kept = as_kernel and in_spectrum.shape[1] <= _MAX_KEPT_BATCH
        return (y,), (in_spectrum,) if is_kept else ()

    def gradients(self, of_results: Sequence[Tensor], inputs: Any, kept: Any, needs: Sequence[bool]) -> Gradients:
        (x, coefficients, _), parts = inputs, self._parts
        of_x = of_coefficients = of_bias = None
        of_spectrum = _enter(parts.from_spectrum.transposed.get(), of_results[0], self._unpacks)
        of_outputs = parts.outputs.matrices(of_spectrum)
        if needs[0]:
            thetas = parts.blocks.transposed_matrices(coefficients)
            of_inputs = parts.inputs.of_products(thetas, of_outputs, of_spectrum)
            of_x = _leave(parts.to_spectrum.transposed.get(), of_inputs, self._packs)
        if needs[1]:
            in_spectrum = kept[0] if kept else _enter(parts.to_spectrum, x, self._packs)
            of_coefficients = parts.blocks.of_products(
                of_outputs, parts.inputs.transposed_matrices(in_spectrum), coefficients
            )
        if needs[2]:
            of_bias = parts.outputs.bias_rows(of_spectrum).sum(1)
        return of_x, of_coefficients, of_bias

    def unread(self, needs: Sequence[bool]) -> Sequence[int]:
        return () if needs[1] else (0,)

    def shapes(self, x: Tensor, *others: Any) -> tuple[list[Shape], list[Shape]]:
        batch, size = x.shape[0 if self._packs else 1], self._parts.from_spectrum.shape[0]
        is_kept = has_static_size(batch) and batch <= _MAX_KEPT_BATCH
        kept: list[Shape] = [(self._parts.to_spectrum.shape[0], batch)] if is_kept else []
        return [(batch, size) if self._unpacks else (size, batch)], kept


def _enter(row_map: RowMap, x: Tensor, packs: bool, as_kernel: bool = True) -> Tensor:
    if as_kernel:
        return row_map.kernel(transposed_kernel(x) if packs else x)
    return row_map(transposed(x) if packs else x)


def _leave(row_map: RowMap, x: Tensor, unpacks: bool, as_kernel: bool = True) -> Tensor:
    if as_kernel:
        return transposed_kernel(row_map.kernel(x)) if unpacks else row_map.kernel(x)
    return transposed(row_map(x)) if unpacks else row_map(x)
