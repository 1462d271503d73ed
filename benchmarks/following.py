"""Time tracking while parts move through the image at 30 px a frame: on a conveyor, and under a wrist camera."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from common import print_table
from tracking_safety import find_instance

from robust_perception.geometry.pose import Pose
from robust_perception.model_cache import load_or_train_model
from robust_perception.prediction.model import Model
from robust_perception.recognizer import Recognizer
from robust_perception.sensors.view import View
from robust_perception.settings import Settings, TrainingSettings
from robust_perception.simulation.bin import GroundTruthInstance, SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part

FRAME_COUNT = 16
STEP_PX = 30.0
PATH_RADIUS_STEPS = 2.0  # The wrist moves on a circle, so that the parts stay in view.
REPEAT_COUNT = 3  # Each frame's fastest run counts.


def list_camera_poses(is_conveyor: bool) -> list[Pose]:
    step_m = STEP_PX * float(np.mean(DEMO_DISTANCE)) / demo_camera().focal
    if is_conveyor:
        return [Pose(np.eye(3), np.array([(index - 2) * step_m, 0, 0])) for index in range(FRAME_COUNT)]
    angles = 2 * np.arcsin(0.5 / PATH_RADIUS_STEPS) * np.arange(FRAME_COUNT)
    positions = PATH_RADIUS_STEPS * step_m * np.column_stack([np.cos(angles), np.sin(angles), np.zeros(FRAME_COUNT)])
    return [Pose(np.eye(3), position) for position in positions]


def measure_sequence(
    model: Model, views: Sequence[View], truths: Sequence[Sequence[GroundTruthInstance]]
) -> tuple[object, ...]:
    """`truths` are in each view's world frame."""
    recognizer = Recognizer([model], Settings(follow=FRAME_COUNT + 1, threads=1))
    durations_ms = np.zeros((REPEAT_COUNT, len(views)))
    for repeat in range(REPEAT_COUNT):
        recognizer.reset()
        results = []
        for index, view in enumerate(views):
            start_time = time.thread_time()
            results.append(recognizer.recognize_views([view]))
            durations_ms[repeat, index] = 1000 * (time.thread_time() - start_time)
    frames = [index for index in range(1, len(views)) if results[index].detections]
    per_part_ms = [durations_ms[:, index].min() / len(results[index].detections) for index in frames]
    greens = [(green, truth) for result, truth in zip(results, truths, strict=True) for green in result.greens]
    identities = [(find_instance(green, truth, model.part), green.track_id) for green, truth in greens]
    right = {identity for identity in identities if identity[0] is not None}
    return (
        f"{np.median(per_part_ms):.2f}",
        f"{np.mean(per_part_ms):.2f}",
        f"{durations_ms[:, 0].min():.0f}",
        sum(len(result.detections) for result in results),
        len(greens),
        sum(index is None for index, _ in identities),
        len(right) - len({index for index, _ in right}),
    )


def measure_tracking(model: Model) -> Iterator[tuple[object, ...]]:
    camera = demo_camera()
    for part_count, layout, is_conveyor in (
        (1, "spread", False),
        (4, "spread", False),
        (4, "spread", True),
        (10, "pile", False),
    ):
        scene = SimulatedBin([model.part], camera, DEMO_DISTANCE, part_count, seed=1, layout=layout, finish="matte")
        poses = list_camera_poses(is_conveyor)
        views = [View(scene.photograph(pose), camera, scene.measure_depth(pose), pose) for pose in poses]
        name = f"{part_count}, {layout}"
        images = [replace(view, depth=None) for view in views]
        if not is_conveyor:
            yield "wrist", name, *measure_sequence(model, images, [scene.truth] * FRAME_COUNT)
            yield "wrist, depth", name, *measure_sequence(model, views, [scene.truth] * FRAME_COUNT)
        static_views = [View(view.image, camera, pose_sigma_mm=0, pose_sigma_deg=0) for view in views]
        truths = [scene.compute_ground_truth(pose) for pose in poses]
        yield "conveyor" if is_conveyor else "wrist, pose unknown", name, *measure_sequence(model, static_views, truths)


if __name__ == "__main__":
    header = ["motion", "parts", "median ms a part", "mean ms a part", "full search, ms"]
    header += ["detections", "greens", "wrong greens", "id changes"]
    demo_model = load_or_train_model(demo_part(), demo_camera(), TrainingSettings(*DEMO_DISTANCE))
    print_table(header, measure_tracking(demo_model))
