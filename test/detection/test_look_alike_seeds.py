"""Similar models are tried in each other's poses."""

from dataclasses import replace

import numpy as np
import pytest
from depth_scenes import CAMERA, SETTINGS, make_depth_scene
from scipy.spatial.transform import Rotation
from solids import make_bracket, make_cylinder, make_part, subtract_solids

from robust_perception.detection.look_alike_seeds import NormalizedSurface, register_look_alike
from robust_perception.detection.model_matcher import ModelMatcher
from robust_perception.detection.options import DetectionOptions
from robust_perception.detection.prepared_model import PreparedModel
from robust_perception.detection.preprocessing import preprocess_frame
from robust_perception.geometry.pose_error import exceeds_tolerance


@pytest.fixture(scope="module")
def bracket():
    return make_part(make_bracket())


def register_parts(source, target):
    return register_look_alike(NormalizedSurface.from_part(source), NormalizedSurface.from_part(target), target)


@pytest.mark.parametrize("scale", [1.0, 1.25])
def test_a_variant_in_another_cad_frame_gets_a_seed_with_the_same_image(bracket, scale):
    variant = make_part(subtract_solids(make_bracket(), make_cylinder(3, 200, (8, 5, 0))))
    rotation = Rotation.from_rotvec([0.4, -1.9, 0.8]).as_matrix()
    rotated = replace(variant, vertices=scale * variant.vertices @ rotation.T)
    position = np.array([0.02, -0.03, 0.5])
    seeds = register_parts(bracket, rotated).generate_seeds(np.column_stack([np.eye(3), position])[None])[0]
    expected = scale * (variant.vertices + variant.centre - bracket.centre + position)
    errors = [np.abs(rotated.vertices @ seed[:, :3].T + seed[:, 3] - expected) / [1, 1, 8] for seed in seeds]
    assert min(error.max() for error in errors) < 0.03 * bracket.diameter


def test_a_different_shape_gets_no_seed(bracket):
    assert register_parts(bracket, make_part(make_cylinder(4, 80))) is None


def test_the_rival_search_tries_the_other_model(demo_model):
    scene = make_depth_scene(demo_model.part)
    models = [demo_model, replace(demo_model, part=replace(demo_model.part, name="twin"))]
    frame = preprocess_frame(scene.image, CAMERA, models, SETTINGS)
    matchers = [
        ModelMatcher(index, PreparedModel.from_model(model), frame, DetectionOptions())
        for index, model in enumerate(models)
    ]
    own, twin = matchers[0].search_rivals(np.array([scene.poses[0].matrix[:3]]), matchers)
    assert set(own.model_indices) == {0}
    assert set(twin.model_indices) == {1}
    assert not exceeds_tolerance(scene.poses[0], twin.get_pose(twin.log_odds.argmax()), demo_model.part, SETTINGS)
