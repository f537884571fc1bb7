"""Which way of applying a map is faster, from its shapes and the device alone."""

import math
from typing import NamedTuple

import numpy as np

from .block_product import BlockProduct
from .layout import Layout
from .synthesis import IndexedSynthesis, Synthesis


class Work(NamedTuple):
    """What a forward and backward pass does, or what one unit of each costs in microseconds."""

    steps: float
    """Groups of a few torch calls."""
    weights: float
    """Entries of weights that are formed or moved."""
    lookups: float
    """Entries that are fetched by index."""
    activations: float
    """Entries per sample that are copied."""
    multiplications: float
    """Per sample."""


def dense_work(layout: Layout, synthesis: Synthesis) -> Work:
    entries = layout.source.size * layout.target.size
    if isinstance(synthesis, IndexedSynthesis):
        return Work(3, entries / 4, synthesis.entries, 0, entries)
    steps = sum(2 if not tile.count else 3 if tile.has_table else 6 for tile in synthesis.tiles)
    products = sum(math.prod(t.shape) * (t.count if t.has_table else t.shape[1] + t.shape[3]) for t in synthesis.tiles)
    copies = 1 + (len(layout.source.frames) > 1) / 2 + (len(layout.target.frames) > 1) / 2
    lookups = layout.dim + entries * (sum(not grouping.is_sliced for grouping in synthesis.groupings) / 2)
    lookups += sum(math.prod(tile.shape) for tile in synthesis.tiles if not tile.has_table)
    return Work(1 + steps, entries * copies + products / 32, lookups, 0, entries)


def stored_work(layout: Layout) -> Work:
    """For a matrix that is only read."""
    entries = layout.source.size * layout.target.size
    return Work(1, entries / 3, 0, 0, entries)


def block_work(layout: Layout, product: BlockProduct) -> Work:
    transforms = product.inputs + product.outputs
    steps = 2 * len(transforms) + sum(
        (2 + stack.units**2 / 2) * bool(stack.dim)
        + sum(1 + (stack.units * count > 1) for _, count, _ in stack.sources + stack.targets) / 2
        + sum(stack.count * stack.components / 8 for _, count, _ in stack.targets if stack.units * count > 1)
        for stack in product.stacks
    )
    sides = ((layout.source, product.in_grouping), (layout.target, product.out_grouping))
    return Work(
        steps,
        sum(stack.dim * (0.5 if stack.units == 1 else 2 * stack.units) for stack in product.stacks),
        0,
        sum(side.size * (1 if grouping.is_ordered else 1.3 if grouping.is_sliced else 2) for side, grouping in sides),
        sum(stack.dim * stack.components * stack.units for stack in product.stacks) + sum(t.flops for t in transforms),
    )


# Least-squares fits to timings of random layers in float32: one thread of a server CPU, and an H100.
PRICES = {"cpu": Work(20, 1.4e-3, 4.5e-3, 3.1e-3, 9.4e-5), "cuda": Work(30, 2e-5, 2e-5, 1e-5, 1.2e-7)}


def faster_batches(first: Work, second: Work, price: Work) -> tuple[float, float]:
    """The range of batch sizes at which the first is the cheaper."""
    extra = (np.array(first) - np.array(second)) * np.array(price)
    fixed, per_sample = float(extra[:3].sum()), float(extra[3:].sum())
    if per_sample == 0:
        return (0, math.inf) if fixed < 0 else (0, 0)
    return (-fixed / per_sample, math.inf) if per_sample < 0 else (0, -fixed / per_sample)
