"""How each initialization scheme carries signals through depth, and how the network then trains."""

from .study import run_study

__all__ = ["run_study"]
