"""A calibration as text, with standard deviations."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.calibration.problem import CalibrationProblem, CameraCalibration, CellCalibration, Estimate
from robust_perception.calibration.static_transforms import RobotFrames, StaticTransform


def format_calibration(
    problem: CalibrationProblem, calibration: CellCalibration, robot: RobotFrames, transforms: Sequence[StaticTransform]
) -> str:
    parts_text = "The parts lie still" if calibration.anchor == "base" else "The part is in the gripper"
    pose_count = len({observation.robot_pose_index for observation in calibration.inliers})
    lines = [
        f"{parts_text}. Used: {pose_count} of {len(problem.robot_poses)} robot poses, "
        f"{len(calibration.inliers)} of {len(problem.observations)} detections."
    ]
    if calibration.outlier_pose_indices:
        numbers = ", ".join(str(index + 1) for index in calibration.outlier_pose_indices)
        lines.append(f"Robot poses that disagree with the images, counted from 1: {numbers}.")
    for name, camera in zip(problem.camera_names, calibration.cameras, strict=True):
        mount_frame = robot.base if camera.mount == "base" else robot.flange
        lines += ["", f"{name}: the optical frame in {mount_frame}", *_format_camera(camera)]
    lines.append("")
    lines += [f"Size of {name}: {_format_factor(factor)}" for name, factor in calibration.size_factors.items()]
    robot_sigma_deg = np.degrees(calibration.robot_sigma_rad)
    lines.append(f"Error of a robot pose: {1000 * calibration.robot_sigma_m:.2f} mm, {robot_sigma_deg:.3f} deg")
    for transform in transforms:
        lines += ["", f"ros2 run tf2_ros static_transform_publisher {transform.format_arguments()}"]
        if transform.previous_parent_frame:
            lines.append(f"It replaces {transform.previous_parent_frame} -> {transform.child_frame}: remove that link.")
    return "\n".join(lines)


def _format_camera(camera: CameraCalibration) -> Iterator[str]:
    sigmas = np.sqrt(np.diag(camera.covariance))
    rotation_vector = Rotation.from_matrix(camera.mount_from_camera.rotation).as_rotvec()
    yield f"{'':22}{'x':>10}{'y':>10}{'z':>10}"
    yield _format_row("position mm", 1000 * camera.mount_from_camera.translation)
    yield _format_row("  standard deviation", 1000 * sigmas[:3])
    yield _format_row("rotation vector deg", np.degrees(rotation_vector))
    yield _format_row("  standard deviation", np.degrees(sigmas[3:]))
    yield f"Focal length: {_format_factor(camera.focal_factor)}"
    if camera.depth_factor:
        yield f"Depth: {_format_factor(camera.depth_factor)}"


def _format_row(label: str, values: Iterable[float]) -> str:
    return f"{label:22}" + "".join(f"{value:10.3f}" for value in values)


def _format_factor(factor: Estimate) -> str:
    return f"multiply by {factor.value:.4f} ± {factor.sigma:.4f}"
