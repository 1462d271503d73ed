"""The competing poses of one instance, and their pairwise comparison."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.detection.classifiers import CLASSIFIER_INPUT_NAMES
from robust_perception.estimation.refinement import RefinementResult
from robust_perception.geometry.pose import Pose
from robust_perception.jit.perceptron import Perceptron
from robust_perception.verification.edge_evidence import DIFFERENCE_FEATURE_NAMES, EdgeEvidence, summarize_difference
from robust_perception.verification.ridge_evidence import (
    RIDGE_DIFFERENCE_NAMES,
    RidgeSamples,
    summarize_ridge_difference,
)

COMPARISON_WEIGHTS_PATH = Path(__file__).with_name("comparison.npz")
COMPARISON_INPUT_NAMES = (
    *(f"{side}_{name}" for side in ("own", "other") for name in (*DIFFERENCE_FEATURE_NAMES, *RIDGE_DIFFERENCE_NAMES)),
    "own_is_refined",
    "other_is_refined",
    *(f"difference_{name}" for name in CLASSIFIER_INPUT_NAMES),
)
MAX_SMALL_DIFFERENCE_LENGTH = 14.0  # Of both poses' differing edges, in UNIT_LENGTH_PX. The strips decide on more.


@dataclass(frozen=True, eq=False)
class PoseCandidate:
    row: int  # of the instance's hypotheses
    model_index: int
    pose: Pose
    classifier_inputs: FloatArray  # of the hypothesis
    evidence: EdgeEvidence
    refinement: RefinementResult | None  # None if `pose` is the hypothesis's
    get_ridges: Callable[[], RidgeSamples]  # Samples them on the first call.


@cache
def load_comparison_network() -> Perceptron:
    return Perceptron.load(COMPARISON_WEIGHTS_PATH, COMPARISON_INPUT_NAMES)


def compute_comparison_inputs(first: PoseCandidate, second: PoseCandidate) -> FloatArray:
    """Return (2, len(COMPARISON_INPUT_NAMES)): each candidate against the other."""
    differences = [
        summarize_difference(first.evidence, second.evidence.samples),
        summarize_difference(second.evidence, first.evidence.samples),
    ]
    ridge_differences = np.zeros((2, len(RIDGE_DIFFERENCE_NAMES)))
    if sum(each[DIFFERENCE_FEATURE_NAMES.index("length")] ** 2 for each in differences) < MAX_SMALL_DIFFERENCE_LENGTH:
        ridge_differences[0] = summarize_ridge_difference(first.get_ridges(), second.get_ridges())
        ridge_differences[1] = summarize_ridge_difference(second.get_ridges(), first.get_ridges())
    differences = list(np.hstack([differences, ridge_differences]))
    is_refined = [first.refinement is not None, second.refinement is not None]
    input_difference = first.classifier_inputs - second.classifier_inputs
    return np.array(
        [
            np.concatenate([*differences, is_refined, input_difference]),
            np.concatenate([*differences[::-1], is_refined[::-1], -input_difference]),
        ]
    )


def compare_candidates(first: PoseCandidate, second: PoseCandidate) -> float:
    """Return the log odds that `first` is correct, given that one of the two is."""
    outputs = load_comparison_network().predict(compute_comparison_inputs(first, second))
    return float(outputs[0, 0] - outputs[1, 0])
