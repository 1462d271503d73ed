"""Förstner's focus of attention as a camera pose: the view that is most likely to turn yellows green."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import BoolArray, Float32Array, FloatArray
from robust_perception.diagnosis.decision import compute_presence_probability
from robust_perception.diagnosis.reasons import CALIBRATION_CODES
from robust_perception.geometry.pose import Pose, make_rotation_to_z
from robust_perception.jit.compilation import kernel
from robust_perception.prediction.model import Model
from robust_perception.rendering.edge_mesh import SMOOTH
from robust_perception.results import Detection
from robust_perception.sensors.view import View
from robust_perception.settings import Settings

AZIMUTH_COUNT = 12
TILT_FRACTIONS = (1.0, 0.6)  # Of next_view_tilt_deg.
MAX_YELLOW_COUNT = 6
EDGE_POINT_COUNT = 512
OCCLUDER_POINT_COUNT = 32  # Of each other detection.
MIN_DIFFERENCE_DIAMETERS = 0.03  # An edge point further than this from the rival's edges distinguishes the two.
DECISIVE_POINT_COUNT = 6.0  # This many such points in view resolve 63% of the rivals.
INDEPENDENT_VIEW_ANGLE_RAD = 0.5  # From this angle, a view's errors are independent of an earlier view's.
MIN_VIEW_ANGLE_RAD = 0.05
# No further view resolves these.
UNRESOLVABLE_CODES = CALIBRATION_CODES | {"view_conflict"}


class _EdgePoints(NamedTuple):
    points: FloatArray  # (n, 3) of the centred part, in random order
    face_normals: FloatArray  # (2, n, 3) on both sides


def suggest_next_view(
    detections: Sequence[Detection], models: Mapping[str, Model], views: Sequence[View], settings: Settings
) -> Pose | None:
    """Return world_from_camera, or None if no view within the limits helps. `detections` are in the world frame."""
    yellows = [
        detection
        for detection in detections
        if detection.light == "yellow" and not UNRESOLVABLE_CODES & {reason.code for reason in detection.reasons}
    ][:MAX_YELLOW_COUNT]
    if not yellows:
        return None
    poses = {detection: models[detection.part].part.to_centered_pose(detection.pose) for detection in detections}
    weights = np.array([compute_presence_probability(yellow) for yellow in yellows]) + 1e-6
    target = weights @ np.array([poses[yellow].translation for yellow in yellows]) / weights.sum()
    rotations = views[0].world_from_camera.rotation @ _make_tilt_rotations(settings.next_view_tilt_deg)
    directions = -rotations[:, :, 2]  # From the parts to the camera.
    occluders = np.array(
        [poses[each].apply(_sample_edge_points(models[each.part]).points[:OCCLUDER_POINT_COUNT]) for each in detections]
    )
    values = np.zeros(len(directions))
    for weight, yellow in zip(weights, yellows, strict=True):
        model = models[yellow.part]
        others = occluders[[each is not yellow for each in detections]].reshape(-1, 3)
        visibility = _estimate_visibility(others - poses[yellow].translation, directions, model.mesh.radius)
        values += weight * visibility * _estimate_information(yellow, poses[yellow], models, directions)
    offsets = np.array([view.world_from_camera.translation for view in views]) - target
    distances = np.linalg.norm(offsets, axis=1)
    angles = np.arccos((directions @ (offsets / distances[:, None]).T).clip(-1, 1)).min(axis=1)
    values *= (angles > MIN_VIEW_ANGLE_RAD) * np.minimum(angles / INDEPENDENT_VIEW_ANGLE_RAD, 1)
    if values.max() <= 0:
        return None
    training_settings = models[yellows[0].part].settings
    distance = (training_settings.distance_min + training_settings.distance_max) / 2
    distance = min(max(distance, settings.next_view_distance_min), settings.next_view_distance_max or np.inf)
    return Pose(rotations[values.argmax()], target + distance * directions[values.argmax()])


@lru_cache(maxsize=4)
def _make_tilt_rotations(max_tilt_deg: float) -> FloatArray:
    """Return the candidates' rotations (n, 3, 3) relative to the first view's camera."""
    azimuths = 2 * np.pi * np.arange(AZIMUTH_COUNT) / AZIMUTH_COUNT
    axes = [
        [np.sin(tilt) * np.cos(azimuth), np.sin(tilt) * np.sin(azimuth), np.cos(tilt)]
        for tilt in np.radians(max_tilt_deg) * np.array(TILT_FRACTIONS)
        for azimuth in azimuths
    ]
    return np.array([make_rotation_to_z(np.array(axis)).T for axis in axes])


@lru_cache(maxsize=64)
def _sample_edge_points(model: Model) -> _EdgePoints:
    """Sample the creases evenly by length. A part without any is sampled on all its edges."""
    mesh = model.mesh
    starts, ends = mesh.vertices[mesh.edge_vertices.T]
    lengths = np.linalg.norm(ends - starts, axis=1) * np.where(mesh.edge_types == SMOOTH, 1e-6, 1)
    cumulative_lengths = np.cumsum(lengths)
    positions = (np.random.default_rng(0).permutation(EDGE_POINT_COUNT) + 0.5) / EDGE_POINT_COUNT * lengths.sum()
    edges = np.searchsorted(cumulative_lengths, positions)
    fractions = (cumulative_lengths[edges] - positions) / lengths[edges]
    points = ends[edges] + fractions[:, None] * (starts[edges] - ends[edges])
    return _EdgePoints(points, mesh.face_normals[mesh.edge_faces[edges].T])


def _estimate_visibility(offsets: FloatArray, directions: FloatArray, radius: float) -> FloatArray:
    """Estimate the visible fraction from each direction, given other parts' points at `offsets` from the centre."""
    heights = offsets @ directions.T
    squared_distances = np.square(offsets).sum(axis=1, keepdims=True) - heights**2
    coverages = (heights > radius / 4) * np.exp(-2 * squared_distances / radius**2)
    return np.asarray(np.exp(-4 * coverages.sum(axis=0) / OCCLUDER_POINT_COUNT))


def _estimate_information(
    detection: Detection, pose: Pose, models: Mapping[str, Model], directions: FloatArray
) -> FloatArray:
    """From 0 to 1 for each direction: how well it shows the part's edges, and those that its closest rival lacks."""
    model = models[detection.part]
    edges = _sample_edge_points(model)
    visibilities = _compute_edge_visibilities(edges, pose, directions)
    information = visibilities.mean(axis=0) / (visibilities.mean(axis=0).max() + 1e-9)
    if not detection.rivals:
        return np.asarray(information)
    rival = detection.rivals[0]
    rival_edges = _sample_edge_points(models[rival.part])
    rival_pose = models[rival.part].part.to_centered_pose(rival.pose)
    points = np.array([pose.apply(edges.points).T, rival_pose.apply(rival_edges.points).T]) - pose.translation[:, None]
    is_distinct = _find_distinct_points(
        points.astype(np.float32, order="C"), MIN_DIFFERENCE_DIAMETERS * model.part.diameter
    )
    if not is_distinct.any():  # The rival differs only by its precision.
        return np.asarray(information)
    distinct_counts = visibilities[is_distinct[0]].sum(axis=0)
    distinct_counts += _compute_edge_visibilities(rival_edges, rival_pose, directions)[is_distinct[1]].sum(axis=0)
    return np.asarray(information * -np.expm1(-distinct_counts / DECISIVE_POINT_COUNT))


def _compute_edge_visibilities(edges: _EdgePoints, pose: Pose, directions: FloatArray) -> FloatArray:
    """Return (points, directions): the cosine of the adjacent face that is seen more directly, at least 0."""
    cosines = edges.face_normals @ (directions @ pose.rotation).T
    return np.asarray(np.maximum(np.maximum(cosines[0], cosines[1]), 0))


@kernel
def _find_distinct_points(points: Float32Array, min_distance: float) -> BoolArray:
    """For two sets `points` (2, 3, n), return which (2, n) are further than `min_distance` from the other set."""
    count = points.shape[2]
    is_distinct = np.empty((2, count), np.bool_)
    threshold = np.float32(min_distance**2)
    for side in range(2):
        others = points[1 - side]
        for i in range(count):
            x, y, z = points[side, 0, i], points[side, 1, i], points[side, 2, i]
            near_count = 0
            for j in range(count):
                near_count += (others[0, j] - x) ** 2 + (others[1, j] - y) ** 2 + (others[2, j] - z) ** 2 < threshold
            is_distinct[side, i] = near_count == 0
    return is_distinct
