"""The edge model: where a CAD edge lies in a strip of pixels across it, learned from path-traced images.

A fillet appears as a highlight or a ramp instead of a step. A small network therefore gets the strip's grey levels,
the edge network's outputs and the edge's geometry. It predicts the edge's offset as a mixture of two Student-t
components and a uniform one.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import BoolArray, Float32Array, FloatArray, UInt8Array
from robust_perception.estimation.edge_field_profiles import FIELD_INPUT_NAMES, fill_field_inputs
from robust_perception.estimation.edge_samples import GEOMETRY_NAMES, EdgeSamples
from robust_perception.jit.compilation import kernel, kernel_inline, kernel_no_alloc
from robust_perception.jit.perceptron import Perceptron
from robust_perception.segmentation.edge_field import NO_EDGE_FIELD, EdgeField

WEIGHTS_PATH = Path(__file__).with_name("edge_strips.npz")
HALF_LENGTH_PX = 8  # Across the edge, on each side, sampled every pixel.
STRIP_LENGTH = 2 * HALF_LENGTH_PX + 1
ROW_COUNT = 3  # Each row is the mean of two lines, 2 px apart along the edge.
LINE_SPACING_PX = 2.0
PIXEL_INPUT_COUNT = ROW_COUNT * STRIP_LENGTH
STRIP_RADIUS_PX = 10.0  # Encloses the strip.
SATURATION_LEVEL = 250.0
NO_MASK = np.zeros((0, 0), np.uint8)
PHOTOMETRY_NAMES = ("log_signal_to_noise", "log_level", "contrast", "saturated_fraction", "log_noise")
INPUT_NAMES = (
    *(f"pixel_{index}" for index in range(PIXEL_INPUT_COUNT)),
    *PHOTOMETRY_NAMES,
    *FIELD_INPUT_NAMES,
    *GEOMETRY_NAMES,
)
FIRST_FIELD_INPUT = INPUT_NAMES.index(FIELD_INPUT_NAMES[0])
INPUT_COUNT = len(INPUT_NAMES)

# The network's outputs: three for each component, then the log odds that the strip holds the predicted edge at all.
COMPONENT_COUNT = 2
MEAN_OUTPUT = 0
LOG_SIGMA_OUTPUT = 1
LOG_WEIGHT_OUTPUT = 2  # Relative to the uniform component.
PRESENCE_OUTPUT = 3 * COMPONENT_COUNT
MAX_OFFSET_PX = 3.5  # Training offsets are uniform within this range.
MIN_SIGMA_PX = 0.02
STUDENT_T_DOF = 5
STUDENT_T_PEAK = 0.3796  # The density at 0.
MIN_POSTERIOR = 0.4  # Of the selected component, for a strip to be an observation.
INTERPOLATED_NOISE_GAIN = 0.5  # Bilinear interpolation and the mean of two lines reduce the pixels' noise.
EVIDENCE_SIGMA_PX = 0.35  # The error of the model's edge that the evidence tolerates.


class StripMeasurements(NamedTuple):
    """One entry for each sample."""

    offsets: FloatArray  # pixels along the normal, from the model's edge to the image's
    sigmas: FloatArray  # pixels; infinite where the edge is not located
    polarities: FloatArray  # from -1 to 1; positive if the image is brighter along the normal
    outputs: Float32Array  # (n, 16) of the network
    is_inside: BoolArray  # False where the strip leaves the image


@cache
def load_strip_network() -> Perceptron:
    return Perceptron.load(WEIGHTS_PATH, INPUT_NAMES)


def measure_strips(
    pixels: UInt8Array,
    valid_mask: UInt8Array,
    samples: EdgeSamples,
    noise_sigma: float,
    prior_sigma_px: float,
    field: EdgeField = NO_EDGE_FIELD,
) -> StripMeasurements:
    """Locate each sample's edge. `prior_sigma_px` is the expected error of the samples' positions."""
    inputs, is_inside = extract_strips(
        pixels, valid_mask, field, samples.pixels, samples.normals, samples.geometry, noise_sigma
    )
    return _locate_edges(inputs, load_strip_network().predict(inputs), is_inside, prior_sigma_px)


@kernel
def extract_strips(
    pixels: UInt8Array,
    valid_mask: UInt8Array,
    field: EdgeField,
    centers: FloatArray,
    normals: FloatArray,
    geometry: Float32Array,
    noise_sigma: float,
) -> tuple[Float32Array, BoolArray]:
    """Return the network's inputs (n, INPUT_COUNT), and which strips lie inside the image and `valid_mask`.

    `pixels` is (h, w, 1 or 3). `valid_mask` is (h, w), or empty if all pixels are valid.
    """
    height, width, channel_count = pixels.shape
    inputs = np.zeros((len(centers), INPUT_COUNT), np.float32)
    is_inside = np.zeros(len(centers), np.bool_)
    levels = np.empty((channel_count, PIXEL_INPUT_COUNT), np.float32)
    for i in range(len(centers)):
        u, v = centers[i, 0], centers[i, 1]
        if not (min(u, v) >= STRIP_RADIUS_PX and max(u - width, v - height) < -1 - STRIP_RADIUS_PX):
            continue
        is_inside[i] = True
        for side in range(-1, 2 if valid_mask.size else -1):
            row = int(v + side * HALF_LENGTH_PX * normals[i, 1] + 0.5)
            is_inside[i] &= valid_mask[row, int(u + side * HALF_LENGTH_PX * normals[i, 0] + 0.5)] > 0
        _interpolate_strip(pixels, u, v, normals[i, 0], normals[i, 1], levels)
        if channel_count > 1:
            _mix_channels(levels)
        _normalize_levels(levels, noise_sigma, inputs[i])
        fill_field_inputs(field, u, v, normals[i, 0], normals[i, 1], inputs[i, FIRST_FIELD_INPUT:])
        for k in range(geometry.shape[1]):
            inputs[i, INPUT_COUNT - geometry.shape[1] + k] = geometry[i, k]
    return inputs, is_inside


@kernel_no_alloc
def _interpolate_strip(
    pixels: UInt8Array, u: float, v: float, normal_u: float, normal_v: float, levels: Float32Array
) -> None:
    """Fill `levels` (channels, PIXEL_INPUT_COUNT) by bilinear interpolation."""
    one = np.uint32(1)
    for channel in range(pixels.shape[2]):
        for k in range(PIXEL_INPUT_COUNT):
            levels[channel, k] = 0
    for line in range(2 * ROW_COUNT):
        along = (line + 0.5 - ROW_COUNT) * LINE_SPACING_PX
        for k in range(STRIP_LENGTH):
            x = np.float32(u + (k - HALF_LENGTH_PX) * normal_u - along * normal_v)
            y = np.float32(v + (k - HALF_LENGTH_PX) * normal_v + along * normal_u)
            column, row = np.uint32(x), np.uint32(y)
            fraction_x, fraction_y = x - np.float32(column), y - np.float32(row)
            for channel in range(np.uint32(pixels.shape[2])):
                upper = np.float32(pixels[row, column, channel])
                upper += fraction_x * (np.float32(pixels[row, column + one, channel]) - upper)
                lower = np.float32(pixels[row + one, column, channel])
                lower += fraction_x * (np.float32(pixels[row + one, column + one, channel]) - lower)
                level = upper + fraction_y * (lower - upper)
                levels[channel, np.uint32(line // 2 * STRIP_LENGTH + k)] += np.float32(0.5) * level


@kernel_no_alloc
def _mix_channels(levels: Float32Array) -> None:
    """Replace channel 0 by the mixture of the three channels along which the strip's two halves differ most."""
    blue = green = red = 0.0
    for k in range(PIXEL_INPUT_COUNT):
        side = np.sign(k % STRIP_LENGTH - HALF_LENGTH_PX) / PIXEL_INPUT_COUNT
        blue += side * levels[0, k]
        green += side * levels[1, k]
        red += side * levels[2, k]
    # The offset of one grey level selects the brightness where the halves do not differ.
    sign = 1.0 if blue + green + red >= 0 else -1.0
    blue, green, red = sign * blue + 1, sign * green + 1, sign * red + 1
    scale = 1 / (abs(blue) + abs(green) + abs(red))
    offset = -255 * scale * (min(blue, 0.0) + min(green, 0.0) + min(red, 0.0))  # Keeps the levels within 0 to 255.
    for k in range(PIXEL_INPUT_COUNT):
        levels[0, k] = offset + scale * (blue * levels[0, k] + green * levels[1, k] + red * levels[2, k])


@kernel_no_alloc
def _normalize_levels(levels: Float32Array, noise_sigma: float, inputs: Float32Array) -> None:
    """Write the standardised levels of channel 0 and the PHOTOMETRY_NAMES into `inputs`."""
    mean = mean_square = saturated_fraction = 0.0
    for k in range(PIXEL_INPUT_COUNT):
        mean += levels[0, k] / PIXEL_INPUT_COUNT
        mean_square += levels[0, k] ** 2 / PIXEL_INPUT_COUNT
        saturated_fraction += (levels[0, k] > SATURATION_LEVEL) / PIXEL_INPUT_COUNT
    sigma = np.sqrt(max(mean_square - mean * mean, 0.0) + noise_sigma**2 + 0.25)
    for k in range(PIXEL_INPUT_COUNT):
        inputs[k] = (levels[0, k] - mean) / sigma
    inputs[PIXEL_INPUT_COUNT] = np.log(sigma / (noise_sigma + 0.25))
    inputs[PIXEL_INPUT_COUNT + 1] = np.log((mean + 4) / 128)
    inputs[PIXEL_INPUT_COUNT + 2] = sigma / (mean + 4)
    inputs[PIXEL_INPUT_COUNT + 3] = saturated_fraction
    inputs[PIXEL_INPUT_COUNT + 4] = np.log(noise_sigma + 0.25)


@kernel
def _locate_edges(
    inputs: Float32Array, outputs: Float32Array, is_inside: BoolArray, prior_sigma_px: float
) -> StripMeasurements:
    """Select the component with the highest posterior, given a prior of `prior_sigma_px` about the offset 0."""
    offsets = np.zeros(len(outputs))
    sigmas = np.full(len(outputs), np.inf)
    polarities = np.zeros(len(outputs))
    middle = STRIP_LENGTH + HALF_LENGTH_PX
    for i in range(len(outputs)):
        if not is_inside[i] or _is_flat(inputs, i):
            continue
        polarities[i] = min(max((inputs[i, middle + 2] - inputs[i, middle - 2]) / 2, -1.0), 1.0)
        posterior_sum = 1.0  # The uniform component has the weight 1.
        best_posterior = best_sigma = 0.0
        for component in range(COMPONENT_COUNT):
            mean, sigma, weight = _get_component(outputs, i, component)
            posterior = weight * _compute_density_ratio(mean, sigma**2 + prior_sigma_px**2)
            posterior_sum += posterior
            if posterior > best_posterior:
                best_posterior = posterior
                best_sigma = sigma
                offsets[i] = mean
        # Components at the same position describe one edge, so their posteriors add up.
        precision_sum = weighted_offset = selected_posterior = 0.0
        for component in range(COMPONENT_COUNT):
            mean, sigma, weight = _get_component(outputs, i, component)
            if abs(mean - offsets[i]) <= sigma + best_sigma:
                posterior = weight * _compute_density_ratio(mean, sigma**2 + prior_sigma_px**2)
                selected_posterior += posterior
                precision_sum += posterior / sigma
                weighted_offset += posterior / sigma * mean
        if selected_posterior > MIN_POSTERIOR * posterior_sum:
            offsets[i] = weighted_offset / precision_sum
            sigmas[i] = posterior_sum / precision_sum
    return StripMeasurements(offsets, sigmas, polarities, outputs, is_inside)


@kernel_inline
def _is_flat(inputs: Float32Array, row: int) -> bool:
    """Return whether the strip varies no more than its noise. Inverts `_normalize_levels`."""
    noise_sigma = np.exp(inputs[row, PIXEL_INPUT_COUNT + 4]) - 0.25
    sigma = np.exp(inputs[row, PIXEL_INPUT_COUNT]) * (noise_sigma + 0.25)
    return bool(sigma**2 - noise_sigma**2 - 0.25 < (INTERPOLATED_NOISE_GAIN * noise_sigma) ** 2)


@kernel
def compute_position_log_ratios(outputs: Float32Array, offsets: FloatArray) -> FloatArray:
    """Return each strip's log likelihood ratio for an edge at `offsets` pixels against one at a random offset."""
    log_ratios = np.empty(len(outputs))
    for i in range(len(outputs)):
        weight_sum = density_ratio = 1.0
        for component in range(COMPONENT_COUNT):
            mean, sigma, weight = _get_component(outputs, i, component)
            density_ratio += weight * _compute_density_ratio(mean - offsets[i], sigma**2 + EVIDENCE_SIGMA_PX**2)
            weight_sum += weight
        log_ratios[i] = np.log(density_ratio / weight_sum)
    return log_ratios


@kernel_inline
def _get_component(outputs: Float32Array, row: int, component: int) -> tuple[float, float, float]:
    """Return the mean, the sigma and the weight of one mixture component."""
    sigma = np.exp(min(outputs[row, 3 * component + LOG_SIGMA_OUTPUT], 2.0)) + MIN_SIGMA_PX
    weight = np.exp(min(outputs[row, 3 * component + LOG_WEIGHT_OUTPUT], 10.0))
    return outputs[row, 3 * component + MEAN_OUTPUT], sigma, weight


@kernel_no_alloc
def _compute_density_ratio(offset: float, variance: float) -> float:
    """Return the Student-t density of `offset`, divided by the uniform density."""
    falloff = 1 / (1 + offset * offset / (STUDENT_T_DOF * variance))
    return float(2 * MAX_OFFSET_PX * STUDENT_T_PEAK * falloff**3 / np.sqrt(variance))
