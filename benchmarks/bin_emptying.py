"""Empty simulated bins with a two-finger gripper and depth, and count the picks, looks and shakes.

Each pick is judged against the true scene by test/grasp_judge.py, which shares no code with the planner. The cause of
each shake goes to stderr. Models are cached, so only the first run trains them.
"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import print_table

from robust_perception.geometry.pose import Pose
from robust_perception.grasping.gripper import load_gripper
from robust_perception.grasping.planner import GraspPlanner
from robust_perception.model_cache import load_or_train_model
from robust_perception.recognizer import Recognizer
from robust_perception.results import Result
from robust_perception.sensors.view import View
from robust_perception.settings import TrainingSettings
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DIAMETER_M, DEMO_DISTANCE, demo_camera, scale_part
from robust_perception.simulation.shapes import random_part

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.append(str(REPOSITORY / "test"))
from grasp_judge import judge_grasp, sample_bin  # noqa: E402

PARTS_PER_BIN = 15
FIRST_SHAPE_SEED = 9000
MAX_VIEW_COUNT = 3  # Before a shake.
MAX_CONSECUTIVE_SHAKES = 5
COLUMNS = ("parts", "picked", "collision", "not_held", "wrongly_empty", "looks", "shakes")


def capture_until_graspable(
    scene: SimulatedBin, recognizer: Recognizer, planner: GraspPlanner, counts: Counter[str]
) -> Result:
    """Add the suggested views until there is a grasp or no further suggestion. Updates `counts`."""
    views: list[View] = []
    camera_pose: Pose | None = Pose.identity()
    while camera_pose is not None and len(views) < MAX_VIEW_COUNT:
        views.append(View(scene.photograph(camera_pose), demo_camera(), scene.measure_depth(camera_pose), camera_pose))
        result = recognizer.recognize_views(views)
        start_time = time.process_time_ns()
        result = planner.add_grasps(result, views, scene.geometry)
        counts["planning_ns"] += time.process_time_ns() - start_time
        counts["planned_views"] += len(views) if result.greens else 0
        counts["looks"] += 1
        has_grasp = any(detection.grasps for detection in result.detections)
        camera_pose = None if has_grasp else result.next_view
    return result


def list_reason_codes(result: Result) -> Counter[str]:
    reasons = [*result.reasons]
    for detection in result.detections:
        reasons += [detection.grasp_blocker] if detection.grasp_blocker else detection.reasons
    return Counter(reason.code for reason in reasons)


def empty_bin(scene: SimulatedBin, recognizer: Recognizer, planner: GraspPlanner) -> Counter[str]:
    """Pick until the result is `nothing_found`, or shaking does not help. A failed pick is followed by a shake."""
    part = recognizer.models[0].part
    bin_points = sample_bin(scene.geometry)
    counts = Counter(parts=len(scene.truth))
    consecutive_shakes = 0
    while consecutive_shakes < MAX_CONSECUTIVE_SHAKES:
        result = capture_until_graspable(scene, recognizer, planner, counts)
        if result.light == "red" and result.reasons[0].code == "nothing_found":
            counts["wrongly_empty"] += bool(scene.truth)
            break
        if result.greens and result.greens[0].grasps:
            instances = [(part, instance.pose) for instance in scene.truth]
            outcome = judge_grasp(result.greens[0].grasps[0], planner.gripper, instances, bin_points)
            if isinstance(outcome, int):
                scene.remove(outcome)
                scene.settle()
                counts["picked"] += 1
                consecutive_shakes = 0
                continue
            counts[outcome] += 1
        cause = outcome if result.greens and result.greens[0].grasps else dict(list_reason_codes(result))
        print(f"{part.name}: shake with {len(scene.truth)} parts left: {cause}", file=sys.stderr, flush=True)
        scene.shake()
        counts["shakes"] += 1
        consecutive_shakes += 1
    return counts


def measure_shapes(shape_count: int, bin_count: int, gripper_path: Path) -> Iterator[tuple[object, ...]]:
    gripper = load_gripper(gripper_path)
    total: Counter[str] = Counter()
    for shape_index, bin_seeds in enumerate(np.array_split(np.arange(bin_count), min(shape_count, bin_count))):
        part = scale_part(random_part(FIRST_SHAPE_SEED + shape_index), DEMO_DIAMETER_M)
        recognizer = Recognizer([load_or_train_model(part, demo_camera(), TrainingSettings(*DEMO_DISTANCE))])
        planner = GraspPlanner(gripper, [part])
        counts: Counter[str] = Counter()
        for seed in bin_seeds.tolist():
            scene = SimulatedBin([part], demo_camera(), DEMO_DISTANCE, PARTS_PER_BIN, seed)
            counts += empty_bin(scene, recognizer, planner)
        total += counts
        yield format_row(part.name, counts)
    yield format_row("all", total)


def format_row(name: str, counts: Counter[str]) -> tuple[object, ...]:
    rates = [f"{counts[column] / counts['parts']:.2f}" for column in ("looks", "shakes")]
    planning_ms = counts["planning_ns"] / 1e6 / max(counts["planned_views"], 1)
    return (name, *(counts[column] for column in COLUMNS), *rates, f"{planning_ms:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bins", type=int, default=100)
    parser.add_argument("--shapes", type=int, default=12, help="random shapes, among which the bins are divided")
    parser.add_argument("--gripper", type=Path, default=REPOSITORY / "config" / "gripper.yaml")
    arguments = parser.parse_args()
    rate_names = ("looks a part", "shakes a part", "grasp ms a view")
    header = ["shape", *(column.replace("_", " ") for column in COLUMNS), *rate_names]
    print_table(header, measure_shapes(arguments.shapes, arguments.bins, arguments.gripper))
