from dataclasses import replace

import numpy as np
import pytest
from recognition_scenes import CAMERA

from robust_perception import Detection, Pose, Reason, Settings, View
from robust_perception.diagnosis.next_view import suggest_next_view

VIEW = View(np.zeros((480, 640), np.uint8), CAMERA)


def make_detection(model, center, light="yellow", code="weak_evidence"):
    pose = model.part.to_cad_pose(Pose(np.eye(3), np.array(center)))
    figures = {"identity_probability": 0.9, "margin": 0.0}
    return Detection(model.part.name, light, 0.9, pose, np.eye(6), 1, 1, 1, (Reason(code, ""),), figures=figures)


def suggest_view(model, detections, views=(VIEW,), **settings):
    return suggest_next_view(detections, {model.part.name: model}, views, Settings(**settings))


@pytest.mark.parametrize(("tilt_deg", "distance"), [(35, 0.53), (15, 0.45)])
def test_the_view_aims_at_the_yellow_within_the_limits(demo_model, tilt_deg, distance):
    center = np.array([0.03, -0.02, 0.5])
    limits = {"next_view_tilt_deg": tilt_deg, "next_view_distance_min": distance, "next_view_distance_max": distance}
    pose = suggest_view(demo_model, [make_detection(demo_model, center)], **limits)
    assert pose.inverse().apply(center) == pytest.approx([0, 0, distance])
    assert tilt_deg / 2 < np.degrees(np.arccos(pose.rotation[2, 2])) <= tilt_deg + 1e-6


@pytest.mark.parametrize("side", [-1, 1])
def test_the_view_avoids_an_occluder(demo_model, side):
    occluder = make_detection(demo_model, [0.03 * side, 0, 0.46], "green")
    assert side * suggest_view(demo_model, [occluder, make_detection(demo_model, [0, 0, 0.5])]).translation[0] < -0.1


def test_a_view_is_not_suggested_twice(demo_model):
    detections = [make_detection(demo_model, [0, 0, 0.5])]
    first = suggest_view(demo_model, detections)
    second = suggest_view(demo_model, detections, [VIEW, replace(VIEW, world_from_camera=first)])
    assert np.linalg.norm(first.translation - second.translation) > 0.1


def test_there_is_no_view_if_none_would_help(demo_model):
    assert suggest_view(demo_model, [make_detection(demo_model, [0, 0, 0.5], "green")]) is None
    assert suggest_view(demo_model, [make_detection(demo_model, [0, 0, 0.5], code="lens_model")]) is None
    assert suggest_view(demo_model, [make_detection(demo_model, [0, 0, 0.5])], next_view_tilt_deg=0) is None
