"""Bag formats, topic selection and frame synchronisation, without the recogniser."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import yaml
import zstandard
from rosbags import rosbag1
from rosbags.rosbag2 import CompressionMode, StoragePlugin
from rosbags.typesys import Stores, get_typestore
from workcell_fixtures import (
    CAMERA_FRAME_ID,
    SECOND_NS,
    START_NS,
    build_camera_info_fields,
    build_tf_fields,
    make_camera_entries,
    make_pose,
    write_bag,
)

from robust_perception.cli.camera_source import load_camera_source, load_depth_source
from robust_perception.errors import InputError
from robust_perception.replay.bag_reader import Bag, CorruptBagError
from robust_perception.replay.camera_selection import TopicSelection, select_cameras
from robust_perception.replay.frames import FrameReader
from robust_perception.simulation.parts import demo_camera
from robust_perception.workcell.messages import build_depth_image
from robust_perception.workcell.synchronizer import CameraTopics
from robust_perception.workcell.topics import CAMERA_INFO_TYPE, IMAGE_TYPE, STRING_TYPE, TF_MESSAGE_TYPE

INTENSITIES = list(range(12))
IMAGES = [np.full((4, 6), intensity, np.uint8) for intensity in INTENSITIES]


def read_frames(bag_path):
    with Bag(bag_path) as bag:
        return [recorded.frame_set.frames[0] for recorded in FrameReader(bag, TopicSelection(), {})]


def read_intensities(bag_path):
    return [int(frame.image.data[0]) for frame in read_frames(bag_path)]


@pytest.mark.parametrize(
    "storage, compression",
    [
        (StoragePlugin.MCAP, None),
        (StoragePlugin.MCAP, CompressionMode.STORAGE),
        (StoragePlugin.MCAP, CompressionMode.FILE),
        (StoragePlugin.SQLITE3, None),
        (StoragePlugin.SQLITE3, CompressionMode.MESSAGE),
        (StoragePlugin.SQLITE3, CompressionMode.FILE),
    ],
)
def test_reads_every_storage_and_compression(tmp_path, storage, compression):
    bag_path = write_bag(tmp_path / "bag", make_camera_entries(IMAGES), storage, compression)
    assert read_intensities(bag_path) == INTENSITIES


@pytest.mark.parametrize("storage, suffix", [(StoragePlugin.MCAP, "mcap"), (StoragePlugin.SQLITE3, "db3")])
def test_reads_a_split_bag_with_and_without_metadata(tmp_path, storage, suffix):
    entries = make_camera_entries(IMAGES)
    split_directory = tmp_path / "split"
    split_directory.mkdir()
    file_names = [f"split_{index}.{suffix}" for index in range(len(entries))]
    for file_name, entry in zip(file_names, entries, strict=True):
        (storage_path,) = write_bag(tmp_path / file_name, [entry], storage).glob(f"*.{suffix}")
        shutil.move(storage_path, split_directory / file_name)
    assert read_intensities(split_directory) == INTENSITIES

    metadata = yaml.safe_load((write_bag(tmp_path / "unsplit", entries, storage) / "metadata.yaml").read_text())
    metadata["rosbag2_bagfile_information"]["relative_file_paths"] = file_names
    (split_directory / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    assert read_intensities(split_directory) == INTENSITIES


def test_frames_use_the_latest_camera_info_or_else_the_first(tmp_path):
    updated_fields = {**build_camera_info_fields(), "width": 99}
    updated_entry = ("/camera/camera_info", CAMERA_INFO_TYPE, START_NS + SECOND_NS // 4, updated_fields)
    frames = read_frames(write_bag(tmp_path / "bag", [*make_camera_entries(IMAGES[:4]), updated_entry]))
    assert [frame.camera_info.width for frame in frames] == [640, 640, 640, 99]


def test_frames_are_delayed_until_their_transforms_are_read(tmp_path):
    entries = make_camera_entries(IMAGES)
    for stamp_ns in range(START_NS - SECOND_NS, START_NS + 2 * SECOND_NS, SECOND_NS // 20):
        fields = build_tf_fields(stamp_ns, "base", CAMERA_FRAME_ID, make_pose())
        entries.append(("/tf", TF_MESSAGE_TYPE, stamp_ns + SECOND_NS // 3, fields))
    with Bag(write_bag(tmp_path / "bag", entries)) as bag:
        reader = FrameReader(bag, TopicSelection(), {"target_frame": "base"})
        has_transform = [
            reader.transforms.can_transform("base", CAMERA_FRAME_ID, recorded.frame_set.frames[0].stamp_ns)
            for recorded in reader
        ]
    assert has_transform == [True] * len(IMAGES)


def test_two_cameras_require_a_topic_selection(tmp_path):
    entries = make_camera_entries(IMAGES, "/left") + make_camera_entries(IMAGES, "/right")
    with Bag(write_bag(tmp_path / "bag", entries)) as bag:
        assert select_cameras(bag, TopicSelection(("right/image_raw",))) == [
            CameraTopics("/right/image_raw", "/right/camera_info")
        ]
        with pytest.raises(InputError, match="several cameras.*/left/image_raw, /right/image_raw.*--image-topic"):
            select_cameras(bag, TopicSelection())


def test_error_for_a_bag_without_camera_lists_its_topics(tmp_path):
    with pytest.raises(InputError, match="no camera.*/chatter"):
        read_frames(write_bag(tmp_path / "bag", [("/chatter", STRING_TYPE, START_NS, {"data": "hello"})]))


def test_raw_uncompressed_topic_is_preferred_among_the_topics_of_one_camera(tmp_path):
    raw_entries = make_camera_entries(IMAGES)
    rectified_entries = [("/camera/image_rect", *entry[1:]) for entry in raw_entries[1:]]
    compressed_entries = make_camera_entries(IMAGES, compressed=True)
    with Bag(write_bag(tmp_path / "bag", raw_entries + rectified_entries + compressed_entries)) as bag:
        assert select_cameras(bag, TopicSelection()) == [CameraTopics("/camera/image_raw", "/camera/camera_info")]
        reader = FrameReader(bag, TopicSelection(("/camera/image_rect",)), {})
        assert next(iter(reader)).configuration.cell.rectified


@pytest.mark.parametrize("name", ["missing", "invalid.mcap", "invalid.db3", "invalid.txt", "."])
def test_path_that_is_not_a_bag_is_rejected(tmp_path, name):
    if name.startswith("invalid"):
        (tmp_path / name).write_bytes(b"not a bag" * 50)
    with pytest.raises(InputError, match="bag"):
        read_frames(tmp_path / name)


def write_split_bag(tmp_path, storage, suffix):
    """Return a directory with IMAGES in three storage files, and no metadata."""
    entries = make_camera_entries(IMAGES)
    directory = tmp_path / "split"
    directory.mkdir()
    for index, file_entries in enumerate([entries[:5], entries[5:9], entries[9:]]):
        (storage_path,) = write_bag(tmp_path / str(index), file_entries, storage).glob(f"*.{suffix}")
        shutil.move(storage_path, directory / f"split_{index}.{suffix}")
    return directory


def edit_metadata(bag_path, edit):
    metadata = yaml.safe_load((bag_path / "metadata.yaml").read_text())
    edit(metadata["rosbag2_bagfile_information"])
    (bag_path / "metadata.yaml").write_text(yaml.safe_dump(metadata))


@pytest.mark.parametrize("storage, suffix", [(StoragePlugin.MCAP, "mcap"), (StoragePlugin.SQLITE3, "db3")])
def test_reads_a_recorder_that_was_killed_during_file_compression(tmp_path, storage, suffix):
    directory = write_split_bag(tmp_path, storage, suffix)
    first_path, second_path, _ = sorted(directory.iterdir())
    (directory / f"{first_path.name}.zstd").write_bytes(zstandard.compress(first_path.read_bytes()))
    first_path.unlink()
    (directory / f"{second_path.name}.zstd").write_bytes(zstandard.compress(second_path.read_bytes())[:20])
    assert read_intensities(directory) == INTENSITIES


def test_reads_compressed_messages_without_metadata(tmp_path):
    bag_path = write_bag(tmp_path / "a#?%", make_camera_entries(IMAGES), StoragePlugin.MCAP, CompressionMode.MESSAGE)
    (bag_path / "metadata.yaml").unlink()
    assert read_intensities(bag_path) == INTENSITIES


def test_reads_the_write_ahead_log_without_modifying_the_bag(tmp_path):
    bag_path = write_bag(tmp_path / "bag", make_camera_entries(IMAGES), StoragePlugin.SQLITE3)
    with closing(sqlite3.connect(bag_path / "bag.db3", isolation_level=None)) as database:
        rows = database.execute("SELECT * FROM messages WHERE id > 4").fetchall()
        database.execute("DELETE FROM messages WHERE id > 4")
        database.execute("PRAGMA journal_mode = WAL")
        database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
        killed_path = shutil.copytree(bag_path, tmp_path / "killed", ignore=shutil.ignore_patterns("*.yaml"))
    contents = {path: path.read_bytes() for path in killed_path.iterdir()}
    assert contents[killed_path / "bag.db3-wal"]
    assert read_intensities(killed_path) == INTENSITIES
    assert {path: path.read_bytes() for path in killed_path.iterdir()} == contents


def test_reads_topics_whose_metadata_differs_from_the_storage_file(tmp_path):
    def edit_topics(metadata):
        duration = {"sec": 0, "nsec": 0}
        qos = {"history": "keep_last", "depth": 5, "reliability": "best_effort", "durability": "volatile"}
        qos |= {"deadline": duration, "lifespan": duration, "liveliness_lease_duration": duration}
        qos |= {"liveliness": "automatic", "avoid_ros_namespace_conventions": False}
        for entry in metadata["topics_with_message_count"]:
            entry["topic_metadata"]["offered_qos_profiles"] = [qos]

    bag_path = write_bag(tmp_path / "bag", make_camera_entries(IMAGES))
    edit_metadata(bag_path, edit_topics)
    assert read_intensities(bag_path) == INTENSITIES


def test_missing_file_is_reported_after_the_frames_of_the_others(tmp_path):
    directory = write_split_bag(tmp_path, StoragePlugin.MCAP, "mcap")
    shutil.copy(write_bag(tmp_path / "unsplit", make_camera_entries(IMAGES)) / "metadata.yaml", directory)
    edit_metadata(directory, lambda metadata: metadata.update(relative_file_paths=["split_0.mcap", "split_1.mcap"]))
    (directory / "split_1.mcap").unlink()
    records = []
    with Bag(directory) as bag, pytest.raises(CorruptBagError, match="split_1.mcap is missing.*8 readable.*lists 12"):
        records.extend(bag.read_records(["/camera/image_raw"]))
    assert len(records) == 8


def test_reads_topics_without_a_leading_slash(tmp_path):
    bag_path = write_bag(tmp_path / "bag", make_camera_entries(IMAGES, "camera"))
    assert read_intensities(bag_path) == INTENSITIES
    with Bag(bag_path) as bag:
        assert bag.find_topics([CAMERA_INFO_TYPE], "camera/camera_info") == ["/camera/camera_info"]


def test_reads_a_ros1_bag(tmp_path):
    typestore = get_typestore(Stores.ROS1_NOETIC)
    types = typestore.types
    header = types["std_msgs/msg/Header"](7, types["builtin_interfaces/msg/Time"](1, 2), CAMERA_FRAME_ID)
    matrices = np.zeros(5), demo_camera().matrix.ravel(), np.zeros(9), np.zeros(12)
    roi = types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
    entries = [("/camera_info", types[CAMERA_INFO_TYPE](header, 4, 6, "plumb_bob", *matrices, 0, 0, roi))]
    entries += [("/image_raw", types[IMAGE_TYPE](header, 4, 6, "mono8", 0, 6, image.ravel())) for image in IMAGES]
    with rosbag1.Writer(tmp_path / "ros1.bag") as writer:
        connections = {
            topic: writer.add_connection(topic, message.__msgtype__, typestore=typestore)
            for topic, message in entries[:2]
        }
        for log_time_ns, (topic, message) in enumerate(entries, START_NS):
            writer.write(connections[topic], log_time_ns, typestore.serialize_ros1(message, message.__msgtype__))
    frames = read_frames(tmp_path / "ros1.bag")
    assert [int(frame.image.data[0]) for frame in frames] == INTENSITIES
    assert frames[0].image.header.frame_id == CAMERA_FRAME_ID
    assert np.array_equal(frames[0].camera_info.k, demo_camera().matrix.ravel())


def test_camera_option_takes_a_bag_and_a_topic(tmp_path):
    entries = make_camera_entries([], "/left")
    camera = load_camera_source(write_bag(tmp_path / "one", entries), rectified=False)
    assert np.array_equal(camera.matrix, demo_camera().matrix)

    entries.append(("/right/camera_info", CAMERA_INFO_TYPE, START_NS, {**build_camera_info_fields(), "width": 700}))
    with pytest.raises(InputError, match="/left/camera_info, /right/camera_info.*:TOPIC"):
        load_camera_source(write_bag(tmp_path / "two", entries), rectified=False)
    assert load_camera_source(tmp_path / "two:/right/camera_info", rectified=False).width == 700


def test_depth_option_takes_a_bag_and_a_topic(tmp_path):
    depth = np.linspace(0.4, 0.6, 48, dtype=np.float32).reshape(6, 8)
    entries = make_camera_entries([np.zeros((6, 8), np.uint8)])
    entries.append(("/left/depth", IMAGE_TYPE, START_NS, build_depth_image(START_NS, CAMERA_FRAME_ID, depth)))
    assert np.array_equal(load_depth_source(write_bag(tmp_path / "one", entries), None), depth)

    entries.append(("/right/depth", IMAGE_TYPE, START_NS, build_depth_image(START_NS, CAMERA_FRAME_ID, 2 * depth)))
    with pytest.raises(InputError, match="/left/depth, /right/depth.*:TOPIC"):
        load_depth_source(write_bag(tmp_path / "two", entries), None)
    assert np.array_equal(load_depth_source(tmp_path / "two:/right/depth", None), 2 * depth)
