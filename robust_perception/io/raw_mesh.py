"""The mesh that a file reader returns, and the triangulation of its polygons."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import FloatArray, IntArray, UInt8Array
from robust_perception.errors import InputError
from robust_perception.geometry.pose import make_rotation_to_z

TRUNCATED_MESSAGE = "The file is cut off. Export or copy it again."


class RawMesh(NamedTuple):
    """All bodies of a CAD file, unrepaired and in the file's units."""

    vertices: FloatArray  # (n, 3)
    faces: IntArray  # (m, 3)
    colors: UInt8Array | None = None  # (n, 3) BGR
    meters_per_unit: float | None = None  # None if the format has no units


def concatenate_meshes(meshes: Sequence[RawMesh], meters_per_unit: float | None) -> RawMesh:
    """Join the bodies of one file. The result has colours only if every body does."""
    if not meshes:
        return RawMesh(np.zeros((0, 3)), np.zeros((0, 3), int))
    vertex_offsets = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes[:-1]])
    faces = np.vstack([mesh.faces + offset for mesh, offset in zip(meshes, vertex_offsets, strict=True)])
    colors = [mesh.colors for mesh in meshes if mesh.colors is not None]
    vertices = np.vstack([mesh.vertices for mesh in meshes]).astype(float)
    return RawMesh(vertices, faces, np.vstack(colors) if len(colors) == len(meshes) else None, meters_per_unit)


def triangulate_polygons(vertices: FloatArray, polygons: Iterable[Sequence[int] | IntArray]) -> IntArray:
    """Return the triangles (m, 3) of convex or concave `polygons`, each a sequence of indices into `vertices`."""
    polygons_by_size = defaultdict(list)
    for polygon in polygons:
        polygons_by_size[len(polygon)].append(polygon)
    triangles = [np.array(polygons_by_size.pop(3, []), np.int64).reshape(-1, 3)]
    for size, group in polygons_by_size.items():
        if size > 3:
            triangles += _triangulate_group(vertices, np.array(group, np.int64))
    return np.vstack(triangles)


def _triangulate_group(vertices: FloatArray, polygons: IntArray) -> list[IntArray]:
    """Triangulate `polygons` (n, k): as a fan if none of its triangles is inverted, and else by ear clipping."""
    import manifold3d  # deferred: slow to import

    if polygons.min() < 0 or polygons.max() >= len(vertices):
        raise InputError(f"A face uses a vertex beyond the file's {len(vertices)}. Export it again.")
    offsets = vertices[polygons] - vertices[polygons[:, :1]]
    fan_normals = np.cross(offsets[:, 1:-1], offsets[:, 2:])
    normals = fan_normals.sum(axis=1)
    needs_ear_clipping = (np.einsum("nki,ni->nk", fan_normals, normals) <= 0).any(axis=1) & normals.any(axis=1)
    fan_corners = [(0, corner, corner + 1) for corner in range(1, polygons.shape[1] - 1)]
    triangles = [polygons[~needs_ear_clipping][:, fan_corners].reshape(-1, 3)]
    for index in np.flatnonzero(needs_ear_clipping):
        rotation = make_rotation_to_z(normals[index] / np.linalg.norm(normals[index]))
        triangles.append(polygons[index][manifold3d.triangulate([offsets[index] @ rotation[:2].T])])
    return triangles
