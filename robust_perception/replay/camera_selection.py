"""Which of a bag's topics are the cameras' images, depth and calibrations."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from robust_perception.errors import InputError
from robust_perception.replay.bag_reader import Bag, CorruptBagError, deserialize_record
from robust_perception.workcell.synchronizer import CameraTopics, parse_cameras
from robust_perception.workcell.topics import (
    CAMERA_INFO_TYPE,
    CAMERAS_TOPIC,
    COMPRESSED_IMAGE_TYPE,
    IMAGE_TYPE,
    POINT_CLOUD_TYPE,
    get_camera_info_topic,
    is_rectified,
)

IMAGE_TYPES = (IMAGE_TYPE, COMPRESSED_IMAGE_TYPE)
NO_TOPIC = "none"  # As an image or depth topic: the camera has no such input.


@dataclass(frozen=True)
class TopicSelection:
    """The topics that the user named. Entry i of each tuple belongs to camera i."""

    image_topics: tuple[str, ...] = ()
    info_topics: tuple[str, ...] = ()
    depth_topics: tuple[str, ...] = ()


def select_cameras(bag: Bag, selection: TopicSelection, use_depth: bool = False) -> list[CameraTopics]:
    """Return the named cameras, else those of the node that recorded the bag, else the bag's only camera.

    Depth is used only if its topic is named, or if `use_depth` is set and the bag has one depth topic.
    """
    if selection == TopicSelection() and (message := read_first_message(bag, CAMERAS_TOPIC)):
        return parse_cameras(message.data)
    rows = list(zip_longest(selection.image_topics, selection.info_topics, selection.depth_topics, fillvalue=""))
    cameras = []
    for image_topic, info_topic, depth_topic in rows or [("", "", "")]:
        has_depth = depth_topic != NO_TOPIC and (bool(depth_topic) or use_depth)
        depth = _select_depth_topic(bag, depth_topic) if has_depth else ""
        cameras.append(_select_camera(bag, image_topic, info_topic, depth))
    depth_topics = [camera.depth for camera in cameras if camera.depth]
    if len({camera.name for camera in cameras}) < len(cameras) or len(set(depth_topics)) < len(depth_topics):
        raise InputError("Two cameras have the same topic. Give --image-topic and --depth-topic once for each camera.")
    return [replace(cameras[0], rectified=None), *cameras[1:]]


def read_first_message(bag: Bag, topic: str) -> Any | None:
    """Return the first readable message on `topic`. The replay itself reports a corrupt bag."""
    if topic in bag.topic_types:
        with suppress(CorruptBagError):
            return next(filter(None, map(deserialize_record, bag.read_records([topic]))), None)
    return None


def _select_camera(bag: Bag, image_topic: str, info_topic: str, depth_topic: str) -> CameraTopics:
    image_topics = bag.find_topics(IMAGE_TYPES, image_topic)
    if not image_topic:
        image_topics = [topic for topic in image_topics if topic != depth_topic and not is_depth_topic(bag, topic)]
    if depth_topic and (image_topic == NO_TOPIC or not (image_topic or image_topics)):
        _, camera_info = _select_calibrated_topic(bag, [depth_topic], info_topic)
        return CameraTopics("", camera_info, depth_topic, camera_info, is_rectified(depth_topic))
    image, camera_info = _select_calibrated_topic(bag, image_topics, info_topic)
    depth_info = ""
    if depth_topic and bag.topic_types[depth_topic] != POINT_CLOUD_TYPE:
        _, depth_info = _select_calibrated_topic(bag, [depth_topic], "")
    return CameraTopics(image, camera_info, depth_topic, depth_info, is_rectified(image))


def _select_calibrated_topic(bag: Bag, candidates: list[str], info_topic: str) -> tuple[str, str]:
    """Return one of `candidates` and its CameraInfo topic. Of one camera's, raw and uncompressed are preferred."""
    info_candidates = bag.find_topics([CAMERA_INFO_TYPE], info_topic)
    if len(candidates) == len(info_candidates) == 1:
        return candidates[0], info_candidates[0]
    calibrated_topics = [topic for topic in candidates if get_camera_info_topic(topic) in info_candidates]
    if len(set(map(get_camera_info_topic, calibrated_topics))) == 1:
        topic = min(calibrated_topics, key=lambda name: (is_rectified(name), bag.topic_types[name] != IMAGE_TYPE))
        return topic, get_camera_info_topic(topic)
    image_topics = bag.find_topics(IMAGE_TYPES)
    info_topics = bag.find_topics([CAMERA_INFO_TYPE])
    other_topics = sorted(bag.topic_types.keys() - {*image_topics, *info_topics})
    raise InputError(
        f"{bag.path} contains {'several cameras' if calibrated_topics else 'no camera with images and a calibration'}. "
        f"Image topics: {', '.join(image_topics) or 'none'}. CameraInfo topics: {', '.join(info_topics) or 'none'}. "
        f"Other topics: {', '.join(other_topics) or 'none'}. "
        "Select with --image-topic, --depth-topic and --info-topic, or record the missing topic."
    )


def _select_depth_topic(bag: Bag, requested_topic: str) -> str:
    message_types = (*IMAGE_TYPES, POINT_CLOUD_TYPE)
    if requested_topic and (matching_topics := bag.find_topics(message_types, requested_topic)):
        return matching_topics[0]
    depth_topics = [topic for topic in bag.find_topics(message_types) if is_depth_topic(bag, topic)]
    if not requested_topic and len(depth_topics) == 1:
        return depth_topics[0]
    problem = f"has no image or point cloud on {requested_topic}" if requested_topic else "needs --depth-topic"
    raise InputError(f"{bag.path} {problem}. Its depth topics: {', '.join(depth_topics) or 'none'}.")


def is_depth_topic(bag: Bag, topic: str) -> bool:
    """Infrared images are 16UC1 too, so that encoding counts only on a topic that is named depth."""
    if bag.topic_types[topic] == POINT_CLOUD_TYPE:
        return True
    message = read_first_message(bag, topic)
    encoding = getattr(message, "encoding", getattr(message, "format", ""))
    return "compressedDepth" in encoding or encoding == "32FC1" or (encoding.startswith("16UC1") and "depth" in topic)
