"""The identity probability of a part over several views.

The views' evidence is correlated, so their log odds are not added: a network that is fitted on scenes with several
views combines them. A view that should show the part but did not find it also counts.
"""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.jit.perceptron import Perceptron
from robust_perception.verification.identity_probability import MARGIN_GAIN_OUTPUT, read_identity_odds
from robust_perception.verification.similar_part_prior import IdentityOdds
from robust_perception.verification.view_association import AssociatedInstance, WorldPose
from robust_perception.verification.view_search import ViewSearch

JOINT_WEIGHTS_PATH = Path(__file__).with_name("joint.npz")
VIEW_INPUT_NAMES = ("best_log_odds", "second_log_odds", "min_log_odds")  # Over the supporting views.
JOINT_INPUT_NAMES = (
    *VIEW_INPUT_NAMES,
    "min_similar_part_log_odds",
    "mean_similar_part_log_odds",
    "supporting_count",
    "opposing_count",
    "missing_count",  # Weighted by the observable fraction.
    "min_missing_evidence",
    "rival_margin",
    "best_view_margin",
    "log_variance_factor",
    "has_depth",
)
NO_VIEW_LOG_ODDS = -6.0
MAX_COUNTED_VIEW_COUNT = 3  # The network is fitted on up to this many views; further ones add no confidence.


class MissingView(NamedTuple):
    """The evidence at a part's pose in a view that has no instance there."""

    view_index: int
    observable_fraction: float
    mean_log_ratio: float  # for the presence of the observable edges


@cache
def load_joint_network() -> Perceptron:
    return Perceptron.load(JOINT_WEIGHTS_PATH, JOINT_INPUT_NAMES)


def measure_missing_view(view_index: int, search: ViewSearch, world_pose: WorldPose) -> MissingView:
    context = next(context for context in search.contexts if world_pose.model in context.frame.models)
    world_from_pinhole = search.view.world_from_camera @ context.frame.detection_image.camera_from_pinhole
    pose = world_from_pinhole.inverse() @ world_pose.pose
    evidence = context.measure_evidence(world_pose.model, pose, context.get_occlusion_context(None))
    observable_count = int(evidence.is_observable.sum())
    log_ratio_sum = float(evidence.presence_log_ratios[evidence.is_observable].sum())
    sample_count = len(evidence.is_observable)
    return MissingView(view_index, observable_count / (sample_count + 1), log_ratio_sum / (observable_count + 10))


def summarize_view_log_odds(log_odds: Sequence[float]) -> list[float]:
    """Return the VIEW_INPUT_NAMES."""
    ordered = sorted(log_odds, reverse=True)[:MAX_COUNTED_VIEW_COUNT]
    return [ordered[0], ordered[1] if len(ordered) > 1 else NO_VIEW_LOG_ODDS, ordered[-1]]


def compute_joint_inputs(
    instance: AssociatedInstance, missing_views: Sequence[MissingView], variance_factor: float
) -> FloatArray:
    supporting = [member.verified for member in instance.supporting]
    similar_part_log_odds = [verified.identity.similar_part_log_odds for verified in supporting]
    # With more views than the network has seen, the counts become proportions of that many.
    view_count = len(supporting) + len(instance.opposing) + len(missing_views)
    count_scale = min(MAX_COUNTED_VIEW_COUNT / view_count, 1.0)
    return np.array(
        [
            *summarize_view_log_odds([verified.identity.odds.log_odds for verified in supporting]),
            min(similar_part_log_odds),
            np.mean(similar_part_log_odds),
            count_scale * len(supporting),
            count_scale * len(instance.opposing),
            count_scale * sum(view.observable_fraction for view in missing_views),
            min((view.mean_log_ratio for view in missing_views), default=0.0),
            instance.margin,
            max(verified.refined.margin for verified in supporting),
            math.log(variance_factor + 0.2),
            any(verified.context.frame.depth is not None for verified in supporting),
        ]
    )


def estimate_joint_identity(inputs: FloatArray) -> tuple[IdentityOdds, float]:
    """Return the odds against clutter and similar parts, and the logarithm of the gain on the rivals' margin."""
    outputs = load_joint_network().predict(inputs[None])
    return read_identity_odds(outputs[0]), float(outputs[0, MARGIN_GAIN_OUTPUT])
