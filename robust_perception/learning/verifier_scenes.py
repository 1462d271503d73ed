"""The verifier's training scenes: a model and a few scenes of each generated part, cached on disk."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robust_perception.geometry.camera import Camera
from robust_perception.learning.pose_labels import LabeledView
from robust_perception.learning.rasterized_scenes import rasterize_views
from robust_perception.prediction.model import Model
from robust_perception.prediction.model_file import load_model, save_model
from robust_perception.settings import TrainingSettings
from robust_perception.simulation.path_tracing.scene_generation import FOCAL_RANGE_PX, SceneOptions, generate_scene
from robust_perception.simulation.path_tracing.training_parts import TRAINING_DIAMETER_M, make_training_part
from robust_perception.simulation.path_tracing.views import render_views
from robust_perception.training import train

FIRST_PART_SEED = 10_000  # The edge networks are trained on lower seeds.
VIEW_COUNT = 3
MULTI_VIEW_INTERVAL = 5  # Every this many scenes has VIEW_COUNT views; the others have one.
DEPTH_INTERVAL = 2
LOOK_ALIKE_INTERVAL = 7  # Besides the look-alikes that the generator draws at random.
NEAREST_WIDTH_RANGE_PX = (115, 200)  # Of the part, at the nearest scene's distance.
SCENE_DISTANCE_RATIO = 1.25  # Of the furthest scene to the nearest.
DISTANCE_MARGIN_DIAMETERS = 1.0  # By which the model's distance range exceeds the scenes'.
# The path-traced and the rasterised scenes of a batch.
BATCH_SCENE_COUNTS = {"cpu": (2, 4), "cuda": (5, 1)}


class SceneBatch(NamedTuple):
    """Scenes of one part, which one job renders or searches."""

    part_index: int
    batch_index: int


def prepare_model(directory: Path, part_index: int) -> int:
    """Train the part's model, unless `directory` has it. Returns `part_index`."""
    path = directory / f"{part_index}.model"
    if not path.exists():
        camera, (near, far) = _sample_camera(part_index)
        margin = DISTANCE_MARGIN_DIAMETERS * TRAINING_DIAMETER_M
        settings = TrainingSettings(max(near - margin, 0.75 * near), far + margin)
        save_model(train(make_training_part(FIRST_PART_SEED + part_index), camera, settings), path)
    return part_index


def prepare_batch(directory: Path, batch: SceneBatch, device: str, sample_count: int) -> SceneBatch:
    """Render the scenes of `batch`, unless `directory` has them. Returns `batch`."""
    part_index, batch_index = batch
    part_seed = FIRST_PART_SEED + part_index
    camera, distance_range = _sample_camera(part_index)
    options = SceneOptions(camera=camera, distance_range=distance_range, calibration_errors=True)
    traced_count, rasterized_count = BATCH_SCENE_COUNTS[device]
    for index in range(traced_count + rasterized_count):
        path = directory / f"{part_index}_{batch_index}_{index}.scene"
        if path.exists():
            continue
        scene_seed = batch_index * (traced_count + rasterized_count) + index
        counter = part_index + scene_seed
        view_count = 1 if counter % MULTI_VIEW_INTERVAL else VIEW_COUNT
        if index < traced_count:
            kind = "look_alike" if counter % LOOK_ALIKE_INTERVAL == 1 else None
            scene = generate_scene(part_seed, scene_seed, replace(options, kind=kind))
            has_depth = (counter + part_index // 2) % DEPTH_INTERVAL == 0
            traced = render_views(scene, view_count, device, sample_count, has_depth)
            views = [LabeledView(*(getattr(view, field) for field in LabeledView._fields)) for view in traced]
        else:
            part = load_model(directory / f"{part_index}.model").part
            rng = np.random.default_rng([part_seed, counter])
            views = rasterize_views(part, camera, distance_range, view_count, rng)
        path.with_suffix(".partial").write_bytes(pickle.dumps(views))
        path.with_suffix(".partial").replace(path)
    return batch


def _sample_camera(part_index: int) -> tuple[Camera, tuple[float, float]]:
    """Return the camera of the part's scenes, and the range of their distances."""
    rng = np.random.default_rng(FIRST_PART_SEED + part_index)
    camera = Camera.pinhole(640, 480, rng.uniform(*FOCAL_RANGE_PX))
    near = camera.focal * TRAINING_DIAMETER_M / rng.uniform(*NEAREST_WIDTH_RANGE_PX)
    return camera, (near, SCENE_DISTANCE_RATIO * near)


def list_batches(directory: Path) -> list[SceneBatch]:
    """Return the rendered batches, those of all parts in turn."""
    batches = {SceneBatch(*map(int, path.stem.split("_")[:2])) for path in directory.glob("*.scene")}
    return sorted(batches, key=lambda batch: batch[::-1])


def load_batch(directory: Path, batch: SceneBatch) -> tuple[Model, list[list[LabeledView]]]:
    """Return the model, and the views of each of the batch's scenes."""
    paths = sorted(directory.glob(f"{batch.part_index}_{batch.batch_index}_*.scene"))
    scenes = [pickle.loads(path.read_bytes()) for path in paths]
    return load_model(directory / f"{batch.part_index}.model"), scenes
