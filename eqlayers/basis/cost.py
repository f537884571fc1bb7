"""Which way of applying a map is faster, from its shapes and the device alone."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .block_product import BlockProduct
from .layout import Layout
from .precision import matmul_is_reduced
from .synthesis import IndexedSynthesis, IsotypicSynthesis, Synthesis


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
    if isinstance(synthesis, IsotypicSynthesis):
        # The matrix is padded and joined once, and on each side reordered twice, turned and joined.
        calls = 2 * len(layout.blocks) + sum(3 + 2 * len(change.shapes) for change in synthesis.changes)
        turns = sum(change.multiplications * entries / change.size for change in synthesis.changes)
        return Work(calls, 8 * entries + turns / 32, 2 * entries, 0, entries)
    steps = sum(2 if not tile.count else 3 if tile.has_table else 6 for tile in synthesis.tiles)
    products = sum(math.prod(t.shape) * (t.count if t.has_table else t.shape[1] + t.shape[3]) for t in synthesis.tiles)
    copies = 1 + (len(layout.source.frames) > 1) / 2 + (len(layout.target.frames) > 1) / 2
    lookups = layout.dim + entries * (sum(not grouping.is_sliced for grouping in synthesis.groupings) / 2)
    lookups += sum(math.prod(tile.shape) for tile in synthesis.tiles if not tile.has_table)
    return Work(1 + steps, entries * copies + products / 32, lookups, 0, entries)


def stored_work(layout: Layout) -> Work:
    """For a matrix that is only read."""
    entries = layout.source.size * layout.target.size
    return Work(1, entries / 2, 0, 0, entries)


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


# Fits to timings of random layers: one thread of a server CPU, and an H100 without and with tensor cores.
PRICES = {
    "cpu": Work(20, 1e-3, 4.3e-3, 3.4e-3, 5e-5),
    "gpu": Work(100, 8e-6, 8e-6, 1.9e-5, 1.05e-7),
    "tensor cores": Work(100, 8e-6, 8e-6, 1.5e-5, 8e-9),
}

EVERY_BATCH = 2**62


def hardware(like: Tensor) -> str:
    """The key of `PRICES` for products with this tensor."""
    if like.is_cpu:
        return "cpu"
    is_fast = like.dtype.itemsize == 2 or (like.dtype == torch.float32 and matmul_is_reduced(like))
    return "tensor cores" if is_fast else "gpu"


def faster_batches(first: Work, second: Work, price: Work) -> tuple[int, int]:
    """The half-open range of batch sizes at which the first is the cheaper."""
    extra = (np.array(first) - np.array(second)) * np.array(price)
    fixed, per_sample = float(extra[:3].sum()), float(extra[3:].sum()) or 1e-300
    crossing = math.ceil(min(max(-fixed / per_sample, 0), EVERY_BATCH))
    return (crossing, EVERY_BATCH) if per_sample < 0 else (0, crossing)
