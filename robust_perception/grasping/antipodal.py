"""Two-finger grasps: pairs of opposite faces, approached from all round the closing axis."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.geometry.directions import normalize_vectors
from robust_perception.geometry.part import Part
from robust_perception.grasping.candidates import GRIPS, Candidates
from robust_perception.grasping.gripper import ParallelGripper
from robust_perception.grasping.surface_points import SurfacePoints, sample_surface_points, select_distinct_rows
from robust_perception.jit.compilation import kernel
from robust_perception.results import Grip

MIN_CONTACT_COSINE = float(np.cos(np.radians(15)))  # The friction cone for a coefficient of 0.27.
SEED_COUNT = 2500  # Surface points whose opposite point is searched for.
MAX_PAIR_COUNT = 240
APPROACH_COUNT = 24  # About each closing axis.
PAIR_SPACING_DIAMETERS = 0.1
CONTACT_TOLERANCE_DIAMETERS = 0.012  # A point this near to a finger's plane is part of the contact.
FEATURE_MARGIN_DIAMETERS = 0.02  # Other features of the part stay this far from the closing fingers.
MAX_LEDGE_DISTANCE_DIAMETERS = 0.12  # The closing fingers may pass over a ledge this near to a contact.
MIN_GAP_DIAMETERS = 0.015
MIN_ENGAGEMENT_DIAMETERS = 0.012
MIN_GAP_GAIN_DIAMETERS = 0.02  # A shallower engagement is a further candidate if its maximum gap is larger by this.
ENGAGEMENTS_DIAMETERS = (0.2, 0.13, 0.08, 0.05, 0.03)  # How far the finger tips pass the contact's near edge.


class _Fingers(NamedTuple):
    """The inputs of the kernels that are constant for one part and grip, in metres."""

    direction: float  # 1 if the contact normals point away from each other (outside), else -1
    width: float
    thickness: float
    length: float
    min_contact_distance: float
    max_contact_distance: float
    part_diameter: float


def generate_antipodal_candidates(part: Part, gripper: ParallelGripper, grip: Grip) -> Candidates:
    surface = sample_surface_points(part, gripper.finger_width)
    min_width, max_width = gripper.get_width_range(grip)
    fingers = _Fingers(
        1.0 if grip == "outside" else -1.0,
        float(gripper.finger_width),
        float(gripper.finger_thickness),
        float(gripper.finger_length),
        float(min_width),
        float(max_width),
        part.diameter,
    )
    pairs = _find_opposite_points(surface, fingers)
    axes = surface.normals[pairs[:, 0].astype(int)]
    centers = surface.points[pairs[:, 0].astype(int)] - fingers.direction * axes * pairs[:, 1:] / 2
    axis_keys = 2 * axes[:, [0, 1, 2, 0, 1, 2]] * axes[:, [0, 1, 2, 1, 2, 0]]  # Equal for opposite axes.
    length_keys = np.column_stack([centers, pairs[:, 1]]) / (PAIR_SPACING_DIAMETERS * part.diameter)
    indices = select_distinct_rows(np.hstack([axis_keys, length_keys]), MAX_PAIR_COUNT)

    rotations = _make_approach_rotations(axes[indices], surface.normals)
    rows = _fit_fingers(surface, centers[indices], pairs[indices, 1], rotations, fingers)
    pair_indices, approach_indices = rows[:, :2].T.astype(int)
    tip_offsets, engagements, z_tolerances, widths, max_gaps = rows[:, 2:].T.copy()
    rotations = rotations[pair_indices, approach_indices]
    positions = centers[indices][pair_indices] + tip_offsets[:, None] * rotations[:, :, 2]
    tolerances = np.full((len(rows), 3), np.inf)
    tolerances[:, 0] = fingers.width / 2 + FEATURE_MARGIN_DIAMETERS * part.diameter
    tolerances[:, 2] = z_tolerances
    grips = np.full(len(rows), GRIPS.index(grip))
    return Candidates(rotations, positions, engagements, widths, max_gaps, tolerances, grips)


def _make_approach_rotations(closing_axes: FloatArray, normals: FloatArray) -> FloatArray:
    """Return grasp axes (n, APPROACH_COUNT, 3, 3). The first approach is normal to a large face, if one is suitable."""
    _, first_indices, counts = np.unique(np.rint(20 * normals), axis=0, return_index=True, return_counts=True)
    references = np.vstack([normals[first_indices[np.argsort(-counts, kind="stable")]], np.eye(3)])
    references = references[np.argmax(np.abs(closing_axes @ references.T) < 0.6, axis=1)]
    first_x = normalize_vectors(np.cross(closing_axes, references))[:, None]
    y = np.repeat(closing_axes[:, None], APPROACH_COUNT, axis=1)
    angles = 2 * np.pi * np.arange(APPROACH_COUNT)[:, None] / APPROACH_COUNT
    x = np.cos(angles) * first_x + np.sin(angles) * np.cross(y, first_x)
    return np.stack([x, y, np.cross(x, y)], axis=-1)


@kernel
def _find_opposite_points(surface: SurfacePoints, fingers: _Fingers) -> FloatArray:
    """Return rows of (seed index, distance) to the nearest and the farthest opposite face along each seed's normal."""
    points, normals = surface.points, surface.normals
    pairs = np.empty((2 * SEED_COUNT, 2))
    pair_count = 0
    for seed in range(SEED_COUNT):
        nx, ny, nz = normals[seed, 0], normals[seed, 1], normals[seed, 2]
        nearest = np.inf
        farthest = 0.0
        for i in range(len(points)):
            if nx * normals[i, 0] + ny * normals[i, 1] + nz * normals[i, 2] > -MIN_CONTACT_COSINE:
                continue
            dx, dy, dz = points[seed, 0] - points[i, 0], points[seed, 1] - points[i, 1], points[seed, 2] - points[i, 2]
            distance = fingers.direction * (dx * nx + dy * ny + dz * nz)
            is_on_axis = dx * dx + dy * dy + dz * dz - distance * distance < surface.spacing**2
            if is_on_axis and fingers.min_contact_distance < distance < fingers.max_contact_distance:
                nearest = min(nearest, distance)
                farthest = max(farthest, distance)
        if farthest > 0:
            for distance in (nearest, farthest):
                pairs[pair_count, 0] = seed
                pairs[pair_count, 1] = distance
                pair_count += 1
    return pairs[:pair_count]


@kernel
def _fit_fingers(
    surface: SurfacePoints, centers: FloatArray, distances: FloatArray, rotations: FloatArray, fingers: _Fingers
) -> FloatArray:
    """Return rows of (pair index, approach index, tip offset, engagement, z tolerance, width, maximum gap)."""
    rows = np.empty((len(centers) * APPROACH_COUNT * len(ENGAGEMENTS_DIAMETERS), 7))
    row_count = 0
    buffer = np.empty((len(surface.points), 4))
    for pair in range(len(centers)):
        for approach in range(APPROACH_COUNT):
            slab = _extract_slab(surface, centers[pair], rotations[pair, approach], fingers, buffer)
            near_z, far_z = _find_contact_range(slab, distances[pair] / 2, fingers)
            max_engagement = min(far_z - near_z, fingers.length)
            if not max_engagement >= MIN_ENGAGEMENT_DIAMETERS * fingers.part_diameter:
                continue
            min_gap = MIN_GAP_DIAMETERS * fingers.part_diameter
            for fraction in ENGAGEMENTS_DIAMETERS:
                engagement = min(fraction * fingers.part_diameter, max_engagement)
                tip_z = near_z + engagement
                width, max_gap = _measure_gap(slab, tip_z, distances[pair] / 2, fingers)
                if max_gap < min_gap:
                    continue
                z_tolerance = _find_ledge(slab, tip_z, width / 2, fingers) - tip_z
                values = (float(pair), float(approach), tip_z, engagement, z_tolerance, width, max_gap)
                for column in range(7):
                    rows[row_count, column] = values[column]
                row_count += 1
                min_gap = max_gap + MIN_GAP_GAIN_DIAMETERS * fingers.part_diameter
                if 2 * (min_gap + distances[pair] / 2) > fingers.max_contact_distance and fingers.direction > 0:
                    break
    return rows[:row_count]


@kernel
def _extract_slab(
    surface: SurfacePoints, center: FloatArray, rotation: FloatArray, fingers: _Fingers, buffer: FloatArray
) -> FloatArray:
    """Return (x, y, z, normal's y) in the grasp's axes, for the points within the fingers' range of x."""
    points, normals = surface.points, surface.normals
    max_x = fingers.width / 2 + FEATURE_MARGIN_DIAMETERS * fingers.part_diameter
    count = 0
    for i in range(len(points)):
        dx, dy, dz = points[i, 0] - center[0], points[i, 1] - center[1], points[i, 2] - center[2]
        if abs(dx * rotation[0, 0] + dy * rotation[1, 0] + dz * rotation[2, 0]) < max_x:
            for axis in range(3):
                buffer[count, axis] = dx * rotation[0, axis] + dy * rotation[1, axis] + dz * rotation[2, axis]
            normal_y = normals[i, 0] * rotation[0, 1] + normals[i, 1] * rotation[1, 1] + normals[i, 2] * rotation[2, 1]
            buffer[count, 3] = normal_y
            count += 1
    return buffer[:count]


@kernel
def _find_contact_range(slab: FloatArray, half_distance: float, fingers: _Fingers) -> tuple[float, float]:
    """Return the range of z in which the central half of both fingers faces a contact."""
    near_z = -np.inf
    far_z = np.inf
    for side in (-1.0, 1.0):
        min_z = np.inf
        max_z = -np.inf
        for i in range(len(slab)):
            is_coplanar = abs(side * slab[i, 1] - half_distance) < CONTACT_TOLERANCE_DIAMETERS * fingers.part_diameter
            is_facing = fingers.direction * side * slab[i, 3] > MIN_CONTACT_COSINE
            if is_coplanar and is_facing and abs(slab[i, 0]) < fingers.width / 4:
                min_z = min(min_z, slab[i, 2])
                max_z = max(max_z, slab[i, 2])
        near_z = max(near_z, min_z)
        far_z = min(far_z, max_z)
    return near_z, far_z


@kernel
def _find_ledge(slab: FloatArray, tip_z: float, half_width: float, fingers: _Fingers) -> float:
    """Return the smallest z beyond `tip_z` at which the fingers would touch another feature before the contacts."""
    ledge_z = np.inf
    for i in range(len(slab)):
        protrusion = fingers.direction * (abs(slab[i, 1]) - half_width) / fingers.part_diameter
        if slab[i, 2] > tip_z and CONTACT_TOLERANCE_DIAMETERS < protrusion < MAX_LEDGE_DISTANCE_DIAMETERS:
            ledge_z = min(ledge_z, slab[i, 2])
    return ledge_z


@kernel
def _measure_gap(slab: FloatArray, tip_z: float, half_distance: float, fingers: _Fingers) -> tuple[float, float]:
    """Return the width at which the fingers touch, and their maximum gap, which is negative if they do not fit."""
    max_contact_y = half_distance + CONTACT_TOLERANCE_DIAMETERS * fingers.part_diameter
    inner_y = np.inf  # Of the point nearest to the centre plane.
    outer_y = np.inf  # Of the nearest point outside the contacts.
    for i in range(len(slab)):
        if slab[i, 2] > tip_z + FEATURE_MARGIN_DIAMETERS * fingers.part_diameter:
            continue
        y = abs(slab[i, 1])
        if slab[i, 2] < tip_z - fingers.length:  # The part reaches the palm.
            return 0.0, -1.0
        if abs(slab[i, 0]) < fingers.width / 2:
            inner_y = min(inner_y, y)
        if y > max_contact_y:
            outer_y = min(outer_y, y)
    if fingers.direction > 0:
        max_y = min(outer_y - fingers.thickness, fingers.max_contact_distance / 2)
        return 2 * half_distance, max_y - half_distance
    if inner_y < MIN_CONTACT_COSINE**2 * half_distance:  # In a round hole, the fingers' edges touch first.
        return 0.0, -1.0
    return 2 * inner_y, inner_y - fingers.min_contact_distance / 2
