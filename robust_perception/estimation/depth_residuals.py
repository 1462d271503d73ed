"""The depth modality.

An observation is the mean distance, in metres along the surface normal, from a patch of the model to the measured
points on it. Depth pixels are strongly correlated, so a patch counts as about one pixel, however many it has.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import BoolArray, FloatArray, IntArray
from robust_perception.estimation.depth_comparison import SurfaceComparison, compare_surface
from robust_perception.estimation.edge_residuals import FOCAL_SCALE
from robust_perception.estimation.residuals import OBJECT_SCALE, NuisanceParameter, ResidualBlock
from robust_perception.geometry.pose import Pose
from robust_perception.jit.compilation import kernel, kernel_no_alloc
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.sensors.depth_image import DepthImage, find_dominant_ratio
from robust_perception.settings import Settings

DEPTH_SCALE = "depth_scale"
DEPTH_SCALE_SIGMA = 0.002  # Of a calibrated depth camera.
OFFSET_NOISE_SIGMAS = 0.5  # The bias that a whole part shares, as from its material or from sub-pixel interpolation.
REGISTRATION_SIGMA_PX = 1.0

DIAMETER_CELLS = 52
PATCH_SIDE_CELLS = 4
GROUP_SIDE_PATCHES = 3
MIN_PATCH_CELL_COUNT = 3
MIN_PATCH_NORMAL_COSINE = 0.8  # A patch does not cross a crease.
MIN_PATCH_COUNT = 8
MIN_INLIER_FRACTION = 0.4  # Of the measurements that are not in front of the surface.
MAX_SCALE_ERROR = 0.012  # Beyond the declared sigmas. A larger disagreement with the pose is a fault, not an error.
MAX_SCALE_ERROR_SIGMAS = 3.0
INLIER_NOISE_SIGMAS = 4.0
COARSE_INLIER_RADII = 0.07
FINE_INLIER_RADII = 0.04
CONVERGENCE_THRESHOLD_RADII = 0.02

# Random errors of a patch, fitted to parts at known poses.
INDEPENDENT_NOISE_SCALE = 0.6
INDEPENDENT_SCATTER_SCALE = 0.7
CORRELATED_NOISE_SCALE = 0.5
SHAPE_SIGMA_RADII = 0.002  # Of a part's surface from its CAD model.
PATCH_CORRELATION = 0.85

# The columns of a patch: means over its cells.
RESIDUAL_COLUMN = 0
SQUARED_RESIDUAL_COLUMN = 1
POSE_COLUMN = 2  # Six columns.
NUISANCE_COLUMN = 8  # In the order of `DepthModality._list_nuisance_parameters`.
PATCH_COLUMN_COUNT = 14


@dataclass(frozen=True, eq=False)
class DepthResiduals(ResidualBlock):
    """Residuals in metres, positive towards the camera, with one group for each region of the surface."""


class _Patches(NamedTuple):
    means: FloatArray  # (n, PATCH_COLUMN_COUNT)
    cell_counts: FloatArray  # (n,)
    group_offsets: IntArray


@dataclass(frozen=True, eq=False)
class DepthModality:
    depth: DepthImage
    settings: Settings

    def compute_residuals(self, mesh: EdgeMesh, pose: Pose, is_coarse: bool) -> DepthResiduals | None:
        """Returns None if the depth is missing on the part, or grossly disagrees with `pose`."""
        distance = float(pose.translation[2])
        noise_m = self.depth.relative_noise * distance
        inlier_radii = COARSE_INLIER_RADII if is_coarse else FINE_INLIER_RADII
        tolerance_m = math.hypot(INLIER_NOISE_SIGMAS * noise_m, inlier_radii * mesh.radius)
        comparison = compare_surface(mesh, pose, self.depth, DIAMETER_CELLS)
        is_inlier = self._select_inliers(comparison, tolerance_m, distance)
        if is_inlier is None:
            return None
        means, cell_counts, group_offsets = _aggregate_patches(comparison, is_inlier, np.array(pose.translation, float))
        if len(means) < MIN_PATCH_COUNT:
            return None
        residuals = means[:, RESIDUAL_COLUMN]
        scatter_variances = np.abs(means[:, SQUARED_RESIDUAL_COLUMN] - residuals**2)
        variances = (INDEPENDENT_NOISE_SCALE * noise_m) ** 2 + INDEPENDENT_SCATTER_SCALE**2 * scatter_variances
        correlated_sigma = math.hypot(CORRELATED_NOISE_SCALE * noise_m, SHAPE_SIGMA_RADII * mesh.radius)
        correlations = np.full(len(means), PATCH_CORRELATION)
        correlations[group_offsets[:-1]] = 0
        return DepthResiduals(
            residuals=residuals,
            pose_jacobian=means[:, POSE_COLUMN:NUISANCE_COLUMN],
            nuisance_jacobian=means[:, NUISANCE_COLUMN:],
            nuisance_parameters=self._list_nuisance_parameters(noise_m, distance),
            independent_sigmas=np.sqrt(variances * PATCH_SIDE_CELLS**2 / cell_counts),
            correlated_sigmas=np.full(len(means), correlated_sigma),
            correlations=correlations,
            group_offsets=group_offsets,
            convergence_threshold=max(CONVERGENCE_THRESHOLD_RADII * mesh.radius, noise_m),
        )

    def _select_inliers(self, comparison: SurfaceComparison, tolerance_m: float, distance: float) -> BoolArray | None:
        """Return the cells within `tolerance_m` of the surface at the dominant depth ratio, if that is plausible."""
        declared_sigma = math.hypot(self.settings.focal_sigma, self.settings.size_sigma)
        max_error = MAX_SCALE_ERROR + MAX_SCALE_ERROR_SIGMAS * declared_sigma
        ratios = comparison.ratios
        ratios = ratios[ratios > 1 - max_error - tolerance_m / distance]
        if not len(ratios):
            return None
        mode = find_dominant_ratio(ratios, tolerance_m / distance)
        residuals = (comparison.measured - mode * comparison.predicted) * comparison.incidences
        is_measured = comparison.is_interior & (comparison.measured > 0)
        is_unoccluded = is_measured & (residuals > -tolerance_m)
        is_inlier = is_unoccluded & (residuals < tolerance_m)
        is_supported = np.count_nonzero(is_inlier) > MIN_INLIER_FRACTION * np.count_nonzero(is_unoccluded)
        return is_inlier if is_supported and abs(mode - 1) < max_error else None

    def _list_nuisance_parameters(self, noise_m: float, distance: float) -> tuple[NuisanceParameter, ...]:
        registration_sigma_m = REGISTRATION_SIGMA_PX * distance / self.depth.pinhole.focal
        return (
            NuisanceParameter("depth_offset", OFFSET_NOISE_SIGMAS * noise_m),
            NuisanceParameter(DEPTH_SCALE, DEPTH_SCALE_SIGMA, is_declared=True),
            NuisanceParameter("depth_shift_x", registration_sigma_m),
            NuisanceParameter("depth_shift_y", registration_sigma_m),
            NuisanceParameter(FOCAL_SCALE, self.settings.focal_sigma, is_declared=True),
            NuisanceParameter(OBJECT_SCALE, self.settings.size_sigma, is_declared=True),
        )


@kernel
def _aggregate_patches(comparison: SurfaceComparison, is_inlier: BoolArray, center: FloatArray) -> _Patches:
    """Average the inliers over square patches, split at creases, in square groups. Clears `is_inlier`."""
    group_side = GROUP_SIDE_PATCHES * PATCH_SIDE_CELLS
    capacity = np.count_nonzero(is_inlier) + 1
    means = np.empty((capacity, PATCH_COLUMN_COUNT))
    cell_counts = np.empty(capacity)
    group_offsets = np.zeros(capacity, np.int64)
    patch_count = group_count = 0
    for group_top in range(0, comparison.grid.height, group_side):
        for group_left in range(0, comparison.grid.width, group_side):
            for index in range(GROUP_SIDE_PATCHES**2):
                top = group_top + index // GROUP_SIDE_PATCHES * PATCH_SIDE_CELLS
                left = group_left + index % GROUP_SIDE_PATCHES * PATCH_SIDE_CELLS
                cell_count = _extract_patch(comparison, is_inlier, top, left, center, means[patch_count])
                while cell_count:
                    cell_counts[patch_count] = cell_count
                    patch_count += cell_count >= MIN_PATCH_CELL_COUNT
                    cell_count = _extract_patch(comparison, is_inlier, top, left, center, means[patch_count])
            if patch_count > group_offsets[group_count]:
                group_count += 1
                group_offsets[group_count] = patch_count
    return _Patches(means[:patch_count], cell_counts[:patch_count], group_offsets[: group_count + 1])


@kernel_no_alloc
def _extract_patch(
    comparison: SurfaceComparison, is_inlier: BoolArray, top: int, left: int, center: FloatArray, means: FloatArray
) -> int:
    """Average and clear the square's inliers whose normal is near the first one's. Returns their count."""
    grid = comparison.grid
    normals = comparison.normals
    for k in range(PATCH_COLUMN_COUNT):
        means[k] = 0
    seed_x = seed_y = seed_z = 0.0
    count = 0
    for row in range(top, min(top + PATCH_SIDE_CELLS, grid.height)):
        for column in range(left, min(left + PATCH_SIDE_CELLS, grid.width)):
            if not is_inlier[row, column]:
                continue
            nx, ny, nz = normals[row, column, 0], normals[row, column, 1], normals[row, column, 2]
            if not count:
                seed_x, seed_y, seed_z = nx, ny, nz
            if nx * seed_x + ny * seed_y + nz * seed_z < MIN_PATCH_NORMAL_COSINE:
                continue
            is_inlier[row, column] = False
            count += 1
            z = comparison.predicted[row, column]
            x, y = (column - grid.cx) * z / grid.focal, (row - grid.cy) * z / grid.focal
            qx, qy, qz = x - center[0], y - center[1], z - center[2]
            incidence = comparison.incidences[row, column]
            residual = (z - comparison.measured[row, column]) * incidence
            pose_derivatives = (nx, ny, nz, qy * nz - qz * ny, qz * nx - qx * nz, qx * ny - qy * nx)
            nuisance_derivatives = (-incidence, -incidence * z, nx, ny, nx * x + ny * y, nx * qx + ny * qy + nz * qz)
            means[RESIDUAL_COLUMN] += residual
            means[SQUARED_RESIDUAL_COLUMN] += residual * residual
            for k in range(6):
                means[POSE_COLUMN + k] += pose_derivatives[k]
                means[NUISANCE_COLUMN + k] += nuisance_derivatives[k]
    for k in range(PATCH_COLUMN_COUNT):
        means[k] /= max(count, 1)
    return count
