"""What to learn: each function here returns a `Task`, and is the `_target_` of a `task` config."""

from .images import images
from .molecules import molecules
from .physics import coulomb, inertia, o5
from .poker import poker
from .splitting import hold_out
from .table import table
from .task import Split, Splits, Task

__all__ = ["Split", "Splits", "Task", "coulomb", "hold_out", "images", "inertia", "molecules", "o5", "poker", "table"]
