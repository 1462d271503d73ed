"""The demo as ROS nodes: the simulated camera and the recognizer run as subprocesses, with a client in this process."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image
from std_srvs.srv import Trigger

from robust_perception.array_types import ImageArray
from robust_perception.errors import InputError
from robust_perception.io.images import decode_image
from robust_perception.ros.camera_node import WORLD_FRAME_ID
from robust_perception.ros.processes import restrict_discovery_to_localhost, run_node_process
from robust_perception.workcell.stamps import get_stamp_ns

POLL_PERIOD_S = 0.1
OVERLAY_POLL_COUNT = 10  # Executor iterations to wait for an overlay before the request is repeated.
DEMO_TIMEOUTS = {"max_age": 60, "trigger_timeout": 120}  # Seconds: enough to compile the kernels on a loaded machine.
REMAPPINGS = {"image": "camera/image_raw", "/diagnostics": "diagnostics"}


def recognize_through_nodes(
    model_path: Path, camera_parameters: dict[str, Any], frame_count: int
) -> Iterator[tuple[dict[str, Any], ImageArray]]:
    """Yield each frame's JSON record and overlay. The nodes run on localhost, in a namespace unique to this process."""
    restrict_discovery_to_localhost()
    namespace = f"/demo_{os.getpid()}"
    recognizer_parameters = {"models": [str(model_path)], "trigger_only": True, **DEMO_TIMEOUTS}
    with ExitStack() as stack:
        processes = [
            stack.enter_context(run_node_process("camera_node", namespace, camera_parameters, {})),
            stack.enter_context(run_node_process("recognizer_node", namespace, recognizer_parameters, REMAPPINGS)),
        ]
        context = rclpy.Context()
        rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
        stack.callback(context.shutdown)
        node = rclpy.create_node("demo", namespace=namespace, context=context)
        stack.callback(node.destroy_node)
        client = _DemoClient(node, processes)
        for _ in range(frame_count):
            yield client.recognize_frame()
            client.shake_bin()


def empty_bin_through_nodes(model_path: Path, camera_parameters: dict[str, Any], gripper_path: Path | None) -> bool:
    """Run the example planner on the simulated bin, with depth, and return whether it has emptied the bin.

    The planner logs each action. Its views are fused only if tf2_msgs is installed.
    """
    restrict_discovery_to_localhost()
    namespace = f"/demo_{os.getpid()}_job"
    recognizer_parameters = {"models": [str(model_path)], "trigger_only": True, "use_depth": True, **DEMO_TIMEOUTS}
    if gripper_path:
        recognizer_parameters["gripper"] = str(gripper_path)
    if find_spec("tf2_msgs"):
        recognizer_parameters["target_frame"] = WORLD_FRAME_ID
        camera_parameters = {**camera_parameters, "publish_tf": True}
    tf_remappings = {"/tf": "tf", "/tf_static": "tf_static"}
    remappings = {**REMAPPINGS, **tf_remappings, "depth": "camera/depth/image_raw"}
    environment = {**os.environ, "RCUTILS_CONSOLE_OUTPUT_FORMAT": "  {message}"}
    with (
        run_node_process("camera_node", namespace, camera_parameters, tf_remappings) as camera,
        run_node_process(
            "recognizer_node", namespace, recognizer_parameters, remappings, env=environment
        ) as recognizer,
        run_node_process("planner_node", namespace, {}, {}, env=environment) as planner,
    ):
        while planner.poll() is None:
            _validate_processes([camera, recognizer])
            time.sleep(POLL_PERIOD_S)
    return planner.returncode == 0


def _validate_processes(processes: list[Any]) -> None:
    if any(process.poll() is not None for process in processes):
        raise InputError("A demo node exited. See its error message above.")


class _DemoClient:
    def __init__(self, node: Any, processes: list[Any]) -> None:
        self._processes = processes
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)
        self._overlays_by_stamp: dict[int, Any] = {}
        node.create_subscription(Image, "recognizer/overlay", self._on_overlay, 5)
        self._recognize_client = node.create_client(Trigger, "recognizer/recognize")
        self._shake_client = node.create_client(Trigger, "bin/shake")

    def recognize_frame(self) -> tuple[dict[str, Any], ImageArray]:
        """Repeat the request until a frame is searched and its overlay received. Both fail during start-up."""
        while True:
            record = json.loads(self._call_service(self._recognize_client).message)
            if [reason["code"] for reason in record["reasons"][:1]] == ["fault"]:
                raise InputError(" ".join(reason["message"] for reason in record["reasons"]))
            for _ in range(OVERLAY_POLL_COUNT):
                if record["stamp"] in self._overlays_by_stamp:
                    return record, decode_image(self._overlays_by_stamp[record["stamp"]])
                self._executor.spin_once(POLL_PERIOD_S)

    def shake_bin(self) -> None:
        self._call_service(self._shake_client)

    def _call_service(self, client: Any) -> Any:
        self._wait_until(client.service_is_ready)
        future = client.call_async(Trigger.Request())
        self._wait_until(future.done)
        return future.result()

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            _validate_processes(self._processes)
            self._executor.spin_once(POLL_PERIOD_S)

    def _on_overlay(self, image: Any) -> None:
        self._overlays_by_stamp[get_stamp_ns(image)] = image
