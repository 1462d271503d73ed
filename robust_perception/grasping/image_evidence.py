"""What an intensity image shows beside the detected parts: the bin's walls, and clutter.

A wall is a straight edge that is longer than a part, with all greens on one side. Clutter is any unexplained edge.
"""

from typing import NamedTuple

import cv2
import numpy as np

from robust_perception.array_types import BoolArray, Float32Array, FloatArray, UInt8Array
from robust_perception.geometry.directions import normalize_vectors

DOWNSCALE_FACTOR = 2  # The structures are large, and the Hough transform is slow.
MIN_LINE_LENGTH_DIAMETERS = 1.1
MAX_LINE_GAP_DIAMETERS = 0.12
WALL_RAMP_WIDTH_DIAMETERS = 0.25  # A line may be the rim of a wall whose foot is nearer to the parts.
CLUTTER_RAMP_WIDTH_DIAMETERS = 0.25  # Most points of a part are this near to one of its edges.
MIN_VOTE_FRACTION = 0.6  # Of the minimum line length.
EDGE_THRESHOLD_MEDIANS = (2.5, 5.0)  # Canny's thresholds, in median gradient magnitudes.
MIN_MEDIAN_GRADIENT = 2.0  # Of a Sobel filter on 8 bits: the quantisation noise.


class ImageEvidence(NamedTuple):
    """Both maps (height, width) fall from 1 to 0 with the distance from their cause."""

    wall_fractions: Float32Array  # of a wall's height: 1 beyond its line
    clutter: Float32Array  # 1 on an unexplained edge


def extract_image_evidence(
    gray: UInt8Array, part_mask: BoolArray, green_centers: FloatArray, diameter_px: float
) -> ImageEvidence:
    """`part_mask` covers the detected parts and their edges. `green_centers` (n, 2) are in pixels."""
    coarse_mask = part_mask[::DOWNSCALE_FACTOR, ::DOWNSCALE_FACTOR]
    coarse_gray = np.asarray(cv2.resize(gray, coarse_mask.shape[::-1], interpolation=cv2.INTER_AREA), np.uint8)
    coarse_diameter_px = diameter_px / DOWNSCALE_FACTOR
    edges = np.where(coarse_mask, np.uint8(0), _detect_edges(coarse_gray))
    interior = _find_bin_interior(edges, green_centers / DOWNSCALE_FACTOR, coarse_diameter_px)
    return ImageEvidence(
        _compute_ramp(interior, WALL_RAMP_WIDTH_DIAMETERS * coarse_diameter_px, gray.shape),
        _compute_ramp(~edges, CLUTTER_RAMP_WIDTH_DIAMETERS * coarse_diameter_px, gray.shape),
    )


def _detect_edges(gray: UInt8Array) -> UInt8Array:
    """Apply Canny's detector with thresholds relative to the noise, because a dark bin's edges are faint."""
    gradient_x, gradient_y = cv2.spatialGradient(gray)
    noise = max(float(np.median(np.hypot(gradient_x[::2, ::2], gradient_y[::2, ::2]))), MIN_MEDIAN_GRADIENT)
    low, high = (noise * factor for factor in EDGE_THRESHOLD_MEDIANS)
    return np.asarray(cv2.Canny(gradient_x, gradient_y, low, high, L2gradient=True))


def _find_bin_interior(edges: UInt8Array, green_centers: FloatArray, diameter_px: float) -> UInt8Array:
    """Return a mask that is 0 beyond each wall's line."""
    min_length_px = MIN_LINE_LENGTH_DIAMETERS * diameter_px
    min_vote_count = int(MIN_VOTE_FRACTION * min_length_px) + 1
    segments = cv2.HoughLinesP(
        edges, 1, np.pi / 180, min_vote_count, None, min_length_px, MAX_LINE_GAP_DIAMETERS * diameter_px
    )
    interior = np.ones(edges.shape, np.uint8)
    if segments is None:
        return interior
    starts, ends = segments.reshape(-1, 2, 2).transpose(1, 0, 2)
    tangents = sum(edges.shape) * normalize_vectors((ends - starts).astype(float))  # Longer than the image.
    normals = tangents[:, ::-1] * [-1, 1]
    sides = np.sign(green_centers @ normals.T - np.sum(starts * normals, axis=1))
    outwards = -sides[0, :, None] * normals
    half_planes = np.stack([-tangents, tangents, outwards + tangents, outwards - tangents], axis=1) + starts[:, None]
    for half_plane in half_planes[np.all(sides == sides[0], axis=0)].astype(np.int32):
        cv2.fillConvexPoly(interior, half_plane, (0,))
    return interior


def _compute_ramp(mask: UInt8Array, width_px: float, output_shape: tuple[int, ...]) -> Float32Array:
    """Return 1 at the zeros of `mask`, falling to 0 at `width_px` from them, and resized to `output_shape`."""
    distances = np.minimum(cv2.distanceTransform(mask, cv2.DIST_L2, 3), np.float32(width_px))
    return np.asarray(cv2.resize(1 - distances / np.float32(width_px), output_shape[::-1]), np.float32)
