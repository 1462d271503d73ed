"""Tests that share one running recognizer node, with valid and invalid camera input."""

import json
from contextlib import ExitStack

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from node_harness import LATCHED_QOS, get_light, get_reason_codes, get_values
from rcl_interfaces.srv import DescribeParameters
from rclpy.qos import qos_profile_sensor_data
from workcell_fixtures import (
    CAMERA_FRAME_ID,
    SECOND_NS,
    build_camera_info_fields,
    compute_normalized_error,
    get_ground_truth_poses,
    parse_pose,
    render_empty_image,
    render_image,
)

from robust_perception.io.images import decode_image
from robust_perception.simulation.parts import demo_camera, demo_part
from robust_perception.workcell.configuration import PARAMETERS
from robust_perception.workcell.stamps import get_stamp_ns
from robust_perception.workcell.topics import (
    CAMERA_INFO_TYPE,
    IMAGE_TYPE,
    STRING_TYPE,
    TF_MESSAGE_TYPE,
    make_result_topics,
)


@pytest.fixture(scope="module")
def shared_harness(make_harness, message_environment):
    with ExitStack() as stack:
        harness = make_harness(stack)
        process = harness.start_recognizer(message_environment, publish_tf=True)
        for topic in make_result_topics({}):
            if topic.name != "~/status":
                harness.subscribe(topic.message_type, topic.name.replace("~", "recognizer"))
        harness.subscribe(TF_MESSAGE_TYPE, "tf")
        topics = [name for name in harness.received if name not in ("diagnostics", "recognizer/next_view")]
        harness.wait_until(lambda: all(harness.received[name] for name in topics), harness.publish_image)
        yield harness
        assert process.poll() is None and "Traceback" not in harness.read_log()


@pytest.fixture
def harness(shared_harness):
    """Each test starts with new camera publishers and default parameters."""
    shared_harness.destroy_publishers()
    yield shared_harness
    for name in ("tolerance_mm", "parts_wanted", "trigger_only"):
        shared_harness.set_parameter(name, PARAMETERS[name].default)


def test_topics_agree_with_each_other_and_ground_truth(harness):
    status = harness.wait_for_green()
    pose, poses, detections, overlay = (
        harness.wait_for_message(f"recognizer/{name}", status) for name in ("pose", "poses", "detections", "overlay")
    )
    assert {message.header.frame_id for message in (status, pose, poses, detections, overlay)} == {CAMERA_FRAME_ID}
    assert all(
        compute_normalized_error(parse_pose(green_pose), get_ground_truth_poses()) < 0.1 for green_pose in poses.poses
    )
    assert (
        pose.pose.pose == poses.poses[0]
        and [item.results[0].pose.pose for item in detections.detections] == poses.poses
    )
    covariance = pose.pose.covariance.reshape(6, 6)
    best_detection = detections.detections[0]
    assert np.array_equal(covariance, covariance.T) and np.linalg.eigvalsh(covariance).min() > 0
    assert (
        best_detection.results[0].pose == pose.pose
        and best_detection.results[0].hypothesis.class_id == demo_part().name
    )
    corners = (parse_pose(best_detection.bbox.center).inverse() @ parse_pose(pose.pose.pose)).apply(
        demo_part().vertices + demo_part().centre
    )
    assert np.allclose(
        2 * np.abs(corners).max(axis=0),
        [best_detection.bbox.size.x, best_detection.bbox.size.y, best_detection.bbox.size.z],
    )
    frame_status, detection_status = status.status[:2]
    assert (
        frame_status.level == detection_status.level == DiagnosticStatus.OK
        and get_values(frame_status)["mode"] == "raw"
    )
    assert (
        get_values(detection_status)["id"] == best_detection.id
        and 0 < float(get_values(detection_status)["error_bound_mm"]) < 100 * demo_part().diameter
    )
    assert {"visible_fraction", "variance_factor"} <= get_values(detection_status).keys()
    assert decode_image(overlay).shape == (*render_image().shape, 3)

    tf_message = harness.wait_for_message("tf", status, lambda message: get_stamp_ns(message.transforms[0]))
    assert tf_message.transforms[0].child_frame_id == f"{harness.namespace[1:]}/recognizer/{demo_part().name}_0"
    assert tf_message.transforms[0].transform.rotation == pose.pose.pose.orientation
    markers = harness.wait_for_message(
        "recognizer/markers", status, lambda message: get_stamp_ns(message.markers[0])
    ).markers
    ellipsoid = next(marker for marker in markers if marker.ns == "ellipsoids")
    assert markers[0].action == markers[0].DELETEALL and ellipsoid.type == ellipsoid.SPHERE
    assert ellipsoid.lifetime.sec == 1 and ellipsoid.color.g > ellipsoid.color.r
    axes = parse_pose(ellipsoid.pose).rotation * [ellipsoid.scale.x, ellipsoid.scale.y, ellipsoid.scale.z] / 2
    assert np.allclose(axes @ axes.T, 7.8147 * covariance[:3, :3], rtol=1e-3, atol=1e-14)


def test_symmetries_are_latched(harness):
    harness.subscribe(STRING_TYPE, "recognizer/symmetries", LATCHED_QOS)
    published = json.loads(harness.wait_until(lambda: harness.received["recognizer/symmetries"])[0].data)
    assert len(published[demo_part().name]["equivalents"]) == len(demo_part().symmetry.rotations)


def test_subscription_reliability_matches_publisher(harness):
    def get_reliabilities():
        return [
            endpoint.qos_profile.reliability.name for endpoint in harness.node.get_subscriptions_info_by_topic(topic)
        ]

    topic = harness.get_publisher(IMAGE_TYPE, "camera/image_raw", qos_profile_sensor_data).topic_name
    harness.get_publisher(CAMERA_INFO_TYPE, "camera/camera_info", qos_profile_sensor_data)
    harness.wait_for_green()
    harness.wait_until(lambda: get_reliabilities() == ["BEST_EFFORT"])
    harness.destroy_publishers()
    harness.wait_for_green()
    harness.wait_until(lambda: get_reliabilities() == ["RELIABLE"])


def test_invalid_frames_are_red_and_node_recovers(harness):
    uncalibrated_info = {**build_camera_info_fields(), "k": np.zeros(9), "p": np.zeros(12)}
    assert get_reason_codes(harness.wait_for_red("uncalibrated", camera_info=uncalibrated_info)) == [
        "not_ready",
        "uncalibrated",
    ]
    assert (
        "fisheye62"
        in harness.wait_for_red(
            "bad_calibration", camera_info={**build_camera_info_fields(), "distortion_model": "fisheye62"}
        )
        .status[0]
        .message
    )
    harness.wait_for_green()
    for overrides in ({"data": render_image().ravel()[:1000]}, {"encoding": "32FC1"}, {"width": 0}):
        status = harness.publish_until_status(**overrides)
        assert get_reason_codes(status) == ["fault", "bad_image"] and status.status[0].level == DiagnosticStatus.ERROR
        assert harness.wait_for_message("recognizer/poses", status).poses == []
    status_message = harness.publish_until_status(render_image()[:240, :320]).status[0].message
    assert "320x240" in status_message and f"{demo_camera().width}x{demo_camera().height}" in status_message
    assert get_light(harness.publish_until_status(np.zeros_like(render_image()))) == "red"
    assert "no_frame_id" in get_reason_codes(harness.wait_for_green(frame_id=""))


def test_old_future_and_repeated_stamps_are_faults(harness):
    assert get_reason_codes(harness.publish_until_status(stamp=harness.get_time_ns() - 100 * SECOND_NS)) == [
        "fault",
        "image_too_old",
    ]
    assert get_reason_codes(harness.publish_until_status(stamp=harness.get_time_ns() + 1000 * SECOND_NS)) == [
        "fault",
        "image_from_future",
    ]
    assert get_reason_codes(harness.wait_for_red("repeated_stamp", stamp=harness.get_time_ns())) == [
        "fault",
        "repeated_stamp",
    ]


def test_overloaded_node_drops_frames_and_searches_latest(harness):
    harness.wait_for_green()
    initial_dropped_count = int(get_values(harness.wait_for_diagnostics(lambda *_: True)[0])["frames_dropped"])
    statuses = harness.received["recognizer/status"]
    sent_stamps = []
    start_index = len(statuses)
    harness.wait_until(
        lambda: len(statuses) > start_index + 10 and len(sent_stamps) > 200,
        lambda: sent_stamps.append(harness.publish_image()),
        period_s=0.002,
    )
    harness.wait_until(lambda: get_stamp_ns(statuses[-1]) == sent_stamps[-1])
    result_stamps = [get_stamp_ns(status) for status in statuses[start_index:]]
    assert result_stamps == sorted(result_stamps) and len(result_stamps) < len(sent_stamps)
    statistics = get_values(
        harness.wait_for_diagnostics(
            lambda health, _: int(get_values(health)["frames_dropped"]) > initial_dropped_count
        )[0]
    )
    assert int(statistics["frames_received"]) >= int(statistics["frames_searched"]) + int(statistics["frames_dropped"])
    assert {"image_rate_hz", "latency_median_ms"} <= statistics.keys()


def test_empty_bin_is_red_and_stopped_camera_is_stale(harness):
    ids = [
        {item.id for item in harness.wait_for_message("recognizer/detections", harness.wait_for_green()).detections}
        for _ in range(2)
    ]
    assert ids[0] == ids[1]
    status = harness.publish_until_status(render_empty_image())
    assert get_reason_codes(status)[0] == "nothing_found" and status.status[0].level == DiagnosticStatus.ERROR
    assert (
        harness.wait_for_message("recognizer/poses", status).poses
        == harness.wait_for_message("recognizer/detections", status).detections
        == []
    )
    health, light_status = harness.wait_for_diagnostics(
        lambda health, _: health.level == DiagnosticStatus.OK, lambda: harness.publish_image(render_empty_image())
    )
    assert light_status.level == DiagnosticStatus.WARN and "nothing_found" in get_values(light_status)
    harness.wait_for_diagnostics(
        lambda health, light_status: health.level == light_status.level == DiagnosticStatus.STALE
    )
    assert max(map(get_stamp_ns, harness.received["recognizer/pose"])) < get_stamp_ns(status)
    assert max(get_stamp_ns(message.transforms[0]) for message in harness.received["tf"]) < get_stamp_ns(status)


def test_dynamic_parameters_apply_and_yellow_is_not_published_as_green(harness):
    assert harness.set_parameter("tolerance_mm", 0.01).successful
    status = harness.publish_until_status()
    assert (
        get_light(status) == "yellow"
        and status.status[0].level == DiagnosticStatus.WARN
        and get_reason_codes(status) != [""]
    )
    assert (
        harness.wait_for_message("recognizer/candidates", status).detections
        and not harness.wait_for_message("recognizer/detections", status).detections
    )
    assert not harness.wait_for_message("recognizer/poses", status).poses
    next_views = harness.wait_until(lambda: harness.received["recognizer/next_view"], harness.publish_image)
    assert next_views[0].header.frame_id == CAMERA_FRAME_ID
    assert harness.set_parameter("tolerance_mm", 10).successful and harness.set_parameter("parts_wanted", 1).successful
    assert len(harness.wait_for_message("recognizer/poses", harness.wait_for_green()).poses) == 1
    assert get_stamp_ns(status) not in map(get_stamp_ns, harness.received["recognizer/pose"])
    assert harness.set_parameter("roi", [0, 0, 4, 4]).successful and get_light(harness.publish_until_status()) == "red"
    assert harness.set_parameter("roi", []).successful and get_light(harness.publish_until_status()) == "green"


def test_parameters_are_described_and_validated(harness):
    request = DescribeParameters.Request(names=list(PARAMETERS))
    descriptors = {
        item.name: item
        for item in harness.call_service(DescribeParameters, "recognizer/describe_parameters", request).descriptors
    }
    assert descriptors.keys() == PARAMETERS.keys() and all(item.description for item in descriptors.values())
    assert descriptors["tolerance_deg"].floating_point_range[0].to_value == 180
    for name, value in [("tolerance_mm", -1), ("tolerance_mm", "wide"), ("roi", [1, 2]), ("target_frame", "base")]:
        response = harness.set_parameter(name, value)
        assert not response.successful and name in response.reason


def test_trigger_uses_frame_exposed_after_request(harness):
    harness.wait_for_green()
    assert harness.set_parameter("trigger_only", True).successful
    initial_statistics = get_values(harness.wait_for_diagnostics(lambda *_: True, harness.publish_image)[0])
    final_statistics = get_values(
        harness.wait_for_diagnostics(
            lambda health, _: (
                int(get_values(health)["frames_received"]) > int(initial_statistics["frames_received"]) + 3
            ),
            harness.publish_image,
        )[0]
    )
    assert (
        int(final_statistics["frames_searched"]) <= int(initial_statistics["frames_searched"]) + 1
    )  # One frame may have been in progress.
    request_time_ns = harness.get_time_ns()
    success, record = harness.call_recognize(harness.publish_image)
    min_delay_ns = (PARAMETERS["settle_time"].default + PARAMETERS["stamp_delay"].default) * SECOND_NS
    assert (
        success
        and record["stamp"] >= request_time_ns + min_delay_ns
        and compute_normalized_error(parse_pose(record["detections"][0]), get_ground_truth_poses()) < 0.1
    )
    success, record = harness.call_recognize(lambda: harness.publish_image(render_empty_image()))
    assert not success and record["reasons"][0]["code"] == "nothing_found"
    assert harness.set_parameter("trigger_timeout", 0.5).successful
    success, record = harness.call_recognize()
    assert not success and [reason["code"] for reason in record["reasons"]] == ["fault", "timeout"]
