"""The response maps: for each orientation and grid cell, the evidence of an edge there for a part against clutter.

The grid lies on the stereographic projection of the view, which preserves a part's shape away from the optical axis.
"""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, Int32Array, UInt8Array
from robust_perception.detection.templates import CELLS_PER_RADIUS, ORIENTATION_COUNT
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.jit.compilation import kernel, kernel_no_alloc
from robust_perception.jit.simd import SIMD_WIDTH, broadcast, load, maximum, minimum, reduce_sum, store
from robust_perception.segmentation.scanline_index import quantize_normal_angles
from robust_perception.segmentation.segmenter import EdgeMap

PADDING_CELLS = CELLS_PER_RADIUS + 3  # Empty cells around the grid, so that no template reads outside it.
EDGEL_STRIDE = 3  # Adjacent edgels are redundant at the grid's resolution.
BLOCK_SIZE_CELLS = 4  # Clutter is assumed uniform within a block.
CLUTTER_RADIUS_BLOCKS = 2  # Of the window over which clutter is averaged.
MAX_SEGMENT_SIZE_DIAMETERS = 1.1  # A larger segment is not an edge of the part.
MAX_RESPONSE = 7  # TEMPLATE_FEATURE_COUNT of these fit a byte.
RESPONSE_GAIN = 8.5  # The response to an isolated edge of salience 1, before clipping.
CLUTTER_DISCOUNT = 0.85  # The fraction of the gain that is lost where every cell has an edge of that orientation.
POSITION_FALLOFF_RADIUS_CELLS = 1.7
ANGLE_FALLOFF_RADIUS_BINS = 1.8
FALLOFF_PLATEAU_RADIUS = 0.4  # In cells or bins. Within it, an edgel has full weight.
SUBCELL_COUNT = 4  # Quantisation steps of an edgel's position within a cell.

# The columns of ProjectedEdgels.table.
X_COLUMN, Y_COLUMN, SALIENCE_COLUMN, SEGMENT_SIZE_COLUMN = range(4)


def _compute_falloff(distances: FloatArray, radius: float) -> Float32Array:
    return np.asarray(((radius - distances) / (radius - FALLOFF_PLATEAU_RADIUS)).clip(0, 1), np.float32)


def _make_position_weights() -> Float32Array:
    """Return an edgel's weight in its 3x3 neighbourhood, indexed by (subcell y, subcell x, dy, dx)."""
    offsets = (np.arange(SUBCELL_COUNT)[:, None] + 0.5) / SUBCELL_COUNT + 0.5 - np.arange(3)
    distances = np.hypot(offsets[:, None, :, None], offsets[None, :, None, :])
    return _compute_falloff(distances, POSITION_FALLOFF_RADIUS_CELLS)


def _make_angle_weights() -> Float32Array:
    """Return the weight (256, SIMD_WIDTH) of each quantised normal angle in each orientation bin."""
    offsets = (np.arange(256)[:, None] + 0.5) * ORIENTATION_COUNT / 256 - np.arange(SIMD_WIDTH) - 0.5
    distances = np.abs((offsets + ORIENTATION_COUNT / 2) % ORIENTATION_COUNT - ORIENTATION_COUNT / 2)
    weights = _compute_falloff(distances, ANGLE_FALLOFF_RADIUS_BINS)
    weights[:, ORIENTATION_COUNT:] = 0
    return weights


POSITION_WEIGHTS = _make_position_weights()
ANGLE_WEIGHTS = _make_angle_weights()
_DOUBLE_ANGLES_RAD = (np.arange(SIMD_WIDTH) + 0.5) * 2 * np.pi / ORIENTATION_COUNT
DOUBLE_ANGLE_VECTORS = np.array([np.cos(_DOUBLE_ANGLES_RAD), np.sin(_DOUBLE_ANGLES_RAD)], np.float32)


class ProjectedEdgels(NamedTuple):
    """Edgels on the stereographic plane, whose unit is one radian at the optical axis."""

    table: Float32Array  # (n, 4)
    angles: Int32Array  # (n,) of the normals, in steps of 180/256 degrees
    bounds: FloatArray  # (4,) left, top, right, bottom


class ResponseMaps(NamedTuple):
    responses: UInt8Array  # (rows + 1, ORIENTATION_COUNT, columns) from 0 to MAX_RESPONSE
    edge_density: FloatArray  # (block rows, block columns) in the clutter window, without the dominant orientation
    cell_size: float  # On the stereographic plane.
    left: float  # The position of cell (0, 0).
    top: float


@kernel
def project_edgels(edge_map: EdgeMap, weights: Float32Array, pinhole: Pinhole) -> ProjectedEdgels:
    """Project every EDGEL_STRIDE-th edgel whose entry in `weights` is positive, and scale its salience by that."""
    pixels = edge_map.edgels.pixels
    segments = edge_map.segments
    table = np.empty((len(pixels), 4), np.float32)
    normals = np.empty((len(pixels), 2), np.float32)
    count = 0
    for i in range(0, len(pixels), EDGEL_STRIDE):
        if weights[i] > 0:
            x = (pixels[i, 0] - pinhole.cx) / pinhole.focal
            y = (pixels[i, 1] - pinhole.cy) / pinhole.focal
            scale = 2 / (1 + np.sqrt(1 + x * x + y * y))
            segment = segments.edgel_segment_ids[i]
            size = 2 * np.sqrt(segments.boxes[segment, 2] ** 2 + segments.boxes[segment, 3] ** 2) / pinhole.focal
            table[count, X_COLUMN] = x * scale
            table[count, Y_COLUMN] = y * scale
            table[count, SALIENCE_COLUMN] = segments.saliences[segment] * weights[i]
            table[count, SEGMENT_SIZE_COLUMN] = size * scale * scale
            normals[count, 0] = edge_map.edgels.normals[i, 0]
            normals[count, 1] = edge_map.edgels.normals[i, 1]
            count += 1
    bounds = np.zeros(4)
    for i in range(count):
        for axis in range(2):
            bounds[axis] = min(bounds[axis], table[i, axis]) if i else table[i, axis]
            bounds[2 + axis] = max(bounds[2 + axis], table[i, axis]) if i else table[i, axis]
    return ProjectedEdgels(table[:count], quantize_normal_angles(normals[:count]), bounds)


@kernel
def compute_response_maps(edgels: ProjectedEdgels, angular_radius: float) -> ResponseMaps:
    """Compute the maps for a part whose bounding sphere has `angular_radius` (rad)."""
    cell_size = angular_radius / CELLS_PER_RADIUS
    bounds = edgels.bounds
    padding = 2 * PADDING_CELLS + BLOCK_SIZE_CELLS + 1
    block_column_count = (int((bounds[2] - bounds[0]) / cell_size) + padding) // BLOCK_SIZE_CELLS
    block_row_count = (int((bounds[3] - bounds[1]) / cell_size) + padding) // BLOCK_SIZE_CELLS
    column_count = block_column_count * BLOCK_SIZE_CELLS
    row_count = block_row_count * BLOCK_SIZE_CELLS
    maps = ResponseMaps(
        np.zeros((row_count + 1, ORIENTATION_COUNT, column_count), np.uint8),
        np.zeros((block_row_count, block_column_count)),
        cell_size,
        bounds[0] - PADDING_CELLS * cell_size,
        bounds[1] - PADDING_CELLS * cell_size,
    )
    occupancy = np.zeros((row_count, column_count, SIMD_WIDTH), np.float32)
    _splat_edgels(edgels, maps, 2 * MAX_SEGMENT_SIZE_DIAMETERS * angular_radius, occupancy)
    block_sums = np.zeros((block_row_count, block_column_count, SIMD_WIDTH), np.float32)
    for y in range(row_count):
        for x in range(column_count):
            offset = (y // BLOCK_SIZE_CELLS * block_column_count + x // BLOCK_SIZE_CELLS) * SIMD_WIDTH
            store(block_sums, offset, load(block_sums, offset) + load(occupancy, (y * column_count + x) * SIMD_WIDTH))
    _fill_responses(occupancy, block_sums, np.zeros(SIMD_WIDTH, np.int32), maps)
    return maps


@kernel_no_alloc
def _splat_edgels(
    edgels: ProjectedEdgels, maps: ResponseMaps, max_segment_size: float, occupancy: Float32Array
) -> None:
    """Write to `occupancy` the evidence, from 0 to 1, for an edge of each orientation (one per lane) in each cell."""
    row_count, column_count, _ = occupancy.shape
    table = edgels.table
    for i in range(len(table)):
        x = int(((table[i, X_COLUMN] - maps.left) / maps.cell_size + 0.5) * SUBCELL_COUNT)
        y = int(((table[i, Y_COLUMN] - maps.top) / maps.cell_size + 0.5) * SUBCELL_COUNT)
        column = x // SUBCELL_COUNT
        row = y // SUBCELL_COUNT
        is_inside = 0 < column < column_count - 1 and 0 < row < row_count - 1
        if is_inside and table[i, SEGMENT_SIZE_COLUMN] < max_segment_size:
            angle_weights = load(ANGLE_WEIGHTS, (edgels.angles[i] & 255) * SIMD_WIDTH) * table[i, SALIENCE_COLUMN]
            for dy in range(3):
                for dx in range(3):
                    offset = ((row + dy - 1) * column_count + column + dx - 1) * SIMD_WIDTH
                    weights = angle_weights * POSITION_WEIGHTS[y % SUBCELL_COUNT, x % SUBCELL_COUNT, dy, dx]
                    store(occupancy, offset, maximum(load(occupancy, offset), weights))


@kernel_no_alloc
def _fill_responses(occupancy: Float32Array, block_sums: Float32Array, scratch: Int32Array, maps: ResponseMaps) -> None:
    """Quantise `occupancy` into `maps`, with a lower gain for the orientations that are frequent nearby."""
    row_count, column_count, _ = block_sums.shape
    radius = CLUTTER_RADIUS_BLOCKS
    for row in range(radius, row_count - radius):
        for column in range(radius, column_count - radius):
            clutter = broadcast(0)
            for y in range(row - radius, row + radius + 1):
                for x in range(column - radius, column + radius + 1):
                    clutter += load(block_sums, (y * column_count + x) * SIMD_WIDTH)
            clutter = clutter * (1 / (BLOCK_SIZE_CELLS * (2 * radius + 1)) ** 2)
            anisotropy = np.hypot(
                reduce_sum(clutter * load(DOUBLE_ANGLE_VECTORS, 0)),
                reduce_sum(clutter * load(DOUBLE_ANGLE_VECTORS, SIMD_WIDTH)),
            )
            maps.edge_density[row, column] = (reduce_sum(clutter) - anisotropy) / ORIENTATION_COUNT
            if reduce_sum(load(block_sums, (row * column_count + column) * SIMD_WIDTH)) == 0:
                continue
            gain = RESPONSE_GAIN * (1 - CLUTTER_DISCOUNT * clutter)
            for y in range(row * BLOCK_SIZE_CELLS, (row + 1) * BLOCK_SIZE_CELLS):
                for x in range(column * BLOCK_SIZE_CELLS, (column + 1) * BLOCK_SIZE_CELLS):
                    cell_occupancy = load(occupancy, (y * column_count * BLOCK_SIZE_CELLS + x) * SIMD_WIDTH)
                    store(scratch, 0, minimum(cell_occupancy * gain + 0.5, MAX_RESPONSE))
                    for orientation in range(ORIENTATION_COUNT):
                        maps.responses[y, orientation, x] = scratch[orientation]
