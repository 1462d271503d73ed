"""Distances between rotations and between poses."""

import math

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose, compute_quaternion
from robust_perception.geometry.symmetry import Symmetry
from robust_perception.geometry.tolerance import (
    compute_view_direction,
    get_tolerance,
    rotate_point,
    weigh_displacement,
)
from robust_perception.jit.compilation import kernel_no_alloc
from robust_perception.settings import Settings


def compute_rotation_error(reference_rotation: FloatArray, rotation: FloatArray) -> FloatArray:
    """Return the rotation vector w (3,), in radians, with rotation = exp(w) @ reference_rotation."""
    quaternion = compute_quaternion(rotation @ reference_rotation.T)
    sine = math.hypot(*quaternion[:3].tolist())
    return quaternion[:3] * (2 * math.atan2(sine, quaternion[3]) / sine if sine else 0.0)


def compute_rotation_angle(reference_rotation: FloatArray, rotation: FloatArray) -> float:
    """Return the geodesic distance between two rotations, in radians."""
    return float(np.linalg.norm(compute_rotation_error(reference_rotation, rotation)))


def compute_symmetric_angle(symmetry: Symmetry, rotation: FloatArray, reference: FloatArray) -> FloatArray:
    """Return the geodesic distance in radians, modulo `symmetry`, to `reference` (3, 3) or to each of (n, 3, 3)."""
    traces = np.sum(symmetry.find_nearest_equivalent(rotation, reference) * reference, axis=(-2, -1))
    return np.asarray(np.arccos(np.clip((traces - 1) / 2, -1, 1)))


def compute_pose_error(reference: Pose, pose: Pose, point: FloatArray | None = None) -> FloatArray:
    """Return the error (6,) of `pose`: the displacement of `point` (default: the origin), then the rotation vector."""
    if point is None:
        point = np.zeros(3)
    displacement = pose.apply(point) - reference.apply(point)
    return np.concatenate([displacement, compute_rotation_error(reference.rotation, pose.rotation)])


def compute_max_displacement(reference: Pose, pose: Pose, points: FloatArray) -> float:
    """Return the maximum displacement of `points` (n, 3), in metres. Its minimum over the symmetries is BOP's MSSD."""
    displacements = reference.apply(points) - pose.apply(points)
    return float(np.sqrt(np.einsum("ij,ij->i", displacements, displacements).max()))


def compute_max_reprojection_error(reference: Pose, pose: Pose, points: FloatArray, camera: Camera) -> float:
    """Return the maximum image displacement of `points` (n, 3), in pixels, as in BOP's MSPD. NaN behind the camera."""
    displacements = camera.project(reference.apply(points)) - camera.project(pose.apply(points))
    return float(np.linalg.norm(displacements, axis=1).max())


def compute_normalized_pose_error(first: Pose, second: Pose, part: Part, settings: Settings) -> float:
    """Return the difference between two poses of the centred part, modulo its symmetry, divided by the tolerance."""
    tolerance = get_tolerance(part, settings)
    rotation = part.symmetry.find_nearest_equivalent(second.rotation, first.rotation)
    second_matrix = Pose(rotation, second.translation).matrix
    return _normalize_difference(first.matrix, second_matrix, tolerance.point_limits, tolerance.angle_rad)


@kernel_no_alloc
def _normalize_difference(first: FloatArray, second: FloatArray, point_limits: FloatArray, angle_rad: float) -> float:
    """Return the largest ratio of the angle or of a point's displacement to its limit. Overwrites `second` (3, 4)."""
    trace = 0.0
    for row in range(3):
        for column in range(4):
            trace += first[row, column] * second[row, column] * (column < 3)
            second[row, column] -= first[row, column]
    maximum = (np.arccos(min(max((trace - 1) / 2, -1.0), 1.0)) / angle_rad) ** 2
    view_direction = compute_view_direction(first)
    for k in range(len(point_limits)):
        x, y, z = rotate_point(second, point_limits, k)
        x, y, z = x + second[0, 3], y + second[1, 3], z + second[2, 3]
        maximum = max(maximum, weigh_displacement(x, y, z, view_direction, point_limits[k, 3], point_limits[k, 4]))
    return float(np.sqrt(maximum))


def exceeds_tolerance(first: Pose, second: Pose, part: Part, settings: Settings) -> bool:
    """Whether one pose of the centred part is out of tolerance if the other is the ground truth."""
    return compute_normalized_pose_error(first, second, part, settings) > 1
