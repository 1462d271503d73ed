"""Junctions, where two or three segments end at one point, and the triples of segments that they connect."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, Int32Array, IntArray
from robust_perception.jit.compilation import kernel, kernel_inline, kernel_no_alloc
from robust_perception.segmentation.edgels import Edgels
from robust_perception.segmentation.segments import Segments

MIN_SEGMENT_EDGEL_COUNT = 7  # A shorter segment has no reliable direction.
SKIPPED_END_EDGEL_COUNT = 1  # Blur rounds a corner, which displaces this many edgels at each end of a segment.
MAX_FIT_EDGEL_COUNT = 12  # A line is fitted to at most this many edgels at each end.
MAX_ENDPOINT_DISTANCE_PX = 5.0  # The edge detector may lose an edge this far from a junction.
MIN_JUNCTION_SINE = 0.4  # Lines that meet at less than 24 degrees give no junction.
MIN_COLLINEAR_COSINE = 0.96  # A segment within 16 degrees of the preceding one continues it.
MAX_THIRD_ARM_DISTANCE_PX = 1.5  # Between a junction and the line of a third segment.
MAX_THIRD_ARM_COSINE = 0.9  # A third arm differs from the other two by at least 26 degrees.
GRID_CELL_SIZE_PX = 16  # More than twice MAX_ENDPOINT_DISTANCE_PX.

# Columns of the endpoint table. Rows 2k and 2k + 1 are the two ends of one segment.
END_U_COLUMN, END_V_COLUMN = 0, 1  # the outermost edgel
CENTER_U_COLUMN, CENTER_V_COLUMN = 2, 3  # the centroid of the fitted edgels
DU_COLUMN, DV_COLUMN = 4, 5  # the unit direction from the endpoint into the segment
OFFSET_VARIANCE_COLUMN = 6  # of the fitted line along its normal, at the centroid
ANGLE_VARIANCE_COLUMN = 7  # of the fitted line's direction
CURVATURE_COLUMN = 8  # radians per edgel


class PointGrid(NamedTuple):
    """Points binned into square cells of GRID_CELL_SIZE_PX, as linked lists that end with -1."""

    heads: Int32Array  # (rows, columns) the first point of each cell
    next_indices: Int32Array  # (n,) the next point in the same cell


class Junctions(NamedTuple):
    """The junctions of one image. An arm is a segment that ends at a junction."""

    pixels: FloatArray  # (n, 2) u, v
    covariances: FloatArray  # (n, 2, 2) of `pixels`, due to image noise
    segment_ids: Int32Array  # (n, 3) the arms; the third is -1 in a junction of two
    arm_directions: FloatArray  # (n, 3, 2) unit vectors away from the junction; zero for a missing arm
    triples: Int32Array  # (n, 3) the junction at the arm's other end if the arm is the middle of a clockwise triple; -1
    grid: PointGrid


@kernel
def find_junctions(edgels: Edgels, segments: Segments) -> Junctions:
    """Intersect the lines fitted at neighbouring segment endpoints. An endpoint belongs to at most one junction."""
    endpoints, line_segment_ids = _fit_endpoints(edgels.pixels, segments)
    endpoint_grid = _build_grid(endpoints)
    max_count = len(endpoints) // 2
    pixels = np.zeros((max_count, 2))
    covariances = np.zeros((max_count, 2, 2))
    arm_directions = np.zeros((max_count, 3, 2))
    arms = np.full((max_count, 3), -1, np.int64)  # Rows of `endpoints`.
    junction_ids = np.full(len(endpoints), -1, np.int32)
    count = 0
    for first in range(len(endpoints)):
        if junction_ids[first] >= 0:
            continue
        arms[count, 0] = first
        arms[count, 1] = -1
        for arm in range(1, 3):
            arms[count, arm] = _find_next_arm(endpoints, endpoint_grid, junction_ids, arms[count], pixels[count])
            if arms[count, arm] < 0:
                break
            junction_ids[first] = count
            junction_ids[arms[count, arm]] = count
            _intersect_lines(endpoints, arms[count], pixels[count], covariances[count])
        count += junction_ids[first] >= 0
    segment_ids = np.full((count, 3), -1, np.int32)
    triples = np.full((count, 3), -1, np.int32)
    for i in range(count):
        for arm in range(3):
            endpoint = arms[i, arm]
            if endpoint < 0:
                continue
            segment_ids[i, arm] = line_segment_ids[endpoint >> 1]
            arm_directions[i, arm, 0] = endpoints[endpoint, DU_COLUMN]
            arm_directions[i, arm, 1] = endpoints[endpoint, DV_COLUMN]
            other_junction = junction_ids[endpoint ^ 1]
            if (
                other_junction >= 0
                and _has_arm_on_side(endpoints, arms[i], endpoint, 1.0)
                and _has_arm_on_side(endpoints, arms[other_junction], endpoint ^ 1, -1.0)
            ):
                triples[i, arm] = other_junction
    grid = _build_grid(pixels[:count])
    return Junctions(pixels[:count], covariances[:count], segment_ids, arm_directions[:count], triples, grid)


def count_features(segments: Segments, junctions: Junctions) -> IntArray:
    """Return Camps' feature vector: the counts of segments, two-arm junctions, three-arm junctions and triples."""
    segment_count = np.count_nonzero(segments.spans[:, 1] - segments.spans[:, 0] >= MIN_SEGMENT_EDGEL_COUNT)
    three_arm_count = np.count_nonzero(junctions.segment_ids[:, 2] >= 0)
    triple_count = np.count_nonzero(junctions.triples >= 0)
    return np.array([segment_count, len(junctions.pixels) - three_arm_count, three_arm_count, triple_count])


@kernel
def _fit_endpoints(pixels: Float32Array, segments: Segments) -> tuple[FloatArray, Int32Array]:
    """Fit a line at both ends of each segment, by regression of edgel position on edgel index.

    Returns the (2k, 9) endpoint table and the segment id of each pair of rows. Collinear segments are merged into
    the first of them, because `find_segments` often splits just before a corner.
    """
    endpoints = np.empty((2 * len(segments.spans), 9))
    segment_ids = np.empty(len(segments.spans), np.int32)
    row = 0
    next_segment = 0
    while next_segment < len(segments.spans):
        segment = next_segment
        start = segments.spans[segment, 0]
        information = 0.0
        while next_segment == segment or _is_collinear(pixels, segments, start, next_segment):
            information += segments.sigmas[next_segment] ** -2
            next_segment += 1
        length = segments.spans[next_segment - 1, 1] - start
        if length < MIN_SEGMENT_EDGEL_COUNT:
            continue
        segment_ids[row >> 1] = segment
        fit_count = min(length - 2 * SKIPPED_END_EDGEL_COUNT, MAX_FIT_EDGEL_COUNT)
        second_moment = fit_count * (fit_count * fit_count - 1) / 12
        edgel_variance = length / information
        for end_edgel, step in ((start + 0, 1), (start + length - 1, -1)):  # + 0 gives both tuples one type.
            u = v = du = dv = 0.0
            for k in range(fit_count):
                edgel = end_edgel + step * (SKIPPED_END_EDGEL_COUNT + k)
                lever_arm = k - (fit_count - 1) / 2
                u += pixels[edgel, 0]
                v += pixels[edgel, 1]
                du += lever_arm * pixels[edgel, 0]
                dv += lever_arm * pixels[edgel, 1]
            norm = np.sqrt(du * du + dv * dv) + 1e-9
            endpoints[row, END_U_COLUMN], endpoints[row, END_V_COLUMN] = pixels[end_edgel, 0], pixels[end_edgel, 1]
            endpoints[row, CENTER_U_COLUMN], endpoints[row, CENTER_V_COLUMN] = u / fit_count, v / fit_count
            endpoints[row, DU_COLUMN], endpoints[row, DV_COLUMN] = du / norm, dv / norm
            endpoints[row, OFFSET_VARIANCE_COLUMN] = edgel_variance / fit_count
            endpoints[row, ANGLE_VARIANCE_COLUMN] = edgel_variance * second_moment / norm**2
            endpoints[row, CURVATURE_COLUMN] = segments.arc_angles[segment] / length
            row += 1
    return endpoints[:row], segment_ids


@kernel_inline
def _is_collinear(pixels: Float32Array, segments: Segments, start: int, segment: int) -> bool:
    """Return whether `segment` continues the straight run of edgels from index `start` up to it."""
    if segment == len(segments.spans) or segments.arc_angles[segment] != 0 or segments.arc_angles[segment - 1] != 0:
        return False
    joint = segments.spans[segment, 0] - 1
    last = segments.spans[segment, 1] - 1
    au, av = pixels[joint, 0] - pixels[start, 0], pixels[joint, 1] - pixels[start, 1]
    bu, bv = pixels[last, 0] - pixels[joint, 0], pixels[last, 1] - pixels[joint, 1]
    is_adjacent = abs(pixels[joint + 1, 0] - pixels[joint, 0]) + abs(pixels[joint + 1, 1] - pixels[joint, 1]) < 3
    norm_product = np.sqrt((au * au + av * av) * (bu * bu + bv * bv))
    return bool(is_adjacent and au * bu + av * bv > MIN_COLLINEAR_COSINE * norm_product)


@kernel
def _build_grid(points: FloatArray) -> PointGrid:
    """Bin the rows of `points` by their first two columns, u and v."""
    max_u = max_v = 0.0
    for i in range(len(points)):
        max_u, max_v = max(max_u, points[i, 0]), max(max_v, points[i, 1])
    heads = np.full((int(max_v / GRID_CELL_SIZE_PX) + 1, int(max_u / GRID_CELL_SIZE_PX) + 1), -1, np.int32)
    next_indices = np.full(len(points), -1, np.int32)
    for i in range(len(points)):
        row = int(max(points[i, 1], 0.0) / GRID_CELL_SIZE_PX)
        column = int(max(points[i, 0], 0.0) / GRID_CELL_SIZE_PX)
        next_indices[i] = heads[row, column]
        heads[row, column] = i
    return PointGrid(heads, next_indices)


@kernel_no_alloc
def get_cell_range(center_px: float, radius_px: float, cell_count: int) -> tuple[int, int]:
    """Return the range [start, end) of a grid's `cell_count` rows or columns within `radius_px` of `center_px`."""
    start = int(max(center_px - radius_px, 0.0) / GRID_CELL_SIZE_PX)
    end = min(int(max(center_px + radius_px, 0.0) / GRID_CELL_SIZE_PX) + 1, cell_count)
    return start, end


@kernel_no_alloc
def _find_next_arm(
    endpoints: FloatArray, grid: PointGrid, junction_ids: Int32Array, arms: IntArray, position: FloatArray
) -> int:
    """Return the nearest unassigned endpoint that can be added to `arms` (3,), or -1.

    A second arm must intersect the first. A third arm must pass through `position`, the intersection of the two.
    """
    first = arms[0]
    is_third = arms[1] >= 0
    u = position[0] if is_third else endpoints[first, END_U_COLUMN]
    v = position[1] if is_third else endpoints[first, END_V_COLUMN]
    search_radius = MAX_ENDPOINT_DISTANCE_PX if is_third else 1.5 * MAX_ENDPOINT_DISTANCE_PX
    top, bottom = get_cell_range(v, search_radius, grid.heads.shape[0])
    left, right = get_cell_range(u, search_radius, grid.heads.shape[1])
    nearest = -1
    min_squared_distance = search_radius * search_radius
    for row in range(top, bottom):
        for column in range(left, right):
            other = grid.heads[row, column]
            while other >= 0:
                du, dv = endpoints[other, END_U_COLUMN] - u, endpoints[other, END_V_COLUMN] - v
                squared_distance = du**2 + dv**2
                is_candidate = (
                    squared_distance < min_squared_distance and junction_ids[other] < 0 and other >> 1 != first >> 1
                )
                if is_candidate and (
                    _is_third_arm(endpoints, other, arms, u, v) if is_third else _is_corner(endpoints, first, other)
                ):
                    nearest = other
                    min_squared_distance = squared_distance
                other = grid.next_indices[other]
    return nearest


@kernel_inline
def _compute_sine(endpoints: FloatArray, a: int, b: int) -> np.float64:
    """Return the sine of the angle from the direction of endpoint `a` to that of endpoint `b`."""
    return np.float64(
        endpoints[a, DU_COLUMN] * endpoints[b, DV_COLUMN] - endpoints[a, DV_COLUMN] * endpoints[b, DU_COLUMN]
    )


@kernel_no_alloc
def _is_corner(endpoints: FloatArray, a: int, b: int) -> bool:
    """Return whether the lines of endpoints `a` and `b` intersect near both, at more than MIN_JUNCTION_SINE."""
    sine = abs(_compute_sine(endpoints, a, b))
    du = endpoints[b, END_U_COLUMN] - endpoints[a, END_U_COLUMN]
    dv = endpoints[b, END_V_COLUMN] - endpoints[a, END_V_COLUMN]
    # The distances from each endpoint to the intersection, multiplied by the sine.
    distance_a = abs(du * endpoints[b, DV_COLUMN] - dv * endpoints[b, DU_COLUMN])
    distance_b = abs(du * endpoints[a, DV_COLUMN] - dv * endpoints[a, DU_COLUMN])
    return bool(sine > MIN_JUNCTION_SINE and max(distance_a, distance_b) < MAX_ENDPOINT_DISTANCE_PX * sine)


@kernel_no_alloc
def _is_third_arm(endpoints: FloatArray, endpoint: int, arms: IntArray, u: float, v: float) -> bool:
    """Return whether the line of `endpoint` passes through (u, v), in another direction than the first two `arms`."""
    du, dv = endpoints[endpoint, DU_COLUMN], endpoints[endpoint, DV_COLUMN]
    for arm in (arms[0], arms[1]):
        cosine = du * endpoints[arm, DU_COLUMN] + dv * endpoints[arm, DV_COLUMN]
        if endpoint >> 1 == arm >> 1 or cosine > MAX_THIRD_ARM_COSINE:
            return False
    distance = (u - endpoints[endpoint, CENTER_U_COLUMN]) * dv - (v - endpoints[endpoint, CENTER_V_COLUMN]) * du
    return bool(abs(distance) < MAX_THIRD_ARM_DISTANCE_PX)


@kernel_no_alloc
def _intersect_lines(endpoints: FloatArray, arms: IntArray, position: FloatArray, covariance: FloatArray) -> None:
    """Write the least squares intersection of the lines of `arms` to `position` (2,) and `covariance` (2, 2).

    A line's weight is its inverse variance along its normal, at the endpoint.
    """
    uu = uv = vv = 0.0  # The normal matrix.
    rhs_u = rhs_v = 0.0
    for arm in arms:
        if arm < 0:
            continue
        center_u, center_v = endpoints[arm, CENTER_U_COLUMN], endpoints[arm, CENTER_V_COLUMN]
        lever_arm = np.hypot(endpoints[arm, END_U_COLUMN] - center_u, endpoints[arm, END_V_COLUMN] - center_v) + 1
        line_variance = endpoints[arm, OFFSET_VARIANCE_COLUMN] + endpoints[arm, ANGLE_VARIANCE_COLUMN] * lever_arm**2
        weight = 1 / (line_variance + (endpoints[arm, CURVATURE_COLUMN] * lever_arm**2 / 2) ** 2)
        normal_u, normal_v = -endpoints[arm, DV_COLUMN], endpoints[arm, DU_COLUMN]
        weighted_distance = weight * (normal_u * center_u + normal_v * center_v)
        uu += weight * normal_u * normal_u
        uv += weight * normal_u * normal_v
        vv += weight * normal_v * normal_v
        rhs_u += weighted_distance * normal_u
        rhs_v += weighted_distance * normal_v
    inverse_determinant = 1 / (uu * vv - uv * uv)
    covariance[0, 0] = vv * inverse_determinant
    covariance[1, 1] = uu * inverse_determinant
    covariance[0, 1] = covariance[1, 0] = -uv * inverse_determinant
    position[0] = (vv * rhs_u - uv * rhs_v) * inverse_determinant
    position[1] = (uu * rhs_v - uv * rhs_u) * inverse_determinant


@kernel_no_alloc
def _has_arm_on_side(endpoints: FloatArray, arms: IntArray, endpoint: int, side: float) -> bool:
    """Return whether one of `arms` points to the right (`side` 1) or to the left (-1) of the arm `endpoint`."""
    for other in arms:  # noqa: SIM110 (numba does not compile generator expressions)
        if other >= 0 and side * _compute_sine(endpoints, endpoint, other) > MIN_JUNCTION_SINE:
            return True
    return False
