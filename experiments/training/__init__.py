"""Fitting a model to a task with Lightning."""

from .fitting import Fit, fit, make_task, make_trainer, train

__all__ = ["Fit", "fit", "make_task", "make_trainer", "train"]
