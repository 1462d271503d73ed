"""Soft shadows and ambient occlusion, as weighted sums over the shadow maps of many directional lights."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.geometry.pose import make_rotation_to_z
from robust_perception.jit.compilation import kernel
from robust_perception.rendering.raster import rasterize_triangles
from robust_perception.rendering.surface import RenderMesh, ShadingSamples

NORMAL_OFFSET_TEXELS = np.float32(1.2)  # A point is tested this far along its normal, to avoid self-shadowing.


class ShadowMaps(NamedTuple):
    """Orthographic height maps of a mesh, one for each light direction."""

    directions: Float32Array  # (k, 3) towards the light
    map_from_mesh: Float32Array  # (k, 3, 4) affine transforms to (column, row, height), in texels
    heights: Float32Array  # (k, size, size) with a border of zeros
    texel_size_m: float


def render_shadow_maps(mesh: RenderMesh, directions: FloatArray, radius: float, size: int) -> ShadowMaps:
    """Render a `size` x `size` map for each of `directions` (k, 3), covering `radius` metres around the origin."""
    texel_size = 2 * radius / (size - 4)
    transforms = np.empty((len(directions), 3, 4), np.float32)
    heights = np.zeros((len(directions), size, size), np.float32)
    face_ids = np.empty((size, size), np.int32)
    height_offset = size + np.abs(mesh.vertices).max() * 2 / texel_size  # Makes every height positive.
    homogeneous_vertices = np.column_stack([mesh.vertices, np.ones(len(mesh.vertices))])
    for map_from_mesh, height_map, direction in zip(transforms, heights, directions, strict=True):
        map_from_mesh[:, :3] = make_rotation_to_z(-direction) * [[1], [1], [-1]] / texel_size
        map_from_mesh[:, 3] = size / 2, size / 2, height_offset
        projected = homogeneous_vertices @ map_from_mesh.T.astype(np.float64)
        rasterize_triangles(projected, mesh.faces, height_map, face_ids)
    heights[:, [0, -1]] = 0
    heights[:, :, [0, -1]] = 0
    return ShadowMaps(np.array(directions, np.float32, order="C"), transforms, heights, float(texel_size))


@kernel
def compute_irradiances(
    samples: ShadingSamples, shadow_maps: ShadowMaps, direction_weights: Float32Array
) -> Float32Array:
    """Return (lights, n) irradiances: the sum of `direction_weights` (lights, k) * cosine over unshadowed k."""
    sample_count = len(samples.pixel_indices)
    irradiances = np.zeros((len(direction_weights), sample_count), np.float32)
    cosines = np.empty(sample_count, np.float32)
    for direction_index in range(len(shadow_maps.directions)):
        has_cosines = False
        for light in range(len(direction_weights)):
            weight = direction_weights[light, direction_index]
            irradiance = irradiances[light]
            if weight > 0:
                if not has_cosines:
                    _compute_incidence_cosines(samples, shadow_maps, direction_index, cosines)
                    has_cosines = True
                for i in range(sample_count):
                    irradiance[i] += weight * cosines[i]
    return irradiances


@kernel
def _compute_incidence_cosines(
    samples: ShadingSamples, shadow_maps: ShadowMaps, direction_index: int, cosines: Float32Array
) -> None:
    """Write each sample's cosine of incidence for one light direction to `cosines` (n,); 0 in shadow."""
    transform = shadow_maps.map_from_mesh[direction_index]
    map_heights = shadow_maps.heights[direction_index].ravel()
    direction = shadow_maps.directions[direction_index]
    normal_offset = np.float32(NORMAL_OFFSET_TEXELS * shadow_maps.texel_size_m)
    size = np.int32(shadow_maps.heights.shape[1])
    zero, half = np.float32(0), np.float32(0.5)
    max_index = np.float32(size - 1)
    dx, dy, dz = direction[0], direction[1], direction[2]
    ux, uy, uz, u0 = transform[0, 0], transform[0, 1], transform[0, 2], transform[0, 3] + half
    vx, vy, vz, v0 = transform[1, 0], transform[1, 1], transform[1, 2], transform[1, 3] + half
    hx, hy, hz, h0 = transform[2, 0], transform[2, 1], transform[2, 2], transform[2, 3] + half
    px, py, pz = samples.points[0], samples.points[1], samples.points[2]
    nx, ny, nz = samples.normals[0], samples.normals[1], samples.normals[2]
    texel_indices = np.empty(len(px), np.uint32)
    heights = np.empty(len(px), np.float32)
    for i in range(len(px)):  # The gather has its own loop, so that this one vectorises.
        x, y, z = px[i] + normal_offset * nx[i], py[i] + normal_offset * ny[i], pz[i] + normal_offset * nz[i]
        column = np.int32(min(max(ux * x + uy * y + uz * z + u0, zero), max_index))
        row = np.int32(min(max(vx * x + vy * y + vz * z + v0, zero), max_index))
        texel_indices[i] = row * size + column
        heights[i] = hx * x + hy * y + hz * z + h0
    for i in range(len(px)):
        heights[i] -= map_heights[texel_indices[i]]
    for i in range(len(px)):
        cosine = max(dx * nx[i] + dy * ny[i] + dz * nz[i], zero)
        cosines[i] = cosine if heights[i] >= zero else zero
