"""A robot's symmetry from its URDF file, and the representations of what it observes."""

from .robot import Robot, history
from .search import RobotSymmetryWarning, from_urdf

__all__ = ["Robot", "RobotSymmetryWarning", "from_urdf", "history"]
