"""The wandb logger, which stays off the network unless it is told otherwise."""

import os
from typing import Any

from lightning.pytorch.loggers import WandbLogger


def wandb_logger(save_dir: str, mode: Any, **options: Any) -> WandbLogger:
    """Start a new wandb run in `save_dir`. `options` go to `wandb.init`."""
    # Error reporting has its own switch, which offline mode leaves on. wandb reads it on import.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    local = mode != "online"
    # The system monitor can query a cloud provider's metadata service.
    settings = wandb.Settings(
        console="off", silent=local, x_disable_stats=local, x_disable_meta=local, x_disable_machine_info=local
    )
    try:
        run = wandb.init(dir=save_dir, mode=mode, settings=settings, **options)
    except wandb.Error as error:
        raise ValueError(str(error)) from error
    return WandbLogger(experiment=run, save_dir=save_dir)
