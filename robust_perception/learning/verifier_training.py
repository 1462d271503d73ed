"""The losses and the fits of the verifier's networks and covariance factors."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import linalg, optimize, special

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.detection.classifiers import CLASSIFIER_INPUT_NAMES, PRESENCE_OUTPUT, RANKING_OUTPUT
from robust_perception.jit.perceptron import Perceptron
from robust_perception.learning.perceptron_training import Loss, TrainingSchedule, train_perceptron
from robust_perception.learning.verifier_samples import Outcome, Samples
from robust_perception.verification.covariance_inflation import LOG_FACTOR_RANGE
from robust_perception.verification.identity_probability import (
    IDENTITY_INPUT_NAMES,
    LOG_ODDS_OUTPUT,
    MARGIN_GAIN_OUTPUT,
    MAX_LOG_MARGIN_GAIN,
    SIMILAR_PART_OUTPUT,
    VISIBILITY_OUTPUT,
)
from robust_perception.verification.pose_candidates import COMPARISON_INPUT_NAMES
from robust_perception.verification.similar_part_prior import SIMILAR_PART_PRIOR_ODDS

FOLD_COUNT = 5  # Each network of an ensemble is fitted without one fold of the parts, and calibrated on it.
HYPOTHESIS_WIDTHS = (64, 32)
ENSEMBLE_MEMBER_WIDTHS = (48,)
HYPOTHESIS_SCHEDULE = TrainingSchedule(3000, 256, learning_rate=4e-3, weight_decay=0.3, input_noise=0.2)
ENSEMBLE_SCHEDULE = TrainingSchedule(700, 256, learning_rate=6e-3, weight_decay=0.3, input_noise=0.3)
# The schedules are for this many samples. More samples get more steps and less regularisation.
HYPOTHESIS_SAMPLE_COUNT = 30_000
ENSEMBLE_SAMPLE_COUNT = 4000
CONFIDENCE_LEVEL = 0.95
# The coverage to which the ellipsoids of that level are fitted. It leaves a margin for scenes unlike those of the fit.
COVERAGE = 0.965
STUDENT_T_DOF = 8
LISTED_RIVAL_FRACTION = 0.6  # Of the odds of the rivals: close ones also suggest further poses that are not listed.
RIVAL_CONFUSION_FRACTION = 0.05  # Of the odds of clutter: a rival may be right whatever its margin.

_cross_entropy = partial(torch.nn.functional.binary_cross_entropy_with_logits, reduction="none")


class _Calibration(NamedTuple):
    offset: float  # On the log odds against clutter, like `slope`.
    slope: float
    gain_offset: float
    similar_part_offset: float


def compute_hypothesis_loss(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """`targets` are the two rows' presence, and whether they form a ranking pair with the correct one first."""
    is_pair = targets[:, 2]
    presence_loss = _cross_entropy(outputs[..., PRESENCE_OUTPUT], targets[:, :2]).sum(1)
    ranking_loss = torch.nn.functional.softplus(outputs[:, 1, RANKING_OUTPUT] - outputs[:, 0, RANKING_OUTPUT])
    return ((1 - is_pair) * presence_loss + is_pair * ranking_loss).mean()


def compute_comparison_loss(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return _cross_entropy(outputs[:, 0, 0] - outputs[:, 1, 0], targets).mean()


def compute_probabilities(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return the probabilities (n, len(Outcome)). That of CORRECT is the score, as the verifier computes it."""
    _, _, margins, mirrored_odds, tolerance_probabilities, _, has_rival_labels = targets.double().T
    gains = outputs[:, MARGIN_GAIN_OUTPUT].clamp(-MAX_LOG_MARGIN_GAIN, MAX_LOG_MARGIN_GAIN).exp()
    clutter_odds, similar_odds = (-outputs[:, [LOG_ODDS_OUTPUT, SIMILAR_PART_OUTPUT]].double().clamp(-30, 30)).exp().T
    rival_odds = torch.exp(-margins - (gains - 1) * margins.relu())
    listed_odds = has_rival_labels * (LISTED_RIVAL_FRACTION * rival_odds + RIVAL_CONFUSION_FRACTION * clutter_odds)
    odds = {
        Outcome.CORRECT: tolerance_probabilities,
        Outcome.RIVAL: listed_odds,
        Outcome.SIMILAR_PART: similar_odds + mirrored_odds,
        Outcome.OTHER: clutter_odds + rival_odds - listed_odds + 1 - tolerance_probabilities,
    }
    stacked = torch.stack([odds[outcome] for outcome in Outcome], 1)
    return stacked / stacked.sum(1, keepdim=True)


def compute_identity_loss(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The cross entropy of the outcome, and that of the visible fraction of correct poses."""
    outcomes, weights, _, _, _, visible_fractions, _ = targets.T
    probabilities = compute_probabilities(outputs, targets).gather(1, outcomes[:, None].long())[:, 0]
    visibility_loss = (outcomes == Outcome.CORRECT) * _cross_entropy(outputs[:, VISIBILITY_OUTPUT], visible_fractions)
    return (visibility_loss - weights * probabilities.clamp(min=1e-9).log()).mean()


def compute_inflation_loss(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The negative log likelihood of the pose errors, under the Student's t of the error bounds."""
    variances, distances = _inflate_variances(outputs[:, 0], targets)
    exponents = (STUDENT_T_DOF + targets[:, 12]) / 2
    return (variances.log().sum(1) / 2 + exponents * torch.log1p(distances / (STUDENT_T_DOF - 2))).mean()


def _inflate_variances(log_factors: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the variances (n, 6) in the targets' axes, and the squared Mahalanobis distances (n,)."""
    factors = log_factors[:, None].clamp(LOG_FACTOR_RANGE[0] - 1, LOG_FACTOR_RANGE[1]).exp()
    variances = 1 + (factors - 1) * targets[:, 6:12]
    return variances, (targets[:, :6] / variances).sum(1)


def fit_inflation_network(samples: Samples, executor: Executor) -> Perceptron:
    """Fit by likelihood, then scale all factors so that held-out greens have the COVERAGE."""
    network, outputs = _fit_ensemble(samples, "inflation", IDENTITY_INPUT_NAMES, compute_inflation_loss, executor)
    is_green = torch.from_numpy(samples["inflation_is_green"] > 0)
    targets = torch.from_numpy(samples["inflation_targets"])[is_green]
    limits = special.chdtri(targets[:, 12].numpy(), 1 - CONFIDENCE_LEVEL)
    offsets = np.linspace(-1, 2, 61)
    distances = [
        _inflate_variances((outputs[is_green, 0] + offset).clamp(*LOG_FACTOR_RANGE), targets)[1].numpy()
        for offset in offsets
    ]
    network.layers[-1][-1, 0] += offsets[np.argmin(np.abs((np.array(distances) < limits).mean(axis=1) - COVERAGE))]
    return network


def fit_hypothesis_network(samples: Samples) -> Perceptron:
    inputs, targets = samples["hypothesis_inputs"], samples["hypothesis_targets"]
    schedule = _scale_schedule(HYPOTHESIS_SCHEDULE, len(inputs) / HYPOTHESIS_SAMPLE_COUNT)
    return _fit(CLASSIFIER_INPUT_NAMES, HYPOTHESIS_WIDTHS, compute_hypothesis_loss, inputs, targets, schedule)


def fit_comparison_network(samples: Samples, executor: Executor) -> Perceptron:
    network, outputs = _fit_ensemble(samples, "comparison", COMPARISON_INPUT_NAMES, compute_comparison_loss, executor)
    targets = torch.from_numpy(samples["comparison_targets"])
    slope = optimize.minimize_scalar(lambda value: float(compute_comparison_loss(value * outputs, targets))).x
    return replace(network, layers=(*network.layers[:-1], np.float32(slope) * network.layers[-1]))


def fit_identity_network(
    samples: Samples, name: str, input_names: tuple[str, ...], executor: Executor
) -> tuple[Perceptron, FloatArray]:
    """Fit on the samples `name`. Also returns each sample's score by the member that has not seen its part."""
    network, outputs = _fit_ensemble(samples, name, input_names, compute_identity_loss, executor)
    targets = torch.from_numpy(samples[f"{name}_targets"])
    # The scenes have far more similar parts than a cell does, so that their features can be learned.
    is_correct, is_similar = targets[:, 0] == Outcome.CORRECT, targets[:, 0] == Outcome.SIMILAR_PART
    prior_ratio = SIMILAR_PART_PRIOR_ODDS * float(is_correct.sum() / is_similar.sum().clamp(min=1))
    targets = targets.clone()
    targets[is_similar, 1] *= prior_ratio
    calibration = _fit_calibration(outputs, targets, -math.log(prior_ratio))
    scores = compute_probabilities(_calibrate_outputs(outputs, calibration), targets)[:, Outcome.CORRECT]
    return _calibrate_network(network, calibration), scores.numpy()


def fit_covariance_factor(samples: Samples, name: str) -> float:
    """Find the factor at which the 95% ellipsoids of the green poses have the COVERAGE."""
    errors, inflated, fixed = (samples[f"{name}_{column}"].astype(float) for column in ("error", "inflated", "fixed"))
    limits = special.chdtri(samples[f"{name}_freedom"], 1 - CONFIDENCE_LEVEL)
    factors = np.geomspace(0.25, 16, 61)
    coverages = [
        np.mean(np.einsum("ni,nij,nj->n", errors, np.linalg.inv(factor * inflated + fixed), errors) < limits)
        for factor in factors
    ]
    return round(float(factors[np.argmin(np.abs(np.array(coverages) - COVERAGE))]), 3)


def _scale_schedule(schedule: TrainingSchedule, sample_ratio: float) -> TrainingSchedule:
    ratio = max(sample_ratio, 1.0)
    return schedule._replace(
        step_count=round(schedule.step_count * ratio**0.7), input_noise=schedule.input_noise * ratio**-0.35
    )


def _fit(
    input_names: tuple[str, ...],
    widths: Sequence[int],
    compute_loss: Loss,
    inputs: Float32Array,
    targets: Float32Array,
    schedule: TrainingSchedule,
) -> Perceptron:
    torch.set_num_threads(1)
    return train_perceptron(
        input_names, widths, torch.from_numpy(inputs), torch.from_numpy(targets), compute_loss, schedule
    )


def _fit_ensemble(
    samples: Samples, name: str, input_names: tuple[str, ...], compute_loss: Loss, executor: Executor
) -> tuple[Perceptron, torch.Tensor]:
    """Return the mean of FOLD_COUNT networks as one network, and the held-out outputs of all samples."""
    inputs, targets = samples[f"{name}_inputs"], samples[f"{name}_targets"]
    folds = samples[f"{name}_part"].astype(int) % FOLD_COUNT
    fit_member = partial(_fit, input_names, ENSEMBLE_MEMBER_WIDTHS, compute_loss)
    schedule = _scale_schedule(ENSEMBLE_SCHEDULE, len(inputs) / ENSEMBLE_SAMPLE_COUNT)
    futures = [
        executor.submit(fit_member, inputs[folds != fold], targets[folds != fold], schedule._replace(seed=fold))
        for fold in range(FOLD_COUNT)
    ]
    members = [future.result() for future in futures]
    outputs = np.zeros((*inputs.shape[:-1], members[0].layers[-1].shape[1]), np.float32)
    for fold, member in enumerate(members):
        held_out = inputs[folds == fold].reshape(-1, len(input_names))
        outputs[folds == fold] = member.predict(held_out).reshape(outputs[folds == fold].shape)
    return _average_networks(members), torch.from_numpy(outputs)


def _average_networks(members: Sequence[Perceptron]) -> Perceptron:
    first_layers, *hidden_layers, last_layers = zip(*(member.layers for member in members), strict=True)
    layers = [np.hstack(first_layers)]
    for group in hidden_layers:
        biases = np.hstack([layer[-1] for layer in group])
        layers.append(np.vstack([linalg.block_diag(*(layer[:-1] for layer in group)), biases]))
    bias_sum = np.sum([layer[-1] for layer in last_layers], axis=0)
    layers.append(np.vstack([*(layer[:-1] for layer in last_layers), bias_sum]) / len(members))
    return replace(members[0], layers=tuple(np.ascontiguousarray(layer, np.float32) for layer in layers))


def _calibrate_outputs(outputs: torch.Tensor, calibration: _Calibration) -> torch.Tensor:
    calibrated = outputs.double().clone()
    calibrated[:, LOG_ODDS_OUTPUT] = calibration.offset + calibration.slope * calibrated[:, LOG_ODDS_OUTPUT]
    calibrated[:, MARGIN_GAIN_OUTPUT] += calibration.gain_offset
    calibrated[:, SIMILAR_PART_OUTPUT] += calibration.similar_part_offset
    return calibrated


def _fit_calibration(outputs: torch.Tensor, targets: torch.Tensor, similar_part_offset: float) -> _Calibration:
    def make_calibration(values: FloatArray) -> _Calibration:
        return _Calibration._make([*values, similar_part_offset])

    def evaluate_loss(values: FloatArray) -> float:
        return float(compute_identity_loss(_calibrate_outputs(outputs, make_calibration(values)), targets))

    start = np.array([0.1, 1.0, 0.1])
    return make_calibration(optimize.minimize(evaluate_loss, start, method="Nelder-Mead").x)


def _calibrate_network(network: Perceptron, calibration: _Calibration) -> Perceptron:
    """Fold `_calibrate_outputs` into the last layer."""
    last_layer = network.layers[-1].copy()
    last_layer[:-1, LOG_ODDS_OUTPUT] *= calibration.slope
    last_layer[-1] = _calibrate_outputs(torch.from_numpy(last_layer[-1:]), calibration)[0].numpy()
    return replace(network, layers=(*network.layers[:-1], last_layer))
