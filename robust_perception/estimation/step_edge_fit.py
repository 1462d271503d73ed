"""Subpixel localisation of a step edge in each intensity profile, with its standard deviation."""

import math
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import BoolArray, FloatArray
from robust_perception.estimation.adjustment import invert_in_place
from robust_perception.estimation.profiles import BIN_COUNT, HALF_LENGTH_PX, Profiles
from robust_perception.jit.compilation import kernel, kernel_inline, kernel_no_alloc

# The sigma of the point spread function of the lens and the pixel.
NOMINAL_BLUR_PX = 0.9
MIN_BLUR_PX = 0.45
MAX_BLUR_PX = 2.5
ITERATION_COUNT = 3  # The first estimates the step heights at the model's positions, and the others the positions.
WINDOW_RADIUS_PX = 4.5  # The fit uses the bins within this distance of the step.
MAX_OFFSET_PX = 3.0  # A step further from the model's edge is another edge.
MIN_HEIGHT_SIGMAS = 3.0  # A lower step is not significant.
SATURATION_LEVEL = 252.0

# Standard deviations of a profile from an ideal step, fitted to parts at known poses. A profile's span is its maximum
# minus its minimum, and its level is the mean of the two.
MODEL_ERROR_SIGMA_SPANS = 0.018  # In each bin.
SHADING_CURVATURE_SIGMA = 0.002  # Levels per square pixel.
RAMP_SIGMA = 0.05  # Levels per pixel: shading and soft shadows.
LIMB_RAMP_SIGMA = 0.2  # The same inside a limb, where the surface normal changes quickly.
RELATIVE_BLUR_SIGMA = 0.12  # Between the edges of one part.
INITIAL_SHIFT_SIGMA_PX = 0.12  # In the first iteration: too small to swap a step with its neighbour.
INITIAL_NEIGHBOR_HEIGHT_SIGMA_SPANS = 0.5
NEIGHBOR_SHIFT_SIGMA_PX = 0.6  # From the neighbouring edge's position in the model.
UNINFORMATIVE_SIGMA_SPANS = 3.0
PRIOR_BIN_COUNT = 1.25  # The weight of the prior variance factor, 1, against the observed one.

# The rows of the design matrix. Each of up to two neighbouring edges adds a height and a shift. A shift's coefficient
# is in grey levels times pixels. Row TERM_COUNT holds the observations.
LEVEL_ROW, HEIGHT_ROW, SHIFT_ROW, BLUR_ROW, RAMP_BEHIND_ROW, RAMP_AHEAD_ROW, FIRST_NEIGHBOR_ROW = range(7)
TERM_COUNT = FIRST_NEIGHBOR_ROW + 4

TABLE_ENTRIES_PER_SIGMA = 64
TABLE_RADIUS_SIGMAS = 4
_TABLE_POSITIONS = np.arange(2 * TABLE_ENTRIES_PER_SIGMA * TABLE_RADIUS_SIGMAS + 2) / TABLE_ENTRIES_PER_SIGMA
_ERF_TABLE = np.array([math.erf((position - TABLE_RADIUS_SIGMAS) / 2**0.5) for position in _TABLE_POSITIONS])


class StepEdgeMeasurements(NamedTuple):
    """One entry for each profile."""

    offsets: FloatArray  # pixels along the normal from the model's edge
    sigmas: FloatArray  # pixels; infinite if no step is significant
    contrasts: FloatArray  # (ahead - behind) / (ahead + behind)
    is_saturated: BoolArray  # the brighter side is saturated
    blur_px: float


@kernel
def fit_step_edges(
    profiles: Profiles, neighbor_distances: FloatArray, is_limb: BoolArray, noise_sigma: float
) -> StepEdgeMeasurements:
    """Fit a blurred step to each profile, together with the model's neighbouring edges and a ramp on either side.

    Gauss-Newton, with one blur for the whole part. The sigmas follow from `noise_sigma` and the residuals.
    """
    count = len(neighbor_distances)
    blur = NOMINAL_BLUR_PX
    offsets = np.zeros(count)
    sigmas = np.full(count, np.inf)
    contrasts = np.zeros(count)
    is_saturated = np.zeros(count, np.bool_)
    neighbor_heights = np.zeros((count, 2))
    design = np.zeros((TERM_COUNT + 1, BIN_COUNT))
    covariance = np.zeros((TERM_COUNT + 1, TERM_COUNT + 1))
    prior_sigmas = np.zeros(TERM_COUNT)
    coefficients = np.zeros(TERM_COUNT)
    for iteration in range(ITERATION_COUNT):
        blur_change_sum, total_weight = 0.0, 1e-9
        for i in range(count):
            if not profiles.counts[i, HALF_LENGTH_PX]:
                continue
            low, high = 1e9, -1e9
            for k in range(HALF_LENGTH_PX - 3, HALF_LENGTH_PX + 4):
                low = min(low, profiles.levels[i, k])
                high = max(high, profiles.levels[i, k])
            span = high - low + noise_sigma
            level = abs(high + low) / 2 + noise_sigma
            term_count = _set_design(
                design, profiles, i, offsets[i], blur, neighbor_distances, (noise_sigma, span, level)
            )
            _set_prior_sigmas(prior_sigmas, span, level, is_limb[i], iteration == 0, neighbor_heights[i])
            variance_factor = _solve_terms(design, prior_sigmas, term_count, covariance, coefficients)
            neighbor_heights[i, 0] = coefficients[FIRST_NEIGHBOR_ROW]
            neighbor_heights[i, 1] = coefficients[FIRST_NEIGHBOR_ROW + 2]
            height = coefficients[HEIGHT_ROW]
            height_variance = covariance[HEIGHT_ROW, HEIGHT_ROW]
            shift = coefficients[SHIFT_ROW] * height / (height**2 + height_variance)
            offsets[i] += min(max(shift, -blur), blur)
            shift_variance = covariance[SHIFT_ROW, SHIFT_ROW] / max(height**2 - height_variance, 1e-12)
            variance = variance_factor * shift_variance + shift**2
            is_located = height**2 > MIN_HEIGHT_SIGMAS**2 * height_variance and abs(offsets[i]) < MAX_OFFSET_PX
            sigmas[i] = np.sqrt(variance) if is_located else np.inf
            contrasts[i] = min(max(height / (2 * max(coefficients[LEVEL_ROW], 1.0)), -1.0), 1.0)
            is_saturated[i] = high > SATURATION_LEVEL
            if is_located and not is_saturated[i]:
                weight = 1 / (variance + (RELATIVE_BLUR_SIGMA / 3) ** 2)
                blur_change_sum += weight * coefficients[BLUR_ROW] / height
                total_weight += weight * (1 - covariance[BLUR_ROW, BLUR_ROW] / prior_sigmas[BLUR_ROW] ** 2)
        relative_blur_change = min(max(blur_change_sum / total_weight, -1 / 3), 1 / 2)
        blur = min(max(blur * (1 + relative_blur_change), MIN_BLUR_PX), MAX_BLUR_PX)
    return StepEdgeMeasurements(offsets, sigmas, contrasts, is_saturated, blur)


@kernel_inline
def _evaluate_step(z: float) -> tuple[float, float]:
    """Return the value and the slope at `z` of a step from -1/2 to 1/2 that is blurred with a sigma of 1."""
    position = (min(max(z, -TABLE_RADIUS_SIGMAS), TABLE_RADIUS_SIGMAS) + TABLE_RADIUS_SIGMAS) * TABLE_ENTRIES_PER_SIGMA
    k = int(position)
    increment = _ERF_TABLE[k + 1] - _ERF_TABLE[k]
    return (_ERF_TABLE[k] + (position - k) * increment) / 2, increment * TABLE_ENTRIES_PER_SIGMA / 2


@kernel_no_alloc
def _set_design(
    design: FloatArray,
    profiles: Profiles,
    i: int,
    offset: float,
    blur: float,
    neighbor_distances: FloatArray,
    intensity_scales: tuple[float, float, float],
) -> int:
    """Fill one row for each term, and the last with the levels, all whitened. Returns the number of terms."""
    noise_sigma, span, level = intensity_scales
    nearest_side = int(neighbor_distances[i, 1] < neighbor_distances[i, 0])
    max_distance = WINDOW_RADIUS_PX + 2 * blur
    neighbor_count = int(neighbor_distances[i, 0] < max_distance) + int(neighbor_distances[i, 1] < max_distance)
    for k in range(BIN_COUNT):
        s = profiles.positions[i, k] - offset
        count = profiles.counts[i, k]
        taper = min(max(WINDOW_RADIUS_PX + 0.5 - abs(s), 0.0), 1.0)
        model_variance = (MODEL_ERROR_SIGMA_SPANS * span) ** 2 + (SHADING_CURVATURE_SIGMA * level * s * s) ** 2
        scale = np.sqrt(taper * count / (noise_sigma**2 + count * model_variance))
        step, slope = _evaluate_step(s / blur)
        ramp = s * (step + 0.5) + blur * slope
        design[LEVEL_ROW, k] = scale
        design[HEIGHT_ROW, k] = scale * step
        design[SHIFT_ROW, k] = -scale * slope / blur
        design[BLUR_ROW, k] = -scale * slope * s / blur
        design[RAMP_BEHIND_ROW, k] = scale * (s - ramp)
        design[RAMP_AHEAD_ROW, k] = scale * ramp
        design[TERM_COUNT, k] = scale * profiles.levels[i, k]
        for j in range(neighbor_count):
            side = nearest_side ^ j
            step, slope = _evaluate_step((s + offset - (2 * side - 1) * neighbor_distances[i, side]) / blur)
            design[FIRST_NEIGHBOR_ROW + 2 * j, k] = scale * (step + side - 0.5)
            design[FIRST_NEIGHBOR_ROW + 2 * j + 1, k] = scale * slope / blur
    return FIRST_NEIGHBOR_ROW + 2 * neighbor_count


@kernel_no_alloc
def _set_prior_sigmas(
    prior_sigmas: FloatArray, span: float, level: float, is_limb: bool, is_initial: bool, neighbor_heights: FloatArray
) -> None:
    """Write each term's prior sigma. `neighbor_heights` (2,) are those of the previous iteration, nearest first."""
    prior_sigmas[LEVEL_ROW] = 1e4
    prior_sigmas[HEIGHT_ROW] = UNINFORMATIVE_SIGMA_SPANS * span
    prior_sigmas[SHIFT_ROW] = (INITIAL_SHIFT_SIGMA_PX if is_initial else UNINFORMATIVE_SIGMA_SPANS) * span
    prior_sigmas[BLUR_ROW] = RELATIVE_BLUR_SIGMA * span
    prior_sigmas[RAMP_BEHIND_ROW] = (LIMB_RAMP_SIGMA if is_limb else RAMP_SIGMA) * level
    prior_sigmas[RAMP_AHEAD_ROW] = RAMP_SIGMA * level
    for j in range(2):
        height = span / 2 if is_initial else abs(neighbor_heights[j])
        height_sigma_spans = INITIAL_NEIGHBOR_HEIGHT_SIGMA_SPANS if is_initial else UNINFORMATIVE_SIGMA_SPANS
        prior_sigmas[FIRST_NEIGHBOR_ROW + 2 * j] = height_sigma_spans * span
        prior_sigmas[FIRST_NEIGHBOR_ROW + 2 * j + 1] = NEIGHBOR_SHIFT_SIGMA_PX * height + MODEL_ERROR_SIGMA_SPANS * span


@kernel_no_alloc
def _solve_terms(
    design: FloatArray, prior_sigmas: FloatArray, term_count: int, covariance: FloatArray, coefficients: FloatArray
) -> float:
    """Write `coefficients` and their `covariance`, and return the variance factor."""
    for a in range(term_count):
        for b in range(a + 1):
            covariance[a, b] = _dot_rows(design, a, b)
        covariance[a, a] += 1 / prior_sigmas[a] ** 2
        covariance[TERM_COUNT, a] = _dot_rows(design, a, TERM_COUNT)
    invert_in_place(covariance, term_count)
    squared_residual_sum = _dot_rows(design, TERM_COUNT, TERM_COUNT)
    for a in range(term_count):
        term = 0.0
        for b in range(term_count):
            term += covariance[a, b] * covariance[TERM_COUNT, b]
        coefficients[a] = term
        squared_residual_sum -= term * covariance[TERM_COUNT, a]
    return (max(squared_residual_sum, 0.0) + PRIOR_BIN_COUNT) / (2 * WINDOW_RADIUS_PX - 3 + PRIOR_BIN_COUNT)


@kernel_no_alloc
def _dot_rows(design: FloatArray, a: int, b: int) -> float:
    total = 0.0
    for k in range(BIN_COUNT):
        total += design[a, k] * design[b, k]
    return total
