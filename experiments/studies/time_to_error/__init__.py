"""Test error against CPU time, for the equivariant model and its baselines, over learning rates."""

from .study import run_study

__all__ = ["run_study"]
