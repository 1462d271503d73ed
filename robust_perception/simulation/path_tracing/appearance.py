"""Random materials, textures and lighting. Colors are linear BGR."""

import colorsys
from functools import lru_cache
from typing import Any

import numpy as np

from robust_perception.array_types import FloatArray, UInt8Array
from robust_perception.simulation.domain_randomization import make_cluttered_table_texture, make_part_texture
from robust_perception.simulation.environment import TEXTURE_SIZE_TEXELS, make_plain_table_texture
from robust_perception.simulation.path_tracing.records import (
    CAST,
    LAMP_DTYPE,
    MATERIAL_DTYPE,
    MILLED,
    TEXTURE_UNIT,
    TURNED,
    Record,
)
from robust_perception.simulation.path_tracing.scene import Lighting

FINISH_PROBABILITIES = {"machined": 0.36, "cast": 0.14, "plastic": 0.37, "black": 0.13}
EDGE_ROUNDING_PROBABILITIES = {"none": 0.25, "shading": 0.4, "geometric": 0.35}
EDGE_RADIUS_RANGE_DIAMETERS = (0.002, 0.02)
PART_MARKS, PLAIN, PRINTED = range(3)  # indices of a scene's textures
TEXTURE_POOL_SIZES = (8, 8, 1000)  # drawing a texture takes as long as a render on a GPU, so scenes share them


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_name(rng: np.random.Generator, probabilities: dict[str, float]) -> str:
    return str(rng.choice(list(probabilities), p=list(probabilities.values())))


def sample_color(rng: np.random.Generator, max_saturation: float = 0.95) -> FloatArray:
    """A color whose largest channel is 1."""
    return np.array(colorsys.hsv_to_rgb(rng.random(), max_saturation * rng.uniform(0.4, 1), 1))


def make_material(**fields: Any) -> Record:
    """A material record. The defaults are those of an untextured dielectric with sharp edges."""
    material = np.zeros(1, MATERIAL_DTYPE)[0]
    defaults = {"albedo": 0.5, "specular": 1, "roughness": 0.5, "anisotropy": 1, "coating_height": 1e9}
    for name, value in {**defaults, **fields}.items():
        material[name] = value
    return material


def sample_textures(is_table: bool, rng: np.random.Generator) -> UInt8Array:
    """The textures PART_MARKS, PLAIN and PRINTED. Bin scenes show little of the last, and draw it from a few."""
    seeds = rng.integers(TEXTURE_POOL_SIZES if is_table else min(TEXTURE_POOL_SIZES), size=3)
    return np.stack([_make_texture(index, int(seed)) for index, seed in enumerate(seeds)])


@lru_cache(maxsize=40)
def _make_texture(index: int, seed: int) -> UInt8Array:
    rng = np.random.default_rng([seed, index])
    if index == PRINTED:
        factors = make_cluttered_table_texture(1, 3, rng).factors
    else:
        factors = (make_part_texture if index == PART_MARKS else make_plain_table_texture)(1, rng).factors
    encoded = (TEXTURE_UNIT * np.sqrt(factors / factors.mean(), dtype=np.float32)).clip(0, 255).astype(np.uint8)
    return np.repeat(encoded, 3 // encoded.shape[2], axis=2)


def sample_part_material(finish: str, edge_rounding: str, diameter: float, rng: np.random.Generator) -> Record:
    material = make_material(**_sample_finish(finish, rng))
    material["stain_amplitude"] = sample_log_uniform(rng, 0.01, 0.12 if finish == "plastic" else 0.35)
    material["stain_frequency"] = sample_log_uniform(rng, 4, 22) / diameter
    material["bump_frequency"] = sample_log_uniform(rng, 40, 220) / diameter
    if rng.random() < 0.2:
        material["texture_index"] = PART_MARKS if rng.random() < 0.8 else PRINTED
        material["texture_frequency"] = TEXTURE_SIZE_TEXELS / (diameter * rng.uniform(2, 6))
    if rng.random() < 0.08:
        material["coating_height"] = diameter * rng.uniform(-0.15, 0.25)
        material["coating"] = sample_color(rng, 0.6) * rng.uniform(0.15, 0.9)
    if edge_rounding != "none":
        material["edge_radius"] = diameter * sample_log_uniform(rng, *EDGE_RADIUS_RANGE_DIAMETERS)
        material["concave_radius"] = material["edge_radius"] * rng.choice([0, rng.uniform(0.3, 1)])
        material["is_geometric"] = edge_rounding == "geometric"
        material["is_chamfer"] = rng.random() < (0.4 if finish == "machined" else 0.12)
    return material


def _sample_finish(finish: str, rng: np.random.Generator) -> dict[str, Any]:
    if finish == "machined":
        is_brass = rng.random() < 0.12
        return {
            "albedo": rng.uniform(0.45, 0.92) * (np.array([0.4, 0.78, 1]) if is_brass else rng.uniform(0.93, 1, 3)),
            "metallic": 1,
            "roughness": sample_log_uniform(rng, 0.05, 0.33),
            "anisotropy": rng.choice([1, rng.uniform(1, 3.5)]),
            "bump_amplitude": sample_log_uniform(rng, 0.01, 0.13),
            "tool_mark": rng.choice([TURNED, MILLED]),
        }
    if finish == "cast":
        return {
            "albedo": rng.uniform(0.2, 0.6) * rng.uniform(0.88, 1, 3),
            "metallic": rng.uniform(0.5, 1),
            "roughness": rng.uniform(0.3, 0.6),
            "bump_amplitude": rng.uniform(0.05, 0.3),
            "tool_mark": CAST,
        }
    if finish == "plastic":
        color = sample_color(rng) if rng.random() < 0.4 else rng.uniform(0.88, 1, 3)
        return {
            "albedo": rng.uniform(0.25, 0.95) * color,
            "roughness": sample_log_uniform(rng, 0.08, 0.7),
            "bump_amplitude": rng.uniform(0, 0.05),
            "tool_mark": rng.choice([CAST, CAST, MILLED]),
        }
    return {
        "albedo": rng.uniform(0.025, 0.12) * rng.uniform(0.88, 1, 3),
        "metallic": rng.choice([0, 1]),
        "roughness": sample_log_uniform(rng, 0.15, 0.5),
        "bump_amplitude": rng.uniform(0, 0.1),
        "tool_mark": rng.choice([CAST, TURNED, MILLED]),
    }


def sample_background_material(is_printed: bool, is_bin: bool, diameter: float, rng: np.random.Generator) -> Record:
    """The material of a floor or a bin: plain or colored plastic, sheet metal, or print."""
    albedo = sample_log_uniform(rng, 0.03, 0.7) * rng.uniform(0.85, 1, 3)
    is_metal = not is_printed and rng.random() < 0.18
    if is_metal:
        albedo = rng.uniform(0.3, 0.7) * rng.uniform(0.93, 1, 3)
    elif is_printed:
        albedo = np.full(3, rng.uniform(0.1, 0.4))
    elif rng.random() < (0.55 if is_bin else 0.25):
        color = np.array([1, rng.uniform(0.1, 0.35), 0.02]) if rng.random() < 0.5 else sample_color(rng)
        albedo = rng.uniform(0.2, 0.8) * color
    return make_material(
        albedo=albedo,
        metallic=is_metal,
        roughness=sample_log_uniform(rng, 0.05 if is_bin else 0.12, 0.7),
        stain_amplitude=sample_log_uniform(rng, 0.01, 0.2),
        stain_frequency=2 / diameter,
        bump_amplitude=sample_log_uniform(rng, 0.003, 0.05),
        bump_frequency=sample_log_uniform(rng, 5, 100) / diameter,
        tool_mark=rng.choice([CAST, MILLED]),
        texture_index=PRINTED if is_printed else rng.choice([PLAIN, PLAIN, PLAIN, PART_MARKS]),
        texture_frequency=TEXTURE_SIZE_TEXELS / (diameter * rng.uniform(4.5, 10)),
        noise_offset=rng.uniform(0, 300),
        edge_radius=diameter * rng.uniform(0.005, 0.03),
        concave_radius=diameter * rng.choice([0, 0.03]),
    )


def sample_mirror_material(diameter: float, rng: np.random.Generator) -> Record:
    """Polished sheet steel, slightly wavy."""
    return make_material(
        albedo=rng.uniform(0.55, 0.8),
        metallic=1,
        roughness=sample_log_uniform(rng, 0.004, 0.025),
        bump_amplitude=rng.choice([0, rng.uniform(0, 0.015)]),
        bump_frequency=1 / diameter,
    )


def sample_lighting(distance: float, max_tilt_deg: float, rng: np.random.Generator) -> Lighting:
    """One to three lamps within `max_tilt_deg` of the vertical, of which one may be beside the lens instead."""
    lamps = np.zeros(rng.integers(1, 4), LAMP_DTYPE)
    is_on_camera = [index == 0 and rng.random() < 0.3 for index in range(len(lamps))]
    powers = rng.uniform(0.2, 1, len(lamps))
    for lamp, power, follows_camera in zip(lamps, powers, is_on_camera, strict=True):
        tilt, azimuth = np.radians(rng.uniform(0, [max_tilt_deg, 360]))
        angular_radius = np.radians(sample_log_uniform(rng, 1.5, 14 if follows_camera else 28))
        lamp_distance = distance * (1 if follows_camera else sample_log_uniform(rng, 1.5, 6))
        heading = np.array([np.cos(azimuth), np.sin(azimuth), 0])
        position = lamp_distance * (np.sin(tilt) * heading + [0, 0, np.cos(tilt)])
        lamp["position"] = distance * rng.uniform(0, 0.3) * heading if follows_camera else position
        lamp["radius"] = lamp_distance * np.sin(angular_radius)
        lamp["radiance"] = power * _sample_illuminant(rng) / np.sin(angular_radius) ** 2
        lamp["probability"] = power / powers.sum()
    ambient = sample_log_uniform(rng, 0.02 if is_on_camera[0] else 0.08, 1.2) * _sample_illuminant(rng)
    return Lighting(lamps, is_on_camera, ambient, rng.uniform(0, 1.5), rng.uniform(0, 100))


def _sample_illuminant(rng: np.random.Generator) -> FloatArray:
    return np.asarray(np.exp(rng.normal(0, 0.12) * np.array([1, 0, -1]) + rng.normal(0, 0.03, 3)))
