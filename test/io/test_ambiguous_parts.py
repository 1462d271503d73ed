"""End to end: parts whose pose is ambiguous from some viewpoints."""

import numpy as np
import pytest
import solids
import trimesh
from scipy.spatial.transform import Rotation

from robust_perception.detection.instance_assignment import assign_instances
from robust_perception.detection.instance_rescoring import rescore_instances
from robust_perception.detection.model_matcher import ModelMatcher
from robust_perception.detection.occlusion_map import make_occlusion_map
from robust_perception.detection.options import DetectionOptions
from robust_perception.detection.prepared_model import PreparedModel
from robust_perception.detection.preprocessing import preprocess_frame
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_symmetric_angle
from robust_perception.geometry.symmetry import DeclaredSymmetry
from robust_perception.prediction.model_file import load_model, save_model
from robust_perception.recognizer import Recognizer
from robust_perception.rendering.object_renderer import ObjectRenderer
from robust_perception.settings import Settings, TrainingSettings
from robust_perception.training import train

CAMERA = Camera.pinhole(240, 240, 1100)
PINHOLE = Pinhole(CAMERA.focal, CAMERA.cx, CAMERA.cy, CAMERA.width, CAMERA.height)
SETTINGS = TrainingSettings(0.47, 0.53, finish="matte")
# A 2 mm chamfer inside one end of the bore, which is not visible from the side.
PROFILE = [(12, -15), (20, -15), (20, 15), (14, 15), (12, 13), (12, -15)]


def recognize_renderings(part, tilt_deg, settings=SETTINGS, image_count=3):
    """Return the ground-truth rotation, and the results for several renderings of the part in that pose."""
    pose = Pose(Rotation.from_euler("xz", [tilt_deg, 25], degrees=True).as_matrix(), np.array([0, 0, 0.5]))
    recognizer = Recognizer([train(part, CAMERA, settings)])
    images = ObjectRenderer(part, settings).render_images(pose, PINHOLE, image_count, np.random.default_rng(0))
    return pose.rotation, [recognizer.recognize(image, CAMERA) for image in images]


@pytest.fixture(scope="module")
def sleeve():
    return trimesh.creation.revolve(PROFILE, sections=48)


def test_hidden_chamfer_is_yellow_with_both_poses(sleeve):
    _, results = recognize_renderings(solids.make_part(sleeve), 78)
    assert not any(result.greens for result in results)
    detections = [result.detections[0] for result in results if result.detections]
    assert detections
    for detection in detections:
        assert min(rival.pose.rotation[:, 2] @ detection.pose.rotation[:, 2] for rival in detection.rivals) < -0.95


def test_near_symmetry_is_a_rival_even_if_the_search_lost_it(sleeve):
    model = train(solids.make_part(sleeve), CAMERA, SETTINGS)
    pose = Pose(Rotation.from_euler("xz", [78, 25], degrees=True).as_matrix(), np.array([0, 0, 0.5]))
    (image,) = ObjectRenderer(model.part, SETTINGS).render_images(pose, PINHOLE, 1, np.random.default_rng(0))
    frame = preprocess_frame(image, CAMERA, [model], Settings())
    matcher = ModelMatcher(0, PreparedModel.from_model(model), frame, DetectionOptions())
    hypotheses = matcher.align_and_prune(pose.matrix[None].copy(), prune=False)
    occlusion_map = make_occlusion_map(len(frame.edge_map.edgels.pixels), frame.detection_image.pinhole)
    assignment = assign_instances(frame.edge_map.segments, hypotheses, occlusion_map.edgel_instance_ids)
    (instance,) = rescore_instances([matcher], hypotheses, assignment, occlusion_map, DetectionOptions())
    assert len(hypotheses) == 1
    assert (instance.poses[:, :, 2] @ pose.rotation[:, 2]).min() < -0.95


def test_declared_symmetry_gives_one_stable_green_pose(sleeve):
    ground_truth, results = recognize_renderings(solids.make_part(sleeve, [DeclaredSymmetry.parse("x:2")]), 140)
    assert any(result.greens for result in results)
    assert [len(result.detections) for result in results] == [1, 1, 1]
    rotations = [result.detections[0].pose.rotation for result in results]
    assert all(abs(rotation[:, 2] @ ground_truth[:, 2]) > 0.995 for rotation in rotations)
    assert all(np.allclose(rotation, rotations[0], atol=0.1) for rotation in rotations)


def test_declared_symmetry_keeps_the_views_and_the_seeds_of_the_mesh(sleeve, tmp_path):
    plain = train(solids.make_part(sleeve), CAMERA, SETTINGS)
    save_model(train(solids.make_part(sleeve, [DeclaredSymmetry.parse("x:2")]), CAMERA, SETTINGS), tmp_path / "model")
    declared = load_model(tmp_path / "model")
    assert len(declared.part.symmetry.rotations) == 2
    assert len(declared.viewpoint_model.features) == len(plain.viewpoint_model.features)
    seed_kinds = [PreparedModel.from_model(model).near_symmetry_transforms.kinds for model in (plain, declared)]
    assert seed_kinds[0] == seed_kinds[1]


def test_thin_nearly_frontal_plate_is_never_green_at_the_wrong_tilt():
    plate = solids.subtract_solids(
        solids.make_box((70, 40, 0.5)),
        solids.make_cylinder(6, 5, (18, 7, 0)),
        solids.make_box((20, 20, 5), (-35, 20, 0)),
    )
    part = solids.make_part(plate)
    ground_truth, results = recognize_renderings(
        part, 171, TrainingSettings(0.47, 0.53, max_tilt_deg=30, finish="matte"), 4
    )
    detections = [detection for result in results for detection in result.detections]
    assert detections
    for detection in detections:
        poses = (
            [detection.pose]
            if detection.light == "green"
            else [detection.pose, *(rival.pose for rival in detection.rivals)]
        )
        min_error_deg = min(
            np.degrees(compute_symmetric_angle(part.symmetry, pose.rotation, ground_truth)) for pose in poses
        )
        assert min_error_deg < max(detection.error_bound_deg, 2)
