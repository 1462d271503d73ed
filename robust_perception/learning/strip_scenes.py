"""The images from which the edge model's training strips are taken."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from robust_perception.array_types import Float32Array, UInt8Array
from robust_perception.estimation.edge_strips import STRIP_RADIUS_PX
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.learning.edge_labels import make_asymmetric_part, make_edge_meshes
from robust_perception.learning.edge_scenes import load_edge_scene
from robust_perception.learning.strip_samples import collect_strips
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.rendering.object_renderer import ObjectRenderer
from robust_perception.segmentation.edge_field import MAX_DIAMETER_PX, compute_edge_field
from robust_perception.sensors.depth_shading import render_depth_shading
from robust_perception.settings import TrainingSettings
from robust_perception.simulation.path_tracing.scene_generation import PART_WIDTH_RANGE_PX
from robust_perception.simulation.path_tracing.training_parts import TRAINING_DIAMETER_M, make_training_mesh
from robust_perception.simulation.path_tracing.views import RenderedView

SHADING_PROBABILITY = 0.4  # That the depth's shading is sampled too, for cameras without an intensity image.
DEPTH_PROBABILITY = 0.7  # That the edge network gets the depth of a view that has it.
DOWNSCALING_PROBABILITY = 0.25
DOWNSCALING_RANGE = (0.55, 0.9)
COARSE_FIELD_PROBABILITY = 0.15  # That the edge network sees the image smaller, as it does one of a larger part.
COARSE_FIELD_RANGE = (0.4, 0.8)
SHARP_DISTANCE_M = 0.5
SHARP_IMAGE_COUNT = 6

Strips = NDArray[np.float16]  # Rows of `collect_strips`.


def collect_traced_strips(path: Path) -> Strips:
    """Return the strips of the edge scene in `path`."""
    view = load_edge_scene(path)
    rng = np.random.default_rng(int(path.stem))
    parts = make_edge_meshes([item for item in view.objects if item.is_part])
    depth = view.depth if rng.random() < DEPTH_PROBABILITY else None
    images = [(np.atleast_3d(view.image), depth, 1.0)]
    if view.depth is not None and rng.random() < SHADING_PROBABILITY:
        images.append((render_depth_shading(view.depth, view.true_pinhole), view.depth, 1.0))
    if rng.random() < DOWNSCALING_PROBABILITY:
        images.append((np.atleast_3d(view.image), None, rng.uniform(*DOWNSCALING_RANGE)))
    return np.concatenate([_collect_scaled_strips(view, parts, *image, rng) for image in images])


def render_sharp_strips(part_seed: int) -> Strips:
    """Return the strips of an exact, sharp part alone, from the rasteriser, whose images have no sampling noise."""
    rng = np.random.default_rng(part_seed)
    part = make_asymmetric_part(*make_training_mesh(part_seed))
    mesh = EdgeMesh.from_part(part)
    renderer = ObjectRenderer(part, TrainingSettings(SHARP_DISTANCE_M, SHARP_DISTANCE_M))
    strips = []
    for _ in range(SHARP_IMAGE_COUNT):
        diameter_px = rng.uniform(*PART_WIDTH_RANGE_PX)
        focal = diameter_px * SHARP_DISTANCE_M / TRAINING_DIAMETER_M
        size = int(2.2 * focal * mesh.radius / SHARP_DISTANCE_M + 2 * STRIP_RADIUS_PX)
        pinhole = Pinhole(focal, size / 2, size / 2, size, size)
        pose = Pose(Rotation.from_quat(rng.normal(size=4)).as_matrix(), np.array([0, 0, SHARP_DISTANCE_M]))
        pixels = np.ascontiguousarray(renderer.render_images(pose, pinhole, 1, rng)[0])
        field = compute_edge_field(pixels, diameter_px)
        strips.append(collect_strips(pixels, field, pinhole, np.zeros((size, size), np.float32), [(mesh, pose)], rng))
    return np.concatenate(strips)


def _collect_scaled_strips(
    view: RenderedView,
    parts: list[tuple[EdgeMesh, Pose]],
    image: UInt8Array,
    depth: Float32Array | None,
    scale: float,
    rng: np.random.Generator,
) -> Strips:
    """Resize `image` by `scale`. `depth` must have the resulting size."""
    pixels = np.atleast_3d(np.asarray(cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)))
    true_depth = np.asarray(cv2.resize(view.true_depth, None, fx=scale, fy=scale), np.float32)
    focal, cx, cy, _, _ = view.true_pinhole
    pinhole = Pinhole(scale * focal, scale * (cx + 0.5) - 0.5, scale * (cy + 0.5) - 0.5, *true_depth.shape[::-1])
    diameter_px = pinhole.focal * TRAINING_DIAMETER_M / float(np.linalg.norm(view.true_world_from_camera.translation))
    if rng.random() < COARSE_FIELD_PROBABILITY:
        diameter_px = MAX_DIAMETER_PX / rng.uniform(*COARSE_FIELD_RANGE)
    field = compute_edge_field(pixels, diameter_px, depth, pinhole.focal)
    return collect_strips(pixels, field, pinhole, true_depth, parts, rng)
