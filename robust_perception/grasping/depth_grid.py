"""The coarse pinhole grid in which free space is computed, and resampling of images to it."""

from functools import lru_cache

import cv2
import numpy as np

from robust_perception.array_types import Float32Array, ImageArray, Int32Array, UInt8Array
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.jit.compilation import kernel
from robust_perception.sensors.rectification import convert_to_uint8
from robust_perception.sensors.view import View

MAX_GRID_SIDE_PX = 800


def make_grid_pinhole(camera: Camera, cell_size: float, distance: float) -> Pinhole:
    """Return a pinhole with the camera's field of view, whose pixels are about `cell_size` wide at `distance`."""
    min_factor = -(-max(camera.width, camera.height) // MAX_GRID_SIDE_PX)
    factor = max(round(cell_size * camera.focal / distance), min_factor)
    factor = min(factor, camera.width, camera.height)
    cx, cy = (camera.cx + 0.5) / factor - 0.5, (camera.cy + 0.5) / factor - 0.5
    return Pinhole(camera.focal / factor, cx, cy, camera.width // factor, camera.height // factor)


def resample_depth(view: View, pinhole: Pinhole) -> Float32Array:
    """Return the minimum valid depth within each pixel of `pinhole`, in the lens frame; infinite if there is none."""
    camera = view.camera
    depth = np.require(view.depth, np.float32, ["C", "W"])
    if depth.shape != (camera.height, camera.width):
        raise InputError(f"depth has shape {depth.shape}; expected the camera's ({camera.height}, {camera.width}).")
    window_size = round(camera.focal / pinhole.focal)
    window_origins, depth_offset, depth_scales = _build_resampling_maps(camera, pinhole, window_size)
    return np.asarray((_pool_minimum(depth, window_origins, window_size) - depth_offset) * depth_scales)


def resample_image(image: ImageArray, camera: Camera, pinhole: Pinhole) -> UInt8Array:
    """Return the mean grey level within each pixel of `pinhole`."""
    pixels = convert_to_uint8(image)
    gray = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) if pixels.shape[2] == 3 else pixels[..., 0]
    window_size = round(camera.focal / pinhole.focal)
    window_origins = _build_resampling_maps(camera, pinhole, window_size)[0].astype(np.float32)
    window_means = cv2.blur(gray, (window_size, window_size), anchor=(0, 0))
    return np.asarray(cv2.remap(window_means, window_origins, None, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE))


@lru_cache(maxsize=8)
def _build_resampling_maps(
    camera: Camera, pinhole: Pinhole, window_size: int
) -> tuple[Int32Array, np.float32, Float32Array]:
    """Return each window's top left camera pixel (h, w, 2), and the offset and factors from camera to lens depth."""
    x, y = np.meshgrid(np.arange(pinhole.width) - pinhole.cx, np.arange(pinhole.height) - pinhole.cy)
    x, y = x / pinhole.focal, y / pinhole.focal
    window_origins = np.rint(np.stack(camera.project_normalized(x, y), axis=-1) - (window_size - 1) / 2)
    window_origins[np.hypot(x, y) > camera.max_slope] = -window_size
    camera_from_lens = camera.lens_from_camera.inverse()
    weights = camera_from_lens.rotation[2]
    depth_scales = 1 / (weights[0] * x + weights[1] * y + weights[2])
    return window_origins.astype(np.int32), np.float32(camera_from_lens.translation[2]), depth_scales.astype(np.float32)


@kernel
def _pool_minimum(depth: Float32Array, window_origins: Int32Array, window_size: int) -> Float32Array:
    pooled = np.empty(window_origins.shape[:2], np.float32)
    infinity = np.float32(np.inf)
    for y in range(pooled.shape[0]):
        for x in range(pooled.shape[1]):
            left, top = window_origins[y, x, 0], window_origins[y, x, 1]
            minimum = infinity
            for row in range(max(top, 0), min(top + window_size, depth.shape[0])):
                for column in range(max(left, 0), min(left + window_size, depth.shape[1])):
                    value = depth[np.uint32(row), np.uint32(column)]  # Unsigned indices skip the wraparound check.
                    minimum = value if 0 < value < minimum else minimum
            pooled[y, x] = minimum
    return pooled
