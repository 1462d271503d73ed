"""An index of the edge crossings of each image row and column. One SIMD instruction searches 32 pixels of it.

Angles are in byte units: 256 units are 180 degrees, so they do not depend on the contrast polarity.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robust_perception.array_types import Float32Array, Int32Array, UInt8Array
from robust_perception.jit.byte_vectors import count_bits, find_highest_bit, find_lowest_bit, match_byte_range
from robust_perception.jit.compilation import kernel, kernel_inline, kernel_no_alloc
from robust_perception.jit.simd import SIMD_WIDTH, Float32x16, absolute, floor, load, maximum, minimum, store, where
from robust_perception.segmentation.edgels import Edgels
from robust_perception.segmentation.segments import Segments

SEARCH_RADIUS_PX = 16
MIN_CROSSING_SINE = 0.35  # An edge within 20 degrees of a row is indexed only in the columns, and vice versa.
NO_MATCH_OFFSET = 99.0  # The value of OFFSET_ROW, in pixels, for a search line without an edge.
MAX_SEARCH_LINE_COUNT = 192

# Rows of SearchLines.floats. The caller sets the first four, and `find_nearest_edges` the others.
U_ROW, V_ROW = 0, 1  # predicted position of the edge
NORMAL_U_ROW, NORMAL_V_ROW = 2, 3  # its unit normal
INTERCEPT_ROW, SLOPE_ROW = 4, 5  # a crossing's offset along the normal is intercept + slope * position in the window
OFFSET_ROW = 6  # signed distance to the nearest edge along the normal, in pixels
SALIENCE_ROW = 7  # salience of that edge
CANDIDATE_COUNT_ROW = 8  # number of edges in the window that pass the angle test
INSIDE_ROW = 9  # 1 inside the image, else 0
FIRST_EXTRA_ROW = 10  # this row and the following ones belong to the caller

# Rows of SearchLines.integers.
SCANLINE_ROW = 0  # the image row searched, or the image height + the column searched
SCANLINE_POSITION_ROW = 1  # position of the window along that scanline
ANGLE_ROW = 2  # angle of the predicted normal, in byte units
WINDOW_ROW = 3  # start of the window in the arrays of ScanlineIndex
MASK_ROW = 4  # one bit for each candidate edge in the window
EDGEL_ROW = 5  # edgel of the nearest edge, or -1


class ScanlineIndex(NamedTuple):
    """Flat arrays that hold the image's rows and then its columns, with padding at both ends."""

    angles: UInt8Array  # angle of the edge normal in byte units, with the lowest bit set; 0 where no edge crosses
    entries: NDArray[np.uint32]  # from the highest bit: edgel index (22 bits), salience (4), sub-pixel position (6)
    width: int
    height: int


class SearchLines(NamedTuple):
    """Scratch tables with one column for each search along the normal of a predicted edge."""

    floats: Float32Array  # (FIRST_EXTRA_ROW + extra_row_count, MAX_SEARCH_LINE_COUNT)
    integers: Int32Array  # (6, MAX_SEARCH_LINE_COUNT)


@kernel
def make_search_lines(extra_row_count: int) -> SearchLines:
    """Allocate the tables, with `extra_row_count` float rows for the caller."""
    floats = np.zeros((FIRST_EXTRA_ROW + extra_row_count, MAX_SEARCH_LINE_COUNT), np.float32)
    integers = np.zeros((6, MAX_SEARCH_LINE_COUNT), np.int32)
    return SearchLines(floats, integers)


@kernel_inline
def _compute_byte_angles(u: Float32x16, v: Float32x16) -> Float32x16:
    """Approximate the angles of the vectors (u, v) in byte units, to 0.25 degrees."""
    ratio = minimum(absolute(u), absolute(v)) / (maximum(absolute(u), absolute(v)) + 1e-20)
    angle = ratio * (86.25 - 22.25 * ratio)
    angle = where(absolute(u) < absolute(v), 128 - angle, angle)
    return where(u * v < 0, 256 - angle, angle)


@kernel
def quantize_normal_angles(normals: Float32Array) -> Int32Array:
    """Return the (n,) angles of `normals` (n, 2) in byte units."""
    padded_count = len(normals) + SIMD_WIDTH
    components = np.ones((2, padded_count), np.float32)
    angles = np.empty(padded_count, np.int32)
    for i in range(len(normals)):
        components[0, i], components[1, i] = normals[i, 0], normals[i, 1]
    for i in range(0, len(normals), SIMD_WIDTH):
        store(angles, i, _compute_byte_angles(load(components, i), load(components, padded_count + i)))
    return angles[: len(normals)]


@kernel
def build_scanline_index(edgels: Edgels, segments: Segments, width: int, height: int) -> ScanlineIndex:
    """Record each link between consecutive edgels in the rows and columns that it crosses."""
    padding = 2 * SEARCH_RADIUS_PX
    size = 2 * width * height + 2 * padding
    angles = np.zeros(size, np.uint8)
    entries = np.empty(size, np.uint32)
    entries[0] = 0  # Search lines without a match read this entry.
    pixels = edgels.pixels
    normal_angles = quantize_normal_angles(edgels.normals)
    for chain in range(len(edgels.chain_offsets) - 1):
        for i in range(edgels.chain_offsets[chain], min(edgels.chain_offsets[chain + 1] - 1, 2**22)):
            entry = i << 10 | int(15.5 * segments.saliences[segments.edgel_segment_ids[i]]) << 6
            for axis in range(2):
                if abs(edgels.normals[i, axis]) < MIN_CROSSING_SINE:
                    continue
                start, end = pixels[i, 1 - axis], pixels[i + 1, 1 - axis]
                base = padding if axis == 0 else padding + width * height
                stride = width if axis == 0 else height
                for scanline in range(int(np.ceil(min(start, end))), int(np.ceil(max(start, end)))):
                    fraction = (scanline - start) / (end - start)
                    position = pixels[i, axis] + fraction * (pixels[i + 1, axis] - pixels[i, axis])
                    fixed_point_position = int((position + 0.5) * 64)
                    flat_index = base + scanline * stride + (fixed_point_position >> 6)
                    angles[flat_index] = normal_angles[i] & 255 | 1
                    entries[flat_index] = entry | fixed_point_position & 63
    return ScanlineIndex(angles, entries, width, height)


@kernel_no_alloc
def find_nearest_edges(index: ScanlineIndex, search_lines: SearchLines, line_count: int, angle_tolerance: int) -> None:
    """For the first `line_count` search lines, find the nearest edge within `angle_tolerance` byte units.

    Reads U_ROW, V_ROW, NORMAL_U_ROW and NORMAL_V_ROW, and writes the other rows in place. Each search runs along
    the image axis that is nearer to the normal.
    """
    floats, integers = search_lines.floats, search_lines.integers
    width, height = index.width, index.height
    stride = MAX_SEARCH_LINE_COUNT
    for i in range(0, line_count, SIMD_WIDTH):
        u, v = load(floats, U_ROW * stride + i), load(floats, V_ROW * stride + i)
        normal_u, normal_v = load(floats, NORMAL_U_ROW * stride + i), load(floats, NORMAL_V_ROW * stride + i)
        x, y = floor(u + 0.5), floor(v + 0.5)
        is_vertical = absolute(normal_u) < absolute(normal_v)
        is_inside = (u > 3) * (u < width - 4) * (v > 3) * (v < height - 4)
        slope = where(is_vertical, normal_v, normal_u)
        intercept = normal_u * (x - u) + normal_v * (y - v) - slope * (SEARCH_RADIUS_PX + 0.5)
        scanlines = where(is_inside, where(is_vertical, x + height, y), 0)
        positions = where(is_inside, where(is_vertical, y, x) + SEARCH_RADIUS_PX, 0)
        store(floats, INTERCEPT_ROW * stride + i, intercept)
        store(floats, SLOPE_ROW * stride + i, slope)
        store(floats, INSIDE_ROW * stride + i, is_inside)
        store(integers, SCANLINE_ROW * stride + i, scanlines)
        store(integers, SCANLINE_POSITION_ROW * stride + i, positions)
        store(integers, ANGLE_ROW * stride + i, _compute_byte_angles(normal_u, normal_v))
    for i in range(line_count):
        scanline = np.int64(integers[SCANLINE_ROW, i])
        scanline_start = scanline * width if scanline < height else (width + scanline - height) * height
        window = scanline_start + integers[SCANLINE_POSITION_ROW, i]
        mask = match_byte_range(index.angles, window, integers[ANGLE_ROW, i] - angle_tolerance, 2 * angle_tolerance)
        # The sentinel bits put a missing candidate further from the centre than any real one.
        bit_after = find_lowest_bit(mask >> SEARCH_RADIUS_PX | 1 << 40) + SEARCH_RADIUS_PX
        bit_before = find_highest_bit((mask & (1 << SEARCH_RADIUS_PX) - 1) << 24 | 1) - 24
        bit = bit_after if bit_after - SEARCH_RADIUS_PX <= SEARCH_RADIUS_PX - bit_before else bit_before
        entry = index.entries[np.uint64(window + bit if mask else 0)]
        offset = floats[INTERCEPT_ROW, i] + floats[SLOPE_ROW, i] * decode_position(entry, bit)
        floats[OFFSET_ROW, i] = offset if mask else np.float32(NO_MATCH_OFFSET)
        floats[SALIENCE_ROW, i] = decode_salience(entry)
        floats[CANDIDATE_COUNT_ROW, i] = count_bits(mask)
        integers[WINDOW_ROW, i] = window
        integers[MASK_ROW, i] = mask
        integers[EDGEL_ROW, i] = entry >> 10 if mask else -1


@kernel_inline
def decode_position(entry: int, bit: int) -> np.float32:
    """Return the sub-pixel position in its window of the crossing with this `entry` and mask `bit`."""
    return np.float32(64 * bit + np.int64(entry & 63)) * np.float32(1 / 64) + np.float32(1 / 128)


@kernel_inline
def decode_salience(entry: int) -> np.float32:
    """Return the salience stored in `entry`, from 0 to 1."""
    return np.float32(np.int64(entry >> 6 & 15)) * np.float32(1 / 15)
