"""Replay of one bag."""

from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2

from robust_perception.errors import InputError
from robust_perception.geometry.part import Part
from robust_perception.prediction.model_file import load_model
from robust_perception.recognizer import Recognizer
from robust_perception.replay.bag_reader import Bag, BagRecord
from robust_perception.replay.bag_writer import BagWriter, create_bag
from robust_perception.replay.camera_selection import TopicSelection
from robust_perception.replay.frames import FrameReader
from robust_perception.replay.termination import defer_termination, unwind_on_termination
from robust_perception.replay.types import serialize_message
from robust_perception.visualization.overlay import draw_overlay
from robust_perception.workcell.frame_processor import FrameProcessor
from robust_perception.workcell.reference_frames import PartReferenceFrame
from robust_perception.workcell.report import CameraFrameResult, FrameResult
from robust_perception.workcell.topics import IMAGE_TYPE, Topic, make_result_topics

FrameRecord = dict[str, Any]  # The JSON object of one frame.

MAX_OVERLAY_COUNT = 24  # Per bag, in the HTML report.
OVERLAY_WIDTH_PX = 520  # Two overlays fit side by side in the HTML report.


@dataclass(frozen=True)
class ReplayJob:
    """The inputs of one replay. Paths are absolute, because a worker may have another working directory."""

    name: str  # The bag's path as the user gave it.
    bag_path: Path
    model_paths: tuple[Path, ...]
    parameters: Mapping[str, Any]  # Node parameters.
    topics: TopicSelection = field(default_factory=TopicSelection)
    record_path: Path | None = None  # The output bag.
    record_overlay: bool = False  # Whether the output bag includes the overlay topic.
    collect_overlays: bool = False  # Whether to fill ReplayResult.overlays.


@dataclass
class ReplayResult:
    name: str
    frame_records: list[FrameRecord] = field(default_factory=list)
    reference_frames: dict[str, PartReferenceFrame] = field(default_factory=dict)  # By part name.
    overlays: dict[int, bytes] = field(default_factory=dict)  # JPEG images by frame index.
    error_message: str = ""  # Empty if the whole bag was replayed.


def process_bag_frames(job: ReplayJob) -> Generator[tuple[FrameProcessor, FrameResult, int], None, None]:
    """Yield the processor, the result and the log time in nanoseconds for each frame of the bag."""
    with Bag(job.bag_path) as bag:
        reader = FrameReader(bag, job.topics, job.parameters)
        models = [load_model(path) for path in job.model_paths]
        parts = [model.part for model in models]
        processor = None
        for recorded in reader:
            if processor is None:
                recognizer = Recognizer(models, recorded.configuration.search)
                recognizer.warm_up(recorded.configuration.cell.use_depth)
                processor = FrameProcessor(recognizer, parts, reader.transforms, recorded.configuration)
            processor.configuration = recorded.configuration
            yield processor, processor.process_frame_set(recorded.frame_set), recorded.log_time_ns
        if processor is None:
            raise InputError(f"{job.bag_path} contains no images. Record it while the camera is running.")


def replay_bag(job: ReplayJob, on_frame: Callable[[FrameRecord], None] | None = None) -> ReplayResult:
    """Replay a bag, calling `on_frame` after each frame. An InputError ends the replay and sets `error_message`."""
    result = ReplayResult(job.name)
    writer = None
    topics: list[Topic] = []
    try:
        with unwind_on_termination(), closing(process_bag_frames(job)) as frames, ExitStack() as stack:
            for processor, frame_result, log_time_ns in frames:
                with defer_termination():
                    if job.record_path and writer is None:
                        writer = stack.enter_context(create_bag(job.record_path))
                        topics = _select_recorded_topics(job, processor.parts)
                    if writer:
                        _write_messages(writer, topics, frame_result, log_time_ns)
                result.reference_frames = processor.reference_frames
                result.frame_records.append({**frame_result.to_json(), "bag": job.name})
                if job.collect_overlays and frame_result.camera_result and _needs_overlay(result):
                    frame_index = len(result.frame_records) - 1
                    result.overlays[frame_index] = _encode_overlay(frame_result.camera_result, processor.parts)
                if on_frame:
                    on_frame(result.frame_records[-1])
    except InputError as error:
        result.error_message = str(error)
    return result


def _select_recorded_topics(job: ReplayJob, parts: Mapping[str, Part]) -> list[Topic]:
    return [topic for topic in make_result_topics(parts) if job.record_overlay or topic.message_type != IMAGE_TYPE]


def _write_messages(writer: BagWriter, topics: list[Topic], frame_result: FrameResult, log_time_ns: int) -> None:
    for topic in topics:
        if (fields := topic.build_message(frame_result)) is not None:
            data = serialize_message(topic.message_type, fields)
            writer.write(BagRecord(topic.name.replace("~", "/recognizer"), topic.message_type, log_time_ns, data))


def _needs_overlay(result: ReplayResult) -> bool:
    """Return whether the latest frame gets an overlay: the first one does, and each whose status has changed."""
    if not result.overlays:
        return True
    previous_status, status = (
        [detection["light"] for detection in record["detections"]] or record["reasons"][:1]
        for record in result.frame_records[-2:]
    )
    return len(result.overlays) < MAX_OVERLAY_COUNT and status != previous_status


def _encode_overlay(camera_result: CameraFrameResult, parts: Mapping[str, Part]) -> bytes:
    """Return the overlay as a JPEG image that is OVERLAY_WIDTH_PX wide."""
    overlay = draw_overlay(camera_result.image, camera_result.camera, camera_result.result, parts)
    height_px = max(round(OVERLAY_WIDTH_PX * overlay.shape[0] / overlay.shape[1]), 1)
    thumbnail = cv2.resize(overlay, (OVERLAY_WIDTH_PX, height_px), interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", thumbnail)[1].tobytes()
