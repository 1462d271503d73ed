"""Association of the instances of several views, and the choice of each part's pose among them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robust_perception.detection.classifiers import MAX_MARGIN_LOG_ODDS
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_normalized_pose_error
from robust_perception.prediction.model import Model
from robust_perception.settings import DEFAULT_SETTINGS
from robust_perception.verification.verifier import VerifiedInstance

MAX_MATCH_TOLERANCES = 2.5  # Default tolerances between two views' estimates of one pose.
MAX_MATCH_DISTANCE_DIAMETERS = 0.25  # The same, for the centres.
UNLISTED_POSE_LOG_ODDS = -6.0  # Of a pose that a certain view does not list, against that view's best.


@dataclass(frozen=True, eq=False)
class WorldPose:
    model: Model
    pose: Pose  # world_from_part, of the centred part
    log_odds: float  # against the best pose of the same instance in the same view


@dataclass(frozen=True, eq=False)
class ViewInstance:
    view_index: int
    verified: VerifiedInstance
    poses: list[WorldPose]  # The best, then its rivals.

    @classmethod
    def from_verified(cls, view_index: int, verified: VerifiedInstance, world_from_camera: Pose) -> "ViewInstance":
        frame = verified.context.frame
        world_from_pinhole = world_from_camera @ frame.detection_image.camera_from_pinhole
        candidates = [(0.0, verified.refined.best), *verified.refined.rivals]
        poses = [
            WorldPose(frame.models[candidate.model_index], world_from_pinhole @ candidate.pose, -margin)
            for margin, candidate in candidates
        ]
        return cls(view_index, verified, poses)

    @property
    def probability(self) -> float:
        return self.verified.detection.figures["identity_probability"]


@dataclass(frozen=True, eq=False)
class AssociatedInstance:
    """One physical part."""

    supporting: list[ViewInstance]  # The views whose best pose is the chosen one; the most probable first.
    opposing: list[ViewInstance]  # The views that prefer another pose.
    rivals: list[tuple[float, WorldPose]]  # Each with the log odds of the chosen pose against it, the closest first.

    @property
    def margin(self) -> float:
        return -float(np.logaddexp.reduce([-MAX_MARGIN_LOG_ODDS, *(-margin for margin, _ in self.rivals)]))


def associate_instances(instances: Sequence[ViewInstance]) -> list[AssociatedInstance]:
    """Starting from the most probable instance, give each the best matching one of every other view."""
    unassigned = sorted(instances, key=lambda instance: -instance.probability)
    associated = []
    while unassigned:
        seed = unassigned.pop(0)
        matches: dict[int, tuple[float, ViewInstance]] = {}
        for other in unassigned:
            if other.view_index != seed.view_index:
                distance = _compute_instance_distance(seed, other)
                if distance < matches.get(other.view_index, (MAX_MATCH_TOLERANCES,))[0]:
                    matches[other.view_index] = distance, other
        members = sorted((member for _, member in matches.values()), key=lambda member: -member.probability)
        unassigned = [other for other in unassigned if other not in members]
        associated.append(_choose_pose([seed, *members]))
    return associated


def _compute_instance_distance(first: ViewInstance, second: ViewInstance) -> float:
    """Return the least distance from one instance's best pose to any pose of the other, in tolerances."""
    offset = first.poses[0].pose.translation - second.poses[0].pose.translation
    if offset @ offset > (2 * MAX_MATCH_DISTANCE_DIAMETERS * first.poses[0].model.part.diameter) ** 2:
        return np.inf
    distance = _compute_distance(first.poses[0], second.poses[0])
    if distance < MAX_MATCH_TOLERANCES:
        return distance
    pairs = [(first.poses[0], pose) for pose in second.poses[1:]] + [
        (second.poses[0], pose) for pose in first.poses[1:]
    ]
    return min((_compute_distance(*pair) for pair in pairs), default=np.inf)


def _compute_distance(first: WorldPose, second: WorldPose) -> float:
    if first.model is not second.model:
        return np.inf
    return compute_normalized_pose_error(first.pose, second.pose, first.model.part, DEFAULT_SETTINGS)


def _choose_pose(members: list[ViewInstance]) -> AssociatedInstance:
    """Merge the members' poses into alternatives, and sum each alternative's log odds over the views."""
    alternatives = list(members[0].poses)
    log_odds = [{index: pose.log_odds for index, pose in enumerate(alternatives)}]  # For each member, by alternative.
    best_indices = [0]
    for member in members[1:]:
        known_count = len(alternatives)
        by_alternative: dict[int, float] = {}
        for pose in member.poses:
            distances = [_compute_distance(pose, alternative) for alternative in alternatives[:known_count]]
            index = int(np.argmin(distances))
            if distances[index] > MAX_MATCH_TOLERANCES or index in by_alternative:
                index = len(alternatives)
                alternatives.append(pose)
            by_alternative[index] = pose.log_odds
        log_odds.append(by_alternative)
        best_indices.append(next(iter(by_alternative)))
    totals = [
        sum(
            by_alternative.get(index, UNLISTED_POSE_LOG_ODDS * member.verified.presence_probability)
            for member, by_alternative in zip(members, log_odds, strict=True)
        )
        for index in range(len(alternatives))
    ]
    chosen = max(best_indices, key=lambda index: totals[index])
    rivals = [(totals[chosen] - totals[index], pose) for index, pose in enumerate(alternatives) if index != chosen]
    return AssociatedInstance(
        supporting=[member for member, index in zip(members, best_indices, strict=True) if index == chosen],
        opposing=[member for member, index in zip(members, best_indices, strict=True) if index != chosen],
        rivals=sorted(rivals, key=lambda rival: rival[0]),
    )
