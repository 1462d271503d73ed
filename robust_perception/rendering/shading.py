"""Shading with a Lambertian term and a GGX specular term, under area lights and sky light."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.jit.compilation import kernel
from robust_perception.rendering.surface import ShadingSamples

# Ranges of (diffuse albedo, specular albedo, GGX roughness). The roughness includes the width of an area light.
MATERIAL_RANGES = {
    "matte": ((0.05, 0.8), (0.01, 0.03), (0.5, 0.7)),
    "glossy": ((0.04, 0.7), (0.04, 0.06), (0.18, 0.4)),
    "metal": ((0.02, 0.08), (0.35, 0.85), (0.22, 0.5)),
}
LIGHT_COUNT = 2
MAX_LIGHT_TILT_RAD = np.radians(60)  # From the vertical, or from the optical axis.
SKY_POWER_RANGE = (0.1, 0.7)  # Relative to the first light.
FLOOR_REFLECTANCE = 0.2  # The fraction of the sky's radiance that arrives from below the horizon.
AMBIENT_FRACTION = 0.05  # The fraction of all light that reaches a fully shadowed point by inter-reflection.


class Lighting(NamedTuple):
    """Lights and a sky, in the mesh frame. A power is the irradiance at the origin, at normal incidence."""

    positions: FloatArray  # (LIGHT_COUNT, 3) metres
    powers: FloatArray  # (LIGHT_COUNT,)
    sky_power: float
    up: FloatArray  # (3,) unit vector towards the zenith


def sample_material(name: str, rng: np.random.Generator) -> FloatArray:
    """Draw (diffuse albedo, specular albedo, roughness) log-uniformly. `name` is a key of MATERIAL_RANGES, or "any"."""
    if name == "any":
        name = list(MATERIAL_RANGES)[rng.integers(len(MATERIAL_RANGES))]
    return np.array([low * (high / low) ** rng.random() for low, high in MATERIAL_RANGES[name]])


def sample_light_directions(rng: np.random.Generator) -> FloatArray:
    """Draw (LIGHT_COUNT, 3) unit vectors uniformly within MAX_LIGHT_TILT_RAD of +z."""
    z = rng.uniform(np.cos(MAX_LIGHT_TILT_RAD), 1, LIGHT_COUNT)
    azimuth = rng.uniform(0, 2 * np.pi, LIGHT_COUNT)
    radius = np.sqrt(1 - z * z)
    return np.column_stack([radius * np.cos(azimuth), radius * np.sin(azimuth), z])


def sample_lighting(directions: FloatArray, up: FloatArray, distance: float, rng: np.random.Generator) -> Lighting:
    """Draw a key light and a weaker fill light in `directions` (LIGHT_COUNT, 3), at 0.9 to 1.8 times `distance`."""
    positions = directions * distance * rng.uniform(0.9, 1.8, (LIGHT_COUNT, 1))
    powers = np.array([1.0, *rng.uniform(0.1, 0.9, LIGHT_COUNT - 1)])
    return Lighting(np.ascontiguousarray(positions), powers, rng.uniform(*SKY_POWER_RANGE), np.array(up, float))


def compute_sky_weights(directions: FloatArray | Float32Array, up: FloatArray) -> FloatArray:
    """Return (k,) weights of the uniform `directions` (k, 3) that give a surface facing `up` unit irradiance."""
    cosines = directions @ up
    weights = np.where(cosines > 0, 1.0, FLOOR_REFLECTANCE)
    return np.asarray(weights / (weights @ np.maximum(cosines, 0)))


def compute_radiance(
    samples: ShadingSamples,
    sky_irradiance: Float32Array,
    light_irradiances: Float32Array,
    lighting: Lighting,
    materials: FloatArray,
    camera_position: FloatArray,
) -> Float32Array:
    """Return the (channels, n) radiance of `samples` towards `camera_position`.

    `sky_irradiance` (n,) and `light_irradiances` (lights, n) are for unit power. `materials` has a row of
    (diffuse albedo, specular albedo, roughness) for each body.
    """
    ambient_power = AMBIENT_FRACTION * (lighting.sky_power + sum(lighting.powers))
    diffuse, specular = _compute_sky_light(samples, sky_irradiance, lighting.sky_power, ambient_power, lighting.up)
    attributes = materials.T.astype(np.float32, order="C")
    if len(materials) == 1:
        diffuse_albedo, specular_albedo, _ = attributes
        roughness = np.full(len(diffuse), attributes[2, 0])
    else:
        diffuse_albedo, specular_albedo, roughness = attributes.take(samples.body_ids, axis=1)
    for position, power, irradiance in zip(lighting.positions, lighting.powers, light_irradiances, strict=True):
        _add_light(samples, irradiance, roughness, position, power, camera_position, diffuse, specular)
    return np.asarray(samples.albedos * (diffuse_albedo * diffuse) + specular_albedo * specular)


@kernel
def _compute_sky_light(
    samples: ShadingSamples, sky_irradiance: Float32Array, sky_power: float, ambient_power: float, up: FloatArray
) -> tuple[Float32Array, Float32Array]:
    """Return the diffuse and specular terms (n,) of the sky and of the ambient light."""
    diffuse = np.empty(len(sky_irradiance), np.float32)
    specular = np.empty(len(sky_irradiance), np.float32)
    nx, ny, nz = samples.normals[0], samples.normals[1], samples.normals[2]
    up_x, up_y, up_z = np.float32(up[0]), np.float32(up[1]), np.float32(up[2])
    for i in range(len(diffuse)):
        diffuse[i] = np.float32(sky_power + ambient_power) * sky_irradiance[i] + np.float32(ambient_power)
        specular[i] = diffuse[i] * (np.float32(0.65) + np.float32(0.35) * (up_x * nx[i] + up_y * ny[i] + up_z * nz[i]))
    return diffuse, specular


@kernel
def _add_light(
    samples: ShadingSamples,
    irradiance: Float32Array,
    roughness: Float32Array,
    light_position: FloatArray,
    power: float,
    camera_position: FloatArray,
    diffuse: Float32Array,
    specular: Float32Array,
) -> None:
    """Add one light to `diffuse` and `specular` (n,): inverse-square fall-off, and GGX with Kelemen's masking."""
    light_x, light_y = np.float32(light_position[0]), np.float32(light_position[1])
    light_z = np.float32(light_position[2])
    camera_x, camera_y = np.float32(camera_position[0]), np.float32(camera_position[1])
    camera_z = np.float32(camera_position[2])
    intensity = np.float32(power) * (light_x * light_x + light_y * light_y + light_z * light_z)
    one = np.float32(1)
    px, py, pz = samples.points[0], samples.points[1], samples.points[2]
    nx, ny, nz = samples.normals[0], samples.normals[1], samples.normals[2]
    for i in range(len(px)):
        # l points to the light and v to the camera; h is their unnormalised half vector.
        lx, ly, lz = light_x - px[i], light_y - py[i], light_z - pz[i]
        vx, vy, vz = camera_x - px[i], camera_y - py[i], camera_z - pz[i]
        inverse_l = one / np.sqrt(lx * lx + ly * ly + lz * lz)
        inverse_v = one / np.sqrt(vx * vx + vy * vy + vz * vz)
        hx, hy, hz = lx * inverse_l + vx * inverse_v, ly * inverse_l + vy * inverse_v, lz * inverse_l + vz * inverse_v
        h_squared = hx * hx + hy * hy + hz * hz + np.float32(1e-3)
        h_dot_n = hx * nx[i] + hy * ny[i] + hz * nz[i]
        alpha_squared = roughness[i] * roughness[i]
        incident = irradiance[i] * intensity * inverse_l * inverse_l
        denominator = h_dot_n * h_dot_n / h_squared * (alpha_squared - one) + one
        diffuse[i] += incident
        specular[i] += incident * alpha_squared / (denominator * denominator * h_squared)


@kernel
def composite_samples(samples: ShadingSamples, radiance: Float32Array, image: Float32Array) -> None:
    """Blend `radiance` (channels, n) into `image` (height, width, channels) in place, by each sample's coverage."""
    flat_image = image.ravel()
    channel_count = image.shape[2]
    pixel_indices = samples.pixel_indices
    weights = samples.weights
    for channel in range(channel_count):
        previous_index = -1
        background = np.float32(0)
        for i in range(len(pixel_indices)):
            index = pixel_indices[i] * channel_count + channel
            if index != previous_index:
                previous_index = index
                background = flat_image[index]
            flat_image[index] += weights[i] * (radiance[channel, i] - background)
