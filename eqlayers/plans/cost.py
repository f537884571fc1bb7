"""Which path of a map is faster, from its shapes and the device alone.

The time of a forward and backward pass is taken to be a sum: so much work of each kind, times its price.
`experiments/studies/speed/prices.py` fits the prices.
"""

from typing import NamedTuple

import numpy as np

from .blocks import BlockPlan
from .coefficients import CoefficientLayout
from .mirrors import MirrorPlan
from .synthesis import Way, sparse_terms, tile_count


class Work(NamedTuple):
    """What a forward and backward pass does, or what one unit of each costs in microseconds."""

    calls: float = 0
    """Operations of torch, other than views."""
    weights: float = 0
    """Entries of weights that are read, formed or moved."""
    lookups: float = 0
    """Entries of weights that are fetched by index."""
    features: float = 0
    """Entries per sample that are moved."""
    multiplications: float = 0
    """Per sample."""

    def for_batch(self, batch: int) -> "Work":
        return self._replace(features=batch * self.features, multiplications=batch * self.multiplications)


class Time(NamedTuple):
    """In microseconds."""

    fixed: float
    per_sample: float


PRICES = {
    "cpu": Work(5.9, 5.6e-4, 4.2e-3, 7.3e-4, 5.1e-5),
    "gpu": Work(22, 8e-6, 8e-6, 1.9e-5, 1.05e-7),
    "tensor cores": Work(22, 8e-6, 8e-6, 1.5e-5, 8e-9),
}
"""The first is fitted on one thread of a server CPU. The others, for an H100 without and with its tensor cores, are
carried over from a fit to the kernels of 750ae70, and have not been checked against these."""

CONVOLUTION_PRICE = Work(6.5, 3.3e-3, 0, 5.6e-4, 3.6e-5)
"""On the same CPU. Elsewhere, torch's convolution is always used."""

_SHORT_ROW = 16
"""Starting a row of a sum takes as long as so many more entries."""

_PRODUCT_CALLS = 4
"""A product with a bias, and its three gradients."""


def dense_work(layout: CoefficientLayout, way: Way) -> Work:
    """Forming the matrix and the bias, and multiplying by them."""
    entries = layout.shape[0] * layout.shape[1]
    if way == "sparse":
        calls, weights, lookups = 4, entries, sparse_terms(layout)
    elif way == "tiled":
        joins = (len(layout.out_side.runs) > 1) + (len(layout.in_side.runs) > 1)
        calls, weights, lookups = 6 + 6 * tile_count(layout), (2 + joins) * entries, layout.dim
    else:
        calls, weights, lookups = 14 + 8 * len(layout.blocks), 10 * entries, 0
    return Work(_PRODUCT_CALLS + calls, weights, lookups, multiplications=entries)


def stored_work(layout: CoefficientLayout) -> Work:
    """Multiplying by a matrix that is only read."""
    entries = layout.shape[0] * layout.shape[1]
    return Work(_PRODUCT_CALLS, weights=entries, multiplications=entries)


def block_work(plan: BlockPlan, is_packed: bool = False) -> Work:
    """The block product. Between packed features it saves the transpositions."""
    layout = plan.layout
    spectra = sum(band.size for band in plan.in_bands + plan.out_bands)
    products = sum(band.size * stack.components for band, stack in zip(plan.coefficient_bands, plan.stacks))
    return Work(
        calls=(9 if is_packed else 13) + 4 * len(plan.stacks),
        weights=layout.dim,
        features=spectra + (0 if is_packed else sum(layout.shape)),
        multiplications=products + plan.transform_terms,
    )


def convolution_work(plan: MirrorPlan, by_mirrors: bool) -> Work:
    """A convolution through the mirrors, or torch's with the kernel formed first. A sample is a pixel."""
    if not by_mirrors:
        entries = plan.taps * plan.inputs.rep.size * plan.outputs.rep.size
        return Work(calls=10, weights=entries, multiplications=entries)
    rows, widths = plan.taps * plan.parities, (plan.inputs.width, plan.outputs.width)
    return Work(
        calls=40 + 20 * plan.parities * len(plan.shape),  # A batch has two slices or more, unless it is tiny.
        weights=3 * rows * widths[0] * widths[1],
        features=rows * (sum(widths) + _SHORT_ROW),
        multiplications=rows * widths[0] * widths[1],
    )


def mirror_saving(plan: MirrorPlan) -> Time:
    return saving(convolution_work(plan, True), convolution_work(plan, False), CONVOLUTION_PRICE)


def saving(work: Work, instead_of: Work, price: Work) -> Time:
    """How much sooner some work is done than other work."""
    calls, weights, lookups, features, multiplications = (np.array(instead_of) - np.array(work)) * np.array(price)
    return Time(float(calls + weights + lookups), float(features + multiplications))
