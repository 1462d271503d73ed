"""The tracker: ids and velocities over a sequence of frames, and local refinement between verifications."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.detection.prepared_model import PreparedModel
from robust_perception.detection.preprocessing import PreprocessedFrame
from robust_perception.detection.roi import compute_roi_mask
from robust_perception.diagnosis.decision import add_reasons
from robust_perception.diagnosis.systematic_errors import ErrorEstimate
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose, translate_covariance
from robust_perception.prediction.model import Model
from robust_perception.results import Detection, Reason, Result
from robust_perception.sensors.view import View
from robust_perception.settings import Settings
from robust_perception.tracking.association import Track, match_tracks, select_equivalent_pose
from robust_perception.tracking.keyframe import Failure, Keyframe, LocalMeasurement, Location, TrackedFrame
from robust_perception.tracking.motion import Motion
from robust_perception.tracking.window import WindowSource
from robust_perception.verification.verifier import VerifiedInstance
from robust_perception.verification.view_association import ViewInstance
from robust_perception.verification.view_search import IndexedPoses

MAX_TRACK_AGE_FRAMES = 30  # A track survives this many frames without a detection, e.g. while the arm occludes it.
MAX_TRACK_COUNT = 4096  # Bounds the memory if the stamps never advance.
MIN_RETAINED_SCORE = 0.5  # A less probable part that local refinement cannot hold waits for the next verification.
SEARCH_LIMIT_NAMES = ("roi", "deadline", "threads")  # The settings that a verified light does not depend on.
CHANGED_REASON = Reason(
    "appearance_changed",
    "The part's image changed abruptly while it was tracked: it may have been swapped for a similar part, or covered. "
    "Wait for the next full search, or lower follow.",
)


class VerifiedFrame(NamedTuple):
    result: Result
    instances: dict[Detection, VerifiedInstance]  # Of each detection. Empty if several views were fused.
    frame_reasons: list[Reason]
    settings: Settings


class RefinedFrame(NamedTuple):
    detections: list[Detection]
    frame_reasons: list[Reason]
    next_view: Pose | None


class SeedPoses(NamedTuple):
    model_groups: list[Sequence[PreparedModel]]
    poses: list[IndexedPoses]  # for each group, in the rectified frame


@dataclass(frozen=True, eq=False)
class _FollowedPart:
    frame: PreprocessedFrame  # in which it was verified
    score: float
    alternatives: list[tuple[Model, Pose]]  # Its own pose and its rivals', in its centred frame.
    keyframe: Keyframe | None  # None if it cannot be refined locally


class Tracker:
    """For each frame, call `start_frame`, then `refine_parts`, and if that gives no result, `update_tracks`."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.tracks: dict[int, Track] = {}  # By id.
        # On the odds of a similar part, from the last full search, which also saw the parts that are not followed.
        self.prior_factor = 1.0
        self._parts = {part.name: part for part in parts}
        self._id_counter = count()
        self._frame_index = 0
        self._time = -math.inf
        self._age_frames = 0  # since the last full search
        self._verified: VerifiedFrame | None = None
        self._followed: dict[int, _FollowedPart] = {}
        self._changed_ids: set[int] = set()  # The greens that have changed abruptly since the last full search.
        # Of the current frame:
        self._frame: TrackedFrame | None = None
        self._predicted_poses: dict[int, Pose] = {}  # world_from_part
        self._locations: dict[int, tuple[WindowSource, Location]] = {}

    def clear(self) -> None:
        """Delete all tracks. Their ids are not reused."""
        self.tracks = {}
        self._time = -math.inf
        self.stop_following()

    def stop_following(self) -> None:
        """Keep the ids, but search the next frame in full."""
        self._followed = {}
        self._verified = None

    def start_frame(self, views: Sequence[View], stamp_s: float | None, distortion: ErrorEstimate | None) -> None:
        """Predict each track's pose, and look for the followed parts around their predictions."""
        self._advance_time(stamp_s)
        self._predicted_poses = {key: track.motion.predict_pose(self._time) for key, track in self.tracks.items()}
        self._locations = {}
        if len(views) > 1 or not self._is_same_sensor(views[0]):
            self.stop_following()
        view = views[0]
        pinhole_from_world = view.camera.lens_from_camera @ view.world_from_camera.inverse()
        self._frame = TrackedFrame(view, pinhole_from_world, pinhole_from_world.inverse(), distortion)
        self._followed = {key: followed for key, followed in self._followed.items() if key in self.tracks}
        self._locate_parts(self._frame)

    def is_full_search_due(self, settings: Settings) -> bool:
        return not self._followed or self._age_frames + 1 >= settings.follow

    def refine_parts(self, settings: Settings) -> RefinedFrame | None:
        """Measure each followed part locally. Returns None if any of them has to be verified again."""
        assert self._frame is not None
        assert self._verified is not None
        keyframes = {key: followed.keyframe for key, followed in self._followed.items() if followed.keyframe}
        outcomes = {
            track_id: keyframes[track_id].measure_part(source, location, self._frame)
            for track_id, (source, location) in self._locations.items()
            if self._is_in_roi(source, location.pose, settings)
        }
        self._changed_ids |= {track_id for track_id, outcome in outcomes.items() if outcome is Failure.CHANGED}
        measurements = {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, LocalMeasurement)}
        if (
            len(measurements) < max(len(outcomes), 1)
            or any(not each.keyframe and each.score >= MIN_RETAINED_SCORE for each in self._followed.values())
            or _get_light_settings(settings) != _get_light_settings(self._verified.settings)
        ):
            return None
        for track_id, measurement in measurements.items():
            self._add_measurement(track_id, keyframes[track_id].model.part, measurement.pose, measurement.covariance)
        self._age_frames += 1
        detections = [each.detection for each in measurements.values()]
        return RefinedFrame(detections, self._verified.frame_reasons, self._move_next_view(detections, keyframes))

    def predict_seeds(self, model_groups: Sequence[Sequence[PreparedModel]]) -> SeedPoses:
        """Return the poses of the followed parts and of their rivals in the current frame."""
        assert self._frame is not None
        poses = [
            (model, (self._frame.pinhole_from_world @ self._predicted_poses[track_id] @ part_from_alternative).matrix)
            for track_id, followed in self._followed.items()
            for model, part_from_alternative in followed.alternatives
        ]
        seeds = SeedPoses([], [])
        for group in model_groups:
            indices = {prepared.model: index for index, prepared in enumerate(group)}
            rows = [
                (indices[model], pose) for model, pose in poses if model in indices and pose[2, 3] > model.mesh.radius
            ]
            if rows:
                seeds.model_groups.append(group)
                seeds.poses.append((np.array([index for index, _ in rows]), np.array([pose for _, pose in rows])))
        return seeds

    def update_tracks(self, verified: VerifiedFrame, is_full_search: bool) -> Result:
        """Return the verified result with ids, each part in the symmetric equivalent nearest to its last pose."""
        assert self._frame is not None
        if is_full_search:
            self._changed_ids = set()
            self.prior_factor = max((each.prior_factor for each in verified.instances.values()), default=1.0)
        detections = self._assign_ids(verified.result.detections, verified.settings)
        self._age_frames = 0 if is_full_search else self._age_frames + 1
        self.stop_following()
        if verified.settings.follow > 1 and verified.instances:
            self._verified = verified
            for original, (track_id, detection) in zip(verified.result.detections, detections.items(), strict=True):
                instance = ViewInstance.from_verified(
                    0, verified.instances[original], self._frame.view.world_from_camera
                )
                self._followed[track_id] = self._follow_part(detection, instance)
        return replace(verified.result, detections=tuple(detections.values()))

    def _advance_time(self, stamp_s: float | None) -> None:
        """A repeated stamp is another search of the same frame, which ages no track."""
        time = self._frame_index + 1 if stamp_s is None else stamp_s
        self._frame_index += time != self._time
        self._time = time
        tracks = list(self.tracks.items())[-MAX_TRACK_COUNT:]
        oldest_index = self._frame_index - MAX_TRACK_AGE_FRAMES
        self.tracks = {track_id: track for track_id, track in tracks if track.last_frame_index >= oldest_index}

    def _is_same_sensor(self, view: View) -> bool:
        if self._frame is None:
            return False
        last = self._frame.view
        shapes = {None if each.image is None else np.shape(each.image) for each in (view, last)}
        return len(shapes) == 1 and (view.depth is None) == (last.depth is None) and view.camera == last.camera

    def _locate_parts(self, frame: TrackedFrame) -> None:
        """Replace the predictions of the followed parts by their locations, and stop following those out of view."""
        sources: dict[PreprocessedFrame, WindowSource] = {}
        for track_id, followed in list(self._followed.items()):
            if followed.keyframe is None:
                continue
            if followed.frame not in sources:
                sources[followed.frame] = WindowSource.from_view(frame.view, followed.frame)
            source = sources[followed.frame]
            location = followed.keyframe.locate_part(source, frame.pinhole_from_world @ self._predicted_poses[track_id])
            if location is None:
                del self._followed[track_id]
                continue
            self._locations[track_id] = source, location
            if location.is_shifted:
                self._predicted_poses[track_id] = frame.world_from_pinhole @ location.pose

    @staticmethod
    def _is_in_roi(source: WindowSource, pose: Pose, settings: Settings) -> bool:
        """Whether the part's centre is inside the image and `settings.roi`."""
        image = source.frame.refinement_image
        x, y, z = pose.translation.tolist()
        u, v = image.pinhole.focal * x / z + image.pinhole.cx, image.pinhole.focal * y / z + image.pinhole.cy
        is_inside = 0 <= u < image.pinhole.width and 0 <= v < image.pinhole.height
        return is_inside and bool(compute_roi_mask(settings.roi, source.frame.camera, image, pose.translation[None])[0])

    def _assign_ids(self, detections: Sequence[Detection], settings: Settings) -> dict[int, Detection]:
        assert self._frame is not None
        parts = [self._parts[detection.part] for detection in detections]
        poses = [(part, part.to_centered_pose(each.pose)) for part, each in zip(parts, detections, strict=True)]
        matches = match_tracks(poses, self.tracks, self._predicted_poses)
        world_from_camera = self._frame.view.world_from_camera
        detections_by_id = {}
        for index, (part, detection) in enumerate(zip(parts, detections, strict=True)):
            if match := matches.get(index):
                detection = select_equivalent_pose(detection, part, match.rotation, world_from_camera, settings)
            track_id = match.track_id if match else next(self._id_counter)
            pose = part.to_centered_pose(detection.pose)
            covariance = translate_covariance(detection.covariance, pose.translation - detection.pose.translation)
            self._add_measurement(track_id, part, pose, covariance)
            if self._changed_ids and not match:  # A changed part gets a new id if its pose is too far from its track.
                self._changed_ids.add(track_id)
            if track_id in self._changed_ids:
                detection = add_reasons(detection, [CHANGED_REASON])
            detections_by_id[track_id] = replace(detection, track_id=track_id)
        return detections_by_id

    def _add_measurement(self, track_id: int, part: Part, pose: Pose, covariance: FloatArray) -> None:
        if track := self.tracks.get(track_id):
            motion = track.motion.add_measurement(pose, covariance, self._time, part.diameter / 2)
        else:
            motion = Motion(pose, covariance, self._time, np.zeros(6))
        self.tracks[track_id] = Track(part, motion, self._frame_index)

    def _follow_part(self, detection: Detection, instance: ViewInstance) -> _FollowedPart:
        assert self._frame is not None
        model = instance.poses[0].model
        frame = instance.verified.context.frame
        part_from_world = model.part.to_centered_pose(detection.pose).inverse()
        alternatives = [(each.model, part_from_world @ each.pose) for each in instance.poses]
        source = WindowSource.from_view(self._frame.view, frame)
        keyframe = Keyframe.from_detection(detection, model, source, self._frame)
        return _FollowedPart(frame, detection.score, alternatives, keyframe)

    def _move_next_view(self, detections: Sequence[Detection], keyframes: Mapping[int, Keyframe]) -> Pose | None:
        """Translate the verified frame's suggestion along with the first yellow part."""
        assert self._verified is not None
        next_view = self._verified.result.next_view
        yellow = next((each for each in detections if each.light == "yellow"), None)
        if next_view is None or yellow is None or yellow.track_id is None:
            return None
        keyframe = keyframes[yellow.track_id]
        center = keyframe.model.part.centre
        displacement = yellow.pose.apply(center) - keyframe.detection.pose.apply(center)
        return Pose(next_view.rotation, next_view.translation + displacement)


def _get_light_settings(settings: Settings) -> dict[str, object]:
    return {name: value for name, value in vars(settings).items() if name not in SEARCH_LIMIT_NAMES}
