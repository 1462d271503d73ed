"""Mesh repair: from a triangle soup to a welded surface with outward winding."""

from collections import defaultdict
from functools import cache

import fast_simplification
import manifold3d
import numpy as np
import trimesh
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from robust_perception.array_types import FloatArray, Int32Array, IntArray
from robust_perception.errors import InputError
from robust_perception.geometry.mesh import (
    IndexArray,
    compute_area_vectors,
    compute_edge_adjacency,
    compute_edge_keys,
    compute_face_areas,
    get_half_edges,
)

# Lengths are in diagonals of the bounding box.
WELD_DISTANCE_DIAGONALS = 2e-5  # above the rounding error of text formats, and far below a pixel
MIN_TRIANGLE_HEIGHT_DIAGONALS = 1e-7  # A thinner triangle has no normal in single precision.
TARGET_TRIANGLE_COUNT = 100_000  # More triangles add no visible detail, and slow down every rendering.
MAX_HOLE_EDGE_COUNT = 12  # A larger opening is assumed to be intentional.
MAX_BODY_COUNT = 300  # More bodies are assumed to be scan fragments, and get no Boolean union.
MAX_BOUNDARY_FRACTION = 0.9  # With more boundary half-edges, the triangles form no surface.
MAX_BOUNDARY_EDGE_COUNT = 30_000  # Above this, hole filling is too slow and unlikely to succeed.

_Triangulation = tuple[float, list[tuple[int, int, int]]]  # the total area, and triples of vertex indices


def repair_mesh(vertices: FloatArray, faces: IndexArray) -> tuple[FloatArray, Int32Array]:
    """Weld, decimate, union, close and orient a mesh. The result is in a canonical order."""
    origin = vertices.min(axis=0)
    diagonal = np.linalg.norm(np.ptp(vertices, axis=0))
    vertices, faces = _weld_vertices((vertices - origin) / diagonal, faces)
    if len(faces) > 100 and len(_find_boundary_half_edges(faces)) > MAX_BOUNDARY_FRACTION * faces.size:
        raise InputError("The triangles of the mesh are not joined to each other. Export the part again as a solid.")
    if len(faces) > TARGET_TRIANGLE_COUNT:
        vertices, faces = _decimate_mesh(vertices, _repair_topology(vertices, faces))
    vertices, faces = _union_bodies(vertices, faces)
    vertices, faces = _canonicalize_mesh(vertices, _repair_topology(vertices, faces))
    return vertices * diagonal + origin, faces


def _decimate_mesh(vertices: FloatArray, faces: IndexArray) -> tuple[FloatArray, IndexArray]:
    """Reduce the mesh to TARGET_TRIANGLE_COUNT, trying three methods in order of increasing geometric error."""
    for tolerance in (WELD_DISTANCE_DIAGONALS, 10 * WELD_DISTANCE_DIAGONALS):  # error-bounded, for closed meshes
        if len(faces) > TARGET_TRIANGLE_COUNT and _is_closed_manifold(faces):
            solid = manifold3d.Manifold(manifold3d.Mesh(vertices.astype(np.float32), faces.astype(np.uint32)))
            mesh = solid.simplify(tolerance).to_mesh()
            vertices = np.array(mesh.vert_properties, float)
            faces = np.array(mesh.tri_verts, int)
    if len(faces) > TARGET_TRIANGLE_COUNT:  # Garland and Heckbert's quadric error metric, which suits scans
        vertices, faces = fast_simplification.simplify(vertices, faces, target_count=TARGET_TRIANGLE_COUNT)
    cell_size = 10 * WELD_DISTANCE_DIAGONALS
    while len(faces) > TARGET_TRIANGLE_COUNT:  # vertex clustering, which always terminates
        vertices, faces = _weld_vertices(np.rint(vertices / cell_size) * cell_size, faces)
        cell_size *= 1.5
    return _weld_vertices(vertices, faces)


def _repair_topology(vertices: FloatArray, faces: IndexArray) -> IndexArray:
    faces = _remove_duplicate_faces(_remove_degenerate_faces(vertices, faces))
    if 0 < len(_find_boundary_half_edges(faces)) <= MAX_BOUNDARY_EDGE_COUNT:
        faces = _fill_holes(vertices, _split_t_junctions(vertices, faces))
    return _orient_faces_outwards(vertices, faces)


def _union_bodies(vertices: FloatArray, faces: IndexArray) -> tuple[FloatArray, IndexArray]:
    """Take the Boolean union of closed bodies, which removes their seams and adds their intersection curves."""
    # Files list one body after another, so the half-edges of an edge that bodies share pair up in file order.
    keys = compute_edge_keys(faces)
    order = np.argsort(keys, kind="stable")
    rank_in_edge = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    second_twins = np.flatnonzero(rank_in_edge % 2)
    body_ids = _label_components(len(faces), np.column_stack([order[second_twins - 1], order[second_twins]]) // 3)
    body_areas = np.bincount(body_ids, compute_face_areas(vertices, faces))
    if not 1 < len(body_areas) <= MAX_BODY_COUNT or body_areas.min() < WELD_DISTANCE_DIAGONALS**2:
        return vertices, faces
    solids = []
    for body_id in range(len(body_areas)):
        body_faces = _repair_topology(vertices, faces[body_ids == body_id])
        solid = trimesh.Trimesh(*_canonicalize_mesh(vertices, body_faces), process=False)
        if not _is_closed_manifold(solid.faces):
            return vertices, faces
        solids.append(solid)
    union = trimesh.boolean.union(solids, engine="manifold", check_volume=False)
    if not len(union.faces):
        return vertices, faces
    return _weld_vertices(np.array(union.vertices, float), np.array(union.faces))


def _label_components(node_count: int, edges: IntArray) -> Int32Array:
    """Return the connected component of each node of the undirected graph with `edges` (k, 2)."""
    graph = coo_matrix((np.ones(len(edges), bool), (edges[:, 0], edges[:, 1])), shape=(node_count, node_count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _weld_vertices(vertices: FloatArray, faces: IndexArray) -> tuple[FloatArray, IndexArray]:
    """Merge the vertices in each cell of a fine grid, then nearby vertices in different cells."""
    cell_keys = np.rint(vertices / (WELD_DISTANCE_DIAGONALS / 2)).astype(np.int64) @ [1 << 40, 1 << 20, 1]
    _, representatives, cell_ids = np.unique(cell_keys, return_index=True, return_inverse=True)
    close_pairs = cKDTree(vertices[representatives]).query_pairs(WELD_DISTANCE_DIAGONALS, output_type="ndarray")
    cluster_ids = _label_components(len(representatives), close_pairs)
    faces = cluster_ids[cell_ids][faces]
    has_distinct_corners = (faces != faces[:, [1, 2, 0]]).all(axis=1)
    return vertices[representatives[np.unique(cluster_ids, return_index=True)[1]]], faces[has_distinct_corners]


def _remove_degenerate_faces(vertices: FloatArray, faces: IndexArray) -> IndexArray:
    max_edge_lengths = np.linalg.norm(vertices[faces] - vertices[faces[:, [1, 2, 0]]], axis=2).max(axis=1)
    is_valid = 2 * compute_face_areas(vertices, faces) > MIN_TRIANGLE_HEIGHT_DIAGONALS * max_edge_lengths
    if not is_valid.any():
        raise InputError("Every triangle of the mesh has zero area. Export the part again as a solid.")
    return np.asarray(faces[is_valid])


def _remove_duplicate_faces(faces: IndexArray) -> IndexArray:
    """Keep one copy of each repeated face, or none if they form an internal wall between two touching bodies."""
    sorted_corners = np.sort(faces, axis=1)
    order = np.lexsort(sorted_corners.T)
    run_starts = np.flatnonzero(np.r_[True, np.diff(sorted_corners[order], axis=0).any(axis=1)])
    unique_faces = faces[order[run_starts]]
    is_unrepeated = np.diff(run_starts, append=len(faces)) == 1
    if is_unrepeated.all() or not is_unrepeated.any():
        return np.asarray(unique_faces)
    return np.asarray(min(unique_faces, unique_faces[is_unrepeated], key=_count_non_manifold_half_edges))


def _count_non_manifold_half_edges(faces: IndexArray) -> int:
    return int(np.sum(compute_edge_adjacency(faces).face_counts != 2))


def _is_closed_manifold(faces: IndexArray) -> bool:
    """Whether each edge has exactly two half-edges, in opposite directions."""
    face_counts, twins = compute_edge_adjacency(faces)
    return bool(np.all(face_counts == 2) and np.all(np.diff(get_half_edges(faces)[twins, 0])))


def _find_boundary_half_edges(faces: IndexArray) -> IntArray:
    return np.flatnonzero(compute_edge_adjacency(faces).face_counts == 1)


def _split_t_junctions(vertices: FloatArray, faces: IndexArray) -> IndexArray:
    """Split each boundary edge at the boundary vertices that lie on it, so that adjacent faces share edges."""
    for _ in range(3):  # Each pass splits at most one edge of a face.
        half_edges = _find_boundary_half_edges(faces)
        endpoints = get_half_edges(faces)[half_edges]
        boundary_vertices = np.unique(endpoints)
        tree = cKDTree(vertices[boundary_vertices])
        replacements = {}
        for half_edge, (start, end) in zip(half_edges, endpoints, strict=True):
            apex = faces[half_edge // 3, (half_edge + 2) % 3]
            midpoint = (vertices[start] + vertices[end]) / 2
            edge = vertices[end] - vertices[start]
            search_radius = np.linalg.norm(edge) / 2 - WELD_DISTANCE_DIAGONALS / 2
            candidates = boundary_vertices[tree.query_ball_point(midpoint, search_radius)]
            offsets = vertices[candidates] - vertices[start]
            positions = offsets @ edge / (edge @ edge)
            distances = np.linalg.norm(offsets - np.outer(positions, edge), axis=1)
            is_on_edge = (distances < WELD_DISTANCE_DIAGONALS) & (candidates != apex)
            if is_on_edge.any():
                chain = [start, *candidates[is_on_edge][np.argsort(positions[is_on_edge])], end]
                replacements[half_edge // 3] = [(a, b, apex) for a, b in zip(chain, chain[1:], strict=False)]
        if not replacements:
            break
        faces = np.vstack([np.delete(faces, list(replacements), axis=0), *replacements.values()])
    return faces


def _fill_holes(vertices: FloatArray, faces: IndexArray) -> IndexArray:
    """Triangulate short boundary loops, triangles first, except a loop that outlines an isolated patch."""
    half_edges = _find_boundary_half_edges(faces)
    endpoints = get_half_edges(faces)[half_edges].tolist()
    shell_ids = _label_components(len(faces), compute_edge_adjacency(faces).twins // 3)
    shell_areas = np.bincount(shell_ids, compute_face_areas(vertices, faces))[shell_ids[half_edges // 3]]
    neighbors: dict[int, set[int]] = defaultdict(set)
    for start, end in endpoints:
        neighbors[start].add(end)
        neighbors[end].add(start)
    patches = [faces]
    for max_edge_count in (3, MAX_HOLE_EDGE_COUNT):
        for (start, end), shell_area in zip(endpoints, shell_areas, strict=True):
            loop = _find_shortest_loop(neighbors, start, end, max_edge_count) if end in neighbors[start] else []
            if not loop:
                continue
            for a, b in zip(loop, loop[1:] + loop[:1], strict=True):
                neighbors[a].discard(b)
                neighbors[b].discard(a)
            area, triangles = _triangulate_loop(vertices[loop])
            if area < shell_area / 3:
                patches.append(np.array(loop)[np.array(triangles)])
    return _remove_degenerate_faces(vertices, np.vstack(patches))


def _find_shortest_loop(neighbors: dict[int, set[int]], start: int, end: int, max_edge_count: int) -> list[int]:
    """Find the shortest cycle through the edge (start, end) by breadth-first search. Returns [] if it is too long."""
    paths = [[start, end]]
    visited = {start, end}
    for path in paths:
        if len(path) > 2 and start in neighbors[path[-1]]:
            return path
        if len(path) < max_edge_count and len(paths) < 20 * max_edge_count:
            paths.extend([*path, vertex] for vertex in sorted(neighbors[path[-1]] - visited))
            visited |= neighbors[path[-1]]
    return []


def _triangulate_loop(loop: FloatArray) -> _Triangulation:
    """Return the minimum-area triangulation of the polygon `loop` (k, 3), after Barequet and Sharir."""
    offsets = loop[None] - loop[:, None]
    areas = np.linalg.norm(np.cross(offsets[:, :, None], offsets[:, None]), axis=-1) / 2
    areas[areas < MIN_TRIANGLE_HEIGHT_DIAGONALS**1.5] = 1e-6  # A degenerate triangle would be removed, leaving a gap.

    @cache
    def triangulate_range(first: int, last: int) -> _Triangulation:
        candidates = []
        for apex in range(first + 1, last):
            left_area, left_triangles = triangulate_range(first, apex)
            right_area, right_triangles = triangulate_range(apex, last)
            triangle = (first, apex, last)
            candidates.append((left_area + right_area + areas[triangle], [*left_triangles, *right_triangles, triangle]))
        return min(candidates, default=(0.0, []))

    return triangulate_range(0, len(loop) - 1)


def _orient_faces_outwards(vertices: FloatArray, faces: IndexArray) -> IndexArray:
    """Make the winding consistent. A closed shell gets a positive volume; an open one keeps its majority winding."""
    face_counts, twins = compute_edge_adjacency(faces)
    endpoints = get_half_edges(faces)
    shell_ids, signs = _label_oriented_shells(endpoints, twins)
    area_vectors = compute_area_vectors(vertices, faces)
    face_centers = vertices[faces].mean(axis=1)
    face_areas = np.linalg.norm(area_vectors, axis=1) + 1e-30
    shell_areas = np.bincount(shell_ids, face_areas)
    first_moments = np.column_stack([np.bincount(shell_ids, face_areas * column) for column in face_centers.T])
    shell_centers = first_moments / shell_areas[:, None]
    volumes = np.bincount(shell_ids, signs * np.sum((face_centers - shell_centers[shell_ids]) * area_vectors, axis=1))
    edge_lengths = np.linalg.norm(np.subtract(*vertices[endpoints.T]), axis=1)
    boundary_lengths = np.bincount(np.repeat(shell_ids, 3), (face_counts != 2) * edge_lengths)
    is_closed = boundary_lengths**2 < 4 * np.pi * shell_areas  # the isoperimetric bound of a planar patch
    shell_orientations = np.where(is_closed, volumes, np.bincount(shell_ids, signs * face_areas))
    return np.where((signs * shell_orientations[shell_ids] < 0)[:, None], faces[:, ::-1], faces)


def _label_oriented_shells(endpoints: IndexArray, twins: IntArray) -> tuple[IntArray, IntArray]:
    """Return each face's shell id, and a sign that is equal for the faces of a shell whose winding agrees."""
    face_count = len(endpoints) // 3
    # Node f is face f, and node f + face_count is its reverse. Consistent twins have opposite directions.
    first, second = twins.T // 3
    is_inconsistent = endpoints[twins[:, 0], 0] == endpoints[twins[:, 1], 0]
    sources = np.r_[first, first + face_count]
    targets = np.r_[second + face_count * is_inconsistent, second + face_count * ~is_inconsistent]
    labels, reversed_labels = _label_components(2 * face_count, np.column_stack([sources, targets])).reshape(2, -1)
    shell_ids = np.unique(np.minimum(labels, reversed_labels), return_inverse=True)[1]
    return shell_ids, np.where(labels <= reversed_labels, 1, -1)


def _canonicalize_mesh(vertices: FloatArray, faces: IndexArray) -> tuple[FloatArray, Int32Array]:
    """Remove unused vertices, start each face at its lowest vertex index, and sort the faces."""
    used_indices, compact_indices = np.unique(faces.ravel(), return_inverse=True)
    faces = compact_indices.reshape(-1, 3)
    faces = np.take_along_axis(faces, (faces.argmin(axis=1)[:, None] + np.arange(3)) % 3, axis=1)
    return vertices[used_indices], np.ascontiguousarray(faces[np.lexsort(faces.T[::-1])], np.int32)
