"""The probability that a refined pose is of the right part, in the right orientation.

One network gives the odds against clutter and against similar parts. The rivals and the mirror image are further
hypotheses, so their odds add to those. The network is fitted and calibrated through that sum, times the tolerance
probability.
"""

import math
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import expit

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.detection.classifiers import CLASSIFIER_INPUT_NAMES
from robust_perception.diagnosis.pose_diagnosis import estimate_formal_covariance
from robust_perception.geometry.pose_error import compute_max_displacement
from robust_perception.jit.perceptron import Perceptron
from robust_perception.verification.depth_features import DEPTH_FEATURE_NAMES, compute_depth_features
from robust_perception.verification.edge_evidence import EDGE_FEATURE_NAMES, summarize_edge_evidence
from robust_perception.verification.extra_edges import EXTRA_EDGE_FEATURE_NAMES, compute_extra_edge_features
from robust_perception.verification.instance_refinement import RefinedInstance
from robust_perception.verification.reflections import MAX_REFLECTION_ERROR_DIAMETERS
from robust_perception.verification.similar_part_prior import IdentityOdds
from robust_perception.verification.view_context import ViewContext

IDENTITY_WEIGHTS_PATH = Path(__file__).with_name("identity.npz")
INSTANCE_FEATURE_NAMES = (
    "rival_margin",
    "rival_count",
    "log_excess_sigma",
    "log_variance_factor",
    "log_median_sigma",
    "located_fraction",
    "log_refinement_displacement",
    "log_relative_sigma",  # Of the pose, from the observations alone, in diameters.
    "log_reflection_error",
    "has_depth_residuals",
    "has_intensity",
    "is_step_fit_used",
    "log_step_variance_factor",
    "step_located_fraction",
    "log_step_sigma_ratio",
    "log_step_mahalanobis_distance",
)
IDENTITY_INPUT_NAMES = (
    *INSTANCE_FEATURE_NAMES,
    *EDGE_FEATURE_NAMES,
    *EXTRA_EDGE_FEATURE_NAMES,
    *CLASSIFIER_INPUT_NAMES,
    *(f"refined_{name}" for name in DEPTH_FEATURE_NAMES),
)
LOG_ODDS_OUTPUT = 0  # Against clutter and other poses.
VISIBILITY_OUTPUT = 1  # The logit of the visible fraction, which includes occluders that were not detected.
MARGIN_GAIN_OUTPUT = 2  # The log of a factor on the rivals' margin: a clear view decides between them more surely.
SIMILAR_PART_OUTPUT = 3  # The log odds against a similar part whose model is not loaded.
MAX_LOG_MARGIN_GAIN = 0.5
MAX_COLOR_SUPPORTED_LOG_ODDS = 1.0  # Colour shows that a part is there, but not its pose.

Candidate = TypeVar("Candidate")

# For each cause of a low probability, the inputs that express it and their values in its absence.
_NEUTRAL_INPUTS = {
    "unexplained_edges": dict.fromkeys(EXTRA_EDGE_FEATURE_NAMES, 0.0)
    | {
        f"{prefix}_{name}_length": 0.0
        for prefix in ("sqrt", "relative")
        for name in ("crossing", "enclosed", "overrun")
    },
    "reflection": {"log_reflection_error": math.log(MAX_REFLECTION_ERROR_DIAMETERS)},
}


class IdentityEstimate(NamedTuple):
    odds: IdentityOdds
    visible_fraction: float
    log_margin_gain: float
    similar_part_log_odds: float  # against similar parts alone
    cause_log_odds: dict[str, float]  # by how much the log odds would rise without each cause


@cache
def load_identity_network() -> Perceptron:
    return Perceptron.load(IDENTITY_WEIGHTS_PATH, IDENTITY_INPUT_NAMES)


def compute_identity_inputs(instance: RefinedInstance, context: ViewContext, reflection_error: float) -> FloatArray:
    """Return the IDENTITY_INPUT_NAMES. None depends on the tolerance, except through the choice of rivals."""
    best = instance.best
    model = context.frame.models[best.model_index]
    part = model.part
    assert best.refinement is not None
    edge_fit = best.refinement.block_fits[0]
    displacement = compute_max_displacement(instance.hypotheses.get_pose(best.row), best.pose, part.hull)
    variances = estimate_formal_covariance(best.refinement, part, context.frame.settings).diagonal()
    step_fit = instance.step_fit
    features = {
        "rival_margin": instance.margin,
        "rival_count": len(instance.rivals),
        "log_excess_sigma": math.log(edge_fit.excess_sigma + 0.02),
        "log_variance_factor": math.log(edge_fit.variance_factor + 0.1),
        "log_median_sigma": math.log(np.median(edge_fit.block.independent_sigmas)),
        "located_fraction": edge_fit.weights.sum() / len(best.evidence.log_ratios),
        "log_refinement_displacement": math.log(displacement / part.diameter + 0.01),
        "log_relative_sigma": math.log(variances[:3].sum() / part.diameter**2 + variances[3:].sum() / 4 + 1e-9) / 2,
        "log_reflection_error": math.log(reflection_error + 1e-3),
        "has_depth_residuals": len(best.refinement.block_fits) > 1,
        "has_intensity": context.frame.has_intensity,
        "is_step_fit_used": step_fit.is_used,
        "log_step_variance_factor": math.log(step_fit.variance_factor + 0.05),
        "step_located_fraction": step_fit.located_fraction,
        "log_step_sigma_ratio": math.log(step_fit.sigma_ratio),
        "log_step_mahalanobis_distance": math.log(step_fit.mahalanobis_distance + 0.3),
    }
    depth_features = {} if context.frame.depth is None else compute_depth_features(context.frame, model, best.pose)
    return np.concatenate(
        [
            [features[name] for name in INSTANCE_FEATURE_NAMES],
            summarize_edge_evidence(best.evidence),
            compute_extra_edge_features(best, best.evidence.samples, context, instance.occlusion),
            best.classifier_inputs,
            [depth_features.get(name, 0.0) for name in DEPTH_FEATURE_NAMES],
        ]
    )


def estimate_identity(inputs: FloatArray, color_log_odds: float) -> IdentityEstimate:
    """Evaluate the network on `inputs`, and again without each cause. Add the evidence of colour."""
    rows = np.tile(inputs, (1 + len(_NEUTRAL_INPUTS), 1))
    for row, neutral_inputs in enumerate(_NEUTRAL_INPUTS.values(), 1):
        for name, value in neutral_inputs.items():
            rows[row, IDENTITY_INPUT_NAMES.index(name)] = value
    outputs = load_identity_network().predict(rows)
    odds, *neutral_odds = map(read_identity_odds, outputs)
    cause_log_odds = {
        cause: each.log_odds - odds.log_odds for cause, each in zip(_NEUTRAL_INPUTS, neutral_odds, strict=True)
    }
    cause_log_odds["color_mismatch"] = -color_log_odds
    color_support = min(color_log_odds, max(MAX_COLOR_SUPPORTED_LOG_ODDS - odds.log_odds, 0.0))
    # A mismatch counts as clutter: a wrong white balance affects all parts, and is no evidence of a mixed bin.
    odds = IdentityOdds(odds.log_odds + color_support, odds.similar_part_fraction * math.exp(min(color_support, 0)))
    visible_fraction = float(expit(outputs[0, VISIBILITY_OUTPUT]))
    log_margin_gain, similar_part_log_odds = outputs[0, [MARGIN_GAIN_OUTPUT, SIMILAR_PART_OUTPUT]].tolist()
    return IdentityEstimate(odds, visible_fraction, log_margin_gain, similar_part_log_odds, cause_log_odds)


def read_identity_odds(outputs: Float32Array) -> IdentityOdds:
    """Combine the odds against clutter and against similar parts in one row of a network's `outputs`."""
    clutter, similar_part = (-outputs[[LOG_ODDS_OUTPUT, SIMILAR_PART_OUTPUT]]).tolist()
    total = float(np.logaddexp(clutter, similar_part))
    return IdentityOdds(-total, math.exp(similar_part - total))


def scale_margins(
    rivals: list[tuple[float, Candidate]], joint_margin: float, log_gain: float
) -> list[tuple[float, Candidate]]:
    """Shift the rivals' margins so that a positive `joint_margin`, against all together, is multiplied by the gain."""
    gain = math.exp(min(max(log_gain, -MAX_LOG_MARGIN_GAIN), MAX_LOG_MARGIN_GAIN))
    return [(margin + (gain - 1) * max(joint_margin, 0), rival) for margin, rival in rivals]


def compute_identity_probability(log_odds: float, margin: float, mirrored_odds: float) -> float:
    """Normalise over the hypotheses: the pose, clutter, the rivals (`margin`) and the mirror image."""
    return 1 / (1 + math.exp(min(-log_odds, 50)) + math.exp(min(-margin, 50)) + mirrored_odds)
