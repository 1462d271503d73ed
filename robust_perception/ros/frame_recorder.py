"""Records the last triggered frames as a bag, with everything that `replay` needs to reproduce their results."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from rclpy import serialization

from robust_perception.errors import InputError
from robust_perception.replay.bag_reader import BagRecord
from robust_perception.replay.bag_writer import replace_bag
from robust_perception.replay.types import serialize_message
from robust_perception.ros.conversion import get_type_name
from robust_perception.workcell import messages
from robust_perception.workcell.configuration import Configuration, NodeSettings
from robust_perception.workcell.report import Frame, FrameResult, FrameSet
from robust_perception.workcell.synchronizer import CameraTopics, format_cameras
from robust_perception.workcell.topics import CAMERAS_TOPIC, PARAMETERS_TOPIC, STRING_TYPE, TF_MESSAGE_TYPE

MAX_EXTRA_FRAME_SET_COUNT = 32  # Beyond keep_frames, for the gathered views that the kept results depend on.


class _RecordedFrameSet(NamedTuple):
    records: list[BagRecord]
    uses_earlier_views: bool


class FrameRecorder:
    """Each activation writes a new bag, so that a restart does not overwrite the frames recorded before it."""

    def __init__(self, settings: NodeSettings) -> None:
        directory = Path(settings.keep_directory).expanduser()
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"keep_directory cannot be created: {error}. Give a writable directory.") from None
        self._directory = directory
        self._max_count = settings.keep_frames
        self.start_bag()

    def start_bag(self) -> None:
        name = f"looks_{time.strftime('%Y%m%d_%H%M%S')}_{os.getpid()}"
        paths = (self._directory / (f"{name}_{index}" if index else name) for index in count())
        self._bag_path = next(path for path in paths if not path.exists())
        self._frame_sets: list[_RecordedFrameSet] = []

    def record_frame_set(
        self,
        frame_set: FrameSet,
        cameras: Sequence[CameraTopics],
        frame_result: FrameResult,
        configuration: Configuration,
    ) -> None:
        """Rewrite the bag with `frame_set` appended. Frames without a CameraInfo are skipped."""
        frames = sorted((frame for frame in frame_set.frames if frame.camera_info), key=_get_arrival_ns)
        if not frames:
            return
        fields_by_topic = {
            CAMERAS_TOPIC: (STRING_TYPE, {"data": format_cameras(cameras)}),
            PARAMETERS_TOPIC: (STRING_TYPE, {"data": json.dumps(configuration.get_result_parameters())}),
        }
        for topic, static in (("/tf_static", True), ("/tf", False)):
            if histories := [history for history in frame_result.transform_histories if history.is_static == static]:
                fields_by_topic[topic] = (TF_MESSAGE_TYPE, messages.build_history_message(histories))
        entries = [(topic, name, serialize_message(name, fields)) for topic, (name, fields) in fields_by_topic.items()]

        # Log times increase strictly, so that a reader returns the records in order. An image's is its arrival.
        log_time_ns = self._frame_sets[-1].records[-1].log_time_ns if self._frame_sets else 0
        records = []
        for frame in frames:
            for topic, message in _iterate_messages(frame, cameras[frame.camera_index]):
                entries.append((topic, get_type_name(message), serialization.serialize_message(message)))
            log_time_ns = max(log_time_ns, _get_arrival_ns(frame) - len(entries))
            for topic, message_type, data in entries:
                log_time_ns += 1
                records.append(BagRecord(topic, message_type, log_time_ns, data))
            entries = []
        self._frame_sets.append(_RecordedFrameSet(records, configuration.cell.gather_views))
        self._discard_old_frame_sets()
        replace_bag(self._bag_path, (record for recorded in self._frame_sets for record in recorded.records))

    def _discard_old_frame_sets(self) -> None:
        first_index = max(len(self._frame_sets) - self._max_count, 0)
        min_index = max(first_index - MAX_EXTRA_FRAME_SET_COUNT, 0)
        while first_index > min_index and self._frame_sets[first_index].uses_earlier_views:
            first_index -= 1
        del self._frame_sets[:first_index]


def _get_arrival_ns(frame: Frame) -> int:
    return frame.arrival_ns or frame.stamp_ns


def _iterate_messages(frame: Frame, topics: CameraTopics) -> Iterator[tuple[str, Any]]:
    """Yield (topic, message), with the message that starts the frame last."""
    yield topics.camera_info, frame.camera_info
    if frame.image and frame.depth:
        if frame.depth.camera_info:
            yield topics.depth_info, frame.depth.camera_info
        yield topics.depth, frame.depth.message
    yield topics.name, frame.message
