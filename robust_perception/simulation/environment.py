"""Meshes of the bin and the table, and albedo textures."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from robust_perception.array_types import Float32Array, FloatArray, IntArray
from robust_perception.rendering.surface import RenderMesh, make_render_mesh

TABLE_TILES_PER_SIDE = 24  # The rasteriser culls triangles that extend behind the camera, so the table is subdivided.
TEXTURE_SIZE_TEXELS = 1024
NOISE_GRID_SIZES = (6, 14, 32, 80, 200)  # Samples per side in each octave of the noise.
SCRATCH_COUNT = 14


def make_bin_walls(floor_size: FloatArray, height: float, thickness: float) -> RenderMesh:
    """Return four walls and their rim, around a floor of `floor_size` (x, y) at z = 0. Lengths are in metres."""
    corner_signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    profile = [(thickness, 0.0), (thickness, height), (0.0, height), (0.0, 0.0)]
    rings = [np.column_stack([corner_signs * (floor_size / 2 + offset), np.full(4, z)]) for offset, z in profile]
    vertex_indices = np.arange(16).reshape(4, 4)
    return make_render_mesh(np.vstack(rings), _triangulate_grid(np.hstack([vertex_indices, vertex_indices[:, :1]])))


def make_table(half_width: float) -> RenderMesh:
    """Return the square |x|, |y| <= `half_width` in the plane z = 0."""
    coordinates = np.linspace(-half_width, half_width, TABLE_TILES_PER_SIDE + 1)
    x, y = np.meshgrid(coordinates, coordinates)
    vertices = np.column_stack([x.ravel(), y.ravel(), np.zeros(x.size)])
    return make_render_mesh(vertices, _triangulate_grid(np.arange(x.size).reshape(x.shape)))


def _triangulate_grid(vertex_indices: IntArray) -> IntArray:
    """Return (n, 3) faces: two for each cell of the (rows, columns) grid `vertex_indices`."""
    top_left = vertex_indices[:-1, :-1]
    top_right = vertex_indices[:-1, 1:]
    bottom_right = vertex_indices[1:, 1:]
    bottom_left = vertex_indices[1:, :-1]
    return np.stack([top_left, top_right, bottom_right, top_left, bottom_right, bottom_left], axis=-1).reshape(-1, 3)


@dataclass(frozen=True, eq=False)
class AlbedoTexture:
    """A square texture that multiplies albedo. It is centered on the origin, with mirrored repeat."""

    factors: FloatArray | Float32Array  # (TEXTURE_SIZE_TEXELS, TEXTURE_SIZE_TEXELS, channels)
    width: float  # metres

    def sample_factors(self, points: FloatArray | Float32Array) -> FloatArray | Float32Array:
        """Interpolate the (channels, n) factors at `points` (2, n), in metres."""
        texels = (points / self.width + 0.5) * TEXTURE_SIZE_TEXELS
        channels = self.factors.transpose(2, 0, 1)
        return np.array([map_coordinates(channel, texels, order=1, mode="mirror") for channel in channels])


def make_multiscale_noise(log_amplitude: float, rng: np.random.Generator) -> Float32Array:
    """Return a square texture of log-normal value noise with median 1."""
    noise = np.zeros((TEXTURE_SIZE_TEXELS, TEXTURE_SIZE_TEXELS), np.float32)
    for grid_size in NOISE_GRID_SIZES:
        octave = rng.standard_normal((grid_size, grid_size), np.float32) * (NOISE_GRID_SIZES[0] / grid_size) ** 0.7
        noise += cv2.resize(octave, noise.shape, interpolation=cv2.INTER_CUBIC)
    return np.exp(noise * log_amplitude)


def make_plain_table_texture(width: float, rng: np.random.Generator) -> AlbedoTexture:
    """Return low-contrast noise with a few scratches, `width` metres wide."""
    noise = make_multiscale_noise(1.0, rng)
    scratches = np.full(noise.shape, 128, np.uint8)
    for _ in range(SCRATCH_COUNT):
        start = rng.uniform(0, TEXTURE_SIZE_TEXELS, 2)
        end = start + rng.normal(0, TEXTURE_SIZE_TEXELS / 10, 2)
        grey_level = rng.uniform(70, 190)
        cv2.line(scratches, start.astype(int).tolist(), end.astype(int).tolist(), (grey_level,), 1, cv2.LINE_AA)
    factors = noise ** rng.uniform(0.02, 0.12) * scratches / 128
    return AlbedoTexture(factors[..., None], width)
