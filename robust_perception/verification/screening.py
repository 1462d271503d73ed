"""A test of an improbable instance before its verification, at about a tenth of the cost.

On generated scenes, under 0.4% of the correct poses of pickable parts fail it.
"""

from robust_perception.detection.hypotheses import Hypotheses
from robust_perception.detection.instance_rescoring import MIN_VERIFIED_LOG_ODDS
from robust_perception.verification.edge_evidence import EDGE_FEATURE_NAMES, summarize_edge_evidence
from robust_perception.verification.view_context import ViewContext

MAX_SCREENED_LOG_ODDS = 0.5
UNSCREENED_INSTANCE_COUNT = 3  # The best of a view. A part with faint edges may be the only one.
LOG_ODDS_WEIGHT = 2.5
MIN_EVIDENCE = 2.0


def passes_screening(hypotheses: Hypotheses, context: ViewContext) -> bool:
    """Whether the edges at the best of an instance's `hypotheses`, unrefined, compensate for its log odds."""
    log_odds = hypotheses.log_odds[0]
    if log_odds < MIN_VERIFIED_LOG_ODDS:
        return False
    if log_odds > MAX_SCREENED_LOG_ODDS or hypotheses in context.instances[:UNSCREENED_INSTANCE_COUNT]:
        return True
    model = context.frame.models[hypotheses.model_indices[0]]
    evidence = context.measure_evidence(model, hypotheses.get_pose(0), context.get_occlusion_context(hypotheses))
    total_evidence = summarize_edge_evidence(evidence)[EDGE_FEATURE_NAMES.index("total_evidence")]
    return bool(total_evidence + LOG_ODDS_WEIGHT * log_odds > MIN_EVIDENCE)
