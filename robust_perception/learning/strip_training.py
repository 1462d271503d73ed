"""Training of the edge model of `estimation.edge_strips`."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from robust_perception.estimation import edge_strips
from robust_perception.jit.perceptron import Perceptron
from robust_perception.learning.perceptron_training import TrainingSchedule, train_perceptron
from robust_perception.learning.strip_samples import CLUTTER_STRIP_FRACTION

HIDDEN_WIDTHS = (128, 80, 48)
BATCH_SIZES = {"cpu": 1024, "cuda": 16_384}
STEP_COUNTS = {"cpu": 24_000, "cuda": 10_000}


def train_strip_network(strips: NDArray[np.float16], device: str) -> Perceptron:
    """`strips` are the rows of `collect_strips`."""
    mirrored = strips.copy()  # Along the edge, which changes neither the geometry nor the offset.
    pixels = strips[:, : edge_strips.PIXEL_INPUT_COUNT].reshape(len(strips), edge_strips.ROW_COUNT, -1)
    mirrored[:, : edge_strips.PIXEL_INPUT_COUNT] = pixels[:, ::-1].reshape(len(strips), -1)
    rows = torch.from_numpy(np.concatenate([strips, mirrored])).to(device)
    schedule = TrainingSchedule(
        STEP_COUNTS[device], BATCH_SIZES[device], learning_rate=5e-3, weight_decay=0.05, use_muon=True
    )
    return train_perceptron(edge_strips.INPUT_NAMES, HIDDEN_WIDTHS, rows[:, :-1], rows[:, -1], _compute_loss, schedule)


def _compute_loss(outputs: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    """The negative log likelihood of the offsets, plus the balanced cross entropy of edge against clutter."""
    is_edge = offsets.isfinite().float()
    components = outputs[:, : edge_strips.PRESENCE_OUTPUT].unflatten(1, (edge_strips.COMPONENT_COUNT, 3))
    sigmas = components[..., edge_strips.LOG_SIGMA_OUTPUT].clamp(max=2).exp() + edge_strips.MIN_SIGMA_PX
    errors = (offsets.float().nan_to_num()[:, None] - components[..., edge_strips.MEAN_OUTPUT]) / sigmas
    log_ratios = math.log(2 * edge_strips.MAX_OFFSET_PX * edge_strips.STUDENT_T_PEAK) - sigmas.log()
    log_ratios = log_ratios - 3 * torch.log1p(errors.square() / edge_strips.STUDENT_T_DOF)
    log_weights = components[..., edge_strips.LOG_WEIGHT_OUTPUT].clamp(max=10)
    softplus = torch.nn.functional.softplus
    position_loss = softplus(log_weights.logsumexp(1)) - softplus((log_weights + log_ratios).logsumexp(1))
    presence = outputs[:, edge_strips.PRESENCE_OUTPUT]
    presence_loss = is_edge * softplus(-presence) + (1 - is_edge) * softplus(presence) / CLUTTER_STRIP_FRACTION
    return (is_edge * position_loss + 0.5 * presence_loss).mean()
