"""Oriented points on a part's surface, from which grasps are generated."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.geometry.directions import normalize_vectors
from robust_perception.geometry.mesh import compute_area_vectors
from robust_perception.geometry.part import Part

POINTS_PER_CONTACT_SIZE = 12  # Along a finger's width or a cup's diameter.
POINT_COUNT_RANGE = (8_000, 60_000)


class SurfacePoints(NamedTuple):
    """In the centred frame. The order is random, so any prefix is uniform by area."""

    points: FloatArray  # (n, 3)
    normals: FloatArray  # (n, 3) outward unit vectors
    spacing: float  # the square root of the area per point


def sample_surface_points(part: Part, contact_size: float) -> SurfacePoints:
    """Sample densely enough to resolve a contact that is `contact_size` metres wide. The seed is fixed."""
    rng = np.random.default_rng(0)
    area_vectors = compute_area_vectors(part.vertices, part.faces)
    cumulative_areas = np.cumsum(np.linalg.norm(area_vectors, axis=1))
    area = cumulative_areas[-1]
    count = int(np.clip(area * (POINTS_PER_CONTACT_SIZE / contact_size) ** 2, *POINT_COUNT_RANGE))
    face_indices = np.searchsorted(cumulative_areas, (rng.permutation(count) + 0.5) * area / count)
    weights = rng.dirichlet(np.ones(3), count)
    points = np.einsum("nk,nkj->nj", weights, part.vertices[part.faces[face_indices]])
    return SurfacePoints(points, normalize_vectors(area_vectors[face_indices]), float(np.sqrt(area / count)))


def select_distinct_rows(keys: FloatArray, max_count: int) -> IntArray:
    """Return the indices of the first `max_count` rows of `keys` that differ after rounding to integers."""
    if not len(keys):
        return np.zeros(0, np.int64)
    first_indices = np.unique(np.rint(keys).astype(np.int64), axis=0, return_index=True)[1]
    return np.sort(first_indices)[:max_count]
