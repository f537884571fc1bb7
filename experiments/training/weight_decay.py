"""What `optimizer.weight_decay=auto` means."""

import math
from typing import Any

from omegaconf import DictConfig

from ..errors import InputError
from ..options import to_plain

FULL_DECAY, FEW_SAMPLES = 0.3, 1000
"""Up to so many training samples, this decay keeps a model from fitting them too closely. With more, the same decay
would be what limits the error."""


def optimizer_options(cfg: DictConfig, samples: int) -> dict[str, Any]:
    """The `optimizer` section for so many training samples, with a number in place of `auto`.

    >>> from eqlayers.experiments import configure
    >>> [optimizer_options(configure(), samples)["weight_decay"] for samples in (100, 4000)]
    [0.3, 0.15]
    """
    options = to_plain(cfg.optimizer)
    if isinstance(decay := options.get("weight_decay"), str):
        if decay != "auto":
            raise InputError(f"optimizer.weight_decay={decay}: expected a number or auto.")
        options["weight_decay"] = FULL_DECAY * math.sqrt(min(FEW_SAMPLES / samples, 1))
    return options
