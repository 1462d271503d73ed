"""Depth images of a detected part, as it is estimated and as it may be within its error bounds."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, Int32Array, UInt8Array
from robust_perception.geometry.part import Part
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.grasping.selection import compute_error_bound
from robust_perception.jit.compilation import kernel
from robust_perception.rendering.raster import project_vertices, rasterize_triangles

BORDER_PX = 4  # Around the dilated silhouette, for later filters.
MAX_DILATION_PX = 40


@dataclass(frozen=True, eq=False)
class RenderedPart:
    """A part's depths within `roi` of the image, in metres."""

    roi: tuple[slice, slice]
    front_depth: Float32Array  # of the nearest surface; infinite outside the silhouette
    back_depth: Float32Array  # of the farthest surface; 0 outside the silhouette, or if it was not requested
    depth_bound: float  # the error bound along the line of sight
    dilation_px: int  # the error bound across it

    def compute_nearest_depth(self) -> Float32Array:
        """Return the smallest depth that the part can have at each pixel, within its error bounds."""
        return filter_minimum(self.front_depth, self.dilation_px) - np.float32(self.depth_bound)


def render_part(
    part: Part, lens_from_center: Pose, covariance: FloatArray, pinhole: Pinhole, with_back: bool
) -> RenderedPart | None:
    """`covariance` (6, 6) is that of the centred pose, in the lens frame. Returns None if the part is out of view."""
    rotation = np.ascontiguousarray(lens_from_center.rotation)
    center = lens_from_center.translation
    if center[2] <= 0:
        return None
    lateral_bound, depth_bound = _compute_bounds(part.hull, rotation, center, covariance)
    dilation_px = min(int(lateral_bound * pinhole.focal / center[2] + 0.75), MAX_DILATION_PX)
    projected = project_vertices(part.vertices, rotation, center, pinhole)
    left, top, right, bottom = _find_roi(projected, dilation_px + BORDER_PX, pinhole)
    if left >= right or top >= bottom:
        return None
    front_depth, back_depth = _render_depths(projected, part.faces, (left, top, right, bottom), with_back)
    return RenderedPart((slice(top, bottom), slice(left, right)), front_depth, back_depth, depth_bound, dilation_px)


def filter_minimum(image: Float32Array, radius_px: int) -> Float32Array:
    """The border is replicated, because OpenCV's default border is finite and would replace infinite pixels."""
    return np.asarray(cv2.erode(image, _make_square(radius_px), borderType=cv2.BORDER_REPLICATE))


def filter_maximum(image: Float32Array, radius_px: int) -> Float32Array:
    return np.asarray(cv2.dilate(image, _make_square(radius_px)))


@cache
def _make_square(radius_px: int) -> UInt8Array:
    return np.ones((2 * radius_px + 1,) * 2, np.uint8)


@kernel
def _compute_bounds(
    hull: FloatArray, rotation: FloatArray, center: FloatArray, covariance: FloatArray
) -> tuple[float, float]:
    """Return the largest error bounds of any hull point across and along the line of sight, in metres."""
    directions = ((1.0, 0.0, -center[0] / center[2]), (0.0, 1.0, -center[1] / center[2]), (0.0, 0.0, 1.0))
    bounds = np.zeros(3)
    for i in range(len(hull)):
        x = rotation[0, 0] * hull[i, 0] + rotation[0, 1] * hull[i, 1] + rotation[0, 2] * hull[i, 2]
        y = rotation[1, 0] * hull[i, 0] + rotation[1, 1] * hull[i, 1] + rotation[1, 2] * hull[i, 2]
        z = rotation[2, 0] * hull[i, 0] + rotation[2, 1] * hull[i, 1] + rotation[2, 2] * hull[i, 2]
        for index in range(3):
            bound = compute_error_bound(covariance, (x, y, z), directions[index])
            bounds[index] = max(bounds[index], bound)
    return max(bounds[0], bounds[1]), bounds[2]


@kernel
def _find_roi(projected: FloatArray, border_px: int, pinhole: Pinhole) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of the vertices' bounding box, with a border, clipped to the image."""
    left = max(int(projected[:, 0].min()) - border_px, 0)
    top = max(int(projected[:, 1].min()) - border_px, 0)
    right = min(int(projected[:, 0].max()) + border_px + 2, pinhole.width)
    bottom = min(int(projected[:, 1].max()) + border_px + 2, pinhole.height)
    return left, top, right, bottom


@kernel
def _render_depths(
    projected: FloatArray, faces: Int32Array, roi: tuple[int, int, int, int], with_back: bool
) -> tuple[Float32Array, Float32Array]:
    """Return `RenderedPart.front_depth` and `back_depth`. Overwrites `projected`."""
    left, top, right, bottom = roi
    face_ids = np.empty((bottom - top, right - left), np.int32)
    inverse_front_depth = np.zeros(face_ids.shape, np.float32)
    back_depth = np.zeros(face_ids.shape, np.float32)
    for i in range(len(projected)):
        projected[i, 0] -= left
        projected[i, 1] -= top
    rasterize_triangles(projected, faces, inverse_front_depth, face_ids)
    if with_back:
        for i in range(len(projected)):  # The rasteriser keeps the maximum of this column, which is then the depth.
            projected[i, 2] = 1 / projected[i, 2] if projected[i, 2] > 0 else 0.0
        rasterize_triangles(projected, faces[:, ::-1].copy(), back_depth, face_ids)
    return np.float32(1) / inverse_front_depth, back_depth
