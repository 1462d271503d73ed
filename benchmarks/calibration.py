"""Accuracy of `calibrate`'s solver on rendered images: a wrist camera at 12 robot poses, over 30 seeds.

Each seed has its own parts, lighting and hand-eye transform, a wrong focal length, and errors in the robot poses.
"""

from collections.abc import Iterable

import numpy as np
from common import DISTANCE_RANGE_M, make_camera, print_table
from scipy.spatial.transform import Rotation
from scipy.special import chdtri

from robust_perception.calibration.observation_model import perturb_pose
from robust_perception.calibration.problem import CalibrationProblem, Observation
from robust_perception.calibration.solver import calibrate_cell
from robust_perception.errors import InputError
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_pose_error
from robust_perception.model_cache import load_or_train_model
from robust_perception.prediction.model import Model
from robust_perception.recognizer import Recognizer
from robust_perception.settings import Settings, TrainingSettings
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.optics import SystematicErrors
from robust_perception.simulation.parts import demo_part
from robust_perception.simulation.robot_poses import sample_camera_poses
from robust_perception.workcell.reference_frames import center_detection

SEED_COUNT = 30
ROBOT_POSE_COUNT = 12
INSTANCE_COUNT = 6
CAMERA_DISTANCE_RANGE_M = (0.5, 0.68)
ROBOT_SIGMAS = np.repeat([1e-4, np.radians(0.01)], 3)  # Of each axis of a reported pose.
FOCAL_SIGMA = 0.01
SIZE_SIGMA = 0.001

Trial = tuple[CalibrationProblem, Pose, float]  # With the true flange_from_camera and focal factor.


def simulate_trial(model: Model, seed: int) -> Trial:
    rng = np.random.default_rng(seed)
    camera = make_camera()
    part = model.part
    errors = SystematicErrors(focal=rng.normal(0, FOCAL_SIGMA), size=rng.normal(0, SIZE_SIGMA))
    scene = SimulatedBin([part], camera, DISTANCE_RANGE_M, INSTANCE_COUNT, seed, layout="spread", errors=errors)
    flange_from_camera = Pose(Rotation.from_quat(rng.normal(size=4)).as_matrix(), rng.uniform(-0.1, 0.1, 3))
    recognizer = Recognizer([model], Settings(focal_sigma=0, principal_point_sigma=0, size_sigma=0))
    camera_poses = sample_camera_poses(
        scene.camera_from_bin.translation, CAMERA_DISTANCE_RANGE_M, ROBOT_POSE_COUNT, rng
    )
    robot_poses = []
    observations = []
    for index, camera_pose in enumerate(camera_poses):
        robot_poses.append(perturb_pose(camera_pose @ flange_from_camera.inverse(), rng.normal(0, ROBOT_SIGMAS)))
        for detection in recognizer.recognize(scene.photograph(camera_pose), camera).detections:
            centered = center_detection(detection, part)
            observations.append(Observation(0, index, part, centered.pose, centered.covariance))
    return CalibrationProblem([camera], ["camera"], robot_poses, observations), flange_from_camera, 1 + errors.focal


def print_results(trials: Iterable[Trial]) -> None:
    """A refused trial counts as an infinite error."""
    rows = []
    for problem, flange_from_camera, focal_factor in trials:
        try:
            (camera,) = calibrate_cell(problem).cameras
        except InputError:
            rows.append([np.inf] * 4)
            continue
        error = compute_pose_error(flange_from_camera, camera.mount_from_camera)
        rows.append(
            [
                1000 * np.linalg.norm(error[:3]),
                np.degrees(np.linalg.norm(error[3:])),
                100 * abs(camera.focal_factor.value - focal_factor),
                error @ np.linalg.solve(camera.covariance, error),
            ]
        )
    errors = np.array(rows)
    medians = [f"{median:.3f}" for median in np.median(errors[:, :3], axis=0)]
    covered_count = np.count_nonzero(errors[:, 3] < chdtri(6, 0.05))
    header = ["seeds", "refused", "median mm", "median deg", "median focal %", "within the 95% ellipsoid"]
    print_table(header, [[len(rows), np.isinf(errors[:, 0]).sum(), *medians, covered_count]])


if __name__ == "__main__":
    demo_model = load_or_train_model(demo_part(), make_camera(), TrainingSettings(*DISTANCE_RANGE_M))
    print_results(simulate_trial(demo_model, seed) for seed in range(SEED_COUNT))
