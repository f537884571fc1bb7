"""Brings a run's checkpoint of format 1 to format 2. Beside this, only `Task.load_by_row` serves such runs."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch.callbacks import Timer

from eqlayers.symmetry.closure import format_1_generators

# Where Lightning stops when it is given no limit at all.
DEFAULT_MAX_EPOCHS = 1000


def from_format_1(checkpoint: dict[str, Any], path: Path) -> None:
    """Fill in, in place, how the run at `path` ended, that its best weights are no average, and its group."""
    description = checkpoint["eqlayers"]
    config = description["config"]
    # The command wrote the metrics last. Only they show that a user's own callback ended the run.
    has_metrics = path.name == "checkpoint.ckpt" and path.with_name("metrics.json").exists()
    finished = has_metrics or _reached_limit(checkpoint, config["trainer"]) or _stopped_early(checkpoint, config)
    description.update(format=2, finished=finished, should_stop=False)
    diverged = not all(math.isfinite(row["val/loss"]) for row in checkpoint["history"][-1:])
    checkpoint.update(best_is_average=False, diverged=diverged)
    # A table's generators were saved as they were typed, and rounded ones may give another group today.
    if generators := description["task"].get("schema", {}).get("generators"):
        exact = format_1_generators(np.array(list(generators.values())))
        generators.update(zip(list(generators), exact.tolist(), strict=True))


def _reached_limit(checkpoint: dict[str, Any], options: dict[str, Any]) -> bool:
    max_epochs, max_steps = options.get("max_epochs"), options.get("max_steps", -1)
    if max_epochs is None:
        max_epochs = DEFAULT_MAX_EPOCHS if max_steps == -1 else -1
    epochs, steps = checkpoint["epoch"] + 1, checkpoint["global_step"]
    return 0 < max_epochs <= epochs or 0 < max_steps <= steps or bool(options.get("fast_dev_run"))


def _stopped_early(checkpoint: dict[str, Any], config: dict[str, Any]) -> bool:
    """Whether an `EarlyStopping` or a `Timer` had asked to stop, and the trainer was free to."""
    options, states = config["trainer"], checkpoint["callbacks"]
    if checkpoint["epoch"] + 1 < (options.get("min_epochs") or 0):
        return False
    if checkpoint["global_step"] < (options.get("min_steps") or 0):
        return False
    if any(state.get("stopping_reason") or state.get("stopped_epoch") for state in states.values()):
        return True
    timers = [node for node in config["callbacks"].values() if node["_target_"].endswith(".Timer")]
    timer = Timer(timers[0].get("duration") if timers else options.get("max_time"))
    timer.load_state_dict(states.get(timer.state_key, {}))
    remaining = timer.time_remaining()
    return remaining is not None and remaining <= 0
