"""Composing the Hydra config, and building the objects that it names."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import InstantiationException
from lightning.fabric.utilities.exceptions import MisconfigurationException
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from .errors import InputError

CONFIG_MODULE = "eqlayers.configs"


def configure(*overrides: str) -> DictConfig:
    """The config that `eqlayers OVERRIDES` would run, for use from Python or from inside a study."""
    inside_command = GlobalHydra.instance().is_initialized()
    with nullcontext() if inside_command else hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        return hydra.compose("config", list(overrides))


def to_plain(cfg: DictConfig | ListConfig) -> dict[str, Any]:
    """The config as dicts, lists and scalars, with every interpolation resolved."""
    try:
        plain: Any = OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        problem = str(error).splitlines()[0]
        raise InputError(f"{problem}. Set it on the command line: {error.full_key}=VALUE") from error
    return plain


def build(section: str, node: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the `_target_` of a config section with its options and these further arguments.

    The arguments bypass Hydra, which would turn dataclasses into configs and read `${...}` in a user's labels
    as an interpolation.
    """
    target = bind(section, node)
    try:
        return target(*args, **kwargs)
    except InputError:
        raise
    except (TypeError, ValueError, MisconfigurationException) as error:
        options = ", ".join(f"{key}={value}" for key, value in node.items() if key != "_target_")
        raise InputError(f"Cannot build `{section}`: {error}\nIts options are {options or 'empty'}.") from error


def bind(section: str, node: Mapping[str, Any]) -> partial[Any]:
    """The `_target_` of a config section, with the section's options as keyword arguments."""
    if "_target_" not in node:
        raise InputError(f"The `{section}` config has no `_target_`. Name the function or class to call.")
    try:
        return hydra.utils.instantiate(node, _partial_=True, _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ or error
        hint = ""
        if isinstance(cause, ImportError):
            hint = "\nYour own modules must be installed, on PYTHONPATH or in the current folder."
        raise InputError(f"Cannot build `{section}`: {cause}{hint}") from error


def require_count(name: str, value: object, least: int = 1) -> None:
    """Refuse an option that is not a whole number of at least `least`."""
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise InputError(f"{name}={value}: expected a whole number of at least {least}.")
