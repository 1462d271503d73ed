"""The depth modality, against rendered depth at known poses."""

import numpy as np
import pytest
from depth_scenes import PINHOLE, SETTINGS, add_noise, make_depth_scene, make_frame, refine_in_frame, render_depth
from scipy.spatial.transform import Rotation

from robust_perception.estimation.depth_residuals import DEPTH_SCALE, DepthModality
from robust_perception.estimation.sharp_edge_refinement import fit_sharp_edges
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_max_displacement
from robust_perception.sensors.depth_image import DepthImage


@pytest.fixture
def scene(demo_model):
    return make_depth_scene(demo_model.part)


def compute_block(model, depth, pose):
    modality = DepthModality(DepthImage(depth.astype(np.float32), PINHOLE, 4e-4), SETTINGS)
    return modality.compute_residuals(model.mesh, pose, is_coarse=False)


@pytest.mark.parametrize("parameter", range(6))
def test_the_pose_jacobian_predicts_the_residuals(demo_model, scene, parameter):
    pose = scene.poses[0]
    update = np.eye(6)[parameter] * (1e-4 if parameter < 3 else 4e-3)
    moved = Pose(Rotation.from_rotvec(update[3:]).as_matrix() @ pose.rotation, pose.translation + update[:3])
    block = compute_block(demo_model, render_depth(demo_model.part, [moved], np.ones(scene.depth.shape)), pose)
    errors = block.residuals - block.pose_jacobian @ update
    assert np.median(np.abs(errors)) < 0.03 * np.abs(block.residuals).mean()


def test_the_depth_scale_column_predicts_the_residuals(demo_model, scene):
    block = compute_block(demo_model, 1.003 * scene.depth, scene.poses[0])
    column = [parameter.name for parameter in block.nuisance_parameters].index(DEPTH_SCALE)
    assert block.residuals == pytest.approx(0.003 * block.nuisance_jacobian[:, column], abs=1e-6)
    assert 30 < len(block.residuals) < 200


@pytest.mark.parametrize("scale", [0.0, 0.97, 1.03, 1.25, 1000.0])
def test_missing_or_grossly_different_depth_gives_no_residuals(demo_model, scene, scale):
    assert compute_block(demo_model, scale * scene.depth, scene.poses[0]) is None


def test_holes_and_false_returns_on_the_parts_do_not_move_the_pose(demo_model, scene):
    blocks = np.kron(np.random.default_rng(0).integers(8, size=(48, 64)), np.ones((10, 10), int))
    is_on_part = render_depth(demo_model.part, scene.poses, np.full(scene.depth.shape, 2.0)) < 1
    corrupted = add_noise(scene.depth) * (blocks > 1) + 0.02 * (blocks == 2) - 0.01 * (blocks == 3)
    depth = np.where(is_on_part, corrupted, add_noise(scene.depth))
    frame = make_frame(demo_model, scene.image, depth)
    for pose in scene.poses:
        refinement = refine_in_frame(frame, pose)
        assert len(refinement.block_fits) == 2
        fit = fit_sharp_edges(demo_model.mesh, refinement, DepthModality(frame.depth, frame.settings))
        assert compute_max_displacement(pose, fit.pose, demo_model.part.hull) < 0.001


def test_thousands_of_exact_pixels_do_not_collapse_the_covariance(demo_model, scene):
    frame = make_frame(demo_model, scene.image, add_noise(scene.depth, 5e-5))
    pose = scene.poses[0]
    fused, edges_only = (refine_in_frame(frame, pose, with_depth).adjustment.covariance for with_depth in (True, False))
    assert fused[2, 2] < edges_only[2, 2]
    assert np.trace(fused[3:6, 3:6]) < np.trace(edges_only[3:6, 3:6])
    assert np.sqrt(fused[2, 2]) > 0.0008 * pose.translation[2]  # The declared scale errors remain.
