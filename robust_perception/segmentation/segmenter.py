"""The edge detector. Training runs it on rendered images, and recognition on camera images."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import UInt8Array
from robust_perception.jit.parallel import parallel_map
from robust_perception.segmentation.edgels import Edgels, find_peaks, link_edgels
from robust_perception.segmentation.scanline_index import ScanlineIndex, build_scanline_index
from robust_perception.segmentation.segments import Segments, find_segments
from robust_perception.sensors.noise import NoiseModel, estimate_noise

BAND_PIXEL_COUNT = 200_000  # Threads process horizontal bands of about this size.


class EdgeMap(NamedTuple):
    """The edges of one image."""

    edgels: Edgels
    segments: Segments
    scanline_index: ScanlineIndex
    noise: NoiseModel
    pixels: UInt8Array  # (height, width, 1 or 3) the input image


def detect_edges(pixels: UInt8Array, valid_mask: UInt8Array | None = None, thread_count: int = 1) -> EdgeMap:
    """Detect the edges of `pixels` (height, width, 1 or 3), except where `valid_mask` (height, width) is 0."""
    height, width, _ = pixels.shape
    noise = estimate_noise(pixels)
    band_height = max(BAND_PIXEL_COUNT // width, 16)
    band_peaks = parallel_map(
        lambda top: find_peaks(pixels, noise, top, top + band_height), range(0, height, band_height), thread_count
    )
    peaks = np.concatenate(band_peaks)
    if valid_mask is not None:
        peaks = peaks[valid_mask[peaks[:, 1].astype(int), peaks[:, 0].astype(int)] > 0]
    edgels = link_edgels(peaks, width)
    segments = find_segments(edgels)
    return EdgeMap(edgels, segments, build_scanline_index(edgels, segments, width, height), noise, pixels)
