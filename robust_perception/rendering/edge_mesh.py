"""A part's mesh with its edges classified and labelled, for sampling the visible edges.

Adjacency is computed here because importing trimesh or scipy.sparse would slow every start-up.
"""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import BoolArray, FloatArray, Int32Array, IntArray
from robust_perception.geometry.mesh import compute_area_vectors, get_half_edges
from robust_perception.geometry.part import Part
from robust_perception.jit.compilation import kernel

SMOOTH, FILLET, CREASE = 0, 1, 2  # Edge types.
MIN_CREASE_ANGLE_RAD = np.radians(27)  # Above the facets of a 14-sided cylinder, below a 30 degree chamfer.
MAX_FILLET_RADIUS_DIAMETERS = 0.02  # A smaller radius is a few pixels wide, so its image is an edge.
MAX_COPLANAR_ANGLE_RAD = 1e-3  # An edge between faces this parallel is a diagonal of a plane, and is dropped.
MIN_CHAIN_COSINE = 0.8  # A chain of creases ends where its direction changes by more than 37 degrees.


class EdgeMesh(NamedTuple):
    """The centred mesh and its edges. Creases come first, ordered by chain."""

    vertices: FloatArray  # (n, 3) metres
    faces: Int32Array  # (m, 3)
    face_normals: FloatArray  # (m, 3)
    edge_vertices: Int32Array  # (k, 2)
    edge_faces: Int32Array  # (k, 2)
    dihedral_angles: FloatArray  # (k,) radians between the face normals, negative at a concave edge
    edge_types: Int32Array  # (k,) SMOOTH, FILLET or CREASE
    labels: Int32Array  # (k,) id of the edge's chain of creases, or else of its smooth surface
    radius: float  # metres: the bounding sphere about the centre

    @staticmethod
    def from_part(part: Part) -> "EdgeMesh":
        """Classify and label the edges of `part`."""
        vertices = np.array(part.vertices, np.float64, order="C")
        faces = np.array(part.faces, np.int32, order="C")
        normals = 2 * compute_area_vectors(vertices, faces)
        double_areas = np.linalg.norm(normals, axis=1) + 1e-30
        normals /= double_areas[:, None]

        edge_vertices, edge_faces = _find_edge_adjacency(faces, len(vertices))
        tangents = vertices[edge_vertices[:, 1]] - vertices[edge_vertices[:, 0]]
        lengths = np.linalg.norm(tangents, axis=1) + 1e-30
        tangents /= lengths[:, None]
        angles = _compute_dihedral_angles(normals, edge_faces, tangents)

        face_widths = double_areas[edge_faces].max(1) / lengths
        is_fillet = face_widths < np.abs(angles) * MAX_FILLET_RADIUS_DIAMETERS * part.diameter
        is_crease = np.abs(angles) > MIN_CREASE_ANGLE_RAD
        edge_types = np.where(is_crease, CREASE, np.where(is_fillet, FILLET, SMOOTH))

        chain_labels, crease_order = _label_crease_chains(edge_vertices, tangents, is_crease, len(vertices))
        surface_labels = _label_connected_faces(edge_faces[~is_crease], len(faces))[edge_faces[:, 0]]
        labels = np.where(is_crease, chain_labels, chain_labels.max(initial=0) + 1 + surface_labels)
        order = np.r_[crease_order, np.flatnonzero(~is_crease & (np.abs(angles) > MAX_COPLANAR_ANGLE_RAD))]
        return EdgeMesh(
            vertices=vertices,
            faces=faces,
            face_normals=normals,
            edge_vertices=edge_vertices[order].astype(np.int32),
            edge_faces=edge_faces[order].astype(np.int32),
            dihedral_angles=angles[order],
            edge_types=edge_types[order].astype(np.int32),
            labels=labels[order].astype(np.int32),
            radius=float(np.linalg.norm(vertices, axis=1).max()),
        )


def _find_edge_adjacency(faces: Int32Array, vertex_count: int) -> tuple[IntArray, IntArray]:
    """Return each edge's (k, 2) vertices and (k, 2) faces. A boundary edge lists its face twice."""
    half_edges = get_half_edges(faces).astype(np.int64)
    indices = np.arange(len(half_edges))
    keys = half_edges[:, 0] * vertex_count + half_edges[:, 1]
    reversed_keys = half_edges[:, 1] * vertex_count + half_edges[:, 0]
    order = np.argsort(keys, kind="stable")
    opposites = order[np.minimum(np.searchsorted(keys[order], reversed_keys), len(keys) - 1)]
    opposites = np.where(keys[opposites] == reversed_keys, opposites, indices)
    selected = np.flatnonzero((half_edges[:, 0] < half_edges[:, 1]) | (opposites == indices))
    return half_edges[selected], np.column_stack([selected // 3, opposites[selected] // 3])


def _compute_dihedral_angles(face_normals: FloatArray, edge_faces: IntArray, tangents: FloatArray) -> FloatArray:
    """Return the (k,) signed angles between each edge's face normals; pi at a boundary or between opposite faces."""
    first, second = face_normals[edge_faces[:, 0]], face_normals[edge_faces[:, 1]]
    angles = np.arctan2((np.cross(first, second) * tangents).sum(1), (first * second).sum(1))
    angles[(np.abs(angles) > np.pi - MAX_COPLANAR_ANGLE_RAD) | (edge_faces[:, 0] == edge_faces[:, 1])] = np.pi
    return np.asarray(angles)


@kernel
def _label_connected_faces(face_pairs: IntArray, face_count: int) -> IntArray:
    """Label each face with the lowest face index of its connected component under `face_pairs` (union-find)."""
    parents = np.arange(face_count)
    for i in range(len(face_pairs)):
        a, b = face_pairs[i, 0], face_pairs[i, 1]
        while parents[a] != a:
            parents[a] = parents[parents[a]]
            a = parents[a]
        while parents[b] != b:
            parents[b] = parents[parents[b]]
            b = parents[b]
        parents[max(a, b)] = min(a, b)
    for face in range(face_count):
        parents[face] = parents[parents[face]]
    return parents


@kernel
def _label_crease_chains(
    edge_vertices: IntArray, tangents: FloatArray, is_crease: BoolArray, vertex_count: int
) -> tuple[IntArray, IntArray]:
    """Group the creases into chains without corners or branches.

    Returns each edge's chain label (from 1; 0 if it is no crease), and the indices of the creases ordered by chain.
    """
    edge_count = len(edge_vertices)
    incident_creases = np.zeros((vertex_count, 2), np.int64)
    degrees = np.zeros(vertex_count, np.int64)
    for edge in range(edge_count):
        for end in range(2 if is_crease[edge] else 0):
            vertex = edge_vertices[edge, end]
            incident_creases[vertex, degrees[vertex] % 2] = edge
            degrees[vertex] += 1
    labels = np.zeros(edge_count, np.int64)
    order = np.zeros(edge_count, np.int64)
    crease_count = 0
    label = 0
    for seed in range(edge_count):
        if not is_crease[seed] or labels[seed]:
            continue
        label += 1
        labels[seed] = label
        order[crease_count] = seed
        crease_count += 1
        for end in range(2):
            edge = seed
            vertex = edge_vertices[seed, end]
            while degrees[vertex] == 2:
                next_edge = incident_creases[vertex, 0] + incident_creases[vertex, 1] - edge
                cosine = 0.0
                for axis in range(3):
                    cosine += tangents[edge, axis] * tangents[next_edge, axis]
                if labels[next_edge] or abs(cosine) < MIN_CHAIN_COSINE:
                    break
                labels[next_edge] = label
                order[crease_count] = next_edge
                crease_count += 1
                edge = next_edge
                vertex = edge_vertices[edge, 0] + edge_vertices[edge, 1] - vertex
    return labels, order[:crease_count]
