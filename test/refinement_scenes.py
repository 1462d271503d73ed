"""Rendered images of parts at known poses, for the tests of the refiner and its diagnosis."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.estimation.edge_residuals import EdgeModality
from robust_perception.estimation.refinement import refine_pose
from robust_perception.estimation.sharp_edge_refinement import fit_sharp_edges
from robust_perception.geometry.pose import Pose
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.segmentation.edge_field import MAX_DIAMETER_PX, compute_edge_field
from robust_perception.sensors.noise import estimate_noise
from robust_perception.sensors.rectification import rectify_image
from robust_perception.settings import Settings
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part

EXACT_SETTINGS = Settings(focal_sigma=0, principal_point_sigma=0, size_sigma=0)
get_mesh = cache(EdgeMesh.from_part)


@dataclass(frozen=True, eq=False)
class LabeledImage:
    image: np.ndarray
    pose: Pose  # of the centred part


def render_labeled_images(part, image_count, camera=None, colour=False):
    """Return one entry for each unoccluded instance."""
    entries = []
    for seed in range(image_count):
        scene = SimulatedBin([part], camera or demo_camera(), DEMO_DISTANCE, 5, seed, layout="spread", colour=colour)
        image = scene.photograph()
        poses = [instance.pose for instance in scene.truth if instance.visible_fraction > 0.9]
        entries += [LabeledImage(image, part.to_centered_pose(pose)) for pose in poses]
    return entries


@cache
def get_demo_images():
    return render_labeled_images(demo_part(), 24)


def perturb_pose(pose, rng):
    """Move the pose's edges by about a pixel."""
    rotation = Rotation.from_rotvec(rng.normal(0, 0.01, 3)).as_matrix()
    return Pose(rotation @ pose.rotation, pose.translation * rng.normal(1, 0.004) + rng.normal(0, 0.0003, 3))


def make_edge_modality(image, settings=EXACT_SETTINGS, camera=None, ignored_mask=None):
    rectified = rectify_image(image, camera or demo_camera())
    if ignored_mask is not None:
        rectified = replace(rectified, valid_mask=1 - ignored_mask)
    field = compute_edge_field(rectified.pixels, MAX_DIAMETER_PX)
    return EdgeModality(rectified, estimate_noise(rectified.pixels).sigma, settings, field)


def refine_on_image(image, part, initial_pose, settings=EXACT_SETTINGS, camera=None, ignored_mask=None):
    modality = make_edge_modality(image, settings, camera, ignored_mask)
    refinement = refine_pose(get_mesh(part), [modality], initial_pose, settings)
    return refinement and replace(refinement, pose=fit_sharp_edges(get_mesh(part), refinement).pose)


def compute_error(pose, ground_truth):
    rotation = Rotation.from_matrix(pose.rotation @ ground_truth.rotation.T).as_rotvec()
    return np.concatenate([pose.translation - ground_truth.translation, rotation])


def compute_vertex_error(part, pose, ground_truth):
    return np.linalg.norm(pose.apply(part.vertices) - ground_truth.apply(part.vertices), axis=1).max()
