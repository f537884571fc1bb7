import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from urdfs import LEG, Builder, centres_of_mass, changed, quadruped, star

from eqlayers.robots import RobotSymmetryWarning, from_urdf

TILTED, YAWED = Rotation.from_rotvec([0.4, -0.7, 1.1]).as_matrix(), Rotation.from_euler("z", 0.3).as_matrix()
Y_UP = Rotation.from_euler("x", 90, degrees=True).as_matrix()
ROBOTS = {
    "like Go2": (quadruped, {}, 2),
    "knees inwards": (quadruped, {"knees_inwards": True}, 4),
    "tilted frame": (quadruped, {"knees_inwards": True, "frame": TILTED}, 4),
    "y up": (quadruped, {"frame": Y_UP}, 2),
    "tripod": (star, {"legs": 3}, 6),
    "chiral": (star, {"legs": 5, "is_chiral": True}, 5),
    "hexapod": (star, {"legs": 6, "frame": YAWED}, 12),
    "seven legs": (star, {"legs": 7}, 14),
}


def mismatch(path, robot, g, joints_matrix):
    """How far the moved robot's masses lie from those of the robot at the moved joint positions, within limits."""
    limits = np.array([centres_of_mass(path, {})[1][name] for name in robot.joint_names])
    positions = np.random.default_rng(0).uniform(*limits.T)
    before, after = (
        centres_of_mass(path, dict(zip(robot.joint_names, own)))[0] for own in (positions, joints_matrix @ positions)
    )
    before[:, 1:] = before[:, 1:] @ g.T
    return max(cdist(before, after).min(1).max(), np.abs(np.sort(joints_matrix @ limits) - limits).max())


@pytest.mark.parametrize(("digits", "tolerance"), [(17, 1e-9), (4, 2e-3)])
@pytest.mark.parametrize("name", ROBOTS)
def test_the_symmetry_agrees_with_forward_kinematics(name, digits, tolerance):
    make, options, order = ROBOTS[name]
    path = make(**options, digits=digits).write()
    names = list(np.random.default_rng(1).permutation(from_urdf(path).joint_names))
    robot = pickle.loads(pickle.dumps(from_urdf(path, names)))
    assert robot.joint_names == names and robot.group.order() == order
    assert max(mismatch(path, robot, g, robot.joints(g)) for g in robot.group.elements) < tolerance
    g = robot.group.generators[0]
    assert mismatch(path, robot, g, np.abs(robot.joints(g))) > 0.05


def test_knees_that_bend_one_way_rule_out_the_front_back_mirror():
    robot = from_urdf(quadruped().write())
    assert np.array_equal(robot.group.generators, [np.diag([1, -1, 1])])
    assert any("calf" in fault and "limits" in fault for fault in robot.rejected["the mirror x → -x"])
    assert "Not under the mirror x → -x" in repr(robot)


@pytest.mark.parametrize(
    ("joint", "values", "fault"),
    [
        ("thigh", {"mass": 1.2}, "mass of link 'F._thigh_link'"),
        ("calf", {"bounds": (-2.7, -0.7)}, "limits of joint 'F._calf'"),
        ("calf", {"point": [0.2, 0.14, -0.205]}, "joint 'F._calf' misses joint 'F._calf' by 0.005 m"),
        ("hip", {"axis": [1, 0.02, 0]}, "joint 'F._hip' misses joint 'F._hip' by 1.1°"),
        ("foot", {"point": [0.2, 0.14, -0.41]}, "link 'F._foot_link'"),
        ("thigh", {"centre": [0.2, 0.12, -0.05]}, "F._thigh_link' by 0.02 m in its centre of mass"),
        ("hip", {"kind": "continuous"}, "F._hip' is continuous"),
    ],
)
def test_a_candidate_that_just_fails_is_named_with_its_fault(joint, values, fault):
    path = quadruped(front_left=changed(LEG, joint, **values)).write()
    with pytest.warns(RobotSymmetryWarning, match=f"mirror y → -y.*{fault}"):
        assert from_urdf(path).group.order() == 1
    assert from_urdf(path, [f"{leg}_{own}" for leg in ("RL", "RR") for own in ("hip", "calf")]).group.order() == 2


def test_the_options_admit_a_heavier_leg():
    path = star(3, first_mass=1.1).write()
    with pytest.warns(RobotSymmetryWarning, match="leg0_yaw_link"):
        assert from_urdf(path).group.order() == 2
    assert from_urdf(path, masses=False).group.order() == from_urdf(path, tolerance=10).group.order() == 6


def test_an_arm_is_not_turned_upside_down():
    arm = Builder()
    arm.link("base", 5, np.zeros(3))
    arm.limb("", np.eye(3), [(f"j{k}", [k, 0, 0], [0, 1, 0], (-1, 1), 1, [k + 0.5, 0, 0], "revolute") for k in (0, 1)])
    assert from_urdf(arm.write()).group.order() == 2 and from_urdf(arm.write(), upright=False).group.order() == 4


def test_gravity_is_kept_between_coaxial_rotors_and_on_a_wall():
    robot = Builder()
    robot.link("base", 5, np.zeros(3))
    for name, height in (("top", 0.1), ("bottom", -0.1)):
        robot.joint(name, "base", [0, 0, height], [0, 0, 1], (0, 0), 0.1, [0, 0, height], "continuous")
    path = robot.write()
    assert all(g[2, 2] == 1 for g in from_urdf(path).group.elements)
    mount = '<joint name="a" type="fixed"><parent link="world"/><child link="base"/><origin rpy="0 1.5708 0"/></joint>'
    path.write_text(path.read_text().replace("</robot>", f'<link name="world"/>{mount}</robot>'))
    assert [g[0, 0] for g in from_urdf(path).group.elements] == [1] * 4


@pytest.mark.parametrize("height", [-0.4, -0.45])
def test_a_marker_on_one_leg_neither_breaks_the_symmetry_nor_hides_a_longer_leg(height, recwarn):
    robot = quadruped(front_left=changed(LEG, "foot", point=[0.2, 0.14, height]))
    robot.joint("marker", "FL_calf_link", [0.22, 0.14, -0.25], [1, 0, 0], (0, 0), 0, np.zeros(3), "fixed")
    found = from_urdf(robot.write())
    assert found.group.order() == (2 if height == -0.4 else 1) == 2 - len(recwarn)


def test_a_biped_with_straight_legs_draws_no_warning():
    robot = Builder()
    robot.link("base", 5, np.zeros(3))
    for side, matrix in (("l", np.eye(3)), ("r", np.diag([1, -1, 1]))):
        robot.limb(side, matrix, [("knee", [0, 0.1, -0.4], [0, 1, 0], (0, 2), 1, [0, 0.1, -0.6], "revolute")])
    robot.joint("camera", "base", [0, 0.2, 0.1], [1, 0, 0], (0, 0), 0, np.zeros(3), "fixed")
    found = from_urdf(robot.write())
    assert found.group.order() == 2
    with pytest.raises(ValueError, match="where there is no link"):
        found.links(["camera_link"])


def test_a_world_link_is_no_base():
    path = quadruped().write()
    anchor = '<link name="world"/><joint name="a" type="floating"><parent link="world"/><child link="base"/></joint>'
    path.write_text(path.read_text().replace("</robot>", f"{anchor}</robot>"))
    assert from_urdf(path).joints.size == 12


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</robot>", "", "not well-formed XML"),
        ("robot", "mujoco", "found <mujoco>"),
        ('<link name="base">', '<link name="trunk">', "names the link 'base'"),
        ("</robot>", '<link name="spare"/></robot>', "'spare'"),
        ("</robot>", '<link name="base"/></robot>', "two <link>s"),
        ('<parent link="base"/><child link="FL_hip', '<parent link="FL_calf_link"/><child link="FL_hip', "loop"),
        ('<child link="FL_foot_link"/>', '<child link="FR_foot_link"/>', "child of both"),
        ('<child link="FL_foot_link"/>', "", "joint 'FL_foot' needs both"),
        ('value="7"', 'value="${mass}"', "xacro"),
        ('value="7"', 'value="nan"', "link 'base'"),
        ('value="7"', 'value="-7"', "negative mass"),
        ('type="revolute"', 'type="hinge"', "'hinge'"),
        ('type="revolute"', 'type="fixed"', "moving joints"),
        ('<axis xyz="', '<axis xyz="1 ', "expected 3 number"),
        ('type="fixed"', 'type="planar"', "no single position"),
    ],
)
def test_a_malformed_file_is_refused_with_its_cause(old, new, cause):
    path = quadruped().write()
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=cause):
        from_urdf(path)


@pytest.mark.parametrize(
    ("order", "cause"), [(["FL_hipp"], "'FL_hip'"), (["FL_hip"] * 2, "twice"), (["FL_foot"], "is fixed"), ([], "got 0")]
)
def test_a_slip_in_the_joint_order_is_named(order, cause):
    with pytest.raises(ValueError, match=cause):
        from_urdf(quadruped().write(), order)
    with pytest.raises(FileNotFoundError):
        from_urdf(Path("missing.urdf"))
