"""Align pose hypotheses with the image edges and the depth by running a schedule on each."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.detection.alignment import compute_alignment_update, compute_log_likelihood_ratio
from robust_perception.detection.correspondence_search import (
    EXTRA_ROW_COUNT,
    MatchingContext,
    apply_pose_update,
    compute_radius_px,
    find_correspondences,
    round_up_to_simd_width,
)
from robust_perception.detection.depth_matching import (
    DepthContext,
    compute_depth_score,
    make_depth_scratch,
    write_depth_equations,
)
from robust_perception.detection.interpretation_tree import TREE_ROW_COUNT, UPDATE_ROW, search_interpretation_tree
from robust_perception.detection.schedules import Schedule, StepKind
from robust_perception.jit.compilation import kernel, kernel_no_alloc, to_int64
from robust_perception.jit.parallel import parallel_map
from robust_perception.jit.simd import SIMD_WIDTH
from robust_perception.segmentation.scanline_index import SearchLines, make_search_lines

INVALID_POSE_SCORE = -1e3  # For a pose that left the viewing region, or a schedule without a SCORE step.
PRIOR_SIGMAS_RADII = np.array([0.035, 0.035, 0.05, 0.13, 0.13, 0.08])  # Of the error of a template's pose.
DEPTH_LOG_LIKELIHOOD_RATIO = 40.0  # Per unit of the depth score.
CHUNK_COUNT = 6  # Work items for the threads.
MIN_CHUNK_SIZE = 24  # Fewer poses cost less than their dispatch to a thread.

# The columns of a schedule as it is packed for the kernel.
KIND_COLUMN, FEATURE_COUNT_COLUMN, ANGLE_GATE_COLUMN, SCALE_COLUMN, PRIOR_SCALE_COLUMN = range(5)


class _Scratch(NamedTuple):
    search_lines: SearchLines
    tree: Float32Array
    system: FloatArray
    depth_rows: Float32Array


def align_hypotheses(
    context: MatchingContext, depth_context: DepthContext, poses: FloatArray, schedule: Schedule, thread_count: int
) -> FloatArray:
    """Update `poses` (n, 3, 4) in place, and return the log likelihood ratio (n,) of each against clutter."""
    steps = np.array(
        [(step.kind, step.feature_count, step.angle_gate_steps, step.scale_px, step.prior_scale) for step in schedule],
        np.float64,
    )
    chunk_size = max(len(poses) // CHUNK_COUNT + 1, MIN_CHUNK_SIZE)
    chunks = [poses[start : start + chunk_size] for start in range(0, max(len(poses), 1), chunk_size)]
    return np.concatenate(
        parallel_map(lambda chunk: _align_chunk(context, depth_context, chunk, steps), chunks, thread_count)
    )


@kernel
def _align_chunk(
    context: MatchingContext, depth_context: DepthContext, poses: FloatArray, steps: FloatArray
) -> FloatArray:
    search_lines = make_search_lines(to_int64(EXTRA_ROW_COUNT))
    tree = np.zeros((TREE_ROW_COUNT, SIMD_WIDTH), np.float32)
    scratch = _Scratch(search_lines, tree, np.zeros((7, 6)), make_depth_scratch())
    scores = np.empty(len(poses))
    for i in range(len(poses)):
        scores[i] = _run_schedule(context, depth_context, poses[i], steps, scratch)
    return scores


@kernel_no_alloc
def _run_schedule(
    context: MatchingContext, depth_context: DepthContext, pose: FloatArray, steps: FloatArray, scratch: _Scratch
) -> float:
    """Apply `steps` to `pose` in place and return its score."""
    search_lines, tree, system, depth_rows = scratch
    has_depth = depth_context.depth.depths.size > 0
    update = system[6]
    for k in range(len(steps)):
        kind = steps[k, KIND_COLUMN]
        feature_count = int(steps[k, FEATURE_COUNT_COLUMN])
        angle_gate_steps = int(steps[k, ANGLE_GATE_COLUMN])
        scale_px = steps[k, SCALE_COLUMN]
        line_count = round_up_to_simd_width(feature_count)
        view_index = find_correspondences(context, pose, line_count, angle_gate_steps, search_lines)
        if view_index < 0:
            break
        if kind == StepKind.SCORE.value:
            score = compute_log_likelihood_ratio(context, view_index, search_lines, feature_count, scale_px)
            if has_depth:
                depth_score = compute_depth_score(depth_context, pose, view_index, scale_px, depth_rows)
                score += DEPTH_LOG_LIKELIHOOD_RATIO * depth_score
            return score
        if kind == StepKind.ALIGN.value:
            system[:] = 0
            if has_depth:
                write_depth_equations(depth_context, pose, view_index, scale_px, depth_rows, system)
            compute_alignment_update(context, view_index, search_lines, feature_count, scale_px, system)
        else:
            prior_sigmas_px = system[0]
            for i in range(6):
                prior_sigma_radii = PRIOR_SIGMAS_RADII[i] * steps[k, PRIOR_SCALE_COLUMN]
                prior_sigmas_px[i] = prior_sigma_radii * compute_radius_px(context, pose)
            lane = search_interpretation_tree(
                context, view_index, search_lines, feature_count, prior_sigmas_px, scale_px, tree
            )
            for i in range(6):
                update[i] = tree[UPDATE_ROW + i, lane]
        apply_pose_update(context, pose, update)
    return INVALID_POSE_SCORE
