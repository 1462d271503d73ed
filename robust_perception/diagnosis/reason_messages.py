"""Phrases for reasons: which motion is weakly determined, which edge is meant, and which view would help."""

import numpy as np

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.estimation.edge_residuals import EdgeResiduals
from robust_perception.estimation.edge_samples import EdgeSamples, compute_edge_jacobian
from robust_perception.estimation.refinement import RefinementResult
from robust_perception.geometry.pose import Pose, make_rotation_to_z

IMAGE_SIDES = ("right", "lower right", "bottom", "lower left", "left", "upper left", "top", "upper right")
NEXT_VIEW_TILT_DEG = 30  # Enough to turn an error in depth into a measurable lateral one.
MIN_INFORMATION_GAIN = 0.2  # An unmeasured edge is named if it would add this fraction to the measured information.

_AZIMUTHS = np.arange(len(IMAGE_SIDES)) * np.pi / 4
_TILTS = np.full(len(IMAGE_SIDES), np.radians(NEXT_VIEW_TILT_DEG))
# (3, sides) from the part to a camera on each side, in the axes of the line of sight.
_SIDE_DIRECTIONS = np.array([np.sin(_TILTS) * np.cos(_AZIMUTHS), np.sin(_TILTS) * np.sin(_AZIMUTHS), -np.cos(_TILTS)])


def describe_motion(error: FloatArray, pose: Pose, radius: float) -> str:
    """Name the dominant component of a pose error (6,), for a part of `radius` metres."""
    view_from_camera = make_rotation_to_z(pose.translation / np.linalg.norm(pose.translation))
    translation = view_from_camera @ error[:3]
    rotation = radius * view_from_camera @ error[3:]
    magnitudes = {
        "sideways position": np.hypot(*translation[:2]),
        "distance from the camera": abs(translation[2]),
        "tilt": np.hypot(*rotation[:2]),
        "rotation about the line of sight": abs(rotation[2]),
    }
    return max(magnitudes, key=lambda name: magnitudes[name])


def describe_side(offset: FloatArray) -> str:
    """Name the side of the image that an offset (u, v) points to."""
    return IMAGE_SIDES[round(np.arctan2(offset[1], offset[0]) / (np.pi / 4)) % len(IMAGE_SIDES)]


def describe_group(refinement: RefinementResult, group: int) -> str:
    """Name a group of observations by its position on the part."""
    start, stop = refinement.group_offsets[group : group + 2]
    fit = next(fit for fit in refinement.block_fits if start < fit.rows.stop)
    if not isinstance(fit.block, EdgeResiduals):
        return "the depth of one surface"
    return _describe_edge(fit.block.samples, fit.block.sample_indices[start - fit.rows.start : stop - fit.rows.start])


def suggest_remedy(refinement: RefinementResult, error: FloatArray) -> str:
    """Förstner's focus of attention: name the unmeasured edge that would reveal `error` best, or a better view."""
    fit = refinement.block_fits[0]
    if not isinstance(fit.block, EdgeResiduals):
        return f"Look from nearer, or from {NEXT_VIEW_TILT_DEG}° further to one side."
    samples = fit.block.samples
    jacobian = compute_edge_jacobian(samples, refinement.pose.translation, fit.block.modality.image.pinhole.focal)
    information = (jacobian @ error) ** 2
    is_measured = np.zeros(len(information), bool)
    is_measured[fit.block.sample_indices[fit.weights > fit.weights.max() / 2]] = True
    gains = np.bincount(samples.labels, information * ~is_measured)
    side = _find_best_side(samples, refinement.pose, error)
    view = f"from {NEXT_VIEW_TILT_DEG}° further to the image's {side}"
    if gains.max() > MIN_INFORMATION_GAIN * information[is_measured].sum():
        edge = _describe_edge(samples, np.flatnonzero((samples.labels == gains.argmax()) & ~is_measured))
        return f"Uncover or light {edge}, or look {view}."
    return f"Look from nearer, or {view}."


def _describe_edge(samples: EdgeSamples, indices: IntArray) -> str:
    offset = samples.pixels[indices].mean(axis=0) - samples.pixels.mean(axis=0)
    is_central = np.hypot(*offset) < samples.pixels.std(axis=0).max() / 3
    edge_type = "outline" if samples.is_occluding[indices].all() else "edge"
    return f"the {edge_type} at the part's {'middle' if is_central else describe_side(offset)}"


def _find_best_side(samples: EdgeSamples, pose: Pose, error: FloatArray) -> str:
    """Name the side from which the least of the error's displacement lies along the line of sight."""
    view_from_camera = make_rotation_to_z(pose.translation / np.linalg.norm(pose.translation))
    x, y, z = error[3:].tolist()
    cross_matrix = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    displacements = (error[:3] + samples.lever_arms @ cross_matrix.T) @ view_from_camera.T
    return IMAGE_SIDES[int(np.square(displacements @ _SIDE_DIRECTIONS).sum(axis=0).argmin())]
