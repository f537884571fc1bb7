"""From a URDF file to a robot's group and the action on its joints."""

import os
import warnings
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from ..groups import from_generators
from ..symmetry.matrices import Array
from .bodies import Body, assemble
from .candidates import ALONG_AXES, SAME, candidates, exact, generated, in_words, position_of
from .matching import Match, Tolerances
from .robot import LinkPlace, Robot
from .urdf import MOVING, Description, read_urdf

_MAX_JOINTS = 200
"""The search takes half a minute for 100 equal legs of two joints, and a twentieth of a second for a humanoid."""


class RobotSymmetryWarning(UserWarning):
    """A robot just fails to have some symmetry, or has none."""


def from_urdf(
    path: str | os.PathLike[str],
    joint_order: Sequence[str] | None = None,
    *,
    tolerance: float = 1.0,
    masses: bool = True,
    upright: bool | None = None,
) -> Robot:
    """The mirrors and turns about the base's origin that map a robot's joints, limits and masses to themselves.

    Names play no part. A candidate that just fails is named in a `RobotSymmetryWarning`, with the joint or link at
    fault, and so is a robot without any symmetry.

    Args:
        joint_order: The joints' names, in the order of your simulator's tensors; by default, that of the file. Any
            other joint is left out with what it carries, or locked at zero if it carries a named one.
        tolerance: A factor on all tolerances.
        masses: Whether masses and inertias count.
        upright: Whether to keep only the elements that leave the z axis as it is, which gravity may demand. By default
            that is done, unless it leaves no symmetry of a robot whose joints have partners: there z is not up. If the
            file fixes the base to a link `world`, z is the world's.
    """
    if not tolerance > 0:
        raise ValueError(f"tolerance is a positive factor, such as 2; got {tolerance!r}.")
    description = read_urdf(Path(path))
    names = _joint_names(description, joint_order, path)
    base, tolerances = assemble(description, set(names)), Tolerances().times(tolerance)
    if not masses:
        tolerances = tolerances._replace(mass=np.inf, centre=np.inf, own_centre=np.inf, inertia=np.inf)
    matches = _matches(base, tolerances)
    fitting = [match for match in matches if not match.faults]
    up = np.eye(3)[2] if description.up is None else description.up
    standing = [match for match in matches if np.abs(match.matrix @ up - up).max() < SAME]
    kept = [match for match in fitting if match in standing]
    is_z_sideways = description.up is None and len(kept) == 1 and _pairs(kept) != _pairs(fitting)
    if is_z_sideways if upright is None else not upright:
        kept = fitting
    rejected = {in_words(match.matrix): match.faults for match in matches if _is_of_interest(match, standing)}
    rejected |= {in_words(match.matrix): ["it tips z over; see `upright`"] for match in fitting if match not in kept}
    _warn(path, matches, standing, kept)
    return _robot(description.name, base, names, kept, rejected)


def _joint_names(description: Description, order: Sequence[str] | None, path: object) -> list[str]:
    kinds = {joint.name: joint.kind for joint in description.joints}
    moving = [name for name, kind in kinds.items() if kind != "fixed"]
    if isinstance(order, str | set | frozenset):
        raise TypeError(f"joint_order is a list of the joints' names, got {order!r}.")
    names = moving if order is None else list(order)
    for number, name in enumerate(names):
        if name not in kinds:
            close = get_close_matches(str(name), moving)
            raise ValueError(
                f"{path} has no joint {name!r}. " + (f"Is it one of {close}?" if close else f"It has {moving}.")
            )
        if kinds[name] not in MOVING:
            raise ValueError(
                f"Joint {name!r} is {kinds[name]}, and has no single position. Leave it out of joint_order."
            )
        if name in names[:number]:
            raise ValueError(f"joint_order names {name!r} twice.")
    if not 0 < len(names) <= _MAX_JOINTS:
        raise ValueError(f"Expected 1 to {_MAX_JOINTS} moving joints of {path}, got {len(names)}.")
    return [str(name) for name in names]


def _matches(base: Body, tolerances: Tolerances) -> list[Match]:
    """One for each distinct candidate. The identity comes first, and then the mirrors."""
    matches = [Match(base, matrix, tolerances, is_exact=True) for matrix in ALONG_AXES]
    tried = list(ALONG_AXES)
    for matrix in candidates(base):
        if position_of(matrix, tried) is None:
            tried.append(matrix)
            match = Match(base, matrix, tolerances, is_exact=False)
            if not match.is_gross and position_of(match.matrix, [known.matrix for known in matches]) is None:
                matches.append(match)
    # A mirror has a trace of one, and a turn a larger one the finer it is.
    others = sorted(
        matches[1:],
        key=lambda match: (not _is_mirror(match), -round(match.matrix[2, 2], 1), -round(np.trace(match.matrix), 1)),
    )
    return [matches[0], *others]


def _is_mirror(match: Match) -> bool:
    return np.linalg.det(match.matrix) < 0 and np.trace(match.matrix) > 1 - SAME


def _is_of_interest(match: Match, standing: list[Match]) -> bool:
    return bool(match.faults) and (not match.is_gross or (_is_mirror(match) and match in standing))


def _pairs(matches: Sequence[Match]) -> set[tuple[Body, Body]]:
    return {pair for match in matches for pair in match.partners.items()}


def _warn(path: object, matches: list[Match], standing: list[Match], kept: list[Match]) -> None:
    known = _pairs(kept)
    near = [match for match in matches if match.is_near_miss and (match in standing or _pairs([match]) - known)]
    if near:
        opening, shown = "just fails to have a symmetry", near
    elif len(kept) == 1:
        opening = "has no symmetry"
        shown = [match for match in matches if _is_of_interest(match, standing)]
        shown.sort(key=lambda match: (not _is_mirror(match), match.is_gross, len(match.faults)))
    else:
        return
    causes = "".join(f" Under {in_words(match.matrix)}, {'; '.join(match.faults[:3])}." for match in shown[:2])
    warnings.warn(
        f"{path} {opening}.{causes} Correct the file, raise `tolerance`, or leave joints out of `joint_order`.",
        RobotSymmetryWarning,
        stacklevel=3,
    )


def _robot(name: str, base: Body, names: list[str], kept: list[Match], rejected: dict[str, list[str]]) -> Robot:
    generators, elements = generated([match.matrix for match in kept])
    generators = generators or [0]
    matrices = dict(zip(elements, exact([kept[number].matrix for number in elements])))
    group = from_generators([matrices[number] for number in generators], name)
    by_joint = {body.joint.name: body for body in base.subtree if body.joint is not None}
    bodies = [by_joint[name] for name in names]
    numbers = {body: number for number, body in enumerate(bodies)}

    def on_joints(match: Match) -> Array:
        targets = [numbers[match.partners[body]] for body in bodies]
        return np.eye(len(bodies))[:, targets] * [match.sign(body) for body in bodies]

    places = {
        link: LinkPlace(numbers.get(body), pose.position, is_first=not number)
        for body in base.subtree
        for number, (link, pose) in enumerate(body.poses.items())
    }
    joints = group.representation([on_joints(kept[number]) for number in generators])
    return Robot(joints, names, links=places, rejected=rejected)
