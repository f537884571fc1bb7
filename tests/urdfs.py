"""Robots for the tests, written as URDF files, and their forward kinematics."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation


def words(values, digits=17):
    return " ".join(f"{value:.{digits}g}" for value in np.ravel(values))


class Builder:
    """Takes everything in the base's frame at the zero pose, and gives each link a frame of its own at random."""

    def __init__(self, seed=0, frame=None, digits=17):
        self.rng, self.frame, self.digits = np.random.default_rng(seed), np.eye(3) if frame is None else frame, digits
        self.poses, self.elements = {"base": (np.eye(3), np.zeros(3))}, []

    def link(self, name, mass, centre):
        rotation, position = self.poses[name]
        origin = words(rotation.T @ (self.frame @ centre - position), self.digits)
        moments = " ".join(
            f'i{axes}="{0.002 * mass * (axes[0] == axes[1])}"' for axes in ["xx", "xy", "xz", "yy", "yz", "zz"]
        )
        inertial = f'<origin xyz="{origin}"/><mass value="{mass}"/><inertia {moments}/>'
        self.elements.append(f'<link name="{name}"><inertial>{inertial}</inertial></link>')

    def joint(self, name, parent, point, axis, bounds, mass, centre, kind="revolute"):
        rotation, position = self.poses[f"{name}_link"] = (
            Rotation.random(None, self.rng).as_matrix(),
            self.frame @ point,
        )
        above, start = self.poses[parent]
        sign = self.rng.choice([-1, 1])  # The same joint, with its motor the other way round.
        lower, upper = sorted(sign * np.array(bounds))
        angles = Rotation.from_matrix(above.T @ rotation).as_euler("xyz")
        self.elements.append(
            f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{name}_link"/>'
            f'<origin xyz="{words(above.T @ (position - start), self.digits)}" rpy="{words(angles, self.digits)}"/>'
            f'<axis xyz="{words(sign * rotation.T @ self.frame @ axis, self.digits)}"/>'
            f'<limit lower="{lower}" upper="{upper}" effort="20" velocity="10"/></joint>'
        )
        self.link(f"{name}_link", mass, centre)
        return f"{name}_link"

    def limb(self, prefix, matrix, joints, parent="base"):
        """The image of some joints `(name, point, axis, bounds, mass, centre, kind)` under an orthogonal matrix."""
        for name, point, axis, bounds, mass, centre, kind in joints:
            axis = matrix @ axis * (1 if kind == "prismatic" else np.linalg.det(matrix))
            parent = self.joint(prefix + name, parent, matrix @ point, axis, bounds, mass, matrix @ centre, kind)

    def write(self, path="robot.urdf"):
        Path(path).write_text(f'<robot name="test">{"".join(self.rng.permutation(self.elements))}</robot>')
        return Path(path)


LEG = [
    ("hip", [0.2, 0.05, 0], [1, 0, 0], (-0.7, 1.0), 0.7, [0.2, 0.06, 0], "revolute"),
    ("thigh", [0.2, 0.14, 0], [0, 1, 0], (-1.5, 3.4), 1.1, [0.2, 0.12, -0.03], "revolute"),
    ("calf", [0.2, 0.14, -0.2], [0, 1, 0], (-2.7, -0.8), 0.2, [0.21, 0.14, -0.3], "revolute"),
    ("foot", [0.2, 0.14, -0.4], [1, 0, 0], (0, 0), 0.04, [0.2, 0.14, -0.4], "fixed"),
]
SIDEWAYS, BACKWARDS = np.diag([1, -1, 1]), np.diag([-1, 1, 1])


def changed(joints, name, **values):
    """A limb with other values for one joint."""
    keys = ["name", "point", "axis", "bounds", "mass", "centre", "kind"]
    return [tuple((dict(zip(keys, joint)) | (values if joint[0] == name else {})).values()) for joint in joints]


def quadruped(knees_inwards=False, front_left=LEG, **options):
    """Its knees all bend the same way, as Go2's do, unless they point inwards."""
    robot = Builder(**options)
    robot.link("base", 7, np.zeros(3))
    shift = np.array([0.4, 0, 0])
    rear = [
        (name, point - shift, axis, bounds, mass, centre - shift, kind)
        for name, point, axis, bounds, mass, centre, kind in LEG
    ]
    robot.limb("FL_", np.eye(3), front_left)
    robot.limb("FR_", SIDEWAYS, LEG)
    for prefix, side in (("RL_", np.eye(3)), ("RR_", SIDEWAYS)):
        robot.limb(prefix, *((side @ BACKWARDS, LEG) if knees_inwards else (side, rear)))
    return robot


def star(legs, is_chiral=False, first_mass=1.0, **options):
    """Legs around a circle, each with a turning and a sliding joint."""
    robot = Builder(**options)
    robot.link("base", 3, np.zeros(3))
    for number in range(legs):
        leg = [
            (
                "yaw",
                [0.2, 0, 0],
                [0, 0, 1],
                (-0.5, 0.9 if is_chiral else 0.5),
                1 if number else first_mass,
                [0.25, 0, 0],
                "revolute",
            ),
            ("slide", [0.3, 0, -0.1], [0.6, 0, -0.8], (0, 0.2), 0.5, [0.36, 0, -0.2], "prismatic"),
        ]
        robot.limb(f"leg{number}_", Rotation.from_euler("z", 2 * np.pi * number / legs).as_matrix(), leg)
    return robot


def centres_of_mass(path, positions):
    """`(links, 4)`: the mass and its place in the base's frame, at joint positions by name; and the joints' limits."""
    root = ElementTree.parse(path).getroot()

    def numbers(element, tag, name):
        return np.array(element.find(tag).get(name).split(), dtype=float)

    poses, limits = {"base": (np.eye(3), np.zeros(3))}, {}
    while len(poses) < len(root.findall("link")):
        for joint in root.findall("joint"):
            if (parent := joint.find("parent").get("link")) in poses:
                rotation, place = poses[parent]
                place = place + rotation @ numbers(joint, "origin", "xyz")
                rotation = rotation @ Rotation.from_euler("xyz", numbers(joint, "origin", "rpy")).as_matrix()
                motion = positions.get(joint.get("name"), 0) * numbers(joint, "axis", "xyz")
                if joint.get("type") == "prismatic":
                    place = place + rotation @ motion
                else:
                    rotation = rotation @ Rotation.from_rotvec(motion).as_matrix()
                poses[joint.find("child").get("link")] = rotation, place
                limits[joint.get("name")] = [numbers(joint, "limit", end)[0] for end in ("lower", "upper")]
    rows = []
    for link in root.findall("link"):
        (rotation, place), inertial = poses[link.get("name")], link.find("inertial")
        rows.append([*numbers(inertial, "mass", "value"), *(place + rotation @ numbers(inertial, "origin", "xyz"))])
    return np.array(rows), limits
