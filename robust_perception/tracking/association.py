"""Association of a frame's detections with the tracks, so that a part keeps its id and its symmetric equivalent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.diagnosis.bounds import CONFIDENCE
from robust_perception.diagnosis.decision import add_pose_uncertainty
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose, translate_covariance
from robust_perception.geometry.pose_error import compute_rotation_angle
from robust_perception.results import Detection
from robust_perception.settings import Settings
from robust_perception.tracking.motion import Motion
from robust_perception.verification.frames import transform_detection

MAX_ASSOCIATION_DISTANCE_DIAMETERS = 0.2  # Twice the default tolerance, because both poses have an error.
MAX_ASSOCIATION_ANGLE_RAD = np.radians(25)  # Displaces a part's outermost points by about the same distance.


@dataclass(frozen=True, eq=False)
class Track:
    """One physical part over time."""

    part: Part
    motion: Motion
    last_frame_index: int  # in which it was detected


class TrackMatch(NamedTuple):
    track_id: int
    rotation: FloatArray  # The symmetric equivalent of the detected rotation that is nearest to the track's.


class _CandidateMatch(NamedTuple):
    distance: float
    detection_index: int
    match: TrackMatch


def match_tracks(
    detections: Sequence[tuple[Part, Pose]], tracks: Mapping[int, Track], predicted_poses: Mapping[int, Pose]
) -> dict[int, TrackMatch]:
    """Match each (part, world_from_center) to at most one track, the nearest pairs first. Keys index `detections`.

    A part may be at its predicted pose, or have stopped at its last one.
    """
    expected = [*predicted_poses.items(), *((track_id, track.motion.pose) for track_id, track in tracks.items())]
    positions = np.array([pose.translation for _, pose in expected]).reshape(-1, 3)
    candidates = []
    for detection_index, (part, pose) in enumerate(detections):
        distances = np.linalg.norm(positions - pose.translation, axis=1)
        for index in np.flatnonzero(distances < MAX_ASSOCIATION_DISTANCE_DIAMETERS * part.diameter).tolist():
            track_id, expected_pose = expected[index]
            if tracks[track_id].part is not part:
                continue
            symmetry = part.symmetry
            reference = expected_pose.rotation
            rotation = symmetry.find_nearest_equivalent(pose.rotation, reference)
            if compute_rotation_angle(reference, rotation) < MAX_ASSOCIATION_ANGLE_RAD:
                candidates.append(_CandidateMatch(distances[index], detection_index, TrackMatch(track_id, rotation)))
    candidates.sort(key=lambda each: (each.distance, each.detection_index, each.match.track_id))
    unmatched_track_ids = set(tracks)
    matches: dict[int, TrackMatch] = {}
    for _, detection_index, match in candidates:
        if detection_index not in matches and match.track_id in unmatched_track_ids:
            unmatched_track_ids.remove(match.track_id)
            matches[detection_index] = match
    return matches


def select_equivalent_pose(
    detection: Detection, part: Part, rotation: FloatArray, world_from_camera: Pose, settings: Settings
) -> Detection:
    """Return `detection` with the symmetric equivalent `rotation`. Both are in the world frame.

    A symmetry moves `settings.tolerance_point`, and so changes the error bounds. If the equivalent pose is not within
    the tolerance, or would change the light, `detection` is returned unchanged.
    """
    pose = part.to_cad_pose(Pose(rotation, detection.pose.apply(part.centre)))
    covariance = translate_covariance(detection.covariance, pose.translation - detection.pose.translation)
    equivalent = replace(detection, pose=pose, covariance=covariance)
    if settings.tolerance_point is None:
        return equivalent
    decided = add_pose_uncertainty(transform_detection(equivalent, world_from_camera.inverse()), part, settings, {})
    if decided.figures["tolerance_probability"] < CONFIDENCE or decided.light != detection.light:
        return detection
    return transform_detection(decided, world_from_camera)
