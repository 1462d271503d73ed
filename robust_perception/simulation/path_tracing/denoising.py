"""Device functions: one level of an a-trous filter, guided by normal, albedo, depth and the Monte Carlo variance."""

import math
from typing import Any

from robust_perception.simulation.path_tracing.integrator import (
    ALBEDO,
    DEPTH,
    NORMAL,
    RADIANCE,
    VARIANCE,
    store_vector,
)
from robust_perception.simulation.path_tracing.vectors import (
    ONE,
    ZERO,
    Vector,
    add,
    add_scaled,
    dot,
    scale,
    subtract,
    to_float,
)

NORMAL_SIGMA = 0.1
RELATIVE_ALBEDO_SIGMA = 0.06
RELATIVE_DEPTH_SIGMA = 0.005  # for each pixel of stride
BRIGHTNESS_SIGMAS = 2.5  # standard errors of the difference between two pixels
SPATIAL_SIGMA = 1.5  # strides


def load_channels(image: Any, column: int, row: int, channel: int) -> Vector:
    return image[row, column, channel], image[row, column, channel + 1], image[row, column, channel + 2]


def denoise_pixel(column: int, row: int, output: Any, image: Any, guides: Any, stride: int) -> None:
    """Filter the RADIANCE and VARIANCE of `image` over 5x5 taps. `guides` is the unfiltered render."""
    radiance = load_channels(image, column, row, RADIANCE)
    normal = load_channels(guides, column, row, NORMAL)
    albedo = load_channels(guides, column, row, ALBEDO)
    depth = guides[row, column, DEPTH]
    total = ZERO
    total_variance = total_weight = 0.0
    for tap in range(25):
        step_x = tap % 5 - 2
        step_y = tap // 5 - 2
        x = min(max(column + stride * step_x, 0), image.shape[1] - 1)
        y = min(max(row + stride * step_y, 0), image.shape[0] - 1)
        other = load_channels(image, x, y, RADIANCE)
        other_albedo = load_channels(guides, x, y, ALBEDO)
        normal_change = scale(subtract(load_channels(guides, x, y, NORMAL), normal), 1.0 / NORMAL_SIGMA)
        albedo_sigma = RELATIVE_ALBEDO_SIGMA * dot(add(albedo, other_albedo), ONE) / 3.0 + 1e-4
        albedo_change = scale(subtract(other_albedo, albedo), 1.0 / albedo_sigma)
        depth_change = (guides[y, x, DEPTH] - depth) / (RELATIVE_DEPTH_SIGMA * to_float(stride) * depth + 1e-6)
        variance = image[row, column, VARIANCE] + image[y, x, VARIANCE] + 1e-10
        change = dot(subtract(other, radiance), ONE) / (3.0 * BRIGHTNESS_SIGMAS)
        cost = to_float(step_x * step_x + step_y * step_y) / (SPATIAL_SIGMA * SPATIAL_SIGMA)
        cost += dot(normal_change, normal_change) + dot(albedo_change, albedo_change)
        cost += depth_change * depth_change + change * change / variance
        weight = math.exp(-0.5 * min(cost, 60.0))
        total = add_scaled(total, other, weight)
        total_variance += weight * weight * image[y, x, VARIANCE]
        total_weight += weight
    store_vector(output, column, row, RADIANCE, scale(total, 1.0 / total_weight))
    output[row, column, VARIANCE] = total_variance / (total_weight * total_weight)
