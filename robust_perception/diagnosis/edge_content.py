"""Whether the intensity edges show an object, as opposed to a bin's walls, scratches and shadows."""

import cv2
import numpy as np
from scipy.ndimage import maximum_filter

from robust_perception.array_types import BoolArray, IntArray
from robust_perception.segmentation.edgels import Edgels
from robust_perception.segmentation.segmenter import EdgeMap

MIN_SALIENCE = 0.9
MIN_STEP_RATIO = 0.75  # Between a step's heights over 4 and over 8 pixels.
MIN_STEP_NOISE_SIGMAS = 5.0
MIN_STEP_CONTRAST = 0.05  # Relative to the intensity. The bands of overlapping shadows are fainter.
MIN_WALL_LENGTH_DIAMETERS = 1.3  # A longer edge belongs to the bin.
MAX_WALL_GAP_DIAMETERS = 0.1  # Between the fragments of one wall's edge.
MAX_LINE_DISTANCE_PX = 2.0
MAX_LINE_SINE = 0.2  # Of the angle between an edgel and its line.
MIN_LINE_DENSITY = 0.6  # Edgels per pixel of length.
WALL_MARGIN_DIAMETERS = 0.15  # Parallel edges this near to a wall are its rim and its shadows.
DIRECTION_COUNT = 24  # In 180 degrees.
WINDOW_SIDE_CELLS = 4  # A window is one diameter wide.
MIN_CONTENT_DIAMETERS = 0.17  # The length of a window's edges across their dominant direction.


def has_edge_content(edge_map: EdgeMap, roi_mask: BoolArray, diameter_px: float) -> bool:
    """Whether a window of `diameter_px` has step edges in several directions. `roi_mask` selects the edgels."""
    edgels, segments = edge_map.edgels, edge_map.segments
    directions = np.arctan2(edgels.normals[:, 1], edgels.normals[:, 0]) / np.pi * DIRECTION_COUNT
    direction_bins = np.floor(directions).astype(np.int64) % DIRECTION_COUNT
    is_salient = segments.saliences[segments.edgel_segment_ids] > MIN_SALIENCE
    is_wall = _find_wall_edgels(edge_map, diameter_px)
    is_beside_wall = _find_parallel_neighbors(edgels, direction_bins, is_wall, WALL_MARGIN_DIAMETERS * diameter_px)
    indices = np.flatnonzero(roi_mask & is_salient & ~is_beside_wall)
    indices = indices[_test_steps(edge_map, indices)]
    return _measure_cross_length(edgels, indices, diameter_px) > MIN_CONTENT_DIAMETERS * diameter_px


def _find_wall_edgels(edge_map: EdgeMap, diameter_px: float) -> BoolArray:
    """Return which edgels lie on a long segment, or on a long straight line of collinear segments."""
    edgels, segments = edge_map.edgels, edge_map.segments
    min_length_px = MIN_WALL_LENGTH_DIAMETERS * diameter_px
    is_wall = (2 * np.hypot(segments.boxes[:, 2], segments.boxes[:, 3]) > min_length_px)[segments.edgel_segment_ids]
    raster = np.zeros(edge_map.pixels.shape[:2], np.uint8)
    columns, rows = edgels.pixels.astype(int).T
    raster[rows, columns] = 255
    max_gap_px = MAX_WALL_GAP_DIAMETERS * diameter_px
    lines = cv2.HoughLinesP(raster, 1, np.pi / 720, int(min_length_px / 3), None, min_length_px, max_gap_px)
    for start, stop in np.reshape([] if lines is None else lines, (-1, 2, 2)):
        length = np.linalg.norm(stop - start)
        tangent = (stop - start) / length
        along = (edgels.pixels - start) @ tangent
        across = (edgels.pixels - start) @ [-tangent[1], tangent[0]]
        is_parallel = np.abs(edgels.normals @ tangent) < MAX_LINE_SINE
        is_on_line = is_parallel & (np.abs(across) < MAX_LINE_DISTANCE_PX) & (along > 0) & (along < length)
        if np.count_nonzero(is_on_line) > MIN_LINE_DENSITY * length:
            is_wall |= is_on_line
    return np.asarray(is_wall)


def _find_parallel_neighbors(edgels: Edgels, direction_bins: IntArray, mask: BoolArray, radius_px: float) -> BoolArray:
    """Return which edgels have one in `mask` within about `radius_px`, in about the same direction."""
    cells = (edgels.pixels / radius_px).astype(int)
    is_marked = np.zeros((*cells.max(axis=0, initial=0) + 1, DIRECTION_COUNT), bool)
    is_marked[cells[mask, 0], cells[mask, 1], direction_bins[mask]] = True
    is_near = maximum_filter(is_marked, 3, mode=("constant", "constant", "wrap"))
    return np.asarray(is_near[cells[:, 0], cells[:, 1], direction_bins])


def _test_steps(edge_map: EdgeMap, indices: IntArray) -> BoolArray:
    """Return which edgels are sharp steps between two levels, unlike a scratch or the border of a soft shadow."""
    height, width, _ = edge_map.pixels.shape
    offsets = np.multiply.outer([-4, -2, 2, 4], edge_map.edgels.normals[indices])
    positions = np.rint(edge_map.edgels.pixels[indices] + offsets).astype(int).clip(0, [width - 1, height - 1])
    levels = edge_map.pixels[positions[..., 1], positions[..., 0]].astype(float)
    inner_steps = np.abs(levels[2] - levels[1]).max(axis=-1, initial=0)
    outer_steps = np.abs(levels[3] - levels[0]).max(axis=-1, initial=0)
    min_steps = MIN_STEP_CONTRAST * levels[1].max(axis=-1, initial=0)
    is_sharp = (inner_steps > MIN_STEP_RATIO * outer_steps) & (outer_steps > MIN_STEP_RATIO * inner_steps)
    return np.asarray(is_sharp & (inner_steps > np.maximum(MIN_STEP_NOISE_SIGMAS * edge_map.noise.sigma, min_steps)))


def _measure_cross_length(edgels: Edgels, indices: IntArray, window_px: float) -> float:
    """Return the maximum, over the windows, of the smaller eigenvalue of the summed outer products of the normals."""
    if not len(indices):
        return 0.0
    columns, rows = (edgels.pixels[indices] * (WINDOW_SIDE_CELLS / window_px)).astype(int).T
    u, v = edgels.normals[indices].T
    moments = np.zeros((rows.max() + 1, columns.max() + 1, 3))
    np.add.at(moments, (rows, columns), np.column_stack([u * u + v * v, u * u - v * v, 2 * u * v]))
    window = (WINDOW_SIDE_CELLS, WINDOW_SIDE_CELLS)
    length, cosine, sine = cv2.split(
        cv2.boxFilter(moments, -1, window, normalize=False, borderType=cv2.BORDER_CONSTANT)
    )
    return float((length - np.hypot(cosine, sine)).max() / 2)
