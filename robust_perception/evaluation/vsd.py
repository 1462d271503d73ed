"""BOP's Visible Surface Discrepancy (Hodaň et al., "BOP Challenge 2020 on 6D Object Localization", section 2.2)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import BoolArray, Float32Array, FloatArray, IntArray
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.rendering.raster import NEAR_PLANE_M, rasterize_triangles

MISALIGNMENT_TOLERANCES_DIAMETERS = 0.05 * np.arange(1, 11)


class _Rendering(NamedTuple):
    """The pixels that a part covers."""

    pixel_indices: IntArray  # (n,) in the flattened image
    distances: FloatArray  # (n,) from the camera's center, in meters
    is_visible: BoolArray  # (n,) not occluded in the measured depth; a pixel without depth counts as visible


def compute_vsd_errors(
    part: Part,
    diameter: float,
    poses: Sequence[Pose],
    ground_truths: Sequence[Pose],
    depth: Float32Array,
    camera: Camera,
    occlusion_tolerance_m: float,
) -> FloatArray:
    """Return the VSD (poses, ground truths, misalignment tolerances) of camera_from_cad poses in a pinhole camera."""
    estimates = [_render_part(part, pose, depth, camera, occlusion_tolerance_m) for pose in poses]
    errors = np.ones((len(poses), len(ground_truths), len(MISALIGNMENT_TOLERANCES_DIAMETERS)))
    for column, ground_truth in enumerate(ground_truths):
        reference = _render_part(part, ground_truth, depth, camera, occlusion_tolerance_m)
        for row, estimate in enumerate(estimates):
            errors[row, column] = _compare_renderings(estimate, reference, diameter)
    return errors


def _compare_renderings(estimate: _Rendering, reference: _Rendering, diameter: float) -> FloatArray:
    """Return the fraction of the union of the visibility masks that is not aligned, for each tolerance."""
    _, estimate_indices, reference_indices = np.intersect1d(
        estimate.pixel_indices, reference.pixel_indices, assume_unique=True, return_indices=True
    )
    # A pixel of the estimate is also visible wherever the reference is.
    is_shared = reference.is_visible[reference_indices]
    duplicate_count = np.sum(is_shared & estimate.is_visible[estimate_indices])
    union_count = estimate.is_visible.sum() + reference.is_visible.sum() - duplicate_count
    offsets = np.abs(estimate.distances[estimate_indices] - reference.distances[reference_indices])[is_shared]
    aligned_counts = np.sum(offsets[:, None] < diameter * MISALIGNMENT_TOLERANCES_DIAMETERS, axis=0)
    return np.asarray(1 - aligned_counts / max(int(union_count), 1))


def _render_part(
    part: Part, camera_from_cad: Pose, depth: Float32Array, camera: Camera, occlusion_tolerance_m: float
) -> _Rendering:
    points = part.to_centered_pose(camera_from_cad).apply(part.vertices)
    inverse_z = 1 / np.where(points[:, 2] > NEAR_PLANE_M, points[:, 2], np.inf)
    pixels = points @ camera.matrix[:2].T * inverse_z[:, None]
    image_size = [camera.width, camera.height]
    left, top = np.floor(pixels.min(0)).clip(0, image_size).astype(int)
    right, bottom = np.ceil(pixels.max(0) + 1).clip(0, image_size).astype(int)
    inverse_depth = np.zeros((bottom - top, right - left), np.float32)
    projected = np.column_stack([pixels - [left, top], inverse_z])
    rasterize_triangles(projected, part.faces.astype(np.int32), inverse_depth, np.empty(inverse_depth.shape, np.int32))
    rows, columns = np.nonzero(inverse_depth)
    u = columns + left
    v = rows + top
    ray_lengths = np.sqrt(((u - camera.cx) / camera.fx) ** 2 + ((v - camera.cy) / camera.fy) ** 2 + 1)
    distances = ray_lengths / inverse_depth[rows, columns]
    is_visible = (depth[v, u] == 0) | (distances - ray_lengths * depth[v, u] <= occlusion_tolerance_m)
    return _Rendering(v * camera.width + u, distances, is_visible)
