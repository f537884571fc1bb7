"""A robot's group, and the representations of what its observations hold."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from ..groups import subgroup
from ..symmetry import Representation, RepresentationLike, as_representation, direct_sum
from ..symmetry.matrices import Array, distance, read_count
from ..symmetry.matrix_group import MatrixGroup
from .candidates import in_words

_SAME_POINT = 1e-3
"""As a share of the extent of a height scan."""

_SAME_LINK = 0.01
"""As a share of the robot's reach."""


class LinkPlace(NamedTuple):
    joint: int | None
    """The number of the joint that moves it, or None on the base."""
    position: Array
    is_first: bool
    """Whether it is that joint's own child, and not merely fixed to it."""


class Robot:
    """How a robot's symmetries act on its joints and on the usual observations, all in the frame of its base.

    `from_urdf` makes one. Without a file, give `joints` for a group of 3 x 3 matrices.

    Attributes:
        group: Its elements are 3 x 3 matrices.
        joints: For positions, velocities, torques and actions, in the order of `joint_names`.
        scalar: For a height, a mass, a reward or a value.
        vector: For a position, a linear velocity, a force or the projected gravity.
        pseudovector: For an angular velocity or a torque.
        rejected: For some mirrors and turns that are no symmetry, the reasons.

    Examples:
        >>> import numpy as np, eqlayers as eq
        >>> G = eq.groups.from_generators([np.diag([1, -1, 1])], "cart")
        >>> wheels = ["left", "right"]
        >>> robot = eq.robots.Robot(G.signed_permutation(wheels, swap={"left": "right"}), wheels)
        >>> robot.planar_command(G.generators[0]).diagonal()
        array([ 1., -1., -1.])
    """

    def __init__(
        self,
        joints: Representation,
        joint_names: Sequence[str],
        *,
        links: Mapping[str, LinkPlace] | None = None,
        rejected: Mapping[str, list[str]] | None = None,
    ) -> None:
        group = as_representation(joints).group
        if not isinstance(group, MatrixGroup) or group.degree != 3:
            raise ValueError(f"A robot's group is given by what it does to space, as 3 x 3 matrices; got {group}.")
        if len(joint_names) != joints.size:
            raise ValueError(f"Got {len(joint_names)} names for the {joints.size} coordinates of {joints}.")
        self.group, self.joints, self.joint_names = group, joints, list(joint_names)
        self.scalar, self.vector = group.trivial_representation, group.standard_representation
        self.pseudovector = group.pseudovector_representation
        self._links, self.rejected = dict(links or {}), dict(rejected or {})

    def subgroup(self, generators: Iterable[ArrayLike]) -> "Robot":
        """The same robot with only the symmetries that these 3 x 3 matrices generate, where its task has fewer."""
        joints = self.joints.restrict(subgroup(self.group, generators))
        return Robot(joints, self.joint_names, links=self._links, rejected=self.rejected)

    @property
    def planar_command(self) -> Representation:
        """A velocity (forwards, sideways) and a yaw rate."""
        return self._plane("A planar command") + self.pseudovector[2:]

    def quaternion(self, order: str = "wxyz") -> Representation:
        """The orientation of the base, with the world moved as the robot is. Isaac Gym and SciPy have `"xyzw"`."""
        if order not in ("wxyz", "xyzw"):
            raise ValueError(f"order is 'wxyz' or 'xyzw', got {order!r}.")
        return self.scalar + self.pseudovector if order == "wxyz" else self.pseudovector + self.scalar

    def rotation_6d(self, interleaved: bool = False) -> Representation:
        """The first two columns or rows of the orientation, one after the other; or `R[:, :2].flatten()`."""
        plane = self._plane("A 6D rotation")
        return self.vector.tensor(plane) if interleaved else plane.tensor(self.vector)

    def height_scan(self, points: ArrayLike | torch.Tensor) -> Representation:
        """One height for each of the points `(..., 2)` or `(..., 3)` about the base, in your simulator's order."""
        given = np.asarray(points.cpu() if isinstance(points, torch.Tensor) else points, dtype=float)
        if given.ndim < 2 or given.shape[-1] not in (2, 3) or not (given.size and np.isfinite(given).all()):
            raise ValueError(f"Expected the scan's points as finite (x, y) on the last axis; got shape {given.shape}.")
        flat = given.reshape(-1, given.shape[-1])[:, :2]
        tree, slack = KDTree(flat), _SAME_POINT * np.abs(flat).max()

        def targets(g: Array) -> Array:
            if distance(g[:, 2], [0, 0, 1]) > 1e-9:
                raise ValueError(f"A height scan needs z to stay up, which {in_words(g)} does not.")
            gaps, found = tree.query(flat @ g[:2, :2].T)
            if gaps.max() > slack or len(set(found)) < len(flat):
                point = flat[gaps.argmax()].round(4).tolist()
                raise ValueError(
                    f"The scan is not symmetric under {in_words(g)}: the point {point} has no image of its own. Give "
                    "the points of one robot, in the frame of its base; or keep fewer symmetries, by `subgroup`."
                )
            return found

        return self._permuting(targets)

    def links(self, names: Sequence[str]) -> Representation:
        """One scalar for each link, as for the contact of a foot. `links(names).tensor(vector)` has vectors."""
        if unknown := [name for name in names if name not in self._links]:
            raise ValueError(f"Unknown links {unknown}. The joints of the URDF file move {list(self._links)}.")
        places = [self._links[name] for name in names]

        slack = _SAME_LINK * max((np.linalg.norm(place.position) for place in self._links.values()), default=0.0)

        def targets(g: Array) -> list[int]:
            partners, found = np.abs(self.joints(g)).argmax(0), []
            for name, (joint, position, is_first) in zip(names, places):
                kind = None if joint is None else partners[joint], is_first
                gaps = {
                    other: np.linalg.norm(g @ position - place.position)
                    for other, place in self._links.items()
                    if (place.joint, place.is_first) == kind
                }
                # Several links may lie at one point.
                nearest = [other for other, gap in gaps.items() if gap <= min(gaps.values()) + 1e-6]
                nearest = [other for other in nearest if is_first or gaps[other] <= slack]
                free = [k for k, other in enumerate(names) if other in nearest and k not in found]
                if not free:
                    ending = f"{nearest}. Name that too" if nearest else "a place where there is no link"
                    raise ValueError(f"Under {in_words(g)}, link {name!r} goes to {ending}.")
                found.append(free[0])
            return found

        return self._permuting(targets)

    def gait_clock(self, offsets: Mapping[str, float]) -> Representation:
        """The sine and the cosine of one clock, where each foot's phase is the clock's plus an offset, in cycles.

        A mirror that swaps the feet of a walk is then half a cycle. For one phase per foot, use `links(feet)`.
        """
        feet, phases = self.links(list(offsets)), np.exp(2j * np.pi * np.array(list(offsets.values()), dtype=float))
        matrices = []
        for g in self.group.generators:
            shifts = (feet(g) @ phases) / phases
            if np.abs(shifts - shifts[0]).max() > 1e-3:
                raise ValueError(
                    f"Under {in_words(g)}, the offsets {dict(offsets)} give another gait, not a later time."
                )
            cos, sin = shifts[0].real, shifts[0].imag
            matrices.append(np.round([[cos, sin], [-sin, cos]], 4))  # `representation` polishes them.
        return self.group.representation(matrices)

    def _plane(self, what: str) -> Representation:
        if np.abs(np.array(self.group.generators)[:, :2, 2]).max() > 1e-9:
            raise ValueError(f"{what} needs a group that keeps the plane of x and y, and {self.group} tilts it.")
        return self.vector[:2]

    def _permuting(self, targets: Callable[[Array], ArrayLike]) -> Representation:
        return self.group.representation([targets(g) for g in self.group.generators])

    def __repr__(self) -> str:
        lines = [f"Robot {self.group}: {self.joints.size} joints"]
        for g in self.group.generators:
            matrix, names = self.joints(g), self.joint_names
            lines.append(f"Symmetric under {in_words(g)}:")
            for name, row in zip(names, matrix):
                lines.append(f"  {name} ← {'-' * int(row.sum() < 0)}{names[np.abs(row).argmax()]}")
        return "\n".join(
            lines + [f"Not under {name}: {'; '.join(faults[:3])}" for name, faults in self.rejected.items()]
        )


def history(rep: RepresentationLike, length: int, by: str = "step") -> Representation:
    """So many observations in one vector, from old to new or the reverse.

    Args:
        by: What lies together. With `"step"`, whole observations follow one another. With `"part"`, as in Isaac Lab,
            each named part has all its steps in turn. With `"coordinate"`, each number has.

    Examples:
        >>> import eqlayers as eq
        >>> G = eq.groups.orthogonal(3)
        >>> frame = eq.direct_sum({"height": G.trivial_representation, "gravity": G.standard_representation})
        >>> eq.robots.history(frame, 5, by="part")
        O(3)[height(5) + gravity(15)]
    """
    rep, length = as_representation(rep), read_count(length, "length")
    if by == "step":
        steps = [rep.named({f"{name}[{step}]": span for name, span in rep.names.items()}) for step in range(length)]
        return direct_sum(steps)
    if by == "coordinate":
        names = {name: slice(length * span.start, length * span.stop) for name, span in rep.names.items()}
        return rep.tensor(length * rep.symmetry.trivial_representation).named(names)
    if by != "part":
        raise ValueError(f"by is 'step', 'part' or 'coordinate', got {by!r}.")
    if not rep.is_fully_named:
        raise ValueError(
            f"by='part' needs a name for each part of {rep}. Build it with direct_sum({{'name': rep, ...}})."
        )
    return direct_sum({name: length * rep[name] for name in rep.names})
