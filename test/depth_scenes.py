"""Simulated bins with a depth image of their parts and floor, and helpers that search and refine in them."""

from functools import cache
from types import SimpleNamespace

import numpy as np

from robust_perception.detection.detector import Detector
from robust_perception.detection.options import DetectionOptions
from robust_perception.detection.prepared_model import PreparedModel
from robust_perception.detection.preprocessing import preprocess_frame
from robust_perception.estimation.depth_residuals import DepthModality
from robust_perception.estimation.edge_residuals import EdgeModality
from robust_perception.estimation.refinement import refine_pose
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.rendering.surface import make_render_mesh, render_inverse_depth
from robust_perception.settings import Settings
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera

CAMERA = demo_camera()
PINHOLE = Pinhole(CAMERA.fx, CAMERA.cx, CAMERA.cy, CAMERA.width, CAMERA.height)
SETTINGS = Settings(threads=1)


def compute_plane_depth(normal, distance):
    """The depth of the plane normal · x = distance."""
    rows, columns = np.indices((CAMERA.height, CAMERA.width))
    slopes = normal[0] * (columns - CAMERA.cx) / CAMERA.fx + normal[1] * (rows - CAMERA.cy) / CAMERA.fy
    return distance / (slopes + normal[2])


def render_depth(part, poses, background):
    """The depth of the centred `part` at `poses`, in front of the depth image `background`."""
    mesh = make_render_mesh(part.vertices, part.faces)
    return 1 / np.max([1 / background, *(render_inverse_depth(mesh, pose, PINHOLE)[0] for pose in poses)], axis=0)


def add_noise(depth, sigma=0.0004, seed=0):
    return (depth + np.random.default_rng(seed).normal(0, sigma, depth.shape)).astype(np.float32)


@cache
def make_depth_scene(part, count=3, seed=1):
    """An image, its noise-free depth, and the true poses of the centred part."""
    simulated = SimulatedBin([part], CAMERA, DEMO_DISTANCE, count, seed=seed, layout="spread", finish="matte")
    poses = [part.to_centered_pose(instance.pose) for instance in simulated.truth]
    normal = simulated.camera_from_bin.rotation[:, 2]
    floor = compute_plane_depth(normal, normal @ simulated.camera_from_bin.translation)
    return SimpleNamespace(image=simulated.photograph(), depth=render_depth(part, poses, floor), poses=poses)


def make_frame(model, image, depth, camera=CAMERA, settings=SETTINGS):
    return preprocess_frame(image, camera, [model], settings, depth=depth)


def detect_instances(frame):
    detector = Detector([PreparedModel.from_model(model) for model in frame.models], frame, DetectionOptions())
    list(detector.run_rounds())
    return detector.rescore_instances()


def refine_in_frame(frame, pose, with_depth=True):
    modalities = [EdgeModality(frame.refinement_image, frame.refinement_noise_sigma, frame.settings, frame.edge_field)]
    modalities += [DepthModality(frame.depth, frame.settings)] * with_depth
    return refine_pose(frame.models[0].mesh, modalities, pose, frame.settings)
