"""Project a view's edge features into the image, and search for their edges along the normals.

A pose is the 3x4 matrix pinhole_from_part = [R | t] of the centred part. A pose update has six parameters, all in
pixels: translation in u and in v, change of the projected radius, and rotation about each camera axis times that
radius.
"""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import rotate_in_place
from robust_perception.jit.compilation import kernel_inline, kernel_no_alloc
from robust_perception.jit.simd import SIMD_WIDTH, Float32x16, load, sqrt, store
from robust_perception.prediction.viewpoint_model import (
    FEATURE_ROW_COUNT,
    MAX_FEATURE_COUNT,
    TANGENT_X_ROW,
    X_ROW,
    ViewpointModel,
    canonicalize_pose_in_place,
)
from robust_perception.segmentation.scanline_index import (
    FIRST_EXTRA_ROW,
    MAX_SEARCH_LINE_COUNT,
    NORMAL_U_ROW,
    NORMAL_V_ROW,
    U_ROW,
    V_ROW,
    ScanlineIndex,
    SearchLines,
    find_nearest_edges,
)

# The rows that detection appends to SearchLines.floats.
JACOBIAN_ROW = FIRST_EXTRA_ROW  # Six rows: the derivative of the edge's offset along its normal by each parameter.
INVERSE_DEPTH_ROW = JACOBIAN_ROW + 6  # In 1/m.
WEIGHT_ROW = INVERSE_DEPTH_ROW + 1  # The least-squares weight after alignment; the log likelihood ratio after scoring.
EXTRA_ROW_COUNT = 8


class MatchingContext(NamedTuple):
    """What the kernels need to match one model against one image."""

    viewpoint_model: ViewpointModel
    scanline_index: ScanlineIndex
    pinhole: Pinhole


@kernel_inline
def load_feature_row(model_features: Float32Array, view_index: int, row: int, start: int) -> Float32x16:
    """Load `row` of the 16 edge features from index `start` of a view."""
    return load(model_features, (view_index * FEATURE_ROW_COUNT + row) * MAX_FEATURE_COUNT + start)


@kernel_inline
def load_line_row(floats: Float32Array, row: int, start: int) -> Float32x16:
    """Load `row` of the 16 search lines from index `start`."""
    return load(floats, row * MAX_SEARCH_LINE_COUNT + start)


@kernel_inline
def store_line_row(floats: Float32Array, row: int, start: int, values: Float32x16) -> None:
    """Store `row` of the 16 search lines from index `start`."""
    store(floats, row * MAX_SEARCH_LINE_COUNT + start, values)


@kernel_inline
def round_up_to_simd_width(count: int) -> int:
    return (count + SIMD_WIDTH - 1) // SIMD_WIDTH * SIMD_WIDTH


@kernel_inline
def compute_radius_px(context: MatchingContext, pose: FloatArray) -> float:
    """Return the projected radius of the part's bounding sphere."""
    return context.pinhole.focal * context.viewpoint_model.radius / pose[2, 3]  # type: ignore[no-any-return]


@kernel_no_alloc
def find_correspondences(
    context: MatchingContext, pose: FloatArray, feature_count: int, angle_gate_steps: int, search_lines: SearchLines
) -> int:
    """Fill `search_lines` for the first `feature_count` (a multiple of 16) edge features of the view of `pose`.

    `angle_gate_steps` is in steps of 180/256 degrees. Canonicalises `pose` in place. Returns the view's index, or -1
    outside the viewing region.
    """
    view_index = canonicalize_pose_in_place(context.viewpoint_model, pose)
    if view_index < 0:
        return -1
    model_features = context.viewpoint_model.features
    floats = search_lines.floats
    focal = context.pinhole.focal
    inverse_radius = 1 / compute_radius_px(context, pose)
    for i in range(0, feature_count, SIMD_WIDTH):
        # q is the feature's position relative to the part's centre and t its tangent, both in camera axes.
        qx, qy, qz = _rotate_vectors(pose, model_features, view_index, X_ROW, i)
        tx, ty, tz = _rotate_vectors(pose, model_features, view_index, TANGENT_X_ROW, i)
        inverse_depth = 1 / (qz + pose[2, 3])
        x = (qx + pose[0, 3]) * inverse_depth
        y = (qy + pose[1, 3]) * inverse_depth
        normal_u = y * tz - ty
        normal_v = tx - x * tz
        inverse_length = 1 / sqrt(normal_u * normal_u + normal_v * normal_v + 1e-12)
        normal_u = normal_u * inverse_length
        normal_v = normal_v * inverse_length
        # g is the gradient of the offset along the normal with respect to the feature's position.
        gx = normal_u * inverse_depth * focal
        gy = normal_v * inverse_depth * focal
        gz = 0 - gx * x - gy * y
        store_line_row(floats, U_ROW, i, x * focal + context.pinhole.cx)
        store_line_row(floats, V_ROW, i, y * focal + context.pinhole.cy)
        store_line_row(floats, NORMAL_U_ROW, i, normal_u)
        store_line_row(floats, NORMAL_V_ROW, i, normal_v)
        store_line_row(floats, INVERSE_DEPTH_ROW, i, inverse_depth)
        store_line_row(floats, JACOBIAN_ROW, i, gx * (pose[2, 3] / focal))
        store_line_row(floats, JACOBIAN_ROW + 1, i, gy * (pose[2, 3] / focal))
        store_line_row(floats, JACOBIAN_ROW + 2, i, (gx * qx + gy * qy + gz * qz) * inverse_radius)
        store_line_row(floats, JACOBIAN_ROW + 3, i, (qy * gz - qz * gy) * inverse_radius)
        store_line_row(floats, JACOBIAN_ROW + 4, i, (qz * gx - qx * gz) * inverse_radius)
        store_line_row(floats, JACOBIAN_ROW + 5, i, (qx * gy - qy * gx) * inverse_radius)
    find_nearest_edges(context.scanline_index, search_lines, feature_count, angle_gate_steps)
    return view_index


@kernel_inline
def _rotate_vectors(
    pose: FloatArray, model_features: Float32Array, view_index: int, first_row: int, start: int
) -> tuple[Float32x16, Float32x16, Float32x16]:
    """Rotate the vectors in the three rows from `first_row` of 16 edge features into camera axes."""
    x = load_feature_row(model_features, view_index, first_row, start)
    y = load_feature_row(model_features, view_index, first_row + 1, start)
    z = load_feature_row(model_features, view_index, first_row + 2, start)
    return (
        x * pose[0, 0] + y * pose[0, 1] + z * pose[0, 2],
        x * pose[1, 0] + y * pose[1, 1] + z * pose[1, 2],
        x * pose[2, 0] + y * pose[2, 1] + z * pose[2, 2],
    )


@kernel_no_alloc
def apply_pose_update(context: MatchingContext, pose: FloatArray, update: FloatArray) -> None:
    """Apply the six parameters of `update` to `pose` in place."""
    radius_px = compute_radius_px(context, pose)
    metres_per_pixel = pose[2, 3] / context.pinhole.focal
    distance_scale = 1 / max(1 + update[2] / radius_px, 0.5)
    pose[0, 3] = (pose[0, 3] + update[0] * metres_per_pixel) * distance_scale
    pose[1, 3] = (pose[1, 3] + update[1] * metres_per_pixel) * distance_scale
    pose[2, 3] *= distance_scale
    rotate_in_place(
        pose, np.float64(update[3] / radius_px), np.float64(update[4] / radius_px), np.float64(update[5] / radius_px)
    )
