"""Colouring of the difference between measured depth and the detected parts' surfaces."""

from collections.abc import Iterable

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, UInt8Array
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.rendering.raster import rasterize_triangles

FULL_SCALE_DIAMETERS = 0.1
NEARER_COLOR = np.array([255, 80, 0])  # BGR. Blue: something is in front of the part.
FARTHER_COLOR = np.array([0, 0, 255])  # Red: the sensor sees through the part, which contradicts the pose.


def draw_depth_residuals(
    canvas: UInt8Array, depth: Float32Array | FloatArray, camera: Camera, instances: Iterable[tuple[Part, Pose]]
) -> None:
    """Tint the pixels of each (part, camera_from_cad) in `canvas`, with an opacity proportional to the residual."""
    inverse_depth = np.zeros(depth.shape, np.float32)
    full_scales = np.zeros(depth.shape)
    for part, camera_from_cad in instances:
        points = part.to_centered_pose(camera_from_cad).apply(part.vertices)
        projected = np.column_stack([camera.project(points), 1 / np.maximum(points[:, 2], 1e-9)])
        projected[~np.isfinite(projected).all(axis=1)] = 0
        face_ids = np.full(depth.shape, -1, np.int32)
        rasterize_triangles(projected, part.faces, inverse_depth, face_ids)
        full_scales[face_ids >= 0] = FULL_SCALE_DIAMETERS * part.diameter
    is_valid = (inverse_depth > 0) & (depth > 0) & np.isfinite(depth)
    residuals = ((depth[is_valid] - 1 / inverse_depth[is_valid]) / full_scales[is_valid])[:, None]
    opacities = np.minimum(np.abs(residuals), 1)
    colors = np.where(residuals > 0, FARTHER_COLOR, NEARER_COLOR)
    canvas[is_valid] = np.rint((1 - opacities) * canvas[is_valid] + opacities * colors)
