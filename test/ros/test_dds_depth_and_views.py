"""Depth, several cameras, gathered views and job files through the node, and their replay from keep_frames."""

import json

import cv2
import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from node_harness import LATCHED_QOS, get_light, get_reason_codes
from std_srvs.srv import Trigger
from workcell_fixtures import (
    CAMERA_FRAME_ID,
    build_camera_info_fields,
    build_image_fields,
    build_point_cloud_fields,
    build_tf_fields,
    compute_normalized_error,
    get_ground_truth_poses,
    make_bin,
    make_orbit_pose,
    make_pose,
    parse_pose,
    render_image,
)

from robust_perception.cli.main import main
from robust_perception.simulation.parts import DEMO_GRIPPER
from robust_perception.workcell import messages
from robust_perception.workcell.topics import (
    CAMERA_INFO_TYPE,
    COMPRESSED_IMAGE_TYPE,
    IMAGE_TYPE,
    POINT_CLOUD_TYPE,
    TF_MESSAGE_TYPE,
)


def replay_recorded_bag(harness, live_records, capsys):
    """Assert that `replay --expect` accepts the node's only bag, and return its records."""
    harness.set_parameter("trigger_only", False)
    harness.publish_until_status(render_image()[:1, :1])  # Returns only after the worker has written the bag.
    expected_path = harness.directory / "live.jsonl"
    expected_path.write_text("\n".join(map(json.dumps, live_records)))
    (bag,) = (harness.directory / "bags").iterdir()
    arguments = ["replay", bag, "--model", harness.model_path, "--expect", expected_path, "--expect-mm", 0.005]
    assert main(list(map(str, arguments))) == 0
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_depth_grasps_and_job_switching(harness, capsys):
    depth = make_bin().measure_depth()

    def publish_image_and_depth():
        stamp = harness.publish_image()
        harness.publish_message(CAMERA_INFO_TYPE, "depth/camera_info", build_camera_info_fields())
        harness.publish_message(IMAGE_TYPE, "depth", messages.build_depth_image(stamp, CAMERA_FRAME_ID, depth))

    harness.subscribe("geometry_msgs/msg/PoseArray", "recognizer/grasps")
    harness.start_recognizer(use_depth=True, keep_frames=1, keep_directory=str(harness.directory / "bags"))
    assert get_reason_codes(harness.wait_for_red("no_depth")) == ["not_ready", "no_depth"]
    harness.wait_until(lambda: get_light(harness.received["recognizer/status"][-1]) == "green", publish_image_and_depth)
    assert harness.set_parameter("trigger_only", True).successful

    job_path = harness.directory / "job.yaml"
    job_path.write_text("gripper: missing.yaml\ntolerance_mm: 6\n")
    assert "missing.yaml" in harness.set_parameter("job", str(job_path)).reason
    job_path.write_text(f"gripper: {DEMO_GRIPPER}\ntolerance_mm: 6\n")
    assert harness.set_parameter("job", str(job_path)).successful
    assert "job file" in harness.set_parameter("tolerance_mm", 1).reason
    success, record = harness.call_recognize(publish_image_and_depth, period_s=0.5)
    assert success and record["detections"][0]["grasps"]
    arrays = harness.wait_until(lambda: [array for array in harness.received["recognizer/grasps"] if array.poses])
    assert parse_pose(arrays[-1].poses[0]).translation.tolist() == record["detections"][0]["grasps"][0]["position"]
    (replayed,) = replay_recorded_bag(harness, [record], capsys)
    assert replayed["detections"][0]["grasps"]
    assert get_reason_codes(harness.wait_for_red("no_depth")) == ["fault", "no_depth"]

    job_path.write_text("models: [copy.model]\ntolerance_mm: 0.01\n")
    (harness.directory / "copy.model").write_bytes(harness.model_path.read_bytes())
    assert harness.set_parameter("job", str(job_path)).successful
    harness.wait_until(
        lambda: get_light(harness.received["recognizer/status"][-1]) == "yellow", publish_image_and_depth
    )
    assert harness.read_log().count("Ready.") == 2


def build_compressed_depth_fields(stamp_ns, depth):
    png = cv2.imencode(".png", np.rint(1000 * depth).astype(np.uint16))[1]
    data = np.concatenate([np.zeros(12, np.uint8), png.ravel()])  # The transport's header is unused for 16UC1.
    return {
        "header": messages.build_header(stamp_ns, CAMERA_FRAME_ID),
        "format": "16UC1; compressedDepth png",
        "data": data,
    }


@pytest.mark.parametrize(
    ("name", "topic", "message_type", "build_fields"),
    [
        ("depth", "camera/depth/compressedDepth", COMPRESSED_IMAGE_TYPE, build_compressed_depth_fields),
        ("points", "camera/points", POINT_CLOUD_TYPE, build_point_cloud_fields),
    ],
)
def test_compressed_depth_and_point_clouds_are_used(harness, name, topic, message_type, build_fields):
    depth = make_bin().measure_depth()
    statuses = harness.received["recognizer/status"]

    def publish_frame(scale=1.0):
        stamp = harness.publish_image()
        harness.publish_message(message_type, topic, build_fields(stamp, scale * depth))

    parameters = {"models": [str(harness.model_path)], "use_depth": True, "max_age": 60}
    remappings = {"image": "camera/image_raw", name: topic, "/diagnostics": "diagnostics"}
    harness.start_node("recognizer_node", parameters, remappings)
    harness.wait_until(lambda: statuses and get_light(statuses[-1]) == "green", publish_frame, 0.5)
    # The image is unchanged, so only the depth can end the greens.
    harness.wait_until(lambda: get_light(statuses[-1]) != "green", lambda: publish_frame(1.1), 0.5)


def test_two_cameras_and_gathered_views(harness, message_environment, capsys):
    side_poses = {"side": make_orbit_pose(0.35), "moved_side": make_orbit_pose(-0.3)}
    side_images = {frame_id: make_bin().photograph(pose) for frame_id, pose in side_poses.items()}

    def publish_cameras(frame_id="side"):
        stamp = harness.publish_image()
        harness.publish_message(CAMERA_INFO_TYPE, "side/camera_info", build_camera_info_fields())
        harness.publish_message(IMAGE_TYPE, "side/image", build_image_fields(stamp, side_images[frame_id], frame_id))

    transforms = [
        build_tf_fields(0, "base", frame_id, pose)["transforms"][0]
        for frame_id, pose in {CAMERA_FRAME_ID: make_pose(), **side_poses}.items()
    ]
    harness.get_publisher(TF_MESSAGE_TYPE, "tf_static", LATCHED_QOS)
    harness.publish_message(TF_MESSAGE_TYPE, "tf_static", {"transforms": transforms})
    recording_parameters = {"keep_frames": 1, "keep_directory": str(harness.directory / "bags")}
    harness.start_recognizer(message_environment, target_frame="base", cameras=["side/image"], **recording_parameters)
    assert "camera_unavailable" in get_reason_codes(harness.wait_for_green())
    health, _ = harness.wait_for_diagnostics(lambda health, _: "side/image" in health.message, harness.publish_image)
    assert health.level == DiagnosticStatus.WARN
    statuses = harness.received["recognizer/status"]
    harness.wait_until(lambda: "camera_unavailable" not in get_reason_codes(statuses[-1]), publish_cameras, 0.5)
    assert harness.set_parameter("trigger_only", True).successful

    def request_view(service, frame_id):
        return harness.call_recognize(lambda: publish_cameras(frame_id), service, period_s=0.5)[1]

    assert request_view("recognize", "moved_side")["views"] == 2
    assert harness.call_service(Trigger, "recognizer/clear_views", Trigger.Request()).success
    records = [request_view("add_view", "side"), request_view("add_view", "moved_side")]
    assert [(record["light"], record["views"]) for record in records] == [("green", 2), ("green", 3)]
    assert compute_normalized_error(parse_pose(records[1]["detections"][0]), get_ground_truth_poses()) < 0.1
    assert [record["views"] for record in replay_recorded_bag(harness, records, capsys)] == [2, 3]
