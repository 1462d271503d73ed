"""Training strips for the edge model, with exact offsets."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robust_perception.array_types import Float32Array, UInt8Array
from robust_perception.estimation.edge_field_profiles import FIELD_INPUT_COUNT
from robust_perception.estimation.edge_samples import sample_edges
from robust_perception.estimation.edge_strips import (
    FIRST_FIELD_INPUT,
    INPUT_COUNT,
    MAX_OFFSET_PX,
    NO_MASK,
    extract_strips,
)
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.learning.edge_labels import compute_visibility
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.segmentation.edge_field import EdgeField
from robust_perception.sensors.noise import estimate_noise

SAMPLE_SPACING_PX = 6.0
MAX_EDGE_STRIP_COUNT = 3000  # Per image.
CLUTTER_STRIP_FRACTION = 0.4  # Of the edge strips.
MAX_CLUTTER_DISTANCE_PX = 40.0
NO_FIELD_PROBABILITY = 0.3  # The tracker measures without the edge network.
DIRECTION_SIGMA_RAD = 0.015  # The error of a nearly correct pose.


def collect_strips(
    pixels: UInt8Array,
    field: EdgeField,
    pinhole: Pinhole,
    true_depth: Float32Array,
    parts: Iterable[tuple[EdgeMesh, Pose]],
    rng: np.random.Generator,
) -> NDArray[np.float16]:
    """Return rows of the network's inputs followed by the true offset, which is NaN for a strip of clutter.

    `pixels` is (h, w, 1 or 3). `parts` holds each part's mesh as manufactured, with its pose in the camera's frame.
    """
    columns: list[list[NDArray[Any]]] = []
    for mesh, pose in parts:
        samples = sample_edges(mesh, pose, pinhole, SAMPLE_SPACING_PX * rng.uniform(0.9, 1.1))
        depths = samples.lever_arms[:, 2] + pose.translation[2]
        is_visible = compute_visibility(samples.pixels, depths, true_depth, pinhole.focal)
        columns.append([samples.pixels[is_visible], samples.normals[is_visible], samples.geometry[is_visible]])
    if not sum(len(centers) for centers, _, _ in columns):
        return np.zeros((0, INPUT_COUNT + 1), np.float16)
    centers, normals, geometry = map(np.concatenate, zip(*columns, strict=True))
    edge_count = min(2 * len(centers), MAX_EDGE_STRIP_COUNT)
    rows = rng.integers(len(centers), size=edge_count + int(CLUTTER_STRIP_FRACTION * edge_count))
    offsets = rng.uniform(-MAX_OFFSET_PX, MAX_OFFSET_PX, len(rows))
    centers = centers[rows] - offsets[:, None] * normals[rows]
    angles = np.arctan2(normals[rows, 1], normals[rows, 0]) + rng.normal(0, DIRECTION_SIGMA_RAD, len(rows))
    # Clutter is what a wrong pose meets near the parts: half of it in the direction of a nearby edge.
    centers[edge_count:] += rng.uniform(-MAX_CLUTTER_DISTANCE_PX, MAX_CLUTTER_DISTANCE_PX, centers[edge_count:].shape)
    angles[edge_count::2] = rng.uniform(0, 2 * np.pi, len(angles[edge_count::2]))
    offsets[edge_count:] = np.nan
    normals = np.column_stack([np.cos(angles), np.sin(angles)])
    noise_sigma = estimate_noise(pixels).sigma
    inputs, is_inside = extract_strips(pixels, NO_MASK, field, centers, normals, geometry[rows], noise_sigma)
    has_no_field = rng.random(len(inputs)) < NO_FIELD_PROBABILITY
    inputs[has_no_field, FIRST_FIELD_INPUT : FIRST_FIELD_INPUT + FIELD_INPUT_COUNT] = 0
    return np.column_stack([inputs, offsets])[is_inside].astype(np.float16)
