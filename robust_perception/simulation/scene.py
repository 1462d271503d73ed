"""Lighting, shadow mapping and rendering of objects on a table."""

from dataclasses import dataclass

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.geometry.directions import sample_sphere_directions
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose, make_rotation_to_z
from robust_perception.jit.parallel import parallel_map
from robust_perception.rendering import shading
from robust_perception.rendering.shadows import compute_irradiances, render_shadow_maps
from robust_perception.rendering.surface import RenderMesh, compute_shading_samples, merge_meshes
from robust_perception.simulation.environment import AlbedoTexture

SUPERSAMPLING_FACTOR = 4  # Subpixels per pixel side.
STRIP_AREA_PX = 20_000  # The image is rendered in horizontal strips of this area, which fit in the CPU cache.
SKY_DIRECTION_COUNT = 64
DIRECTIONS_PER_LIGHT = 24  # Limits the banding in a penumbra to about one grey level.
LIGHT_RADIUS_RANGE_RAD = (0.1, 0.35)
SHADOW_MAP_SIZE_TEXELS = 448
UP_DIRECTION = np.array([0.0, 0.0, 1.0])


@dataclass(frozen=True, eq=False)
class Environment:
    """The static elements of a scene: the table, the textures and the lighting."""

    table: RenderMesh
    table_texture: AlbedoTexture
    lighting: shading.Lighting
    shadow_directions: FloatArray  # (k, 3), one per shadow map
    direction_weights: Float32Array  # (1 + lights, k): row 0 for the sky, then one row per area light
    object_texture: AlbedoTexture | None = None  # Applied to everything except the table.

    @classmethod
    def sample(
        cls, table: RenderMesh, table_texture: AlbedoTexture, distance: float, rng: np.random.Generator
    ) -> "Environment":
        """Sample area lights about `distance` metres from the origin, and a sky."""
        light_directions = shading.sample_light_directions(rng)
        light_count = len(light_directions)
        sky_directions = sample_sphere_directions(SKY_DIRECTION_COUNT)
        light_cones = [
            _make_cone_directions(rng.uniform(*LIGHT_RADIUS_RANGE_RAD)) @ make_rotation_to_z(direction)
            for direction in light_directions
        ]
        shadow_directions = np.vstack([sky_directions, *light_cones])
        weights = np.zeros((1 + light_count, len(shadow_directions)), np.float32)
        weights[0, :SKY_DIRECTION_COUNT] = shading.compute_sky_weights(sky_directions, UP_DIRECTION)
        cone_membership = np.repeat(np.eye(light_count), DIRECTIONS_PER_LIGHT, axis=1)
        weights[1:, SKY_DIRECTION_COUNT:] = cone_membership / DIRECTIONS_PER_LIGHT
        lighting = shading.sample_lighting(light_directions, UP_DIRECTION, distance, rng)
        return cls(table, table_texture, lighting, shadow_directions, weights)


@dataclass(frozen=True, eq=False)
class Material:
    reflectance: FloatArray  # (diffuse albedo, specular albedo, roughness)
    tint: FloatArray  # (channels,) albedo factors


class Scene:
    """`meshes` at `poses` (bin_from_mesh). `materials` has one entry per mesh, and a last one for the table."""

    def __init__(
        self, environment: Environment, meshes: list[RenderMesh], poses: list[Pose], materials: list[Material]
    ) -> None:
        self._environment = environment
        self._table_body_id = len(meshes)
        self._reflectances = np.array([material.reflectance for material in materials])
        self._tints = np.array([material.tint for material in materials], np.float32).T
        self.mesh = merge_meshes([*meshes, environment.table], [*poses, Pose.identity()], len(self._tints))
        occluders = merge_meshes(meshes, poses, 1)
        radius = float(np.linalg.norm(occluders.vertices, axis=1).max())
        self._shadow_maps = render_shadow_maps(occluders, environment.shadow_directions, radius, SHADOW_MAP_SIZE_TEXELS)

    def render_radiance(self, pinhole_from_bin: Pose, pinhole: Pinhole) -> Float32Array:
        """Return the (height, width, channels) radiance."""
        strip_height = max(STRIP_AREA_PX // pinhole.width, 8)
        strips = [
            pinhole._replace(cy=pinhole.cy - top, height=min(strip_height, pinhole.height - top))
            for top in range(0, pinhole.height, strip_height)
        ]
        return np.vstack(parallel_map(lambda strip: self._render_strip(pinhole_from_bin, strip), strips))

    def _render_strip(self, pinhole_from_bin: Pose, strip: Pinhole) -> Float32Array:
        environment = self._environment
        samples = compute_shading_samples(self.mesh, pinhole_from_bin, strip, SUPERSAMPLING_FACTOR)
        on_table = samples.body_ids == self._table_body_id
        samples.albedos[:] *= self._tints[:, samples.body_ids]
        samples.albedos[:, on_table] *= environment.table_texture.sample_factors(samples.points[:2, on_table])
        if environment.object_texture is not None:
            x, y, z = samples.points[:, ~on_table]
            # An oblique projection, because a vertical one would stretch the texture on vertical faces.
            texture_points = np.array([x + 0.7 * z, y - 0.6 * z])
            samples.albedos[:, ~on_table] *= environment.object_texture.sample_factors(texture_points)
        irradiance = compute_irradiances(samples, self._shadow_maps, environment.direction_weights)
        camera_position = pinhole_from_bin.inverse().translation
        radiance = shading.compute_radiance(
            samples, irradiance[0], irradiance[1:], environment.lighting, self._reflectances, camera_position
        )
        image = np.zeros((strip.height, strip.width, len(radiance)), np.float32)
        shading.composite_samples(samples, radiance, image)
        return image


def _make_cone_directions(half_angle: float) -> FloatArray:
    """Return DIRECTIONS_PER_LIGHT evenly distributed unit vectors within `half_angle` radians of +z."""
    return sample_sphere_directions(round(2 * DIRECTIONS_PER_LIGHT / (1 - np.cos(half_angle))))[:DIRECTIONS_PER_LIGHT]
