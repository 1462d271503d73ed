"""A densely sampled surface, compared and registered with transformed copies of itself. Lengths are in diameters."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation
from trimesh.triangles import closest_point

from robust_perception.array_types import BoolArray, FloatArray
from robust_perception.geometry.mesh import IndexArray, compute_area_vectors, compute_edge_adjacency, get_half_edges

SYMMETRY_TOLERANCE_DIAMETERS = 0.004  # under half a pixel, on a part that is 120 pixels wide
OVERLAP_TOLERANCE_DIAMETERS = 0.015  # Coarse detection can confuse surfaces that are closer.
MAX_FACET_ANGLE_RAD = np.radians(25)  # Smaller dihedral angles are assumed to tessellate a curved face.
MAX_CHORD_ERROR_DIAMETERS = 0.011  # that of a disc with 16 sides
MIN_NORMAL_COSINE = 0.7  # between corresponding samples
SAMPLE_COUNT = 120_000  # gives a spacing of about SYMMETRY_TOLERANCE_DIAMETERS
TEST_POINT_COUNT = 10_000  # vertices, and as many face centres: small features have their own of both
GRID_CELL_COUNT = 56  # along the longest side of the approximate nearest-neighbour grid


class _Correspondences(NamedTuple):
    """Nearest neighbours of n samples under each of r transforms."""

    points: FloatArray  # (r, n, 3) the transformed samples
    residuals: FloatArray  # (r, n) signed point-to-plane distances
    normals: FloatArray  # (r, n, 3) of the nearest samples
    is_valid: BoolArray  # (r, n) whether the pair is close and has similar normals


class SampledSurface:
    """Samples of a mesh with unit diameter. Any prefix of the first SAMPLE_COUNT samples is uniform by area.

    Methods take r transforms x' = rotations[i] @ x + translations[i]. With `coarse`, nearest neighbours are looked up
    in a grid instead of a k-d tree.
    """

    def __init__(self, vertices: FloatArray, faces: IndexArray) -> None:
        rng = np.random.default_rng(0)
        area_vectors = compute_area_vectors(vertices, faces)
        areas = np.linalg.norm(area_vectors, axis=1)
        face_normals = area_vectors / areas[:, None]
        self._triangles = vertices[faces]
        chord_errors = _estimate_chord_errors(vertices, faces, face_normals, areas)
        self._face_tolerances = np.maximum(SYMMETRY_TOLERANCE_DIAMETERS, 1.2 * chord_errors)
        # Stratified random samples, followed by the centre of every face.
        quantiles = (np.arange(SAMPLE_COUNT) + 0.5) / SAMPLE_COUNT
        stratified_faces = np.searchsorted(np.cumsum(areas), quantiles * areas.sum())
        self._sample_faces = np.r_[rng.permutation(stratified_faces), np.arange(len(faces))]
        barycentric = np.vstack([rng.dirichlet(np.ones(3), SAMPLE_COUNT), np.full((len(faces), 3), 1 / 3)])
        self.points = np.einsum("nk,nkc->nc", barycentric, self._triangles[self._sample_faces])
        self.normals = face_normals[self._sample_faces]
        self.test_points = self._select_test_points(vertices, faces, rng)
        self._tree = cKDTree(self.points, balanced_tree=False, compact_nodes=False)  # Faster for distant points.
        self._build_grid()

    def _select_test_points(self, vertices: FloatArray, faces: IndexArray, rng: np.random.Generator) -> FloatArray:
        """Return shuffled vertices, samples and face centres as rows (x, y, z, tolerance)."""
        vertex_tolerances = np.zeros(len(vertices))
        np.maximum.at(vertex_tolerances, faces.ravel(), np.repeat(self._face_tolerances, 3))
        vertex_indices = rng.permutation(len(vertices))[:TEST_POINT_COUNT]
        face_center_indices = SAMPLE_COUNT + rng.permutation(len(faces))[:TEST_POINT_COUNT]
        sample_indices = np.r_[np.arange(TEST_POINT_COUNT // 4), face_center_indices]
        vertex_rows = np.c_[vertices, vertex_tolerances][vertex_indices]
        sample_rows = np.c_[self.points[sample_indices], self._face_tolerances[self._sample_faces[sample_indices]]]
        return rng.permutation(np.vstack([vertex_rows, sample_rows]))

    def _build_grid(self) -> None:
        """Store the index of a nearest sample for each cell of a padded grid."""
        self._cell_size = np.ptp(self.points, axis=0).max() / GRID_CELL_COUNT
        self._grid_origin = self.points.min(axis=0) - 3 * self._cell_size
        cells = ((self.points - self._grid_origin) / self._cell_size).astype(int)
        sample_indices = np.full(cells.max(axis=0) + 4, -1)
        sample_indices[tuple(cells.T)] = np.arange(len(cells))
        nearest_cells = distance_transform_edt(sample_indices < 0, return_distances=False, return_indices=True)
        self._grid = sample_indices[tuple(nearest_cells)]

    def compute_deviations(self, rotations: FloatArray, test_points: FloatArray) -> FloatArray:
        """Return the distance (r, n) of each rotated test point from the surface, divided by its tolerance."""
        points = (test_points[:, :3] @ rotations.transpose(0, 2, 1)).reshape(-1, 3)
        tolerances = np.tile(test_points[:, 3], len(rotations))
        deviations = np.full(len(points), 10.0)
        pending = np.arange(len(points))
        for neighbor_count in (1, 4, 24):  # The nearest sample usually lies on the nearest triangle.
            sample_distances, neighbors = self._tree.query(
                points[pending], [*range(1, neighbor_count + 1)], distance_upper_bound=2 * OVERLAP_TOLERANCE_DIAMETERS
            )
            rows, columns = np.nonzero(np.isfinite(sample_distances))
            indices = pending[rows]
            faces = self._sample_faces[neighbors[rows, columns]]
            if len(indices):
                offsets = closest_point(self._triangles[faces], points[indices]) - points[indices]
                distances = np.fmin(np.linalg.norm(offsets, axis=1), sample_distances[rows, columns])
                pair_tolerances = np.maximum(tolerances[indices], self._face_tolerances[faces])
                np.minimum.at(deviations, indices, distances / pair_tolerances)
            pending = pending[(deviations[pending] > 1) & (deviations[pending] < 4)]
        return deviations.reshape(len(rotations), len(test_points))

    def compute_overlaps(
        self, rotations: FloatArray, translations: FloatArray, sample_count: int, coarse: bool = False
    ) -> FloatArray:
        """Return the fraction (r,) of the first `sample_count` samples that each transform maps on to the surface."""
        matches = self._find_correspondences(rotations, translations, sample_count, coarse)
        return np.asarray(np.mean(matches.is_valid & (np.abs(matches.residuals) < OVERLAP_TOLERANCE_DIAMETERS), axis=1))

    def is_invariant_under_any(self, rotations: FloatArray, translations: FloatArray, max_distance: float) -> bool:
        """Whether some transform keeps every tested sample within `max_distance` of the surface."""
        for sample_count in (40, 2000):
            points = self._transform_samples(rotations, translations, sample_count)
            is_close = np.isfinite(self._tree.query(points, distance_upper_bound=max_distance)[0]).all(axis=1)
            rotations = rotations[is_close]
            translations = translations[is_close]
        return len(rotations) > 0

    def run_icp(
        self,
        rotations: FloatArray,
        translations: FloatArray,
        sample_count: int,
        loss_scales: FloatArray,
        coarse: bool = False,
        update_rotation: bool = True,
    ) -> tuple[FloatArray, FloatArray]:
        """Refine all transforms by point-to-plane ICP, with one iteration per Geman-McClure scale in `loss_scales`."""
        damping = 1e-4 * sample_count * np.eye(6)
        for scale in loss_scales:
            matches = self._find_correspondences(rotations, translations, sample_count, coarse, 3 * scale)
            rotation_jacobian = np.cross(matches.points, matches.normals) * update_rotation
            jacobian = np.concatenate([rotation_jacobian, matches.normals], axis=2)
            weights = matches.is_valid / (1 + (matches.residuals / scale) ** 2) ** 2
            weighted_transpose = (jacobian * weights[:, :, None]).transpose(0, 2, 1)
            gradient = weighted_transpose @ matches.residuals[:, :, None]
            step = np.linalg.solve(weighted_transpose @ jacobian + damping, gradient)[:, :, 0]
            step_rotations = Rotation.from_rotvec(step[:, :3]).as_matrix()
            rotations = step_rotations @ rotations
            translations = (step_rotations @ translations[:, :, None])[:, :, 0] + step[:, 3:]
        return rotations, translations

    def _transform_samples(self, rotations: FloatArray, translations: FloatArray, sample_count: int) -> FloatArray:
        return np.asarray(self.points[:sample_count] @ rotations.transpose(0, 2, 1) + translations[:, None])

    def _find_correspondences(
        self, rotations: FloatArray, translations: FloatArray, sample_count: int, coarse: bool, max_distance: float = 0
    ) -> _Correspondences:
        points = self._transform_samples(rotations, translations, sample_count)
        max_distance = max(max_distance, 2 * OVERLAP_TOLERANCE_DIAMETERS)
        if coarse:
            cells = ((points - self._grid_origin) / self._cell_size).astype(int)
            cells = np.clip(cells, 0, np.array(self._grid.shape) - 1)
            neighbors = self._grid[cells[..., 0], cells[..., 1], cells[..., 2]]
        else:
            neighbors = self._tree.query(points, distance_upper_bound=max_distance, workers=-1)[1] % len(self.points)
        offsets = self.points[neighbors] - points
        normals = self.normals[neighbors]
        rotated_normals = self.normals[:sample_count] @ rotations.transpose(0, 2, 1)
        is_aligned = np.einsum("rnc,rnc->rn", rotated_normals, normals) > MIN_NORMAL_COSINE
        is_close = np.einsum("rnc,rnc->rn", offsets, offsets) < max_distance**2
        return _Correspondences(points, np.einsum("rnc,rnc->rn", offsets, normals), normals, is_aligned & is_close)


def _estimate_chord_errors(
    vertices: FloatArray, faces: IndexArray, normals: FloatArray, areas: FloatArray
) -> FloatArray:
    """Estimate each face's distance from the curved surface that it tessellates, as width * dihedral angle / 8."""
    twins = compute_edge_adjacency(faces).twins
    first, second = twins.T // 3
    dihedral_angles = np.arccos(np.clip(np.sum(normals[first] * normals[second], axis=1), -1, 1))
    edge_lengths = np.linalg.norm(np.subtract(*vertices[get_half_edges(faces)[twins[:, 0]].T]), axis=1)
    widths = 2 * np.minimum(areas[first], areas[second]) / edge_lengths
    edge_errors = np.where(dihedral_angles < MAX_FACET_ANGLE_RAD, widths * dihedral_angles / 8, 0)
    face_errors = np.zeros(len(faces))
    np.maximum.at(face_errors, np.r_[first, second], np.r_[edge_errors, edge_errors])
    return np.minimum(face_errors, MAX_CHORD_ERROR_DIAMETERS)
