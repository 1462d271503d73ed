"""Training images of one part under random lighting, materials and backgrounds (Camps' predictions)."""

import math

import cv2
import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, UInt8Array
from robust_perception.geometry.directions import normalize_vectors, sample_sphere_directions
from robust_perception.geometry.part import Part
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.rendering import shading
from robust_perception.rendering.sensor import Sensor
from robust_perception.rendering.shadows import compute_irradiances, render_shadow_maps
from robust_perception.rendering.surface import ShadingSamples, compute_shading_samples, make_render_mesh
from robust_perception.settings import TrainingSettings

SUPERSAMPLING_FACTOR = 3  # Sub-pixels per pixel side.
SHADOW_MAP_COUNT = 192  # Their directions are 15 degrees apart.
SHADOW_MAP_SIZE_TEXELS = 160
SKY_DIRECTION_STRIDE = 11  # Every eleventh direction of the lattice is still uniform, and enough for sky light.
AREA_LIGHT_DIRECTION_COUNT = 4  # An area light covers this many directions, about 18 degrees in radius.
LIGHT_DIRECTION_SIGMA_RAD = 0.1  # The direction of a configured light varies with the part's position in the bin.
LIGHTING_COUNT = 512  # Drawn once in the camera's frame. Each image selects one.
LOW_CONTRAST_BACKGROUND_PROBABILITY = 0.4  # Such a background is about as bright as the part.
EXPOSURE_RANGE = (0.18, 1.0)  # Fraction of the full well, for the brighter of part and background.


class ObjectRenderer:
    """Renders randomised images of one part. Thread-safe."""

    def __init__(self, part: Part, settings: TrainingSettings) -> None:
        self._settings = settings
        self._mesh = make_render_mesh(part.vertices, part.faces, part.colours)
        radius = float(np.linalg.norm(part.vertices, axis=1).max())
        directions = sample_sphere_directions(SHADOW_MAP_COUNT)
        self._shadow_maps = render_shadow_maps(self._mesh, directions, radius, SHADOW_MAP_SIZE_TEXELS)
        rng = np.random.default_rng(0)
        self._lightings = [self._sample_lighting(rng) for _ in range(LIGHTING_COUNT)]

    def render_images(
        self, camera_from_part: Pose, pinhole: Pinhole, image_count: int, rng: np.random.Generator
    ) -> list[UInt8Array]:
        """Render `image_count` images (height, width, 1 or 3) of the centred part. They share only the geometry."""
        samples = compute_shading_samples(self._mesh, camera_from_part, pinhole, SUPERSAMPLING_FACTOR)
        camera_position = camera_from_part.inverse().translation
        distance = math.hypot(*camera_position)
        up = camera_position / distance
        lightings = [
            lighting._replace(positions=distance * lighting.positions @ camera_from_part.rotation, up=up)
            for lighting in (self._lightings[index] for index in rng.integers(LIGHTING_COUNT, size=image_count))
        ]
        direction_weights = self._compute_direction_weights(lightings, up)
        irradiances = compute_irradiances(samples, self._shadow_maps, direction_weights)
        sky_irradiance = irradiances[0]
        irradiances_by_image = irradiances[1:].reshape(image_count, shading.LIGHT_COUNT, len(samples.pixel_indices))
        images = []
        for lighting, light_irradiances in zip(lightings, irradiances_by_image, strict=True):
            material = shading.sample_material(self._settings.finish, rng)
            radiance = shading.compute_radiance(
                samples, sky_irradiance, light_irradiances, lighting, material[None], camera_position
            )
            images.append(_compose_image(samples, radiance, pinhole, rng))
        return images

    def _sample_lighting(self, rng: np.random.Generator) -> shading.Lighting:
        """Draw lights for a part at unit distance, in the camera's axes, near `settings.lamps` if there are any."""
        if self._settings.lamps:
            configured = np.array(self._settings.lamps, float)
            selected = configured[np.resize(rng.permutation(len(configured)), shading.LIGHT_COUNT)]
            jitter = rng.normal(0, LIGHT_DIRECTION_SIGMA_RAD, selected.shape)
            directions = normalize_vectors(normalize_vectors(selected) + jitter)
        else:
            directions = -shading.sample_light_directions(rng)
        return shading.sample_lighting(directions, np.array([0.0, 0.0, -1.0]), 1.0, rng)

    def _compute_direction_weights(self, lightings: list[shading.Lighting], up: FloatArray) -> Float32Array:
        """Return weights over the shadow maps: one row for the sky, then one for each light of `lightings`."""
        directions = self._shadow_maps.directions
        sky_weights = np.zeros(SHADOW_MAP_COUNT)
        sky_weights[::SKY_DIRECTION_STRIDE] = shading.compute_sky_weights(directions[::SKY_DIRECTION_STRIDE], up)
        light_positions = np.reshape([lighting.positions for lighting in lightings], (-1, 3))
        cosines = normalize_vectors(light_positions) @ directions.T
        light_weights = np.maximum(cosines - np.sort(cosines, axis=1)[:, -AREA_LIGHT_DIRECTION_COUNT - 1, None], 0)
        return np.vstack([sky_weights, light_weights / light_weights.sum(1, keepdims=True)]).astype(np.float32)


def _compose_image(
    samples: ShadingSamples, radiance: Float32Array, pinhole: Pinhole, rng: np.random.Generator
) -> UInt8Array:
    """Composite `radiance` (channels, n) over a smooth random background, and apply a random sensor model."""
    channel_count = len(radiance)
    part_radiance = radiance.sum(1) / radiance.shape[1] if radiance.size else np.ones(channel_count)
    if rng.random() < LOW_CONTRAST_BACKGROUND_PROBABILITY:
        background_radiance = part_radiance * rng.lognormal(-0.15, 0.25)
    else:
        background_radiance = (
            sum(part_radiance) / channel_count * rng.lognormal(rng.normal(-0.3, 0.9), 0.2, channel_count)
        )
    background_grid = (background_radiance * rng.lognormal(0, 0.2, (4, 4, 1))).astype(np.float32)
    background = cv2.resize(background_grid, (pinhole.width, pinhole.height), interpolation=cv2.INTER_LINEAR)
    image = np.asarray(background, np.float32).reshape(pinhole.height, pinhole.width, channel_count)
    shading.composite_samples(samples, radiance, image)
    sensor = Sensor.sample_random(rng)
    peak_radiance = max(1.5 * max(part_radiance), float(background_grid.max()), 1e-6)
    min_exposure, max_exposure = EXPOSURE_RANGE
    gain = math.exp(rng.uniform(math.log(min_exposure), math.log(max_exposure))) / peak_radiance
    return sensor.expose_image(sensor.apply_blur(image), gain, rng)
