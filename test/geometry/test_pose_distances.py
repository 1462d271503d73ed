"""Pose distances against closed forms, and the rival seeds."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from solids import make_box, make_part

from robust_perception.geometry import pose_error
from robust_perception.geometry.ambiguity import AmbiguityKind, AmbiguityTransforms
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pose import Pose
from robust_perception.settings import Settings

REFERENCE = Pose(np.eye(3), np.array([0, 0, 0.5]))
POINTS = np.array([[0.03, 0, 0], [0, 0.01, 0]])


@pytest.fixture(scope="module")
def box_part():
    return make_part(make_box((60, 40, 20)))


def perturb_pose(translation=(0, 0, 0), z_angle=0):
    return Pose(Rotation.from_euler("z", z_angle).as_matrix(), REFERENCE.translation + translation)


def test_distances_of_a_rotation_match_its_angle_and_chord():
    pose = perturb_pose(z_angle=0.3)
    chord = 2 * 0.03 * np.sin(0.15)
    assert pose_error.compute_rotation_angle(REFERENCE.rotation, pose.rotation) == pytest.approx(0.3)
    assert pose_error.compute_max_displacement(REFERENCE, pose, POINTS) == pytest.approx(chord)
    error_px = pose_error.compute_max_reprojection_error(REFERENCE, pose, POINTS, Camera.pinhole(640, 480, 800))
    assert error_px == pytest.approx(800 * chord / 0.5)
    expected = [0.03 * (np.cos(0.3) - 1), 0.03 * np.sin(0.3), 0, 0, 0, 0.3]
    assert np.allclose(pose_error.compute_pose_error(REFERENCE, pose, POINTS[0]), expected)
    assert np.allclose(pose_error.compute_pose_error(REFERENCE, pose), [0, 0, 0, 0, 0, 0.3])


def test_symmetric_angle_ignores_a_symmetry(box_part):
    rotation = perturb_pose(z_angle=np.pi + 0.2).rotation
    assert pose_error.compute_symmetric_angle(box_part.symmetry, rotation, np.eye(3)) == pytest.approx(0.2, abs=1e-3)


@pytest.mark.parametrize(
    ("translation", "z_angle", "expected"),
    [((0.0005, 0, 0), 0, 0.5), ((0, 0, 0.008), 0, 2), ((0, 0, 0.002), np.pi, 0.5), ((0, 0, 0), np.radians(1), 2)],
)
def test_normalized_error_is_relative_to_the_tightest_limit(box_part, translation, z_angle, expected):
    settings = Settings(tolerance_sideways_mm=1, tolerance_depth_mm=4, tolerance_deg=0.5)
    arguments = (REFERENCE, perturb_pose(translation, z_angle), box_part, settings)
    assert pose_error.compute_normalized_pose_error(*arguments) == pytest.approx(expected, rel=1e-2)
    assert pose_error.exceeds_tolerance(*arguments) == (expected > 1)


def test_seeds_are_rotations_and_depth_reversal_preserves_the_orthographic_image(box_part):
    pose = Pose.from_quaternion(REFERENCE.translation, [0.1, 0.4, 0.2, 0.7])
    transforms = AmbiguityTransforms.from_part(box_part, box_part.symmetry)
    [seeds] = transforms.generate_seeds(pose.matrix[None])
    assert np.allclose(seeds[transforms.kinds.index(AmbiguityKind.IDENTITY)], pose.matrix)
    assert np.allclose(np.linalg.det(seeds[:, :, :3]), 1)
    reversed_pose = Pose.from_matrix(seeds[transforms.kinds.index(AmbiguityKind.DEPTH_REVERSAL)])
    assert pose_error.exceeds_tolerance(pose, reversed_pose, box_part, Settings())
    expected_xy = np.sort(pose.apply(box_part.vertices)[:, :2], axis=0)
    assert np.allclose(np.sort(reversed_pose.apply(box_part.vertices)[:, :2], axis=0), expected_xy)
