"""`replay` and `check` with depth, several cameras, gathered views and a gripper."""

import json

import cv2
import numpy as np
import pytest
from workcell_fixtures import (
    CAMERA_FRAME_ID,
    SECOND_NS,
    START_NS,
    build_camera_info_fields,
    build_image_fields,
    build_tf_fields,
    compute_normalized_error,
    get_ground_truth_poses,
    make_bin,
    make_camera_entries,
    make_orbit_pose,
    make_pose,
    parse_pose,
    render_image,
    write_bag,
)

from robust_perception.cli.main import main
from robust_perception.errors import InputError
from robust_perception.replay.bag_reader import Bag
from robust_perception.replay.camera_selection import TopicSelection
from robust_perception.replay.frames import FrameReader
from robust_perception.replay.run import ReplayJob, process_bag_frames
from robust_perception.simulation.parts import DEMO_GRIPPER
from robust_perception.workcell import messages
from robust_perception.workcell.synchronizer import CameraTopics, format_cameras
from robust_perception.workcell.topics import (
    CAMERA_INFO_TYPE,
    CAMERAS_TOPIC,
    COMPRESSED_IMAGE_TYPE,
    IMAGE_TYPE,
    POINT_CLOUD_TYPE,
    STRING_TYPE,
    TF_MESSAGE_TYPE,
)

SMALL_IMAGE = np.zeros((4, 6), np.uint8)
SIDE_POSE = make_orbit_pose(0.35)


def make_depth_entries(depth, topic="/depth/image"):
    """The depth is logged after the image with the same stamp."""
    return [
        ("/depth/camera_info", CAMERA_INFO_TYPE, START_NS + 2, build_camera_info_fields()),
        (topic, IMAGE_TYPE, START_NS + 3, messages.build_depth_image(START_NS, CAMERA_FRAME_ID, depth)),
    ]


def read_frames(bag_path, parameters=None, **topics):
    with Bag(bag_path) as bag:
        reader = FrameReader(bag, TopicSelection(**topics), parameters or {})
        return [frame for recorded in reader for frame in recorded.frame_set.frames]


def process_bag(bag_path, model_path, parameters, **topics):
    job = ReplayJob("bag", bag_path, (model_path,), parameters, TopicSelection(**topics))
    return [frame_result for _, frame_result, _ in process_bag_frames(job)]


def assert_poses_are_correct(poses):
    assert poses
    assert max(compute_normalized_error(pose, get_ground_truth_poses()) for pose in poses) < 0.1


def test_depth_is_read_only_on_request_and_missing_depth_is_named(tmp_path):
    entries = make_camera_entries([SMALL_IMAGE] * 2) + make_depth_entries(np.ones((4, 6), np.float32))
    bag_path = write_bag(tmp_path / "bag", entries)
    assert [(frame.depth, frame.error) for frame in read_frames(bag_path)] == [(None, None)] * 2
    for frames in (read_frames(bag_path, depth_topics=("depth/image",)), read_frames(bag_path, {"use_depth": True})):
        assert frames[0].depth.message.encoding == "32FC1"
        assert frames[1].error.code == "no_depth"
    (frame,) = read_frames(bag_path, image_topics=("none",), depth_topics=("/depth/image",))
    assert (frame.image, frame.depth.message.encoding) == (None, "32FC1")
    with pytest.raises(InputError, match="no image or point cloud on /typo. Its depth topics: /depth/image"):
        read_frames(bag_path, depth_topics=("/typo",))


def test_compressed_depth_and_point_clouds_are_paired_with_the_image(tmp_path):
    header = messages.build_header(START_NS, CAMERA_FRAME_ID)
    data = np.append(np.zeros(12, np.uint8), cv2.imencode(".png", np.ones((4, 6), np.uint16))[1])
    compressed_fields = {"header": header, "format": "16UC1; compressedDepth png", "data": data}
    entries = [
        *make_camera_entries([SMALL_IMAGE]),
        ("/depth/camera_info", CAMERA_INFO_TYPE, START_NS, build_camera_info_fields()),
        ("/depth/image/compressedDepth", COMPRESSED_IMAGE_TYPE, START_NS + 5, compressed_fields),
        ("/points", POINT_CLOUD_TYPE, START_NS + 5, {"header": header}),
    ]
    bag_path = write_bag(tmp_path / "bag", entries)
    assert read_frames(bag_path, depth_topics=("/points",))[0].depth.is_point_cloud
    assert read_frames(bag_path, depth_topics=("/depth/image/compressedDepth",))[0].depth.camera_info.width == 640
    with pytest.raises(InputError, match="needs --depth-topic.*compressedDepth, /points"):
        read_frames(bag_path, {"use_depth": True})


def test_bag_of_the_node_selects_the_topics_that_the_node_used(tmp_path):
    cameras = [
        CameraTopics("/b/image_raw", "/b/camera_info", "/depth/image", "/depth/camera_info"),
        CameraTopics("/a/image_raw", "/a/camera_info"),
    ]
    entries = [(CAMERAS_TOPIC, STRING_TYPE, START_NS - 1, {"data": format_cameras(cameras)})]
    entries += make_camera_entries([SMALL_IMAGE], "/a") + make_camera_entries([SMALL_IMAGE], "/b")
    frames = read_frames(write_bag(tmp_path / "bag", entries + make_depth_entries(np.ones((4, 6), np.float32))))
    assert [(frame.name, bool(frame.depth)) for frame in frames] == [("/b/image_raw", True), ("/a/image_raw", False)]


def test_two_cameras_are_fused_by_replay_and_separated_by_check(demo_model_path, tmp_path, capsys):
    side_fields = build_image_fields(START_NS, make_bin().photograph(SIDE_POSE), "side_optical")
    entries = [
        ("/tf_static", TF_MESSAGE_TYPE, START_NS - 1, build_tf_fields(0, CAMERA_FRAME_ID, "side_optical", SIDE_POSE)),
        *make_camera_entries([render_image()]),
        *make_camera_entries([], "/side"),
        ("/side/image_raw", IMAGE_TYPE, START_NS + 5, side_fields),
    ]
    bag_path = write_bag(tmp_path / "bag", entries)
    image_topics = ("/camera/image_raw", "/side/image_raw")
    (frame_result,) = process_bag(bag_path, demo_model_path, {}, image_topics=image_topics)
    assert frame_result.view_count == 2
    assert_poses_are_correct([detection.pose for detection in frame_result.result.greens])

    options = [f"--image-topic={topic}" for topic in image_topics]
    assert main(["check", str(bag_path), "--model", str(demo_model_path), *options]) == 0
    assert capsys.readouterr().out.count("image_raw\nPart: pocket_block. Green poses: 1.") == 2


def test_views_of_a_moving_camera_are_gathered(demo_model_path, tmp_path):
    entries = make_camera_entries([])
    for index, pose in enumerate([make_pose(), SIDE_POSE]):
        start_ns = START_NS + 2 * index * SECOND_NS
        for stamp_ns in (start_ns, start_ns + SECOND_NS):
            entries.append(("/tf", TF_MESSAGE_TYPE, stamp_ns, build_tf_fields(stamp_ns, "base", CAMERA_FRAME_ID, pose)))
        stamp_ns = start_ns + 6 * SECOND_NS // 10
        image_fields = build_image_fields(stamp_ns, make_bin().photograph(pose))
        entries.append(("/camera/image_raw", IMAGE_TYPE, stamp_ns, image_fields))
    parameters = {"target_frame": "base", "gather_views": True}
    frame_results = process_bag(write_bag(tmp_path / "bag", entries), demo_model_path, parameters)
    assert [frame_result.view_count for frame_result in frame_results] == [1, 2]
    assert_poses_are_correct([detection.pose for detection in frame_results[1].result.greens])


def test_expect_compares_the_grasps_of_a_replay_with_depth(demo_model_path, tmp_path, capsys):
    entries = make_camera_entries([render_image()]) + make_depth_entries(make_bin().measure_depth())
    command = ["replay", str(write_bag(tmp_path / "bag", entries)), "--model", str(demo_model_path)]
    command += ["--depth-topic", "/depth/image", "--gripper", str(DEMO_GRIPPER)]
    assert main(command) == 0
    record = json.loads(capsys.readouterr().out)
    grasped = [detection for detection in record["detections"] if detection.get("grasps")]
    assert_poses_are_correct(list(map(parse_pose, grasped)))

    expected_path = tmp_path / "expected.jsonl"
    command += ["--expect", str(expected_path)]
    expected_path.write_text(json.dumps(record))
    assert main(command) == 0
    grasped[0]["grasps"][0]["position"][0] += 0.004
    expected_path.write_text(json.dumps(record))
    assert main(command) == 1
    assert "has a best grasp that moved by 4.00 mm" in capsys.readouterr().err
