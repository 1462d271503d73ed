"""Time each feature on a pile of 16 parts at 1024×768, through the library, the command line, replay and the node.

A time is the median per frame. It includes decoding and output, and for the node the transport in both directions.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import rclpy
from camera_messages import DEPTH_TOPIC, build_image_messages, write_bag
from common import REPEAT_COUNT, load_benchmark_model, make_camera, make_pile, print_table, run_command, save_view
from node_client import run_recognizer

from robust_perception.geometry.pose import Pose
from robust_perception.grasping.gripper import load_gripper
from robust_perception.grasping.planner import GraspPlanner
from robust_perception.io.images import write_image
from robust_perception.prediction.model_file import save_model
from robust_perception.recognizer import Recognizer
from robust_perception.ros.processes import restrict_discovery_to_localhost
from robust_perception.sensors.view import View
from robust_perception.settings import Settings
from robust_perception.simulation.parts import DEMO_GRIPPER

SECOND_VIEW_OFFSET_M = np.array([0.08, 0.0, 0.0])


@dataclass(frozen=True)
class Feature:
    use_image: bool = True
    use_depth: bool = False
    use_gripper: bool = False
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def options(self) -> list[object]:
        """The options that `recognize` and `replay` share."""
        options = [item for name, value in self.settings.items() for item in (f"--{name.replace('_', '-')}", value)]
        return [*options, "--gripper", DEMO_GRIPPER] if self.use_gripper else options


FEATURES = {
    "image": Feature(),
    "first-green": Feature(settings={"parts_wanted": 1}),
    "tracking": Feature(settings={"follow": 100}),
    "image-and-depth": Feature(use_depth=True),
    "depth-alone": Feature(use_image=False, use_depth=True),
    "grasps-with-depth": Feature(use_depth=True, use_gripper=True),
}


def time_calls(function: Callable[[], object]) -> float:
    """Return the median duration in milliseconds, after one call that is not timed."""
    end_times = []
    for _ in range(REPEAT_COUNT + 1):
        function()
        end_times.append(time.perf_counter())
    return 1000 * float(np.median(np.diff(end_times)))


class Benchmark:
    def __init__(self, directory: Path) -> None:
        self.camera = make_camera()
        self.pile = make_pile(self.camera)
        self.image = self.pile.photograph()
        depth_mm = np.rint(1000 * self.pile.measure_depth()).astype(np.uint16)
        self.depth = depth_mm / np.float32(1000)
        self.model = load_benchmark_model()
        self.image_path, self.calibration_path = save_view(self.image, self.camera, directory / "pile")
        self.depth_path = directory / "depth.png"
        self.model_path = directory / "part.model"
        self.bag_path = directory / "bag"
        write_image(self.depth_path, depth_mm)
        save_model(self.model, self.model_path)

    def make_view(self, feature: Feature) -> View:
        image = self.image if feature.use_image else None
        return View(image, self.camera, self.depth if feature.use_depth else None, pose_sigma_mm=0, pose_sigma_deg=0)

    def time_library(self, feature: Feature) -> float:
        recognizer = Recognizer([self.model], Settings(**feature.settings))
        views = [self.make_view(feature)]
        if not feature.use_gripper:
            return time_calls(partial(recognizer.recognize_views, views))
        planner = GraspPlanner(load_gripper(DEMO_GRIPPER), [self.model.part])
        return time_calls(lambda: planner.add_grasps(recognizer.recognize_views(views), views))

    def time_command_line(self, feature: Feature) -> float:
        frame_count = REPEAT_COUNT + 1
        inputs: list[object] = [self.image_path] * frame_count if feature.use_image else []
        inputs += ["--depth", *[self.depth_path] * frame_count] if feature.use_depth else []
        options = ["--model", self.model_path, "--camera", self.calibration_path, *feature.options]
        return run_command("recognize", *inputs, *options).median_line_interval_ms

    def time_replay(self, feature: Feature) -> float:
        view = self.make_view(feature)
        write_bag(self.bag_path, partial(build_image_messages, self.camera, view.image, view.depth), REPEAT_COUNT + 1)
        options = ["--model", self.model_path, *feature.options]
        options += ["--depth-topic", f"/{DEPTH_TOPIC}"] if feature.use_depth else []
        return run_command("replay", self.bag_path, *options).median_line_interval_ms

    def time_node(self, feature: Feature) -> float:
        view = self.make_view(feature)
        build_frame = partial(build_image_messages, self.camera, view.image, view.depth)
        parameters = {
            "models": [str(self.model_path)],
            "max_age": 0,
            "use_image": feature.use_image,
            "use_depth": feature.use_depth,
            "gripper": str(DEMO_GRIPPER) if feature.use_gripper else "",
            **feature.settings,
        }
        with run_recognizer(parameters) as client:
            durations = [client.time_frame(build_frame) for _ in range(REPEAT_COUNT + 1)]
        return 1000 * float(np.median(durations[1:]))

    def time_two_views(self) -> float:
        world_from_camera = Pose(np.eye(3), SECOND_VIEW_OFFSET_M)
        second_view = View(self.pile.photograph(world_from_camera), self.camera, world_from_camera=world_from_camera)
        return time_calls(
            partial(Recognizer([self.model]).recognize_views, [View(self.image, self.camera), second_view])
        )


def measure_features(benchmark: Benchmark, names: list[str]) -> Iterator[list[str]]:
    interfaces = (benchmark.time_library, benchmark.time_command_line, benchmark.time_replay, benchmark.time_node)
    for name in names:
        yield [name, *(f"{time_interface(FEATURES[name]):.0f}" for time_interface in interfaces)]
    yield ["two-views", f"{benchmark.time_two_views():.0f}", "", "", ""]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(FEATURES), default=list(FEATURES))
    arguments = parser.parse_args()
    restrict_discovery_to_localhost()
    rclpy.init(args=[])
    with TemporaryDirectory() as temporary_directory:
        rows = measure_features(Benchmark(Path(temporary_directory)), arguments.only)
        print_table(["feature", "library, ms", "command line, ms", "replay, ms", "node, ms"], rows)
