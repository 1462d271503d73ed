"""Groups the messages of the input topics by stamp: an image with its depth, and the frames of several cameras."""

import json
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from robust_perception.errors import InputError
from robust_perception.workcell.configuration import CellSettings
from robust_perception.workcell.report import DepthFrame, Frame, FrameRejectedError, FrameSet
from robust_perception.workcell.stamps import SECOND_NS, get_stamp_ns, to_nanoseconds
from robust_perception.workcell.topics import CAMERAS_TOPIC, get_camera_info_topic, is_rectified

MAX_QUEUE_LENGTH = 128  # Messages per topic: bounds the memory if another topic is silent.
MAX_OFFSET_PERIODS = 0.6  # Half a period, plus jitter. A frame with a larger offset belongs to the adjacent set.


@dataclass(frozen=True)
class CameraTopics:
    """The input topics of one camera. `image` is empty if it delivers only depth, which `camera_info` then describes.

    `depth` is empty if unused. `rectified` None means the parameter `rectified`.
    """

    image: str
    camera_info: str
    depth: str = ""
    depth_info: str = ""
    rectified: bool | None = None

    @property
    def name(self) -> str:
        """The topic whose messages start a frame."""
        return self.image or self.depth


def make_camera_topics(image: str, depth: str = "") -> CameraTopics:
    """Derive the CameraInfo topics and `rectified` from the topic names, by image_transport's conventions."""
    depth_info = get_camera_info_topic(depth) if depth else ""
    return CameraTopics(image, get_camera_info_topic(image or depth), depth, depth_info, is_rectified(image or depth))


def format_cameras(cameras: Sequence[CameraTopics]) -> str:
    return json.dumps([asdict(camera) for camera in cameras])


def parse_cameras(text: str) -> list[CameraTopics]:
    try:
        return [CameraTopics(**fields) for fields in json.loads(text)]
    except (ValueError, TypeError):
        raise InputError(f"{CAMERAS_TOPIC} does not contain the node's input topics. Name the topics.") from None


@dataclass(frozen=True, eq=False)
class _Entry:
    message: Any
    stamp_ns: int
    arrival_ns: int
    queue_time_ns: int  # On the clock of the timeouts.
    camera_info: Any | None  # The latest at the arrival.
    error: FrameRejectedError | None
    period_ns: float  # Since the previous stamp of its topic; infinite if there is none.


class _MessageQueue:
    """The recent messages of one image or depth topic, in order of arrival."""

    def __init__(self, info_topic: str) -> None:
        self.info_topic = info_topic
        self.entries = deque[_Entry](maxlen=MAX_QUEUE_LENGTH)
        self.last_stamp_ns: int | None = None
        self.has_timed_out = False  # Since its last message.
        self._period_ns = math.inf
        self._is_newest_paired = False

    def append(self, entry: _Entry) -> None:
        self._period_ns = entry.period_ns
        self.last_stamp_ns = entry.stamp_ns
        self.has_timed_out = False
        self._is_newest_paired = False
        self.entries.append(entry)

    def mark_paired(self, message: Any) -> None:
        """Drop the entries before `message`: no later image is nearer to them, and a cloud can be 100 MB."""
        for _ in range(next((index for index, entry in enumerate(self.entries) if entry.message is message), 0)):
            self.entries.popleft()
        self._is_newest_paired |= bool(self.entries) and self.entries[-1].message is message

    def drop_expired(self, min_queue_time_ns: float) -> None:
        """The newest entry stays until it is paired, because retransmission can delay its image by seconds."""
        min_entry_count = 0 if self._is_newest_paired else 1
        while len(self.entries) > min_entry_count and self.entries[0].queue_time_ns < min_queue_time_ns:
            self.entries.popleft()

    def find_nearest(self, stamp_ns: int, tolerance_ns: float) -> tuple[_Entry | None, bool]:
        """Return the nearest entry within the tolerance, and whether no later message is expected to be nearer."""
        candidates = [entry for entry in reversed(self.entries) if abs(entry.stamp_ns - stamp_ns) <= tolerance_ns]
        nearest = min(candidates, key=lambda entry: abs(entry.stamp_ns - stamp_ns), default=None)
        if self.last_stamp_ns is None:
            return None, False
        if nearest:
            return nearest, stamp_ns - self.last_stamp_ns <= self._period_ns / 2
        return None, self.last_stamp_ns > stamp_ns + tolerance_ns


class FrameSynchronizer:
    """Each message on a camera's first topic is in exactly one FrameSet. A depth message may serve several images.

    A set waits up to `sync_timeout` for its other messages. If `is_live`, it does not wait again for a camera that
    has timed out and is still silent.
    """

    def __init__(self, cameras: Sequence[CameraTopics], settings: CellSettings, is_live: bool = False) -> None:
        self.cameras = tuple(cameras)
        self.camera_infos: dict[str, Any] = {}  # The latest, by topic.
        self._settings = settings
        self._is_live = is_live
        self._timeout_ns = to_nanoseconds(settings.sync_timeout)
        self._last_complete_time_ns = -math.inf
        self._queues = {camera.name: _MessageQueue(camera.camera_info) for camera in cameras}
        self._depth_queues = {
            camera.depth: _MessageQueue(camera.depth_info) for camera in cameras if camera.image and camera.depth
        }

    @property
    def topics(self) -> list[str]:
        queues = self._queues | self._depth_queues
        return [topic for topic in dict.fromkeys([*queues, *(queue.info_topic for queue in queues.values())]) if topic]

    def add_message(
        self,
        topic: str,
        message: Any,
        arrival_ns: int,
        error: FrameRejectedError | None = None,
        queue_time_ns: int | None = None,
    ) -> None:
        """Store a message of `topics`. `queue_time_ns` is on the clock of `pop_frame_sets`; default: `arrival_ns`."""
        queue = self._queues.get(topic) or self._depth_queues.get(topic)
        if queue is None:
            self.camera_infos[topic] = message
            return
        queue_time_ns = arrival_ns if queue_time_ns is None else queue_time_ns
        camera_info = self.camera_infos.get(queue.info_topic)
        stamp_ns = get_stamp_ns(message)
        last_stamp_ns = queue.last_stamp_ns
        period_ns = stamp_ns - last_stamp_ns if last_stamp_ns is not None and stamp_ns > last_stamp_ns else math.inf
        queue.append(_Entry(message, stamp_ns, arrival_ns, queue_time_ns, camera_info, error, period_ns))

    def pop_frame_sets(self, now_ns: float) -> list[FrameSet]:
        """Return the sets that are complete, cannot be completed, or have timed out at `now_ns`."""
        frame_sets = []
        while oldest_entries := [queue.entries[0] for queue in self._queues.values() if queue.entries]:
            frame_set = self._pop_frame_set(min(oldest_entries, key=lambda entry: entry.queue_time_ns), now_ns)
            if frame_set is None:
                break
            frame_sets.append(frame_set)
        for queue in self._depth_queues.values():
            queue.drop_expired(now_ns - 2 * self._timeout_ns)
        return frame_sets

    def _pop_frame_set(self, anchor: _Entry, now_ns: float) -> FrameSet | None:
        """Return the set around `anchor`, or None while it waits for a message."""
        tolerance_ns = min(to_nanoseconds(self._settings.sync_tolerance), MAX_OFFSET_PERIODS * anchor.period_ns)
        is_final = True
        members = []
        missing_cameras = []
        for camera_index, camera in enumerate(self.cameras):
            queue = self._queues[camera.name]
            is_anchor = bool(queue.entries) and queue.entries[0] is anchor
            entry, is_entry_final = (anchor, True) if is_anchor else queue.find_nearest(anchor.stamp_ns, tolerance_ns)
            if entry:
                frame, is_frame_final = self._make_frame(camera, entry)
                members.append((queue, entry, replace(frame, camera_index=camera_index)))
                is_final &= is_entry_final and is_frame_final
            else:
                missing_cameras.append(camera.name)
                is_final &= is_entry_final or (self._is_live and queue.has_timed_out)
        if not is_final and now_ns - anchor.queue_time_ns <= self._timeout_ns:
            return None
        for queue, entry, frame in members:
            queue.entries.remove(entry)
            depth_queue = self._depth_queues.get(self.cameras[frame.camera_index].depth)
            if depth_queue and frame.depth:
                depth_queue.mark_paired(frame.depth.message)
        for name in missing_cameras:
            self._queues[name].has_timed_out |= not is_final
        frames = tuple(frame for _, _, frame in members)
        if not missing_cameras and not any(frame.error and frame.error.code == "no_depth" for frame in frames):
            self._last_complete_time_ns = anchor.queue_time_ns
            return FrameSet(frames)
        is_transient = is_final and anchor.queue_time_ns - self._last_complete_time_ns <= self._timeout_ns
        return FrameSet(frames, tuple(missing_cameras), is_transient)

    def _make_frame(self, camera: CameraTopics, entry: _Entry) -> tuple[Frame, bool]:
        """Return the frame of `entry`, and whether no further message is expected for it."""
        camera_info = entry.camera_info or self.camera_infos.get(camera.camera_info)
        frame = Frame(entry.message, camera_info, entry.error, entry.arrival_ns, None, camera.name, camera.rectified)
        is_final = camera_info is not None or entry.error is not None
        if not camera.image:
            return replace(frame, image=None, depth=DepthFrame(entry.message, camera_info)), is_final
        if not camera.depth or entry.error:
            return frame, is_final
        queue = self._depth_queues[camera.depth]
        depth_entry, is_depth_final = queue.find_nearest(entry.stamp_ns, to_nanoseconds(self._settings.depth_tolerance))
        if depth_entry is None:
            return replace(frame, error=_make_depth_error(camera.depth, queue, entry)), is_final and is_depth_final
        depth_info = depth_entry.camera_info or self.camera_infos.get(camera.depth_info)
        depth = DepthFrame(depth_entry.message, depth_info, is_rectified(camera.depth))
        is_depth_final &= depth_info is not None or depth.is_point_cloud
        return replace(frame, depth=depth, error=depth_entry.error), is_final and is_depth_final


def _make_depth_error(topic: str, queue: _MessageQueue, image: _Entry) -> FrameRejectedError:
    if queue.last_stamp_ns is None:
        return FrameRejectedError("not_ready", "no_depth", f"No depth has been received on {topic}. Check the topic.")
    stamps_ns = [queue.last_stamp_ns, *(entry.stamp_ns for entry in queue.entries)]
    offset_s = min((stamp_ns - image.stamp_ns for stamp_ns in stamps_ns), key=abs) / SECOND_NS
    message = (
        f"The nearest depth on {topic} is {abs(offset_s):.3f} s {'older' if offset_s < 0 else 'newer'} than the image. "
        "Check the depth stream, or raise depth_tolerance."
    )
    return FrameRejectedError("fault", "no_depth", message)
