"""The user's pose tolerance, and pose errors normalised by it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.jit.compilation import kernel, kernel_inline, kernel_no_alloc
from robust_perception.jit.simd import SIMD_WIDTH, Float32x16, load, maximum, sqrt, store
from robust_perception.settings import Settings, Vector

DEFAULT_TOLERANCE_DIAMETERS = 0.1
HULL_POINT_COUNT = 48  # Part.hull is in farthest-point order; this prefix gives the maximum displacement to about 1%.


@dataclass(frozen=True, eq=False)
class DisplacementLimit:
    """An ellipsoid that bounds the displacement of each of `points`."""

    points: FloatArray  # (k, 3) in the centred part's frame
    lateral_m: float  # semi-axis perpendicular to the line of sight to the part's centre
    depth_m: float  # semi-axis along that line


@dataclass(frozen=True, eq=False)
class Tolerance:
    """Limits that must all hold. An error is a small (translation of the centre, rotation) in the camera's axes."""

    limits: tuple[DisplacementLimit, ...]
    angle_rad: float
    points: FloatArray  # (k, 3) where the user's limits apply and the error bound is reported

    @cached_property
    def point_limits(self) -> FloatArray:
        """A row for each point of each limit: x, y, z, 1 / lateral_m², 1 / depth_m², and its weight in the limit."""
        rows = [
            [*point, limit.lateral_m**-2, limit.depth_m**-2, 1 / len(limit.points)]
            for limit in self.limits
            for point in limit.points
        ]
        return np.array(rows)

    @cached_property
    def unit_limits(self) -> FloatArray:
        """The same rows for a limit of 1 m at `points`, which gives their displacements in metres."""
        return np.array([[*point, 1, 1, 1 / len(self.points)] for point in self.points])

    def normalize_errors(self, errors: FloatArray, pose: Pose) -> FloatArray:
        """Return each column of `errors` (6, m) as a fraction (m,) of the tolerance."""
        return compute_normalized_errors(errors, pose.matrix, self.point_limits, self.angle_rad)

    def compute_criterion_matrix(self, pose: Pose) -> FloatArray:
        """Return Förstner's H: eᵀ H⁻¹ e is the squared normalised error, summed over limits, averaged over points."""
        return np.asarray(np.linalg.inv(_compute_information(pose.matrix, self.point_limits, self.angle_rad)))


@lru_cache(maxsize=64)
def get_tolerance(part: Part, settings: Settings) -> Tolerance:
    """Return the limits in `settings`.

    Unless they bound every point in every direction, the default limit is added, widened to the largest of them.
    """
    hull = np.array(part.hull[:HULL_POINT_COUNT])
    points = hull if settings.tolerance_point is None else np.array([settings.tolerance_point]) - part.centre
    isotropic_m = settings.tolerance_mm / 1000
    lateral_m = settings.tolerance_sideways_mm / 1000
    depth_m = settings.tolerance_depth_mm / 1000
    ellipsoids = [(isotropic_m, isotropic_m), (lateral_m, np.inf), (np.inf, depth_m)]
    limits = [DisplacementLimit(points, *semi_axes) for semi_axes in ellipsoids if all(semi_axes)]
    is_fully_bounded = settings.tolerance_point is None and (isotropic_m or (lateral_m and depth_m))
    if not is_fully_bounded:
        default_m = max(DEFAULT_TOLERANCE_DIAMETERS * part.diameter, isotropic_m, lateral_m, depth_m)
        limits.append(DisplacementLimit(hull, default_m, default_m))
    return Tolerance(tuple(limits), float(np.radians(settings.tolerance_deg)) or np.inf, points)


@kernel
def compute_normalized_errors(
    errors: FloatArray, pose: FloatArray, point_limits: FloatArray, angle_rad: float
) -> FloatArray:
    """For each column (t, w) of `errors` (6, m), return the largest ratio of |w| or of t + w × r to its limit."""
    count = errors.shape[1]
    width = (count // SIMD_WIDTH + 1) * SIMD_WIDTH
    padded = np.zeros((7, width), np.float32)  # The last row receives the result.
    for row in range(6):
        for i in range(count):
            padded[row, i] = errors[row, i]
    view_direction = compute_view_direction(pose)
    for i in range(0, count, SIMD_WIDTH):
        tx, ty, tz = load(padded, i), load(padded, width + i), load(padded, 2 * width + i)
        wx, wy, wz = load(padded, 3 * width + i), load(padded, 4 * width + i), load(padded, 5 * width + i)
        maxima = (wx * wx + wy * wy + wz * wz) * (1 / angle_rad**2)
        for k in range(len(point_limits)):
            a, b, c = rotate_point(pose, point_limits, k)
            x, y, z = tx + wy * c - wz * b, ty + wz * a - wx * c, tz + wx * b - wy * a
            squared = weigh_displacement(x, y, z, view_direction, point_limits[k, 3], point_limits[k, 4])
            maxima = maximum(squared, maxima)
        store(padded, 6 * width + i, sqrt(maxima))
    normalized_errors = np.zeros(count)
    for i in range(count):
        normalized_errors[i] = padded[6, i]
    return normalized_errors


@kernel_inline
def weigh_displacement(
    x: Float32x16, y: Float32x16, z: Float32x16, view_direction: Vector, lateral_weight: float, depth_weight: float
) -> Float32x16:
    """Weigh a displacement's squared components across and along `view_direction`. Takes vectors or scalars."""
    depth = x * view_direction[0] + y * view_direction[1] + z * view_direction[2]
    return (x * x + y * y + z * z) * lateral_weight + depth * depth * (depth_weight - lateral_weight)


@kernel_no_alloc
def compute_view_direction(pose: FloatArray) -> Vector:
    """Return the unit vector to the origin of `pose` (3, 4), or zeros if that is the camera's centre."""
    distance = max(np.sqrt(pose[0, 3] ** 2 + pose[1, 3] ** 2 + pose[2, 3] ** 2), 1e-12)
    return pose[0, 3] / distance, pose[1, 3] / distance, pose[2, 3] / distance


@kernel_no_alloc
def rotate_point(pose: FloatArray, points: FloatArray, row: int) -> Vector:
    """Multiply the first three columns of `pose` (3, 4) with the first three entries of points[row]."""
    x, y, z = points[row, 0], points[row, 1], points[row, 2]
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z,
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z,
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z,
    )


@kernel
def _compute_information(pose: FloatArray, point_limits: FloatArray, angle_rad: float) -> FloatArray:
    """Sum Fᵀ W F over the points, where F maps an error (t, w) to t + w × r, and W holds the limit's weights."""
    information = np.zeros((6, 6))
    for i in range(3, 6):
        information[i, i] = 1 / angle_rad**2
    directions = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0), compute_view_direction(pose))
    for k in range(len(point_limits)):
        a, b, c = rotate_point(pose, point_limits, k)
        for index in range(4):
            x, y, z = directions[index]
            weight = point_limits[k, 3] if index < 3 else point_limits[k, 4] - point_limits[k, 3]
            gradient = (x, y, z, b * z - c * y, c * x - a * z, a * y - b * x)
            for i in range(6):
                for j in range(6):
                    information[i, j] += point_limits[k, 5] * weight * gradient[i] * gradient[j]
    return information
