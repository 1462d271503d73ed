"""One detection for each physical part, from the verified instances of several views."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.diagnosis.bounds import CONFIDENCE, compute_error_bounds
from robust_perception.diagnosis.decision import add_pose_uncertainty, add_reasons, decide_status
from robust_perception.diagnosis.pose_fusion import FusedPose, PoseObservation, fuse_poses
from robust_perception.diagnosis.reasons import CALIBRATION_CODES, list_identity_reasons
from robust_perception.diagnosis.systematic_errors import pool_estimates
from robust_perception.diagnosis.view_reasons import (
    describe_imprecision,
    describe_moved_part,
    describe_view_conflict,
)
from robust_perception.geometry.pose import Pose, translate_covariance
from robust_perception.results import Detection, Reason, Rival
from robust_perception.sensors.view import View
from robust_perception.settings import Settings
from robust_perception.verification.frames import compute_camera_pose_covariance, rotate_covariance, transform_detection
from robust_perception.verification.identity_probability import compute_identity_probability, scale_margins
from robust_perception.verification.joint_probability import (
    MissingView,
    compute_joint_inputs,
    estimate_joint_identity,
    measure_missing_view,
)
from robust_perception.verification.similar_part_prior import (
    SIMILAR_PART_PRIOR_ODDS,
    IdentityOdds,
    compute_prior_factors,
)
from robust_perception.verification.verifier import MAX_LISTED_RIVAL_COUNT, MIN_RIVAL_PROBABILITY, VerifiedInstance
from robust_perception.verification.view_association import AssociatedInstance, ViewInstance, associate_instances
from robust_perception.verification.view_search import ViewSearch

CONFLICT_PROBABILITY = 1e-3  # Significance of one view's group test on one part.
VIEW_CONFLICT_PROBABILITY = 0.01  # A view is named if the median over the parts is smaller.
MIN_CONFLICT_PART_COUNT = 2
MIN_RELIABLE_PROBABILITY = 0.9  # A less probable instance that conflicts with other views is dropped as a poor fit.
MIN_CONFLICT_VARIANCE_FACTOR = 12.0  # From here a conflict prevents green, whatever the covariance.
MIN_VACANT_OBSERVABLE_FRACTION = 0.8
MAX_VACANT_LOG_RATIO = -0.3  # A view with less evidence at a part's pose shows that the part is not there.
MIN_FOCAL_ERROR = 0.006  # Relative. The views' covariances hold smaller errors.
PERSISTENT_CODES = CALIBRATION_CODES | {"reflection"}  # No other view resolves these.


@dataclass(frozen=True, eq=False)
class FusedInstance:
    associated: AssociatedInstance
    fused_pose: FusedPose  # in the frame of the first supporting view's camera
    missing_views: list[MissingView]
    joint_inputs: FloatArray
    odds: IdentityOdds
    log_margin_gain: float


def decide_single_view(instances: Sequence[VerifiedInstance], view: View, settings: Settings) -> list[Detection]:
    """With one view, only the uncertainty of the camera's pose is added. Returns detections in the world frame."""
    detections = []
    for instance in instances:
        detection = instance.detection
        if view.pose_sigma_mm or view.pose_sigma_deg:
            part = instance.context.frame.models[instance.refined.best.model_index].part
            covariance = compute_camera_pose_covariance(view, detection.pose.apply(part.centre))
            detection = add_pose_uncertainty(detection, part, settings, {"hand_eye_uncertain": covariance})
        detections.append(transform_detection(detection, view.world_from_camera))
    return detections


def fuse_instances(
    searches: Sequence[ViewSearch], verified: Sequence[Sequence[VerifiedInstance]]
) -> list[FusedInstance]:
    """Associate the instances of all views, and adjust each part's pose."""
    views = [search.view for search in searches]
    view_instances = [
        ViewInstance.from_verified(index, instance, view.world_from_camera)
        for index, view in enumerate(views)
        for instance in verified[index]
    ]
    fused = []
    for associated in associate_instances(view_instances):
        fused_pose = _fuse_views(associated.supporting, views)
        while (
            fused_pose.view_probabilities.min() < CONFLICT_PROBABILITY
            and associated.supporting[-1].probability < MIN_RELIABLE_PROBABILITY
        ):
            *supporting, dropped = associated.supporting
            associated = replace(associated, supporting=supporting, opposing=[*associated.opposing, dropped])
            fused_pose = _fuse_views(supporting, views)
        member_indices = {member.view_index for member in (*associated.supporting, *associated.opposing)}
        missing_views = [
            measure_missing_view(index, search, associated.supporting[0].poses[0])
            for index, search in enumerate(searches)
            if index not in member_indices
        ]
        inputs = compute_joint_inputs(associated, missing_views, fused_pose.variance_factor)
        odds, log_margin_gain = estimate_joint_identity(inputs)
        fused.append(FusedInstance(associated, fused_pose, missing_views, inputs, odds, log_margin_gain))
    return fused


def decide_fused_instances(
    instances: Sequence[FusedInstance], views: Sequence[View], settings: Settings
) -> tuple[list[Detection], list[Reason]]:
    """Return the detections in the world frame, and the reasons that concern the whole frame."""
    reliable = [
        instance
        for instance in instances
        if len(instance.associated.supporting) > 1
        and instance.associated.supporting[0].probability > MIN_RELIABLE_PROBABILITY
    ]
    view_conflicts = _find_view_conflicts(reliable, views)
    focal_error = pool_estimates([instance.fused_pose.focal_error for instance in reliable])
    detections = []
    for instance, prior_factor in zip(instances, _compute_prior_factors(instances), strict=True):
        primary = instance.associated.supporting[0]
        detection = _build_detection(instance, prior_factor, views, view_conflicts, settings)
        if focal_error.is_significant and abs(focal_error.value) > MIN_FOCAL_ERROR:
            covariances = {"focal_length": focal_error.compute_pose_covariance(instance.fused_pose.focal_effect)}
            detection = add_pose_uncertainty(detection, primary.poses[0].model.part, settings, covariances)
        detections.append(transform_detection(detection, views[primary.view_index].world_from_camera))
    return detections, view_conflicts


def _compute_prior_factors(instances: Sequence[FusedInstance]) -> list[float]:
    """The factor is at least 1 if any view has evidence of a similar part, since the other views may not show it."""
    members = [[member.verified for member in instance.associated.supporting] for instance in instances]
    factors = compute_prior_factors([each[0].detection.part for each in members], [each.odds for each in instances])
    neutral_log_odds = -math.log(SIMILAR_PART_PRIOR_ODDS)
    return [
        max(factor, 1.0) if any(each.identity.similar_part_log_odds < neutral_log_odds for each in views) else factor
        for factor, views in zip(factors, members, strict=True)
    ]


def _fuse_views(members: Sequence[ViewInstance], views: Sequence[View]) -> FusedPose:
    part = members[0].poses[0].model.part
    primary_from_world = views[members[0].view_index].world_from_camera.inverse()
    observations = []
    for member in members:
        view = views[member.view_index]
        detection = member.verified.detection
        pose = part.to_centered_pose(detection.pose)
        covariance = translate_covariance(detection.covariance, pose.translation - detection.pose.translation)
        covariance += compute_camera_pose_covariance(view, pose.translation)
        primary_from_camera = primary_from_world @ view.world_from_camera
        rotation = primary_from_camera.rotation
        focal_effect = rotation[:, 2] * pose.translation[2]
        observations.append(
            PoseObservation(primary_from_camera @ pose, rotate_covariance(covariance, rotation), focal_effect)
        )
    return fuse_poses(observations, part, members[0].verified.context.frame.settings.size_sigma)


def _find_view_conflicts(instances: Sequence[FusedInstance], views: Sequence[View]) -> list[Reason]:
    """Name the view that disagrees with the others on most parts. Two views cannot be distinguished."""
    probabilities: list[list[float]] = [[] for _ in views]
    for instance in instances:
        for member, value in zip(instance.associated.supporting, instance.fused_pose.view_probabilities, strict=True):
            probabilities[member.view_index].append(value)
    medians = np.array([np.median(each) if len(each) >= MIN_CONFLICT_PART_COUNT else 1.0 for each in probabilities])
    if medians.min() > VIEW_CONFLICT_PROBABILITY:
        return []
    return [describe_view_conflict(views, [0, 1] if len(views) == 2 else [int(medians.argmin())])]


def _build_detection(
    instance: FusedInstance,
    prior_factor: float,
    views: Sequence[View],
    view_conflicts: Sequence[Reason],
    settings: Settings,
) -> Detection:
    """Decide in the frame of the first supporting view's camera, whose line of sight the tolerance refers to."""
    associated = instance.associated
    primary = associated.supporting[0]
    part = primary.poses[0].model.part
    fused = instance.fused_pose
    pose = part.to_cad_pose(fused.pose)
    bounds = compute_error_bounds(fused.covariance, fused.pose, part, settings)
    log_odds = instance.odds.compute_log_odds(prior_factor)
    scaled_rivals = scale_margins(associated.rivals, associated.margin, instance.log_margin_gain)
    associated = replace(associated, rivals=scaled_rivals)
    mirrored_odds = min(member.verified.mirrored_odds for member in associated.supporting)
    probability = compute_identity_probability(log_odds, associated.margin, mirrored_odds)
    rivals = _build_rivals(associated, probability, views[primary.view_index].world_from_camera.inverse())

    reasons = _list_view_reasons(instance, views, view_conflicts, bounds.tolerance_probability < CONFIDENCE)
    if bounds.tolerance_probability < CONFIDENCE and not reasons:
        reasons.append(describe_imprecision(bounds, len(associated.supporting), len(views)))
    score, light = decide_status(probability, bounds.tolerance_probability, reasons)
    if probability < CONFIDENCE or (light != "green" and not reasons):
        causes = primary.verified.causes._replace(clutter_log_odds=-log_odds, mirrored_odds=mirrored_odds)
        reasons += list_identity_reasons(part, pose, rivals, causes)
    figures = {
        "margin": associated.margin,
        "tolerance_used": bounds.normalized_bound,
        "identity_probability": probability,
        "tolerance_probability": bounds.tolerance_probability,
        "view_count": float(len(associated.supporting)),
        "view_variance_factor": fused.variance_factor,
    }
    detection = replace(
        primary.verified.detection,
        pose=pose,
        covariance=translate_covariance(fused.covariance, pose.translation - fused.pose.translation),
        error_bound_mm=bounds.error_bound_mm,
        error_bound_deg=bounds.error_bound_deg,
        visible_fraction=max(member.verified.identity.visible_fraction for member in associated.supporting),
        reasons=(),
        rivals=rivals,
        figures=primary.verified.detection.figures | figures,
    )
    return add_reasons(detection, reasons)


def _list_view_reasons(
    instance: FusedInstance, views: Sequence[View], view_conflicts: Sequence[Reason], is_imprecise: bool
) -> list[Reason]:
    """Return the reasons of the single views that fusion does not resolve, and those of conflicts between views."""
    supporting = instance.associated.supporting
    fused = instance.fused_pose
    by_code = {reason.code: reason for member in supporting[::-1] for reason in member.verified.detection.reasons}
    reasons = [reason for code, reason in by_code.items() if code in PERSISTENT_CODES]
    # Without a second view, the part's scale and the fit remain unchecked.
    if len(supporting) == 1:
        reasons += [reason for reason in supporting[0].verified.pose_reasons if reason not in reasons]
    is_conflict = fused.view_probabilities.min() < CONFLICT_PROBABILITY
    if (is_conflict and fused.variance_factor > MIN_CONFLICT_VARIANCE_FACTOR) or (
        is_imprecise and (is_conflict or view_conflicts)
    ):
        view_index = supporting[int(fused.view_statistics.argmax())].view_index
        reasons += view_conflicts or [describe_moved_part(views, view_index)]
    for view in instance.missing_views:
        if view.observable_fraction > MIN_VACANT_OBSERVABLE_FRACTION and view.mean_log_ratio < MAX_VACANT_LOG_RATIO:
            reasons += view_conflicts or [describe_moved_part(views, view.view_index)]
    return reasons


def _build_rivals(instance: AssociatedInstance, probability: float, camera_from_world: Pose) -> tuple[Rival, ...]:
    rivals = [
        Rival(
            rival.model.part.name,
            rival.model.part.to_cad_pose(camera_from_world @ rival.pose),
            probability * math.exp(min(-margin, 50)),
        )
        for margin, rival in instance.rivals[:MAX_LISTED_RIVAL_COUNT]
    ]
    return tuple(rival for rival in rivals if rival.score >= MIN_RIVAL_PROBABILITY)
