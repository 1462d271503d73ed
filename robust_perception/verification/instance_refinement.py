"""Refinement of an instance's best hypothesis, and its comparison with the rivals."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from robust_perception.detection.classifiers import (
    MAX_MARGIN_LOG_ODDS,
    compute_classifier_inputs,
    compute_ranking_log_odds,
)
from robust_perception.detection.hypotheses import Hypotheses, suppress_duplicates
from robust_perception.detection.instance_rescoring import MIN_VERIFIED_LOG_ODDS
from robust_perception.estimation.edge_residuals import EdgeResiduals
from robust_perception.estimation.edge_samples import compute_edge_jacobian
from robust_perception.estimation.refinement import RefinementResult, refine_pose
from robust_perception.estimation.residuals import POSE_PARAMETER_COUNT
from robust_perception.estimation.sharp_edge_refinement import SharpEdgeFit, fit_sharp_edges
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import (
    compute_normalized_pose_error,
    compute_symmetric_angle,
    exceeds_tolerance,
)
from robust_perception.geometry.tolerance import DEFAULT_TOLERANCE_DIAMETERS
from robust_perception.settings import DEFAULT_SETTINGS
from robust_perception.verification.edge_evidence import EdgeEvidence, OcclusionContext, compute_edge_evidence
from robust_perception.verification.pose_candidates import PoseCandidate, compare_candidates
from robust_perception.verification.ridge_evidence import sample_ridges
from robust_perception.verification.view_context import ViewContext

REFINEMENT_NMS_RADII = 0.12  # Refinement brings hypotheses this close to the same pose.
MAX_OTHER_MODEL_COUNT = 4
MAX_TILTED_RIVAL_COUNT = 2
MAX_REORIENTED_RIVAL_COUNT = 3
MAX_TILT_RAD = 0.5
MAX_COMPARED_MARGIN_LOG_ODDS = 10.0  # A hypothesis that the ranking classifier puts further behind is no rival.
CONVERGENCE_BASIN_DIAMETERS = 0.25  # A nearer hypothesis is a rival only if refinement keeps it apart.
MAX_RIVAL_REFINEMENT_COUNT = 2
MAX_REFINED_RIVAL_MARGIN_LOG_ODDS = 5.5  # A rival further behind barely changes the score.


@dataclass(frozen=True, eq=False)
class RefinedInstance:
    hypotheses: Hypotheses
    best: PoseCandidate
    rivals: list[tuple[float, PoseCandidate]]  # Each with the log odds of `best` against it, the closest first.
    occlusion: OcclusionContext
    step_fit: SharpEdgeFit  # Of `best`. It has the pose that is reported.

    @property
    def margin(self) -> float:
        """The log odds of `best` against all rivals together, at most MAX_MARGIN_LOG_ODDS."""
        return -float(np.logaddexp.reduce([-MAX_MARGIN_LOG_ODDS, *(-margin for margin, _ in self.rivals)]))


def refine_instance(hypotheses: Hypotheses, context: ViewContext) -> RefinedInstance | None:
    """Refine the best hypothesis, and the rivals that come close to it.

    Returns None if the instance is too improbable or has too few observations.
    """
    if hypotheses.log_odds[0] < MIN_VERIFIED_LOG_ODDS:
        return None
    factory = _CandidateFactory(hypotheses, context)
    if not (best := factory.refine_row(0)):
        return None
    compare = cache(compare_candidates)
    others = factory.measure_rivals(best)
    for refinement_count in range(MAX_RIVAL_REFINEMENT_COUNT + 1):
        rivals = sorted(((compare(best, other), other) for other in others), key=lambda rival: rival[0])
        contenders = [
            other for margin, other in rivals if margin < MAX_REFINED_RIVAL_MARGIN_LOG_ODDS and not other.refinement
        ]
        if not contenders or refinement_count == MAX_RIVAL_REFINEMENT_COUNT:
            break
        others.remove(contenders[0])
        if refined := factory.refine_row(contenders[0].row):
            best, loser = (best, refined) if compare(best, refined) >= 0 else (refined, best)
            others = [other for other in (*others, loser) if factory.is_rival(best, other)]
    rivals = [(margin, other) for margin, other in rivals if other.refinement or not factory.is_in_basin(best, other)]
    return RefinedInstance(hypotheses, best, rivals, factory.occlusion, factory.fit_steps(best))


class _CandidateFactory:
    """Turns rows of one instance's hypotheses into candidates."""

    def __init__(self, hypotheses: Hypotheses, context: ViewContext) -> None:
        self._hypotheses = hypotheses
        self._context = context
        self._models = context.frame.models
        self._settings = context.frame.settings
        self.occlusion = context.get_occlusion_context(hypotheses)
        self._classifier_inputs = compute_classifier_inputs(hypotheses.features)

    def is_rival(self, best: PoseCandidate, other: PoseCandidate) -> bool:
        if other.model_index != best.model_index:
            return True
        return exceeds_tolerance(best.pose, other.pose, self._models[best.model_index].part, self._settings)

    def is_in_basin(self, best: PoseCandidate, other: PoseCandidate) -> bool:
        if other.model_index != best.model_index:
            return False
        part = self._models[best.model_index].part
        distance = DEFAULT_TOLERANCE_DIAMETERS * compute_normalized_pose_error(
            best.pose, other.pose, part, DEFAULT_SETTINGS
        )
        return distance < CONVERGENCE_BASIN_DIAMETERS

    def refine_row(self, row: int) -> PoseCandidate | None:
        model_index = int(self._hypotheses.model_indices[row])
        mesh = self._models[model_index].mesh
        refinement = refine_pose(mesh, self._context.modalities, self._hypotheses.get_pose(row), self._settings)
        if not refinement or not isinstance(edges := refinement.block_fits[0].block, EdgeResiduals):
            return None
        pose = refinement.pose
        jacobian = compute_edge_jacobian(edges.samples, pose.translation, edges.modality.image.pinhole.focal)
        offsets = jacobian @ refinement.adjustment.parameters[:POSE_PARAMETER_COUNT]
        evidence = compute_edge_evidence(edges.samples, edges.measurements, offsets, pose, mesh.radius, self.occlusion)
        return self._make_candidate(row, pose, evidence, refinement)

    def fit_steps(self, candidate: PoseCandidate) -> SharpEdgeFit:
        assert candidate.refinement is not None
        if not self._context.frame.has_intensity:  # The shading of a depth image has no true steps.
            return SharpEdgeFit(candidate.pose)
        depth_modality = self._context.depth_modality if len(candidate.refinement.block_fits) > 1 else None
        return fit_sharp_edges(self._models[candidate.model_index].mesh, candidate.refinement, depth_modality)

    def measure_rivals(self, best: PoseCandidate) -> list[PoseCandidate]:
        """Return the best distinct hypotheses that are of another model, or that would put `best` out of tolerance."""
        hypotheses = self._hypotheses
        ranking_log_odds = compute_ranking_log_odds(hypotheses.features)
        rows = np.flatnonzero(ranking_log_odds > ranking_log_odds[0] - MAX_COMPARED_MARGIN_LOG_ODDS)
        is_same_model = hypotheses.model_indices[rows] == best.model_index
        model = self._models[best.model_index]
        radius = model.viewpoint_model.radius
        own_rows = suppress_duplicates(hypotheses.poses, rows[is_same_model], radius, REFINEMENT_NMS_RADII, len(rows))
        # Every other model is compared, however far behind: the difference may be one small feature.
        model_indices, first_rows = np.unique(hypotheses.model_indices, return_index=True)
        rival_rows = sorted(first_rows[model_indices != best.model_index].tolist())[:MAX_OTHER_MODEL_COUNT]
        # Tilts and reorientations have separate quotas, so that several tilts cannot displace a flip.
        remaining_counts = {True: MAX_REORIENTED_RIVAL_COUNT, False: MAX_TILTED_RIVAL_COUNT}
        for row in own_rows[1:].tolist():
            pose = hypotheses.get_pose(row)
            angle = compute_symmetric_angle(model.part.symmetry, best.pose.rotation, pose.rotation)
            is_reoriented = bool(angle > MAX_TILT_RAD)
            if remaining_counts[is_reoriented] and exceeds_tolerance(best.pose, pose, model.part, self._settings):
                rival_rows.append(row)
                remaining_counts[is_reoriented] -= 1
            if not any(remaining_counts.values()):
                break
        return [self._measure_row(row) for row in rival_rows]

    def _measure_row(self, row: int) -> PoseCandidate:
        model_index = int(self._hypotheses.model_indices[row])
        pose = self._hypotheses.get_pose(row)
        evidence = self._context.measure_evidence(self._models[model_index], pose, self.occlusion)
        return self._make_candidate(row, pose, evidence, None)

    def _make_candidate(
        self, row: int, pose: Pose, evidence: EdgeEvidence, refinement: RefinementResult | None
    ) -> PoseCandidate:
        model_index = int(self._hypotheses.model_indices[row])
        frame = self._context.frame
        mesh = self._models[model_index].mesh
        sample = partial(sample_ridges, mesh, pose, frame.refinement_image.pinhole, frame.edge_field, self.occlusion)
        return PoseCandidate(row, model_index, pose, self._classifier_inputs[row], evidence, refinement, cache(sample))
