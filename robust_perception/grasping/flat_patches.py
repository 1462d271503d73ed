"""Grasps for a suction cup or a magnet: flat patches that its whole face fits on."""

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import make_rotation_to_z
from robust_perception.grasping.candidates import SURFACE, Candidates
from robust_perception.grasping.gripper import SurfaceGripper
from robust_perception.grasping.surface_points import SurfacePoints, sample_surface_points, select_distinct_rows
from robust_perception.jit.compilation import kernel

SEED_COUNT = 3000
MAX_PATCH_COUNT = 300
PATCH_SPACING_DIAMETERS = 0.06
FLATNESS = {"suction": 0.1, "magnet": 0.02}  # The maximum deviation from a plane, as a fraction of the face's diameter.
MIN_NORMAL_COSINE = float(np.cos(np.radians(30)))
ROLL_ROTATIONS = np.array([np.eye(3), [[0, -1, 0], [1, 0, 0], [0, 0, 1]]])  # For a body that is not square.


def generate_patch_candidates(part: Part, gripper: SurfaceGripper) -> Candidates:
    surface = sample_surface_points(part, gripper.diameter)
    margins = _measure_flat_radii(surface, FLATNESS[gripper.kind] * gripper.diameter) - gripper.diameter / 2
    indices = np.argsort(-margins, kind="stable")[: np.count_nonzero(margins > 0)]
    keys = np.hstack(
        [surface.points[indices] / (PATCH_SPACING_DIAMETERS * part.diameter), 2 * surface.normals[indices]]
    )
    indices = indices[select_distinct_rows(keys, MAX_PATCH_COUNT)]
    rotations = np.array([make_rotation_to_z(-normal).T for normal in surface.normals[indices]]).reshape(-1, 1, 3, 3)
    indices = np.repeat(indices, len(ROLL_ROTATIONS))
    count = len(indices)
    return Candidates(
        (rotations @ ROLL_ROTATIONS).reshape(-1, 3, 3),
        surface.points[indices],
        np.zeros(count),
        np.full(count, gripper.diameter),
        np.zeros(count),
        np.column_stack([margins[indices], margins[indices], np.full(count, np.inf)]),
        np.full(count, SURFACE),
    )


@kernel
def _measure_flat_radii(surface: SurfacePoints, flatness: float) -> FloatArray:
    """Return the radius of the flat, unobstructed disc about each seed, in metres.

    The disc ends at the nearest point above it, or on a face that turns away from it: a closed surface has one at
    every rim and hole.
    """
    points, normals = surface.points, surface.normals
    max_depth = flatness + 2 * surface.spacing  # Points of a rim's wall are sampled to this depth.
    radii = np.empty(SEED_COUNT)
    for seed in range(SEED_COUNT):
        nx, ny, nz = normals[seed, 0], normals[seed, 1], normals[seed, 2]
        min_squared_radius = np.inf
        for i in range(len(points)):
            dx, dy, dz = points[i, 0] - points[seed, 0], points[i, 1] - points[seed, 1], points[i, 2] - points[seed, 2]
            height = dx * nx + dy * ny + dz * nz
            cosine = nx * normals[i, 0] + ny * normals[i, 1] + nz * normals[i, 2]
            is_flat = abs(height) < flatness and cosine > MIN_NORMAL_COSINE
            is_underside = height < 0 and cosine < -MIN_NORMAL_COSINE
            if height > -max_depth and not is_flat and not is_underside:
                min_squared_radius = min(min_squared_radius, dx * dx + dy * dy + dz * dz - height * height)
        radii[seed] = np.sqrt(max(min_squared_radius, 0.0)) - surface.spacing / 2
    return radii
