"""Resample a depth image or a point cloud on the pixel grid of another camera.

The method is two-pass surface splatting (Botsch and Kobbelt, 2003). A z-buffer selects the nearest surface at each
pixel, and a tent filter interpolates the points of that surface. Unlike a z-buffer alone, this leaves no holes when
upsampling, and does not bias noisy depth towards the camera.
"""

from functools import lru_cache

import numpy as np
from scipy.spatial import cKDTree

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pose import Pose
from robust_perception.jit.compilation import kernel, kernel_inline

CHUNK_POINT_COUNT = 1 << 16  # bounds the size of temporary arrays
SPACING_SAMPLE_COUNT = 4096
MIN_ALIGNED_SAMPLE_COUNT = 100
MAX_ALIGNMENT_ERROR_PX = 0.05
MIN_SPACING_PX = 0.75  # A denser cloud is averaged over about one pixel.
MAX_SPACING_PX = 16.0  # A sparser cloud is not interpolated, which bounds the time per point.
FOOTPRINT_RADIUS_SPACINGS = 0.71  # Half the diagonal of a grid cell: covers a grid at any rotation.
SURFACE_THICKNESS_SPACINGS = 6.0  # A larger step in depth between adjacent points is a discontinuity.


def register_depth(depth: Float32Array, depth_camera: Camera, camera_from_depth: Pose, camera: Camera) -> Float32Array:
    """Return `depth`, measured by `depth_camera`, as z along the optical axis of `camera`; 0 where unmeasured."""
    if depth.shape != (depth_camera.height, depth_camera.width):
        raise InputError(
            f"The depth image is {depth.shape[1]}x{depth.shape[0]}, but its calibration is for {depth_camera.width}x"
            f"{depth_camera.height}. Give the depth camera's own calibration."
        )
    if depth_camera == camera and np.allclose(camera_from_depth.matrix, np.eye(3, 4), atol=1e-9):
        return depth
    points = np.multiply(_compute_rays(depth_camera), depth[..., None], dtype=np.float32)
    return register_points(points, camera_from_depth @ depth_camera.lens_from_camera.inverse(), camera)


def register_points(points: Float32Array, camera_from_cloud: Pose, camera: Camera) -> Float32Array:
    """Like `register_depth`, for a cloud (h, w, 3), (1, n, 3) or (n, 3). Zero and non-finite points are invalid."""
    if _is_aligned(points, camera_from_cloud, camera):
        z = points[..., 2]
        return np.asarray(np.where((z > 0) & (z < np.inf), z, 0), np.float32)
    flat_points = np.ascontiguousarray(points, np.float32).reshape(-1, 3)
    projected = _project_points(flat_points, camera.lens_from_camera @ camera_from_cloud, camera)
    spacing_px = _estimate_grid_spacing(projected.reshape(3, *points.shape[:-1])) or _estimate_spacing(projected)
    spacing_px = float(np.clip(spacing_px, MIN_SPACING_PX, MAX_SPACING_PX))
    depth = np.full((camera.height, camera.width), np.inf, np.float32)
    _splat_nearest(projected, FOOTPRINT_RADIUS_SPACINGS * spacing_px, depth)
    _blend_surface(projected, spacing_px, SURFACE_THICKNESS_SPACINGS * spacing_px / camera.focal, depth)
    return depth


def _is_aligned(points: Float32Array, camera_from_cloud: Pose, camera: Camera) -> bool:
    """Whether the cloud is organised on the pixels of `camera`, so that its z is the depth image."""
    lens_from_cloud = camera.lens_from_camera @ camera_from_cloud
    if points.shape[:-1] != (camera.height, camera.width) or not np.allclose(lens_from_cloud.matrix, np.eye(3, 4)):
        return False
    stride = max(int(np.sqrt(camera.height * camera.width / SPACING_SAMPLE_COUNT)), 1)
    samples = np.ascontiguousarray(points[::stride, ::stride], np.float32).reshape(-1, 3)
    u, v, z = _project_points(samples, lens_from_cloud, camera)
    rows, columns = np.mgrid[: camera.height : stride, : camera.width : stride].reshape(2, -1)
    errors_px = np.hypot(u - columns, v - rows)[z > 0]
    return len(errors_px) >= MIN_ALIGNED_SAMPLE_COUNT and bool(errors_px.max() < MAX_ALIGNMENT_ERROR_PX)


@lru_cache(maxsize=4)
def _compute_rays(camera: Camera) -> Float32Array:
    """Return (height, width, 3) rays in the lens frame, with z = 1; NaN where a pixel has no ray."""
    rays = np.empty((camera.height * camera.width, 3), np.float32)
    rotation = camera.lens_from_camera.rotation
    for start in range(0, len(rays), CHUNK_POINT_COUNT):
        rows, columns = np.divmod(np.arange(start, min(start + CHUNK_POINT_COUNT, len(rays))), camera.width)
        directions = camera.unproject(np.column_stack([columns, rows]).astype(float)) @ rotation.T
        rays[start : start + CHUNK_POINT_COUNT] = directions / directions[:, 2:]
    return rays.reshape(camera.height, camera.width, 3)


def _project_points(points: Float32Array, lens_from_cloud: Pose, camera: Camera) -> Float32Array:
    """Return the rows u, v and z (3, n) of `points` (n, 3). z is 0 for an invalid point."""
    projected = np.empty((3, len(points)), np.float32)
    max_slope = min(camera.max_slope, 100.0)  # finite, so that the comparison also rejects infinite coordinates
    for start in range(0, len(points), CHUNK_POINT_COUNT):
        chunk = slice(start, start + CHUNK_POINT_COUNT)
        x, y, z = _normalize_points(np.nan_to_num(points[chunk], posinf=0, neginf=0), lens_from_cloud.matrix, max_slope)
        projected[0, chunk], projected[1, chunk] = camera.project_normalized(x, y)
        projected[2, chunk] = z
    return projected


@kernel
def _normalize_points(points: Float32Array, matrix: FloatArray, max_slope: float) -> FloatArray:
    """Transform `points` by `matrix` (3, 4), and return the rows x / z, y / z and z; zeros for an invalid point."""
    normalized = np.zeros((3, len(points)))
    for index in range(len(points)):
        a, b, c = points[index, 0], points[index, 1], points[index, 2]
        x = matrix[0, 0] * a + matrix[0, 1] * b + matrix[0, 2] * c + matrix[0, 3]
        y = matrix[1, 0] * a + matrix[1, 1] * b + matrix[1, 2] * c + matrix[1, 3]
        z = matrix[2, 0] * a + matrix[2, 1] * b + matrix[2, 2] * c + matrix[2, 3]
        if c != 0 and z > 0 and x * x + y * y < (max_slope * z) ** 2:
            normalized[0, index] = x / z
            normalized[1, index] = y / z
            normalized[2, index] = z
    return normalized


def _estimate_grid_spacing(projected: Float32Array) -> float:
    """Return the median distance in pixels between adjacent points of an organised cloud (3, h, w), or else 0."""
    if projected.ndim < 3 or min(projected.shape[1:]) < 2:
        return 0.0
    stride = max(int(np.sqrt(projected[0].size / SPACING_SAMPLE_COUNT)), 1)
    origins = projected[:, :-1:stride, :-1:stride]
    spacings = [0.0]
    for neighbors in (projected[:, 1::stride, :-1:stride], projected[:, :-1:stride, 1::stride]):
        distances = np.hypot(*(neighbors - origins)[:2])[(origins[2] > 0) & (neighbors[2] > 0)]
        if len(distances):
            spacings.append(float(np.median(distances)))
    return max(spacings)


def _estimate_spacing(projected: Float32Array) -> float:
    """Return the median distance in pixels to the third-nearest point, in a central window of the cloud (3, n)."""
    u, v, z = projected
    is_valid = z > 0
    valid_count = np.count_nonzero(is_valid)
    if valid_count < 4:
        return 1.0
    samples = np.flatnonzero(is_valid)[:: max(valid_count // SPACING_SAMPLE_COUNT, 1)]
    offsets = np.maximum(np.abs(u - np.median(u[samples])), np.abs(v - np.median(v[samples])))
    radius = np.quantile(offsets[samples], min(SPACING_SAMPLE_COUNT / valid_count, 1))
    pixels = projected[:2, np.flatnonzero((offsets <= radius) & is_valid)].T
    return float(np.median(cKDTree(pixels).query(pixels[:SPACING_SAMPLE_COUNT], 4)[0][:, 3]))


@kernel_inline
def _get_pixel_range(center: float, radius: float, size: int) -> tuple[int, int]:
    """Return the start and stop of the pixel indices in [0, size) that are within `radius` of `center`."""
    center = min(max(center, -1e6), 1e6)
    return max(int(np.ceil(center - radius)), 0), min(int(np.floor(center + radius)) + 1, size)


@kernel
def _splat_nearest(projected: Float32Array, radius_px: float, depth: Float32Array) -> None:
    """Lower each pixel of `depth` to the minimum z of the points within a square of half-width `radius_px`."""
    for index in range(projected.shape[1]):
        z = projected[2, index]
        if z > 0:
            left, right = _get_pixel_range(projected[0, index], radius_px, depth.shape[1])
            top, bottom = _get_pixel_range(projected[1, index], radius_px, depth.shape[0])
            for row in range(top, bottom):
                for column in range(left, right):
                    depth[row, column] = min(depth[row, column], z)


@kernel
def _blend_surface(projected: Float32Array, radius_px: float, relative_thickness: float, depth: Float32Array) -> None:
    """Replace each pixel of the z-buffer `depth` by the tent-weighted mean of the points on its surface, or by 0."""
    height, width = depth.shape
    sums = np.zeros((height, width, 2), np.float32)  # of the weighted offsets from `depth`, and of the weights
    for index in range(projected.shape[1]):
        u, v, z = projected[0, index], projected[1, index], projected[2, index]
        if z > 0:
            left, right = _get_pixel_range(u, radius_px, width)
            top, bottom = _get_pixel_range(v, radius_px, height)
            for row in range(top, bottom):
                row_weight = radius_px - abs(row - v)
                for column in range(left, right):
                    offset = z - depth[row, column]
                    if abs(offset) < relative_thickness * z:
                        weight = row_weight * (radius_px - abs(column - u))
                        sums[row, column, 0] += weight * offset
                        sums[row, column, 1] += weight
    for row in range(height):
        for column in range(width):
            weight = sums[row, column, 1]
            depth[row, column] = depth[row, column] + sums[row, column, 0] / weight if weight > 0 else 0.0
