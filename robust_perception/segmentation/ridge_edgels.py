"""Edgels on the ridges of the edge network's output, linked into chains without regard to contrast polarity."""

import numpy as np

from robust_perception.array_types import Float32Array, Int32Array
from robust_perception.jit.compilation import kernel
from robust_perception.segmentation.edge_field import DOUBLE_COSINE_PLANE, DOUBLE_SINE_PLANE, EdgeField
from robust_perception.segmentation.edgels import MIN_CHAIN_EDGEL_COUNT, Edgels

MIN_PEAK_LOGIT = -2.4  # A ridge height of 0.08. Faint edges are kept, and get a low salience.
MIN_CHAIN_PROBABILITY_SUM = 1.5
RIDGE_AREA_PX = 1.72  # The sum of three pixels across a certain edge's ridge. An uncertain position widens the ridge.
BORDER_PX = 3
LINK_RADIUS_PX = 2  # Links bridge one missing peak.
MIN_LINK_COSINE = 0.7  # Between the normals of linked peaks.
LATERAL_LINK_COST = 3.0  # Weight of the squared offset across the edge, relative to that along it.
MAX_LINK_COST = 9.5

# Columns of the peak table.
U_COLUMN, V_COLUMN, NORMAL_U_COLUMN, NORMAL_V_COLUMN, PROBABILITY_COLUMN = range(5)
COLUMN_COUNT = 5


@kernel
def find_ridge_peaks(field: EdgeField) -> Float32Array:
    """Return the (n, COLUMN_COUNT) maxima across the ridges, in raster order and in the field's pixels."""
    logits = field.logits
    height, width = logits.shape
    peaks = np.empty((width * height, COLUMN_COUNT), np.float32)
    peak_count = 0
    for y in range(BORDER_PX, height - BORDER_PX):
        for x in range(BORDER_PX, width - BORDER_PX):
            center = logits[y, x]
            if center < MIN_PEAK_LOGIT:
                continue
            cosine = field.directions[DOUBLE_COSINE_PLANE, y // 2, x // 2]
            sine = field.directions[DOUBLE_SINE_PLANE, y // 2, x // 2]
            dx = int(cosine >= 0)
            before, after = logits[y - 1 + dx, x - dx], logits[y + 1 - dx, x + dx]
            if center <= before or center < after:
                continue
            before, center, after = 1 / (1 + np.exp(-before)), 1 / (1 + np.exp(-center)), 1 / (1 + np.exp(-after))
            fall_before, fall_after = np.log(center / (before + 1e-9)), np.log(center / (after + 1e-9))
            offset = min(max(0.5 * (fall_before - fall_after) / (fall_before + fall_after + 1e-6), -0.49), 0.49)
            angle = 0.5 * np.arctan2(sine, cosine)
            peaks[peak_count, U_COLUMN] = x + offset * dx
            peaks[peak_count, V_COLUMN] = y + offset * (1 - dx)
            peaks[peak_count, NORMAL_U_COLUMN] = np.cos(angle)
            peaks[peak_count, NORMAL_V_COLUMN] = np.sin(angle)
            peaks[peak_count, PROBABILITY_COLUMN] = min((before + center + after) / RIDGE_AREA_PX, 1.0)
            peak_count += 1
    return peaks[:peak_count]


@kernel
def link_ridge_peaks(peaks: Float32Array, width: int, height: int, scale: float) -> Edgels:
    """Link `peaks` into chains. The edgels' strengths are probabilities.

    The peaks lie in a `width` x `height` image that was resized by `scale`. The edgels are in the pixels of the
    original image, about one pixel apart.
    """
    neighbors = _find_neighbors(peaks, width, height)
    peak_count = len(peaks)
    table = np.empty((int(2 * peak_count / scale) + 1, COLUMN_COUNT), np.float32)
    chain = np.empty((peak_count, COLUMN_COUNT), np.float32)
    chain_offsets = np.zeros(peak_count + 1, np.int32)
    visited = np.zeros(peak_count, np.bool_)
    chain_count = 0
    for seed in range(2 * peak_count):  # The first pass follows open chains from an end, the second closed ones.
        peak = seed % peak_count
        if visited[peak] or (seed < peak_count and min(neighbors[peak, 0], neighbors[peak, 1]) >= 0):
            continue
        side = int(neighbors[peak, 0] < 0)
        length = 0
        probability_sum = 0.0
        while peak >= 0 and not visited[peak]:
            visited[peak] = True
            for column in range(COLUMN_COUNT):  # All normals of a chain point to the same side of it.
                is_flipped = side == 1 and NORMAL_U_COLUMN <= column <= NORMAL_V_COLUMN
                chain[length, column] = -peaks[peak, column] if is_flipped else peaks[peak, column]
            probability_sum += peaks[peak, PROBABILITY_COLUMN]
            length += 1
            previous, peak = peak, neighbors[peak, side]
            side = int(neighbors[peak, 0] == previous)
        if length >= MIN_CHAIN_EDGEL_COUNT and probability_sum >= MIN_CHAIN_PROBABILITY_SUM:
            start = chain_offsets[chain_count]
            chain_count += 1
            chain_offsets[chain_count] = start + int((length - 1) / scale) + 1
            _resample_chain(chain[:length], scale, table[start : chain_offsets[chain_count]])
    table = table[: chain_offsets[chain_count]]
    pixels = table[:, U_COLUMN : V_COLUMN + 1].copy()
    normals = table[:, NORMAL_U_COLUMN : NORMAL_V_COLUMN + 1].copy()
    return Edgels(pixels, normals, table[:, PROBABILITY_COLUMN].copy(), chain_offsets[: chain_count + 1])


@kernel
def _find_neighbors(peaks: Float32Array, width: int, height: int) -> Int32Array:
    """Return each peak's (n, 2) neighbours to the right and left of its normal, or -1. Links are mutual."""
    peak_count = len(peaks)
    grid = np.full((height, width), -1, np.int32)
    nearest = np.full((peak_count, 2), -1, np.int32)
    costs = np.full((peak_count, 2), MAX_LINK_COST)
    for i in range(peak_count):
        x, y = int(peaks[i, U_COLUMN] + 0.5), int(peaks[i, V_COLUMN] + 0.5)
        normal_u, normal_v = peaks[i, NORMAL_U_COLUMN], peaks[i, NORMAL_V_COLUMN]
        for row in range(y - LINK_RADIUS_PX, y + 1):  # The grid holds only the earlier peaks.
            for column in range(x - LINK_RADIUS_PX, x + LINK_RADIUS_PX + 1):
                j = grid[row, column]
                if j < 0:
                    continue
                cosine = normal_u * peaks[j, NORMAL_U_COLUMN] + normal_v * peaks[j, NORMAL_V_COLUMN]
                if abs(cosine) < MIN_LINK_COSINE:
                    continue
                du, dv = peaks[j, U_COLUMN] - peaks[i, U_COLUMN], peaks[j, V_COLUMN] - peaks[i, V_COLUMN]
                along = du * normal_v - dv * normal_u
                cost = along**2 + LATERAL_LINK_COST * (du * normal_u + dv * normal_v) ** 2
                side = int(along < 0)
                other_side = side if cosine < 0 else 1 - side
                if cost < costs[i, side]:
                    nearest[i, side] = j
                    costs[i, side] = cost
                if cost < costs[j, other_side]:
                    nearest[j, other_side] = i
                    costs[j, other_side] = cost
        grid[y, x] = i
    neighbors = np.full((peak_count, 2), -1, np.int32)
    for i in range(peak_count):
        for side in range(2):
            j = nearest[i, side]
            if j >= 0 and (nearest[j, 0] == i or nearest[j, 1] == i):
                neighbors[i, side] = j
    return neighbors


@kernel
def _resample_chain(chain: Float32Array, scale: float, output: Float32Array) -> None:
    """Fill `output` with evenly spaced rows of `chain`, smoothed by a quadratic B-spline and divided by `scale`."""
    last = len(chain) - 1
    for i in range(len(output)):
        position = i * last / (len(output) - 1)
        index = int(position + 0.5)
        previous, following = max(index - 1, 0), min(index + 1, last)
        previous_weight, following_weight = 0.5 * (index - position + 0.5) ** 2, 0.5 * (position - index + 0.5) ** 2
        for column in range(COLUMN_COUNT):
            value = chain[index, column]
            correction = previous_weight * (chain[previous, column] - value)
            output[i, column] = value + correction + following_weight * (chain[following, column] - value)
        norm = np.sqrt(output[i, NORMAL_U_COLUMN] ** 2 + output[i, NORMAL_V_COLUMN] ** 2)
        for axis in range(2):
            output[i, U_COLUMN + axis] = (output[i, U_COLUMN + axis] + 0.5) / scale - 0.5
            output[i, NORMAL_U_COLUMN + axis] /= norm
