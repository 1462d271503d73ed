"""The dense comparison of two poses that differ in one small feature."""

import numpy as np
import pytest
import solids
from scipy.spatial.transform import Rotation

from robust_perception import Pose, TrainingSettings
from robust_perception.detection.occlusion_map import make_occlusion_map
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.rendering.object_renderer import ObjectRenderer
from robust_perception.segmentation.edge_field import compute_edge_field
from robust_perception.sensors.depth_image import make_empty_depth_image
from robust_perception.verification.edge_evidence import OcclusionContext
from robust_perception.verification.ridge_evidence import (
    RIDGE_DIFFERENCE_NAMES,
    SPACING_PX,
    sample_ridges,
    summarize_ridge_difference,
)

PINHOLE = Pinhole(900.0, 119.5, 119.5, 240, 240)
HOLE_RADIUS_MM = 2.5


def test_a_locating_hole_supports_its_pose_and_contradicts_the_half_turn():
    hole = solids.make_cylinder(HOLE_RADIUS_MM, 20, (15, 8, 0))
    part = solids.make_part(solids.subtract_solids(solids.make_box((60, 40, 1)), hole))
    pose = Pose(Rotation.from_euler("xz", [10, 25], degrees=True).as_matrix(), np.array([0, 0, 0.5]))
    half_turn = pose @ Pose(np.diag([-1.0, -1.0, 1.0]), np.zeros(3))
    renderer = ObjectRenderer(part, TrainingSettings(0.47, 0.53, finish="matte"))
    occlusion = OcclusionContext(make_occlusion_map(0, PINHOLE), PINHOLE, 0, make_empty_depth_image(PINHOLE))
    mean_logits = []
    for image in renderer.render_images(pose, PINHOLE, 5, np.random.default_rng(0)):
        field = compute_edge_field(image, 130)
        true, rival = (sample_ridges(EdgeMesh.from_part(part), p, PINHOLE, field, occlusion) for p in (pose, half_turn))
        differences = [
            dict(zip(RIDGE_DIFFERENCE_NAMES, summarize_ridge_difference(*pair), strict=True))
            for pair in ((true, rival), (rival, true))
        ]
        rim_length_px = 2 * np.pi * HOLE_RADIUS_MM * PINHOLE.focal / 500
        assert np.expm1(differences[0]["ridge_length"]) * SPACING_PX == pytest.approx(1.5 * rim_length_px, rel=0.4)
        assert not summarize_ridge_difference(true, true).any()
        mean_logits.append([difference["mean_ridge_logit"] for difference in differences])
    true_logit, rival_logit = np.median(mean_logits, axis=0)
    assert true_logit > 1
    assert rival_logit < -1
