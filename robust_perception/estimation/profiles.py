"""Intensity profiles across a model's edges, binned from the pixels without interpolation."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import FloatArray, UInt8Array
from robust_perception.jit.compilation import kernel, kernel_no_alloc

HALF_LENGTH_PX = 6  # pixels on each side of the model's edge
STRIP_WIDTH_PX = 6.0  # pixels along the edge, for the final measurement
BIN_COUNT = 2 * HALF_LENGTH_PX + 1


class Profiles(NamedTuple):
    """For each sample, the pixels of a strip along its normal, averaged in bins one pixel wide."""

    positions: FloatArray  # (n, BIN_COUNT) the mean distance of a bin's pixels along the normal
    levels: FloatArray  # (n, BIN_COUNT) their mean intensity; in colour, along the direction of maximum contrast
    counts: FloatArray  # (n, BIN_COUNT) 0 throughout where the strip leaves the image or contains a masked pixel


@kernel
def extract_profiles(
    image: UInt8Array, valid_mask: UInt8Array, pixels: FloatArray, normals: FloatArray, width_px: float
) -> Profiles:
    """Sample a strip along each of `normals`, centred on `pixels`. `valid_mask` has the image's size, or is empty."""
    sample_count = len(pixels)
    channel_count = image.shape[2]
    profiles = Profiles(
        np.zeros((sample_count, BIN_COUNT)), np.zeros((sample_count, BIN_COUNT)), np.zeros((sample_count, BIN_COUNT))
    )
    sums = np.zeros((channel_count, BIN_COUNT))
    for i in range(sample_count):
        u = pixels[i, 0]
        v = pixels[i, 1]
        du = normals[i, 0]
        dv = normals[i, 1]
        if not _is_strip_valid(image, valid_mask, u, v, du, dv, width_px):
            continue
        sums[:] = 0.0
        half_height = _compute_extent(dv, du, width_px)
        for y in range(int(v - half_height) + 1, int(v + half_height) + 1):
            first, last = _clip_range(du, (y - v) * dv, HALF_LENGTH_PX + 0.499, -np.inf, np.inf)
            first, last = _clip_range(-dv, (y - v) * du, width_px / 2, first, last)
            for x in range(int(u + first) + 1, int(u + last) + 1):
                normal_offset = (x - u) * du + (y - v) * dv
                k = int(normal_offset + HALF_LENGTH_PX + 0.5)
                profiles.positions[i, k] += normal_offset
                profiles.counts[i, k] += 1
                for channel in range(channel_count):
                    sums[channel, k] += image[y, x, channel]
        _average_bins(sums, profiles.positions[i], profiles.levels[i], profiles.counts[i])
    return profiles


@kernel_no_alloc
def _clip_range(slope: float, start: float, bound: float, first: float, last: float) -> tuple[float, float]:
    """Intersect the interval from `first` to `last` with the x for which |start + slope * x| < bound."""
    inverse_slope = 1 / slope if abs(slope) > 1e-6 else 1e6
    center = -start * inverse_slope
    radius = bound * abs(inverse_slope)
    return max(first, center - radius), min(last, center + radius)


@kernel_no_alloc
def _compute_extent(du: float, dv: float, width_px: float) -> float:
    """Return half of the strip's extent along the image axis on which its normal has the component `du`."""
    return abs(du) * (HALF_LENGTH_PX + 0.5) + abs(dv) * width_px / 2


@kernel_no_alloc
def _is_strip_valid(
    image: UInt8Array, valid_mask: UInt8Array, u: float, v: float, du: float, dv: float, width_px: float
) -> bool:
    half_u = _compute_extent(du, dv, width_px)
    half_v = _compute_extent(dv, du, width_px)
    if not (half_u <= u < image.shape[1] - 1 - half_u and half_v <= v < image.shape[0] - 1 - half_v):
        return False
    for side in range(-1, 2):
        if (
            valid_mask.size
            and not valid_mask[int(v + side * HALF_LENGTH_PX * dv + 0.5), int(u + side * HALF_LENGTH_PX * du + 0.5)]
        ):
            return False
    return True


@kernel_no_alloc
def _average_bins(sums: FloatArray, positions: FloatArray, levels: FloatArray, counts: FloatArray) -> None:
    """Divide the sums by `counts`, and project the channels on the unit vector of maximum contrast."""
    squared_norm = 0.0
    for k in range(BIN_COUNT):
        positions[k] = positions[k] / counts[k] if counts[k] else k - HALF_LENGTH_PX
    for channel in range(len(sums)):
        contrast = 1e-6
        for k in range(BIN_COUNT):
            sums[channel, k] /= max(counts[k], 1.0)
        for k in range(1, 4):
            contrast += sums[channel, HALF_LENGTH_PX + k] - sums[channel, HALF_LENGTH_PX - k]
        squared_norm += contrast * contrast
        for k in range(BIN_COUNT):
            levels[k] += contrast * sums[channel, k]
    scale = (1.0 if levels[HALF_LENGTH_PX] >= 0 else -1.0) / np.sqrt(squared_norm)
    for k in range(BIN_COUNT):
        levels[k] *= scale
