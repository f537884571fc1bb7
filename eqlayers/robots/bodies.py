"""A robot at its zero pose, in the frame of its base, as a tree of rigid bodies."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from ..symmetry.matrices import Array
from .urdf import MOVING, Description, Joint, Link, Pose


class Body:
    """The links that move together: the child of a joint, or the base, with all that is fixed to it.

    Attributes:
        poses: Those of its links, by name. The first is the joint's own child.
        axis: The direction of the joint.
    """

    def __init__(self, joint: Joint | None, parent: "Body | None", pose: Pose) -> None:
        self.joint, self.parent, self.origin = joint, parent, pose.position
        self.axis = np.zeros(3) if joint is None else pose.rotation @ joint.axis
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.children: list[Body] = []
        self.poses: dict[str, Pose] = {}
        self.links: dict[str, Link] = {}

    @property
    def slides(self) -> bool:
        return self.joint is not None and self.joint.kind == "prismatic"

    @cached_property
    def pivot(self) -> Array:
        """The point of the axis that is nearest to the base's origin. Where a frame lies along an axis is arbitrary."""
        return np.zeros(3) if self.slides else self.origin - (self.origin @ self.axis) * self.axis

    @cached_property
    def frames(self) -> dict[str, Array]:
        """Where the links lie that are fixed to the first, from the nearest to the farthest."""
        positions = [(name, pose.position) for name, pose in list(self.poses.items())[1:]]
        return dict(sorted(positions, key=lambda entry: np.linalg.norm(entry[1] - self.origin)))

    @cached_property
    def mass(self) -> float:
        return sum(link.mass for link in self.links.values())

    @cached_property
    def _centres(self) -> list[tuple[Link, Pose]]:
        return [(link, self.poses[name].then(link.centre)) for name, link in self.links.items()]

    @cached_property
    def centre(self) -> Array:
        """Of mass, or else the `pivot`."""
        moments = [link.mass * pose.position for link, pose in self._centres]
        return np.sum(moments, axis=0) / self.mass if self.mass else self.pivot

    @cached_property
    def inertia(self) -> Array:
        total = np.zeros((3, 3))
        for link, (rotation, position) in self._centres:
            offset = position - self.centre
            total += rotation @ link.inertia @ rotation.T
            total += link.mass * (offset @ offset * np.eye(3) - np.outer(offset, offset))
        return total

    @cached_property
    def subtree(self) -> list["Body"]:
        """This body and those that it carries, parents first."""
        bodies = [self]
        for body in bodies:
            bodies += body.children
        return bodies

    @cached_property
    def centroid(self) -> Array:
        """Where the subtree lies."""
        return np.mean([body.centre for body in self.subtree], axis=0)

    @property
    def joint_name(self) -> str:
        return "the base" if self.joint is None else f"joint {self.joint.name!r}"

    @property
    def link_name(self) -> str:
        first, *fixed = self.links
        heavy = [repr(name) for name in fixed if self.links[name].mass]
        return f"link {first!r}" + (f" (with {', '.join(heavy)})" if heavy else "")


def assemble(description: Description, counted: Collection[str]) -> Body:
    """The base. Other moving joints than the counted ones are locked at zero, or left out if they carry none."""
    joint_above = {joint.child: joint for joint in description.joints}
    carriers: set[str] = set()
    for joint in description.joints:
        above = joint if joint.name in counted else None
        while above is not None and above.name not in carriers:
            carriers.add(above.name)
            above = joint_above.get(above.parent)
    identity = Pose(np.eye(3), np.zeros(3))
    base = Body(None, None, identity)
    waiting = [(description.base, base, identity)]
    for name, body, pose in waiting:
        body.links[name], body.poses[name] = description.links[name], pose
        for joint in (joint for joint in description.joints if joint.parent == name):
            own = pose.then(joint.origin)
            if joint.name in counted and joint.kind in MOVING:
                body.children.append(Body(joint, body, own))
                waiting.append((joint.child, body.children[-1], own))
            elif joint.kind == "fixed" or joint.name in carriers:
                waiting.append((joint.child, body, own))
    return base


def reach_of(base: Body) -> float:
    """How far the robot extends from the origin of its base. Lengths are compared in this unit."""
    points = [point for body in base.subtree for point in (body.centre, *(p.position for p in body.poses.values()))]
    return float(np.linalg.norm(points, axis=1).max()) or 1.0
