"""Tests of whether the robot's motion determines a calibration. Each refusal names the missing motion."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.array_types import FloatArray
from robust_perception.calibration.problem import CameraCalibration
from robust_perception.errors import InputError
from robust_perception.geometry.pose import Pose

MIN_ROBOT_POSE_COUNT = 5  # Three determine the transform; the others are needed to estimate the noise.
MIN_ROTATION_SPREAD_DEG = 3.0  # RMS. At this spread, the camera's position has 20 times the error of one measurement.
# A calibration with a larger standard deviation would prevent greens at usual tolerances.
MAX_POSITION_SIGMA_M = 0.003
MAX_ROTATION_SIGMA_DEG = 0.3
MAX_FOCAL_SIGMA = 0.005


def has_sufficient_rotation(robot_poses: Sequence[Pose]) -> bool:
    return len(robot_poses) > 2 and bool(_compute_rotation_spreads(robot_poses)[0][1] >= MIN_ROTATION_SPREAD_DEG)


def validate_robot_poses(robot_poses: Sequence[Pose]) -> None:
    """Require rotations about two different axes (Tsai and Lenz, 1989). `robot_poses` are base_from_flange."""
    if len(robot_poses) < MIN_ROBOT_POSE_COUNT:
        raise InputError(
            f"Robot poses with a usable detection: {len(robot_poses)}; at least {MIN_ROBOT_POSE_COUNT} are required. "
            "Stop the robot for a second at each of about 12 poses, with the parts in view."
        )
    spreads_deg, axes = _compute_rotation_spreads(robot_poses)
    if spreads_deg[0] < MIN_ROTATION_SPREAD_DEG:
        raise InputError(
            f"The robot rotates by only {spreads_deg[0]:.1f}° RMS, so the camera's position is not determined. "
            "Add poses that tilt the flange by 20° or more, about two different axes."
        )
    if spreads_deg[1] < MIN_ROTATION_SPREAD_DEG:
        raise InputError(
            f"All rotations are about the base frame's axis {_format_axis(axes[0])}, so the camera's position along "
            "it is not determined. Add poses that tilt the flange by 20° or more about an axis at right angles to it."
        )


def validate_precision(calibration: CameraCalibration, camera_name: str) -> None:
    position_sigma, position_axis = _find_largest_sigma(calibration.covariance[:3, :3])
    rotation_sigma, rotation_axis = _find_largest_sigma(calibration.covariance[3:, 3:])
    frame_name = f"the {calibration.mount} frame"
    if calibration.focal_factor.sigma > MAX_FOCAL_SIGMA:
        quantity = f"focal length (±{100 * calibration.focal_factor.sigma:.1f}%)"
        remedy = "Add poses at different distances between the camera and the parts."
    elif np.degrees(rotation_sigma) > MAX_ROTATION_SIGMA_DEG:
        quantity = f"rotation about {_format_axis(rotation_axis)} of {frame_name} (±{np.degrees(rotation_sigma):.2f}°)"
        remedy = "Add poses that move the parts across the whole image, and to different distances."
    elif position_sigma > MAX_POSITION_SIGMA_M:
        quantity = f"position along {_format_axis(position_axis)} of {frame_name} (±{1000 * position_sigma:.1f} mm)"
        remedy = "Add poses that tilt the flange further about axes at right angles to it, at different distances."
    else:
        return
    raise InputError(f"{camera_name}: the motion does not determine the camera's {quantity}. {remedy}")


def _compute_rotation_spreads(robot_poses: Sequence[Pose]) -> tuple[FloatArray, FloatArray]:
    """Return the RMS angles (3,) about the mean rotation, in degrees and decreasing, and their axes as rows."""
    rotations = Rotation.from_matrix([pose.rotation for pose in robot_poses])
    rotation_vectors = (rotations * rotations.mean().inv()).as_rotvec()
    _, singular_values, axes = np.linalg.svd(rotation_vectors, full_matrices=False)
    return np.degrees(singular_values) / np.sqrt(len(robot_poses)), axes


def _find_largest_sigma(covariance: FloatArray) -> tuple[float, FloatArray]:
    variances, axes = np.linalg.eigh(covariance)
    return float(np.sqrt(variances[-1])), axes[:, -1]


def _format_axis(axis: FloatArray) -> str:
    positive_axis = axis * np.sign(axis[np.argmax(np.abs(axis))])
    return "({:.2f}, {:.2f}, {:.2f})".format(*(np.round(positive_axis, 2) + 0.0))  # Adding 0.0 normalises -0.0.
