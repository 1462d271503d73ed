"""The training scenes of the edge detector and the edge model: one small view of each part, cached on disk."""

import pickle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robust_perception.array_types import Float32Array, UInt8Array
from robust_perception.geometry.camera import Camera
from robust_perception.learning.edge_labels import compute_edge_labels
from robust_perception.sensors.depth_shading import compute_filled_log_depth, render_depth_shading
from robust_perception.simulation.path_tracing.scene_generation import SceneOptions, generate_scene
from robust_perception.simulation.path_tracing.training_parts import TRAINING_DIAMETER_M
from robust_perception.simulation.path_tracing.views import RenderedView, render_views

# Small images give more materials and lights for the same time. With a GPU, generating the scene takes longest.
IMAGE_SIZES_PX = {"cpu": (352, 272), "cuda": (512, 384)}
FOCAL_RANGE_PX = (600, 1300)
PART_WIDTH_RANGES_PX = {"cpu": (85, 180), "cuda": (85, 215)}
DEPTH_PROBABILITY = 0.35
SHADING_CHANNEL = 3
VALIDITY_CHANNEL = 4


class TrainingView(NamedTuple):
    channels: UInt8Array  # (height, width, 5) blue, green, red, the depth's shading, and 1 where the depth is valid
    log_depth: Float32Array  # (height, width) of `compute_filled_log_depth`
    labels: NDArray[np.float16]  # of `compute_edge_labels`


def prepare_edge_scene(directory: Path, part_seed: int, device: str, sample_count: int) -> Path:
    """Render a scene of the generated part, unless `directory` has it. Returns its file."""
    path = directory / f"{part_seed}.view"
    if path.exists():
        return path
    rng = np.random.default_rng(part_seed)
    focal = rng.uniform(*FOCAL_RANGE_PX)
    far, near = (focal * TRAINING_DIAMETER_M / width for width in PART_WIDTH_RANGES_PX[device])
    options = SceneOptions(camera=Camera.pinhole(*IMAGE_SIZES_PX[device], focal), distance_range=(near, far))
    has_depth = rng.random() < DEPTH_PROBABILITY
    (view,) = render_views(generate_scene(part_seed, 0, options), 1, device, sample_count, has_depth)
    path.with_suffix(".partial").write_bytes(pickle.dumps(view))
    path.with_suffix(".partial").replace(path)
    return path


def load_edge_scene(path: Path) -> RenderedView:
    view: RenderedView = pickle.loads(path.read_bytes())
    return view


def make_training_view(path: Path) -> TrainingView:
    view = load_edge_scene(path)
    depth = np.zeros_like(view.true_depth) if view.depth is None else view.depth
    colors = np.broadcast_to(np.atleast_3d(view.image), (*depth.shape, 3))
    channels = np.dstack([colors, render_depth_shading(depth, view.true_pinhole), depth > 0])
    return TrainingView(channels, compute_filled_log_depth(depth, view.true_pinhole.focal), compute_edge_labels(view))
