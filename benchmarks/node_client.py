"""Shared by the benchmarks: a recognizer node in a subprocess, and a camera that times its answers."""

import os
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any

import rclpy
from camera_messages import DEPTH_TOPIC, IMAGE_TOPIC, FrameBuilder
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseArray

from robust_perception.ros.conversion import to_ros_message
from robust_perception.ros.processes import run_node_process
from robust_perception.workcell.stamps import get_stamp_ns

DISCOVERY_TIMEOUT_S = 1.0  # For a frame while the node has answered none.
FRAME_TIMEOUT_S = 30.0
GREEN_TIMEOUT_S = 180.0  # Includes the first compilation.
_NAMESPACES = (f"/benchmark_{os.getpid()}_{number}" for number in count())


class NodeClient:
    def __init__(self, node: Any, process: "subprocess.Popen[Any]", qos: Any) -> None:
        self.health: dict[str, str] = {}  # The latest values of the node's health status.
        self._node = node
        self._process = process
        self._qos = qos
        self._publishers: dict[str, Any] = {}
        self._receive_times: dict[int, float] = {}  # Of the poses, by image stamp.
        node.create_subscription(PoseArray, "recognizer/poses", self._on_poses, 1)
        node.create_subscription(DiagnosticArray, "diagnostics", self._on_diagnostics, 1)

    def publish_frame(self, build_frame: FrameBuilder) -> tuple[int, float]:
        """Return the frame's stamp, and the time at which its publication began."""
        if self._process.poll() is not None:
            raise SystemExit(f"The node exited with status {self._process.returncode}.")
        stamp_ns = self._node.get_clock().now().nanoseconds
        frame = [(topic, to_ros_message(type_name, fields)) for topic, type_name, fields in build_frame(stamp_ns)]
        start = time.perf_counter()
        for topic, message in frame:
            if topic not in self._publishers:
                self._publishers[topic] = self._node.create_publisher(type(message), topic, self._qos)
            self._publishers[topic].publish(message)
        return stamp_ns, start

    def time_frame(self, build_frame: FrameBuilder) -> float:
        """Return the seconds from publishing a frame to receiving green poses. Frames without any are repeated."""
        deadline = time.perf_counter() + GREEN_TIMEOUT_S
        while time.perf_counter() < deadline:
            timeout_s = FRAME_TIMEOUT_S if self._receive_times else DISCOVERY_TIMEOUT_S
            stamp_ns, start = self.publish_frame(build_frame)
            while stamp_ns not in self._receive_times and time.perf_counter() < start + timeout_s:
                rclpy.spin_once(self._node, timeout_sec=0.1)
            if receive_time := self._receive_times.get(stamp_ns):
                return receive_time - start
            self.spin_for(0.2)
        raise SystemExit(f"The node published no green pose within {GREEN_TIMEOUT_S:g} s.")

    def spin_for(self, duration_s: float) -> None:
        deadline = time.perf_counter() + duration_s
        while (timeout_s := deadline - time.perf_counter()) > 0:
            rclpy.spin_once(self._node, timeout_sec=timeout_s)

    def _on_poses(self, poses: Any) -> None:
        self._receive_times[get_stamp_ns(poses)] = time.perf_counter() if poses.poses else 0.0

    def _on_diagnostics(self, array: Any) -> None:
        self.health = {pair.key: pair.value for pair in array.status[0].values}


@contextmanager
def run_recognizer(parameters: Mapping[str, Any], qos: Any = 1) -> Iterator[NodeClient]:
    """Start a node with `parameters`. `qos` is the camera's; an integer is a reliable queue depth."""
    namespace = next(_NAMESPACES)
    remappings = {"/diagnostics": "diagnostics", "image": IMAGE_TOPIC, "depth": DEPTH_TOPIC}
    node = rclpy.create_node("camera", namespace=namespace)
    environment = os.environ | {"RCUTILS_CONSOLE_OUTPUT_FORMAT": "node: {message}"}
    try:
        with run_node_process("recognizer_node", namespace, parameters, remappings, env=environment) as process:
            client = NodeClient(node, process, qos)
            while not client.health and process.poll() is None:
                client.spin_for(0.1)
            yield client
    finally:
        node.destroy_node()
