"""The edgels and the image area that belong to the instances detected so far."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, Int16Array, UInt8Array
from robust_perception.detection.correspondence_search import MatchingContext, compute_radius_px
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.jit.compilation import kernel, kernel_inline, kernel_no_alloc, to_int64
from robust_perception.prediction.viewpoint_model import (
    DEPTH_STEP_COUNT,
    DEPTH_TEMPLATE_SIZE,
    canonicalize_pose_in_place,
)

CELL_SIZE_PX = 4
NO_INSTANCE = 30_000  # Larger than every instance id. Ids ascend from the best instance.


class OcclusionMap(NamedTuple):
    edgel_instance_ids: Int16Array  # (edgels + 1,) the last entry is read for edgel index -1
    cell_instance_ids: Int16Array  # (rows, columns) the instance nearest to the camera
    depths: Float32Array  # (rows, columns) its z in metres


class DepthTemplateWarp(NamedTuple):
    """The affine map from image pixels (u, v) to the cells (x, y) of a view's depth template, for one pose."""

    center_u: float
    center_v: float
    radius_px: float
    dx_du: float
    dx_dv: float
    dy_du: float
    dy_dv: float
    min_depth_m: float  # The z of depth step 0.
    depth_step_m: float


def make_occlusion_map(edgel_count: int, pinhole: Pinhole) -> OcclusionMap:
    """Return a map without instances."""
    shape = (pinhole.height // CELL_SIZE_PX + 1, pinhole.width // CELL_SIZE_PX + 1)
    return OcclusionMap(
        edgel_instance_ids=np.full(edgel_count + 1, NO_INSTANCE, np.int16),
        cell_instance_ids=np.full(shape, NO_INSTANCE, np.int16),
        depths=np.full(shape, np.inf, np.float32),
    )


@kernel_no_alloc
def compute_template_warp(context: MatchingContext, pose: FloatArray, view_index: int) -> DepthTemplateWarp:
    """Linearise the projection of the view's x and y axes at the part's centre, and invert it."""
    x = pose[0, 3] / pose[2, 3]
    y = pose[1, 3] / pose[2, 3]
    radius_px = compute_radius_px(context, pose)
    view_from_part = context.viewpoint_model.rotations[view_index]
    du_dx = du_dy = dv_dx = dv_dy = 0.0
    for axis in range(3):
        du = pose[0, axis] - x * pose[2, axis]
        dv = pose[1, axis] - y * pose[2, axis]
        du_dx += du * view_from_part[0, axis]
        du_dy += du * view_from_part[1, axis]
        dv_dx += dv * view_from_part[0, axis]
        dv_dy += dv * view_from_part[1, axis]
    scale = DEPTH_TEMPLATE_SIZE / 2 / radius_px / (du_dx * dv_dy - du_dy * dv_dx)
    return DepthTemplateWarp(
        context.pinhole.focal * x + context.pinhole.cx,
        context.pinhole.focal * y + context.pinhole.cy,
        radius_px * np.sqrt(1 + x * x + y * y),
        dv_dy * scale,
        -du_dy * scale,
        -dv_dx * scale,
        du_dx * scale,
        pose[2, 3] - context.viewpoint_model.radius,
        2 * context.viewpoint_model.radius / DEPTH_STEP_COUNT,
    )


@kernel_inline
def sample_depth_template(depth_template: UInt8Array, warp: DepthTemplateWarp, u: float, v: float) -> int:
    """Return the template's value at the pixel (u, v). It is 0 outside the silhouette."""
    du = u - warp.center_u
    dv = v - warp.center_v
    x = warp.dx_du * du + warp.dx_dv * dv + DEPTH_TEMPLATE_SIZE / 2
    y = warp.dy_du * du + warp.dy_dv * dv + DEPTH_TEMPLATE_SIZE / 2
    row = np.uint32(min(max(y, 0), DEPTH_TEMPLATE_SIZE - 1))
    column = np.uint32(min(max(x, 0), DEPTH_TEMPLATE_SIZE - 1))
    return to_int64(depth_template[row, column])


@kernel_inline
def decode_depth(warp: DepthTemplateWarp, template_value: int) -> float:
    """Convert a value of the depth template to z in metres."""
    return warp.min_depth_m + (template_value >> 1) * warp.depth_step_m


@kernel_inline
def _get_cell_range(center_px: float, radius_px: float, cell_count: int) -> range:
    start = max(int((center_px - radius_px) / CELL_SIZE_PX), 0)
    stop = min(int((center_px + radius_px) / CELL_SIZE_PX) + 1, cell_count)
    return range(start, stop)


@kernel
def update_occlusion_map(
    context: MatchingContext, pose: FloatArray, instance_id: int, occlusion_map: OcclusionMap
) -> None:
    """Write the instance into the cells in which it is nearest to the camera. Canonicalises `pose` in place."""
    view_index = canonicalize_pose_in_place(context.viewpoint_model, pose)
    if view_index < 0:
        return
    warp = compute_template_warp(context, pose, view_index)
    depth_template = context.viewpoint_model.depth_templates[view_index]
    for row in _get_cell_range(warp.center_v, warp.radius_px, occlusion_map.depths.shape[0]):
        for column in _get_cell_range(warp.center_u, warp.radius_px, occlusion_map.depths.shape[1]):
            u = (column + 0.5) * CELL_SIZE_PX
            v = (row + 0.5) * CELL_SIZE_PX
            template_value = sample_depth_template(depth_template, warp, u, v)
            depth = decode_depth(warp, template_value)
            if template_value and depth < occlusion_map.depths[row, column]:
                occlusion_map.depths[row, column] = depth
                occlusion_map.cell_instance_ids[row, column] = instance_id
