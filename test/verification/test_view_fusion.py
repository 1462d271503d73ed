"""Several views of one simulated bin."""

from dataclasses import replace

import numpy as np
import pytest
from recognition_scenes import CAMERA, list_reason_codes, list_wrong_greens, make_bin, match_ground_truth
from scipy.spatial.transform import Rotation

from robust_perception import Camera, Pose, Recognizer, View

BIN_CENTER = np.array([0.0, 0.0, 0.49])


def orbit_camera(rotation_vector):
    rotation = Rotation.from_rotvec(rotation_vector).as_matrix()
    return Pose(rotation, BIN_CENTER - rotation @ BIN_CENTER)


CAMERA_POSES = [Pose.identity(), orbit_camera([0.35, 0, 0]), orbit_camera([-0.15, 0.35, 0])]


def capture_views(simulated):
    return [
        View(simulated.photograph(pose), CAMERA, world_from_camera=pose, name=f"camera_{index}")
        for index, pose in enumerate(CAMERA_POSES)
    ]


@pytest.fixture(scope="module")
def scene(demo_model):
    simulated = make_bin([demo_model.part], 8, 3, "pile")
    views = capture_views(simulated)
    return simulated.truth, views, Recognizer([demo_model]).recognize_views(views)


def test_three_views_give_one_more_certain_pose_for_each_part(demo_model, scene):
    ground_truth, views, result = scene
    single = Recognizer([demo_model]).recognize_views(views[:1])
    matches = [match_ground_truth(green, ground_truth, demo_model.part) for green in result.greens]
    assert None not in matches
    assert len(set(matches)) == len(matches) >= max(len(single.greens), 5)
    bounds = [np.median([green.error_bound_mm for green in each.greens]) for each in (result, single)]
    assert bounds[0] < 0.8 * bounds[1]
    assert "view_conflict" not in list_reason_codes(result)


@pytest.mark.parametrize("view_count", [1, 3])
def test_poses_and_covariances_follow_the_world_frame(demo_model, scene, view_count):
    views = scene[1][:view_count]
    base_from_world = Pose(Rotation.from_rotvec([2.0, 0.3, -1.0]).as_matrix(), np.array([1.0, -2.0, 0.4]))
    moved = [replace(view, world_from_camera=base_from_world @ view.world_from_camera) for view in views]
    expected, actual = (Recognizer([demo_model]).recognize_views(each).greens[0] for each in (views, moved))
    rotation = np.kron(np.eye(2), base_from_world.rotation)
    assert actual.pose.matrix == pytest.approx((base_from_world @ expected.pose).matrix, abs=1e-4)
    assert actual.covariance == pytest.approx(rotation @ expected.covariance @ rotation.T, rel=0.02, abs=1e-8)


@pytest.mark.parametrize(
    "error",
    [Pose(np.eye(3), np.array([0.005, 0, 0])), Pose(Rotation.from_euler("y", 1, True).as_matrix(), np.zeros(3))],
    ids=["5 mm", "1 degree"],
)
def test_a_view_with_a_wrong_pose_is_named(demo_model, scene, error):
    ground_truth, views, _ = scene
    wrong_view = replace(views[1], world_from_camera=views[1].world_from_camera @ error)
    result = Recognizer([demo_model]).recognize_views([views[0], wrong_view, views[2]])
    assert not list_wrong_greens(result, ground_truth, demo_model.part)
    assert "'camera_1'" in next(reason.message for reason in result.reasons if reason.code == "view_conflict")


def test_a_part_that_was_removed_before_the_last_view_is_not_green(demo_model):
    simulated = make_bin([demo_model.part], 4, 2)
    views = capture_views(simulated)
    recognizer = Recognizer([demo_model])
    removed_index = match_ground_truth(recognizer.recognize_views(views).greens[0], simulated.truth, demo_model.part)
    simulated.remove(removed_index)
    result = recognizer.recognize_views([*views[:2], capture_views(simulated)[2]])
    assert result.greens
    assert not list_wrong_greens(result, simulated.truth, demo_model.part)
    assert "part_moved" in list_reason_codes(result)


def test_a_focal_length_that_is_two_percent_long_gives_no_wrong_green(demo_model, scene):
    ground_truth, views, _ = scene
    camera = Camera.pinhole(CAMERA.width, CAMERA.height, 1.02 * CAMERA.focal)
    result = Recognizer([demo_model]).recognize_views([replace(view, camera=camera) for view in views])
    assert result.detections
    assert not list_wrong_greens(result, ground_truth, demo_model.part)


@pytest.mark.parametrize(
    ("make_views", "expected_text"),
    [
        (lambda view: [], "0 views"),
        (lambda view: [view] * 9, "9 views"),
        (lambda view: [replace(view, image=None)], "neither"),
        (lambda view: [view, replace(view, world_from_camera=Pose(2 * np.eye(3), np.zeros(3)))], "view 1"),
    ],
)
def test_invalid_views_give_a_fault(demo_model, scene, make_views, expected_text):
    (reason,) = Recognizer([demo_model]).recognize_views(make_views(scene[1][0])).reasons
    assert reason.code == "fault"
    assert expected_text in reason.message
