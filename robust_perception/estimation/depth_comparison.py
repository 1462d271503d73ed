"""The part's rasterised surface beside the measured depth, on a subsampled grid of depth pixels."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import BoolArray, Float32Array, FloatArray, Int32Array
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.jit.compilation import kernel, kernel_no_alloc
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.rendering.raster import project_vertices, rasterize_triangles
from robust_perception.sensors.depth_image import DepthImage

BORDER_CELLS = 5  # Around the part, for the surroundings of its outline.
MAX_SURFACE_SLOPE = 4.0  # Adjacent cells that differ by more cell widths are separated by a jump.
MIN_INCIDENCE_COSINE = 0.25  # Depth cameras measure steeper surfaces badly.


class SurfaceComparison(NamedTuple):
    """All arrays are (rows, columns, ...) over the cells of `grid`. Each cell is one pixel of the depth image."""

    grid: Pinhole
    predicted: Float32Array  # z in metres; 0 outside the silhouette
    measured: Float32Array  # z in metres; 0 where invalid or outside the image
    normals: FloatArray  # (rows, columns, 3) outward, in the camera's axes
    incidences: FloatArray  # -normal · (x / z, y / z, 1): the distance from the tangent plane per metre of z
    is_interior: BoolArray  # on the surface, not adjacent to the outline or a jump, and not seen at a grazing angle

    @property
    def ratios(self) -> Float32Array:
        """Measured over predicted depth, for the interior cells that have a measurement."""
        mask = self.is_interior & (self.measured > 0)
        return np.asarray(self.measured[mask] / self.predicted[mask])


def compare_surface(mesh: EdgeMesh, pose: Pose, depth: DepthImage, diameter_cells: int) -> SurfaceComparison:
    """Rasterise the centred part at `pose`, with about `diameter_cells` cells across its bounding sphere."""
    pinhole = depth.pinhole
    x, y, z = pose.translation.tolist()
    z = max(z, 1.5 * mesh.radius)
    radius_px = pinhole.focal * mesh.radius / z
    stride = max(round(2 * radius_px / diameter_cells), 1)
    magnification = min((1 + (x * x + y * y) / z**2) ** 0.5, 2) * z / (z * z - mesh.radius**2) ** 0.5
    half_size = int(magnification * radius_px / stride) + BORDER_CELLS
    left = (round((pinhole.focal * x / z + pinhole.cx) / stride) - half_size) * stride
    top = (round((pinhole.focal * y / z + pinhole.cy) / stride) - half_size) * stride
    size = 2 * half_size + 1
    grid = Pinhole(pinhole.focal / stride, (pinhole.cx - left) / stride, (pinhole.cy - top) / stride, size, size)
    rotation = np.array(pose.rotation, float, order="C")
    inverse_depths = np.zeros((size, size), np.float32)
    face_ids = np.full((size, size), -1, np.int32)
    projected = project_vertices(mesh.vertices, rotation, np.array(pose.translation, float), grid)
    rasterize_triangles(projected, mesh.faces, inverse_depths, face_ids)
    measured = _subsample_depths(depth.depths, left, top, stride, size)
    return _describe_surface(grid, inverse_depths, face_ids, mesh.face_normals, rotation, measured)


@kernel
def _subsample_depths(depths: Float32Array, left: int, top: int, stride: int, size: int) -> Float32Array:
    measured = np.zeros((size, size), np.float32)
    for row in range(size):
        for column in range(size):
            u, v = left + column * stride, top + row * stride
            if 0 <= v < depths.shape[0] and 0 <= u < depths.shape[1]:
                measured[row, column] = depths[v, u]
    return measured


@kernel
def _describe_surface(
    grid: Pinhole,
    inverse_depths: Float32Array,
    face_ids: Int32Array,
    face_normals: FloatArray,
    rotation: FloatArray,
    measured: Float32Array,
) -> SurfaceComparison:
    shape = (grid.height, grid.width)
    predicted = np.zeros(shape, np.float32)
    incidences = np.zeros(shape)
    normals = np.zeros((grid.height, grid.width, 3))
    is_interior = np.zeros(shape, np.bool_)
    for row in range(1, grid.height - 1):
        for column in range(1, grid.width - 1):
            face = face_ids[row, column]
            if face < 0:
                continue
            for axis in range(3):
                for k in range(3):
                    normals[row, column, axis] += rotation[axis, k] * face_normals[face, k]
            lateral = normals[row, column, 0] * (column - grid.cx) + normals[row, column, 1] * (row - grid.cy)
            incidence = -lateral / grid.focal - normals[row, column, 2]
            predicted[row, column] = 1 / inverse_depths[row, column]
            incidences[row, column] = incidence
            is_smooth = _is_continuous(inverse_depths, row, column, MAX_SURFACE_SLOPE / grid.focal)
            is_interior[row, column] = is_smooth and incidence > MIN_INCIDENCE_COSINE
    return SurfaceComparison(grid, predicted, measured, normals, incidences, is_interior)


@kernel_no_alloc
def _is_continuous(inverse_depths: Float32Array, row: int, column: int, max_relative_step: float) -> bool:
    center = inverse_depths[row, column]
    max_step = max(
        abs(inverse_depths[row - 1, column] - center),
        abs(inverse_depths[row + 1, column] - center),
        abs(inverse_depths[row, column - 1] - center),
        abs(inverse_depths[row, column + 1] - center),
    )
    return bool(max_step < max_relative_step * center)
