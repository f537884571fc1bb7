"""One job of the Hydra application: check the combination, open the run, and call the study."""

import logging
import os
import sys
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from hydra.utils import to_absolute_path
from lightning import Trainer
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import SIGTERMException
from omegaconf import DictConfig

from ..errors import InputError
from ..options import bind, to_plain
from ..runs.run import open_run
from ..training import make_trainer, train


def run_job(cfg: DictConfig) -> Any:
    """Call the study's `_target_` with the config, the open `Run` and the study's own options."""
    # `eqlayers resume` may be called from another folder.
    for key in ("spec", "file", "test_file"):
        if key in cfg.task and isinstance(cfg.task[key], str):
            cfg.task[key] = to_absolute_path(os.path.expanduser(cfg.task[key]))
    config = to_plain(cfg)
    study = bind("study", config["study"])
    hydra = HydraConfig.get()
    trainer = make_trainer(cfg, logger=False)
    _refuse_conflicts(cfg, trainer, is_training=study.func is train, is_sweep=hydra.mode == RunMode.MULTIRUN)
    # Lightning's loggers go by this rank. On import it comes from variables such as SLURM_PROCID, which
    # are also set for a process that trains alone.
    rank_zero_only.rank = trainer.global_rank  # type: ignore[attr-defined]
    # On a full disk, each line that wandb fails to add to its debug log would print a traceback.
    logging.raiseExceptions = False
    with open_run(Path(hydra.runtime.output_dir), config, is_main=trainer.is_global_zero) as run:
        try:
            return study(cfg, run)
        except SIGTERMException:
            # Lightning would exit with status 0, as if the run had finished.
            sys.exit(f"Terminated before the end. The run's folder is {run.folder}")


def _refuse_conflicts(cfg: DictConfig, trainer: Trainer, is_training: bool, is_sweep: bool) -> None:
    if not isinstance(cfg.resume, bool):
        raise InputError(f"resume={cfg.resume}: expected true or false. To continue a run: eqlayers resume FOLDER")
    if not is_training and cfg.task.get("_target_") == "eqlayers.experiments.tasks.molecules":
        raise InputError("The studies are for tables and images. To compare runs on molecules, use --multirun.")
    if cfg.resume and not is_training:
        raise InputError("A study keeps no checkpoint, so it cannot be resumed. Start it again.")
    if trainer.global_rank >= trainer.world_size:
        raise InputError(
            f"The environment gives this process rank {trainer.global_rank}, but the trainer has a world size of "
            f"{trainer.world_size}. Set trainer.devices and trainer.num_nodes to match the launcher, or use "
            "trainer.strategy=auto with one device."
        )
    if trainer.world_size == 1:
        return
    if not is_training:
        raise InputError("A study trains its models one by one in one process. Use trainer.devices=1.")
    cluster = getattr(trainer.strategy, "cluster_environment", None)
    if is_sweep and not (cluster and cluster.creates_processes_externally):
        raise InputError(
            "--multirun cannot be combined with several devices here: each DDP process would repeat the "
            "sweep. Use trainer.devices=1, or hydra/launcher=submitit_slurm with one task per device."
        )
