"""Coefficients, dense weights with projection, a plain network and an augmented one, side by side."""

from .study import run_study

__all__ = ["run_study"]
