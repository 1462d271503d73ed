"""The reasons that concern a pose's identity, each with its remedy."""

import math
from typing import NamedTuple

import numpy as np

from robust_perception.diagnosis.bounds import CONFIDENCE
from robust_perception.diagnosis.reason_messages import describe_side
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_rotation_angle
from robust_perception.results import Reason, Rival
from robust_perception.settings import TrainingSettings

MIN_NAMED_ODDS = 0.004  # An alternative to the pose is named from these odds.
MIN_NAMED_OCCLUDED_FRACTION = 0.15
MIN_GREEN_VISIBLE_FRACTION = 0.75
MIN_NAMED_CAUSE_LOG_ODDS = 1.5  # A cause is named if the log odds would rise by this much without it.
MAX_REFLECTION_MATCH_DIAMETERS = 0.012  # About the error of two aligned poses.
# Reasons that concern a camera or the part's size, which no further view resolves.
CALIBRATION_CODES = {"lens_model", "part_size", "focal_length", "depth_units", "depth_registration"}

MIRROR_IMAGE_REASON = Reason(
    "mirror_image",
    "From here, the part's mirror image fits the edges about as well or better. "
    "Add a view from another side, or set mirror_odds to 0 if no part is mirrored.",
)
CAUSE_MESSAGES = {
    "unexplained_edges": (
        "Edges appear where the part has none: something may lie on it, or it may be a similar part. "
        "Shake the bin, or load the models of the other parts."
    ),
    "color_mismatch": (
        "The image lacks the colours of the part's scanned mesh, so this may be another object. "
        "Check the white balance, or train from a mesh without colours."
    ),
    "reflection": (
        "The pose is the mirror image of a nearer part, so it may be a reflection in a wall. "
        "Pick the nearer part first, or give the bin's box."
    ),
}


class IdentityCauses(NamedTuple):
    clutter_log_odds: float  # of clutter or a similar part, against the pose
    mirrored_odds: float  # of the part's mirror image
    visible_fraction: float
    matched_fraction: float  # of the expected edges
    log_odds_by_cause: dict[str, float]  # how much of `clutter_log_odds` is due to each key of CAUSE_MESSAGES


def list_identity_reasons(
    part: Part, pose: Pose, rivals: tuple[Rival, ...], causes: IdentityCauses
) -> tuple[Reason, ...]:
    """Return at least one reason. Poses are of the CAD file in the camera's frame."""
    reasons = []
    if rivals and rivals[0].score > MIN_NAMED_ODDS:
        reasons.append(_describe_rival(part, pose, rivals[0]))
    if causes.mirrored_odds > MIN_NAMED_ODDS:
        reasons.append(MIRROR_IMAGE_REASON)
    # Clutter is named beside them only if it would prevent green alone, and is more probable than the best rival.
    min_odds = max(1 - CONFIDENCE, rivals[0].score if rivals else 0.0)
    if reasons and causes.clutter_log_odds < math.log(min_odds):
        return tuple(reasons)
    if 1 - causes.visible_fraction > MIN_NAMED_OCCLUDED_FRACTION:
        reasons.append(_describe_occlusion(causes.visible_fraction))
    for code, log_odds in causes.log_odds_by_cause.items():
        if log_odds > MIN_NAMED_CAUSE_LOG_ODDS:
            reasons.append(Reason(code, CAUSE_MESSAGES[code]))
    if not reasons:
        message = (
            f"The edges found, {causes.matched_fraction:.0%} of those expected, do not rule out clutter "
            "or a similar part. Light the part from the side, or look from another direction."
        )
        reasons.append(Reason("weak_evidence", message))
    return tuple(reasons)


def check_distance(pose: Pose, settings: TrainingSettings) -> tuple[Reason, ...]:
    """One image cannot distinguish a centred `pose` outside the stated distances from a part of another size."""
    distance = float(np.linalg.norm(pose.translation))
    if settings.distance_min <= distance <= settings.distance_max:
        return ()
    message = (
        f"The part's distance, {distance:.3f} m, is outside distance_min ({settings.distance_min:g} m) to distance_max "
        f"({settings.distance_max:g} m). It may be a part of another size. If not, train for wider distances."
    )
    return (Reason("out_of_range", message),)


def check_reflection(part: Part, reflection_error: float) -> tuple[Reason, ...]:
    """A pose that mirrors a nearer one exactly is no coincidence, except for round parts that lie flat."""
    is_round = part.symmetry.axis is not None or part.symmetry.near_axis is not None
    if is_round or reflection_error > MAX_REFLECTION_MATCH_DIAMETERS:
        return ()
    return (Reason("reflection", CAUSE_MESSAGES["reflection"]),)


def check_visibility(visible_fraction: float) -> tuple[Reason, ...]:
    """The occluder's edges can replace those of a covered part, and bias its pose without any residual."""
    return () if visible_fraction >= MIN_GREEN_VISIBLE_FRACTION else (_describe_occlusion(visible_fraction),)


def _describe_occlusion(visible_fraction: float) -> Reason:
    message = (
        f"About {1 - visible_fraction:.0%} of the part is covered or outside the image. "
        "Pick the parts on top first, or bring it wholly into view."
    )
    return Reason("occluded", message)


def _describe_rival(part: Part, pose: Pose, rival: Rival) -> Reason:
    if rival.part != part.name:
        message = f"The same edges also fit the part {rival.part}. Look from the side on which the two differ."
        return Reason("rival_part", message)
    rival_rotation = part.symmetry.find_nearest_equivalent(rival.pose.rotation, pose.rotation)
    angle_deg = np.degrees(compute_rotation_angle(pose.rotation, rival_rotation))
    translation = rival.pose.apply(part.centre) - pose.apply(part.centre)
    displacements = part.hull @ (rival_rotation - pose.rotation).T + translation
    side = describe_side(pose.rotation @ part.hull[np.argmax(np.square(displacements).sum(axis=1))])
    message = (
        f"A pose rotated by {angle_deg:.0f}° and moved by {1000 * np.linalg.norm(translation):.1f} mm fits nearly as "
        f"well. They differ most at the part's {side} in the image: look from that side, or declare a symmetry if "
        "both poses will do."
    )
    return Reason("rival_pose", message)
