"""The test's ROS node: it publishes camera topics, starts the nodes under test and collects their messages."""

import json
import os
import subprocess
import time
from collections import defaultdict

import rclpy
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_srvs.srv import Trigger
from workcell_fixtures import (
    CAMERA_FRAME_ID,
    build_camera_info_fields,
    build_image_fields,
    build_png_fields,
    render_image,
)

from robust_perception.ros.conversion import get_message_class, to_ros_message
from robust_perception.ros.processes import run_node_process
from robust_perception.workcell.stamps import get_stamp_ns
from robust_perception.workcell.topics import CAMERA_INFO_TYPE, COMPRESSED_IMAGE_TYPE, IMAGE_TYPE

TIMEOUT_S = 90.0  # Sufficient on a loaded machine.
DIAGNOSTIC_ARRAY_TYPE = "diagnostic_msgs/msg/DiagnosticArray"
LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def get_values(status):
    return {pair.key: pair.value for pair in status.values}


def get_reason_codes(array):
    return get_values(array.status[0])["reasons"].split(",")


def get_light(array):
    return get_values(array.status[0])["light"]


def is_model_loaded(array):
    return "loading" not in get_reason_codes(array)


class NodeTestHarness:
    def __init__(self, namespace, model_path, directory, stack):
        self.namespace = namespace
        self.model_path = model_path
        self.directory = directory
        self._stack = stack
        self.node = rclpy.create_node("harness", namespace=namespace)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        stack.callback(self.node.destroy_node)
        stack.callback(self._executor.shutdown)
        self.received = defaultdict(list)  # Messages by topic.
        self._publishers = {}
        self.subscribe(DIAGNOSTIC_ARRAY_TYPE, "recognizer/status")
        self.subscribe(DIAGNOSTIC_ARRAY_TYPE, "diagnostics")

    def start_node(self, module, parameters, remappings=None, environment=None):
        with (self.directory / "log").open("a") as log:
            options = {"stdout": log, "stderr": subprocess.STDOUT, "env": {**os.environ, **(environment or {})}}
            return self._stack.enter_context(
                run_node_process(module, self.namespace, parameters, remappings or {}, **options)
            )

    def start_recognizer(self, environment=None, **parameters):
        """max_age and trigger_timeout are long unless `parameters` overrides them."""
        models = {} if "mesh" in parameters else {"models": [str(self.model_path)]}
        parameters = {**models, "max_age": 60, "trigger_timeout": TIMEOUT_S, **parameters}
        remappings = {f"/{topic}": topic for topic in ("diagnostics", "clock", "tf", "tf_static")}
        return self.start_node("recognizer_node", parameters, {"image": "camera/image_raw", **remappings}, environment)

    def read_log(self):
        return (self.directory / "log").read_text()

    def get_time_ns(self):
        return self.node.get_clock().now().nanoseconds

    def subscribe(self, message_type, topic, qos=100):
        return self.node.create_subscription(get_message_class(message_type), topic, self.received[topic].append, qos)

    def get_publisher(self, message_type, topic, qos=10):
        """Create the publisher on first use."""
        if topic not in self._publishers:
            self._publishers[topic] = self.node.create_publisher(get_message_class(message_type), topic, qos)
        return self._publishers[topic]

    def publish_message(self, message_type, topic, fields):
        self.get_publisher(message_type, topic).publish(to_ros_message(message_type, fields))

    def destroy_publishers(self):
        while self._publishers:
            self.node.destroy_publisher(self._publishers.popitem()[1])

    def wait_until(self, condition, action=None, period_s=0.1):
        """Spin until `condition` returns a truthy value, and return it. Calls `action` every `period_s` meanwhile."""
        deadline = time.monotonic() + TIMEOUT_S
        next_action_time = 0.0
        while not (value := condition()):
            assert time.monotonic() < deadline, f"Timed out after {TIMEOUT_S} s. Node log:\n{self.read_log()}"
            if action and time.monotonic() >= next_action_time:
                action()
                next_action_time = time.monotonic() + period_s
            self._executor.spin_once(0.01)
        return value

    def publish_image(
        self, pixels=None, stamp=None, camera_info=True, frame_id=CAMERA_FRAME_ID, compressed=False, **overrides
    ):
        """Publish one frame and return its stamp. `camera_info` is True (the demo camera), message fields or None."""
        stamp = stamp or self.get_time_ns()
        pixels = render_image() if pixels is None else pixels
        if camera_info:
            fields = build_camera_info_fields() if camera_info is True else camera_info
            self.publish_message(CAMERA_INFO_TYPE, "camera/camera_info", fields)
        if compressed:
            self.publish_message(COMPRESSED_IMAGE_TYPE, "camera/image_raw/compressed", build_png_fields(stamp, pixels))
        else:
            self.publish_message(
                IMAGE_TYPE, "camera/image_raw", build_image_fields(stamp, pixels, frame_id) | overrides
            )
        return stamp

    def publish_until_status(self, pixels=None, predicate=is_model_loaded, **options):
        """Publish an image repeatedly, and return the first of its statuses that satisfies `predicate`."""
        stamps = set()
        statuses = self.received["recognizer/status"]
        start_index = len(statuses)

        def find_status():
            matches = (status for status in statuses[start_index:] if get_stamp_ns(status) in stamps)
            return next(filter(predicate, matches), None)

        return self.wait_until(find_status, lambda: stamps.add(self.publish_image(pixels, **options)))

    def wait_for_green(self, pixels=None, **options):
        return self.publish_until_status(pixels, lambda status: get_light(status) == "green", **options)

    def wait_for_red(self, code, pixels=None, **options):
        return self.publish_until_status(pixels, lambda status: code in get_reason_codes(status), **options)

    def wait_for_message(self, topic, status, get_stamp=get_stamp_ns):
        """Return the message on `topic` that has the stamp of `status`."""
        stamp = get_stamp_ns(status)
        return self.wait_until(lambda: [message for message in self.received[topic] if get_stamp(message) == stamp])[0]

    def wait_for_diagnostics(self, predicate, action=None):
        """Return the next (health, light) statuses on /diagnostics that satisfy `predicate`."""
        arrays = self.received["diagnostics"]
        start_index = len(arrays)
        return self.wait_until(
            lambda: next((array.status for array in arrays[start_index:] if predicate(*array.status)), None), action
        )

    def call_service(self, service_class, name, request, action=None, period_s=0.1):
        client = self.node.create_client(service_class, name)
        self.wait_until(client.service_is_ready)
        future = client.call_async(request)
        self.wait_until(future.done, action, period_s)
        self.node.destroy_client(client)
        return future.result()

    def call_recognize(self, action=None, service="recognize", period_s=0.1):
        response = self.call_service(Trigger, f"recognizer/{service}", Trigger.Request(), action, period_s)
        return response.success, json.loads(response.message)

    def set_parameter(self, name, value):
        request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
        return self.call_service(SetParameters, "recognizer/set_parameters", request).results[0]

    def change_state(self, transition_id=0, label=""):
        request = ChangeState.Request(transition=Transition(id=transition_id, label=label))
        return self.call_service(ChangeState, "recognizer/change_state", request).success

    def get_state(self):
        return self.call_service(GetState, "recognizer/get_state", GetState.Request()).current_state.label
