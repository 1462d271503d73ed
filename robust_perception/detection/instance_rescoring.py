"""Score each instance's hypotheses again among the other instances, with its near-symmetries and its mirror image."""

from collections.abc import Sequence

import numpy as np

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.detection.classifiers import (
    MAX_MARGIN_LOG_ODDS,
    compute_color_log_odds,
    compute_ranking_log_odds,
)
from robust_perception.detection.hypotheses import Hypotheses
from robust_perception.detection.instance_assignment import InstanceAssignment
from robust_perception.detection.model_matcher import ModelMatcher
from robust_perception.detection.occlusion_map import OcclusionMap
from robust_perception.detection.options import DetectionOptions

MIN_RESCORING_LOG_ODDS = -4.5  # An instance needs more to keep hypotheses other than its best.
MIN_VERIFIED_LOG_ODDS = -3.0  # It needs more to be compared with its near-symmetries and mirror image, and refined.


def rescore_instances(
    matchers: Sequence[ModelMatcher],
    hypotheses: Hypotheses,
    assignment: InstanceAssignment,
    occlusion_map: OcclusionMap,
    options: DetectionOptions,
) -> list[Hypotheses]:
    """Return the hypotheses of each instance, best first, with the instances in descending log odds.

    `hypotheses` must be grouped by model in the order of `matchers`.
    """
    instance_count = len(assignment.best_rows)
    rows = _select_competitive_rows(hypotheses, assignment)
    hypotheses = hypotheses.select_rows(rows)
    instance_ids = assignment.instance_ids[rows]
    if options.rescore_in_scene and instance_count > 1:
        groups = []
        for matcher in matchers:
            mask = hypotheses.model_indices == matcher.model_index
            groups.append(matcher.score_poses(hypotheses.poses[mask], occlusion_map, instance_ids[mask]))
        hypotheses = Hypotheses.concatenate(groups)
    if options.rival_search_count:
        hypotheses, instance_ids = _add_near_symmetries(matchers, hypotheses, instance_ids, occlusion_map)

    ranking_log_odds, order, best_rows = _rank_hypotheses(hypotheses, instance_ids)
    mirror_margins = _compute_mirror_margins(
        matchers, hypotheses.select_rows(best_rows), ranking_log_odds[best_rows], occlusion_map
    )
    hypotheses.features["mirror_log_odds_margin"] = mirror_margins[instance_ids]

    instances = [hypotheses.select_rows(order[instance_ids[order] == index]) for index in range(instance_count)]
    return sorted(instances, key=lambda instance: -instance.log_odds[0])


def _rank_hypotheses(hypotheses: Hypotheses, instance_ids: IntArray) -> tuple[FloatArray, IntArray, IntArray]:
    """Return the ranking log odds from edges alone, the rows in descending rank, and each instance's best row."""
    ranking_log_odds = compute_ranking_log_odds(hypotheses.features)
    order = np.argsort(-ranking_log_odds - compute_color_log_odds(hypotheses.features), kind="stable")
    return ranking_log_odds, order, order[np.unique(instance_ids[order], return_index=True)[1]]


def _add_near_symmetries(
    matchers: Sequence[ModelMatcher], hypotheses: Hypotheses, instance_ids: IntArray, occlusion_map: OcclusionMap
) -> tuple[Hypotheses, IntArray]:
    """Append the near-symmetries of each instance's best pose, which the search may have pruned or misassigned."""
    _, _, best_rows = _rank_hypotheses(hypotheses, instance_ids)
    best_rows = best_rows[hypotheses.log_odds[best_rows] > MIN_VERIFIED_LOG_ODDS]
    groups = [hypotheses]
    group_ids = [instance_ids]
    for matcher in matchers:
        rows = best_rows[hypotheses.model_indices[best_rows] == matcher.model_index]
        poses, source_indices = matcher.align_near_symmetries(hypotheses.poses[rows])
        if len(poses):
            ids = instance_ids[rows[source_indices]]
            scored = matcher.score_poses(poses, occlusion_map, ids)
            is_in_view_region = np.isfinite(scored.log_odds)
            groups.append(scored.select_rows(is_in_view_region))
            group_ids.append(ids[is_in_view_region])
    return Hypotheses.concatenate(groups), np.concatenate(group_ids)


def _select_competitive_rows(hypotheses: Hypotheses, assignment: InstanceAssignment) -> IntArray:
    """Return the rows of each instance's best hypothesis, and of the others within MAX_MARGIN_LOG_ODDS of it."""
    instance_log_odds = np.append(hypotheses.log_odds[assignment.best_rows], np.inf)  # The last is for NO_INSTANCE.
    best_log_odds = instance_log_odds[np.minimum(assignment.instance_ids, len(assignment.best_rows))]
    mask = (best_log_odds > MIN_RESCORING_LOG_ODDS) & (hypotheses.log_odds > best_log_odds - MAX_MARGIN_LOG_ODDS)
    mask[assignment.best_rows] = True
    return np.flatnonzero(mask)


def _compute_mirror_margins(
    matchers: Sequence[ModelMatcher],
    best_hypotheses: Hypotheses,
    ranking_log_odds: FloatArray,
    occlusion_map: OcclusionMap,
) -> FloatArray:
    """Return the log odds by which each instance's mirror image fits better. Row i is of instance i."""
    margins = np.full(len(best_hypotheses), -MAX_MARGIN_LOG_ODDS)
    is_tested = best_hypotheses.log_odds > MIN_VERIFIED_LOG_ODDS
    for matcher in matchers:
        instance_ids = np.flatnonzero(is_tested & (best_hypotheses.model_indices == matcher.model_index))
        if len(instance_ids) and matcher.model.part.symmetry.is_chiral:
            mirrored = matcher.rank_mirror_images(best_hypotheses.poses[instance_ids], occlusion_map, instance_ids)
            margins[instance_ids] = mirrored - ranking_log_odds[instance_ids]
    return margins.clip(-MAX_MARGIN_LOG_ODDS, MAX_MARGIN_LOG_ODDS)
