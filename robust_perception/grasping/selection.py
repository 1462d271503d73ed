"""Branch-and-bound search for the best collision-free grasps of one part in one view. All is in the lens frame."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.grasping.candidates import INSIDE, OUTSIDE, SURFACE, Candidates
from robust_perception.grasping.collision import (
    BIN,
    FREE,
    STACK_SIZE,
    UNKNOWN,
    Box,
    FreeSpace,
    Vector,
    dot_vectors,
    find_obstacle,
    get_column,
    intersects_box,
    probe_front_corners,
)
from robust_perception.jit.compilation import kernel, kernel_inline, kernel_no_alloc

MAX_GRASP_COUNT = 5
BOUND_SIGMAS = 2.5  # The one-sided 99% quantile of the error model in diagnosis.bounds.
EXTRA_GAPS_DIAMETERS = (0.025, 0.07)  # Beyond the error bound and the margin: for the grid, and for hidden space.
MAX_MARGIN_DIAMETERS = 0.06  # A larger margin adds no quality.
QUALITY_RESOLUTION_DIAMETERS = 0.008  # Of the search for margins, and for better candidates.
# A grasp's quality is its margin, less these costs in diameters.
TILT_COST = 0.03  # per radian
LEVER_ARM_COST = 0.06  # per diameter of horizontal distance from the part's centre
CLUTTER_COST = 0.08  # for fingers on unexplained edges
# Rejection causes, in addition to the obstacle labels.
TILT, UNCERTAINTY, UNTESTED = -5, -6, -7


class GripperVolumes(NamedTuple):
    """The boxes that a gripper sweeps during its approach, in the grasp's frame."""

    boxes: FloatArray  # (n, 2, 3) minimum and maximum corners, at an opening of 0
    sides: FloatArray  # (n,) -1 or 1 for a finger, which moves by side * opening / 2 along y, else 0
    contact_box: FloatArray  # (2, 3) the volume between the fingers, or of the cup. Its y range depends on the grasp.
    finger_thickness: float
    max_tilt_rad: float


class Obstacles(NamedTuple):
    space: FreeSpace
    bin_boxes: FloatArray  # (n, 3, 5) with the columns: three axes, centre, half size
    down: Vector


class Target(NamedTuple):
    """The part to be grasped."""

    label: int
    rotation: FloatArray  # (3, 3) of the centred frame
    center: FloatArray  # (3,)
    covariance: FloatArray  # (6, 6) at the centre
    diameter: float
    engagement_sigmas: float  # of the error along the approach, by which the finger tips must reach the contacts


class Selection(NamedTuple):
    """Collision-free grasps, best first. Lengths are in metres."""

    qualities: FloatArray
    candidate_indices: IntArray
    openings: FloatArray
    retractions: FloatArray  # from the candidate's position, against the approach
    margins: FloatArray


class _Ratings(NamedTuple):
    """What is known of each candidate before the collision tests."""

    causes: IntArray  # (n,) the rejection cause
    max_margins: FloatArray  # (n,) the largest margin that the contacts allow
    costs: FloatArray  # (n,)
    bounds: FloatArray  # (n, 3) the error bound along each of the grasp's axes


class _Placement(NamedTuple):
    """One candidate, whose opening and engagement grow with the margin that it is tested for."""

    frame: FloatArray  # (3, 4) lens_from_grasp at the maximum engagement
    grip: int
    width: float
    gap: float  # at a margin of 0
    max_gap: float
    retraction: float  # from the maximum engagement, at a margin of 0
    target_label: int


@kernel
def select_grasps(
    candidates: Candidates, target: Target, gripper: GripperVolumes, obstacles: Obstacles
) -> tuple[Selection, IntArray]:
    """Return up to MAX_GRASP_COUNT grasps, and each candidate's rejection cause.

    Candidates are tested in order of the upper bound on their quality, until none can displace a selected one.
    """
    causes, max_margins, costs, bounds = _rate_candidates(candidates, target, gripper, obstacles)
    stack = np.empty((STACK_SIZE, 3), np.int64)
    frame = np.empty((3, 4))
    selected = np.full((MAX_GRASP_COUNT, 5), -np.inf)  # The columns are the fields of Selection.
    resolution = QUALITY_RESOLUTION_DIAMETERS * target.diameter
    untested_indices = np.flatnonzero(causes == UNTESTED)
    for index in untested_indices[np.argsort((costs - max_margins)[untested_indices])]:
        min_margin = max(selected[-1, 0] + costs[index] + resolution, 0.0)
        if min_margin >= max_margins[index]:
            break
        _transform_candidate(candidates, index, target, frame)
        grip, width, max_gap = candidates.grips[index], candidates.widths[index], candidates.max_gaps[index]
        retraction = candidates.engagements[index] - bounds[index, 2]
        best_row = (-np.inf, 0.0, 0.0, 0.0, 0.0)
        for fraction in EXTRA_GAPS_DIAMETERS:
            gap = bounds[index, 1] + fraction * target.diameter
            placement = _Placement(frame, grip, width, gap, max_gap, retraction, target.label)
            causes[index] = _test_placement(placement, min_margin, gripper, obstacles, stack)
            if causes[index] == FREE:
                interval = (min_margin, max_margins[index])
                margin = _bisect_margin(placement, interval, resolution, gripper, obstacles, stack)
                opening = _compute_opening(placement, margin, gripper.finger_thickness)
                best_row = (margin - costs[index], float(index), opening, max(retraction - margin, 0.0), margin)
                min_margin = margin + resolution
            if gap + min_margin >= max_gap or min_margin >= max_margins[index]:
                break
        if best_row[0] > -np.inf:
            _insert_row(selected, best_row)
    columns = selected[: np.count_nonzero(selected[:, 0] > -np.inf)].T.copy()
    return Selection(columns[0], columns[1].astype(np.int64), columns[2], columns[3], columns[4]), causes


@kernel
def _rate_candidates(candidates: Candidates, target: Target, gripper: GripperVolumes, obstacles: Obstacles) -> _Ratings:
    count = len(candidates.widths)
    causes = np.full(count, TILT)
    max_margins = np.zeros(count)
    costs = np.zeros(count)
    bounds = np.empty((count, 3))
    frame = np.empty((3, 4))
    rotation = target.rotation
    down = obstacles.down
    down_x = dot_vectors(get_column(rotation, 0), down)
    down_y = dot_vectors(get_column(rotation, 1), down)
    down_z = dot_vectors(get_column(rotation, 2), down)
    min_tilt_cosine = np.cos(gripper.max_tilt_rad)
    axes = candidates.rotations
    for index in range(count):
        tilt_cosine = axes[index, 0, 2] * down_x + axes[index, 1, 2] * down_y + axes[index, 2, 2] * down_z
        if tilt_cosine < min_tilt_cosine:
            continue
        _transform_candidate(candidates, index, target, frame)
        lever_arm = (frame[0, 3] - target.center[0], frame[1, 3] - target.center[1], frame[2, 3] - target.center[2])
        for axis in range(3):
            bounds[index, axis] = compute_error_bound(target.covariance, lever_arm, get_column(frame, axis))
        bounds[index, 2] *= target.engagement_sigmas / BOUND_SIGMAS
        margin = min(MAX_MARGIN_DIAMETERS * target.diameter, _compute_contact_margin(candidates, index, bounds))
        horizontal_arm = np.sqrt(max(dot_vectors(lever_arm, lever_arm) - dot_vectors(lever_arm, down) ** 2, 0.0))
        costs[index] = TILT_COST * target.diameter * np.arccos(min(tilt_cosine, 1.0)) + LEVER_ARM_COST * horizontal_arm
        tip_offset = candidates.widths[index] / 2
        if candidates.grips[index] == OUTSIDE:
            tip_offset += bounds[index, 1] + EXTRA_GAPS_DIAMETERS[0] * target.diameter + gripper.finger_thickness
        clutter = _read_clutter(obstacles.space, frame, -tip_offset) + _read_clutter(obstacles.space, frame, tip_offset)
        costs[index] += CLUTTER_COST * target.diameter * clutter / 2
        max_margins[index] = margin
        causes[index] = UNCERTAINTY if margin <= 0 else UNTESTED if clutter < np.inf else UNKNOWN
    return _Ratings(causes, max_margins, costs, bounds)


@kernel_inline
def _compute_contact_margin(candidates: Candidates, index: int, bounds: FloatArray) -> float:
    """Return the largest margin beyond the error `bounds` by which a candidate keeps its contacts."""
    margin = min(candidates.tolerances[index, 0] - bounds[index, 0], candidates.tolerances[index, 1] - bounds[index, 1])
    if candidates.grips[index] != SURFACE:
        margin = min(margin, candidates.max_gaps[index] - bounds[index, 1])
    engagement = candidates.engagements[index]
    if engagement > 0:  # The tips stay between the contacts' near edge and a ledge.
        margin = min(margin, min(engagement, (engagement + candidates.tolerances[index, 2]) / 2) - bounds[index, 2])
    return float(margin)


@kernel_inline
def _read_clutter(space: FreeSpace, frame: FloatArray, y: float) -> float:
    """Return the clutter at the grasp frame's point (0, y, 0), or infinity if that is out of view."""
    pinhole = space.pinhole
    scale = pinhole.focal / (frame[2, 3] + y * frame[2, 1])
    u = scale * (frame[0, 3] + y * frame[0, 1]) + pinhole.cx + 0.5
    v = scale * (frame[1, 3] + y * frame[1, 1]) + pinhole.cy + 0.5
    is_in_view = scale > 0 and 0 <= u < pinhole.width and 0 <= v < pinhole.height
    return float(space.clutter[int(v), int(u)]) if is_in_view else np.inf


@kernel_inline
def compute_error_bound(covariance: FloatArray, lever_arm: Vector, direction: Vector) -> float:
    """Return the bound on the displacement along `direction` of the part's point at `lever_arm` from its centre."""
    x, y, z = lever_arm
    a, b, c = direction
    jacobian = (a, b, c, y * c - z * b, z * a - x * c, x * b - y * a)
    variance = 0.0
    for row in range(6):
        for column in range(6):
            variance += jacobian[row] * covariance[row, column] * jacobian[column]
    return float(BOUND_SIGMAS * np.sqrt(max(variance, 0.0)))


@kernel_inline
def _transform_candidate(candidates: Candidates, index: int, target: Target, frame: FloatArray) -> None:
    """Write the 3x4 matrix lens_from_grasp to `frame`."""
    for row in range(3):
        weights = (target.rotation[row, 0], target.rotation[row, 1], target.rotation[row, 2])
        for column in range(3):
            frame[row, column] = dot_vectors(weights, get_column(candidates.rotations[index], column))
        position = (candidates.positions[index, 0], candidates.positions[index, 1], candidates.positions[index, 2])
        frame[row, 3] = dot_vectors(weights, position) + target.center[row]


@kernel_inline
def _compute_opening(placement: _Placement, margin: float, finger_thickness: float) -> float:
    gap = min(placement.gap + margin, placement.max_gap)
    if placement.grip == OUTSIDE:
        return placement.width + 2 * gap
    return max(placement.width - 2 * (gap + finger_thickness), 0.0) if placement.grip == INSIDE else 0.0


@kernel_no_alloc
def _make_box(frame: FloatArray, corners: FloatArray, offset: tuple[float, float], padding: Vector) -> Box:
    """Transform the box `corners` (2, 3) by `frame`, after shifting it along y and z and padding it on all sides."""
    x = (corners[0, 0] + corners[1, 0]) / 2
    y = (corners[0, 1] + corners[1, 1]) / 2 + offset[0]
    z = (corners[0, 2] + corners[1, 2]) / 2 + offset[1]
    center = (
        frame[0, 0] * x + frame[0, 1] * y + frame[0, 2] * z + frame[0, 3],
        frame[1, 0] * x + frame[1, 1] * y + frame[1, 2] * z + frame[1, 3],
        frame[2, 0] * x + frame[2, 1] * y + frame[2, 2] * z + frame[2, 3],
    )
    half_size = (
        (corners[1, 0] - corners[0, 0]) / 2 + padding[0],
        (corners[1, 1] - corners[0, 1]) / 2 + padding[1],
        (corners[1, 2] - corners[0, 2]) / 2 + padding[2],
    )
    return Box(center, (get_column(frame, 0), get_column(frame, 1), get_column(frame, 2)), half_size)


@kernel_no_alloc
def _test_box(box: Box, ignored_label: int, obstacles: Obstacles, stack: IntArray) -> int:
    """Return the label of an obstacle that intersects `box`, or FREE."""
    for index in range(len(obstacles.bin_boxes)):
        wall = obstacles.bin_boxes[index]
        axes = (get_column(wall, 0), get_column(wall, 1), get_column(wall, 2))
        if intersects_box(box, Box(get_column(wall, 3), axes, get_column(wall, 4))):
            return BIN
    return find_obstacle(obstacles.space, box, ignored_label, stack)


@kernel_no_alloc
def _test_placement(
    placement: _Placement, margin: float, gripper: GripperVolumes, obstacles: Obstacles, stack: IntArray
) -> int:
    """Return the label of an obstacle within `margin` of the gripper, or between the contacts; or else FREE."""
    opening = _compute_opening(placement, margin, gripper.finger_thickness)
    z_offset = -max(placement.retraction - margin, 0.0)
    for is_probe in (True, False):  # A few points reject most placements, at a fraction of the cost of the volumes.
        for index in range(len(gripper.boxes)):
            offset = (gripper.sides[index] * opening / 2, z_offset)
            box = _make_box(placement.frame, gripper.boxes[index], offset, (margin, margin, margin))
            label = probe_front_corners(obstacles.space, box) if is_probe else _test_box(box, FREE, obstacles, stack)
            if label != FREE:
                return label
    padding = (0.0, max(opening, placement.width) / 2, 0.0)
    contact_box = _make_box(placement.frame, gripper.contact_box, (0.0, z_offset), padding)
    return _test_box(contact_box, placement.target_label, obstacles, stack)


@kernel_no_alloc
def _bisect_margin(
    placement: _Placement,
    interval: tuple[float, float],
    resolution: float,
    gripper: GripperVolumes,
    obstacles: Obstacles,
    stack: IntArray,
) -> float:
    """Return the largest tested margin in `interval` at which `placement` is free, as it is at the lower end."""
    lower, upper = interval
    if _test_placement(placement, upper, gripper, obstacles, stack) == FREE:
        return upper
    while upper - lower > resolution:
        middle = (lower + upper) / 2
        if _test_placement(placement, middle, gripper, obstacles, stack) == FREE:
            lower = middle
        else:
            upper = middle
    return lower


@kernel_no_alloc
def _insert_row(rows: FloatArray, values: tuple[float, float, float, float, float]) -> None:
    """Insert `values` into `rows`, which are sorted by decreasing first column, and drop the last row."""
    index = len(rows) - 1
    while index > 0 and rows[index - 1, 0] < values[0]:
        for column in range(len(values)):
            rows[index, column] = rows[index - 1, column]
        index -= 1
    for column in range(len(values)):
        rows[index, column] = values[column]
