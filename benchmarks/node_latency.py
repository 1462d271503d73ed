"""Measure what the node and replay add to a library call, and how many frames of a best-effort camera arrive.

To measure with config/large_images.xml, name it in the environment variable that docs/node.md gives.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rclpy
from camera_messages import FrameBuilder, build_image_messages, write_bag
from common import load_benchmark_model, make_camera, make_pile, print_table
from node_client import run_recognizer
from rclpy.qos import qos_profile_sensor_data

from robust_perception.prediction.model_file import save_model
from robust_perception.recognizer import Recognizer
from robust_perception.replay.run import ReplayJob, replay_bag
from robust_perception.ros.processes import restrict_discovery_to_localhost

STREAM_RATE_HZ = 30
STREAM_FRAME_COUNT = 90
HEALTH_DELAY_S = 2.0  # Two periods of /diagnostics.

Row = tuple[str, str]


def time_call(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_node_latency(
    model_path: Path, recognize: Callable[[], object], build_frame: FrameBuilder, frame_count: int
) -> Iterator[Row]:
    """Library calls and node frames alternate, so that both run under the same load."""
    with run_recognizer({"models": [str(model_path)]}) as client:
        client.time_frame(build_frame)
        duration_pairs = [(client.time_frame(build_frame), time_call(recognize)) for _ in range(frame_count)]
    node_ms, library_ms = 1000 * np.transpose(duration_pairs)
    yield "library call", f"{np.median(library_ms):.1f} ms"
    yield "node, from image published to poses received", f"{np.median(node_ms):.1f} ms"
    yield "node over library", f"{np.median(node_ms - library_ms):.1f} ms"


def measure_frame_loss(model_path: Path, build_frame: FrameBuilder) -> Row:
    """Count the frames that reach the node while it searches. Those that it skips for a newer one have arrived."""
    with run_recognizer({"models": [str(model_path)]}, qos_profile_sensor_data) as client:
        client.publish_frame(build_frame)
        client.spin_for(2 * HEALTH_DELAY_S)  # The node adapts its QoS, and loads its kernels.
        initial_count = int(client.health["frames_received"])
        for _ in range(STREAM_FRAME_COUNT):
            client.publish_frame(build_frame)
            client.spin_for(1 / STREAM_RATE_HZ)
        client.spin_for(HEALTH_DELAY_S)
        received_count = int(client.health["frames_received"]) - initial_count
    return (
        f"frames received from a best-effort camera at {STREAM_RATE_HZ} Hz",
        f"{received_count} of {STREAM_FRAME_COUNT}",
    )


def measure_replay_overhead(
    model_path: Path, recognize: Callable[[], object], build_frame: FrameBuilder, frame_count: int
) -> Row:
    """One library call follows each replayed frame."""
    bag_path = model_path.parent / "bag"
    write_bag(bag_path, build_frame, frame_count + 1)
    differences = []
    resume_time = 0.0

    def on_frame(record: dict) -> None:
        nonlocal resume_time
        json.dumps(record)
        replay_duration_s = time.perf_counter() - resume_time
        differences.append(replay_duration_s - time_call(recognize))
        resume_time = time.perf_counter()

    replay_bag(ReplayJob("bag", bag_path, (model_path,), {}), on_frame)
    return "replay over library", f"{1000 * np.median(differences[1:]):.1f} ms"


def measure_overheads(directory: Path, width: int, frame_count: int) -> Iterator[Row]:
    camera = make_camera(width)
    image = make_pile(camera, 8).photograph()
    model = load_benchmark_model()
    recognize = partial(Recognizer([model]).recognize, image, camera)
    greens = recognize().greens
    if not greens:
        raise SystemExit("The scene has no green pose to time.")
    yield "scene", f"{camera.width}×{camera.height} mono8, {len(greens)} greens"
    model_path = directory / "part.model"
    save_model(model, model_path)
    build_frame = partial(build_image_messages, camera, image, None)
    yield from measure_node_latency(model_path, recognize, build_frame, frame_count)
    yield measure_replay_overhead(model_path, recognize, build_frame, frame_count)
    yield measure_frame_loss(model_path, build_frame)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=40)
    parser.add_argument("--width", type=int, default=1024)
    arguments = parser.parse_args()
    restrict_discovery_to_localhost()
    rclpy.init(args=[])
    with TemporaryDirectory() as temporary_directory:
        rows = measure_overheads(Path(temporary_directory), arguments.width, arguments.frames)
        print_table(["measure", "median"], rows)
