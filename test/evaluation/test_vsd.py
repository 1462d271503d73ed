"""VSD of a plate that faces the camera, where it has a closed form."""

import numpy as np
import pytest
import trimesh

from robust_perception.evaluation.vsd import compute_vsd_errors
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose

CAMERA = Camera.pinhole(200, 160, 1000)
BOX = trimesh.creation.box([0.08, 0.06, 0.002])  # 80 x 60 pixels at 1 m
PART = Part.from_mesh("plate", BOX.vertices, BOX.faces)


def compute_vsd(translation, depth):
    poses = [Pose(np.eye(3), np.array(position, float)) for position in (translation, (0, 0, 1.001))]
    return compute_vsd_errors(PART, 0.1, poses[:1], poses[1:], depth, CAMERA, 0.015)[0, 0]


def test_lateral_offset_gives_one_minus_intersection_over_union():
    depth = np.zeros((160, 200), np.float32)
    assert compute_vsd((0.02, 0, 1.001), depth) == pytest.approx(1 - 60 / 100)
    depth[:, 120:] = 0.9  # An occluder hides the columns from x = 20 mm.
    assert compute_vsd((0.02, 0, 1.001), depth) == pytest.approx(1 - 40 / 60)
    assert compute_vsd((5, 0, 1), depth) == pytest.approx(1)


def test_axial_offset_counts_only_beyond_the_misalignment_tolerance():
    errors = compute_vsd((0, 0, 1.023), np.ones((160, 200), np.float32))
    assert errors[:4] == pytest.approx(1)
    assert errors[4:] == pytest.approx(1 - 78 * 58 / (80 * 60))
