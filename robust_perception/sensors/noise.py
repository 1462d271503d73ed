"""Estimation of the sensor noise from a single image."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Int32Array, UInt8Array
from robust_perception.jit.compilation import kernel, to_int64

MIN_NOISE_SIGMA = 0.5  # Grey levels. Quantisation and compression leave this much noise in any image.
UNIT_NOISE_QUARTILE = 49.3  # The lower quartile of a block's roughness for noise of sigma 1.
SAMPLED_BLOCK_COUNT = 1500  # Each block is 10x10 pixels.
INTENSITY_BAND_COUNT = 8  # Each band has its own estimate.
MIN_BAND_BLOCK_COUNT = 10  # A band with fewer blocks is ignored.
NOMINAL_INTENSITY = 150  # At this grey level, shot noise alone may reach MAX_BAND_SIGMA_RATIO.
MAX_BAND_SIGMA_RATIO = 1.6  # Of a band's sigma to the image's. A higher estimate is attributed to texture.


class NoiseModel(NamedTuple):
    """Read and shot noise, in grey levels: variance = variance_offset + variance_slope * intensity."""

    sigma: float  # estimated over all intensities
    variance_offset: float
    variance_slope: float


@kernel
def estimate_noise(pixels: UInt8Array) -> NoiseModel:
    """Estimate the noise of `pixels` (height, width, channels).

    Each intensity band gives a variance, from the lower quartile of its blocks' roughness. A line is fitted to
    these variances by weighted least squares.
    """
    histograms = _build_roughness_histograms(pixels)
    sigma = _estimate_sigma(histograms[INTENSITY_BAND_COUNT])
    weight_sum = intensity_sum = square_sum = variance_sum = product_sum = 0.0
    for band in range(INTENSITY_BAND_COUNT):
        block_count = histograms[band, -1]
        weight = min(block_count, 4 * MIN_BAND_BLOCK_COUNT) * (block_count >= MIN_BAND_BLOCK_COUNT)
        intensity = 256 * ((band + 0.5) / INTENSITY_BAND_COUNT) ** 2
        variance = min(_estimate_sigma(histograms[band]), MAX_BAND_SIGMA_RATIO * sigma) ** 2
        weight_sum += weight
        intensity_sum += weight * intensity
        square_sum += weight * intensity**2
        variance_sum += weight * variance
        product_sum += weight * intensity * variance
    determinant = weight_sum * square_sum - intensity_sum**2
    if determinant < 1:
        return NoiseModel(sigma, sigma**2, 0.0)
    slope = max((weight_sum * product_sum - intensity_sum * variance_sum) / determinant, 0.0)
    slope = min(slope, (MAX_BAND_SIGMA_RATIO * sigma) ** 2 / NOMINAL_INTENSITY)
    offset = max((variance_sum - slope * intensity_sum) / weight_sum, MIN_NOISE_SIGMA**2)
    return NoiseModel(sigma, offset, slope)


@kernel
def _build_roughness_histograms(pixels: UInt8Array) -> Int32Array:
    """Return a histogram of block roughness for each intensity band, and a last one for all bands.

    The last column holds the block count. Roughness is the sum of 16 absolute Laplacians. Their differences span
    two pixels, because compression and demosaicing smooth the finest scale. Clipped blocks are skipped.
    """
    height, width, channel_count = pixels.shape
    histograms = np.zeros((INTENSITY_BAND_COUNT + 1, 2048), np.int32)
    channel = channel_count // 2
    step = max(int(np.sqrt(height * width / SAMPLED_BLOCK_COUNT)), 12)
    for top in range(2, height - 12, step):
        for left in range(2, width - 12, step):
            roughness = 0
            intensity_sum = 0
            is_unclipped = True
            for y in range(top, top + 10, 3):
                for x in range(left, left + 10, 3):
                    center = to_int64(pixels[y, x, channel])
                    horizontal_sum = to_int64(pixels[y, x - 2, channel]) + to_int64(pixels[y, x + 2, channel])
                    vertical_sum = to_int64(pixels[y - 2, x, channel]) + to_int64(pixels[y + 2, x, channel])
                    roughness += abs(horizontal_sum + vertical_sum - 4 * center)
                    intensity_sum += center
                    is_unclipped &= 0 < center < 255
            for band in (int(np.sqrt(intensity_sum / 4096) * INTENSITY_BAND_COUNT), INTENSITY_BAND_COUNT):
                histograms[band, min(roughness, 2046)] += is_unclipped
                histograms[band, -1] += is_unclipped
    return histograms


@kernel
def _estimate_sigma(histogram: Int32Array) -> float:
    """Return the noise sigma that corresponds to the lower quartile of a roughness `histogram`."""
    remaining_count = histogram[-1] / 4 - histogram[0]
    roughness = 0
    while remaining_count > 0:
        roughness += 1
        remaining_count -= histogram[roughness]
    return max(roughness / UNIT_NOISE_QUARTILE, MIN_NOISE_SIGMA)
