"""Starts this package's nodes as subprocesses, without `ros2 launch`."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

SHUTDOWN_TIMEOUT_S = 20.0  # From SIGINT to SIGKILL.


def restrict_discovery_to_localhost() -> None:
    """Prevent the nodes that this process starts after the call from discovering nodes on other hosts."""
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":  # Humble reads only this variable; later releases deprecate it.
        os.environ["ROS_LOCALHOST_ONLY"] = "1"


@contextmanager
def run_node_process(
    module: str, namespace: str, parameters: Mapping[str, Any], remappings: Mapping[str, str], **popen_options: Any
) -> Iterator["subprocess.Popen[Any]"]:
    """Run `robust_perception.ros.<module>` as a subprocess until the context exits."""
    command = [sys.executable, "-m", f"robust_perception.ros.{module}", "--ros-args", "-r", f"__ns:={namespace}"]
    for name, value in parameters.items():
        command += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
    for name, topic in remappings.items():
        command += ["-r", f"{name}:={topic}"]
    process = subprocess.Popen(command, **popen_options)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(SHUTDOWN_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
