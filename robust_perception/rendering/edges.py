"""The creases and limbs of a part that are visible at a pose, as exact 3D samples."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import BoolArray, Float32Array, FloatArray, Int32Array, UInt8Array
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.jit.compilation import kernel
from robust_perception.rendering.edge_mesh import CREASE, FILLET, EdgeMesh
from robust_perception.rendering.raster import NEAR_PLANE_M, project_vertices, rasterize_triangles

MAX_NEIGHBOR_DISTANCE_PX = 8.0  # The search radius for parallel edges.
MIN_PARALLEL_COSINE = 0.7  # Edges within 46 degrees count as parallel.
MAX_SAMPLE_COUNT = 12_000  # Bounds the run time on a noisy scan.
DEPTH_TOLERANCE_PX = 1.0  # A visible sample may lie this many pixel widths behind the depth buffer.
LIMB_SECTOR_COUNT = 8  # The limbs of a smooth surface are labelled by the angular sector of their image normal.
SECTOR_OFFSET_REVOLUTIONS = 1.03  # Keeps the sector boundaries off the image axes, along which limbs often run.

# Values of an edge's facing mask, in which bit i is set if the edge's face i is front-facing.
SECOND_FACE_FRONT = 2
BOTH_FACES_FRONT = 3


class VisibleEdges(NamedTuple):
    """Samples along the visible edges, and the depth buffer of the visibility test."""

    points: FloatArray  # (n, 3) metres, in the frame of the centred part
    tangents: FloatArray  # (n, 3) unit vectors in the same frame
    pixels: FloatArray  # (n, 2) u, v
    normals: FloatArray  # (n, 2) unit image normals; on an occluding edge they point away from the surface
    edge_indices: Int32Array  # (n,) into the edge arrays of the EdgeMesh
    labels: Int32Array  # (n,) constant along one chain of creases, or in one limb sector of a smooth surface
    occluding: BoolArray  # (n,) true on a limb, or on a crease with one back-facing face
    neighbor_distances: FloatArray  # (n, 2) pixels to a parallel edge at -normal, +normal; <= MAX_NEIGHBOR_DISTANCE_PX
    inverse_depth: Float32Array  # (height, width) 1 / z in a window of the image; 0 off the part
    face_ids: Int32Array  # (height, width) the visible face in that window; -1 off the part
    left: int  # the window's first image column
    top: int  # the window's first image row


def sample_visible_edges(
    mesh: EdgeMesh,
    camera_from_part: Pose,
    pinhole: Pinhole,
    spacing_px: float,
    include_fillets: bool = False,
    measure_neighbors: bool = True,
) -> VisibleEdges:
    """Sample the visible edges inside the image every `spacing_px`.

    `include_fillets` treats fillets as creases. Without `measure_neighbors`, `neighbor_distances` has no rows.
    """
    # Fixed argument types, so that numba compiles one signature.
    rotation = np.array(camera_from_part.rotation, order="C")
    translation = np.array(camera_from_part.translation)
    pinhole = Pinhole(float(pinhole.focal), float(pinhole.cx), float(pinhole.cy), pinhole.width, pinhole.height)
    return _render_edges(mesh, rotation, translation, pinhole, float(spacing_px), include_fillets, measure_neighbors)


@kernel
def _render_edges(
    mesh: EdgeMesh,
    rotation: FloatArray,
    translation: FloatArray,
    pinhole: Pinhole,
    spacing_px: float,
    include_fillets: bool,
    measure_neighbors: bool,
) -> VisibleEdges:
    """The kernel of `sample_visible_edges`."""
    projected = project_vertices(mesh.vertices, rotation, translation, pinhole)
    left, top, width, height = _compute_window(projected, pinhole)
    for i in range(len(projected)):
        projected[i, 0] -= left
        projected[i, 1] -= top
    inverse_depth = np.zeros((height, width), np.float32)
    face_ids = np.full((height, width), -1, np.int32)
    rasterize_triangles(projected, mesh.faces, inverse_depth, face_ids)
    camera_position = np.zeros(3)
    for axis in range(3):
        for row in range(3):
            camera_position[axis] -= rotation[row, axis] * translation[row]
    edge_indices, facing_masks, image_fractions = _find_visible_samples(
        mesh, projected, camera_position, inverse_depth, spacing_px, include_fillets, DEPTH_TOLERANCE_PX / pinhole.focal
    )
    sample_count = len(edge_indices)
    points = np.empty((sample_count, 3))
    tangents = np.empty((sample_count, 3))
    pixels = np.empty((sample_count, 2))
    normals = np.empty((sample_count, 2))
    labels = np.empty(sample_count, np.int32)
    occluding = np.empty(sample_count, np.bool_)
    for i in range(sample_count):
        edge = edge_indices[i]
        fraction = image_fractions[i]
        a, b = mesh.edge_vertices[edge, 0], mesh.edge_vertices[edge, 1]
        du, dv = projected[b, 0] - projected[a, 0], projected[b, 1] - projected[a, 1]
        pixels[i, 0], pixels[i, 1] = projected[a, 0] + fraction * du + left, projected[a, 1] + fraction * dv + top
        normal_scale = (-1.0 if facing_masks[i] == SECOND_FACE_FRONT else 1.0) / np.sqrt(du * du + dv * dv)
        normals[i, 0], normals[i, 1] = -dv * normal_scale, du * normal_scale
        # Perspective-correct interpolation.
        fraction_3d = fraction * projected[b, 2] / (fraction * projected[b, 2] + (1 - fraction) * projected[a, 2])
        squared_length = 0.0
        for axis in range(3):
            tangents[i, axis] = mesh.vertices[b, axis] - mesh.vertices[a, axis]
            points[i, axis] = mesh.vertices[a, axis] + fraction_3d * tangents[i, axis]
            squared_length += tangents[i, axis] ** 2
        for axis in range(3):
            tangents[i, axis] /= np.sqrt(squared_length)
        occluding[i] = facing_masks[i] != BOTH_FACES_FRONT
        labels[i] = mesh.labels[edge] * LIMB_SECTOR_COUNT
        if mesh.edge_types[edge] != CREASE:
            revolutions = np.arctan2(normals[i, 1], normals[i, 0]) / (2 * np.pi) + SECTOR_OFFSET_REVOLUTIONS
            labels[i] += int(revolutions * LIMB_SECTOR_COUNT) % LIMB_SECTOR_COUNT
    measured_pixels = pixels[: sample_count if measure_neighbors else 0]
    distances = _compute_neighbor_distances(measured_pixels, normals, labels, spacing_px, (left, top, width, height))
    return VisibleEdges(
        points,
        tangents,
        pixels,
        normals,
        edge_indices,
        labels,
        occluding,
        distances,
        inverse_depth,
        face_ids,
        left,
        top,
    )


@kernel
def _compute_window(projected: FloatArray, pinhole: Pinhole) -> tuple[int, int, int, int]:
    """Return the padded bounding box (left, top, width, height) of the vertices, clipped to the image."""
    left, top = float(pinhole.width), float(pinhole.height)
    right = bottom = 0.0
    for i in range(len(projected)):
        if projected[i, 2] > 0:
            left, right = min(left, projected[i, 0] - 2), max(right, projected[i, 0] + 4)
            top, bottom = min(top, projected[i, 1] - 2), max(bottom, projected[i, 1] + 4)
    x, y = int(max(left, 0)), int(max(top, 0))
    return x, y, max(int(min(right, pinhole.width)) - x, 0), max(int(min(bottom, pinhole.height)) - y, 0)


@kernel
def _find_front_faces(mesh: EdgeMesh, camera_position: FloatArray) -> UInt8Array:
    """Return 1 for each face whose normal points towards `camera_position`, and 0 for the others."""
    is_front_facing = np.empty(len(mesh.faces), np.uint8)
    for face in range(len(mesh.faces)):
        vertex = mesh.faces[face, 0]
        distance = 0.0
        for axis in range(3):
            distance += mesh.face_normals[face, axis] * (camera_position[axis] - mesh.vertices[vertex, axis])
        is_front_facing[face] = distance > 0
    return is_front_facing


@kernel
def _find_visible_samples(
    mesh: EdgeMesh,
    projected: FloatArray,
    camera_position: FloatArray,
    inverse_depth: Float32Array,
    spacing_px: float,
    include_fillets: bool,
    relative_depth_tolerance: float,
) -> tuple[Int32Array, UInt8Array, FloatArray]:
    """Return each visible sample's edge index, facing mask, and fraction of the projected edge's length."""
    edge_indices = np.empty(MAX_SAMPLE_COUNT, np.int32)
    facing_masks = np.empty(MAX_SAMPLE_COUNT, np.uint8)
    fractions = np.empty(MAX_SAMPLE_COUNT)
    height, width = inverse_depth.shape
    sample_count = 0
    next_offset_px = spacing_px / 2  # Carries over between edges, so that a chain is sampled evenly.
    is_front_facing = _find_front_faces(mesh, camera_position)
    for edge in range(len(mesh.edge_vertices)):
        facing_mask = is_front_facing[mesh.edge_faces[edge, 0]] + 2 * is_front_facing[mesh.edge_faces[edge, 1]]
        is_sharp = (mesh.edge_types[edge] == CREASE) | (include_fillets & (mesh.edge_types[edge] == FILLET))
        is_occluding = (facing_mask != 0) & (facing_mask != BOTH_FACES_FRONT) & (mesh.dihedral_angles[edge] > 0)
        if not (is_occluding | (is_sharp & (facing_mask == BOTH_FACES_FRONT))):
            continue
        a, b = mesh.edge_vertices[edge, 0], mesh.edge_vertices[edge, 1]
        if min(projected[a, 2], projected[b, 2]) <= 0 or max(projected[a, 2], projected[b, 2]) > 0.1 / NEAR_PLANE_M:
            continue
        du, dv = projected[b, 0] - projected[a, 0], projected[b, 1] - projected[a, 1]
        length_px = np.sqrt(du * du + dv * dv)
        while next_offset_px < length_px and sample_count < MAX_SAMPLE_COUNT:
            fraction = next_offset_px / length_px
            next_offset_px += spacing_px
            u, v = projected[a, 0] + fraction * du, projected[a, 1] + fraction * dv
            if not (0 <= u < width - 1 and 0 <= v < height - 1):
                continue
            x, y = int(u), int(v)
            min_inverse_depth = min(
                inverse_depth[y, x], inverse_depth[y, x + 1], inverse_depth[y + 1, x], inverse_depth[y + 1, x + 1]
            )
            sample_inverse_depth = projected[a, 2] + fraction * (projected[b, 2] - projected[a, 2])
            if min_inverse_depth <= sample_inverse_depth * (1 + relative_depth_tolerance):
                edge_indices[sample_count] = edge
                facing_masks[sample_count] = facing_mask
                fractions[sample_count] = fraction
                sample_count += 1
        next_offset_px = max(next_offset_px - length_px, 0.0)
    return edge_indices[:sample_count], facing_masks[:sample_count], fractions[:sample_count]


@kernel
def _compute_neighbor_distances(
    pixels: FloatArray, normals: FloatArray, labels: Int32Array, spacing_px: float, window: tuple[int, int, int, int]
) -> FloatArray:
    """Return the (n, 2) distances, against and along each normal, to the tangent of the nearest parallel sample."""
    left, top, width, height = window
    cell_size = MAX_NEIGHBOR_DISTANCE_PX
    heads = np.full((int(height / cell_size) + 3, int(width / cell_size) + 3), -1, np.int32)
    next_indices = np.empty(len(pixels), np.int32)
    for i in range(len(pixels)):
        row, column = int((pixels[i, 1] - top) / cell_size) + 1, int((pixels[i, 0] - left) / cell_size) + 1
        next_indices[i] = heads[row, column]
        heads[row, column] = i
    distances = np.full((len(pixels), 2), MAX_NEIGHBOR_DISTANCE_PX)
    for i in range(len(pixels)):
        row, column = int((pixels[i, 1] - top) / cell_size), int((pixels[i, 0] - left) / cell_size)
        for cell in range(9):
            j = heads[row + cell // 3, column + cell % 3]
            while j >= 0:
                du, dv = pixels[j, 0] - pixels[i, 0], pixels[j, 1] - pixels[i, 1]
                cosine = normals[i, 0] * normals[j, 0] + normals[i, 1] * normals[j, 1]
                tangential_offset = du * normals[i, 1] - dv * normals[i, 0]
                if abs(cosine) > MIN_PARALLEL_COSINE and abs(tangential_offset) < 0.6 * spacing_px:
                    offset = (du * normals[j, 0] + dv * normals[j, 1]) / cosine
                    if abs(offset) > (0.75 if labels[i] == labels[j] else 0.05):  # A nearer sample is the same edge.
                        side = int(offset > 0)
                        distances[i, side] = min(distances[i, side], abs(offset))
                j = next_indices[j]
    return distances
