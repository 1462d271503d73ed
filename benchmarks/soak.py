"""Soak test: measure the node's memory and stalls with a 30 Hz camera that sends invalid frames and is restarted.

usage: python benchmarks/soak.py [--minutes 20]
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from itertools import count
from multiprocessing.synchronize import Event
from pathlib import Path

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image

from robust_perception.array_types import ImageArray
from robust_perception.geometry.camera import Camera
from robust_perception.prediction.model_file import save_model
from robust_perception.ros.conversion import get_message_class, to_ros_message
from robust_perception.ros.processes import restrict_discovery_to_localhost, run_node_process
from robust_perception.settings import TrainingSettings
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_part
from robust_perception.training import train
from robust_perception.workcell import messages
from robust_perception.workcell.stamps import SECOND_NS, get_stamp_ns
from robust_perception.workcell.topics import CAMERA_INFO_TYPE, IMAGE_TYPE, make_result_topics

CAMERA = Camera.pinhole(320, 240, 750.0)
SPAWN_CONTEXT = multiprocessing.get_context("spawn")  # DDS is not fork-safe.
FRAME_RATE_HZ = 30
INVALID_FRAME_INTERVAL = 23
CAMERA_RUN_COUNT = 5  # The camera alternates between reliable and best-effort.
RESTART_DELAY_S = 3.0  # Between two camera runs.
STALL_TIMEOUT_S = 5.0  # Maximum interval between results while the camera runs.
MAX_MEMORY_GROWTH_MB = 20  # From the second quarter of the test to the last.


def run_camera(namespace: str, images: list[ImageArray], reliable: bool, started: Event) -> None:
    rclpy.init(args=[])
    node = rclpy.create_node("camera", namespace=namespace)
    qos = 1 if reliable else qos_profile_sensor_data
    image_publisher = node.create_publisher(Image, "image", qos)
    info_publisher = node.create_publisher(CameraInfo, "camera_info", qos)
    noise = np.random.default_rng(0).integers(0, 256, images[0].shape, np.uint8)
    invalid_fields = [
        {"data": noise.ravel()[:999]},
        {"encoding": "32FC1"},
        {"data": noise.ravel()},
        {"data": 0 * noise.ravel()},
        {"width": 1, "height": 1},
        {"header": messages.build_header(1, "optical")},
    ]
    started.set()
    start = time.monotonic()
    for frame_index in count():
        stamp = node.get_clock().now().nanoseconds
        fields = messages.build_image(stamp, "optical", images[frame_index // FRAME_RATE_HZ % len(images)])
        if frame_index % INVALID_FRAME_INTERVAL == 0:
            fields |= invalid_fields[frame_index // INVALID_FRAME_INTERVAL % len(invalid_fields)]
        info_publisher.publish(to_ros_message(CAMERA_INFO_TYPE, messages.build_camera_info(stamp, "optical", CAMERA)))
        image_publisher.publish(to_ros_message(IMAGE_TYPE, fields))
        time.sleep(max(start + (frame_index + 1) / FRAME_RATE_HZ - time.monotonic(), 0))


class SoakMonitor:
    """Subscribes to the node's topics, so that all their messages are built."""

    def __init__(self, namespace: str, pid: int) -> None:
        self.node = rclpy.create_node("soak_monitor", namespace=namespace)
        self._pid = pid
        self.light_counts = Counter[str]()
        self.health: dict[str, str] = {}
        self.memory_mb: list[float] = []
        self.latencies_s: list[float] = []
        self.max_stall_s = 0.0
        self._last_result_time = time.monotonic()
        self.node.create_subscription(DiagnosticArray, "recognizer/status", self._on_status, 10)
        self.node.create_subscription(DiagnosticArray, "diagnostics", self._on_health, 10)
        for topic in make_result_topics({}):
            if not topic.message_type.startswith("vision_msgs"):
                name = topic.name.replace("~", "recognizer")
                self.node.create_subscription(get_message_class(topic.message_type), name, lambda _: None, 1, raw=True)

    def spin_for(self, duration_s: float, is_camera_running: bool) -> None:
        self._last_result_time = start = time.monotonic()
        while time.monotonic() < start + duration_s:
            rclpy.spin_once(self.node, timeout_sec=0.1)
            self.max_stall_s = max(self.max_stall_s, (time.monotonic() - self._last_result_time) * is_camera_running)

    def _on_status(self, array: DiagnosticArray) -> None:
        self._last_result_time = time.monotonic()
        self.light_counts[array.status[0].message.split(":")[0]] += 1
        if len(array.status) > 1:
            self.latencies_s.append((self.node.get_clock().now().nanoseconds - get_stamp_ns(array)) / SECOND_NS)

    def _on_health(self, array: DiagnosticArray) -> None:
        self.health = {pair.key: pair.value for pair in array.status[0].values}
        pages = int(Path(f"/proc/{self._pid}/statm").read_text().split()[1])
        self.memory_mb.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)


def run_soak_test(model_path: Path, images: list[ImageArray], minutes: float) -> bool:
    namespace = f"/soak_{os.getpid()}"
    parameters = {"models": [str(model_path)], "threads": 1}
    remappings = {"/diagnostics": "diagnostics"}
    with (
        tempfile.TemporaryFile() as log,
        run_node_process("recognizer_node", namespace, parameters, remappings, stderr=log) as node,
    ):
        monitor = SoakMonitor(namespace, node.pid)
        while not monitor.health and node.poll() is None:
            monitor.spin_for(1, is_camera_running=False)
        for run_index in range(CAMERA_RUN_COUNT):
            started = SPAWN_CONTEXT.Event()
            process = SPAWN_CONTEXT.Process(target=run_camera, args=(namespace, images, run_index % 2 == 0, started))
            process.start()
            try:
                while not started.is_set() and process.is_alive():
                    monitor.spin_for(0.1, is_camera_running=False)
                monitor.spin_for(60 * minutes / CAMERA_RUN_COUNT, is_camera_running=True)
            finally:
                process.kill()
                process.join()
            monitor.spin_for(RESTART_DELAY_S, is_camera_running=False)
        log.seek(0)
        traceback_count = log.read().count(b"Traceback")
    quarter_medians_mb = [float(np.median(quarter)) for quarter in np.array_split(monitor.memory_mb, 4)]
    counts = ", ".join(f"{monitor.health[f'frames_{name}']} {name}" for name in ("received", "searched", "dropped"))
    print(f"frames: {counts}; lights: {dict(monitor.light_counts)}")
    print(
        "latency, ms: median {:.0f}, 99% {:.0f}, max {:.0f}".format(
            *1000 * np.percentile(monitor.latencies_s, [50, 99, 100])
        )
    )
    print(f"longest wait for a result, rediscovery included: {monitor.max_stall_s:.2f} s")
    medians_text = " ".join(f"{size:.1f}" for size in quarter_medians_mb)
    print(f"memory by quarter, MB: {medians_text}; peak {max(monitor.memory_mb):.1f}")
    print(f"exit status after Ctrl-C: {node.returncode}; tracebacks: {traceback_count}")
    return (
        monitor.max_stall_s < STALL_TIMEOUT_S
        and quarter_medians_mb[3] - quarter_medians_mb[1] < MAX_MEMORY_GROWTH_MB
        and node.returncode == traceback_count == 0
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    minutes = parser.parse_args().minutes
    restrict_discovery_to_localhost()
    scene = SimulatedBin([demo_part()], CAMERA, DEMO_DISTANCE, 2, layout="spread")
    images = []
    for _ in range(12):
        images.append(scene.photograph())
        scene.shake()
    rclpy.init(args=[])
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "part.model")
        save_model(train(demo_part(), CAMERA, TrainingSettings(*DEMO_DISTANCE)), model_path)
        passed = run_soak_test(model_path, images, minutes)
    print("passed" if passed else "FAILED")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
