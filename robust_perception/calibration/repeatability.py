"""Repeatability, bias and depth scale of a workcell, from one stationary part measured at several robot poses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.calibration.pose_statistics import (
    MAX_STATIC_DISPLACEMENT_M,
    compute_mean_pose,
    compute_symmetric_error,
    has_moved,
)
from robust_perception.diagnosis.bounds import get_symmetry_projection
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose

MIN_ROBOT_POSE_COUNT = 3  # With two, a scale and a position fit nearly any measurements.
MAX_RELATIVE_SCALE_SIGMA = 0.02  # Above this, the robot poses do not determine the depth scale.
AXIS_GROUPS = {"sideways": slice(0, 2), "depth": slice(2, 3), "rotation": slice(3, 6)}


@dataclass(frozen=True, eq=False)
class PoseMeasurement:
    """One green pose of the part's centre, with the camera's pose in the fixed frame."""

    camera_from_center: Pose
    covariance: FloatArray  # (6, 6) in the camera's axes.
    fixed_from_camera: Pose


class DepthScale(NamedTuple):
    """The ratio of measured to true distance, and its standard deviation."""

    value: float
    sigma: float


@dataclass(frozen=True, eq=False)
class RepeatabilityReport:
    """Variances are (6,): translation in m² and rotation in rad², in the camera's axes. None means undetermined."""

    robot_pose_means: list[PoseMeasurement]  # The mean measurement at each robot pose.
    predicted_variances: FloatArray  # The mean of the recogniser's own covariances.
    scatter_variances: FloatArray | None  # Between the frames of one robot pose.
    bias_variances: FloatArray | None = None  # Between the robot poses.
    depth_scale: DepthScale | None = None
    residual_bias_variances: FloatArray | None = None  # The bias after correcting the depth scale.


def analyze_repeatability(measurements: Sequence[PoseMeasurement], part: Part) -> RepeatabilityReport:
    """Estimate the variances within and between robot poses from `measurements`, which are in time order."""
    means = []
    errors = []
    for group in _group_by_robot_pose(measurements):
        poses = [measurement.camera_from_center for measurement in group]
        mean_pose = compute_mean_pose(poses, part)
        means.append(replace(group[0], camera_from_center=mean_pose))
        errors += [compute_symmetric_error(mean_pose, pose, part) for pose in poses]
    degrees_of_freedom = len(measurements) - len(means)
    scatter_variances = np.sum(np.square(errors), axis=0) / degrees_of_freedom if degrees_of_freedom else None
    predicted_variances = np.mean([_compute_variances(measurement, part) for measurement in measurements], axis=0)
    if len(means) < MIN_ROBOT_POSE_COUNT:
        return RepeatabilityReport(means, predicted_variances, scatter_variances)
    depth_scale = _estimate_depth_scale(means)
    return RepeatabilityReport(
        means,
        predicted_variances,
        scatter_variances,
        bias_variances=_compute_bias_variances(means, part, 1.0),
        depth_scale=depth_scale,
        residual_bias_variances=_compute_bias_variances(means, part, depth_scale.value if depth_scale else 1.0),
    )


def _group_by_robot_pose(measurements: Sequence[PoseMeasurement]) -> list[list[PoseMeasurement]]:
    """Split `measurements` into runs of consecutive ones between which the camera has not moved."""
    groups: list[list[PoseMeasurement]] = []
    for measurement in measurements:
        distance = float(np.linalg.norm(measurement.camera_from_center.translation))
        if not groups or has_moved(groups[-1][0].fixed_from_camera, measurement.fixed_from_camera, distance):
            groups.append([])
        groups[-1].append(measurement)
    return groups


def _compute_variances(measurement: PoseMeasurement, part: Part) -> FloatArray:
    """Return the covariance's diagonal, excluding rotation about a continuous symmetry axis."""
    projection = get_symmetry_projection(measurement.camera_from_center, part)
    return np.diag(projection @ measurement.covariance @ projection.T)


def _compute_bias_variances(means: Sequence[PoseMeasurement], part: Part, depth_scale: float) -> FloatArray:
    """Return the sample variances of `means` about their mean in the fixed frame, after dividing by `depth_scale`."""
    poses = [
        Pose(mean.camera_from_center.rotation, mean.camera_from_center.translation / depth_scale) for mean in means
    ]
    pose_pairs = list(zip([mean.fixed_from_camera for mean in means], poses, strict=True))
    fixed_from_center = compute_mean_pose([fixed_from_camera @ pose for fixed_from_camera, pose in pose_pairs], part)
    errors = [
        compute_symmetric_error(fixed_from_camera.inverse() @ fixed_from_center, pose, part)
        for fixed_from_camera, pose in pose_pairs
    ]
    return np.asarray(np.sum(np.square(errors), axis=0) / (len(means) - 1))


def _estimate_depth_scale(means: Sequence[PoseMeasurement]) -> DepthScale | None:
    """Estimate the depth scale 1/k against the robot's translations. Returns None if they do not determine it.

    Solves k R_i c_i + t_i = P by least squares for k and the part's position P, where (R_i, t_i) is fixed_from_camera
    and c_i is the measured centre. Subtracting the means eliminates P.
    """
    part_offsets = np.array([mean.fixed_from_camera.rotation @ mean.camera_from_center.translation for mean in means])
    part_offsets = (part_offsets - part_offsets.mean(axis=0)).ravel()
    camera_positions = np.array([mean.fixed_from_camera.translation for mean in means])
    camera_positions = (camera_positions - camera_positions.mean(axis=0)).ravel()
    if np.abs(camera_positions).max() < MAX_STATIC_DISPLACEMENT_M:
        return None
    inverse_scale = -(part_offsets @ camera_positions) / (part_offsets @ part_offsets)
    residuals = inverse_scale * part_offsets + camera_positions
    redundancy = len(residuals) - 4  # The unknowns are k and P.
    sigma = np.sqrt(np.sum(residuals**2) / redundancy / (part_offsets @ part_offsets))
    if sigma < MAX_RELATIVE_SCALE_SIGMA * inverse_scale:
        return DepthScale(float(1 / inverse_scale), float(sigma / inverse_scale**2))
    return None
