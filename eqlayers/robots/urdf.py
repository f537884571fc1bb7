"""Reads the links and joints of a URDF file, each in its own frame."""

from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from ..symmetry.matrices import Array

MOVING = ("revolute", "continuous", "prismatic")
_KINDS = (*MOVING, "fixed", "floating", "planar")
_MOMENTS = ("ixx", "ixy", "ixz", "ixy", "iyy", "iyz", "ixz", "iyz", "izz")


class Pose(NamedTuple):
    rotation: Array
    position: Array

    def then(self, other: "Pose") -> "Pose":
        """The pose of a frame that has the pose `other` in this one."""
        return Pose(self.rotation @ other.rotation, self.position + self.rotation @ other.position)


class Link(NamedTuple):
    mass: float
    centre: Pose
    """The frame of `inertia`, at the centre of mass."""
    inertia: Array


class Joint(NamedTuple):
    name: str
    kind: str
    parent: str
    child: str
    origin: Pose
    axis: Array
    bounds: Array
    """The lowest and the highest position. They are zero where there are none."""
    strength: Array
    """The limits of effort and of velocity, the damping and the friction."""


class Description(NamedTuple):
    name: str
    base: str
    links: dict[str, Link]
    joints: list[Joint]
    """In the file's order."""
    up: Array | None
    """In the frame of the base, if the file fixes that to the world."""


def read_urdf(path: Path) -> Description:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"{path} is not well-formed XML: {error}.") from None
    try:
        return _description(root)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _description(root: Element) -> Description:
    if root.tag != "robot":
        raise ValueError(f"expected a URDF, whose outermost element is <robot>; found <{root.tag}>.")
    if any("xacro" in element.tag for element in root.iter()):
        raise ValueError("it has xacro macros. Expand them first, with `xacro FILE > robot.urdf`.")
    links = {name: _link(name, element) for name, element in _by_name(root, "link").items()}
    joints = [_joint(name, element) for name, element in _by_name(root, "joint").items()]
    parents: dict[str, Joint] = {}
    for joint in joints:
        for link in {joint.parent, joint.child} - links.keys():
            raise ValueError(f"joint {joint.name!r} names the link {link!r}, which the file does not define.")
        if (other := parents.setdefault(joint.child, joint)) is not joint:
            raise ValueError(f"link {joint.child!r} is the child of both {other.name!r} and {joint.name!r}.")
    roots = [name for name in links if name not in parents]
    if len(roots) != 1:
        cause = f"{roots} have none" if roots else "the joints form a loop" if links else "there are no links"
        raise ValueError(f"expected a tree, in which one link has no parent; but {cause}.")
    reached = [roots[0]]
    for link in reached:
        reached += [joint.child for joint in joints if joint.parent == link]
    if len(reached) < len(links):
        raise ValueError(f"the joints of the links {sorted(links.keys() - reached)} form a loop.")
    first = [joint for joint in joints if joint.parent == roots[0]]
    is_anchor = len(first) == 1 and (first[0].kind == "floating" or (first[0].kind, roots[0]) == ("fixed", "world"))
    up = first[0].origin.rotation[2] if is_anchor and first[0].kind == "fixed" else None
    if is_anchor:
        joints = [joint for joint in joints if joint is not first[0]]
    return Description(root.get("name") or "robot", first[0].child if is_anchor else roots[0], links, joints, up)


def _by_name(root: Element, tag: str) -> dict[str, Element]:
    elements: dict[str, Element] = {}
    for element in root.findall(tag):
        if not (name := element.get("name")):
            raise ValueError(f"a <{tag}> has no name.")
        if elements.setdefault(name, element) is not element:
            raise ValueError(f"two <{tag}>s have the name {name!r}.")
    return elements


def _numbers(owner: str, element: Element, tag: str, attribute: str, default: str) -> Array:
    """An attribute of a child element, with as many numbers as the default has."""
    child = element.find(tag)
    text = default if child is None else child.get(attribute, default)
    count = len(default.split())
    try:
        numbers = np.array(text.split(), dtype=float)
    except ValueError:
        numbers = np.array([])
    may_be_infinite = tag == "limit"
    if len(numbers) != count or not (~np.isnan(numbers) if may_be_infinite else np.isfinite(numbers)).all():
        hint = " Expand the file with xacro first." if "$" in text else ""
        raise ValueError(f'{owner} has <{tag} {attribute}="{text}">; expected {count} number(s).{hint}')
    return numbers


def _pose(owner: str, element: Element) -> Pose:
    angles, position = (_numbers(owner, element, "origin", attribute, "0 0 0") for attribute in ("rpy", "xyz"))
    return Pose(Rotation.from_euler("xyz", angles).as_matrix(), position)


def _link(name: str, element: Element) -> Link:
    owner, inertial = f"link {name!r}", element.find("inertial")
    inertial = Element("inertial") if inertial is None else inertial
    (mass,) = _numbers(owner, inertial, "mass", "value", "0")
    if mass < 0:
        raise ValueError(f"{owner} has a negative mass.")
    moments = [_numbers(owner, inertial, "inertia", moment, "0") for moment in _MOMENTS]
    return Link(float(mass), _pose(owner, inertial), np.reshape(moments, (3, 3)))


def _joint(name: str, element: Element) -> Joint:
    owner, kind = f"joint {name!r}", element.get("type", "")
    if kind not in _KINDS:
        raise ValueError(f"{owner} has the type {kind!r}; expected one of {_KINDS}.")
    ends = [end.get("link") if (end := element.find(tag)) is not None else None for tag in ("parent", "child")]
    if ends[0] is None or ends[1] is None:
        raise ValueError(f'{owner} needs both <parent link="..."/> and <child link="..."/>.')
    axis = _numbers(owner, element, "axis", "xyz", "1 0 0")
    if kind in MOVING and not axis.any():
        raise ValueError(f"{owner} has an axis of length zero.")
    bounds, strength = (
        np.concatenate([_numbers(owner, element, "limit", attribute, "0") for attribute in attributes])
        for attributes in (("lower", "upper"), ("effort", "velocity"))
    )
    dynamics = [_numbers(owner, element, "dynamics", attribute, "0") for attribute in ("damping", "friction")]
    strength = np.concatenate([strength, *dynamics])
    if kind == "continuous":
        bounds = np.zeros(2)
    elif kind in MOVING and bounds[0] > bounds[1]:
        raise ValueError(f"{owner} has a lower limit above its upper one: {bounds.tolist()}.")
    return Joint(
        name, kind, ends[0], ends[1], _pose(owner, element), axis / (np.linalg.norm(axis) or 1), bounds, strength
    )
