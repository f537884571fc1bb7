"""Lightning callbacks that watch a training, and the measurements behind them."""

from .monitors import EquivarianceMonitor, SignalMonitor

__all__ = ["EquivarianceMonitor", "SignalMonitor"]
