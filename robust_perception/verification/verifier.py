"""From the hypotheses of one instance to a detection."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from robust_perception.array_types import FloatArray
from robust_perception.detection.classifiers import compute_color_log_odds
from robust_perception.detection.detector import MIN_HYPOTHESIS_LOG_ODDS
from robust_perception.detection.hypotheses import Hypotheses
from robust_perception.detection.preprocessing import PreprocessedFrame
from robust_perception.diagnosis.bounds import CONFIDENCE
from robust_perception.diagnosis.decision import MIN_BEST_PROBABILITY, compute_presence_probability, decide_status
from robust_perception.diagnosis.pose_diagnosis import PoseDiagnosis, diagnose_pose
from robust_perception.diagnosis.reasons import (
    IdentityCauses,
    check_distance,
    check_reflection,
    check_visibility,
    list_identity_reasons,
)
from robust_perception.geometry.pose import Pose, translate_covariance
from robust_perception.geometry.pose_error import compute_max_displacement
from robust_perception.results import Detection, Reason, Rival
from robust_perception.verification.covariance_inflation import estimate_inflation_factor
from robust_perception.verification.frames import rotate_covariance
from robust_perception.verification.identity_probability import (
    IdentityEstimate,
    compute_identity_inputs,
    compute_identity_probability,
    estimate_identity,
    scale_margins,
)
from robust_perception.verification.instance_refinement import RefinedInstance, refine_instance
from robust_perception.verification.reflections import compute_reflection_error
from robust_perception.verification.similar_part_prior import compute_prior_factors
from robust_perception.verification.view_context import ViewContext

MIN_RIVAL_PROBABILITY = 1e-3
MIN_REFLECTED_LOG_ODDS = -1.0  # Of an instance whose reflection is looked for.
MAX_LISTED_RIVAL_COUNT = 3


@dataclass(frozen=True, eq=False)
class VerifiedInstance:
    """One instance in one view."""

    context: ViewContext
    refined: RefinedInstance
    diagnosis: PoseDiagnosis
    identity_inputs: FloatArray
    identity: IdentityEstimate
    causes: IdentityCauses
    pose_reasons: tuple[Reason, ...]  # The reasons that do not concern the identity.
    detection: Detection  # in the camera's frame
    prior_factor: float = 1.0  # on the odds of a similar part, in `causes` and `detection`

    @property
    def mirrored_odds(self) -> float:
        return self.causes.mirrored_odds

    @property
    def presence_probability(self) -> float:
        return compute_presence_probability(self.detection)


def verify_instance(hypotheses: Hypotheses, context: ViewContext) -> VerifiedInstance | None:
    """Refine, diagnose and decide. Returns None if the instance cannot be refined."""
    if not (refined := refine_instance(hypotheses, context)):
        return None
    reflection_error = _find_reflection_error(refined, context)
    inputs = compute_identity_inputs(refined, context, reflection_error)
    identity = estimate_identity(inputs, float(compute_color_log_odds(hypotheses.features)[refined.best.row]))
    refined = replace(refined, rivals=scale_margins(refined.rivals, refined.margin, identity.log_margin_gain))
    frame = context.frame
    causes = IdentityCauses(
        clutter_log_odds=-identity.odds.log_odds,
        mirrored_odds=frame.settings.mirror_odds * math.exp(hypotheses.features["mirror_log_odds_margin"][0]),
        visible_fraction=identity.visible_fraction,
        matched_fraction=1 - float(hypotheses.features["missed_fraction"][refined.best.row]),
        log_odds_by_cause=identity.cause_log_odds,
    )
    model = frame.models[refined.best.model_index]
    assert refined.best.refinement is not None
    diagnosis = diagnose_pose(refined.best.refinement, model.part, frame.settings, estimate_inflation_factor(inputs))
    pose_reasons = check_distance(refined.best.pose, model.settings) + check_reflection(model.part, reflection_error)
    pose_reasons += check_visibility(identity.visible_fraction) + diagnosis.reasons
    detection = _build_detection(refined, diagnosis, causes, pose_reasons, context)
    return VerifiedInstance(context, refined, diagnosis, inputs, identity, causes, pose_reasons, detection)


def apply_bin_prior(instances: Sequence[VerifiedInstance], min_prior_factor: float) -> list[VerifiedInstance]:
    """Decide again on the instances of one view, each with the odds of a similar part that the others imply."""
    factors = compute_prior_factors(
        [instance.detection.part for instance in instances], [instance.identity.odds for instance in instances]
    )
    decided = []
    for instance, factor in zip(instances, np.maximum(factors, min_prior_factor).tolist(), strict=True):
        causes = instance.causes._replace(clutter_log_odds=-instance.identity.odds.compute_log_odds(factor))
        detection = _build_detection(
            instance.refined, instance.diagnosis, causes, instance.pose_reasons, instance.context
        )
        decided.append(replace(instance, causes=causes, detection=detection, prior_factor=factor))
    return decided


def build_rejected_candidate(hypotheses: Hypotheses, frame: PreprocessedFrame) -> Rival:
    probability = min(float(expit(hypotheses.log_odds[0])), MIN_BEST_PROBABILITY)
    return _build_rival(hypotheses.model_indices[0], hypotheses.get_pose(0), probability, frame)


def _find_reflection_error(instance: RefinedInstance, context: ViewContext) -> float:
    best = instance.best
    other_poses = [
        other.poses[0]
        for other in context.instances
        if other.model_indices[0] == best.model_index and other.log_odds[0] > MIN_REFLECTED_LOG_ODDS
    ]
    part = context.frame.models[best.model_index].part
    return compute_reflection_error(part, best.pose, np.reshape(other_poses, (-1, 3, 4)))


def _build_detection(
    instance: RefinedInstance,
    diagnosis: PoseDiagnosis,
    causes: IdentityCauses,
    reasons: tuple[Reason, ...],
    context: ViewContext,
) -> Detection:
    frame = context.frame
    best = instance.best
    model = frame.models[best.model_index]
    bounds = diagnosis.bounds
    pose = frame.compute_camera_from_cad(instance.step_fit.pose, best.model_index)
    probability = compute_identity_probability(-causes.clutter_log_odds, instance.margin, causes.mirrored_odds)
    rivals = _build_rivals(instance, probability, frame)
    score, light = decide_status(probability, bounds.tolerance_probability, reasons)
    if probability < CONFIDENCE or (light != "green" and not reasons):
        reasons = tuple(dict.fromkeys(list_identity_reasons(model.part, pose, rivals, causes) + reasons))
    origin_covariance = translate_covariance(diagnosis.covariance, -best.pose.rotation @ model.part.centre)
    probabilities = {"identity_probability": probability, "tolerance_probability": bounds.tolerance_probability}
    return Detection(
        part=model.part.name,
        light=light,
        score=score,
        pose=pose,
        covariance=rotate_covariance(origin_covariance, frame.detection_image.camera_from_pinhole.rotation),
        error_bound_mm=bounds.error_bound_mm,
        error_bound_deg=bounds.error_bound_deg,
        visible_fraction=causes.visible_fraction,
        reasons=reasons,
        rivals=rivals,
        figures=_compute_figures(instance, frame) | diagnosis.figures | probabilities,
    )


def _compute_figures(instance: RefinedInstance, frame: PreprocessedFrame) -> dict[str, float]:
    """Return the verifier's figures, as docs/light.md lists them."""
    best = instance.best
    part = frame.models[best.model_index].part
    log_odds = instance.hypotheses.log_odds
    rival_log_odds = max((log_odds[rival.row] for _, rival in instance.rivals), default=MIN_HYPOTHESIS_LOG_ODDS)
    displacement = compute_max_displacement(instance.hypotheses.get_pose(best.row), best.pose, part.hull)
    assert best.refinement is not None
    return {
        "log_odds": float(log_odds[best.row]),
        "margin": instance.margin,
        "score_margin": float(log_odds[best.row] - rival_log_odds),
        "fit_shift": displacement / part.diameter,
        "fit_misfit": best.refinement.block_fits[0].excess_sigma,
    }


def _build_rivals(instance: RefinedInstance, probability: float, frame: PreprocessedFrame) -> tuple[Rival, ...]:
    rivals = [
        _build_rival(rival.model_index, rival.pose, probability * math.exp(min(-margin, 50)), frame)
        for margin, rival in instance.rivals[:MAX_LISTED_RIVAL_COUNT]
    ]
    return tuple(rival for rival in rivals if rival.score >= MIN_RIVAL_PROBABILITY)


def _build_rival(model_index: int, pose: Pose, probability: float, frame: PreprocessedFrame) -> Rival:
    return Rival(frame.models[model_index].part.name, frame.compute_camera_from_cad(pose, model_index), probability)
