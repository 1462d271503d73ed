"""Prepares a mesh for tracing: smooth normals, creases that can be rounded, and a hierarchy over each."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from robust_perception.array_types import FloatArray, Int32Array
from robust_perception.geometry.directions import normalize_vectors
from robust_perception.geometry.mesh import compute_area_vectors, compute_edge_adjacency, get_half_edges
from robust_perception.rendering.surface import RenderMesh, make_render_mesh
from robust_perception.simulation.path_tracing.backend import run_pixel_function
from robust_perception.simulation.path_tracing.bvh import build_bvh
from robust_perception.simulation.path_tracing.edge_rounding import END_MARGIN, WEDGE_MARGIN
from robust_perception.simulation.path_tracing.intersection import intersect_mesh
from robust_perception.simulation.path_tracing.records import (
    CREASE_DTYPE,
    INSTANCE_DTYPE,
    NODE_DTYPE,
    TRIANGLE_DTYPE,
    RecordArray,
)
from robust_perception.simulation.path_tracing.vectors import add_scaled, load_vector

CREASE_ANGLE_RANGE_RAD = np.radians([28, 160])  # between the face normals
MAX_SETBACK_FACE_WIDTHS = 0.45  # so that the roundings on the two sides of a narrow face do not meet
PROBE_OFFSET = 0.03  # of the largest setback: the distance of the rays that measure a face's width from that face


@dataclass(frozen=True, eq=False)
class TracedMesh:
    render_mesh: RenderMesh
    radius: float  # of the bounding sphere about the origin
    nodes: RecordArray
    triangles: RecordArray
    crease_nodes: RecordArray
    creases: RecordArray


def make_traced_mesh(
    vertices: FloatArray, faces: Int32Array, max_setback: float = 0.0, deformed_vertices: FloatArray | None = None
) -> TracedMesh:
    """Prepare a welded mesh whose creases may be rounded by up to `max_setback` metres along each face.

    With `deformed_vertices`, those are traced, but normals and creases are those of `vertices`: a deformation tilts
    sliver triangles arbitrarily.
    """
    positions = vertices if deformed_vertices is None else deformed_vertices
    render_mesh = make_render_mesh(vertices, faces)
    nodes, triangles = _pack_triangles(positions[faces], render_mesh.corner_normals)
    crease_nodes = np.zeros(0, NODE_DTYPE)
    creases = np.zeros(0, CREASE_DTYPE)
    if max_setback > 0:
        nominal = (nodes, triangles)
        if deformed_vertices is not None:
            nominal = _pack_triangles(vertices[faces], render_mesh.corner_normals)
        creases = _find_creases(vertices, faces, positions, nominal, max_setback)
    if len(creases):
        ends = creases["origin"] + creases["axes"][:, :, 2] * creases["length"][:, None]
        margins = np.hypot(1 + WEDGE_MARGIN, END_MARGIN) * creases["max_setback"][:, None].astype(float)
        lows = np.minimum(creases["origin"], ends) - margins
        crease_nodes, order = build_bvh(lows, np.maximum(creases["origin"], ends) + margins)
        creases = creases[order]
    if deformed_vertices is not None:
        render_mesh = make_render_mesh(positions, faces)
    radius = float(np.linalg.norm(positions, axis=1).max())
    return TracedMesh(render_mesh, radius, nodes, triangles, crease_nodes, creases)


def _pack_triangles(corners: FloatArray, corner_normals: Any) -> tuple[RecordArray, RecordArray]:
    nodes, order = build_bvh(corners.min(1), corners.max(1))
    triangles = np.zeros(len(corners), TRIANGLE_DTYPE)
    triangles["origin"] = corners[:, 0]
    triangles["side_u"] = corners[:, 1] - corners[:, 0]
    triangles["side_v"] = corners[:, 2] - corners[:, 0]
    triangles["normals"] = np.reshape(corner_normals, (-1, 3, 3)).transpose(0, 2, 1)
    return nodes, triangles[order]


def _find_creases(
    vertices: FloatArray,
    faces: Int32Array,
    positions: FloatArray,
    nominal: tuple[RecordArray, RecordArray],
    max_setback: float,
) -> RecordArray:
    """The creases of `vertices`, whose nodes and triangles are `nominal`, with their end points at `positions`."""
    area_vectors = compute_area_vectors(vertices, faces)
    face_normals = area_vectors / (np.linalg.norm(area_vectors, axis=1, keepdims=True) + 1e-30)
    pairs = compute_edge_adjacency(faces)[1]
    normals = face_normals[pairs // 3]  # (n, 2, 3)
    angles = np.arccos(np.clip((normals[:, 0] * normals[:, 1]).sum(1), -1, 1))
    ends = get_half_edges(faces)[pairs[:, 0]]
    is_crease = (angles > CREASE_ANGLE_RANGE_RAD[0]) & (angles < CREASE_ANGLE_RANGE_RAD[1])
    is_crease &= np.linalg.norm(normals, axis=2).min(1) > 0.5
    normals, angles, ends = normals[is_crease], angles[is_crease], ends[is_crease]
    creases = np.zeros(len(ends), CREASE_DTYPE)
    if not len(ends):
        return creases

    tangents = normalize_vectors(vertices[ends[:, 1]] - vertices[ends[:, 0]])
    inward = np.stack([np.cross(normals[:, 0], tangents), np.cross(tangents, normals[:, 1])], axis=1)
    creases["is_convex"] = (inward[:, 0] * normals[:, 1]).sum(1) < 0
    offset = PROBE_OFFSET * max_setback
    probes = np.stack([vertices[ends].mean(1)[:, None] + 2 * offset * inward, inward, normals], axis=2)
    instances = np.zeros(1, INSTANCE_DTYPE)
    arguments = (*nominal, instances, probes.astype(np.float32), np.float32(offset))
    widths = run_pixel_function(measure_face_width, (len(ends), 2, 1), "cpu", *arguments)[..., 0].min(1)
    creases["max_setback"] = np.minimum(MAX_SETBACK_FACE_WIDTHS * (widths + 2 * offset), max_setback)

    sides = positions[ends[:, 1]] - positions[ends[:, 0]]
    along = normalize_vectors(sides)
    across = normalize_vectors(np.cross(normals.sum(1), along)) * np.where(creases["is_convex"], 1, -1)[:, None]
    creases["origin"] = positions[ends[:, 0]]
    creases["axes"] = np.stack([across, np.cross(along, across), along], axis=2)
    creases["length"] = np.linalg.norm(sides, axis=1)
    creases["cosine"] = np.cos(angles / 2)
    creases["sine"] = np.sin(angles / 2)
    return creases


def measure_face_width(
    side: int,
    crease: int,
    output: Any,
    nodes: RecordArray,
    triangles: RecordArray,
    instances: RecordArray,
    probes: Any,
    offset: float,
) -> None:
    """Pixel function: the distance along a face to the next convex or concave edge, by a ray below and one above it.

    `probes` is (crease, side, 3, 3): a point on the face, the direction away from the crease, and the normal.
    """
    point = load_vector(probes[crease, side, 0])
    direction = load_vector(probes[crease, side, 1])
    normal = load_vector(probes[crease, side, 2])
    width, _ = intersect_mesh(
        nodes, triangles, instances[0], (add_scaled(point, normal, -offset), direction), 1e3, -1.0
    )
    width, _ = intersect_mesh(
        nodes, triangles, instances[0], (add_scaled(point, normal, offset), direction), width, 1.0
    )
    output[crease, side, 0] = width
