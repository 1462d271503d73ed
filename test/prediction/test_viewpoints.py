import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robust_perception.geometry.directions import sample_sphere_directions
from robust_perception.geometry.pose import make_rotation_to_z
from robust_perception.geometry.pose_error import compute_symmetric_angle
from robust_perception.geometry.symmetry import Symmetry, make_axis_rotations
from robust_perception.prediction.view_classes import CLASS_RADIUS_RAD, cluster_views
from robust_perception.prediction.viewpoint_model import (
    FEATURE_ROW_COUNT,
    MAX_FEATURE_COUNT,
    ViewpointModel,
    canonicalize_pose_in_place,
)
from robust_perception.prediction.viewpoints import build_view_lookup, sample_views
from robust_perception.settings import TrainingSettings

AXIS = np.array([0.0, 0.6, 0.8])
CUBE_GROUP = Rotation.create_group("O")
SYMMETRIES = {
    "none": Symmetry(),
    "fourfold": Symmetry(make_axis_rotations(AXIS, np.arange(4) * np.pi / 2)),
    "cube": Symmetry(CUBE_GROUP.as_matrix()[np.argsort(CUBE_GROUP.magnitude())]),
    "continuous": Symmetry(axis=AXIS),
    "continuous with a flip": Symmetry(np.array([np.eye(3), np.diag([1.0, -1, -1])]), AXIS),
}
SETTINGS = TrainingSettings(0.4, 0.6)


def look_up_views(poses, symmetry, settings):
    """Return the sampled directions and each pose's view index. Canonicalizes `poses` in place."""
    directions, _ = sample_views(symmetry, settings)
    view_lookup, symmetry_lookup = build_view_lookup(directions, symmetry)
    viewpoint_model = ViewpointModel(
        features=np.zeros((1, 1, 1), np.float32),
        edge_ids=np.zeros((1, 1), np.int32),
        rotations=np.zeros((1, 3, 3)),
        depth_templates=np.zeros((1, 1, 1), np.uint8),
        view_lookup=view_lookup,
        symmetry_lookup=symmetry_lookup,
        radius=0.05,
    )
    return directions, np.array([canonicalize_pose_in_place(viewpoint_model, pose) for pose in poses])


def make_random_poses(count):
    rng = np.random.default_rng(0)
    translations = rng.uniform([-0.2, -0.2, 0.4], [0.2, 0.2, 0.6], (count, 3))
    return np.dstack([Rotation.from_quat(rng.normal(size=(count, 4))).as_matrix(), translations])


def compute_view_directions(poses):
    return np.einsum("nij,ni->nj", poses[:, :, :3], poses[:, :, 3]) / np.linalg.norm(poses[:, :, 3], axis=1)[:, None]


@pytest.mark.parametrize("name", SYMMETRIES)
def test_every_pose_has_equivalent_near_sampled_view(name):
    poses = make_random_poses(300)
    canonical_poses = poses.copy()
    directions, view_indices = look_up_views(canonical_poses, SYMMETRIES[name], SETTINGS)
    assert view_indices.min() >= 0
    cosines = (compute_view_directions(canonical_poses) * directions[view_indices]).sum(1)
    assert cosines.min() > np.cos(np.radians(5.5))
    for pose, canonical_pose in zip(poses, canonical_poses, strict=True):
        assert compute_symmetric_angle(SYMMETRIES[name], pose[:, :3], canonical_pose[:, :3]) < 1e-5
    assert len(directions) <= (1500 if name == "none" else 800)


def test_max_tilt_restricts_views_to_cone_around_up():
    poses = make_random_poses(1000)
    _, view_indices = look_up_views(poses, Symmetry(), TrainingSettings(0.4, 0.6, up=(0, 2, 0), max_tilt_deg=40))
    tilts_deg = np.degrees(np.arccos(-compute_view_directions(poses)[:, 1]))
    assert (view_indices[tilts_deg < 40] >= 0).all()
    assert (view_indices[tilts_deg > 55] < 0).all()


def test_area_fractions_match_spherical_cap_area():
    directions, area_fractions = sample_views(SYMMETRIES["continuous"], SETTINGS)
    assert area_fractions[directions @ AXIS > 0.5].sum() == pytest.approx(0.25, abs=0.005)


def test_poses_behind_camera_or_with_nan_have_no_view():
    translations = [0, 0, -1], [np.nan, 0, 1]
    poses = np.array([np.column_stack([make_rotation_to_z(AXIS), translation]) for translation in translations])
    _, view_indices = look_up_views(poses, Symmetry(), SETTINGS)
    assert list(view_indices) == [-1, -1]


def test_classes_contain_nearby_views_with_same_edges():
    directions = sample_sphere_directions(1000)
    edge_ids = np.tile((directions[:, 0] > 0)[:, None], MAX_FEATURE_COUNT).astype(np.int32)
    features = np.ones((1000, FEATURE_ROW_COUNT, MAX_FEATURE_COUNT), np.float32)
    classes = cluster_views(features, edge_ids, directions, np.full(1000, 1e-3))
    representatives = classes.representative_views[classes.class_indices]
    assert (directions * directions[representatives]).sum(1).min() >= np.cos(CLASS_RADIUS_RAD)
    assert (edge_ids == edge_ids[representatives]).all()
    assert classes.priors == pytest.approx(np.bincount(classes.class_indices) / 1000)
    sphere_to_cap_area_ratio = 2 / (1 - np.cos(CLASS_RADIUS_RAD))
    assert len(classes.representative_views) < 2 * sphere_to_cap_area_ratio
