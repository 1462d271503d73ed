"""The decision. No other code sets a detection's score or light."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.diagnosis.bounds import CONFIDENCE, compute_error_bounds
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import translate_covariance
from robust_perception.results import Detection, Light, Reason
from robust_perception.settings import Settings

MIN_REPORTED_PROBABILITY = 0.5  # Of presence. In clutter, nearly all less probable poses are wrong.
MIN_BEST_PROBABILITY = 0.1  # For the most probable pose of a frame.
UNCERTAINTY_MESSAGES = {
    "hand_eye_uncertain": (
        "With the stated hand-eye uncertainty, {errors} are possible. "
        "Calibrate more exactly and lower the sigmas, or widen the tolerance."
    ),
    "camera_moving": (
        "The camera moved around the time of the image: {errors} are possible. "
        "Capture while the robot is stationary, or lower stamp_delay if the stamps are exact."
    ),
    "lens_model": (
        "The parts show a lens distortion that the calibration lacks, so {errors} are possible. "
        "Calibrate the camera again, and check whether its images are raw or rectified."
    ),
    "part_shape": (
        "Most parts in this view deviate from the CAD shape, as bent ones do, so {errors} are possible. "
        "Compare the parts with the CAD file, add depth or a view, or widen the tolerance."
    ),
    "focal_length": (
        "The views place all parts too near or too far, so {errors} are possible. "
        "Check the focal length, and the size of the parts against the CAD file."
    ),
}


def decide_status(
    identity_probability: float, tolerance_probability: float, reasons: Sequence[Reason]
) -> tuple[float, Light]:
    """Return the score and the light.

    `identity_probability` is that of the right part in the right orientation, and `tolerance_probability` that of an
    error within the tolerance in that case. Any reason prevents green.
    """
    score = identity_probability * tolerance_probability
    return score, "green" if score >= CONFIDENCE and not reasons else "yellow"


def compute_presence_probability(detection: Detection) -> float:
    """Return the pose's probability against clutter, similar parts and the mirror image, whatever its rivals."""
    probability = detection.figures["identity_probability"]
    rival_probability = probability * math.exp(min(-detection.figures["margin"], 50))
    return probability / max(1 - rival_probability, probability)


def select_reported(detections: Sequence[Detection]) -> list[Detection]:
    """Return those of a frame's `detections` that are probable enough to be yellow."""
    probabilities = [compute_presence_probability(detection) for detection in detections]
    threshold = min(max([MIN_BEST_PROBABILITY, *probabilities]), MIN_REPORTED_PROBABILITY)
    return [each for each, probability in zip(detections, probabilities, strict=True) if probability >= threshold]


def add_reasons(detection: Detection, reasons: Sequence[Reason]) -> Detection:
    """Decide again, with further reasons from outside the part's own observations."""
    all_reasons = tuple(dict.fromkeys([*detection.reasons, *reasons]))
    figures = detection.figures
    score, light = decide_status(figures["identity_probability"], figures["tolerance_probability"], all_reasons)
    return replace(detection, score=score, light=light, reasons=all_reasons)


def add_pose_uncertainty(
    detection: Detection, part: Part, settings: Settings, covariances: Mapping[str, FloatArray]
) -> Detection:
    """Decide again on a detection in the camera's frame, with further errors of its pose.

    Each covariance (6, 6) is of the part's centre, in the camera's axes. Its key is the reason code that it raises.
    """
    centered_pose = part.to_centered_pose(detection.pose)
    lever_arm = centered_pose.translation - detection.pose.translation
    added_covariance = sum(covariances.values(), np.zeros((6, 6)))
    centered_covariance = translate_covariance(detection.covariance, lever_arm) + added_covariance
    bounds = compute_error_bounds(centered_covariance, centered_pose, part, settings)
    figures = {"tolerance_used": bounds.normalized_bound, "tolerance_probability": bounds.tolerance_probability}
    widened = replace(
        detection,
        covariance=detection.covariance + translate_covariance(added_covariance, -lever_arm),
        error_bound_mm=bounds.error_bound_mm,
        error_bound_deg=bounds.error_bound_deg,
        figures=detection.figures | figures,
    )
    widened = add_reasons(widened, ())
    # An imprecise pose gets the reason too, if the added errors double its probability of exceeding the tolerance.
    previous_exceedance = 1 - detection.figures["tolerance_probability"]
    min_exceedance = 1 - CONFIDENCE if previous_exceedance <= 1 - CONFIDENCE else 2 * previous_exceedance
    is_cause = widened.light != detection.light or 1 - bounds.tolerance_probability > min_exceedance
    if not (is_cause and covariances):
        return widened
    code = max(covariances, key=lambda key: float(np.trace(covariances[key][:3, :3])))
    errors = f"errors of {bounds.error_bound_mm:.1f} mm and {bounds.error_bound_deg:.1f}°"
    return add_reasons(widened, [Reason(code, UNCERTAINTY_MESSAGES[code].format(errors=errors))])
