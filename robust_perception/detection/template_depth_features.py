"""The verifier features from the depth image, at the resolution of the depth templates."""

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.detection.depth_matching import (
    OUTLINE_RATIO_ROW,
    PLANE_DISTANCE_ROW,
    RATIO_ROW,
    DepthContext,
    compute_tolerance,
    make_depth_scratch,
    measure_outline,
    measure_surface,
)
from robust_perception.detection.depth_samples import OUTLINE_SAMPLE_COUNT, SURFACE_SAMPLE_COUNT
from robust_perception.detection.feature_schema import Feature
from robust_perception.jit.compilation import kernel, kernel_no_alloc, to_int64
from robust_perception.prediction.viewpoint_model import ViewpointModel, canonicalize_pose_in_place
from robust_perception.sensors.depth_image import find_dominant_ratio

LOOSE_TOLERANCE_RADII = 0.12
MIN_SCALED_AGREEMENT = 0.6  # With this fraction of the measurements at one ratio, the pose is scaled, not occluded.
MAX_OFFSET_PERCENT = 50.0


@kernel
def fill_depth_features(
    context: DepthContext, viewpoint_model: ViewpointModel, poses: FloatArray, feature_rows: FloatArray
) -> FloatArray:
    """Write the depth features of `poses` (n, 3, 4), which are canonicalised in place, to `feature_rows`.

    Returns the ratio (n,) by which each pose's depths must be scaled before they are tested for occlusion.
    """
    scratch = make_depth_scratch()
    depth_ratios = np.ones(len(poses))
    for i in range(len(poses)):
        view_index = canonicalize_pose_in_place(viewpoint_model, poses[i])
        if view_index >= 0:
            measure_surface(context, poses[i], view_index, to_int64(SURFACE_SAMPLE_COUNT), scratch)
            measure_outline(context, poses[i], view_index, to_int64(OUTLINE_SAMPLE_COUNT), scratch)
            depth_ratios[i] = _summarize_samples(context, poses[i], scratch, feature_rows[i])
    return depth_ratios


@kernel_no_alloc
def _summarize_samples(context: DepthContext, pose: FloatArray, scratch: Float32Array, features: FloatArray) -> float:
    tight_m = compute_tolerance(context, pose, 0.0)
    loose_m = compute_tolerance(context, pose, LOOSE_TOLERANCE_RADII * context.radius)
    mode = find_dominant_ratio(scratch[RATIO_ROW], (tight_m + loose_m) / 2 / pose[2, 3])
    for first_column, ratio, tolerance_m in (
        (Feature.DEPTH_TIGHT_FRONT.value, 1.0, tight_m),
        (Feature.DEPTH_LOOSE_FRONT.value, 1.0, loose_m),
        (Feature.DEPTH_CENTERED_TIGHT_FRONT.value, mode, tight_m),
        (Feature.DEPTH_CENTERED_LOOSE_FRONT.value, mode, loose_m),
    ):
        for i in range(SURFACE_SAMPLE_COUNT):
            residual_m = (scratch[RATIO_ROW, i] / ratio - 1) * scratch[PLANE_DISTANCE_ROW, i]
            column = first_column + (residual_m > -tolerance_m) + (residual_m > tolerance_m)
            features[column] += (scratch[RATIO_ROW, i] > 0) / SURFACE_SAMPLE_COUNT
    valid_fraction = 0.0
    for i in range(SURFACE_SAMPLE_COUNT):
        valid_fraction += (scratch[RATIO_ROW, i] > 0) / SURFACE_SAMPLE_COUNT
    for i in range(OUTLINE_SAMPLE_COUNT):
        step_m = (scratch[OUTLINE_RATIO_ROW, i] / mode - 1) * pose[2, 3]
        column = Feature.DEPTH_OUTLINE_FRONT.value + (step_m > -tight_m) + (step_m > tight_m)
        features[column] += (scratch[OUTLINE_RATIO_ROW, i] > 0) / OUTLINE_SAMPLE_COUNT
    offset_percent = min(max(100 * np.log(mode), -MAX_OFFSET_PERCENT), MAX_OFFSET_PERCENT)
    features[Feature.HAS_DEPTH.value] = 1
    features[Feature.DEPTH_VALID_FRACTION.value] = valid_fraction
    features[Feature.DEPTH_OFFSET_PERCENT.value] = offset_percent
    features[Feature.DEPTH_ABSOLUTE_OFFSET_PERCENT.value] = abs(offset_percent)
    features[Feature.DEPTH_NOISE_PERCENT.value] = 50 * context.depth.relative_noise * pose[2, 3] / context.radius
    if features[Feature.DEPTH_CENTERED_LOOSE_AGREEING.value] > MIN_SCALED_AGREEMENT * valid_fraction:
        features[Feature.DEPTH_OCCLUDED_FRACTION.value] = features[Feature.DEPTH_CENTERED_LOOSE_FRONT.value]
        return mode
    features[Feature.DEPTH_OCCLUDED_FRACTION.value] = features[Feature.DEPTH_LOOSE_FRONT.value]
    return 1.0
