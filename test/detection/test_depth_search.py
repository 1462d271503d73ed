"""Depth in the search, against the true poses of a simulated bin."""

import numpy as np
import pytest
from depth_scenes import SETTINGS, add_noise, detect_instances, make_depth_scene, make_frame

from robust_perception.detection.depth_matching import DepthContext, place_candidates
from robust_perception.detection.depth_samples import make_depth_samples
from robust_perception.detection.feature_schema import TEMPLATE_DEPTH_FEATURE_NAMES
from robust_perception.errors import InputError
from robust_perception.estimation.depth_residuals import MAX_SCALE_ERROR
from robust_perception.geometry.pose_error import compute_normalized_pose_error
from robust_perception.settings import Settings


@pytest.fixture
def scene(demo_model):
    return make_depth_scene(demo_model.part)


def find_features(instances, pose, part):
    """The features of the hypothesis nearest to `pose`. Verification chooses among an instance's hypotheses."""
    errors = {
        (index, row): compute_normalized_pose_error(pose, instance.get_pose(row), part, SETTINGS)
        for index, instance in enumerate(instances)
        for row in range(len(instance))
    }
    index, row = min(errors, key=errors.get, default=(0, 0))
    if errors.get((index, row), np.inf) <= 1:
        return instances[index].features.select_rows(row)
    return None


def test_candidates_are_moved_to_the_measured_distance(demo_model, scene):
    frame = make_frame(demo_model, scene.image, add_noise(scene.depth))
    context = DepthContext(frame.depth, make_depth_samples(demo_model), float(demo_model.viewpoint_model.radius))
    expected = np.array([pose.matrix[:3] for pose in scene.poses])
    poses = expected * [1, 1, 1, 1.07]
    scores = place_candidates(context, demo_model.viewpoint_model, poses)
    assert poses[:, :, 3] == pytest.approx(expected[:, :, 3], abs=0.002)
    shifted = expected.copy()
    shifted[:, 0, 3] += 0.3 * demo_model.part.diameter
    assert scores.min() > 0.8 > place_candidates(context, demo_model.viewpoint_model, shifted).max()


@pytest.mark.parametrize("has_image", [True, False])
def test_all_parts_are_found_and_agree_with_the_depth(demo_model, scene, has_image):
    instances = detect_instances(make_frame(demo_model, scene.image if has_image else None, add_noise(scene.depth)))
    for pose in scene.poses:
        features = find_features(instances, pose, demo_model.part)
        assert features["has_depth"] == 1
        assert features["depth_loose_agreeing"] > 0.9
        assert features["depth_absolute_offset_percent"] < 100 * MAX_SCALE_ERROR  # The refinement accepts it.


@pytest.mark.parametrize("scale", [1.02, 0.9, 1.23])
def test_parts_of_another_size_are_found_by_their_edges(demo_model, scene, scale):
    instances = detect_instances(make_frame(demo_model, scene.image, add_noise(scale * scene.depth)))
    found = [features for pose in scene.poses if (features := find_features(instances, pose, demo_model.part))]
    assert len(found) >= 2
    for features in found:
        assert features["depth_offset_percent"] == pytest.approx(100 * np.log(scale), abs=1)
        assert features["depth_occluded_fraction"] < 0.1


def test_depth_features_are_zero_without_depth(demo_model, scene):
    instances = detect_instances(make_frame(demo_model, scene.image, None))
    assert instances
    assert not any(instance.features.get_columns(TEMPLATE_DEPTH_FEATURE_NAMES).any() for instance in instances)


def test_depth_is_cropped_with_the_image(demo_model, scene):
    frame = make_frame(demo_model, scene.image, scene.depth, settings=Settings(roi=(400, 300, 20, 20)))
    full_pinhole = make_frame(demo_model, scene.image, None).detection_image.pinhole
    pinhole = frame.detection_image.pinhole
    left, top = round(full_pinhole.cx - pinhole.cx), round(full_pinhole.cy - pinhole.cy)
    assert min(left, top) > 0
    assert frame.depth.depths == pytest.approx(scene.depth[top : top + pinhole.height, left : left + pinhole.width])


def test_an_image_or_a_depth_image_is_required(demo_model):
    with pytest.raises(InputError, match="image and depth are both None"):
        make_frame(demo_model, None, None)
