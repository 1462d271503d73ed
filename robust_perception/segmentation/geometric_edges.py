"""The edge map of recognition: the ridges of the edge network, as edgels and segments."""

import numpy as np

from robust_perception.array_types import UInt8Array
from robust_perception.segmentation.edge_field import OUTLINE_U_PLANE, OUTLINE_V_PLANE, EdgeField
from robust_perception.segmentation.edgels import MIN_GRADIENT_SNR
from robust_perception.segmentation.ridge_edgels import U_COLUMN, V_COLUMN, find_ridge_peaks, link_ridge_peaks
from robust_perception.segmentation.scanline_index import build_scanline_index
from robust_perception.segmentation.segmenter import EdgeMap
from robust_perception.segmentation.segments import find_segments
from robust_perception.sensors.noise import estimate_noise

# The network allows for a fillet, so it puts a sharp outline this far outside. Training measures sharp outlines.
OUTLINE_BIAS_PX = 0.35
CERTAIN_EDGE_STRENGTH = 35.0  # An edgel of probability 1 counts like a gradient of this signal-to-noise ratio.


def detect_geometric_edges(field: EdgeField, pixels: UInt8Array, valid_mask: UInt8Array | None = None) -> EdgeMap:
    """Trace the `field` of `pixels` (height, width, 1 or 3), except where `valid_mask` (height, width) is 0.

    The edgels' strengths encode the network's probability, and their normals have no polarity.
    """
    height, width, _ = pixels.shape
    peaks = find_ridge_peaks(field)
    if valid_mask is not None:
        columns, rows = ((peaks[:, U_COLUMN : V_COLUMN + 1] + 0.5) / field.scale).astype(int).T
        peaks = peaks[valid_mask[rows, columns] > 0]
    edgels = link_ridge_peaks(peaks, field.logits.shape[1], field.logits.shape[0], field.scale)
    strengths = MIN_GRADIENT_SNR + (CERTAIN_EDGE_STRENGTH - MIN_GRADIENT_SNR) * edgels.strengths**2
    columns, rows = ((edgels.pixels + 0.5) * (field.scale / 2)).astype(int).T
    outline_normals = field.directions[OUTLINE_U_PLANE : OUTLINE_V_PLANE + 1, rows, columns].T
    positions = edgels.pixels - OUTLINE_BIAS_PX / field.scale * outline_normals.clip(-1, 1)
    edgels = edgels._replace(pixels=np.ascontiguousarray(positions, np.float32), strengths=strengths.astype(np.float32))
    segments = find_segments(edgels)
    scanline_index = build_scanline_index(edgels, segments, width, height)
    return EdgeMap(edgels, segments, scanline_index, estimate_noise(pixels), pixels)
