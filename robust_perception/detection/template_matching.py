"""Bayesian view classification in clutter: a posterior over view class, roll, position and distance.

A template's score, the sum of its responses, is proportional to the log likelihood ratio of its class against clutter.
With the class's prior it gives the posterior log odds of each candidate.
"""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import FloatArray, Int16Array, Int32Array, UInt8Array, UInt16Array
from robust_perception.detection.response_maps import (
    BLOCK_SIZE_CELLS,
    PADDING_CELLS,
    ProjectedEdgels,
    ResponseMaps,
    compute_response_maps,
)
from robust_perception.detection.templates import ORIENTATION_COUNT, ROLL_COUNT, TEMPLATE_FEATURE_COUNT, Templates
from robust_perception.jit.byte_vectors import BYTE_VECTOR_WIDTH, make_max_sum_update
from robust_perception.jit.compilation import kernel, kernel_no_alloc
from robust_perception.settings import TrainingSettings

DISTANCE_STEP_RATIO = 1.14
CLASS_GROUP_COUNT = (
    12  # Each group yields its best template at a position, so that one view cannot suppress all others.
)
ROW_STRIDE = 2  # Between the rows at which all templates are scored.
PADDING_ROW_COUNT = (PADDING_CELLS + ROW_STRIDE) // ROW_STRIDE
MIN_TEMPLATE_SCORE = 55  # A quarter of the maximum.
MIN_EDGE_DENSITY = 0.03  # A window with a lower ResponseMaps.edge_density contains no part.
LOCAL_SCORE_NORMALIZATION = 0.4  # The fraction of the best score nearby that is subtracted from a candidate's.

_update_max_scores = make_max_sum_update(TEMPLATE_FEATURE_COUNT)


class Candidates(NamedTuple):
    poses: FloatArray  # (n, 3, 4)
    scores: FloatArray  # (n,) including the class's score offset


def compute_search_distances(settings: TrainingSettings) -> list[float]:
    """Return the distances (m) at which templates are matched, the farthest and thus most expensive first."""
    near, far = settings.distance_min, settings.distance_max
    step_count = max(round(np.log(far / near) / np.log(DISTANCE_STEP_RATIO)), 1)
    return [far * (near / far) ** ((step + 0.5) / step_count) for step in range(step_count)]


@kernel
def match_templates(templates: Templates, edgels: ProjectedEdgels, distance: float) -> Candidates:
    """Return the local maxima of the posterior for parts at `distance` (m)."""
    maps = compute_response_maps(edgels, templates.radius / distance)
    row_count, _, column_count = maps.responses.shape
    cells = templates.cells
    offsets = np.empty((len(cells), TEMPLATE_FEATURE_COUNT), np.int32)
    for i in range(len(offsets)):
        for k in range(TEMPLATE_FEATURE_COUNT):
            orientation, row, column = cells[i, k, 0], cells[i, k, 1], cells[i, k, 2]
            offsets[i, k] = (row * ORIENTATION_COUNT + orientation) * column_count + column
    best_scores = np.zeros((CLASS_GROUP_COUNT, row_count // ROW_STRIDE, column_count + BYTE_VECTOR_WIDTH), np.uint8)
    best_templates = np.empty(best_scores.shape, np.uint16)
    _score_templates(maps, offsets, best_scores, best_templates)
    peaks = _find_peaks(best_scores)
    poses = np.empty((len(peaks), 3, 4))
    scores = np.empty(len(peaks))
    for i in range(len(peaks)):
        group, strided_row, x = peaks[i, 0], peaks[i, 1], peaks[i, 2]
        template = best_templates[group, strided_row, x]
        y, score = _find_best_row(maps.responses, offsets, template, strided_row * ROW_STRIDE, x)
        plane_x = maps.left + x * maps.cell_size
        plane_y = maps.top + y * maps.cell_size
        _write_candidate_pose(templates.rotations[template], plane_x, plane_y, distance, poses[i])
        scores[i] = score + templates.score_offsets[template // ROLL_COUNT]
    return Candidates(poses, scores)


@kernel_no_alloc
def _score_templates(
    maps: ResponseMaps, offsets: Int32Array, best_scores: UInt8Array, best_templates: UInt16Array
) -> None:
    """For each class group, write the best template and its score at every cell with at least MIN_EDGE_DENSITY."""
    _, row_count, row_length = best_scores.shape
    column_count = maps.responses.shape[2]
    class_count = len(offsets) // ROLL_COUNT
    for row in range(PADDING_ROW_COUNT, row_count - PADDING_ROW_COUNT):
        y = row * ROW_STRIDE
        x = PADDING_CELLS
        while x < column_count - PADDING_CELLS:
            if maps.edge_density[y // BLOCK_SIZE_CELLS, x // BLOCK_SIZE_CELLS] < MIN_EDGE_DENSITY:
                x += 1
                continue
            source = y * ORIENTATION_COUNT * column_count + x
            for class_index in range(class_count):
                target = (class_index % CLASS_GROUP_COUNT * row_count + row) * row_length + x
                for template in range(class_index * ROLL_COUNT, (class_index + 1) * ROLL_COUNT):
                    _update_max_scores(maps.responses, source, offsets, template, best_scores, best_templates, target)
            x += BYTE_VECTOR_WIDTH


@kernel
def _find_peaks(scores: UInt8Array) -> Int32Array:
    """Return rows of (group, y, x) at which the score is at least MIN_TEMPLATE_SCORE and a 3x3 maximum."""
    group_count, row_count, row_length = scores.shape
    peaks = np.empty((scores.size // 4, 3), np.int32)
    peak_count = 0
    is_peak = np.zeros(row_length - BYTE_VECTOR_WIDTH - 2 * PADDING_CELLS, np.bool_)
    for group in range(group_count):
        for y in range(PADDING_ROW_COUNT, row_count - PADDING_ROW_COUNT):
            above = scores[group, y - 1, PADDING_CELLS - 1 :]
            center = scores[group, y, PADDING_CELLS - 1 :]
            below = scores[group, y + 1, PADDING_CELLS - 1 :]
            for x in range(len(is_peak)):
                score = center[x + 1]
                max_before = max(above[x], above[x + 1], above[x + 2], center[x])
                max_after = max(center[x + 2], below[x], below[x + 1], below[x + 2])
                is_peak[x] = (score > max_before) & (score >= max_after) & (score >= np.uint8(MIN_TEMPLATE_SCORE))
            for x in range(len(is_peak)):
                if is_peak[x]:
                    peaks[peak_count, 0] = group
                    peaks[peak_count, 1] = y
                    peaks[peak_count, 2] = x + PADDING_CELLS
                    peak_count += 1
    return peaks[:peak_count]


@kernel_no_alloc
def _find_best_row(responses: UInt8Array, offsets: Int32Array, template: int, y: int, x: int) -> tuple[int, int]:
    """Return the row with the highest score among `y` and the adjacent rows that were skipped, and that score."""
    best_row = y
    best_score = -1
    for row in range(y - ROW_STRIDE + 1, y + ROW_STRIDE):
        start = row * ORIENTATION_COUNT * responses.shape[2] + x
        score = 0
        for k in range(TEMPLATE_FEATURE_COUNT):
            score += responses.flat[np.uint64(start + offsets[template, k])]  # type: ignore[assignment]
        if score > best_score:
            best_row = row
            best_score = score
    return best_row, best_score


@kernel_no_alloc
def _write_candidate_pose(
    rotation: FloatArray, plane_x: float, plane_y: float, distance: float, pose: FloatArray
) -> None:
    """Write the `pose` of a part at a point of the stereographic plane that appears as `rotation` does on the axis."""
    scale = 1 + (plane_x * plane_x + plane_y * plane_y) / 4
    x, y, z = plane_x / scale, plane_y / scale, 2 / scale - 1
    for column in range(3):  # Apply the minimal rotation from the optical axis to the unit vector (x, y, z).
        factor = (x * rotation[0, column] + y * rotation[1, column]) / (1 + z) - rotation[2, column]
        pose[0, column] = rotation[0, column] - x * factor
        pose[1, column] = rotation[1, column] - y * factor
        pose[2, column] = z * rotation[2, column] - x * rotation[0, column] - y * rotation[1, column]
    pose[0, 3] = x * distance * scale
    pose[1, 3] = y * distance * scale
    pose[2, 3] = z * distance * scale


@kernel
def compute_priorities(candidates: Candidates, angular_radius: float) -> Int16Array:
    """Normalise each score by the best one nearby, so that high-contrast parts do not displace low-contrast ones.

    The neighbourhood is 3x3 cells of a third of `angular_radius` (rad), on a grid that wraps after 256 cells.
    """
    poses, scores = candidates
    cells = np.empty((len(scores), 2), np.int64)
    max_scores = np.zeros((256, 256), np.float32)
    for i in range(len(scores)):
        for axis in range(2):
            cells[i, axis] = int(np.floor(poses[i, axis, 3] / poses[i, 2, 3] / (angular_radius / 3))) & 255
        max_scores[cells[i, 0], cells[i, 1]] = max(max_scores[cells[i, 0], cells[i, 1]], scores[i])
    priorities = np.empty(len(scores), np.int16)
    for i in range(len(scores)):
        local_max = 0.0
        for k in range(9):
            local_max = max(local_max, max_scores[(cells[i, 0] + k // 3 - 1) & 255, (cells[i, 1] + k % 3 - 1) & 255])
        priorities[i] = scores[i] - LOCAL_SCORE_NORMALIZATION * local_max
    return priorities
