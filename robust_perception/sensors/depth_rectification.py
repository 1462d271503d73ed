"""Validation of a depth image, its resampling to a rectified image's pixel grid, and the estimation of its noise."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robust_perception.array_types import Float32Array
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.jit.compilation import kernel
from robust_perception.sensors.depth_image import DepthImage
from robust_perception.sensors.rectification import RectifiedImage

MAX_DEPTH_M = 1e7  # Larger values are placeholders for "no return". Depth in millimetres stays below it.
MAX_INTERPOLATED_SLOPE = 4.0  # Adjacent pixels that differ by more pixel widths are on different surfaces.
NOISE_BLOCK_COUNT = 1200
NOISE_BLOCK_SIDE = 4  # Samples.
NOISE_SAMPLE_SPACING_PX = 4  # In rectified pixels. A block must span more than a stereo matcher's window.
NOISE_QUANTILE = 0.35  # Of the blocks' residuals. The other blocks may contain creases and jumps.
UNIT_NOISE_QUANTILE = 0.90  # That quantile for white noise of sigma 1, with 13 degrees of freedom.
MIN_RELATIVE_NOISE = 2e-4  # Below it, errors that a local plane absorbs, such as interreflection, exceed the noise.


def validate_depth(depth: NDArray[Any], camera: Camera) -> Float32Array:
    """Return `depth` as contiguous float32. Raises InputError unless it is floating-point and of the camera's size."""
    depth = np.asarray(depth)
    if depth.dtype.kind != "f":
        raise InputError(
            f"depth has dtype {depth.dtype}. Give floating-point metres: for 16-bit millimetres, depth * 0.001."
        )
    expected_shape = (camera.height, camera.width)
    if depth.shape not in (expected_shape, (*expected_shape, 1)):
        raise InputError(
            f"depth has the shape {depth.shape}, but the camera's images have {expected_shape}. "
            "Register the depth to this camera's pixel grid."
        )
    return np.require(depth.reshape(expected_shape), np.float32, ["C", "W"])


def rectify_depth(depth: NDArray[Any], camera: Camera, image: RectifiedImage) -> DepthImage:
    """Resample `depth`, z in metres on the pixel grid of `camera` (0 or NaN where invalid), to that of `image`."""
    source = validate_depth(depth, camera)
    map_u, map_v = build_source_maps(camera, image.pinhole)
    depths = resample_depth(source, map_u, map_v, MAX_INTERPOLATED_SLOPE / camera.focal)
    spacing_px = round(NOISE_SAMPLE_SPACING_PX / image.scale)
    return DepthImage(depths, image.pinhole, estimate_relative_noise(source, spacing_px))


def crop_depth(depth: DepthImage, pinhole: Pinhole) -> DepthImage:
    """Crop `depth` to `pinhole`, which is a window of its pixel grid."""
    left = round(depth.pinhole.cx - pinhole.cx)
    top = round(depth.pinhole.cy - pinhole.cy)
    window = depth.depths[top : top + pinhole.height, left : left + pinhole.width]
    return DepthImage(np.ascontiguousarray(window), pinhole, depth.relative_noise)


def estimate_relative_noise(depths: Float32Array, spacing_px: int) -> float:
    """Estimate sigma / depth from the residuals of planes fitted to small blocks, and from the quantisation step."""
    height, width = depths.shape
    rows, columns = np.indices((NOISE_BLOCK_SIDE, NOISE_BLOCK_SIDE)).reshape(2, -1)
    span = (NOISE_BLOCK_SIDE - 1) * spacing_px
    step = max(int(np.sqrt(height * width / NOISE_BLOCK_COUNT)), 1)
    corners = np.add.outer(np.arange(0, height - span, step) * width, np.arange(0, width - span, step)).ravel()
    blocks = depths.take(np.add.outer(corners, (rows * width + columns) * spacing_px)).astype(float)
    is_valid = (blocks > 0) & (blocks < MAX_DEPTH_M)
    if not is_valid.any():
        return MIN_RELATIVE_NOISE
    steps = np.diff(np.unique(blocks[is_valid]))
    quantization_noise = np.quantile(steps, 0.25) / np.sqrt(12) / np.median(blocks[is_valid]) if len(steps) else 0.0
    inverse_depths = 1 / blocks[is_valid.all(axis=1)]  # Linear in the pixel coordinates on a plane.
    if not len(inverse_depths):
        return float(max(quantization_noise, MIN_RELATIVE_NOISE))
    plane_basis = np.linalg.qr(np.column_stack([np.ones(len(rows)), rows, columns]))[0]
    residuals = inverse_depths - inverse_depths @ plane_basis @ plane_basis.T
    sigmas = np.sqrt((residuals**2).sum(axis=1) / (len(rows) - 3)) / inverse_depths.mean(axis=1)
    return float(max(np.quantile(sigmas, NOISE_QUANTILE) / UNIT_NOISE_QUANTILE, quantization_noise, MIN_RELATIVE_NOISE))


@lru_cache(maxsize=2)
def build_source_maps(camera: Camera, pinhole: Pinhole) -> tuple[Float32Array, Float32Array]:
    """Return the camera pixels u and v of each pixel of `pinhole`. u is NaN outside the lens model's valid range."""
    map_u, map_v = np.empty((2, pinhole.height, pinhole.width), np.float32)
    slopes = (np.arange(pinhole.width) - pinhole.cx) / pinhole.focal
    for rows in np.array_split(np.arange(pinhole.height), pinhole.height // 64 + 1):  # Keeps the temporaries small.
        x, y = np.meshgrid(slopes, (rows - pinhole.cy) / pinhole.focal)
        with np.errstate(all="ignore"):
            u, map_v[rows] = camera.project_normalized(x, y)
            map_u[rows] = np.where(np.hypot(x, y) <= camera.max_slope, u, np.nan)
    return map_u, map_v


@kernel
def resample_depth(
    source: Float32Array, map_u: Float32Array, map_v: Float32Array, max_relative_step: float
) -> Float32Array:
    """Interpolate bilinearly where four pixels lie on one surface, and take the nearest pixel elsewhere."""
    height, width = source.shape
    depths = np.zeros(map_u.shape, np.float32)
    for row in range(depths.shape[0]):
        for column in range(depths.shape[1]):
            u, v = map_u[row, column], map_v[row, column]
            if not (-0.5 < u < width - 0.5 and -0.5 < v < height - 0.5):
                continue
            nearest = source[np.uint32(v + 0.5), np.uint32(u + 0.5)]
            if not 0 < nearest < MAX_DEPTH_M:
                continue
            depths[row, column] = nearest
            left, top = int(u), int(v)
            if (u == left and v == top) or min(u, v) < 0 or left + 1 >= width or top + 1 >= height:
                continue
            a, b, c, d = source[top, left], source[top, left + 1], source[top + 1, left], source[top + 1, left + 1]
            mean_step = (abs(a - nearest) + abs(b - nearest) + abs(c - nearest) + abs(d - nearest)) / 2
            if mean_step < max_relative_step * nearest:
                upper = a + (b - a) * (u - left)
                lower = c + (d - c) * (u - left)
                depths[row, column] = upper + (lower - upper) * (v - top)
    return depths
