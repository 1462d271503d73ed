"""The edge network's ridges along a pose's edges, sampled densely.

A locating hole or a keyway has only a few of the edge model's strips, and bends within each. These samples resolve it.
"""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import BoolArray, FloatArray, Int32Array
from robust_perception.estimation.edge_field_profiles import interpolate_plane
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.jit.compilation import kernel
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.rendering.edges import sample_visible_edges
from robust_perception.segmentation.edge_field import EdgeField
from robust_perception.verification.edge_evidence import OcclusionContext, find_occluded_points

RIDGE_DIFFERENCE_NAMES = (
    "ridge_length",
    "ridge_support",
    "ridge_contradiction",
    "mean_ridge_logit",
    "best_edge_ridge_support",
    "worst_edge_ridge_contradiction",
)
SPACING_PX = 1.5  # This and the other distances are in the pixels of the edge network.
POSITION_TOLERANCE_PX = 0.7
SAME_EDGE_DISTANCE_PX = 1.8
MIN_SAME_EDGE_COSINE = 0.7
NEUTRAL_LOGIT = -2.5  # About that of a faint edge, and of clutter.
MAX_LOGIT_DIFFERENCE = 4.0


class RidgeSamples(NamedTuple):
    pixels: FloatArray  # (n, 2) of the edge field
    normals: FloatArray  # (n, 2)
    labels: Int32Array  # (n,) equal along one edge
    is_observable: BoolArray  # (n,)
    logits: FloatArray  # (n,) relative to NEUTRAL_LOGIT


def sample_ridges(
    mesh: EdgeMesh, pose: Pose, pinhole: Pinhole, field: EdgeField, occlusion: OcclusionContext
) -> RidgeSamples:
    """`field` is that of the image of `pinhole`."""
    height, width = field.logits.shape
    cx, cy = field.scale * pinhole.cx + field.offset_u, field.scale * pinhole.cy + field.offset_v
    field_pinhole = Pinhole(field.scale * pinhole.focal, cx, cy, width, height)
    edges = sample_visible_edges(mesh, pose, field_pinhole, SPACING_PX, measure_neighbors=False)
    is_observable = ~find_occluded_points(pose.apply(edges.points), mesh.radius, occlusion)
    logits = _interpolate_ridges(field, edges.pixels, edges.normals)
    return RidgeSamples(edges.pixels, edges.normals, edges.labels, is_observable, logits)


@kernel
def _interpolate_ridges(field: EdgeField, pixels: FloatArray, normals: FloatArray) -> FloatArray:
    """Return the highest logit within POSITION_TOLERANCE_PX along each normal; 0 at the field's border."""
    height, width = field.logits.shape
    logits = np.zeros(len(pixels))
    for i in range(len(pixels)):
        if min(pixels[i, 0], pixels[i, 1]) > 1 and max(pixels[i, 0] - width, pixels[i, 1] - height) < -2:
            logits[i] = -MAX_LOGIT_DIFFERENCE
            for step in range(-1, 2):
                x = pixels[i, 0] + step * POSITION_TOLERANCE_PX * normals[i, 0]
                y = pixels[i, 1] + step * POSITION_TOLERANCE_PX * normals[i, 1]
                logit = interpolate_plane(field.logits, x, y)
                logits[i] = max(logits[i], min(logit - NEUTRAL_LOGIT, MAX_LOGIT_DIFFERENCE))
    return logits


def summarize_ridge_difference(samples: RidgeSamples, other: RidgeSamples) -> FloatArray:
    """Return the RIDGE_DIFFERENCE_NAMES: the evidence on the `samples` where `other` predicts no edge."""
    mask = _find_differing_samples(samples, other)
    logits = samples.logits[mask]
    edge_sums = np.bincount(samples.labels[mask], logits)
    sums = [len(logits), logits.clip(min=0).sum(), -logits.clip(max=0).sum()]
    extremes = [edge_sums.max(initial=0), -edge_sums.min(initial=0)]
    return np.concatenate([np.log1p(sums), [logits.sum() / (len(logits) + 3)], np.log1p(extremes)])


@kernel
def _find_differing_samples(samples: RidgeSamples, other: RidgeSamples) -> BoolArray:
    """Return which observable `samples` have no parallel one of `other` within SAME_EDGE_DISTANCE_PX."""
    is_differing = np.zeros(len(samples.labels), np.bool_)
    match = 0  # Adjacent samples match adjacent ones, so each search starts at the last match.
    for i in range(len(samples.labels)):
        is_differing[i] = samples.is_observable[i]
        j = match
        for _ in range(len(other.labels) if is_differing[i] else 0):
            du, dv = other.pixels[j, 0] - samples.pixels[i, 0], other.pixels[j, 1] - samples.pixels[i, 1]
            if du * du + dv * dv < SAME_EDGE_DISTANCE_PX**2:
                cosine = other.normals[j, 0] * samples.normals[i, 0] + other.normals[j, 1] * samples.normals[i, 1]
                if abs(cosine) > MIN_SAME_EDGE_COSINE:
                    is_differing[i] = False
                    match = j
                    break
            j = j + 1 if j + 1 < len(other.labels) else 0
    return is_differing
