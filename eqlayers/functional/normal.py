"""A normal distribution.

A frozen model carries this file's source, so it imports nothing but torch.
"""

import torch
from torch import Tensor
from torch.distributions import Independent, Normal


def normal(mean: Tensor, std: Tensor, log_scale: Tensor | None, sources: Tensor) -> tuple[Tensor, Tensor]:
    """The distribution over the last axis. TorchScript has none, and gets the mean and the standard deviation.

    `sources` says which entry of `log_scale` belongs to each coordinate.
    """
    if log_scale is not None:
        std = std * log_scale.exp().index_select(-1, sources)
    if not torch.jit.is_scripting():
        return Independent(Normal(mean, std, validate_args=False), 1, validate_args=False)  # type: ignore[return-value]
    return mean, std.expand_as(mean)
