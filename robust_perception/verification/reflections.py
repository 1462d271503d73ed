"""A test for a part's reflection in a wall of the bin.

A part and its reflection are mirror images in the plane that bisects their centres, and the reflection is the one
further from the camera.
"""

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.geometry.directions import sample_sphere_directions
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose

DIRECTIONS = sample_sphere_directions(24)
MAX_DISTANCE_DIAMETERS = 2.5
MIN_DISTANCE_DIAMETERS = 0.15  # A nearer pose is the instance itself.
MAX_REFLECTION_ERROR_DIAMETERS = 0.15
MAX_HULL_POINT_COUNT = 64
DISTANCE_ERRORS_DIAMETERS = np.linspace(-0.06, 0.06, 5)  # An error along the line of sight tilts the bisecting plane.


def compute_reflection_error(part: Part, pose: Pose, other_poses: FloatArray) -> float:
    """Return how well `pose` matches the reflection of any of `other_poses` (n, 3, 4), in diameters.

    The error is the RMS difference of the convex hulls' support functions, at most MAX_REFLECTION_ERROR_DIAMETERS.
    """
    offsets = pose.translation - other_poses[:, :, 3]
    distances = np.linalg.norm(offsets, axis=1) / part.diameter
    is_nearer = np.linalg.norm(other_poses[:, :, 3], axis=1) < np.linalg.norm(pose.translation)
    mask = is_nearer & (distances > MIN_DISTANCE_DIAMETERS) & (distances < MAX_DISTANCE_DIAMETERS)
    if not mask.any():
        return MAX_REFLECTION_ERROR_DIAMETERS
    shifts = np.outer(part.diameter * DISTANCE_ERRORS_DIAMETERS, pose.translation / pose.translation[2])
    normals = offsets[mask, None] + shifts[:, None, None]
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    reflected_directions = DIRECTIONS - 2 * (normals @ DIRECTIONS.T).swapaxes(-1, -2) * normals
    hull = part.hull[:MAX_HULL_POINT_COUNT].T
    supports = (DIRECTIONS @ pose.rotation @ hull).max(axis=-1)
    other_supports = (reflected_directions @ other_poses[mask, :, :3] @ hull).max(axis=-1)
    errors = np.sqrt(np.square(other_supports - supports).mean(axis=-1)) / part.diameter
    return min(float(errors.min()), MAX_REFLECTION_ERROR_DIAMETERS)
