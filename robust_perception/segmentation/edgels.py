"""Sub-pixel edge elements, linked into chains (after Devernay, "A Non-Maxima Suppression Method")."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, Int16Array, Int32Array, UInt8Array
from robust_perception.jit.byte_vectors import find_lowest_bit
from robust_perception.jit.compilation import kernel
from robust_perception.sensors.noise import NoiseModel

GRADIENT_NOISE_GAIN = 0.207  # Sigma of one gradient component for unit pixel noise, with the 5x5 Sobel filter.
SOBEL_GAIN = 128  # Response of that filter to a slope of one grey level per pixel.
UNIT_SNR_POSITION_SIGMA_PX = 1.5  # Sigma of a peak's position when the gradient equals its noise sigma.
MIN_GRADIENT_SNR = 3.3  # A peak needs a higher gradient signal-to-noise ratio (SNR) to be an edgel.
MIN_CHAIN_SCORE = 12.0  # A chain with a lower sum of log(SNR / MIN_GRADIENT_SNR) + 1/2 is rejected as noise.
MIN_CHAIN_EDGEL_COUNT = 5  # The filter width: a single hot pixel can produce a shorter chain.
HIGHER_FLANK_WEIGHT = 0.3  # In a peak's prominence. Below 1/2, because a second edge may lie on the higher flank.
MAX_EDGELS_PER_PIXEL = 0.25  # Only noise and fine patterns approach this density.
BORDER_PX = 5  # Within this border, the gradient filter or the flanks would extend outside the image.
FLANK_DISTANCE_PX = 3  # At this distance from its peak, the gradient of a sharp edge has decayed.


class Edgels(NamedTuple):
    """Edgels, ordered by chain."""

    pixels: Float32Array  # (n, 2) u, v
    normals: Float32Array  # (n, 2) unit vectors towards the brighter side
    strengths: Float32Array  # (n,) gradient magnitude divided by its noise sigma
    chain_offsets: Int32Array  # (k + 1,) index of each chain's first edgel, then n

    @property
    def sigmas(self) -> Float32Array:
        """The (n,) standard deviations along the normal due to image noise, in pixels."""
        return np.asarray(np.float32(UNIT_SNR_POSITION_SIGMA_PX) / self.strengths)


@kernel
def find_peaks(pixels: UInt8Array, noise: NoiseModel, start_row: int, end_row: int) -> Float32Array:
    """Find the gradient peaks of `pixels` (height, width, 1 or 3) in rows [start_row, end_row).

    Returns (n, 4) rows of (u, v, gradient in u, gradient in v) in raster order. Gradients are divided by their
    noise sigma.
    """
    height, width, channel_count = pixels.shape
    start_row = max(start_row, BORDER_PX)
    end_row = min(end_row, height - BORDER_PX)
    peaks = np.empty((int(max(end_row - start_row, 0) * width * MAX_EDGELS_PER_PIXEL) + width, 4), np.float32)
    if width <= 2 * BORDER_PX or end_row <= start_row:
        return peaks[:0]
    gradients = np.zeros((8, 3, width), np.float32)  # Ring buffer: image row y is at index y & 7.
    scratch = np.zeros((4, width * channel_count), np.int16)
    peak_flags = np.zeros((width + 7) // 8 * 8, np.uint8)
    flag_words = peak_flags.view(np.uint64)
    variances = np.empty(width, np.float32)
    variance_gain = (GRADIENT_NOISE_GAIN * SOBEL_GAIN) ** 2
    variance_offset = np.float32(variance_gain * noise.variance_offset)
    variance_slope = np.float32(variance_gain * noise.variance_slope)
    rows = pixels.reshape(height, width * channel_count)
    peak_count = 0
    for y in range(start_row - 2 * FLANK_DISTANCE_PX, end_row):
        next_y = y + FLANK_DISTANCE_PX
        _compute_gradient_row(rows, min(max(next_y, 2), height - 3), channel_count, scratch, gradients[next_y & 7])
        if y < start_row or peak_count + width > len(peaks):
            continue
        intensities = rows[y, channel_count // 2 :]
        if channel_count == 1:
            for x in range(width):
                variances[x] = variance_offset + variance_slope * np.float32(intensities[x])
        else:
            for x in range(width):
                variances[x] = variance_offset + variance_slope * np.float32(intensities[3 * x])
        _flag_peaks(gradients, y, variances, peak_flags)
        for word_index in range(len(flag_words)):
            remaining_flags = np.int64(flag_words[word_index])
            while remaining_flags:
                x = 8 * word_index + (find_lowest_bit(remaining_flags) >> 3)
                remaining_flags &= remaining_flags - 1
                du, dv = gradients[y & 7, 0, x], gradients[y & 7, 1, x]
                dx = int(abs(du) >= abs(dv))
                before = np.sqrt(gradients[(y - 1 + dx) & 7, 2, x - dx])
                after = np.sqrt(gradients[(y + 1 - dx) & 7, 2, x + dx])
                offset = 0.49 * (before - after) / (before - 2 * np.sqrt(gradients[y & 7, 2, x]) + after - 1e-3)
                peaks[peak_count, 0] = x + offset * dx
                peaks[peak_count, 1] = y + offset * (1 - dx)
                sigma = np.sqrt(variances[x])
                peaks[peak_count, 2], peaks[peak_count, 3] = du / sigma, dv / sigma
                peak_count += 1
    return peaks[:peak_count]


@kernel
def _compute_gradient_row(
    rows: UInt8Array, y: int, channel_count: int, scratch: Int16Array, output: Float32Array
) -> None:
    """Write the 5x5 Sobel gradient of row `y` to `output` (3, width) as du, dv and du^2 + dv^2.

    Each pixel uses the channel with the largest gradient magnitude.
    """
    smoothed = scratch[0]
    derivative = scratch[1]
    du, dv = scratch[2], scratch[3]
    r0, r1, r2, r3, r4 = rows[y - 2], rows[y - 1], rows[y], rows[y + 1], rows[y + 2]
    for x in range(len(smoothed)):
        smoothed[x] = np.int16(r0[x]) + np.int16(r4[x]) + 4 * (np.int16(r1[x]) + np.int16(r3[x])) + 6 * np.int16(r2[x])
        derivative[x] = np.int16(r4[x]) - np.int16(r0[x]) + 2 * (np.int16(r3[x]) - np.int16(r1[x]))
    # The horizontal filter taps: sK and dK are `smoothed` and `derivative` shifted by K pixels.
    s1, d1 = smoothed[channel_count:], derivative[channel_count:]
    d2 = derivative[2 * channel_count :]
    s3, d3 = smoothed[3 * channel_count :], derivative[3 * channel_count :]
    s4, d4 = smoothed[4 * channel_count :], derivative[4 * channel_count :]
    for x in range(len(s4)):
        du[x] = s4[x] - smoothed[x] + 2 * (s3[x] - s1[x])
        dv[x] = derivative[x] + d4[x] + 4 * (d1[x] + d3[x]) + 6 * d2[x]
    output_u, output_v = output[0, 2:-2], output[1, 2:-2]
    squared_magnitudes = output[2, 2:-2]
    if channel_count == 1:
        for x in range(len(squared_magnitudes)):
            u, v = np.float32(du[x]), np.float32(dv[x])
            output_u[x], output_v[x] = u, v
            squared_magnitudes[x] = u * u + v * v
        return
    for x in range(len(squared_magnitudes)):
        best_u = best_v = max_squared_magnitude = np.float32(0)
        for channel in range(3):
            u, v = np.float32(du[3 * x + channel]), np.float32(dv[3 * x + channel])
            if u * u + v * v > max_squared_magnitude:
                best_u, best_v = u, v
                max_squared_magnitude = u * u + v * v
        output_u[x], output_v[x] = best_u, best_v
        squared_magnitudes[x] = max_squared_magnitude


@kernel
def _flag_peaks(gradients: Float32Array, y: int, variances: Float32Array, peak_flags: UInt8Array) -> None:
    """Set `peak_flags` where row `y` has a gradient maximum along the image axis nearer to the gradient direction.

    The prominence of a peak above its flanks must also exceed MIN_GRADIENT_SNR, which rejects smooth shading of
    any slope.
    """
    row = gradients[y & 7]
    inner_flags = peak_flags[BORDER_PX:]
    inner_variances = variances[BORDER_PX:]
    du, dv = row[0, BORDER_PX:-BORDER_PX], row[1, BORDER_PX:]
    squared_magnitudes = row[2, BORDER_PX:]
    left_squares, right_squares = row[2, BORDER_PX - 1 :], row[2, BORDER_PX + 1 :]
    upper_squares, lower_squares = gradients[(y - 1) & 7, 2, BORDER_PX:], gradients[(y + 1) & 7, 2, BORDER_PX:]
    left_flanks = row[0, BORDER_PX - FLANK_DISTANCE_PX :]
    right_flanks = row[0, BORDER_PX + FLANK_DISTANCE_PX :]
    upper_flanks = gradients[(y - FLANK_DISTANCE_PX) & 7, 1, BORDER_PX:]
    lower_flanks = gradients[(y + FLANK_DISTANCE_PX) & 7, 1, BORDER_PX:]
    for x in range(len(du)):
        # Every load is unconditional, so that the loop vectorises.
        u, v = du[x], dv[x]
        center = squared_magnitudes[x]
        left, right, upper, lower = left_squares[x], right_squares[x], upper_squares[x], lower_squares[x]
        left_flank, right_flank = left_flanks[x], right_flanks[x]
        upper_flank, lower_flank = upper_flanks[x], lower_flanks[x]
        is_horizontal = abs(u) >= abs(v)
        slope = u if is_horizontal else v
        before = left if is_horizontal else upper
        after = right if is_horizontal else lower
        prominence_before = (slope - (left_flank if is_horizontal else upper_flank)) * slope
        prominence_after = (slope - (right_flank if is_horizontal else lower_flank)) * slope
        larger, smaller = max(prominence_before, prominence_after), min(prominence_before, prominence_after)
        prominence = np.float32(1 - HIGHER_FLANK_WEIGHT) * larger + np.float32(HIGHER_FLANK_WEIGHT) * smaller
        threshold = inner_variances[x] * np.float32(MIN_GRADIENT_SNR**2)
        is_prominent = prominence * abs(prominence) * center > threshold * (slope * slope) ** 2
        inner_flags[x] = (center > threshold) & is_prominent & (center > before) & (center >= after)


@kernel
def link_edgels(peaks: Float32Array, width: int) -> Edgels:
    """Link `peaks` (n, 4) of similar gradient direction into chains, and drop the chains that noise can explain."""
    successors, predecessors = _find_neighbors(peaks, width)
    peak_count = len(peaks)
    pixels = np.empty((peak_count, 2), np.float32)
    normals = np.empty((peak_count, 2), np.float32)
    strengths = np.empty(peak_count, np.float32)
    chain_offsets = np.zeros(peak_count + 1, np.int32)
    chain_peaks = np.empty(peak_count, np.int32)
    visited = np.zeros(peak_count, np.bool_)
    edgel_count = 0
    chain_count = 0
    for seed in range(2 * peak_count):  # The first pass follows open chains from their heads, the second closed ones.
        peak = seed if seed < peak_count else seed - peak_count
        if seed < peak_count and predecessors[peak] >= 0:
            continue
        length = 0
        score = 0.0
        while peak >= 0 and not visited[peak]:
            visited[peak] = True
            chain_peaks[length] = peak
            strengths[edgel_count + length] = np.sqrt(peaks[peak, 2] ** 2 + peaks[peak, 3] ** 2)
            if score < MIN_CHAIN_SCORE:
                score += 0.5 + np.log(strengths[edgel_count + length] / MIN_GRADIENT_SNR)
            peak = successors[peak]
            length += 1
        if score < MIN_CHAIN_SCORE or length < MIN_CHAIN_EDGEL_COUNT:
            continue
        for i in range(length):
            previous = chain_peaks[max(i - 1, 0)]
            current = chain_peaks[i]
            following = chain_peaks[min(i + 1, length - 1)]
            du = peaks[previous, 2] + peaks[current, 2] + peaks[following, 2]
            dv = peaks[previous, 3] + peaks[current, 3] + peaks[following, 3]
            inverse_norm = 1 / np.sqrt(du * du + dv * dv)
            pixels[edgel_count + i, 0], pixels[edgel_count + i, 1] = peaks[current, 0], peaks[current, 1]
            normals[edgel_count + i, 0], normals[edgel_count + i, 1] = du * inverse_norm, dv * inverse_norm
        edgel_count += length
        chain_count += 1
        chain_offsets[chain_count] = edgel_count
    return Edgels(
        pixels[:edgel_count], normals[:edgel_count], strengths[:edgel_count], chain_offsets[: chain_count + 1]
    )


@kernel
def _find_neighbors(peaks: Float32Array, width: int) -> tuple[Int32Array, Int32Array]:
    """Return each peak's successor and predecessor along its edge, or -1. Only mutual nearest neighbours link."""
    peak_count = len(peaks)
    nearest = np.full((2, peak_count), -1, np.int32)
    squared_distances = np.full((2, peak_count), 9.0, np.float32)
    last_peaks = np.full((2, width), -1, np.int32)  # The last peak in each column, for even and for odd rows.
    for i in range(peak_count):
        x, y = int(peaks[i, 0] + 0.5), int(peaks[i, 1] + 0.5)
        row, upper_row = y & 1, ~y & 1
        for j in (
            last_peaks[row, x - 1],
            last_peaks[upper_row, x - 1],
            last_peaks[upper_row, x],
            last_peaks[upper_row, x + 1],
        ):
            if j < 0 or peaks[j, 1] < y - 1.5:
                continue
            du, dv = peaks[j, 0] - peaks[i, 0], peaks[j, 1] - peaks[i, 1]
            cross_i = du * peaks[i, 3] - dv * peaks[i, 2]
            cross_j = du * peaks[j, 3] - dv * peaks[j, 2]
            if cross_i * cross_j > 0 and peaks[i, 2] * peaks[j, 2] + peaks[i, 3] * peaks[j, 3] > 0:
                side = int(cross_i < 0)
                squared_distance = du * du + dv * dv
                if squared_distance < squared_distances[side, i]:
                    nearest[side, i] = j
                    squared_distances[side, i] = squared_distance
                if squared_distance < squared_distances[1 - side, j]:
                    nearest[1 - side, j] = i
                    squared_distances[1 - side, j] = squared_distance
        last_peaks[row, x] = i
    successors = np.full(peak_count, -1, np.int32)
    predecessors = np.full(peak_count, -1, np.int32)
    for i in range(peak_count):
        if nearest[0, i] >= 0 and nearest[1, nearest[0, i]] == i:
            successors[i] = nearest[0, i]
            predecessors[nearest[0, i]] = i
    return successors, predecessors
