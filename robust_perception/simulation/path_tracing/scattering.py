"""Device functions: surface detail, and an anisotropic GGX BSDF over a diffuse base, in the shading frame."""

import math
from typing import Any

from robust_perception.simulation.path_tracing.records import MILLED, TEXTURE_UNIT, TURNED, Record
from robust_perception.simulation.path_tracing.vectors import (
    ONE,
    PI,
    ZERO,
    Frame,
    Vector,
    add,
    add_scaled,
    compute_noise,
    dot,
    load_vector,
    make_direction,
    make_frame,
    multiply,
    normalize,
    scale,
    subtract,
    to_float,
)

Bsdf = tuple[Vector, float, float, float, float]  # albedo, metallic, specular, GGX alpha along x, GGX alpha along y

DIELECTRIC_REFLECTANCE = 0.04
MAX_ALBEDO = 0.95


def make_shading_frame(material: Record, point: Vector, normal: Vector, with_detail: bool) -> Frame:
    """The frame of the normal tilted by tool marks, with x across the marks. All are in the mesh's frame."""
    across = (0.0, 1.0, 0.3)
    coordinates = point
    if material.tool_mark == TURNED:
        across = normalize((point[0], point[1], 0.0)) if abs(normal[2]) > 0.7 else (0.0, 0.0, 1.0)
        coordinates = (math.sqrt(point[0] * point[0] + point[1] * point[1]), 0.0, point[2])
    elif material.tool_mark == MILLED:
        coordinates = (0.03 * point[0], point[1], point[2])
    if with_detail and material.bump_amplitude > 0.0:
        coordinates = add_scaled((material.noise_offset, 0.0, 0.0), coordinates, material.bump_frequency)
        frame = make_frame(normal, across)
        normal = add_scaled(normal, frame[0], material.bump_amplitude * compute_noise(coordinates))
        if material.tool_mark != TURNED:
            tilt = compute_noise(add(coordinates, (0.0, 31.7, 0.0)))
            normal = add_scaled(normal, frame[1], material.bump_amplitude * tilt)
        normal = normalize(normal)
    return make_frame(normal, across)


def mirror_texel(coordinate: float, size: int) -> int:
    """The texel index at `coordinate` in a texture that repeats mirrored. `size` is a power of two."""
    index = int(coordinate + 65536.0) & (2 * size - 1)
    return min(index, 2 * size - 1 - index)


def sample_texture(textures: Any, material: Record, point: Vector) -> Vector:
    """The albedo factor of the texture, which is projected obliquely so that it covers vertical faces too."""
    size = textures.shape[1]
    column = mirror_texel((point[0] + 0.71 * point[2]) * material.texture_frequency + 7.0 * material.noise_offset, size)
    row = mirror_texel((point[1] + 0.53 * point[2]) * material.texture_frequency + 3.0 * material.noise_offset, size)
    index = material.texture_index
    texel = (
        to_float(textures[index, row, column, 0]),
        to_float(textures[index, row, column, 1]),
        to_float(textures[index, row, column, 2]),
    )
    return scale(multiply(texel, texel), 1.0 / (TEXTURE_UNIT * TEXTURE_UNIT))


def make_bsdf(textures: Any, material: Record, point: Vector, with_detail: bool) -> Bsdf:
    albedo = load_vector(material.albedo)
    alpha = material.roughness
    if point[2] > material.coating_height:
        albedo = multiply(albedo, load_vector(material.coating))
    if material.texture_frequency > 0.0:
        albedo = multiply(albedo, sample_texture(textures, material, point))
    if with_detail and material.stain_amplitude > 0.0:
        coordinates = add_scaled((material.noise_offset, 0.0, 0.0), point, material.stain_frequency)
        stain = 0.0
        amplitude = material.stain_amplitude
        for _ in range(3):
            stain += amplitude * compute_noise(coordinates)
            coordinates = scale(coordinates, 3.1)
            amplitude *= 0.62
        albedo = scale(albedo, math.exp(stain))
        alpha *= math.exp(-stain)
    albedo = (min(albedo[0], MAX_ALBEDO), min(albedo[1], MAX_ALBEDO), min(albedo[2], MAX_ALBEDO))
    return albedo, material.metallic, material.specular, min(alpha * material.anisotropy, 1.0), min(alpha, 1.0)


def get_specular_probability(bsdf: Bsdf) -> float:
    return 0.2 * bsdf[2] + 0.79 * bsdf[1]


def evaluate_bsdf(bsdf: Bsdf, outgoing: Vector, incoming: Vector) -> tuple[Vector, float]:
    """The BSDF times the cosine of `incoming`, and the density with which `sample_bsdf` draws `incoming`."""
    if incoming[2] <= 0.0:
        return ZERO, 0.0
    albedo, metallic, specular, alpha_x, alpha_y = bsdf
    half = normalize(add(outgoing, incoming))
    slope = (half[0] / alpha_x, half[1] / alpha_y, half[2])
    distribution = 1.0 / (PI * alpha_x * alpha_y * dot(slope, slope) * dot(slope, slope))
    stretched_in = multiply(incoming, (alpha_x, alpha_y, 1.0))
    stretched_out = multiply(outgoing, (alpha_x, alpha_y, 1.0))
    masking_in = 1.0 / (incoming[2] + math.sqrt(dot(stretched_in, stretched_in)))
    masking_out = 1.0 / (outgoing[2] + math.sqrt(dot(stretched_out, stretched_out)))
    grazing = 1.0 - min(dot(outgoing, half), 1.0)
    reflectance = add_scaled(scale(albedo, metallic), ONE, DIELECTRIC_REFLECTANCE * (1.0 - metallic))
    fresnel = add_scaled(reflectance, subtract(ONE, reflectance), grazing * grazing * grazing * grazing * grazing)
    value = scale(fresnel, specular * distribution * masking_in * masking_out)
    value = add_scaled(value, albedo, (1.0 - metallic) / PI)
    probability = get_specular_probability(bsdf)
    density = probability * 0.5 * distribution * masking_out + (1.0 - probability) * incoming[2] / PI
    return scale(value, incoming[2]), density


def sample_bsdf(bsdf: Bsdf, outgoing: Vector, u: float, v: float) -> Vector:
    """Draw a direction: cosine-weighted, or reflected at a visible normal (Dupuy and Benyoub's spherical caps)."""
    probability = get_specular_probability(bsdf)
    if u >= probability:
        return make_direction(math.sqrt((u - probability) / (1.0 - probability)), v)
    stretch = (bsdf[3], bsdf[4], 1.0)
    stretched = normalize(multiply(outgoing, stretch))
    cap = make_direction(1.0 - u / probability * (1.0 + stretched[2]), v)
    half = normalize(multiply(add(cap, stretched), stretch))
    return subtract(scale(half, 2.0 * dot(outgoing, half)), outgoing)
