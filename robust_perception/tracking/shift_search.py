"""The search for a part's unpredicted motion: normalised cross-correlation over image shifts, at a coarse scale."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.jit.compilation import kernel
from robust_perception.jit.simd import SIMD_WIDTH, broadcast, load, sqrt, store
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.rendering.raster import project_vertices, rasterize_triangles
from robust_perception.tracking.surface_grid import project_point, unproject_grid
from robust_perception.tracking.window import Window

CELL_SIZE_PX = 5
SEARCH_RADIUS_CELLS = 7  # A row of shifts then fits one SIMD vector.
SEARCH_RADIUS_PX = CELL_SIZE_PX * SEARCH_RADIUS_CELLS
SHIFT_COUNT = 2 * SEARCH_RADIUS_CELLS + 1
PADDING_CELLS = SIMD_WIDTH
OUTLINE_MARGIN_CELLS = 1  # Of background around the part, since a plain part has contrast only at its outline.
MAX_POINT_COUNT = 600
MIN_VARIANCE = 1.0  # Squared grey levels. Keeps the correlation with a constant region at 0.


class ShiftEstimate(NamedTuple):
    pose: Pose
    distance_px: float  # from the predicted pose
    correlation: float


@dataclass(frozen=True, eq=False)
class ShiftTemplate:
    points: FloatArray  # (n, 3) in the centred part's frame
    levels: Float32Array  # (n,) their grey levels

    @classmethod
    def from_window(cls, window: Window, mesh: EdgeMesh, pose: Pose) -> "ShiftTemplate":
        cells, pinhole = _downsample_window(window)
        inverse_depth = np.zeros(cells.shape, np.float32)
        projected = project_vertices(mesh.vertices, pose.rotation.copy(), pose.translation.copy(), pinhole)
        rasterize_triangles(projected, mesh.faces, inverse_depth, np.zeros(cells.shape, np.int32))
        inverse_depth = np.asarray(cv2.dilate(inverse_depth, np.ones((2 * OUTLINE_MARGIN_CELLS + 1,) * 2, np.uint8)))
        mask = (inverse_depth > 0) & np.isfinite(cells)
        points = unproject_grid(inverse_depth, pinhole, 1, pose)[mask]
        indices = np.sort(np.random.default_rng(0).permutation(len(points))[:MAX_POINT_COUNT])
        return cls(points[indices], cells[mask][indices])

    def find_shift(self, window: Window, pose: Pose) -> ShiftEstimate:
        """Move `pose` parallel to the image, by up to SEARCH_RADIUS_PX on each axis, to the highest correlation."""
        cells, pinhole = _downsample_window(window)
        u, v, correlation = _correlate_shifts(self.points, self.levels, pose.matrix, pinhole, cells)
        translation = pose.translation + np.array([u, v, 0.0]) * (pose.translation[2] / pinhole.focal)
        return ShiftEstimate(Pose(pose.rotation, translation), CELL_SIZE_PX * (u * u + v * v) ** 0.5, correlation)


def _downsample_window(window: Window) -> tuple[Float32Array, Pinhole]:
    """Return the mean grey level of each cell, padded by replication, and the pinhole of the cells."""
    pinhole = window.image.pinhole
    width, height = pinhole.width // CELL_SIZE_PX, pinhole.height // CELL_SIZE_PX
    gray = window.gray[: height * CELL_SIZE_PX, : width * CELL_SIZE_PX]
    cells = cv2.resize(gray, (width, height), interpolation=cv2.INTER_AREA)
    padding = PADDING_CELLS
    padded = cv2.copyMakeBorder(cells, padding, padding, padding, padding, cv2.BORDER_REPLICATE).astype(np.float32)
    cx, cy = ((center + 0.5) / CELL_SIZE_PX - 0.5 + PADDING_CELLS for center in (pinhole.cx, pinhole.cy))
    return padded, Pinhole(pinhole.focal / CELL_SIZE_PX, cx, cy, padded.shape[1], padded.shape[0])


@kernel
def _correlate_shifts(
    points: FloatArray, levels: Float32Array, pose: FloatArray, pinhole: Pinhole, cells: Float32Array
) -> tuple[float, float, float]:
    """Return the best shift (u, v) in cells, interpolated by parabolas, and its correlation."""
    height, width = cells.shape
    starts = np.empty(len(points), np.int64)
    selected = np.empty(len(points), np.int64)
    count = 0
    mean = mean_square = rounding_u = rounding_v = 0.0
    for i in range(len(points)):
        u, v, _ = project_point(points, i, pose, pinhole)
        if PADDING_CELLS - 1 < u < width - PADDING_CELLS and PADDING_CELLS - 1 < v < height - PADDING_CELLS:
            column, row = int(u + 0.5), int(v + 0.5)
            starts[count] = (row - SEARCH_RADIUS_CELLS) * width + column - SEARCH_RADIUS_CELLS
            selected[count] = i
            rounding_u += column - u
            rounding_v += row - v
            mean += levels[i]
            mean_square += levels[i] ** 2
            count += 1
    if not count:
        return 0.0, 0.0, 0.0
    mean /= count
    variance = mean_square / count - mean * mean + MIN_VARIANCE
    correlations = np.zeros((SHIFT_COUNT, SIMD_WIDTH), np.float32)
    for row in range(SHIFT_COUNT):
        total = squares = products = broadcast(0.0)
        for k in range(count):
            values = load(cells, starts[k] + row * width) - mean
            total += values
            squares += values * values
            products += values * (levels[selected[k]] - mean)
        variances = squares / count - total * total / count**2 + MIN_VARIANCE
        store(correlations, row * SIMD_WIDTH, products / count / sqrt(variances * variance))
    best_row = best_column = SEARCH_RADIUS_CELLS
    for row in range(SHIFT_COUNT):
        for column in range(SHIFT_COUNT):
            if correlations[row, column] > correlations[best_row, best_column]:
                best_row, best_column = row, column
    peak = correlations[best_row, best_column]
    u = best_column - SEARCH_RADIUS_CELLS + rounding_u / count
    v = best_row - SEARCH_RADIUS_CELLS + rounding_v / count
    if 0 < best_column < SHIFT_COUNT - 1:
        before, after = correlations[best_row, best_column - 1], correlations[best_row, best_column + 1]
        u += (after - before) / (4 * peak - 2 * before - 2 * after + 1e-9)
    if 0 < best_row < SHIFT_COUNT - 1:
        before, after = correlations[best_row - 1, best_column], correlations[best_row + 1, best_column]
        v += (after - before) / (4 * peak - 2 * before - 2 * after + 1e-9)
    return u, v, float(peak)
