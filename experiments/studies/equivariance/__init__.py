"""Equivariance error by layer type, group, depth and dtype, at initialization and through training."""

from .study import run_study

__all__ = ["run_study"]
