"""Tracking in rendered sequences, against their ground truth."""

import copy
from dataclasses import replace

import cv2
import numpy as np
import pytest
from recognition_scenes import CAMERA, list_reason_codes, list_wrong_greens, match_ground_truth

from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_pose_error
from robust_perception.recognizer import Recognizer
from robust_perception.sensors.view import View
from robust_perception.settings import Settings
from robust_perception.simulation.disturbances import DisturbedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, scale_part
from robust_perception.verification import view_search

STEP_M = np.array([0.015, 0.005, 0.0])  # About 30 px.
FRAME_PERIOD_S = 0.04
FOLLOW = Settings(follow=100)


@pytest.fixture(scope="module")
def sequence(demo_model):
    """A bin whose only part is clearly green in each of four views from a moving camera."""
    poses = [Pose(np.eye(3), index * STEP_M) for index in range(4)]
    for seed in range(20):
        scene = DisturbedBin([demo_model.part], CAMERA, DEMO_DISTANCE, 1, seed, layout="spread", finish="matte")
        if np.abs(scene.truth[0].pose.apply(demo_model.part.centre)[:2] - 1.5 * STEP_M[:2]).max() > 0.065:
            continue
        views = [View(scene.photograph(pose), CAMERA, scene.measure_depth(pose), pose) for pose in poses]
        results = (Recognizer([demo_model]).recognize(view.image, CAMERA) for view in views)
        if all(
            len(result.detections) == len(result.greens) == 1 and result.greens[0].score > 0.995 for result in results
        ):
            return scene, views
    pytest.fail("no bin has a clearly green part near its middle")


@pytest.fixture
def segmented_frames(monkeypatch):
    """Gains an entry whenever the edges of a frame are detected."""
    calls = []
    preprocess_frame = view_search.preprocess_frame

    def record_call(*arguments, **options):
        calls.append(arguments)
        return preprocess_frame(*arguments, **options)

    monkeypatch.setattr(view_search, "preprocess_frame", record_call)
    return calls


@pytest.mark.parametrize("use_depth", [False, True])
def test_part_under_a_moving_wrist_is_refined_locally(demo_model, sequence, segmented_frames, use_depth):
    scene, views = sequence
    part = demo_model.part
    recognizer = Recognizer([demo_model], FOLLOW)
    for view in views:
        (green,) = recognizer.recognize_views([view if use_depth else replace(view, depth=None)]).greens
        assert green.track_id == 0
        true_rotation = part.symmetry.find_nearest_equivalent(scene.truth[0].pose.rotation, green.pose.rotation)
        true_pose = part.to_cad_pose(Pose(true_rotation, scene.truth[0].pose.apply(part.centre)))
        error = compute_pose_error(true_pose, green.pose)
        assert error @ np.linalg.solve(green.covariance, error) < 30
    assert len(segmented_frames) == 1


def test_part_on_a_conveyor_gets_its_velocity(demo_model, sequence, segmented_frames):
    scene, views = sequence
    recognizer = Recognizer([demo_model], FOLLOW)
    for index, view in enumerate(views):
        (green,) = recognizer.recognize(view.image, CAMERA, stamp_s=index * FRAME_PERIOD_S).greens
        assert green.to_json()["id"] == 0
        assert match_ground_truth(green, scene.compute_ground_truth(view.world_from_camera), demo_model.part) == 0
    assert len(segmented_frames) == 1
    assert recognizer.tracks[0].motion.velocity[:3] == pytest.approx(-STEP_M / FRAME_PERIOD_S, abs=0.04)


@pytest.mark.parametrize("disturbance", ["swapped", "flipped", "covered", "removed"])
def test_disturbed_part_is_verified_again(demo_model, sequence, segmented_frames, disturbance):
    scene, views = sequence
    part = demo_model.part
    scene = copy.copy(scene)
    other_part = replace(scale_part(part, 0.8 * part.diameter), name="other")
    {
        "swapped": lambda: scene.swap_part(0, other_part),
        "flipped": lambda: scene.flip_part(0, np.array([1.0, 0, 0])),
        "covered": lambda: scene.cover_part(0, other_part, (0.015, 0.01)),
        "removed": lambda: scene.remove(0),
    }[disturbance]()
    recognizer = Recognizer([demo_model], FOLLOW)
    assert recognizer.recognize(views[0].image, CAMERA).greens
    result = recognizer.recognize(scene.photograph(), CAMERA)
    assert len(segmented_frames) > 1
    assert not list_wrong_greens(result, scene.truth, part)


def test_part_swapped_for_a_larger_one_is_not_green_under_a_new_id(demo_model, sequence):
    scene, views = sequence
    scene = copy.copy(scene)
    scene.swap_part(0, replace(scale_part(demo_model.part, 1.15 * demo_model.part.diameter), name="larger"))
    recognizer = Recognizer([demo_model], FOLLOW)
    (green,) = recognizer.recognize(views[0].image, CAMERA).greens
    (detection,) = recognizer.recognize(scene.photograph(), CAMERA).detections
    assert detection.track_id != green.track_id
    assert "appearance_changed" in [reason.code for reason in detection.reasons]


def test_small_abrupt_change_withholds_green_until_the_next_full_search(demo_model, sequence):
    scene, views = sequence
    center = CAMERA.project(scene.truth[0].pose.apply(demo_model.part.centre)).astype(int).tolist()
    level = 255 - int(views[0].image[center[1], center[0]]) // 2
    marked = cv2.line(views[0].image.copy(), np.subtract(center, 9).tolist(), np.add(center, 9).tolist(), level, 3)
    recognizer = Recognizer([demo_model], Settings(follow=3))
    results = [
        recognizer.recognize(image, CAMERA) for image in (views[0].image, marked, views[0].image, views[0].image)
    ]
    assert [result.light for result in results] == ["green", "yellow", "yellow", "green"]
    assert "appearance_changed" in list_reason_codes(results[1])


def test_new_mark_in_the_shape_of_a_hole_is_not_green(demo_model, sequence):
    scene, views = sequence
    center = CAMERA.project(scene.truth[0].pose.apply(demo_model.part.centre)).astype(int).tolist()
    marked = cv2.circle(views[0].image.copy(), center, 9, 255 - int(views[0].image[center[1], center[0]]) // 2, 3)
    recognizer = Recognizer([demo_model], FOLLOW)
    assert recognizer.recognize(views[0].image, CAMERA).greens
    result = recognizer.recognize(marked, CAMERA)
    assert not result.greens
    assert "nothing_found" not in list_reason_codes(result)


def test_tighter_tolerance_applies_to_the_next_tracked_frame(demo_model, sequence):
    image = sequence[1][0].image
    recognizer = Recognizer([demo_model], FOLLOW)
    assert recognizer.recognize(image, CAMERA).greens
    assert recognizer.recognize(image, CAMERA, settings=replace(FOLLOW, tolerance_mm=0.01)).light == "yellow"


def test_follow_sets_the_interval_of_full_searches(demo_model, sequence):
    recognizer = Recognizer([demo_model], Settings(follow=3))
    traces = [{} for _ in range(5)]
    for trace in traces:
        recognizer.recognize(sequence[1][0].image, CAMERA, trace)
    assert [bool(trace) for trace in traces] == [True, False, False, True, False]


def test_bad_input_between_tracked_frames_is_a_fault_and_keeps_the_id(demo_model, sequence):
    image = sequence[1][0].image
    recognizer = Recognizer([demo_model], FOLLOW)
    for bad_image, stamp_s in ((image[:-40], None), (image.astype(float), None), (image, np.nan)):
        assert recognizer.recognize(image, CAMERA).greens[0].track_id == 0
        assert recognizer.recognize(bad_image, CAMERA, stamp_s=stamp_s).reasons[0].code == "fault"
