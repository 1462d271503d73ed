"""A mesh with shading attributes, and its visible surface samples for each pixel."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import BoolArray, Float32Array, FloatArray, Int32Array, IntArray, UInt8Array
from robust_perception.geometry.directions import normalize_vectors
from robust_perception.geometry.mesh import compute_area_vectors
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.jit.compilation import kernel, kernel_inline
from robust_perception.rendering.raster import project_vertices, rasterize_triangles

MIN_SMOOTHING_COSINE = float(np.cos(np.radians(25)))  # Normals are interpolated between faces within 25 degrees.
MIN_MERGE_COSINE = 0.97  # Sub-pixels whose normals are within 14 degrees are shaded as one sample.
MAX_MERGE_DEPTH_DIFFERENCE_PX = 3.0  # In pixel widths. Sub-pixels further apart in depth are separate samples.
VERTEX_COLOR_GAMMA = 2.2  # Vertex colours are gamma-encoded.


class RenderMesh(NamedTuple):
    """One or more rigid bodies in a common frame."""

    vertices: FloatArray  # (n, 3) metres
    faces: Int32Array  # (m, 3)
    normals: FloatArray  # (m, 3) face normals
    corner_normals: FloatArray  # (m, 3, 3) smooth across facets, discontinuous at creases
    albedos: FloatArray  # (n, 1 or 3) linear grey or BGR
    body_ids: Int32Array  # (m,)


class ShadingSamples(NamedTuple):
    """The visible surface patches, in the mesh frame and ordered by pixel. A pixel on an edge has several."""

    pixel_indices: Int32Array  # (n,) into the flattened image
    weights: Float32Array  # (n,) fraction of the pixel's area
    body_ids: Int32Array  # (n,)
    points: Float32Array  # (3, n) metres
    normals: Float32Array  # (3, n)
    albedos: Float32Array  # (1 or 3, n)


def make_render_mesh(
    vertices: FloatArray, faces: Int32Array | IntArray, colors: UInt8Array | None = None
) -> RenderMesh:
    """Build one body from a welded mesh. It is white unless (n, 3) 8-bit BGR vertex `colors` are given."""
    vertices = np.array(vertices, float, order="C")
    faces = np.array(faces, np.int32, order="C")
    areas = compute_area_vectors(vertices, faces)
    normals = normalize_vectors(areas)
    sorted_corners = np.argsort(faces.ravel(), kind="stable")
    vertex_offsets = np.searchsorted(faces.ravel()[sorted_corners], np.arange(len(vertices) + 1))
    corner_normals = normalize_vectors(_sum_corner_area_vectors(areas, normals, sorted_corners, vertex_offsets))
    albedos = (
        np.ones((len(vertices), 1)) if colors is None else np.ascontiguousarray(colors / 255) ** VERTEX_COLOR_GAMMA
    )
    return RenderMesh(vertices, faces, normals, corner_normals, albedos, np.zeros(len(faces), np.int32))


def merge_meshes(meshes: list[RenderMesh], poses: list[Pose], channel_count: int) -> RenderMesh:
    """Transform each mesh by its pose and concatenate them as bodies 0, 1, ..., with 1 or 3 albedo channels."""
    vertex_offsets = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes])
    bodies = [
        RenderMesh(
            scene_from_body.apply(mesh.vertices),
            mesh.faces + np.int32(vertex_offsets[body_id]),
            mesh.normals @ scene_from_body.rotation.T,
            mesh.corner_normals @ scene_from_body.rotation.T,
            mesh.albedos * np.ones(3) if channel_count == 3 else mesh.albedos.mean(1, keepdims=True),
            np.full(len(mesh.faces), body_id, np.int32),
        )
        for body_id, (mesh, scene_from_body) in enumerate(zip(meshes, poses, strict=True))
    ]
    return RenderMesh(*map(np.concatenate, zip(*bodies, strict=True)))


def render_inverse_depth(mesh: RenderMesh, camera_from_mesh: Pose, pinhole: Pinhole) -> tuple[Float32Array, Int32Array]:
    """Return (height, width) images of 1 / z (0 where empty) and of the face id (-1 where empty), at pixel centres."""
    inverse_depth = np.zeros((pinhole.height, pinhole.width), np.float32)
    face_ids = np.full(inverse_depth.shape, -1, np.int32)
    rotation = np.ascontiguousarray(camera_from_mesh.rotation)
    projected = project_vertices(mesh.vertices, rotation, camera_from_mesh.translation, pinhole)
    rasterize_triangles(projected, mesh.faces, inverse_depth, face_ids)
    return inverse_depth, face_ids


def compute_shading_samples(
    mesh: RenderMesh, camera_from_mesh: Pose, pinhole: Pinhole, supersampling_factor: int
) -> ShadingSamples:
    """Rasterise `mesh` with `supersampling_factor` sub-pixels per pixel side, and merge similar ones into samples."""
    center_offset = (supersampling_factor - 1) / 2
    supersampled = Pinhole(
        float(pinhole.focal * supersampling_factor),
        pinhole.cx * supersampling_factor + center_offset,
        pinhole.cy * supersampling_factor + center_offset,
        pinhole.width * supersampling_factor,
        pinhole.height * supersampling_factor,
    )
    inverse_depth, face_ids = render_inverse_depth(mesh, camera_from_mesh, supersampled)
    pixel_indices, sample_faces, sums = _merge_subpixels(
        inverse_depth, face_ids, supersampling_factor, MAX_MERGE_DEPTH_DIFFERENCE_PX / pinhole.focal, mesh
    )
    points, weights = _unproject_samples(sums, supersampled, camera_from_mesh.inverse().matrix, supersampling_factor)
    normals, albedos = _interpolate_attributes(points, sample_faces, mesh)
    return ShadingSamples(pixel_indices, weights, mesh.body_ids[sample_faces], points, normals, albedos)


@kernel_inline
def _dot_rows(rows: FloatArray, a: int, b: int) -> float:
    return float(rows[a, 0] * rows[b, 0] + rows[a, 1] * rows[b, 1] + rows[a, 2] * rows[b, 2])


@kernel
def _sum_corner_area_vectors(
    areas: FloatArray, normals: FloatArray, sorted_corners: IntArray, vertex_offsets: IntArray
) -> FloatArray:
    """For each face corner, sum the `areas` of the faces at its vertex within MIN_SMOOTHING_COSINE of its own.

    `sorted_corners` lists the corners (3 * face + corner) by vertex, and `vertex_offsets` delimits each vertex's.
    """
    sums = np.zeros((len(areas), 3, 3))
    for vertex in range(len(vertex_offsets) - 1):
        for i in range(vertex_offsets[vertex], vertex_offsets[vertex + 1]):
            face, corner = sorted_corners[i] // 3, sorted_corners[i] % 3
            for j in range(vertex_offsets[vertex], vertex_offsets[vertex + 1]):
                other_face = sorted_corners[j] // 3
                if _dot_rows(normals, face, other_face) > MIN_SMOOTHING_COSINE:
                    for axis in range(3):
                        sums[face, corner, axis] += areas[other_face, axis]
    return sums


@kernel
def _merge_subpixels(
    inverse_depth: Float32Array, face_ids: Int32Array, factor: int, relative_depth_tolerance: float, mesh: RenderMesh
) -> tuple[Int32Array, Int32Array, FloatArray]:
    """Group the `factor` x `factor` sub-pixels of each pixel by body, normal and depth.

    Returns each group's pixel index, its first face, and its (n, 4) sums of (1, u, v, 1 / z).
    """
    height, width = inverse_depth.shape[0] // factor, inverse_depth.shape[1] // factor
    pixel_indices = np.empty(inverse_depth.size, np.int32)
    group_faces = np.empty(inverse_depth.size, np.int32)
    sums = np.empty((inverse_depth.size, 4))
    normals = mesh.normals
    body_ids = mesh.body_ids
    group_count = 0
    for row in range(height):
        is_uniform = _find_uniform_pixels(face_ids[row * factor : (row + 1) * factor])
        for column in range(width):
            top, left = row * factor, column * factor
            if is_uniform[column]:
                if face_ids[top, left] >= 0:
                    pixel_indices[group_count] = row * width + column
                    group_faces[group_count] = face_ids[top, left]
                    # 1 / z is linear on a face, so opposite corners give its mean.
                    mean_w = (inverse_depth[top, left] + inverse_depth[top + factor - 1, left + factor - 1]) / 2
                    sums[group_count, 0] = factor * factor
                    sums[group_count, 1] = factor * factor * (left + (factor - 1) / 2)
                    sums[group_count, 2] = factor * factor * (top + (factor - 1) / 2)
                    sums[group_count, 3] = factor * factor * mean_w
                    group_count += 1
                continue
            first_group = group_count
            for y in range(top, top + factor):
                for x in range(left, left + factor):
                    face = face_ids[y, x]
                    if face < 0:
                        continue
                    w = inverse_depth[y, x]
                    group = first_group
                    while group < group_count and group_faces[group] != face:
                        other_face = group_faces[group]
                        if (
                            abs(sums[group, 3] - w * sums[group, 0]) < relative_depth_tolerance * sums[group, 3]
                            and body_ids[other_face] == body_ids[face]
                            and _dot_rows(normals, face, other_face) > MIN_MERGE_COSINE
                        ):
                            break
                        group += 1
                    if group == group_count:
                        pixel_indices[group] = row * width + column
                        group_faces[group] = face
                        sums[group, 0] = sums[group, 1] = sums[group, 2] = sums[group, 3] = 0.0
                        group_count += 1
                    sums[group, 0] += 1
                    sums[group, 1] += x
                    sums[group, 2] += y
                    sums[group, 3] += w
    return pixel_indices[:group_count], group_faces[:group_count], sums[:group_count]


@kernel
def _find_uniform_pixels(face_ids: Int32Array) -> BoolArray:
    """For one row of pixels, with sub-pixel `face_ids` (factor, width * factor), mark those that show one face."""
    factor = len(face_ids)
    first_row = face_ids[0]
    differences = np.zeros(len(first_row), np.int32)
    for y in range(1, factor):
        other_row = face_ids[y]
        for x in range(len(first_row)):
            differences[x] |= first_row[x] ^ other_row[x]
    is_uniform = np.empty(len(first_row) // factor, np.bool_)
    for column in range(len(is_uniform)):
        left = np.uint64(column * factor)
        difference = differences[left]
        for x in range(left + np.uint64(1), left + np.uint64(factor)):
            difference |= differences[x] | (first_row[x] ^ first_row[left])
        is_uniform[column] = difference == 0
    return is_uniform


@kernel
def _unproject_samples(
    sums: FloatArray, pinhole: Pinhole, mesh_from_camera: FloatArray, factor: int
) -> tuple[Float32Array, Float32Array]:
    """Convert the `sums` (n, 4) of `_merge_subpixels` to points (3, n) in the mesh frame, and weights (n,)."""
    points = np.empty((3, len(sums)), np.float32)
    weights = np.empty(len(sums), np.float32)
    for i in range(len(sums)):
        subpixel_count = sums[i, 0]
        z = subpixel_count / sums[i, 3]
        x = (sums[i, 1] / subpixel_count - pinhole.cx) / pinhole.focal * z
        y = (sums[i, 2] / subpixel_count - pinhole.cy) / pinhole.focal * z
        for axis in range(3):
            rotated = mesh_from_camera[axis, 0] * x + mesh_from_camera[axis, 1] * y + mesh_from_camera[axis, 2] * z
            points[axis, i] = rotated + mesh_from_camera[axis, 3]
        weights[i] = subpixel_count / (factor * factor)
    return points, weights


@kernel
def _interpolate_attributes(
    points: Float32Array, face_ids: Int32Array, mesh: RenderMesh
) -> tuple[Float32Array, Float32Array]:
    """Return the (3, n) normals and (channels, n) albedos at `points` (3, n), by barycentric interpolation."""
    vertices = mesh.vertices
    faces = mesh.faces
    corner_normals = mesh.corner_normals
    vertex_albedos = mesh.albedos
    normals = np.empty((3, len(face_ids)), np.float32)
    albedos = np.empty((vertex_albedos.shape[1], len(face_ids)), np.float32)
    vectors = np.empty((3, 3))  # Rows b - a, c - a and point - a. Row 0 is then reused for the normal.
    for i in range(len(face_ids)):
        face = face_ids[i]
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        for axis in range(3):
            vectors[0, axis] = vertices[b, axis] - vertices[a, axis]
            vectors[1, axis] = vertices[c, axis] - vertices[a, axis]
            vectors[2, axis] = points[axis, i] - vertices[a, axis]
        bb, bc, cc = _dot_rows(vectors, 0, 0), _dot_rows(vectors, 0, 1), _dot_rows(vectors, 1, 1)
        pb, pc = _dot_rows(vectors, 0, 2), _dot_rows(vectors, 1, 2)
        determinant = max(bb * cc - bc * bc, 1e-60)
        s = min(max((cc * pb - bc * pc) / determinant, 0.0), 1.0)
        t = min(max((bb * pc - bc * pb) / determinant, 0.0), 1.0 - s)
        for axis in range(3):
            vectors[0, axis] = (
                (1 - s - t) * corner_normals[face, 0, axis]
                + s * corner_normals[face, 1, axis]
                + t * corner_normals[face, 2, axis]
            )
        inverse_norm = 1 / np.sqrt(_dot_rows(vectors, 0, 0) + 1e-30)
        for axis in range(3):
            normals[axis, i] = vectors[0, axis] * inverse_norm
        for channel in range(vertex_albedos.shape[1]):
            albedos[channel, i] = (
                (1 - s - t) * vertex_albedos[a, channel]
                + s * vertex_albedos[b, channel]
                + t * vertex_albedos[c, channel]
            )
    return normals, albedos
