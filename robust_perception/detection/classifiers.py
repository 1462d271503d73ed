"""The network that maps a hypothesis's features to log odds.

Its presence output estimates whether the part is at the pose. Its ranking output compares the hypotheses of one
instance. `robust_perception.learning` fits it on path-traced scenes of generated parts.
"""

from functools import cache
from pathlib import Path

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.detection.feature_schema import FEATURE_NAMES, FeatureTable
from robust_perception.jit.perceptron import Perceptron

HYPOTHESIS_WEIGHTS_PATH = Path(__file__).with_name("classifiers.npz")
PRESENCE_OUTPUT = 0
RANKING_OUTPUT = 1
COLOR_MISMATCH_LOG_ODDS = 4.0  # Allows one scanned part in fifty to look different, as under coloured light.
MAX_COLOR_LOG_ODDS = 15.0  # For a pose that is entirely in the mesh's colours, in surroundings without them.
CHANCE_COLOR_CONTRAST = 0.1  # Detection finds this contrast in any colourful image.
EXPECTED_WEIGHT_OFFSET = 3  # Keeps ratios to the expected weight moderate when a view has very few features.
MAX_MARGIN_LOG_ODDS = 12.0  # A margin this large over the best rival is equivalent to having no rival.

# These three are combined with the classifiers' outputs; every other feature is an input, as its signed square root.
_EXCLUDED_FEATURES = ("color_contrast", "color_mismatch", "mirror_log_odds_margin")
_SQRT_FEATURES = tuple(name for name in FEATURE_NAMES if name not in _EXCLUDED_FEATURES)
# These grow with the part's size, so they are also inputs as ratios to the expected weight.
_EXTENSIVE_FEATURES = (
    "strict_log_odds",
    "tolerant_log_odds",
    "weakest_direction_log_odds",
    "outline_matched_weight",
    "outline_missed_weight",
    "inner_matched_weight",
    "missing_edge_weight",
    "overrun_length",
    "crossing_length",
    "enclosed_length",
    "adjacent_length",
    "matched_segment_count",
    "weak_step_weight",
    "no_step_weight",
    "salient_weight",
    "long_segment_weight",
)
_WEIGHT_FEATURES = ("outline_matched_weight", "outline_missed_weight", "inner_matched_weight", "inner_missed_weight")

CLASSIFIER_INPUT_NAMES = (
    *(f"sqrt_{name}" for name in _SQRT_FEATURES),
    *(f"relative_{name}" for name in _EXTENSIVE_FEATURES),
)


@cache
def load_hypothesis_network() -> Perceptron:
    return Perceptron.load(HYPOTHESIS_WEIGHTS_PATH, CLASSIFIER_INPUT_NAMES)


def compute_classifier_inputs(features: FeatureTable) -> FloatArray:
    """Return the inputs (..., len(CLASSIFIER_INPUT_NAMES)) of the presence and ranking classifiers."""
    values = features.get_columns(_SQRT_FEATURES)
    ratios = features.get_columns(_EXTENSIVE_FEATURES) / compute_expected_weight(features)[..., None]
    return np.concatenate([np.sign(values) * np.sqrt(np.abs(values)), ratios], axis=-1)


def compute_expected_weight(features: FeatureTable) -> FloatArray:
    """Return the weight of the matched and missed edge features, plus EXPECTED_WEIGHT_OFFSET."""
    return np.asarray(features.get_columns(_WEIGHT_FEATURES).sum(axis=-1) + EXPECTED_WEIGHT_OFFSET)


def compute_color_log_odds(features: FeatureTable) -> FloatArray:
    """Return the contribution of colour to the presence log odds."""
    support = MAX_COLOR_LOG_ODDS * np.maximum(features["color_contrast"] - CHANCE_COLOR_CONTRAST, 0)
    return np.asarray(support - COLOR_MISMATCH_LOG_ODDS * features["color_mismatch"])


def compute_presence_log_odds(features: FeatureTable) -> FloatArray:
    """Return the log odds, from edges and colour, that each pose is correct."""
    outputs = load_hypothesis_network().predict(compute_classifier_inputs(features))
    return np.asarray(outputs[:, PRESENCE_OUTPUT] + compute_color_log_odds(features))


def compute_ranking_log_odds(features: FeatureTable) -> FloatArray:
    """Return values whose differences among the hypotheses of one instance are log odds, from edges alone."""
    return load_hypothesis_network().predict(compute_classifier_inputs(features))[:, RANKING_OUTPUT].astype(float)
