"""Training, studies and the `eqlayers` command.

The names below load on first use, so that `eqlayers --help` does not wait for Lightning.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .checkpoint import load_model
    from .options import configure
    from .prediction import predict
    from .symmetry_check import check_symmetries
    from .training import fit

__all__ = ["check_symmetries", "configure", "fit", "load_model", "predict"]

_MODULES = {
    "check_symmetries": "symmetry_check",
    "configure": "options",
    "fit": "training",
    "load_model": "checkpoint",
    "predict": "prediction",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
