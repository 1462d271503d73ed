"""Writing MCAP bags for Foxglove and `ros2 bag play`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from rosbags.interfaces import Connection, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import StoragePlugin, Writer, WriterError

from robust_perception.array_types import ImageArray
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.replay.bag_reader import BagRecord
from robust_perception.replay.termination import defer_termination
from robust_perception.replay.types import get_typestore, serialize_message
from robust_perception.workcell import messages
from robust_perception.workcell.stamps import SECOND_NS
from robust_perception.workcell.topics import CAMERA_INFO_TYPE, IMAGE_TYPE

METADATA_VERSION = 8  # The older of the two that rosbags writes, so that more ROS releases can read the bag.
_UNLIMITED_DURATION = QosTime(0, 0)
_LATCHED_QOS = Qos(
    history=QosHistory.KEEP_LAST,
    depth=100,
    reliability=QosReliability.RELIABLE,
    durability=QosDurability.TRANSIENT_LOCAL,
    deadline=_UNLIMITED_DURATION,
    lifespan=_UNLIMITED_DURATION,
    liveliness=QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=_UNLIMITED_DURATION,
    avoid_ros_namespace_conventions=False,
)


class BagWriter:
    """Writes records, and adds each topic's connection on first use."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._connections: dict[str, Connection] = {}

    def write(self, record: BagRecord) -> None:
        if record.topic not in self._connections:
            qos_profiles = [_LATCHED_QOS] if record.topic == "/tf_static" else []
            self._connections[record.topic] = self._writer.add_connection(
                record.topic, record.message_type, typestore=get_typestore(), offered_qos_profiles=qos_profiles
            )
        self._writer.write(self._connections[record.topic], record.log_time_ns, record.data)


@contextmanager
def create_bag(path: Path) -> Iterator[BagWriter]:
    """Create a bag in the directory `path`, which must not exist. Written records persist if the caller raises."""
    try:
        writer = Writer(path, version=METADATA_VERSION, storage_plugin=StoragePlugin.MCAP)  # type: ignore[arg-type]
        writer.open()
    except (WriterError, OSError) as error:
        raise InputError(f"Cannot write a bag at {path}: {error} Give a new directory.") from None
    try:
        yield BagWriter(writer)
    finally:
        with defer_termination():
            writer.close()


def replace_bag(path: Path, records: Iterable[BagRecord]) -> None:
    """Write a bag at `path`. An existing bag is replaced only after the new one is complete."""
    with TemporaryDirectory(prefix=".", dir=path.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        with create_bag(temporary_path) as writer:
            for record in records:
                writer.write(record)
        path.mkdir(exist_ok=True)
        for file_path in sorted(temporary_path.iterdir(), key=lambda item: item.name == "metadata.yaml"):
            file_path.replace(path / file_path.name)


def generate_camera_records(images: Iterable[ImageArray], camera: Camera, frame_id: str) -> Iterator[BagRecord]:
    """Yield the CameraInfo and Image records of a camera that publishes the 8-bit `images` at 1 Hz."""
    for stamp_ns, image in zip(count(SECOND_NS, SECOND_NS), images):
        camera_info_data = serialize_message(CAMERA_INFO_TYPE, messages.build_camera_info(stamp_ns, frame_id, camera))
        yield BagRecord("/camera/camera_info", CAMERA_INFO_TYPE, stamp_ns, camera_info_data)
        image_data = serialize_message(IMAGE_TYPE, messages.build_image(stamp_ns, frame_id, image))
        yield BagRecord("/camera/image_raw", IMAGE_TYPE, stamp_ns + 1, image_data)
