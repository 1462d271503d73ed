"""The solver on synthetic pose measurements. OpenCV's solvePnP gives the effect of a wrong focal length or size."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from workcell_fixtures import make_pose

from robust_perception.calibration.problem import CalibrationProblem, Observation
from robust_perception.calibration.solver import calibrate_cell
from robust_perception.errors import InputError
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_pose_error
from robust_perception.geometry.symmetry import Symmetry
from robust_perception.simulation.parts import demo_camera, demo_part
from robust_perception.simulation.robot_poses import sample_camera_poses

SIGMAS = np.array([3e-5, 3e-5, 3e-4, 2e-3, 2e-3, 1e-3])  # Metres, then radians.
TARGET = np.array([0.0, 0.0, 0.5])
SYMMETRIES = {
    "none": Symmetry(),
    "four_fold": Symmetry(Rotation.from_rotvec(np.outer(np.arange(4), [0, 0, np.pi / 2])).as_matrix()),
    "round": Symmetry(np.array([np.eye(3), np.diag([1.0, -1.0, -1.0])]), np.array([0.0, 0.0, 1.0])),
}


class SyntheticCell:
    """One camera that moves relative to `instance_count` parts. The anchor frame is that of TARGET."""

    def __init__(self, seed=0, symmetry="none", instance_count=3, anchor="base", is_flat=False):
        self.rng = np.random.default_rng(seed)
        self.part = replace(demo_part(), symmetry=SYMMETRIES[symmetry])
        self.anchor = anchor
        self.mount_from_camera = make_pose(self.rng.uniform(-0.1, 0.1, 3), self.rng.uniform(-2, 2, 3))
        self.camera_poses = sample_camera_poses(TARGET, (0.4, 0.6), 12, self.rng)
        offsets = [(0.0, 0.0, 0.0), (0.08, 0.01, 0.0), (-0.02, 0.09, 0.0), (-0.09, -0.05, 0.0)][:instance_count]
        rotation_scales = [0, 0, 1] if is_flat else [1, 1, 1]
        self.part_poses = [
            make_pose(TARGET + offset, self.rng.uniform(-2, 2, 3) * rotation_scales) for offset in offsets
        ]

    def observe(self, camera_poses, camera_index=0, focal_factor=1.0, size_factor=1.0):
        return [
            self.measure(camera_index, index, camera_pose.inverse() @ part_pose, focal_factor, size_factor)
            for index, camera_pose in enumerate(camera_poses)
            for part_pose in self.part_poses
        ]

    def measure(self, camera_index, pose_index, pose, focal_factor, size_factor):
        camera = demo_camera()
        true_camera = replace(camera, fx=focal_factor * camera.fx, fy=focal_factor * camera.fy)
        pixels = true_camera.project(pose.apply(size_factor * self.part.hull))
        initial = cv2.Rodrigues(pose.rotation)[0], pose.translation.reshape(3, 1).copy()
        _, rotation_vector, translation = cv2.solvePnP(self.part.hull, pixels, camera.matrix, None, *initial, True)
        noise = self.rng.normal(0, SIGMAS)
        rotation = make_pose(rotation_vector=noise[3:]).rotation @ cv2.Rodrigues(rotation_vector)[0]
        rotation = rotation @ self.rng.choice(self.part.symmetry.rotations)
        if self.part.symmetry.axis is not None:
            rotation = rotation @ make_pose(rotation_vector=(0, 0, self.rng.uniform(0, 6))).rotation
        measured = Pose(rotation, translation.ravel() + noise[:3])
        depth_ratio = 1.01 * pose.translation[2] / measured.translation[2]
        return Observation(camera_index, pose_index, self.part, measured, np.diag(SIGMAS**2), depth_ratio)

    def make_problem(self, observations=None, camera_count=1, robot_sigma=1e-4):
        robot_poses = []
        for camera_pose in self.camera_poses:
            anchor_from_mount = camera_pose @ self.mount_from_camera.inverse()
            base_from_flange = anchor_from_mount if self.anchor == "base" else anchor_from_mount.inverse()
            robot_poses.append(base_from_flange @ make_pose(*self.rng.normal(0, robot_sigma, (2, 3))))
        observations = observations or self.observe(self.camera_poses)
        names = [f"camera_{index}" for index in range(camera_count)]
        return CalibrationProblem([demo_camera()] * camera_count, names, robot_poses, observations)


def compute_squared_distance(camera, true_pose):
    error = compute_pose_error(true_pose, camera.mount_from_camera)
    return error @ np.linalg.solve(camera.covariance, error)


def assert_pose_is_recovered(camera, true_pose):
    error = compute_pose_error(true_pose, camera.mount_from_camera)
    assert np.linalg.norm(error[:3]) < 0.003
    assert np.degrees(np.linalg.norm(error[3:])) < 0.25
    assert compute_squared_distance(camera, true_pose) < 30


@pytest.mark.parametrize(
    "symmetry, instance_count, anchor, is_flat",
    [
        ("none", 1, "flange", False),
        ("round", 1, "flange", False),
        ("four_fold", 3, "base", False),
        ("four_fold", 4, "base", True),
        ("round", 4, "base", True),
    ],
)
def test_recovers_the_mounting_despite_symmetry(symmetry, instance_count, anchor, is_flat):
    cell = SyntheticCell(0, symmetry, instance_count, anchor, is_flat)
    calibration = calibrate_cell(cell.make_problem())
    assert calibration.anchor == anchor
    assert calibration.cameras[0].mount != anchor
    assert_pose_is_recovered(calibration.cameras[0], cell.mount_from_camera)


def test_separates_focal_length_part_size_and_depth_scale():
    cell = SyntheticCell()
    calibration = calibrate_cell(cell.make_problem(cell.observe(cell.camera_poses, 0, 0.98, 1.015)))
    (camera,) = calibration.cameras
    assert_pose_is_recovered(camera, cell.mount_from_camera)
    estimates = [camera.focal_factor, calibration.size_factors[cell.part.name], camera.depth_factor]
    max_errors = [0.004, 0.008, 0.004]  # A size error is hard to tell from an offset of the edges.
    for estimate, expected, max_error in zip(estimates, [0.98, 1.015, 1 / 1.01], max_errors, strict=True):
        assert abs(estimate.value - expected) < min(3 * estimate.sigma, max_error)
        assert estimate.sigma < max_error / 2


def test_rejects_wrong_detections_and_a_wrong_robot_pose():
    cell = SyntheticCell()
    observations = cell.observe(cell.camera_poses)
    for index, error in [
        (0, make_pose((0.004, 0, 0))),
        (7, make_pose(rotation_vector=(3, 0, 0))),
        (20, make_pose((0.2, 0, 0))),
    ]:
        observations[index] = replace(
            observations[index], camera_from_center=observations[index].camera_from_center @ error
        )
    problem = cell.make_problem(observations)
    problem.robot_poses[4] = problem.robot_poses[4] @ make_pose((0.005, 0, 0))
    calibration = calibrate_cell(problem)
    assert calibration.outlier_pose_indices == [4]
    assert {observations.index(item) for item in set(observations) - set(calibration.inliers)} == {0, 7, 12, 13, 14, 20}
    assert_pose_is_recovered(calibration.cameras[0], cell.mount_from_camera)


def test_locates_a_second_wrist_camera_and_a_fixed_camera():
    cell = SyntheticCell(symmetry="four_fold")
    first_from_second = make_pose((0.1, 0, 0), (0, -0.2, 0))
    base_from_fixed = make_pose((0, 0.1, -0.1), (0.2, 0, 1))
    observations = cell.observe(cell.camera_poses)
    observations += cell.observe([pose @ first_from_second for pose in cell.camera_poses], 1)
    observations += cell.observe([base_from_fixed] * 12, 2)
    cameras = calibrate_cell(cell.make_problem(observations, camera_count=3)).cameras
    assert [camera.mount for camera in cameras] == ["flange", "flange", "base"]
    assert_pose_is_recovered(cameras[1], cell.mount_from_camera @ first_from_second)
    assert_pose_is_recovered(cameras[2], base_from_fixed)


def test_refuses_a_fixed_camera_that_sees_one_symmetric_part():
    cell = SyntheticCell(symmetry="four_fold", instance_count=1)
    observations = cell.observe(cell.camera_poses) + cell.observe([make_pose()] * 12, 1)
    with pytest.raises(InputError, match="camera_1 has several poses"):
        calibrate_cell(cell.make_problem(observations, camera_count=2))


def test_covariance_agrees_with_the_errors():
    """The mean of a chi-square variable with 6 degrees of freedom over 5 trials has a standard deviation of 1.5."""
    cells = [SyntheticCell(seed) for seed in range(5)]
    cameras = [calibrate_cell(cell.make_problem(robot_sigma=3e-4)).cameras[0] for cell in cells]
    distances = [
        compute_squared_distance(camera, cell.mount_from_camera) for camera, cell in zip(cameras, cells, strict=True)
    ]
    assert 2.5 < np.mean(distances) < 11


@pytest.mark.parametrize(
    "pose_count, rotation_scales, message",
    [(4, (1, 1, 1), "at least 5"), (12, (0, 0, 0), "rotates by only"), (12, (0, 0, 1), r"axis \(0.00, 0.00, 1.00\)")],
)
def test_refusal_names_the_missing_rotation(pose_count, rotation_scales, message):
    cell = SyntheticCell()
    changes = cell.rng.uniform(-1, 1, (pose_count, 2, 3))
    cell.camera_poses = [make_pose(0.05 * offset, 0.3 * angles * rotation_scales) for offset, angles in changes]
    with pytest.raises(InputError, match=message):
        calibrate_cell(cell.make_problem())


def test_refuses_a_constant_distance_to_one_centred_part():
    cell = SyntheticCell(instance_count=1)
    cell.camera_poses = [Pose(pose.rotation, TARGET - pose.rotation @ TARGET) for pose in cell.camera_poses]
    with pytest.raises(InputError, match="different distances"):
        calibrate_cell(cell.make_problem())


def test_refuses_robot_poses_that_are_unrelated_to_the_images():
    problem = SyntheticCell().make_problem()
    with pytest.raises(InputError, match="--flange-frame"):
        calibrate_cell(replace(problem, robot_poses=SyntheticCell(seed=1).make_problem().robot_poses))
