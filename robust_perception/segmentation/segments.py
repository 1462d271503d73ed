"""Splitting of edgel chains into line and arc segments."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, Int32Array
from robust_perception.jit.compilation import kernel
from robust_perception.segmentation.edgels import UNIT_SNR_POSITION_SIGMA_PX, Edgels

MAX_CHORD_DISTANCE_PX = 0.8  # A piece is straight if no edgel is further from its chord.
MIN_ARC_COSINE = 0.8  # Pieces that meet at more than 37 degrees are separate segments.
MAX_ARC_LENGTH_RATIO = 2.5  # Consecutive pieces of one arc differ in length by less than this factor.
SALIENT_EDGEL_COUNT = 24.0  # A segment of this length and of SALIENT_GRADIENT_SNR has salience 1.
SALIENT_GRADIENT_SNR = 14.0
ARC_EDGELS_PER_RAD = 8  # Added to an arc's length in its salience, so that a small hole is salient.
MAX_CONTRAST_FACTOR = 1.3  # Limits how far contrast compensates for length in the salience.
NOISE_CORRELATION_EDGELS = 3.5  # Correlation length of the position noise along a chain.


class Segments(NamedTuple):
    """Runs of edgels that are straight, or that curve in one direction like an ellipse."""

    spans: Int32Array  # (k, 2) edgel index range [start, end)
    arc_angles: Float32Array  # (k,) total change of direction in radians; 0 for a line
    sigmas: Float32Array  # (k,) pixels: standard deviation along the normal, at the midpoint, due to image noise
    saliences: Float32Array  # (k,) from 0 (like texture or noise) to 1, by length and contrast
    boxes: Float32Array  # (k, 4) bounding box: centre u, centre v, half width, half height
    edgel_segment_ids: Int32Array  # (n,) each edgel's segment


@kernel
def find_segments(edgels: Edgels) -> Segments:
    """Split each chain into straight pieces (Ramer's method), and merge consecutive pieces of one arc."""
    pixels = edgels.pixels
    edgel_count = len(pixels)
    spans = np.empty((edgel_count, 2), np.int32)
    arc_angles = np.zeros(edgel_count, np.float32)
    end_stack = np.empty(edgel_count + 1, np.int32)
    segment = -1
    for chain in range(len(edgels.chain_offsets) - 1):
        start = edgels.chain_offsets[chain]
        depth = 0
        end_stack[0] = edgels.chain_offsets[chain + 1] - 1
        previous_du = previous_dv = previous_length = 0.0
        while depth >= 0:
            end = end_stack[depth]
            split_index = _find_split_index(pixels, start, end)
            if split_index >= 0:
                depth += 1
                end_stack[depth] = split_index
                continue
            du, dv = pixels[end, 0] - pixels[start, 0], pixels[end, 1] - pixels[start, 1]
            length = np.sqrt(du * du + dv * dv) + 1e-6
            du, dv = du / length, dv / length
            cosine = du * previous_du + dv * previous_dv
            sine = dv * previous_du - du * previous_dv
            has_similar_length = max(length, previous_length) < MAX_ARC_LENGTH_RATIO * min(length, previous_length)
            if cosine > MIN_ARC_COSINE and has_similar_length and sine * arc_angles[segment] >= 0:
                arc_angles[segment] += np.arcsin(sine)
            else:
                segment += 1
                spans[segment, 0] = start
            spans[segment, 1] = end + (depth == 0)
            start = end
            depth -= 1
            previous_du, previous_dv = du, dv
            previous_length = length
    return _build_segments(edgels, spans[: segment + 1], arc_angles[: segment + 1])


@kernel
def _build_segments(edgels: Edgels, spans: Int32Array, arc_angles: Float32Array) -> Segments:
    """Compute the sigma, salience and bounding box of each span."""
    segment_count = len(spans)
    pixels = edgels.pixels
    edgel_segment_ids = np.empty(len(pixels), np.int32)
    sigmas = np.empty(segment_count, np.float32)
    saliences = np.empty(segment_count, np.float32)
    boxes = np.empty((segment_count, 4), np.float32)
    for i in range(segment_count):
        information = 0.0
        for edgel in range(spans[i, 0], spans[i, 1]):
            edgel_segment_ids[edgel] = i
            information += edgels.strengths[edgel] ** 2
        sigmas[i] = UNIT_SNR_POSITION_SIGMA_PX * np.sqrt(NOISE_CORRELATION_EDGELS / information)
        for axis in range(2):
            minimum = maximum = pixels[spans[i, 0], axis]
            for edgel in range(spans[i, 0], spans[i, 1], 3):
                minimum = min(minimum, pixels[edgel, axis])
                maximum = max(maximum, pixels[edgel, axis])
            boxes[i, axis] = (minimum + maximum) / 2
            boxes[i, 2 + axis] = (maximum - minimum) / 2
        length = spans[i, 1] - spans[i, 0]
        contrast_factor = min(np.sqrt(np.sqrt(information / length) / SALIENT_GRADIENT_SNR), MAX_CONTRAST_FACTOR)
        length_factor = np.sqrt((length + ARC_EDGELS_PER_RAD * abs(arc_angles[i])) / SALIENT_EDGEL_COUNT)
        saliences[i] = min(length_factor * contrast_factor, 1.0)
    return Segments(spans, arc_angles, sigmas, saliences, boxes, edgel_segment_ids)


@kernel
def _find_split_index(pixels: Float32Array, start: int, end: int) -> int:
    """Return the edgel furthest from the chord between edgels `start` and `end`, or -1 if the piece is straight."""
    du, dv = pixels[end, 0] - pixels[start, 0], pixels[end, 1] - pixels[start, 1]
    chord_length = np.sqrt(du * du + dv * dv)
    if chord_length < 2 and end - start > 4:  # A closed chain has no usable chord.
        return (start + end) // 2
    split_index = -1
    max_scaled_distance = MAX_CHORD_DISTANCE_PX * chord_length
    for i in range(start + 2, end - 1):
        scaled_distance = abs((pixels[i, 0] - pixels[start, 0]) * dv - (pixels[i, 1] - pixels[start, 1]) * du)
        if scaled_distance > max_scaled_distance:
            split_index = i
            max_scaled_distance = scaled_distance
    return split_index
