"""Training, studies and the `eqlayers` command.

The names below load on first use, so that `eqlayers --help` does not wait for Lightning.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .cli.prediction import predict
    from .cli.symmetry_check import check_data, check_symmetries
    from .options import configure
    from .runs.checkpoint import load_model
    from .training import fit

__all__ = ["check_data", "check_symmetries", "configure", "fit", "load_model", "predict"]

_MODULES = {
    "check_data": "cli.symmetry_check",
    "check_symmetries": "cli.symmetry_check",
    "configure": "options",
    "fit": "training",
    "load_model": "runs.checkpoint",
    "predict": "cli.prediction",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
