"""The templates: for each view class and in-plane rotation, the cells and orientations of its expected edges."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, Int8Array
from robust_perception.prediction.model import Model, compute_nominal_distance
from robust_perception.prediction.viewpoint_model import DETECTABILITY_ROW, TANGENT_X_ROW, WEIGHT_ROW, X_ROW

TEMPLATE_FEATURE_COUNT = 32  # With responses of at most 7, a template's score fits a byte.
CELLS_PER_RADIUS = 10
ORIENTATION_COUNT = 12
ROLL_COUNT = 24  # Rotations about the view direction.
SCORE_PER_LOG_WEIGHT = 18  # Template score per unit of the logarithm of a class's expected feature weight.
SCORE_PER_LOG_PRIOR = 2
PRIOR_OFFSET = 0.1  # Relative to a uniform prior, so that no class is excluded.


class Templates(NamedTuple):
    cells: Int8Array  # (n, TEMPLATE_FEATURE_COUNT, 3) orientation, and row and column relative to the part's centre
    rotations: FloatArray  # (n, 3, 3) pinhole_from_part, for a part on the optical axis
    score_offsets: Float32Array  # (classes,) for the prior and the expected feature weight
    radius: float  # Of the part's bounding sphere, in metres.


def make_templates(model: Model) -> Templates:
    """Return the templates; that of class c at roll r has index c * ROLL_COUNT + r."""
    viewpoint_model = model.viewpoint_model
    view_indices = model.classes.representative_views
    rotations = _make_roll_rotations()[None] @ viewpoint_model.rotations[view_indices, None]
    features = viewpoint_model.features[view_indices, None, :, :TEMPLATE_FEATURE_COUNT]
    points = rotations @ features[:, :, X_ROW : X_ROW + 3] / viewpoint_model.radius
    tangents = rotations @ features[:, :, TANGENT_X_ROW : TANGENT_X_ROW + 3]
    relative_depths = 1 + points[:, :, 2:] * viewpoint_model.radius / compute_nominal_distance(model.settings)
    positions = np.rint(CELLS_PER_RADIUS * points[:, :, :2] / relative_depths)
    positions = positions.clip(-CELLS_PER_RADIUS - 2, CELLS_PER_RADIUS + 2)
    normal_angles = np.arctan2(tangents[:, :, 0], -tangents[:, :, 1])
    orientations = np.floor(normal_angles / np.pi * ORIENTATION_COUNT) % ORIENTATION_COUNT
    cells = np.stack([orientations, positions[:, :, 1], positions[:, :, 0]], axis=-1)
    return Templates(
        cells=cells.reshape(-1, TEMPLATE_FEATURE_COUNT, 3).astype(np.int8),
        rotations=rotations.reshape(-1, 3, 3),
        score_offsets=_compute_score_offsets(model),
        radius=viewpoint_model.radius,
    )


def _make_roll_rotations() -> FloatArray:
    """Return ROLL_COUNT equally spaced rotations about z."""
    angles = np.arange(ROLL_COUNT) * 2 * np.pi / ROLL_COUNT
    rotations = np.tile(np.eye(3), (ROLL_COUNT, 1, 1))
    rotations[:, 0, 0] = rotations[:, 1, 1] = np.cos(angles)
    rotations[:, 1, 0] = np.sin(angles)
    rotations[:, 0, 1] = -np.sin(angles)
    return rotations


def _compute_score_offsets(model: Model) -> Float32Array:
    features = model.viewpoint_model.features[model.classes.representative_views]
    expected_weights = (features[:, WEIGHT_ROW] * features[:, DETECTABILITY_ROW]).sum(1) + 1
    score_offsets = SCORE_PER_LOG_WEIGHT * np.log(expected_weights / expected_weights.mean())
    score_offsets += SCORE_PER_LOG_PRIOR * np.log(model.classes.priors * len(features) + PRIOR_OFFSET)
    return np.asarray(score_offsets)
