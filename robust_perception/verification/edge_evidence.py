"""The evidence of the image along a pose's edges, by the learned edge model."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import BoolArray, FloatArray
from robust_perception.detection.occlusion_map import CELL_SIZE_PX, OcclusionMap
from robust_perception.estimation.edge_samples import EdgeSamples
from robust_perception.estimation.edge_strips import PRESENCE_OUTPUT, StripMeasurements, compute_position_log_ratios
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.jit.compilation import kernel, kernel_no_alloc
from robust_perception.sensors.depth_image import DepthImage, sample_depth

EDGE_FEATURE_NAMES = (
    "log_observable_length",
    "unobservable_fraction",  # Behind another instance, or outside the image.
    "outline_fraction",
    "outline_position_evidence",
    "outline_presence_evidence",
    "inner_position_evidence",
    "inner_presence_evidence",
    "supported_fraction",
    "contradicted_fraction",
    "worst_edge_evidence",  # A group test: a hole that the image lacks.
    "contradicted_edge_evidence",  # The sum over all edges with negative evidence.
    "weakest_direction_evidence",
    "worst_sector_evidence",  # Of the outline: an end that is missing or covered.
    "total_evidence",
)
DIFFERENCE_FEATURE_NAMES = ("length", "support", "contradiction", "evidence", "mean_evidence", "shared_evidence")

UNDETECTED_OCCLUSION_PROBABILITY = 0.05  # Bounds the evidence of one sample against a pose.
MAX_SAMPLE_LOG_RATIO = 3.0
UNIT_LENGTH_PX = 20.0  # Evidence is summed per this length, over which samples are strongly correlated.
OCCLUSION_MARGIN_RADII = 0.08
DEPTH_OCCLUSION_MARGINS = 3.0  # Measured depth is unreliable at edges, and nearer at a step inside the part.
SAME_EDGE_DISTANCE_PX = 1.5
MIN_SAME_EDGE_COSINE = 0.9
SECTOR_COUNT = 8


class EdgeEvidence(NamedTuple):
    samples: EdgeSamples
    position_log_ratios: FloatArray  # (n,) for the edge's position, if there is an edge
    presence_log_ratios: FloatArray  # (n,) for an edge of the predicted geometry nearby
    log_ratios: FloatArray  # (n,) both, against clutter; 0 where unobservable
    is_observable: BoolArray  # (n,)


class OcclusionContext(NamedTuple):
    """The other instances of a frame, as seen by the instance `instance_id`."""

    occlusion_map: OcclusionMap
    pinhole: Pinhole  # of the map
    instance_id: int
    depth: DepthImage  # Measured depth shows undetected occluders too. Empty without a depth camera.


def compute_edge_evidence(
    samples: EdgeSamples,
    measurements: StripMeasurements,
    offsets: FloatArray,
    pose: Pose,
    radius: float,
    occlusion: OcclusionContext,
) -> EdgeEvidence:
    """`offsets` (n,) are the pixels by which refinement has moved each sample since it was measured."""
    position = compute_position_log_ratios(measurements.outputs, offsets)
    presence = measurements.outputs[:, PRESENCE_OUTPUT].astype(float).clip(-MAX_SAMPLE_LOG_RATIO, MAX_SAMPLE_LOG_RATIO)
    is_occluded = find_occluded_points(samples.lever_arms + pose.translation, radius, occlusion)
    is_observable = measurements.is_inside & ~is_occluded
    log_ratios = np.log(UNDETECTED_OCCLUSION_PROBABILITY + np.exp(position + presence)) * is_observable
    return EdgeEvidence(samples, position, presence, log_ratios, is_observable)


@kernel
def find_occluded_points(points: FloatArray, radius: float, occlusion: OcclusionContext) -> BoolArray:
    """Return which `points` (n, 3), of a part of `radius` metres, lie clearly behind another instance."""
    margin = OCCLUSION_MARGIN_RADII * radius
    pinhole = occlusion.pinhole
    row_count, column_count = occlusion.occlusion_map.depths.shape
    is_occluded = np.zeros(len(points), np.bool_)
    for i in range(len(points)):
        column = (pinhole.focal * points[i, 0] / points[i, 2] + pinhole.cx) / CELL_SIZE_PX
        row = (pinhole.focal * points[i, 1] / points[i, 2] + pinhole.cy) / CELL_SIZE_PX
        if 0 <= row < row_count and 0 <= column < column_count:
            is_other = occlusion.occlusion_map.cell_instance_ids[int(row), int(column)] != occlusion.instance_id
            is_occluded[i] = is_other and occlusion.occlusion_map.depths[int(row), int(column)] < points[i, 2] - margin
        measured = sample_depth(occlusion.depth, points[i, 0], points[i, 1], points[i, 2])
        is_occluded[i] |= 0 < measured < points[i, 2] - DEPTH_OCCLUSION_MARGINS * margin
    return is_occluded


@kernel
def summarize_edge_evidence(evidence: EdgeEvidence) -> FloatArray:
    """Return the EDGE_FEATURE_NAMES."""
    samples = evidence.samples
    weight = samples.spacing_px / UNIT_LENGTH_PX
    outline = np.zeros(3)  # The count, the position evidence and the presence evidence.
    inner = np.zeros(3)
    supported_count = contradicted_count = total = support = double_cosine = double_sine = 0.0
    for i in range(len(samples.labels)):
        if not evidence.is_observable[i]:
            continue
        sums = outline if samples.is_occluding[i] else inner
        sums[0] += 1
        sums[1] += evidence.position_log_ratios[i]
        sums[2] += evidence.presence_log_ratios[i]
        log_ratio = evidence.log_ratios[i]
        supported_count += log_ratio > 1
        contradicted_count += log_ratio < -1
        total += weight * log_ratio
        normal_u, normal_v = samples.normals[i, 0], samples.normals[i, 1]
        support += weight * max(log_ratio, 0)
        double_cosine += weight * max(log_ratio, 0) * (normal_u**2 - normal_v**2)
        double_sine += weight * max(log_ratio, 0) * 2 * normal_u * normal_v
    count = outline[0] + inner[0] + 1
    worst_edge_sum, contradicted_edge_sum = _sum_contradicted_edges(evidence)
    return np.array(
        (
            np.log(weight * count),
            1 - count / (len(samples.labels) + 1),
            outline[0] / count,
            outline[1] / (outline[0] + 1),
            outline[2] / (outline[0] + 1),
            inner[1] / (inner[0] + 1),
            inner[2] / (inner[0] + 1),
            supported_count / count,
            contradicted_count / count,
            _compute_signed_root(weight * worst_edge_sum),
            _compute_signed_root(weight * contradicted_edge_sum),
            _compute_signed_root((support - np.sqrt(double_cosine**2 + double_sine**2)) / 2),
            _find_worst_sector(evidence),
            _compute_signed_root(total),
        )
    )


@kernel_no_alloc
def _sum_contradicted_edges(evidence: EdgeEvidence) -> tuple[float, float]:
    """Return the minimum and the sum of the edges' log ratios, over the edges where it is negative."""
    labels, order = evidence.samples.labels, evidence.samples.label_order
    edge_sum = minimum = total = 0.0
    for position in range(len(order)):
        edge_sum += evidence.log_ratios[order[position]]
        if position + 1 == len(order) or labels[order[position + 1]] != labels[order[position]]:
            minimum = min(minimum, edge_sum)
            total += min(edge_sum, 0.0)
            edge_sum = 0.0
    return minimum, total


@kernel
def _find_worst_sector(evidence: EdgeEvidence) -> float:
    """Return the minimum, over the sectors about the part's centre, of the mean log ratio of the occluding edges."""
    samples = evidence.samples
    counts = np.ones(SECTOR_COUNT)  # A sector without samples gets the log ratio 1.
    sums = np.ones(SECTOR_COUNT)
    for i in range(len(samples.labels)):
        if evidence.is_observable[i] and samples.is_occluding[i]:
            angle = np.arctan2(samples.lever_arms[i, 1], samples.lever_arms[i, 0])
            sector = int((angle / (2 * np.pi) + 1) * SECTOR_COUNT) % SECTOR_COUNT
            counts[sector] += 1
            sums[sector] += evidence.log_ratios[i]
    minimum = MAX_SAMPLE_LOG_RATIO
    for sector in range(SECTOR_COUNT):
        minimum = min(minimum, sums[sector] / counts[sector])
    return minimum


@kernel
def summarize_difference(evidence: EdgeEvidence, other: EdgeSamples) -> FloatArray:
    """Return the DIFFERENCE_FEATURE_NAMES: the evidence on the samples where `other` predicts no edge.

    Two poses are compared only where their predictions differ, which is Förstner's test of locatability.
    """
    samples = evidence.samples
    weight = samples.spacing_px / UNIT_LENGTH_PX
    length = support = contradiction = shared_sum = shared_count = 0.0
    for i in range(len(samples.labels)):
        if not evidence.is_observable[i]:
            continue
        if _has_edge_at(other, samples.pixels[i], samples.normals[i]):
            shared_sum += evidence.log_ratios[i]
            shared_count += 1
        else:
            length += weight
            support += weight * max(evidence.log_ratios[i], 0)
            contradiction -= weight * min(evidence.log_ratios[i], 0)
    return np.array(
        (
            np.sqrt(length),
            np.sqrt(support),
            np.sqrt(contradiction),
            _compute_signed_root(support - contradiction),
            (support - contradiction) / (length + 0.5),
            shared_sum / (shared_count + 5),
        )
    )


@kernel_no_alloc
def _has_edge_at(samples: EdgeSamples, pixel: FloatArray, normal: FloatArray) -> bool:
    for j in range(len(samples.labels)):
        du, dv = samples.pixels[j, 0] - pixel[0], samples.pixels[j, 1] - pixel[1]
        if du * du + dv * dv < (0.8 * samples.spacing_px) ** 2:
            # The mean of the two normals measures the distance correctly on a curved edge.
            cosine = samples.normals[j, 0] * normal[0] + samples.normals[j, 1] * normal[1]
            other_distance = du * samples.normals[j, 0] + dv * samples.normals[j, 1]
            distance = (du * normal[0] + dv * normal[1] + np.sign(cosine) * other_distance) / 2
            if abs(cosine) > MIN_SAME_EDGE_COSINE and abs(distance) < SAME_EDGE_DISTANCE_PX:
                return True
    return False


@kernel_no_alloc
def _compute_signed_root(value: float) -> float:
    return float(np.sign(value) * np.sqrt(abs(value)))
