"""Bag reading, including truncated bags whose recorder was killed."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import zstandard
from rosbags.serde import SerdeError

from robust_perception.errors import InputError
from robust_perception.replay.bag_layout import read_bag_layout
from robust_perception.replay.storage import Storage, normalize_topic, open_storage
from robust_perception.replay.types import get_typestore
from robust_perception.workcell.stamps import SECOND_NS


class BagRecord(NamedTuple):
    """One CDR-serialised message."""

    topic: str
    message_type: str
    log_time_ns: int
    data: bytes


class CorruptBagError(InputError):
    """Some of the bag's messages could not be read."""


class Bag:
    """A rosbag2 directory, or one MCAP, SQLite or ROS 1 file. `topic_types` maps topic names to message types."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"There is no bag at {path}. Give the directory that `ros2 bag record` created.")
        self.path = path
        self.topic_types: dict[str, str] = {}
        self._layout = read_bag_layout(path)
        self._storages: dict[Path, Storage] = {}
        self._open_errors: list[str] = []
        with ExitStack() as exit_stack:
            for storage_path in self._layout.storage_paths:
                self._add_storage(storage_path, exit_stack)
            if not self.topic_types:
                raise InputError(
                    f"{path} is not a readable bag with messages. {''.join(self._open_errors)}"
                    "Give a rosbag2 directory, or an .mcap, .db3 or .bag file."
                )
            self._exit_stack = exit_stack.pop_all()

    def __enter__(self) -> "Bag":
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def find_topics(self, message_types: Collection[str], requested_topic: str | None = None) -> list[str]:
        """Return the sorted topics with one of `message_types`; only `requested_topic`, if that is given."""
        topics = sorted(topic for topic, message_type in self.topic_types.items() if message_type in message_types)
        return [topic for topic in topics if not requested_topic or topic == normalize_topic(requested_topic)]

    def read_records(self, topics: Collection[str]) -> Iterator[BagRecord]:
        """Yield every readable message on `topics` in recorded order, then raise CorruptBagError if any is missing."""
        errors = list(self._open_errors)
        read_counts = Counter[str]()
        position = "before any message"
        for path, storage in self._storages.items():
            try:
                for topic, log_time_ns, data in storage.read_messages(topics):
                    yield BagRecord(topic, storage.topic_types[topic], log_time_ns, _decompress_message(data))
                    read_counts[topic] += 1
                    position = f"after the message of {log_time_ns / SECOND_NS:.3f} s"
            except Exception as error:  # The readers and their decompressors have no common exception class.
                errors.append(f"{path} is truncated or corrupt: reading stopped {position} ({_format_error(error)}). ")
        for topic in topics:
            if read_counts[topic] < (expected_count := self._layout.message_counts[topic]):
                errors.append(
                    f"{self.path} has {read_counts[topic]} readable messages on {topic}, "
                    f"but its metadata.yaml lists {expected_count}. "
                )
        if errors:
            raise CorruptBagError(f"{''.join(errors)}Copy or record the bag again.")

    def _add_storage(self, path: Path, exit_stack: ExitStack) -> None:
        if not path.exists():
            self._open_errors.append(f"{path} is missing. ")
            return
        try:
            self._storages[path] = open_storage(path, exit_stack)
        except Exception as error:  # As in read_records().
            self._open_errors.append(f"{path} cannot be opened ({_format_error(error)}). ")
            return
        self.topic_types |= self._storages[path].topic_types


def deserialize_record(record: BagRecord) -> Any:
    """Return the rosbags message, or None if the record is corrupt."""
    try:
        return get_typestore().deserialize_cdr(record.data, record.message_type)
    except (SerdeError, KeyError):
        return None


def _decompress_message(data: bytes) -> bytes:
    """Undo rosbag2's compression mode `message`. CDR data never starts with Zstandard's magic number."""
    if data[:4] != zstandard.FRAME_HEADER:
        return data
    return zstandard.ZstdDecompressor().decompressobj().decompress(data)


def _format_error(error: Exception) -> str:
    return str(error) or type(error).__name__
