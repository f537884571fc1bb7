"""Keeps the memory of a step's temporaries from going back to the system after each step."""

from functools import cache

import torch

_LARGEST_REMEMBERED = 2**25 - 2**14
"""In bytes. glibc adapts to blocks of up to 32 MiB."""


@cache
def let_heap_grow() -> None:
    """Free one large block, which is never touched.

    glibc returns spare memory once that exceeds twice the largest block that it has ever freed. Slices keep our
    blocks small, so a step would fault all of its pages in afresh, which can take as long as its arithmetic.
    This is what freeing any such tensor does: the process then keeps up to 64 MiB spare.
    """
    torch.empty(_LARGEST_REMEMBERED, dtype=torch.uint8, device="cpu")
