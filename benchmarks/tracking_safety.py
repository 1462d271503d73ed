"""Count the tracker's wrong greens when a green part is swapped, flipped, covered or removed between two frames.

A green is wrong if no instance of the part is within its tolerance, or if that instance is mostly hidden. The full
search of the same image is counted too: a look-alike that deceives it is no fault of tracking.
"""

import argparse
import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
from common import print_table

from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import exceeds_tolerance
from robust_perception.model_cache import load_or_train_model
from robust_perception.prediction.model import Model
from robust_perception.recognizer import Recognizer
from robust_perception.results import Detection, Result
from robust_perception.sensors.view import View
from robust_perception.settings import Settings, TrainingSettings
from robust_perception.simulation.bin import GroundTruthInstance
from robust_perception.simulation.disturbances import DisturbedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part
from robust_perception.simulation.path_tracing.part_variants import make_look_alike
from robust_perception.simulation.path_tracing.training_parts import Mesh
from robust_perception.simulation.shapes import random_part

PART_COUNT = 4
MIN_VISIBLE_FRACTION = 0.3
CAMERA_POSE = Pose(np.eye(3), np.array([0.008, 0.0, 0.0]))  # Of the second frame: a motion of 15 px.
DISTURBANCES = ("swapped", "flipped", "covered", "removed")
INVISIBLE = "no visible change"
MIN_VISIBLE_CHANGE_LEVELS = 12
MIN_VISIBLE_CHANGE_AREA_PX = 20  # A swap that changes fewer pixels differs only on the hidden side.
COLUMNS = ("trials", "greens after", "wrong greens", "wrong greens of a full search")

make_cover = cache(random_part)


def disturb_part(scene: DisturbedBin, index: int, disturbance: str, rng: np.random.Generator) -> None:
    part = demo_part()
    if disturbance == "swapped":
        _, mesh = make_look_alike(Mesh(part.vertices, part.faces), part.diameter, rng)
        scene.swap_part(index, replace(part, name="look-alike", vertices=mesh.vertices, faces=mesh.faces, colours=None))
    elif disturbance == "flipped":
        scene.flip_part(index, np.eye(3)[rng.integers(3)])
    elif disturbance == "covered":
        x, y = rng.uniform(-0.25, 0.25, 2) * part.diameter
        scene.cover_part(index, make_cover(int(rng.integers(2))), (x, y))
    else:
        scene.remove(index)


def find_instance(detection: Detection, truth: Sequence[GroundTruthInstance], part: Part) -> int | None:
    pose = part.to_centered_pose(detection.pose)
    for index, instance in enumerate(truth):
        is_candidate = instance.part == part.name and instance.visible_fraction > MIN_VISIBLE_FRACTION
        if is_candidate and not exceeds_tolerance(part.to_centered_pose(instance.pose), pose, part, Settings()):
            return index
    return None


def list_wrong_greens(result: Result, scene: DisturbedBin) -> list[Detection]:
    return [green for green in result.greens if find_instance(green, scene.truth, demo_part()) is None]


def is_visibly_changed(original: DisturbedBin, view: View) -> bool:
    difference = original.photograph(view.world_from_camera).astype(np.float32) - view.image
    is_changed = np.abs(cv2.blur(difference, (3, 3))) > MIN_VISIBLE_CHANGE_LEVELS
    return np.count_nonzero(is_changed) >= MIN_VISIBLE_CHANGE_AREA_PX


def count_wrong_greens(model: Model, seeds: range, use_depth: bool) -> Iterator[tuple[object, ...]]:
    camera = demo_camera()
    recognizer = Recognizer([model], Settings(follow=100))
    counts: Counter[tuple[str, str]] = Counter()

    def capture_view(scene: DisturbedBin, pose: Pose) -> View:
        return View(scene.photograph(pose), camera, scene.measure_depth(pose) if use_depth else None, pose)

    for seed in seeds:
        rng = np.random.default_rng(seed)
        original = DisturbedBin([model.part], camera, DEMO_DISTANCE, PART_COUNT, seed, layout="spread")
        first_view = capture_view(original, Pose.identity())
        for disturbance in DISTURBANCES:
            recognizer.reset()
            first = recognizer.recognize_views([first_view])
            indices = [find_instance(green, original.truth, model.part) for green in first.greens]
            if not (green_indices := [index for index in indices if index is not None]):
                break
            # One part only, because any other disturbed part would trigger the verification of all.
            scene = copy.copy(original)
            disturb_part(scene, int(rng.choice(green_indices)), disturbance, rng)
            view = capture_view(scene, CAMERA_POSE)
            tracked = recognizer.recognize_views([view])
            wrong = list_wrong_greens(tracked, scene)
            searched = list_wrong_greens(recognizer.recognize_views([view], settings=Settings()), scene)
            values = (1, len(tracked.greens), len(wrong), len(searched))
            row = disturbance if is_visibly_changed(original, view) else INVISIBLE
            counts.update({(row, column): value for column, value in zip(COLUMNS, values, strict=True)})
    for row in (*DISTURBANCES, INVISIBLE):
        yield row, *(counts[row, column] for column in COLUMNS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=25)
    parser.add_argument("--depth", action="store_true")
    arguments = parser.parse_args()
    demo_model = load_or_train_model(demo_part(), demo_camera(), TrainingSettings(*DEMO_DISTANCE))
    print_table(["disturbance", *COLUMNS], count_wrong_greens(demo_model, range(arguments.scenes), arguments.depth))
