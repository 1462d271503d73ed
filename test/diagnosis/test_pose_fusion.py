import numpy as np
import pytest
from scipy import stats
from scipy.spatial.transform import Rotation

from robust_perception.diagnosis.covariance_factors import load_covariance_factors
from robust_perception.diagnosis.pose_diagnosis import compute_shape_sigmas
from robust_perception.diagnosis.pose_fusion import PoseObservation, fuse_poses
from robust_perception.geometry.pose import Pose
from robust_perception.simulation.parts import demo_part
from robust_perception.verification.frames import rotate_covariance

CENTER = np.array([0.0, 0.0, 0.5])
CAMERA_ROTATIONS = Rotation.from_rotvec([[0, 0, 0], [0.5, 0, 0], [0, 0.5, 0]]).as_matrix()
SINGLE_VIEW_COVARIANCE = np.diag(np.square([3e-4, 3e-4, 2e-3, 0.01, 0.01, 0.002]))
COVARIANCES = [rotate_covariance(SINGLE_VIEW_COVARIANCE, rotation) for rotation in CAMERA_ROTATIONS]


def fuse_errors(errors):
    observations = [
        PoseObservation(
            Pose(Rotation.from_rotvec(error[3:]).as_matrix(), CENTER + error[:3]), covariance, rotation @ CENTER
        )
        for error, covariance, rotation in zip(errors, COVARIANCES, CAMERA_ROTATIONS, strict=True)
    ]
    return fuse_poses(observations, demo_part())


def test_the_fused_covariance_and_the_view_test_hold_in_monte_carlo():
    rng = np.random.default_rng(0)
    results = [fuse_errors([rng.multivariate_normal(np.zeros(6), each) for each in COVARIANCES]) for _ in range(400)]
    expected = np.linalg.inv(np.linalg.inv(COVARIANCES).sum(axis=0))
    observed = np.cov([result.pose.translation for result in results], rowvar=False)
    assert observed.diagonal() == pytest.approx(expected.diagonal()[:3], rel=0.2)
    assert fuse_errors(np.zeros((3, 6))).covariance == pytest.approx(load_covariance_factors()["views"] * expected)
    assert stats.kstest([result.view_probabilities[1] for result in results], "uniform").pvalue > 0.01


def test_a_displaced_view_is_located():
    errors = np.zeros((3, 6))
    errors[2, 1] = 0.005
    result = fuse_errors(errors)
    assert result.view_statistics.argmax() == 2
    assert result.view_probabilities[2] < 1e-9


def test_a_common_focal_error_is_estimated_with_its_effect():
    result = fuse_errors([np.r_[0.02 * rotation @ CENTER, 0, 0, 0] for rotation in CAMERA_ROTATIONS])
    assert result.focal_error.value == pytest.approx(0.02)
    assert 0.02 * result.focal_effect[:3] == pytest.approx(result.pose.translation - CENTER, abs=1e-6)


def test_the_shape_error_is_not_averaged_over_the_views():
    part = demo_part()
    shape_covariance = np.diag(compute_shape_sigmas(part, 0.001) ** 2)
    observation = PoseObservation(Pose(np.eye(3), CENTER), shape_covariance, CENTER)
    fused = fuse_poses([observation] * 3, part, size_sigma=0.001)
    assert fused.covariance == pytest.approx(load_covariance_factors()["views"] * shape_covariance)
