"""The feature layout. The user's features are `(..., size)`; *packed* ones are a contiguous `(size, batch)`.

Rows keep the user's order. With the batch last, any set of coordinates is a set of long contiguous rows. So fields
of any size mix, reorder and multiply at the speed of a copy, and the copies of an irrep are a matrix as they lie.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._torch import allows_kernels, constant_when_compiled, has_static_size, is_eager, is_exporting
from .grouping import shape_with

Step = Callable[[Tensor], Tensor]

USER, PACKED = -1, -2
"""The axis of the features in the two layouts."""

_TYPICAL_BATCH = 256
"""Stands in for the batch size where an exported graph must serve every size."""

_MIN_SHUFFLED = 2**13
"""A smaller matrix is transposed in less time than the two more calls take."""

_SLICE_ENTRIES = 2**18
"""A slice of this many features, and the few temporaries made from it, stay in a core's cache."""

_MIN_SLICE, _MAX_SLICE = 448, 1984
"""With fewer samples, the products would be bound by reading their weights."""

THIN_SLICE = 64
"""For a function whose temporaries are far larger than its weights."""

_MAX_COMPILED_SLICES = 24
"""A compiled graph holds the code of each slice, and takes that much longer to compile."""


def batch_size(x: Tensor) -> int:
    """The samples in `(..., size)`, for the choice of a path."""
    return _TYPICAL_BATCH if is_exporting() else x.numel() // x.shape[-1]


def transposed(x: Tensor) -> Tensor:
    """Pack a matrix `(batch, size)`, or unpack one. The result is new and contiguous, and so is the gradient."""
    if not is_eager(x):
        return x.t().contiguous()
    return _Transposed.apply(x) if x.requires_grad and torch.is_grad_enabled() else transposed_kernel(x)


def transposed_kernel(x: Tensor) -> Tensor:
    """`transposed`, hidden from autograd."""
    rows, columns = x.shape
    size = rows * columns
    if size < _MIN_SHUFFLED or not (x.is_cpu and x.dtype == torch.float32 and x.is_contiguous()):
        return x.t().clone(memory_format=torch.contiguous_format)
    # Shuffling the channels of one pixel is a transposition, and the only one that torch vectorizes on the CPU.
    pixel = x.as_strided((1, size, 1, 1), (size, 1, size, size))
    return torch.channel_shuffle(pixel, rows).view(columns, rows).detach()  # No view, so that it may be written to.


class _Transposed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return transposed_kernel(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return transposed(gradient)


def unviewed(x: Tensor) -> Tensor:
    """A view of a new tensor, which autograd no longer takes for one. Each write to a view costs copies of it."""
    return _Unviewed.apply(x) if is_eager(x) and x.requires_grad else x


class _Unviewed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


def batch_axis(dim: int) -> int:
    """Of a matrix whose features are on this axis."""
    return USER if dim == PACKED else PACKED


def along(vector: Tensor, dim: int) -> Tensor:
    """One value for each feature, shaped to broadcast over the batch in this layout."""
    return vector if dim == USER else vector.unsqueeze(-1)


def by_samples(
    function: Step, x: Tensor, sizes: tuple[int, int], widest: int | None, least: int = _MIN_SLICE
) -> Tensor:
    """Apply a function from `(batch, in size)` to `(batch, out size)` to `(..., in size)`.

    On the CPU a large batch goes through in slices. Whole, each temporary would be fresh memory, whose page
    faults cost more than the arithmetic.

    Args:
        widest: The most features per sample that the function holds, or None if it needs the whole batch.
        least: The fewest samples in a slice.
    """
    is_matrix = isinstance(x, Tensor) and x.dim() == 2
    samples = x if is_matrix else x.reshape(-1, sizes[0])
    length = None if widest is None else _slice_length(samples, widest, least)
    y = function(samples) if length is None else torch.cat([function(part) for part in samples.split(length)])
    return y if is_matrix else y.reshape(shape_with(x, sizes[1]))


def _slice_length(samples: Tensor, widest: int, least: int) -> int | None:
    if not (allows_kernels(samples) and samples.is_cpu):
        return None
    batch, is_compiled = samples.shape[0], torch.compiler.is_compiling()
    if (is_compiled and not has_static_size(batch)) or batch < 2 * least:
        return None
    length = min(max(_SLICE_ENTRIES // widest, least) * _threads(), _MAX_SLICE)
    length = (length // 64 | 1) * 64  # Rows that are a power of two apart compete for the same lines of the cache.
    is_too_many = is_compiled and batch > _MAX_COMPILED_SLICES * length
    return None if batch < 2 * length or is_too_many else length


@constant_when_compiled
def _threads() -> int:
    return torch.get_num_threads()
