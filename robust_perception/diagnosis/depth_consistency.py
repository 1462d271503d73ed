"""Whether edges and depth agree on the parts of a frame, and what a disagreement points to.

Edges give a part's distance from its apparent size, and depth measures that distance. A ratio other than 1 on one part
is another size of part. The same ratio on all parts is the focal length, or the depth's scale.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robust_perception.detection.preprocessing import PreprocessedFrame
from robust_perception.diagnosis.depth_shift import ShiftSamples, estimate_depth_shift, select_shift_samples
from robust_perception.estimation.depth_comparison import compare_surface
from robust_perception.estimation.depth_residuals import DEPTH_SCALE_SIGMA, DepthResiduals
from robust_perception.estimation.refinement import RefinementResult, adjust_pose
from robust_perception.estimation.robust import estimate_reweighted
from robust_perception.prediction.model import Model, compute_nominal_distance
from robust_perception.results import Reason
from robust_perception.sensors.depth_image import DepthImage, find_dominant_ratio

UNITS_PIXEL_STRIDE = 8
UNITS_RANGE_FACTOR = 2.0  # Widens the models' distance range.
MIN_IN_RANGE_FRACTION = 0.01  # Of the valid depth pixels.

DIAMETER_CELLS = 32
SURFACE_NOISE_SIGMAS = 3.0
SURFACE_TOLERANCE_RADII = 0.05
MIN_MEASURED_FRACTION = 0.05  # Of a part's surface. Less counts as no depth.
MIN_SHAPE_AGREEMENT = 0.6  # Of the measured cells, at one ratio. With less, the part is occluded or its pose is wrong.
EDGE_PRIOR_RADII = 2.0  # Leaves the distance to the edges alone.

MIN_RATIO_SIGMA = 0.003  # Fillets and lighting bias the apparent size, beyond the formal sigma.
MAX_RATIO_SIGMAS = 4.0
MAX_COMMON_BIAS = 0.007  # Of the ratio of all parts of a frame: their common edge bias, and the depth's scale error.
MAX_DECLARED_SIGMAS = 3.0
MIN_COMMON_FRACTION = 0.7  # Of the parts, that must share a ratio for the camera to be its cause.

MAX_SHIFT_PART_COUNT = 5
MIN_SHIFT_DIAMETERS = 0.025  # Stereo matching alone moves an outline by 1 to 2% of a typical part.
MIN_SHIFT_PX = 3.0
MIN_SHIFTED_AGREEMENT = 0.4
MIN_AGREEMENT_GAIN = 0.06


class DepthFindings(NamedTuple):
    instance_reasons: list[list[Reason]]  # Each prevents its instance's green.
    frame_reasons: list[Reason]


class _DepthMeasurement(NamedTuple):
    """The depth on one part."""

    log_ratio: float  # Of the measured distance to the distance from the edges.
    sigma: float  # Of `log_ratio`.
    has_matching_shape: bool  # Whether the surface agrees with the depth at that ratio.
    is_fused: bool  # Whether the pose was refined with the depth.
    shift_samples: ShiftSamples


def check_depth_consistency(
    frame: PreprocessedFrame, instances: Sequence[tuple[Model, RefinementResult]]
) -> DepthFindings:
    """Test the refined `instances` of `frame`, the most probable first, against its depth image."""
    if frame.depth is None or not instances:
        return DepthFindings([[] for _ in instances], [])
    if reason := check_depth_units(frame):
        return DepthFindings([[reason] for _ in instances], [reason])
    measurements = [_measure_depth(frame.depth, model, refinement) for model, refinement in instances]
    measured = [measurement for measurement in measurements if measurement]
    declared_bias = MAX_DECLARED_SIGMAS * math.hypot(frame.settings.focal_sigma, frame.settings.size_sigma)
    max_bias = MAX_COMMON_BIAS + declared_bias
    reason = _check_common_ratio(measured, max_bias)
    if frame.has_intensity and measured and not reason:
        model, refinement = instances[0]
        reason = _check_registration(frame, measured, model.part.diameter / refinement.pose.translation[2])
    if reason:
        return DepthFindings([[reason] for _ in instances], [reason])
    size_reasons = [_check_part_size(measurement, max_bias) if measurement else [] for measurement in measurements]
    message = "The depth image has no valid pixels on the best part, so its pose rests on the edges alone."
    return DepthFindings(size_reasons, [] if measurements[0] else [Reason("no_depth", message)])


def check_depth_units(frame: PreprocessedFrame) -> Reason | None:
    """Test that some of the depth lies near the distances that the models were trained for."""
    if frame.depth is None:
        return None
    depths = frame.depth.depths[::UNITS_PIXEL_STRIDE, ::UNITS_PIXEL_STRIDE]
    depths = depths[depths > 0]
    near = min(model.settings.distance_min for model in frame.models)
    far = max(model.settings.distance_max for model in frame.models)
    is_in_range = (depths > near / UNITS_RANGE_FACTOR) & (depths < far * UNITS_RANGE_FACTOR)
    if not len(depths) or is_in_range.mean() >= MIN_IN_RANGE_FRACTION:
        return None
    median = float(np.median(depths))
    factor = median / compute_nominal_distance(frame.models[0].settings)
    message = (
        f"The median depth is {median:.3g} m, about {factor:.3g} times the parts' distance of {near:g} to {far:g} m. "
        "Check the depth's units (--depth-scale, or the parameter depth_factors), and the models' distances."
    )
    return Reason("depth_units", message)


def _measure_depth(depth: DepthImage, model: Model, refinement: RefinementResult) -> _DepthMeasurement | None:
    """Returns None if the part has almost no valid depth."""
    distance = float(refinement.pose.translation[2])
    comparison = compare_surface(model.mesh, refinement.pose, depth, DIAMETER_CELLS)
    ratios = comparison.ratios
    if len(ratios) <= MIN_MEASURED_FRACTION * np.count_nonzero(comparison.is_interior):
        return None
    noise_m = depth.relative_noise * distance
    tolerance_m = math.hypot(SURFACE_NOISE_SIGMAS * noise_m, SURFACE_TOLERANCE_RADII * model.mesh.radius)
    mode = find_dominant_ratio(ratios, tolerance_m / distance)
    has_matching_shape = bool(np.mean(np.abs(ratios / mode - 1) < tolerance_m / distance) > MIN_SHAPE_AGREEMENT)
    edge_offset, edge_sigma = _estimate_edge_distance(refinement, model.mesh.radius)
    return _DepthMeasurement(
        log_ratio=math.log(max(mode, 1e-6)) - edge_offset / distance,
        sigma=math.sqrt((edge_sigma / distance) ** 2 + MIN_RATIO_SIGMA**2 + DEPTH_SCALE_SIGMA**2),
        has_matching_shape=has_matching_shape,
        is_fused=any(isinstance(fit.block, DepthResiduals) for fit in refinement.block_fits),
        shift_samples=select_shift_samples(comparison, depth, mode if has_matching_shape else 1.0, tolerance_m),
    )


def _estimate_edge_distance(refinement: RefinementResult, radius: float) -> tuple[float, float]:
    """Repeat the last adjustment with the edges alone. Returns the change of z, and its sigma, in metres."""
    pose = refinement.pose
    prior_sigmas = EDGE_PRIOR_RADII * np.array([radius, radius, radius, 0.1, 0.1, 0.1])
    adjustment = adjust_pose(pose, [refinement.block_fits[0].block], prior_sigmas, estimate_reweighted).adjustment
    offset = adjustment.parameters[2] - refinement.adjustment.parameters[2]
    return float(offset), math.sqrt(adjustment.covariance[2, 2] * max(adjustment.variance_factor, 1))


def _check_common_ratio(measurements: Sequence[_DepthMeasurement], max_bias: float) -> Reason | None:
    rows = np.array([(each.log_ratio, each.sigma) for each in measurements if each.has_matching_shape])
    if len(rows) < 2:
        return None
    log_ratios, sigmas = rows.T
    is_common = np.abs(log_ratios - np.median(log_ratios)) < MAX_RATIO_SIGMAS * sigmas
    if is_common.mean() < MIN_COMMON_FRACTION:
        return None
    weights = sigmas[is_common] ** -2.0
    log_ratio = float(weights @ log_ratios[is_common] / weights.sum())
    if abs(log_ratio) < max(max_bias, MAX_RATIO_SIGMAS / math.sqrt(weights.sum())):
        return None
    message = (
        f"The measured depth of all parts is {_describe_ratio(log_ratio)} than their apparent size implies. "
        "Check the focal length and the depth's scale, and that the parts have the size of the CAD file."
    )
    return Reason("focal_length", message)


def _check_registration(
    frame: PreprocessedFrame, measurements: Sequence[_DepthMeasurement], angular_diameter: float
) -> Reason | None:
    assert frame.depth is not None
    shift = estimate_depth_shift(frame.depth, [each.shift_samples for each in measurements[:MAX_SHIFT_PART_COUNT]])
    min_shift_px = max(MIN_SHIFT_PX, MIN_SHIFT_DIAMETERS * angular_diameter * frame.depth.pinhole.focal)
    min_agreement = max(MIN_SHIFTED_AGREEMENT, shift.unshifted_agreement + MIN_AGREEMENT_GAIN)
    if math.hypot(*shift.shift_px) < min_shift_px or shift.agreement < min_agreement:
        return None
    u, v = (value / frame.detection_image.scale for value in shift.shift_px)
    message = (
        f"The depth image is shifted by about ({u:+.0f}, {v:+.0f}) px against the intensity image. "
        "Check that it is registered to this camera, and that both were captured at the same time."
    )
    return Reason("depth_registration", message)


def _check_part_size(measurement: _DepthMeasurement, max_bias: float) -> list[Reason]:
    """A pose from the edges alone is off by the whole ratio, so there it need not be significant."""
    limit = max(max_bias, MAX_RATIO_SIGMAS * measurement.sigma * measurement.is_fused)
    if not measurement.has_matching_shape or abs(measurement.log_ratio) < limit:
        return []
    message = (
        f"The measured depth of this part is {_describe_ratio(measurement.log_ratio)} than its apparent size implies, "
        "so it may be another size of the part. If every part has this reason, check the focal length."
    )
    return [Reason("part_size", message)]


def _describe_ratio(log_ratio: float) -> str:
    return f"{abs(math.expm1(log_ratio)):.1%} {'larger' if log_ratio > 0 else 'smaller'}"
