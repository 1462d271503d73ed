"""Cameras that deliver one frame for each trigger."""

from diagnostic_msgs.msg import DiagnosticStatus
from std_srvs.srv import Trigger
from workcell_fixtures import build_camera_info_fields

from robust_perception.workcell.topics import CAMERA_INFO_TYPE, IMAGE_TYPE


def wait_until_ready(harness):
    image_publisher = harness.get_publisher(IMAGE_TYPE, "camera/image_raw")
    harness.wait_until(
        lambda: "Ready." in harness.read_log() and image_publisher.get_subscription_count(),
        lambda: harness.publish_message(CAMERA_INFO_TYPE, "camera/camera_info", build_camera_info_fields()),
    )


def test_capture_service_is_called_for_each_request(harness):
    stamps = []

    def capture(_, response):
        response.success = len(stamps) < 2
        response.message = "projector overheated"
        if response.success:
            stamps.append(harness.publish_image())
        return response

    harness.node.create_service(Trigger, "camera/capture", capture)
    harness.start_recognizer(capture_service="camera/capture", stale_after=0.1)
    wait_until_ready(harness)
    health, _ = harness.wait_for_diagnostics(lambda health, _: health.message != "" and "capture" not in health.message)
    assert health.name == f"{harness.namespace[1:]}/recognizer: health"
    for index in range(2):
        success, record = harness.call_recognize()
        assert success and record["stamp"] == stamps[index]
    harness.wait_for_diagnostics(lambda health, light: health.level == light.level == DiagnosticStatus.OK)
    success, record = harness.call_recognize()
    assert [reason["code"] for reason in record["reasons"]] == ["fault", "no_capture"]
    harness.wait_for_diagnostics(lambda health, _: "overheated" in health.message)


def test_single_frame_after_a_request_answers_it(harness):
    harness.start_recognizer(trigger_only=True, settle_time=60, stale_after=0.5)
    wait_until_ready(harness)
    client = harness.node.create_client(Trigger, "recognizer/recognize")
    harness.wait_until(client.service_is_ready)
    for _ in range(2):
        future = client.call_async(Trigger.Request())
        harness.wait_for_diagnostics(lambda *_: True)
        harness.wait_for_diagnostics(lambda *_: True)  # The node has received the request by now.
        harness.publish_image()
        harness.wait_until(future.done)
        assert future.result().success
    harness.wait_for_diagnostics(lambda *_: True)
    health, _ = harness.wait_for_diagnostics(lambda *_: True)
    assert health.level == DiagnosticStatus.OK
