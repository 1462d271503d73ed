"""The frame sets of a bag, each with the calibrations and the transforms that a live node would have received."""

import json
import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from robust_perception.errors import InputError
from robust_perception.replay.bag_reader import Bag, BagRecord, CorruptBagError, deserialize_record
from robust_perception.replay.camera_selection import TopicSelection, read_first_message, select_cameras
from robust_perception.replay.types import make_message
from robust_perception.workcell import messages
from robust_perception.workcell.configuration import Configuration
from robust_perception.workcell.report import FrameRejectedError, FrameSet
from robust_perception.workcell.stamps import get_stamp_ns, to_nanoseconds
from robust_perception.workcell.synchronizer import FrameSynchronizer
from robust_perception.workcell.topics import CAMERA_INFO_TYPE, IMAGE_TYPE, PARAMETERS_TOPIC, is_rectified
from robust_perception.workcell.transforms import TransformBuffer
from robust_perception.workcell.view_builder import are_transforms_available

TF_TOPICS = ("/tf", "/tf_static")
CORRUPT_IMAGE_ERROR = FrameRejectedError(
    "fault", "bad_image", "The image message in the bag is corrupt. Copy or record the bag again."
)


@dataclass(frozen=True, eq=False)
class RecordedFrameSet:
    frame_set: FrameSet
    configuration: Configuration
    log_time_ns: int


class FrameReader:
    """Iterates over a bag's frame sets. `parameters` are node parameters, and override those on PARAMETERS_TOPIC.

    A set is delayed until TF covers its cameras, and also `required_frames` (target, source) if those are given.
    """

    def __init__(
        self,
        bag: Bag,
        selection: TopicSelection,
        parameters: Mapping[str, Any],
        required_frames: tuple[str, str] | None = None,
    ) -> None:
        self.transforms = TransformBuffer()
        self.cameras = select_cameras(bag, selection, Configuration().with_values(parameters).cell.use_depth)
        if "rectified" in parameters and selection != TopicSelection():
            self.cameras = [replace(camera, rectified=None) for camera in self.cameras]
        self._bag = bag
        self._required_frames = required_frames
        self._parameters = {
            **parameters,
            "use_depth": any(camera.depth for camera in self.cameras),
            "deadline": 0.0,  # A deadline would make the results nondeterministic.
        }
        self._configuration = self._make_configuration(read_first_message(bag, PARAMETERS_TOPIC))
        self._synchronizer = FrameSynchronizer(self.cameras, self._configuration.cell)
        self._last_stamps_ns: dict[str, int] = {}
        self._pending_sets = deque[RecordedFrameSet]()

    def __iter__(self) -> Iterator[RecordedFrameSet]:
        """Yield each set once its transforms are available, or after `transform_timeout` in the bag's log time."""
        for topic in self._bag.find_topics([CAMERA_INFO_TYPE]):
            if topic in self._synchronizer.topics and (camera_info := read_first_message(self._bag, topic)):
                self._synchronizer.add_message(topic, camera_info, 0)  # For the frames that precede it.
        try:
            for record in self._bag.read_records([*self._synchronizer.topics, PARAMETERS_TOPIC, *TF_TOPICS]):
                self._handle_record(record)
                self._enqueue_frame_sets(record.log_time_ns)
                while self._pending_sets and self._is_ready(self._pending_sets[0], record.log_time_ns):
                    yield self._pending_sets.popleft()
        except CorruptBagError:
            yield from self._flush_frame_sets()
            raise
        yield from self._flush_frame_sets()

    def _make_configuration(self, parameters_message: Any | None) -> Configuration:
        recorded_parameters = _parse_parameters(parameters_message) if parameters_message else {}
        default_parameters = {"rectified": is_rectified(self.cameras[0].name)}
        return Configuration().with_values(default_parameters | recorded_parameters | self._parameters)

    def _handle_record(self, record: BagRecord) -> None:
        uses_tf = self._configuration.cell.uses_tf or len(self.cameras) > 1 or self._required_frames
        if record.topic in TF_TOPICS and not uses_tf:
            return
        message = deserialize_record(record)
        if record.topic in self._synchronizer.topics and record.message_type != CAMERA_INFO_TYPE:
            self._add_image(record, message)
        elif message is None:
            return
        elif record.topic == PARAMETERS_TOPIC:
            self._enqueue_frame_sets(math.inf)  # The node records the parameters before each set.
            self._configuration = self._make_configuration(message)
        elif record.topic in TF_TOPICS:
            self.transforms.add_transforms(message.transforms, static=record.topic == "/tf_static")
        else:
            self._synchronizer.add_message(record.topic, message, record.log_time_ns)

    def _add_image(self, record: BagRecord, message: Any | None) -> None:
        """Add an image or depth `message`. None means a corrupt one, whose frame is stamped with the log time."""
        if message is None:
            placeholder = make_message(IMAGE_TYPE, {"header": messages.build_header(record.log_time_ns, "")})
            self._synchronizer.add_message(record.topic, placeholder, record.log_time_ns, CORRUPT_IMAGE_ERROR)
            return
        stamp_ns = get_stamp_ns(message)
        if stamp_ns < self._last_stamps_ns.get(record.topic, 0):
            self.transforms.rewind(stamp_ns)
        self._last_stamps_ns[record.topic] = stamp_ns
        self._synchronizer.add_message(record.topic, message, record.log_time_ns)

    def _enqueue_frame_sets(self, now_ns: float) -> None:
        for frame_set in self._synchronizer.pop_frame_sets(now_ns):
            log_time_ns = max(frame.arrival_ns or 0 for frame in frame_set.frames)
            self._pending_sets.append(RecordedFrameSet(frame_set, self._configuration, log_time_ns))

    def _flush_frame_sets(self) -> Iterator[RecordedFrameSet]:
        self._enqueue_frame_sets(math.inf)
        yield from self._pending_sets

    def _is_ready(self, pending: RecordedFrameSet, now_ns: int) -> bool:
        settings = pending.configuration.cell
        if now_ns - pending.log_time_ns > to_nanoseconds(settings.transform_timeout):
            return True
        if self._required_frames and not self.transforms.can_transform(*self._required_frames, pending.log_time_ns):
            return False
        return are_transforms_available(pending.frame_set, settings, self.transforms)


def read_transform_tree(bag: Bag) -> TransformBuffer:
    """Return every link of the bag's TF as a static transform, with its last value."""
    tree = TransformBuffer()
    for message in filter(None, map(deserialize_record, bag.read_records(TF_TOPICS))):
        tree.add_transforms(message.transforms, static=True)
    return tree


def _parse_parameters(message: Any) -> dict[str, Any]:
    try:
        return dict(json.loads(message.data))
    except (ValueError, TypeError, AttributeError):
        raise InputError(
            f"{PARAMETERS_TOPIC} does not contain the node's parameters as JSON. Record the bag without this topic."
        ) from None
