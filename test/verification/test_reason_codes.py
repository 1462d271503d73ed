"""Each reason of the verifier and of a red frame, raised by a scene with that cause."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from recognition_scenes import CAMERA, list_reason_codes, list_wrong_greens, make_bin
from scipy.spatial.transform import Rotation
from solids import make_box, make_part

from robust_perception import Camera, Pose, Recognizer, Rival, Settings
from robust_perception.diagnosis.reasons import IdentityCauses, list_identity_reasons
from robust_perception.simulation.parts import make_mirror_image, scale_part
from robust_perception.verification.reflections import MAX_REFLECTION_ERROR_DIAMETERS, compute_reflection_error

POSE = Pose(np.eye(3), np.array([0.0, 0.0, 0.5]))
NO_CAUSES = IdentityCauses(-9.0, 0.0, 1.0, 0.9, {"unexplained_edges": 0.0, "reflection": 0.0})


@pytest.fixture(scope="module")
def scene(demo_model):
    image = make_bin([demo_model.part], 4, 0).photograph()
    detections = Recognizer([demo_model]).recognize(image, CAMERA).detections
    assert len(detections) == 4
    return image, detections


def get_center_pixel(detection, part):
    return CAMERA.project(detection.pose.apply(part.centre)).round().astype(int)


def find_detection_at(result, pixel, part):
    return next(each for each in result.detections if np.linalg.norm(get_center_pixel(each, part) - pixel) < 10)


@pytest.mark.parametrize(
    ("rival_part", "causes", "expected_codes"),
    [
        ("pocket_block", NO_CAUSES, ["rival_pose"]),
        ("bracket", NO_CAUSES, ["rival_part"]),
        ("pocket_block", NO_CAUSES._replace(visible_fraction=0.7), ["rival_pose"]),
        (None, NO_CAUSES._replace(mirrored_odds=0.1), ["mirror_image"]),
        (None, NO_CAUSES._replace(clutter_log_odds=0, visible_fraction=0.7), ["occluded"]),
        (None, NO_CAUSES._replace(clutter_log_odds=0, log_odds_by_cause={"reflection": 3.0}), ["reflection"]),
        (
            None,
            NO_CAUSES._replace(clutter_log_odds=0, log_odds_by_cause={"unexplained_edges": 3.0}),
            ["unexplained_edges"],
        ),
        (None, NO_CAUSES._replace(clutter_log_odds=0), ["weak_evidence"]),
    ],
)
def test_only_the_causes_that_lower_the_probability_are_named(demo_model, rival_part, causes, expected_codes):
    rival_pose = POSE @ Pose(np.diag([-1.0, -1.0, 1.0]), np.zeros(3))
    rivals = (Rival(rival_part, rival_pose, 0.3),) if rival_part else ()
    assert [reason.code for reason in list_identity_reasons(demo_model.part, POSE, rivals, causes)] == expected_codes


def test_an_undetected_occluder_lowers_the_visible_fraction(demo_model, scene):
    image, detections = scene
    decreases = []
    codes = []
    for uncovered in detections:
        center = get_center_pixel(uncovered, demo_model.part)
        for offset in ([50, 20], [-50, -20], [-20, 50], [20, -50]):
            covered = cv2.circle(image.copy(), tuple((center + offset).tolist()), 36, (200,) * 3, -1, cv2.LINE_AA)
            for detection in Recognizer([demo_model]).recognize(covered, CAMERA).detections:
                if np.linalg.norm(get_center_pixel(detection, demo_model.part) - center) < 10:
                    decreases.append(uncovered.visible_fraction - detection.visible_fraction)
                    codes += [reason.code for reason in detection.reasons]
                    assert detection.light == "yellow" or detection.visible_fraction >= 0.75
    assert np.median(decreases) > 0.05
    assert "occluded" in codes


@pytest.mark.parametrize(
    ("color_variation", "channel_gains", "is_mismatch"),
    [
        (20, (1.0, 0.5, 0.2), True),
        (20, (0.2, 0.4, 1.0), False),
        (20, (1.0, 1.0, 1.0), False),
        (0, (1.0, 0.5, 0.2), False),
    ],
    ids=["scan_in_blue_image", "scan_in_red_image", "scan_in_gray_image", "cad_color_in_blue_image"],
)
def test_only_the_colors_of_a_scan_count_against_a_pose(demo_model, scene, color_variation, channel_gains, is_mismatch):
    part = demo_model.part
    vertices = np.vstack([part.vertices, np.zeros((300, 3))])  # A scan has many vertices, each in its own colour.
    noise = np.random.default_rng(0).integers(-color_variation, color_variation + 1, vertices.shape)
    red_part = replace(part, vertices=vertices, colours=(noise + [30, 60, 150]).astype(np.uint8))
    image = (np.atleast_3d(scene[0]) * channel_gains).astype(np.uint8)
    result = Recognizer([replace(demo_model, part=red_part)]).recognize(image, CAMERA)
    assert len(result.detections) == 4
    assert ("color_mismatch" in list_reason_codes(result)) == is_mismatch


def test_a_tighter_tolerance_raises_only_reasons_of_precision(demo_model, scene):
    image, detections = scene
    result = Recognizer([demo_model], Settings(tolerance_mm=0.5)).recognize(image, CAMERA)
    greens = [detection for detection in detections if detection.light == "green"]
    assert greens
    for green in greens:
        detection = find_detection_at(result, get_center_pixel(green, demo_model.part), demo_model.part)
        codes = {reason.code for reason in detection.reasons}
        assert codes & {"weak_direction", "calibration_too_coarse"}
        assert not codes & {"unexplained_edges", "weak_evidence", "occluded"}


def test_an_edge_that_moves_the_pose_out_of_tolerance_is_named(demo_model, scene):
    results = [
        Recognizer([demo_model], Settings(tolerance_mm=tolerance_mm)).recognize(scene[0], CAMERA)
        for tolerance_mm in (0.05, 0.1)
    ]
    for detection in (detection for result in results for detection in result.detections):
        codes = {reason.code for reason in detection.reasons}
        assert ("conflicting_edge" in codes) == (detection.figures["empirical_sensitivity"] > 1)
        assert ("untestable_edge" in codes) == (detection.figures["theoretical_sensitivity"] > 1)
    assert "conflicting_edge" in list_reason_codes(results[0])


def test_a_mirrored_part_is_named(demo_model):
    images = [make_bin([make_mirror_image(demo_model.part)], 5, seed).photograph() for seed in range(3)]
    results = [Recognizer([demo_model]).recognize(image, CAMERA) for image in images]
    assert not any(result.greens for result in results)
    assert any("mirror_image" in list_reason_codes(result) for result in results)


def test_a_larger_part_outside_the_stated_distances_is_not_green(demo_model):
    larger = scale_part(demo_model.part, 1.25 * demo_model.part.diameter)
    results = [
        Recognizer([demo_model]).recognize(make_bin([larger], 3, seed).photograph(), CAMERA) for seed in range(4)
    ]
    distances = [np.linalg.norm(green.pose.apply(demo_model.part.centre)) for each in results for green in each.greens]
    assert min(distances, default=1) >= demo_model.settings.distance_min
    assert any("out_of_range" in list_reason_codes(result) for result in results)


def test_an_undeclared_lens_distortion_gives_no_wrong_green(demo_model):
    assumed = Camera.pinhole(1000, 750, CAMERA.focal)
    actual = replace(assumed, distortion=(-0.25, 0, 0, 0, 0))
    recognizer = Recognizer([demo_model])
    for seed in range(3):
        simulated = make_bin([demo_model.part], 10, seed, camera=actual)
        result = recognizer.recognize(simulated.photograph(), assumed)
        assert not list_wrong_greens(result, simulated.truth, demo_model.part)
        assert "lens_model" in [reason.code for reason in result.reasons]


def test_only_the_further_of_two_mirrored_poses_is_a_reflection():
    part = make_part(make_box((60, 30, 10)))
    pose = Pose(Rotation.from_rotvec([0.3, 0.5, 0.9]).as_matrix(), np.array([0.05, 0.0, 0.5]))
    mirror = np.diag([-1.0, 1.0, 1.0])
    reflected = Pose(mirror @ pose.rotation @ mirror, np.array([0.15, 0.0, 0.5]))
    translated = Pose(pose.rotation, reflected.translation)
    assert compute_reflection_error(part, reflected, pose.matrix[None]) < 1e-6
    too_far = Pose(reflected.rotation, reflected.translation * (1 + 0.05 * part.diameter / 0.5))
    assert compute_reflection_error(part, too_far, pose.matrix[None]) < 0.003
    assert compute_reflection_error(part, translated, pose.matrix[None]) > 0.05
    assert compute_reflection_error(part, pose, reflected.matrix[None]) == MAX_REFLECTION_ERROR_DIAMETERS


@pytest.mark.parametrize(
    ("degrade_image", "expected_code"),
    [
        (np.zeros_like, "too_dark"),
        (lambda image: np.full_like(image, 255), "saturated"),
        (lambda image: cv2.GaussianBlur(image, (0, 0), 12), "blurred"),
    ],
    ids=["too_dark", "saturated", "blurred"],
)
def test_an_unusable_image_is_a_fault(demo_model, scene, degrade_image, expected_code):
    result = Recognizer([demo_model]).recognize(degrade_image(scene[0]), CAMERA)
    assert [reason.code for reason in result.reasons] == ["fault", expected_code]
