"""A camera's calibration, or one of its depth images, from a bag."""

from pathlib import Path

from robust_perception.array_types import Float32Array
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.io.calibration import convert_camera_info
from robust_perception.io.depth import decode_compressed_depth, decode_depth_image
from robust_perception.replay.bag_reader import Bag, deserialize_record
from robust_perception.replay.camera_selection import IMAGE_TYPES, is_depth_topic, read_first_message
from robust_perception.workcell.topics import CAMERA_INFO_TYPE


def read_camera_from_bag(path: Path, rectified: bool = False, topic: str = "") -> Camera:
    """Return the first valid calibration on `topic`, which may be empty if the bag has one CameraInfo topic."""
    with Bag(path) as bag:
        candidates = bag.find_topics([CAMERA_INFO_TYPE], topic)
        if len(candidates) != 1:
            available_topics = ", ".join(bag.find_topics([CAMERA_INFO_TYPE])) or "none"
            raise InputError(
                f"The CameraInfo topics of {path} are: {available_topics}. "
                f"Select one with --camera {path}:TOPIC, or give a calibration file."
            )
        error_message = "No message is readable. Record the bag again."
        for camera_info in filter(None, map(deserialize_record, bag.read_records(candidates))):
            try:
                return convert_camera_info(camera_info, rectified)
            except InputError as error:
                error_message = str(error)
        raise InputError(f"{path}, topic {candidates[0]}: {error_message}")


def read_depth_from_bag(path: Path, topic: str = "") -> Float32Array:
    """Return the first depth image on `topic`, which may be empty if the bag has one depth image topic."""
    with Bag(path) as bag:
        depth_topics = [name for name in bag.find_topics(IMAGE_TYPES) if is_depth_topic(bag, name)]
        candidates = bag.find_topics(IMAGE_TYPES, topic) if topic else depth_topics
        if len(candidates) != 1 or (message := read_first_message(bag, candidates[0])) is None:
            raise InputError(
                f"The depth image topics of {path} are: {', '.join(depth_topics) or 'none'}. "
                f"Select one with --depth {path}:TOPIC, or give a depth file."
            )
    return decode_depth_image(message) if hasattr(message, "encoding") else decode_compressed_depth(message)
