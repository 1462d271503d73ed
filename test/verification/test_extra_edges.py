"""Edges that the image has, and the model's creases and limbs do not."""

import numpy as np
import solids
import trimesh
from scipy.spatial.transform import Rotation

from robust_perception import Camera, Pose, Recognizer, TrainingSettings, train
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.rendering.object_renderer import ObjectRenderer

CAMERA = Camera.pinhole(240, 240, 1100)
PINHOLE = Pinhole(CAMERA.focal, CAMERA.cx, CAMERA.cy, CAMERA.width, CAMERA.height)
SETTINGS = TrainingSettings(0.47, 0.53, max_tilt_deg=60, finish="matte")


def test_the_fillets_of_the_cad_file_are_not_unexplained():
    centers = [(x, 0, z) for x in (-20, 20) for z in (-12, 12)]
    along_y = trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0])
    corners = [solids.make_cylinder(1.2, 50).apply_transform(along_y).apply_translation(center) for center in centers]
    block = trimesh.util.concatenate(corners).convex_hull
    part = solids.make_part(solids.subtract_solids(block, solids.make_cylinder(6, 60)))
    pose = Pose(Rotation.from_euler("yxz", [35, 160, 25], degrees=True).as_matrix(), np.array([0, 0, 0.5]))
    recognizer = Recognizer([train(part, CAMERA, SETTINGS)])
    images = ObjectRenderer(part, SETTINGS).render_images(pose, PINHOLE, 6, np.random.default_rng(0))
    detections = [detection for image in images for detection in recognizer.recognize(image, CAMERA).detections[:1]]
    assert sum(detection.light == "green" for detection in detections) >= 3
    assert not any(reason.code == "unexplained_edges" for detection in detections for reason in detection.reasons)
