"""The input planes of the edge network. They have one value for each cell of 2x2 pixels."""

import cv2
import numpy as np

from robust_perception.array_types import Float32Array, UInt8Array
from robust_perception.sensors.depth_shading import compute_filled_log_depth

INPUT_PLANE_COUNT = 8  # The luminances of the cell's four pixels, two chrominances and two depth slopes.
SIZE_MULTIPLE_PX = 16  # The stride of the network's coarsest level.
BLACK_OFFSET = 12.0  # Grey levels added before the logarithm. It limits the gain of dark noise.
MEAN_WINDOW_CELLS = 7
CONTRAST_WINDOW_CELLS = 7
MIN_CONTRAST = 0.025  # In log luminance. Added to the local contrast before the division by it.
LEVEL_GAIN = 0.5  # Of the local mean, which is added back so that the network can compare regions.
NOMINAL_LOG_LEVEL = 4.5
CHROMINANCE_GAIN = 3.0
SLOPE_LIMIT = 2.0  # Slopes are compressed into this range.
HOLE_VALUE = 2.5  # Of both slope planes where the depth is invalid. Without a depth image, both are 0.
GRAY_WEIGHTS = (0.114, 0.587, 0.299)
MIN_LUMINANCE_CONTRAST = 0.1  # Of a channel's. The network locates edges by luminance.
CONTRAST_STRIDE_PX = 8

_LOG_TABLE = np.log(np.arange(256) + BLACK_OFFSET).astype(np.float32)


def select_contrast_channels(pixels: UInt8Array) -> UInt8Array:
    """Return `pixels` (height, width, 1 or 3), or its channel with the most contrast if it has none in luminance."""
    if pixels.shape[2] == 1:
        return pixels
    samples = pixels[::CONTRAST_STRIDE_PX, ::CONTRAST_STRIDE_PX].reshape(-1, 3)
    sigmas = samples.std(axis=0)
    if (samples @ GRAY_WEIGHTS).std() >= MIN_LUMINANCE_CONTRAST * sigmas.max():
        return pixels
    return np.ascontiguousarray(pixels[..., sigmas.argmax(), None])


def compute_network_inputs(pixels: UInt8Array, depth: Float32Array | None, focal: float) -> Float32Array:
    """Return the planes (INPUT_PLANE_COUNT, height / 2, width / 2) of `pixels` (height, width, 1 or 3).

    The height and the width must be even. `depth` is (height, width).
    """
    height, width, channel_count = pixels.shape
    cell_size = (width // 2, height // 2)
    planes = np.zeros((INPUT_PLANE_COUNT, height // 2, width // 2), np.float32)
    gray = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) if channel_count == 3 else pixels[..., 0]
    luminances = planes[:4]
    for index in range(4):
        luminances[index] = cv2.LUT(gray[index // 2 :: 2, index % 2 :: 2], _LOG_TABLE)
    mean = _compute_window_mean(luminances, MEAN_WINDOW_CELLS)
    luminances -= mean
    luminances /= _compute_window_mean(np.abs(luminances), CONTRAST_WINDOW_CELLS) + MIN_CONTRAST
    luminances += LEVEL_GAIN * (mean - NOMINAL_LOG_LEVEL)
    if channel_count == 3:
        cells = cv2.resize(pixels, cell_size, interpolation=cv2.INTER_AREA)
        blue, green, red = (cv2.LUT(channel, _LOG_TABLE) for channel in cv2.split(cells))
        planes[4] = CHROMINANCE_GAIN * (blue - green)
        planes[5] = CHROMINANCE_GAIN * (red - green)
    if depth is not None and (depth > 0).any():
        surface = cv2.resize(compute_filled_log_depth(depth, focal), cell_size, interpolation=cv2.INTER_AREA)
        is_hole = cv2.resize((depth > 0).astype(np.float32), cell_size, interpolation=cv2.INTER_AREA) < 0.4
        for axis in range(2):
            slope = cv2.Sobel(surface, cv2.CV_32F, 1 - axis, axis, ksize=1, scale=1 / 4)
            planes[6 + axis] = np.where(is_hole, HOLE_VALUE, SLOPE_LIMIT * slope / (np.abs(slope) + SLOPE_LIMIT))
    return planes


def _compute_window_mean(planes: Float32Array, size: int) -> Float32Array:
    """Return the mean over all `planes` and over windows of `size` x `size` cells."""
    return np.asarray(cv2.blur(planes.mean(0), (size, size), borderType=cv2.BORDER_REPLICATE))
