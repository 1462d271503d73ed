"""Rasterised scenes for the verifier. They cost a twentieth of path-traced ones, and add piles and similar parts."""

from dataclasses import replace

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.learning.pose_labels import LabeledView
from robust_perception.rendering.surface import make_render_mesh, render_inverse_depth
from robust_perception.sensors.view import DEFAULT_POSE_SIGMA_DEG, DEFAULT_POSE_SIGMA_MM
from robust_perception.settings import Settings
from robust_perception.simulation.bin import GroundTruthInstance, SimulatedBin
from robust_perception.simulation.optics import SystematicErrors
from robust_perception.simulation.path_tracing.part_variants import make_look_alike
from robust_perception.simulation.path_tracing.training_parts import Mesh
from robust_perception.simulation.path_tracing.views import MIN_DEPTH_DIFFERENCE_DIAMETERS, RenderedObject

VIEW_TILT_RAD = 0.3
LOOK_ALIKE_PROBABILITY = 0.45
DEPTH_PROBABILITY = 0.3
MIN_DECIDABLE_VISIBLE_FRACTION = 0.9  # Below it, an occluder may hide a look-alike's extra feature.


def rasterize_views(
    part: Part, camera: Camera, distance_range: tuple[float, float], view_count: int, rng: np.random.Generator
) -> list[LabeledView]:
    """Render a pile from above, and from `view_count` - 1 tilted cameras."""
    parts = [part]
    if rng.random() < LOOK_ALIKE_PROBABILITY:
        kind, (vertices, faces) = make_look_alike(Mesh(part.vertices, part.faces), part.diameter, rng)
        parts.append(
            replace(part, name=kind, vertices=vertices, faces=faces, hull=vertices[ConvexHull(vertices).vertices])
        )
    simulated = SimulatedBin(
        parts,
        camera,
        distance_range,
        int(rng.integers(8, 17)),
        int(rng.integers(2**31)),
        colour=bool(rng.random() < 0.2),
        errors=SystematicErrors.sample(Settings(), rng),
        wear=bool(rng.random() < 0.3),
    )
    center = np.array([0.0, 0.0, np.mean(distance_range)])
    azimuth = rng.uniform(0, 2 * np.pi)
    has_depth = rng.random() < DEPTH_PROBABILITY
    views = []
    for index in range(view_count):
        angle = azimuth + 2 * index
        rotation_vector = VIEW_TILT_RAD * (index > 0) * np.array([np.cos(angle), np.sin(angle), 0])
        rotation = Rotation.from_rotvec(rotation_vector).as_matrix()
        camera_pose = Pose(rotation, center - rotation @ center)
        rotation_error = Rotation.from_rotvec(rng.normal(0, np.radians(DEFAULT_POSE_SIGMA_DEG), 3)).as_matrix()
        reported_pose = camera_pose @ Pose(rotation_error, rng.normal(0, DEFAULT_POSE_SIGMA_MM / 1000, 3))
        objects = tuple(_describe_object(item, parts, camera) for item in simulated.compute_ground_truth(camera_pose))
        image = simulated.photograph(camera_pose)
        depth = simulated.measure_depth(camera_pose) if has_depth else None
        views.append(LabeledView(image, camera, depth, reported_pose, camera_pose, "rasterized", objects))
    return views


def _describe_object(instance: GroundTruthInstance, parts: list[Part], camera: Camera) -> RenderedObject:
    """`parts` holds the target, and perhaps a look-alike that is named by its kind."""
    part = next(part for part in parts if part.name == instance.part)
    pose = part.to_centered_pose(instance.pose)
    is_target = part is parts[0]
    is_decidable = part.name != "extra_feature" or instance.visible_fraction > MIN_DECIDABLE_VISIBLE_FRACTION
    return RenderedObject(
        role="target" if is_target else "look_alike",
        vertices=part.vertices,
        faces=part.faces,
        camera_from_mesh=pose,
        part_seed=None,
        look_alike_kind=None if is_target else part.name,
        deviation=0.0,
        visible_fraction=instance.visible_fraction,
        differing_pixel_count=_count_differing_pixels(parts, pose, camera) if is_decidable and not is_target else 0,
    )


def _count_differing_pixels(parts: list[Part], pose: Pose, camera: Camera) -> int:
    pinhole = Pinhole(camera.focal, camera.cx, camera.cy, camera.width, camera.height)
    first, second = (
        render_inverse_depth(make_render_mesh(part.vertices, part.faces, None), pose, pinhole)[0] for part in parts
    )
    threshold = MIN_DEPTH_DIFFERENCE_DIAMETERS * parts[0].diameter / pose.translation[2] ** 2
    return int(np.count_nonzero(np.abs(first - second) > threshold))
