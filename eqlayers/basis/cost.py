"""Which way of applying a map is faster, from its shapes and the device alone."""

import math

from .block_product import BlockProduct
from .layout import Layout
from .synthesis import Synthesis


def break_even(layout: Layout, synthesis: Synthesis, product: BlockProduct) -> dict[str, tuple[float, float]]:
    flops = sum(s.count * s.components * s.units**2 * s.m_in * s.m_out for s in product.stacks)
    n = layout.source.size * layout.target.size
    r = (0, math.inf) if n - flops > 60000 else (0, 0)
    return {"cpu": r, "cuda": r}
