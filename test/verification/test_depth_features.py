"""The depth features at a refined pose, on depth images with known defects."""

import numpy as np
import pytest
from depth_scenes import PINHOLE, add_noise, make_depth_scene, make_frame

from robust_perception.verification.depth_features import DEPTH_FEATURE_NAMES, compute_depth_features


def compute_features(model, edit_depth):
    scene = make_depth_scene(model.part)
    frame = make_frame(model, scene.image, edit_depth(add_noise(scene.depth)))
    features = compute_depth_features(frame, model, scene.poses[0])
    assert sorted(features) == sorted(DEPTH_FEATURE_NAMES)
    assert np.isfinite(list(features.values())).all()
    return features


def get_center_column(model):
    x, _, z = make_depth_scene(model.part).poses[0].translation
    return round(PINHOLE.focal * x / z + PINHOLE.cx)


def test_the_true_pose_agrees(demo_model):
    features = compute_features(demo_model, lambda depth: depth)
    assert features["depth_tight_agreeing"] > 0.97
    assert features["depth_visible_fraction"] > 0.99
    assert features["depth_loose_behind_region"] == 0
    assert features["depth_outline_behind"] > 0.5


def test_a_larger_part_has_the_same_shape_at_another_ratio(demo_model):
    features = compute_features(demo_model, lambda depth: 1.23 * depth)
    assert features["depth_sqrt_offset_percent"] ** 2 == pytest.approx(100 * np.log(1.23), abs=0.1)
    assert features["depth_loose_agreeing"] > 0.97
    assert features["depth_uncentered_agreeing"] == 0


@pytest.mark.parametrize("offset", [-0.03, 0.03])
def test_depth_in_front_is_occlusion_and_depth_behind_is_a_contradiction(demo_model, offset):
    is_changed = np.arange(PINHOLE.width) > get_center_column(demo_model) + 12
    features = compute_features(demo_model, lambda depth: depth + offset * is_changed)
    assert (features["depth_visible_fraction"] < 0.85) == (offset < 0)
    assert (features["depth_loose_behind_region"] > 0.15) == (offset > 0)


def test_missing_depth_is_no_evidence(demo_model):
    features = compute_features(demo_model, np.zeros_like)
    assert features["depth_valid_fraction"] == features["depth_loose_behind"] == features["depth_loose_agreeing"] == 0
    assert features["depth_visible_fraction"] == 1
