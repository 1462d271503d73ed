"""The prior odds that a part is a similar one whose model is not loaded, given the other parts in its bin.

Similar parts come in batches: most bins hold almost none, and a few hold many. Each instance's evidence against
being a similar part is therefore also evidence about its bin.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

SIMILAR_PART_PRIOR_ODDS = 0.02  # Over all bins. The networks are calibrated for it, and a single part has it.
SORTED_BIN_ODDS = 0.005
MIXED_BIN_ODDS = 0.5
MAX_PRIOR_FACTOR = 2.0  # Occluded parts and unrelated objects also resemble similar parts, and are not independent.
MAX_LOG_ODDS = 30.0


class IdentityOdds(NamedTuple):
    """One instance's evidence, at SIMILAR_PART_PRIOR_ODDS."""

    log_odds: float  # against clutter and similar parts
    similar_part_fraction: float  # of those odds

    def compute_log_odds(self, prior_factor: float) -> float:
        """Return `log_odds` for `prior_factor` times the prior odds of a similar part."""
        return self.log_odds - math.log1p(self.similar_part_fraction * (prior_factor - 1))


def compute_prior_factors(part_names: Sequence[str], odds: Sequence[IdentityOdds]) -> list[float]:
    """Return each instance's factor on SIMILAR_PART_PRIOR_ODDS, from the other instances of the same part."""
    evidence = np.array([_compute_mixed_bin_evidence(each) for each in odds])
    names = np.array(part_names)
    log_ratios = (names[:, None] == names) @ evidence - evidence
    neutral_weight = (SIMILAR_PART_PRIOR_ODDS - SORTED_BIN_ODDS) / (MIXED_BIN_ODDS - SIMILAR_PART_PRIOR_ODDS)
    weights = neutral_weight * np.exp(log_ratios.clip(max=MAX_LOG_ODDS))
    prior_odds = (SORTED_BIN_ODDS + weights * MIXED_BIN_ODDS) / (1 + weights)
    return [min(value / SIMILAR_PART_PRIOR_ODDS, MAX_PRIOR_FACTOR) for value in prior_odds.tolist()]


def _compute_mixed_bin_evidence(odds: IdentityOdds) -> float:
    """Return the log likelihood ratio of a mixed bin to a sorted one. It is 0 for clutter."""
    total_odds = math.exp(min(-odds.log_odds, MAX_LOG_ODDS))
    clutter_odds = (1 - odds.similar_part_fraction) * total_odds
    likelihood_ratio = odds.similar_part_fraction * total_odds / SIMILAR_PART_PRIOR_ODDS
    mixed_likelihood, sorted_likelihood = (
        (1 + bin_odds * likelihood_ratio) / (1 + bin_odds) + clutter_odds
        for bin_odds in (MIXED_BIN_ODDS, SORTED_BIN_ODDS)
    )
    return math.log(mixed_likelihood / sorted_likelihood)
