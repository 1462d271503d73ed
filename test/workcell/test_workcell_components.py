"""Reference frames, boxes, symmetries, the pick order and the parameters, without the recogniser."""

import re
from dataclasses import fields, replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation
from workcell_fixtures import make_pose

from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.results import Detection, Result
from robust_perception.settings import Settings
from robust_perception.workcell import messages
from robust_perception.workcell.configuration import PARAMETERS, Configuration, read_parameters
from robust_perception.workcell.reference_frames import (
    PartReferenceFrame,
    make_reference_frames,
    transform_to_target_frame,
)
from robust_perception.workcell.report import FrameResult
from robust_perception.workcell.workspace import WorkspaceBox, compute_pick_order_key

REPOSITORY_ROOT = Path(__file__).parents[2]
CAD_FROM_BOX = make_pose((0.5, 0.1, 0), (0.3, 0.5, 0.2))
BOX_SIZE_M = np.array([0.06, 0.04, 0.02])


@cache
def make_box_part():
    mesh = trimesh.creation.box(BOX_SIZE_M)
    return Part.from_mesh("box", CAD_FROM_BOX.apply(mesh.vertices), mesh.faces)


def make_detection(**overrides):
    return replace(Detection("box", "green", 0.9999, make_pose((0, 0, 0.5)), np.eye(6), 1.0, 1.0, 1.0), **overrides)


def test_covariance_in_the_target_frame_matches_monte_carlo():
    rng = np.random.default_rng(0)
    covariance_factor = rng.normal(size=(6, 6)) * 1e-3
    translation = np.array([0.1, 0, 0.5])
    rotation_vector = (1, 2, 0)
    covariance = covariance_factor @ covariance_factor.T
    detection = make_detection(pose=make_pose(translation, rotation_vector), covariance=covariance)
    target_from_camera = make_pose((1, 2, 3), (0.5, -1, 2))
    cad_from_grasp = make_pose((0.3, -0.2, 0.4), (0, 1, 1))
    reference_frames = {"box": PartReferenceFrame.from_part(make_box_part(), cad_from_grasp)}
    transformed = transform_to_target_frame(detection, target_from_camera, reference_frames)
    errors = []
    for noise in rng.normal(size=(3000, 6)) @ covariance_factor.T:
        camera_from_cad = make_pose(translation + noise[:3], noise[3:]) @ make_pose(rotation_vector=rotation_vector)
        sample = target_from_camera @ camera_from_cad @ cad_from_grasp
        rotation_error = Rotation.from_matrix(sample.rotation @ transformed.pose.rotation.T).as_rotvec()
        errors.append([*(sample.translation - transformed.pose.translation), *rotation_error])
    whitened_errors = np.linalg.solve(np.linalg.cholesky(transformed.covariance), np.transpose(errors))
    assert np.allclose(whitened_errors @ whitened_errors.T / len(errors), np.eye(6), atol=0.1)


def test_bounding_box_fits_a_part_that_is_rotated_in_its_cad_frame():
    part = make_box_part()
    reference_frame = PartReferenceFrame.from_part(part, make_pose())
    assert np.allclose(np.sort(reference_frame.box_size), np.sort(BOX_SIZE_M))
    corners_in_box = reference_frame.cad_from_box.inverse().apply(part.vertices + part.centre)
    assert np.allclose(np.abs(corners_in_box), reference_frame.box_size / 2)


def test_published_symmetries_map_the_part_to_itself_in_the_reference_frame():
    part = make_box_part()
    cad_from_grasp = make_pose((0.52, 0.1, 0.01), (1, 0, 0))
    corners = cad_from_grasp.inverse().apply(part.vertices + part.centre)
    equivalents = PartReferenceFrame.from_part(part, cad_from_grasp).describe_symmetries()["equivalents"]
    assert len(equivalents) == 4
    for equivalent in equivalents:
        transformed_corners = Rotation.from_quat(equivalent["orientation"]).apply(corners) + equivalent["position"]
        assert np.linalg.norm(transformed_corners[:, None] - corners, axis=2).min(axis=1).max() < 1e-4


def test_pick_order_is_by_confidence_then_visibility_then_height():
    expected_order = [
        (make_detection(visible_fraction=0.98), 0.2),
        (make_detection(), 0.1),
        (make_detection(visible_fraction=0.7), 0.3),
        (make_detection(score=0.992), 0.4),
        (make_detection(light="yellow", score=1.0), 0.5),
    ]
    up_direction = np.array([0, 0, 1])
    keys = [
        compute_pick_order_key(detection, height * up_direction, up_direction) for detection, height in expected_order
    ]
    assert all(earlier < later for earlier, later in pairwise(keys))


def test_workspace_box_gives_up_direction_containment_and_roi():
    camera = Camera.pinhole(640, 480, 500, 320, 240)
    box = WorkspaceBox(np.array([-0.1, -0.1, 0]), np.array([0.1, 0.1, 0.5]), make_pose((0, 0, 1), (np.pi, 0, 0)))
    assert np.allclose(box.up_direction, [0, 0, -1])
    assert box.contains(np.array([0, 0, 0.9]))
    assert not box.contains(np.array([0, 0, 0.4]))
    assert box.compute_roi(camera, None) == pytest.approx((220, 140, 200, 200), abs=2)
    assert box.compute_roi(camera, (0, 0, 100, 100)) is None
    assert replace(box, bin_from_camera=make_pose((0, 0, 1))).compute_roi(camera, None) is None


def test_tf_frame_names_are_valid_and_unique():
    names = [messages.make_frame_name(name) for name in ("<b>&=1+1", "pièce à", "piece a", "piece_a", "歯車", "軸")]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"\w+", name, re.ASCII) for name in names)


def test_tf_frame_count_is_limited_per_part():
    frame_result = FrameResult(0, "optical", "raw", Result((make_detection(),) * 30))
    transforms = messages.build_tf_message(frame_result, "node")["transforms"]
    assert [transform["child_frame_id"] for transform in transforms] == [f"node/box_{index}" for index in range(10)]


@pytest.mark.parametrize(
    "parameters, expected_message",
    [
        ({"target_fram": "base"}, "target_frame"),
        ({"stamp_delay": -1}, "at least 0"),
        ({"rectified": "maybe"}, "rectified"),
        ({"bin_frame": "bin"}, "not set: bin_min, bin_max"),
        ({"bin_frame": "bin", "bin_min": [0, 0, 1], "bin_max": [1, 1, 0]}, "not below"),
    ],
)
def test_invalid_parameters_are_rejected(parameters, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Configuration().with_values(parameters)


@pytest.mark.parametrize("pose_values, expected_message", [((0, 0, 0), "needs 7"), ((0,) * 7, "expected length 1")])
def test_invalid_reference_frames_are_rejected(pose_values, expected_message):
    with pytest.raises(InputError, match=expected_message):
        make_reference_frames([make_box_part()], pose_values)


def test_default_parameter_file_and_manual_list_every_parameter():
    parameter_path = REPOSITORY_ROOT / "config" / "recognizer.yaml"
    manual_text = (REPOSITORY_ROOT / "docs" / "node.md").read_text()
    assert Configuration().with_values(read_parameters(parameter_path)) == Configuration()
    assert {setting.name for setting in fields(Settings)} <= PARAMETERS.keys()
    assert [name for name in PARAMETERS if f" {name}: " not in parameter_path.read_text()] == []
    assert [name for name in PARAMETERS if f"`{name}`" not in manual_text] == []
