"""Readers for the single storage files of a bag: MCAP, SQLite and ROS 1. None of them modifies its file."""

import io
import shutil
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import zstandard
from mcap.reader import SeekingReader
from mcap.records import Channel, Message, Schema
from mcap.stream_reader import StreamReader
from rosbags import rosbag1
from rosbags.serde import SerdeError

from robust_perception.replay.types import get_typestore
from robust_perception.workcell.topics import TF_MESSAGE_TYPE

StoredMessage = tuple[str, int, bytes]  # Topic, log time in nanoseconds, CDR data.

SQLITE_LOG_SUFFIXES = ("-wal", "-journal")
MIN_SHARED_BLOCK_BYTES = 1 << 22


@dataclass(frozen=True)
class Storage:
    """An open storage file. Topic names have a leading slash."""

    topic_types: dict[str, str]
    read_messages: Callable[[Collection[str]], Iterator[StoredMessage]]


class _SharingReader(io.BufferedReader):
    """Returns a large block as a view, so that an MCAP chunk's messages share its memory. A cloud can be 100 MB."""

    def read(self, size: int | None = -1) -> Any:
        data = super().read(size)
        return memoryview(data) if len(data) >= MIN_SHARED_BLOCK_BYTES else data


def open_storage(path: Path, exit_stack: ExitStack) -> Storage:
    """Open a file with a suffix in STORAGE_OPENERS. `exit_stack` closes it and deletes its temporary copies."""
    return STORAGE_OPENERS[path.suffix](path, exit_stack)


def normalize_topic(topic: str) -> str:
    return "/" + topic.lstrip("/")


def _open_compressed(path: Path, exit_stack: ExitStack) -> Storage:
    """Open a decompressed copy. A corrupt input gives a truncated copy, whose reader then reports the position."""
    copy_path = Path(exit_stack.enter_context(TemporaryDirectory()), path.stem)
    with path.open("rb") as source, copy_path.open("wb") as destination, suppress(zstandard.ZstdError):
        zstandard.ZstdDecompressor().copy_stream(source, destination)
    return open_storage(copy_path, exit_stack)


def _open_sqlite(path: Path, exit_stack: ExitStack) -> Storage:
    """A killed recorder leaves its last messages in a log file. Recovery writes to the database, so it uses a copy."""
    log_paths = [path.with_name(path.name + suffix) for suffix in SQLITE_LOG_SUFFIXES]
    log_paths = [log_path for log_path in log_paths if log_path.is_file() and log_path.stat().st_size]
    uri = f"{path.absolute().as_uri()}?immutable=1"
    if log_paths:
        copy_directory = Path(exit_stack.enter_context(TemporaryDirectory()))
        for source_path in (path, *log_paths):
            shutil.copyfile(source_path, copy_directory / source_path.name)
        uri = (copy_directory / path.name).as_uri()
    database = exit_stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
    topic_rows = database.execute("SELECT id, name, type FROM topics").fetchall()
    topics_by_id = {topic_id: normalize_topic(name) for topic_id, name, _ in topic_rows}

    def read_messages(topics: Collection[str]) -> Iterator[StoredMessage]:
        topic_ids = [topic_id for topic_id, topic in topics_by_id.items() if topic in topics]
        placeholders = ", ".join("?" * len(topic_ids))
        query = f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({placeholders}) ORDER BY timestamp"
        for topic_id, log_time_ns, data in database.execute(query, topic_ids):
            yield topics_by_id[topic_id], log_time_ns, data

    return Storage({topics_by_id[topic_id]: message_type for topic_id, _, message_type in topic_rows}, read_messages)


def _open_mcap(path: Path, exit_stack: ExitStack) -> Storage:
    file = exit_stack.enter_context(_SharingReader(io.FileIO(path)))
    summary = None
    with suppress(Exception):  # The index may be corrupt; mcap has no single exception class for that.
        reader = SeekingReader(file, validate_crcs=True)
        summary = reader.get_summary()
    if not (summary and summary.chunk_indexes):
        return _open_unindexed_mcap(path)
    channels = [channel for channel in summary.channels.values() if channel.schema_id in summary.schemas]

    def read_messages(topics: Collection[str]) -> Iterator[StoredMessage]:
        stored_topics = {channel.topic for channel in channels if normalize_topic(channel.topic) in topics}
        for _, channel, message in reader.iter_messages(stored_topics):
            yield normalize_topic(channel.topic), message.log_time, message.data

    topic_types = {normalize_topic(channel.topic): summary.schemas[channel.schema_id].name for channel in channels}
    return Storage(topic_types, read_messages)


def _open_unindexed_mcap(path: Path) -> Storage:
    topic_types = {}
    with suppress(Exception):  # read_messages() raises the error at the corrupt position.
        for message_type, (topic, _, _) in _read_mcap_stream(path):
            topic_types[topic] = message_type

    def read_messages(topics: Collection[str]) -> Iterator[StoredMessage]:
        return (message for _, message in _read_mcap_stream(path) if message[0] in topics)

    return Storage(topic_types, read_messages)


def _open_ros1(path: Path, exit_stack: ExitStack) -> Storage:
    reader = exit_stack.enter_context(rosbag1.Reader(path))
    topic_types = {
        normalize_topic(connection.topic): connection.msgtype.replace("tf/msg/tfMessage", TF_MESSAGE_TYPE)
        for connection in reader.connections
    }

    def read_messages(topics: Collection[str]) -> Iterator[StoredMessage]:
        for topic, log_time_ns, data in _read_ros1_messages(reader, topics):
            yield topic, log_time_ns, _convert_ros1_message(data, topic_types[topic])

    return Storage(topic_types, read_messages)


def _convert_ros1_message(data: bytes, message_type: str) -> bytes:
    """Return the message as CDR. A corrupt message gives empty data, which fails at deserialisation."""
    try:
        return bytes(get_typestore().ros1_to_cdr(data, message_type))
    except SerdeError:
        return b""


def _read_ros1_messages(reader: rosbag1.Reader, topics: Collection[str]) -> Iterator[StoredMessage]:
    connections = [connection for connection in reader.connections if normalize_topic(connection.topic) in topics]
    if not connections:  # rosbags treats an empty filter as "all connections".
        return
    for connection, log_time_ns, data in reader.messages(connections):
        yield normalize_topic(connection.topic), log_time_ns, data


def _read_mcap_stream(path: Path) -> Iterator[tuple[str, StoredMessage]]:
    """Yield each message with its type, reading sequentially and without the index at the file's end."""
    schema_names: dict[int, str] = {}
    channels: dict[int, Channel] = {}
    with path.open("rb") as file:
        for record in StreamReader(file).records:
            if isinstance(record, Schema):
                schema_names[record.id] = record.name
            elif isinstance(record, Channel):
                channels[record.id] = record
            elif isinstance(record, Message):
                channel = channels[record.channel_id]
                yield schema_names[channel.schema_id], (normalize_topic(channel.topic), record.log_time, record.data)


STORAGE_OPENERS = {".mcap": _open_mcap, ".db3": _open_sqlite, ".bag": _open_ros1, ".zstd": _open_compressed}
