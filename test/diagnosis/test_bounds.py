from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from solids import make_part, make_sleeve

from robust_perception.diagnosis.bounds import compute_error_bounds
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_normalized_pose_error, exceeds_tolerance
from robust_perception.settings import Settings
from robust_perception.simulation.parts import demo_part

POSE = Pose(Rotation.from_rotvec([0.4, -0.8, 0.3]).as_matrix(), np.array([0.3, 0.0, 0.4]))
VIEW_DIRECTION, LATERAL_DIRECTION = np.array([0.6, 0.0, 0.8]), np.array([0.0, 1.0, 0.0])
get_round_part = cache(lambda: make_part(make_sleeve()))


def offset_pose(translation=(0, 0, 0), rotation=(0, 0, 0)):
    return Pose(Rotation.from_rotvec(rotation).as_matrix() @ POSE.rotation, POSE.translation + translation)


def test_the_default_tolerance_is_a_tenth_of_the_diameter():
    part = demo_part()
    assert not exceeds_tolerance(POSE, offset_pose(0.099 * part.diameter * VIEW_DIRECTION), part, Settings())
    assert exceeds_tolerance(POSE, offset_pose(0.101 * part.diameter * LATERAL_DIRECTION), part, Settings())


@pytest.mark.parametrize(
    ("settings", "pose", "normalized_error"),
    [
        (Settings(tolerance_mm=2), offset_pose(0.003 * VIEW_DIRECTION), 1.5),
        (Settings(tolerance_mm=40), offset_pose(0.02 * VIEW_DIRECTION), 0.5),
        (Settings(tolerance_deg=1), offset_pose(rotation=np.radians(2) * VIEW_DIRECTION), 2.0),
        (Settings(tolerance_sideways_mm=1, tolerance_depth_mm=5), offset_pose(0.004 * VIEW_DIRECTION), 0.8),
        (Settings(tolerance_sideways_mm=1, tolerance_depth_mm=5), offset_pose(0.004 * LATERAL_DIRECTION), 4.0),
    ],
)
def test_stated_tolerances(settings, pose, normalized_error):
    assert compute_normalized_pose_error(POSE, pose, demo_part(), settings) == pytest.approx(normalized_error)


def test_a_tolerance_at_a_point_allows_small_turns_about_it_but_no_flip():
    part, point = demo_part(), np.array([0.02, 0.01, 0.0])
    settings = Settings(tolerance_mm=0.1, tolerance_point=tuple(point + part.centre))

    def rotate_about_point(angle):
        rotation = Rotation.from_rotvec([0, 0, angle]).as_matrix()
        return POSE @ Pose(rotation, point - rotation @ point)

    assert not exceeds_tolerance(POSE, rotate_about_point(0.05), part, settings)
    assert exceeds_tolerance(POSE, rotate_about_point(0.05), part, Settings(tolerance_mm=0.1))
    assert exceeds_tolerance(POSE, rotate_about_point(np.pi), part, settings)


def test_symmetric_poses_do_not_differ_and_spin_is_no_error():
    part = get_round_part()
    rotated = POSE @ Pose(Rotation.from_euler("zx", [1.0, np.pi]).as_matrix(), np.zeros(3))
    assert compute_normalized_pose_error(POSE, rotated, part, Settings(tolerance_deg=1)) < 0.01
    axial_rotation = np.r_[0, 0, 0, POSE.rotation @ part.symmetry.axis]
    assert (
        compute_error_bounds(
            1e-8 * np.eye(6) + 3 * np.outer(axial_rotation, axial_rotation), POSE, part, Settings()
        ).error_bound_deg
        < 0.03
    )


@pytest.mark.parametrize("sigmas", [(3, 3, 3, 80, 80, 80), (0.5, 0.5, 9, 10, 10, 10), (1, 1, 1, 150, 10, 10)])
def test_bounds_and_probability_agree_with_monte_carlo(sigmas):
    part, rng, sigmas = demo_part(), np.random.default_rng(0), 1e-4 * np.array(sigmas)
    errors = rng.standard_normal((30_000, 6)) * sigmas * np.sqrt(6 / rng.chisquare(8, (30_000, 1)))
    displacements = errors[:, None, :3] + np.cross(errors[:, None, 3:], part.hull @ POSE.rotation.T)
    mm = 1000 * np.linalg.norm(displacements, axis=2).max(axis=1)
    bounds = compute_error_bounds(np.diag(sigmas**2), POSE, part, Settings(tolerance_mm=1.2))
    degrees = np.degrees(np.linalg.norm(errors[:, 3:], axis=1))
    assert bounds.error_bound_mm == pytest.approx(np.percentile(mm, 99), rel=0.05)
    assert bounds.error_bound_deg == pytest.approx(np.percentile(degrees, 99), rel=0.05)
    assert bounds.tolerance_probability == pytest.approx(np.mean(mm < 1.2), abs=0.02)
    assert bounds.normalized_bound == pytest.approx(bounds.error_bound_mm / 1.2, rel=0.01)
