"""Wavefront OBJ. trimesh's reader resolves relative indices against the wrong vertex, and misreads concave faces."""

import numpy as np

from robust_perception.errors import InputError
from robust_perception.geometry.mesh import compute_edge_adjacency
from robust_perception.io.raw_mesh import TRUNCATED_MESSAGE, RawMesh, triangulate_polygons
from robust_perception.io.text import decode_text


def parse_obj(data: bytes) -> RawMesh:
    """Read the vertices, their optional colours, and the faces."""
    text = decode_text(data)
    vertex_rows: list[list[float]] = []
    polygons = []
    for line in text.replace("\\\n", " ").split("\n"):
        keyword, *values = line.partition("#")[0].split() or [""]
        if keyword == "v":
            vertex_rows.append([float(value.replace(",", ".")) for value in values])  # A locale's decimal comma.
        elif keyword == "f":
            indices = [int(value.partition("/")[0]) for value in values]
            # A positive index counts from 1, and a negative one back from the latest vertex.
            polygons.append([index + len(vertex_rows) if index < 0 else index - 1 for index in indices])
    vertices = np.array([row[:3] for row in vertex_rows], float).reshape(len(vertex_rows), 3)
    mesh = RawMesh(vertices, triangulate_polygons(vertices, polygons))
    if not text.endswith("\n") and _has_boundary(mesh):
        raise InputError(TRUNCATED_MESSAGE)
    if not vertex_rows or min(map(len, vertex_rows)) < 6:
        return mesh
    colors = np.array([row[5:2:-1] for row in vertex_rows])
    scale = 255 if colors.max() <= 1 else 1
    return mesh._replace(colors=np.round(scale * colors).clip(0, 255).astype(np.uint8))


def _has_boundary(mesh: RawMesh) -> bool:
    if len(mesh.faces) == 0:
        return False
    welded_indices = np.unique(mesh.vertices, axis=0, return_inverse=True)[1].ravel()
    return bool(np.any(compute_edge_adjacency(welded_indices[mesh.faces]).face_counts == 1))
