"""Each fault of the depth or the calibration gets its own reason."""

from dataclasses import replace

import numpy as np
import pytest
from depth_scenes import CAMERA, add_noise, make_depth_scene, make_frame, refine_in_frame, render_depth

from robust_perception.diagnosis.depth_consistency import check_depth_consistency
from robust_perception.geometry.pose import Pose
from robust_perception.recognizer import Recognizer


@pytest.fixture
def scene(demo_model):
    return make_depth_scene(demo_model.part)


def check_scene(model, scene, depth, focal_scale=1.0):
    camera = replace(CAMERA, fx=focal_scale * CAMERA.fx, fy=focal_scale * CAMERA.fy)
    frame = make_frame(model, scene.image, depth, camera)
    poses = [Pose(pose.rotation, pose.translation * [1, 1, focal_scale]) for pose in scene.poses]
    return check_depth_consistency(frame, [(model, refine_in_frame(frame, pose)) for pose in poses])


def get_codes(findings):
    return [[reason.code for reason in reasons] for reasons in (*findings.instance_reasons, findings.frame_reasons)]


@pytest.mark.parametrize("scale", [0.996, 1.0, 1.004])
def test_consistent_depth_gives_no_reason(demo_model, scene, scale):
    assert get_codes(check_scene(demo_model, scene, add_noise(scale * scene.depth))) == [[]] * 4


@pytest.mark.parametrize("focal_scale", [0.98, 1.02])
def test_a_focal_length_error_of_two_percent_is_named(demo_model, scene, focal_scale):
    assert get_codes(check_scene(demo_model, scene, add_noise(scene.depth), focal_scale)) == [["focal_length"]] * 4


@pytest.mark.parametrize("scale", [0.9, 1.03, 1.23])
def test_one_part_of_another_size_is_named(demo_model, scene, scale):
    is_on_part = render_depth(demo_model.part, scene.poses[1:2], np.full(scene.depth.shape, 2.0)) < 1
    depth = add_noise(np.where(is_on_part, scale, 1) * scene.depth)
    assert get_codes(check_scene(demo_model, scene, depth)) == [[], ["part_size"], [], []]


@pytest.mark.parametrize("scale", [0.001, 0.1, 10, 1000])
def test_wrong_units_are_named(demo_model, scene, scale):
    assert get_codes(check_scene(demo_model, scene, scale * add_noise(scene.depth))) == [["depth_units"]] * 4


@pytest.mark.parametrize("shift", [(10, 0), (-25, 6)])
def test_a_registration_error_is_named_and_measured(demo_model, scene, shift):
    findings = check_scene(demo_model, scene, np.roll(add_noise(scene.depth), shift, axis=(1, 0)))
    assert get_codes(findings) == [["depth_registration"]] * 4
    message = findings.frame_reasons[0].message
    estimate = [int(value) for value in message[message.index("(") + 1 : message.index(")")].split(",")]
    assert estimate == pytest.approx(shift, abs=1)


def test_missing_depth_is_named_but_prevents_no_green(demo_model, scene):
    assert get_codes(check_scene(demo_model, scene, np.zeros(scene.depth.shape))) == [[], [], [], ["no_depth"]]


def test_the_recognizer_gives_no_green_with_a_wrong_focal_length(demo_model, scene):
    recognizer = Recognizer([demo_model])
    depth = add_noise(scene.depth)
    assert recognizer.recognize(scene.image, CAMERA, depth=depth).greens
    result = recognizer.recognize(scene.image, replace(CAMERA, fx=1.02 * CAMERA.fx, fy=1.02 * CAMERA.fy), depth=depth)
    assert not result.greens
    assert "focal_length" in [reason.code for reason in result.reasons]
