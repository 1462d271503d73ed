"""Tests that each start a recognizer node with their own parameters."""

import json
import signal
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from lifecycle_msgs.msg import Transition
from node_harness import LATCHED_QOS, TIMEOUT_S, get_light, get_reason_codes, get_values
from rclpy.qos import qos_profile_sensor_data
from workcell_fixtures import (
    CAMERA_FRAME_ID,
    SECOND_NS,
    build_camera_info_fields,
    build_tf_fields,
    compute_normalized_error,
    get_ground_truth_poses,
    make_bin,
    make_pose,
    parse_pose,
    render_empty_image,
    render_image,
)

from robust_perception.cli.main import main
from robust_perception.simulation.parts import DEMO_DISTANCE, DEMO_MESH, demo_camera
from robust_perception.workcell import messages
from robust_perception.workcell.stamps import get_stamp_ns
from robust_perception.workcell.topics import CAMERA_INFO_TYPE, IMAGE_TYPE, TF_MESSAGE_TYPE

POSE_ARRAY_TYPE = "geometry_msgs/msg/PoseArray"
MESH_PARAMETERS = {
    "mesh": str(DEMO_MESH),
    "units": "mm",
    "distance_min": DEMO_DISTANCE[0],
    "distance_max": DEMO_DISTANCE[1],
}


def test_lifecycle_transitions_with_latched_calibration(harness, message_environment):
    harness.get_publisher(CAMERA_INFO_TYPE, "camera/camera_info", LATCHED_QOS)
    harness.publish_message(CAMERA_INFO_TYPE, "camera/camera_info", build_camera_info_fields())
    process = harness.start_recognizer(autostart=False, models=["missing.model"])
    assert not harness.change_state(Transition.TRANSITION_CONFIGURE) and "missing.model" in harness.read_log()
    assert (
        harness.set_parameter("models", [str(harness.model_path)]).successful
        and harness.change_state(Transition.TRANSITION_CONFIGURE)
        and harness.change_state(Transition.TRANSITION_ACTIVATE)
    )
    harness.wait_for_green(camera_info=None)
    if message_environment:  # This node was started without the generated packages.
        assert harness.read_log().count("install vision_msgs") == 1
    assert harness.change_state(Transition.TRANSITION_DEACTIVATE)
    assert [reason["code"] for reason in harness.call_recognize(harness.publish_image)[1]["reasons"]] == [
        "not_ready",
        "inactive",
    ]
    assert harness.change_state(Transition.TRANSITION_ACTIVATE)
    harness.wait_for_green(camera_info=None)
    process.send_signal(signal.SIGINT)
    assert process.wait(TIMEOUT_S) == 0 and "Traceback" not in harness.read_log()


def test_invalid_lifecycle_transition_fails_and_leaves_state_unchanged(harness):
    def assert_rejected(expected_state, *transition_ids):
        for transition_id in (*transition_ids, Transition.TRANSITION_CREATE, 255):
            assert not harness.change_state(transition_id)
        assert not harness.change_state(label="unknown")
        assert harness.get_state() == expected_state

    process = harness.start_recognizer(autostart=False)
    assert_rejected("unconfigured", Transition.TRANSITION_ACTIVATE, Transition.TRANSITION_CLEANUP)
    assert harness.change_state(label="configure")
    assert_rejected("inactive", Transition.TRANSITION_CONFIGURE, Transition.TRANSITION_DEACTIVATE)
    assert harness.change_state(Transition.TRANSITION_ACTIVATE)
    assert_rejected("active", Transition.TRANSITION_ACTIVATE, Transition.TRANSITION_UNCONFIGURED_SHUTDOWN)
    assert not harness.change_state(Transition.TRANSITION_DEACTIVATE, label="configure")  # The label takes precedence.
    harness.wait_for_green()
    assert harness.change_state(label="shutdown")
    assert_rejected("finalized", Transition.TRANSITION_CONFIGURE)
    assert process.poll() is None and "Traceback" not in harness.read_log()
    assert "Transition 3 is invalid in the state unconfigured. Valid transitions: configure (1)" in harness.read_log()


@pytest.mark.parametrize(
    "parameters, expected_text",
    [
        ({"tolerence_mm": 2}, "The nearest is 'tolerance_mm'"),
        ({**MESH_PARAMETERS, "units": ""}, "mm: "),
        ({"models": [__file__]}, "model"),
    ],
)
def test_invalid_input_prints_one_message_and_exits_with_status_2(harness, parameters, expected_text):
    assert harness.start_recognizer(**parameters).wait(TIMEOUT_S) == 2
    assert expected_text in harness.read_log() and len(harness.read_log().splitlines()) == 1


def test_mesh_is_trained_in_background_and_cached(harness):
    parameters = {
        **MESH_PARAMETERS,
        "max_tilt_deg": 10,
        "symmetry": "z:6",
        "model_cache": str(harness.directory / "cache"),
    }
    process = harness.start_recognizer(**parameters)
    assert get_reason_codes(harness.publish_until_status(camera_info=None)) == ["not_ready", "no_calibration"]
    harness.wait_for_diagnostics(
        lambda health, _: "No CameraInfo" in health.message, lambda: harness.publish_image(camera_info=None)
    )
    wide_angle_info = build_camera_info_fields(replace(demo_camera(), fx=50.0, fy=50.0))
    assert "pixels wide" in harness.wait_for_red("training_failed", camera_info=wide_angle_info).status[0].message
    assert get_reason_codes(harness.wait_for_red("training")) == ["not_ready", "training"]
    harness.wait_for_red("nothing_found", render_empty_image())
    harness.subscribe("std_msgs/msg/String", "recognizer/symmetries", LATCHED_QOS)
    (symmetry,) = json.loads(harness.wait_until(lambda: harness.received["recognizer/symmetries"])[0].data).values()
    assert len(symmetry["equivalents"]) == 6
    process.terminate()
    assert process.wait(TIMEOUT_S) == 0
    (cached_path,) = (harness.directory / "cache").iterdir()
    assert str(cached_path) in harness.read_log()
    modification_time_ns = cached_path.stat().st_mtime_ns
    harness.start_recognizer(**parameters)
    harness.wait_for_red("nothing_found", render_empty_image())
    assert (
        list((harness.directory / "cache").iterdir()) == [cached_path]
        and cached_path.stat().st_mtime_ns == modification_time_ns
    )


def test_two_nodes_with_compressed_rectified_images_and_incompatible_qos(harness, make_harness):
    with ExitStack() as stack:
        other_harness = make_harness(stack)
        other_harness.start_recognizer(
            **{f"qos_overrides.{other_harness.namespace}/camera/image_raw.subscription.reliability": "reliable"}
        )
        harness.start_recognizer(compressed=True, rectified=True, frame_id="left")
        harness.subscribe(POSE_ARRAY_TYPE, "recognizer/poses")
        harness.wait_until(lambda: harness.received["recognizer/poses"], lambda: harness.publish_image(compressed=True))
        other_harness.wait_for_red("nothing_found", render_empty_image())
        raw_camera = replace(demo_camera(), fx=1050.0, fy=1050.0, distortion=(-0.3,))
        status = harness.wait_for_green(
            compressed=True, camera_info={**build_camera_info_fields(raw_camera), "p": build_camera_info_fields()["p"]}
        )
        status = harness.wait_for_green(compressed=True, camera_info=None)
        assert status.header.frame_id == "left" and get_values(status.status[0])["mode"] == "rectified"
        assert all(
            compute_normalized_error(parse_pose(pose), get_ground_truth_poses()) < 0.1
            for pose in harness.wait_for_message("recognizer/poses", status).poses
        )
        other_harness.destroy_publishers()
        other_harness.get_publisher(IMAGE_TYPE, "camera/image_raw", qos_profile_sensor_data)
        assert (
            other_harness.wait_for_diagnostics(lambda health, _: "Incompatible QoS" in health.message)[0].level
            == DiagnosticStatus.ERROR
        )
        assert "green" not in map(get_light, other_harness.received["recognizer/status"])


def test_looped_simulated_time_repeats_poses_with_new_ids(harness):
    def publish_frame(frame_index):
        """Set the clock, wait until the node has received a backward jump, then publish one frame."""
        stamp = 100 * SECOND_NS + frame_index * SECOND_NS // 10
        harness.publish_message("rosgraph_msgs/msg/Clock", "clock", {"clock": messages.build_time(stamp)})
        if frame_index == 0:
            arrays = harness.received["diagnostics"]
            arrays.clear()
            clock = {"clock": messages.build_time(stamp)}
            harness.wait_until(
                lambda: stamp in map(get_stamp_ns, arrays),
                lambda: harness.publish_message("rosgraph_msgs/msg/Clock", "clock", clock),
            )
        harness.received["recognizer/status"].clear()
        harness.received["recognizer/pose"].clear()
        harness.publish_image(stamp=stamp)
        status = harness.wait_until(
            lambda: [array for array in harness.received["recognizer/status"] if get_stamp_ns(array) == stamp]
        )[0]
        return get_values(status.status[1])["id"], harness.wait_for_message("recognizer/pose", status).pose

    harness.start_recognizer(use_sim_time=True, follow=10, max_age=5)
    harness.subscribe("geometry_msgs/msg/PoseWithCovarianceStamped", "recognizer/pose")
    warm_up_stamps = iter(range(SECOND_NS, 5 * SECOND_NS))
    harness.wait_until(
        lambda: harness.received["recognizer/pose"], lambda: harness.publish_image(stamp=next(warm_up_stamps))
    )
    passes = [[publish_frame(frame_index) for frame_index in range(3)] for _ in range(3)][1:]
    assert [pose for _, pose in passes[0]] == [pose for _, pose in passes[1]]
    assert not {track_id for track_id, _ in passes[0]} & {track_id for track_id, _ in passes[1]}


def test_wrist_camera_results_are_reproduced_from_recorded_bag(harness, message_environment, capsys):
    """In the last request TF reports a camera motion that the delayed images do not show yet."""
    flange_from_camera = make_pose((0, 0.05, 0.1), (0.1, 0, 0))
    base_from_camera = make_pose((0.4, 0, 0.8), (3, 0, 0))
    speed_m_per_s = 0.0
    motion_start_ns = 0
    scene = make_bin()

    def publish_robot_state():
        stamp = harness.get_time_ns()
        base_from_flange = (
            base_from_camera
            @ make_pose((speed_m_per_s * (stamp - motion_start_ns) / SECOND_NS, 0, 0))
            @ flange_from_camera.inverse()
        )
        harness.publish_image(scene.photograph(), stamp=stamp - 1)  # Arrives before its transform.
        harness.publish_message(TF_MESSAGE_TYPE, "tf", build_tf_fields(stamp, "base", "flange", base_from_flange))

    recording_parameters = {"keep_frames": 2, "keep_directory": str(harness.directory / "bags")}
    harness.start_recognizer(message_environment, target_frame="base", transform_timeout=2, **recording_parameters)
    assert get_reason_codes(harness.wait_for_red("no_transform")) == ["not_ready", "no_transform"]
    harness.get_publisher(TF_MESSAGE_TYPE, "tf_static", LATCHED_QOS)
    harness.publish_message(
        TF_MESSAGE_TYPE, "tf_static", build_tf_fields(0, "flange", CAMERA_FRAME_ID, flange_from_camera)
    )
    harness.wait_until(lambda: get_light(harness.received["recognizer/status"][-1]) == "green", publish_robot_state)
    assert harness.set_parameter("trigger_only", True).successful
    records = [harness.call_recognize(publish_robot_state)[1]]
    assert harness.set_parameter("parts_wanted", 1).successful
    records.append(harness.call_recognize(publish_robot_state)[1])
    speed_m_per_s = 0.2
    motion_start_ns = harness.get_time_ns()
    records.append(harness.call_recognize(publish_robot_state)[1])
    assert [(record["light"], record["frame_id"]) for record in records] == [("green", "base")] * 2 + [
        ("yellow", "base")
    ]
    assert (
        compute_normalized_error(parse_pose(records[1]["detections"][0]), get_ground_truth_poses(base_from_camera))
        < 0.1
    )
    assert "camera_moving" in [reason["code"] for reason in records[2]["reasons"]]

    assert harness.set_parameter("trigger_only", False).successful
    harness.publish_until_status(render_image()[:1, :1])  # Returns only after the worker has written the bag.
    (harness.directory / "live.jsonl").write_text("\n".join(map(json.dumps, records[1:])))
    (bag,) = (harness.directory / "bags").iterdir()
    arguments = [
        "replay",
        bag,
        "--model",
        harness.model_path,
        "--expect",
        harness.directory / "live.jsonl",
        "--expect-mm",
        0.005,
    ]
    assert main(list(map(str, arguments))) == 0
    replayed = json.loads(capsys.readouterr().out.splitlines()[0])["detections"][0]
    assert np.allclose(replayed["covariance"], records[1]["detections"][0]["covariance"], rtol=0.01)
