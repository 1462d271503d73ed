"""Moments and adjacency of triangle meshes, given as `vertices` (n, 3) and `faces` (m, 3)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robust_perception.array_types import FloatArray, IntArray

IndexArray = NDArray[np.integer]  # vertex indices of any integer dtype


class EdgeAdjacency(NamedTuple):
    """How the half-edges of a mesh share edges."""

    face_counts: IntArray  # (3 m,) the number of faces incident to each half-edge's edge
    twins: IntArray  # (k, 2) the half-edges of each edge with exactly two faces


def compute_area_vectors(vertices: FloatArray, faces: IndexArray) -> FloatArray:
    """Return each face's normal (m, 3), scaled by its area."""
    a, b, c = vertices[faces.T]
    return np.asarray(np.cross(b - a, c - a) / 2)


def compute_face_areas(vertices: FloatArray, faces: IndexArray) -> FloatArray:
    return np.asarray(np.linalg.norm(compute_area_vectors(vertices, faces), axis=1))


def compute_centroid(vertices: FloatArray, faces: IndexArray) -> FloatArray:
    """Return the area-weighted centroid of the surface, which is independent of the triangulation."""
    return np.asarray(np.average(vertices[faces].mean(axis=1), axis=0, weights=compute_face_areas(vertices, faces)))


def compute_principal_axes(vertices: FloatArray, faces: IndexArray) -> FloatArray:
    """Return, as rows, the eigenvectors of the surface's exact second moments about the origin."""
    triangles = vertices[faces]
    points = np.concatenate([triangles, triangles.sum(axis=1, keepdims=True)], axis=1)
    weighted_points = points * compute_face_areas(vertices, faces)[:, None, None]
    return np.asarray(np.linalg.eigh(weighted_points.reshape(-1, 3).T @ points.reshape(-1, 3))[1].T)


def get_half_edges(faces: IndexArray) -> IndexArray:
    """Return the (start, end) vertices (3 m, 2) of all half-edges. Half-edge 3 f + i starts at corner i of face f."""
    return np.asarray(np.column_stack([faces.ravel(), faces[:, [1, 2, 0]].ravel()]))


def compute_edge_keys(faces: IndexArray) -> IntArray:
    """Return a key (3 m,) for each half-edge, equal for half-edges that join the same two vertices."""
    endpoints = np.sort(get_half_edges(faces), axis=1).astype(np.int64)
    return np.asarray(endpoints[:, 0] << 32 | endpoints[:, 1])


def compute_edge_adjacency(faces: IndexArray) -> EdgeAdjacency:
    _, edge_ids, face_counts = np.unique(compute_edge_keys(faces), return_inverse=True, return_counts=True)
    order = np.argsort(edge_ids, kind="stable")
    return EdgeAdjacency(face_counts[edge_ids], order[face_counts[edge_ids[order]] == 2].reshape(-1, 2))
