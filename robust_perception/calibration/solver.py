"""The calibration of a workcell from detections at several robot poses."""

from collections.abc import Iterable

import numpy as np

from robust_perception.calibration.association import find_instances
from robust_perception.calibration.cell_adjustment import CellAdjustment
from robust_perception.calibration.initialization import initialize_mountings
from robust_perception.calibration.motion import validate_precision, validate_robot_poses
from robust_perception.calibration.problem import CalibrationProblem, CellCalibration, Observation
from robust_perception.errors import InputError

ASSOCIATION_ROUND_COUNT = 2  # The second round recovers the observations that the initial poses failed to match.
MAX_INSTANCE_COUNT = 15  # Bounds the size of the adjustment.
MAX_ROBOT_SIGMA_MM = 5.0  # No robot is this inaccurate, so a larger estimate means a wrong model.
MAX_ROBOT_SIGMA_DEG = 1.0


def calibrate_cell(problem: CalibrationProblem) -> CellCalibration:
    """Raises InputError if the observations do not determine the result, or contradict the robot's motion."""
    _validate_motion(problem, problem.observations)
    anchor, mountings = initialize_mountings(problem)
    for _ in range(ASSOCIATION_ROUND_COUNT):
        instances = find_instances(problem, mountings, anchor)[:MAX_INSTANCE_COUNT]
        adjustment = CellAdjustment(problem, mountings, anchor, instances)
        has_outlier = True
        while has_outlier:
            _validate_motion(problem, adjustment.instance_indices)
            adjustment.solve(is_robust=True)
            has_outlier = adjustment.remove_worst_outlier()
        mountings = adjustment.mountings
    adjustment.solve(is_robust=False)
    calibration = adjustment.build_calibration()
    _validate_robot_errors(calibration)
    for camera, name in zip(calibration.cameras, problem.camera_names, strict=True):
        validate_precision(camera, name)
    return calibration


def _validate_motion(problem: CalibrationProblem, observations: Iterable[Observation]) -> None:
    pose_indices = sorted({observation.robot_pose_index for observation in observations})
    validate_robot_poses([problem.robot_poses[index] for index in pose_indices])


def _validate_robot_errors(calibration: CellCalibration) -> None:
    sigma_mm = 1000 * calibration.robot_sigma_m
    sigma_deg = np.degrees(calibration.robot_sigma_rad)
    if sigma_mm > MAX_ROBOT_SIGMA_MM or sigma_deg > MAX_ROBOT_SIGMA_DEG:
        raise InputError(
            f"The detections and the robot poses disagree by {sigma_mm:.1f} mm and {sigma_deg:.2f}°. "
            "Check --flange-frame, the robot's description, and that the camera and the parts did not slip."
        )
