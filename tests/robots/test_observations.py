"""Each ready representation moves what it stands for as the robot's motion does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from urdfs import quadruped, star

import eqlayers as eq
from eqlayers.robots import Robot, from_urdf, history

FEET = [f"{leg}_foot_link" for leg in ("FL", "RR", "FR", "RL")]


@pytest.fixture(params=["mirrors", "turns"])
def robot(request):
    return from_urdf((quadruped(knees_inwards=True) if request.param == "mirrors" else star(4)).write())


def test_orientations_and_commands(robot):
    orientation = Rotation.from_rotvec([0.3, -0.5, 0.9])
    for g in robot.group.elements:
        before, after = orientation.as_matrix(), g @ orientation.as_matrix() @ g.T
        moved = robot.quaternion("xyzw")(g) @ orientation.as_quat()
        assert_allclose(Rotation.from_quat(moved).as_matrix(), after, atol=1e-12)
        assert_allclose(robot.quaternion()(g) @ np.roll(orientation.as_quat(), 1), np.roll(moved, 1), atol=1e-12)
        for rep, take in [
            (robot.rotation_6d(), lambda matrix: matrix[:, :2].T),
            (robot.rotation_6d(), lambda matrix: matrix[:2]),
            (robot.rotation_6d(interleaved=True), lambda matrix: matrix[:, :2]),
        ]:
            assert_allclose(rep(g) @ take(before).ravel(), take(after).ravel(), atol=1e-12)
        yaw = Rotation.from_matrix(g @ Rotation.from_euler("z", 0.7).as_matrix() @ g.T).as_rotvec()[2]
        assert_allclose(robot.planar_command(g) @ [1, 2, 0.7], [*(g @ [1, 2, 0])[:2], yaw], atol=1e-12)


@pytest.mark.parametrize("indexing", ["xy", "ij"])
def test_a_height_scan_sees_the_moved_terrain(robot, indexing):
    points = np.stack(np.meshgrid(*[np.linspace(-0.5, 0.5, 6, dtype=np.float32)] * 2, indexing=indexing), -1)
    scan, flat = robot.height_scan(points), points.reshape(-1, 2)
    for g in robot.group.elements:
        assert_allclose(scan(g) @ np.sin(flat @ [3, 7]), np.sin(flat @ g[:2, :2] @ [3, 7]), atol=1e-6)
    with pytest.raises(ValueError, match="has no image"):
        robot.height_scan(points + 0.03)


def test_feet_and_gaits():
    robot = from_urdf(quadruped().write())
    g = robot.group.generators[0]
    assert (robot.links(FEET)(g) @ [1, 2, 3, 4]).tolist() == [3, 4, 1, 2]
    for offsets, sign in (
        ([0, 0, 0.5, 0.5], -1),
        ([0, 0.5, 0, 0.5], 1),
        ([0, 0.25, 0.5, 0.75], -1),
    ):  # Trot, bound, walk.
        assert_allclose(robot.gait_clock(dict(zip(FEET, offsets)))(g), sign * np.eye(2))
    with pytest.raises(ValueError, match="another gait"):
        robot.gait_clock(dict(zip(FEET, [0, 0.6, 0.1, 0.5])))
    with pytest.raises(ValueError, match=r"goes to.*FR_foot_link"):
        robot.links(FEET[:1])


def test_a_turn_shifts_the_clock_of_a_wave():
    robot = from_urdf(star(5, is_chiral=True).write())
    feet, offsets = [f"leg{k}_slide_link" for k in range(5)], np.arange(5) / 5
    for g in robot.group.elements:
        clock = np.arctan2(*robot.gait_clock(dict(zip(feet, offsets)))(g) @ [np.sin(0.4), np.cos(0.4)])
        assert_allclose(np.sin(clock + 2 * np.pi * offsets), robot.links(feet)(g) @ np.sin(0.4 + 2 * np.pi * offsets))


@pytest.mark.parametrize(
    ("by", "lay_out"),
    [
        ("step", np.ravel),
        ("coordinate", lambda steps: steps.T.ravel()),
        ("part", lambda steps: np.concatenate([steps[:, :3].ravel(), steps[:, 3:].ravel()])),
    ],
)
def test_a_history_in_each_order(robot, by, lay_out):
    frame = eq.direct_sum({"gravity": robot.vector, "joints": robot.joints})
    steps, g = np.random.randn(4, frame.size), robot.group.elements[-1]
    assert_allclose(history(frame, 4, by)(g) @ lay_out(steps), lay_out(steps @ frame(g).T), atol=1e-12)
    assert any("joints" in name for name in history(frame, 4, by).names)


def test_a_group_of_joint_matrices_is_no_robots():
    with pytest.raises(ValueError, match="3 x 3"):
        Robot(eq.groups.from_generators([[1, 0]]).standard_representation, ["left", "right"])


def test_a_subgroup_keeps_the_links():
    whole = from_urdf(quadruped(knees_inwards=True).write())
    mirror = np.diag([1.0, -1, 1])
    robot = whole.subgroup([mirror])
    assert (whole.group.order(), robot.group.order()) == (4, 2)
    assert_allclose(robot.links(FEET)(mirror), whole.links(FEET)(mirror))
    assert robot.height_scan([[1, 1], [1, -1]]).size == 2
