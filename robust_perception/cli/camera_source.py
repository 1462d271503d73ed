"""Option values that name a file, BAG or BAG:TOPIC: a calibration, or a depth image."""

from pathlib import Path

from robust_perception.array_types import Float32Array
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.io.calibration import load_camera
from robust_perception.io.depth import read_depth

BAG_SUFFIXES = (".mcap", ".db3", ".zstd", ".bag")


def load_camera_source(source: Path, rectified: bool) -> Camera:
    if not (bag_source := _parse_bag_source(source)):
        return load_camera(source, rectified)
    from robust_perception.replay.bag_camera import read_camera_from_bag  # Importing rosbags is slow.

    return read_camera_from_bag(bag_source[0], rectified, bag_source[1])


def load_depth_source(source: Path, scale: float | None) -> Float32Array:
    """Return a depth file, or the first depth image of a bag, in metres."""
    if not (bag_source := _parse_bag_source(source)):
        return read_depth(source, scale)
    if scale is not None:
        raise InputError("--depth-scale applies to a depth file, not to a bag. Omit it.")
    from robust_perception.replay.bag_camera import read_depth_from_bag  # Importing rosbags is slow.

    return read_depth_from_bag(*bag_source)


def _parse_bag_source(source: Path) -> tuple[Path, str] | None:
    """Return the bag's path and the topic, which may be empty; None if `source` is not a bag."""
    path, topic = source, ""
    if not source.exists() and ":" in str(source):
        path_text, _, topic = str(source).rpartition(":")
        path = Path(path_text)
    return (path, topic) if path.is_dir() or path.suffix in BAG_SUFFIXES else None
