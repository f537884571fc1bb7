"""The seeds, options and models that studies vary."""

import copy
from collections.abc import Collection, Iterable
from itertools import cycle, islice
from typing import Any, TypeVar

import torch
from omegaconf import DictConfig, OmegaConf
from torch import nn
from tqdm import tqdm

import eqlayers as eq

from ..errors import InputError, suggestion
from ..options import build, configure, require_count, to_plain
from ..tasks import Task
from ..training import make_task

STORAGES = ("coefficients", "dense")
BASELINES = ("plain", "augmented")
T = TypeVar("T")


def varied(cfg: DictConfig, changes: dict[str, Any]) -> DictConfig:
    """A copy of the config with these dotted keys replaced. Interpolations follow the new values."""
    cfg = copy.deepcopy(cfg)
    for key, value in changes.items():
        OmegaConf.update(cfg, key, value, merge=False, force_add=True)
    return cfg


def seeded(cfg: DictConfig, count: int, option: str = "seeds") -> list[DictConfig]:
    """The config with the seeds `seed`, `seed + 1`, ..."""
    require_count("seed", cfg.seed, least=0)
    require_count(f"study.{option}", count)
    return [varied(cfg, {"seed": cfg.seed + k}) for k in range(count)]


def with_depth(cfg: DictConfig, depth: int | None, option: str) -> DictConfig:
    """The config with so many hidden layers, whose widths repeat `model.hidden`. None changes nothing."""
    if depth is None:
        return cfg
    require_count(f"study.{option}", depth)
    if OmegaConf.is_list(cfg.model.get("hidden")) and cfg.model.hidden:
        return varied(cfg, {"model.hidden": list(islice(cycle(cfg.model.hidden), depth))})
    if "num_layers" in cfg.model:
        return varied(cfg, {"model.num_layers": depth})
    raise InputError(f"The model has no `hidden` widths and no `num_layers` to vary. Set study.{option}=null.")


def make_network(cfg: DictConfig, task: Task) -> nn.Module:
    """The network that a training run with this config starts from."""
    torch.manual_seed(cfg.seed)
    return build("model", to_plain(cfg.model), task)


def task_of_rows(cfg: DictConfig) -> Task:
    """The configured task, for a study of linear layers."""
    if (task := make_task(cfg)).images is not None:
        raise InputError("This study is about linear layers. On images, use time_to_error or sample_efficiency.")
    return task


def equivariant_layers(network: nn.Module) -> list[eq.EquivLinear]:
    """The network's `EquivLinear` layers, of which there must be one."""
    layers = [module for module in network.modules() if isinstance(module, eq.EquivLinear)]
    if not layers:
        raise InputError("This study needs a model with EquivLinear layers, such as model=mlp. It adds the plain one.")
    return layers


class Models:
    """The configured model and its baselines, by name.

    `equivariant` is the model as configured, and a storage's name gives it that storage. `plain` and
    `augmented` are the config's `baseline` section or, by default, an MLP or a CNN with the model's widths.
    """

    def __init__(self, cfg: DictConfig) -> None:
        self._is_given = "baseline" in cfg
        self._plain = to_plain(cfg.baseline if self._is_given else configure("model=plain_mlp").model)
        self._plain_cnn = to_plain(configure("model=plain_cnn").model)

    def make(self, name: str, cfg: DictConfig, task: Task, depth: int | None = None) -> tuple[DictConfig, nn.Module]:
        """The config to train with, and the untrained network."""
        if name in BASELINES:
            if self._is_given or task.images is None:
                model = self._plain if self._is_given else self._plain | _shape(cfg, task)
            else:
                own = {key: value for key, value in to_plain(cfg.model).items() if key != "_target_"}
                model = {key: own.get(key, value) for key, value in self._plain_cnn.items()}
            cfg = varied(cfg, {"model": model, "augment": name == "augmented"})
        cfg = with_depth(cfg, depth, "depths")
        network = make_network(cfg, task)
        return cfg, eq.convert_storage(network, name) if name in STORAGES else network


def _shape(cfg: DictConfig, task: Task) -> dict[str, Any]:
    shape = {key: value for key, value in to_plain(cfg.model).items() if key in ("hidden", "activation")}
    # An equivariant network rounds its widths up to whole fields.
    widths = [m.out_rep.size for m in make_network(cfg, task).modules() if isinstance(m, eq.EquivActivation)]
    return shape | {"hidden": widths} if "hidden" in shape and len(widths) == len(shape["hidden"]) else shape


def require_list(option: str, values: Any, known: Collection[str] | None = None) -> None:
    """Refuse a study's option unless it lists distinct values, which are among `known` if that is given."""
    if not isinstance(values, list) or not values or len(set(map(str, values))) < len(values):
        raise InputError(f"study.{option}={values}: expected a list [a,b] of one or more values, without repeats.")
    for value in map(str, values):
        if known is not None and value not in known:
            raise InputError(f"study.{option} has the unknown value {value!r}. {suggestion(value, known)}")


def require_number(option: str, value: Any, least: float) -> None:
    """Refuse a study's option unless it is a number of at least `least`."""
    if not isinstance(value, int | float) or not value >= least:
        raise InputError(f"study.{option}={value}: expected a number of at least {least}.")


def progress(cfg: DictConfig, items: Iterable[T], what: str) -> Iterable[T]:
    """The items, counted by a bar unless the trainer's is switched off."""
    return tqdm(list(items), desc=what, mininterval=2.0, disable=not cfg.trainer.enable_progress_bar)
